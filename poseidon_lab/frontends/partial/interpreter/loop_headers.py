"""What a run-time loop carries from one iteration to the next.

The first pass takes every slot to be unchanged. The end of the body then shows which are not, and the pass starts
again with a phi for each such number. An array is carried only once it is known to be read, in a buffer of its own.
"""

import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from poseidon_lab.frontends.partial import integers, numbers
from poseidon_lab.frontends.partial.arrays import aliasing, creation, memory
from poseidon_lab.frontends.partial.decisions import LoopPlan
from poseidon_lab.frontends.partial.heap import Container, Scope, Snapshot
from poseidon_lab.frontends.partial.interpreter import copies, flattening, joins, layouts, stored_lists
from poseidon_lab.frontends.partial.interpreter.layouts import Layout, MaybeLayout, NumberLayout, OnPath
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.obstacles import Restart
from poseidon_lab.frontends.partial.sizes import Size
from poseidon_lab.frontends.partial.values import UNBOUND, UNKNOWN, Array, Buffer, Deferred, describe
from poseidon_lab.frontends.python.values import Kind, Scalar

# A variable may be None, then a number and then an array, so two iterations may have to run ahead of the loop.
_MOST_PEELED = 2
# Three arrays take turns in a scheme with three time levels.
_MOST_REPEATS = 3


@dataclass
class _Carried:
    container: Any
    key: Any
    layout: Layout
    # These are the phis' numbers and the buffers' arrays, in the order of `flattening.leaves`.
    leaves: list[Any] = field(default_factory=list)
    entry_leaves: list[Any] = field(default_factory=list)


def _at(snapshot: Snapshot, container: Container, key: Any) -> OnPath:
    return OnPath(snapshot[id(container)].get(key, UNBOUND), snapshot)


class Header:
    """The block at which each iteration begins. Making one emits it, and changes the slots to its values."""

    def __init__(self, context: Interpreter, plan: LoopPlan) -> None:
        self.context = context
        self.plan = plan
        self.entry = context.heap.completed(context.heap.snapshot())
        self.entered_at = context.clock()
        self.carried: list[_Carried] = []
        self.induction_steps: list[tuple[_Carried, Size]] = []
        copied = self._prepare_entry()

        builder = context.builder
        self.preheader = builder.current
        self.label = builder.enter_new_block()
        for each in self.carried:
            self._define(each)
        if copied or context.rebuilt:
            copies.note_aliases(context, copied, copies.live_objects(context))
        context.forks += 1
        self.start = context.heap.snapshot()

    def _planned_slots(self) -> Iterator[tuple[Hashable, Any, Any]]:
        """Yield each slot of the plan, with its container and key."""
        heap = self.context.heap
        for key, contents in self.entry.items():
            container = heap.containers[key]
            for slot in list(self.plan.carried):
                label, name = slot
                if label == heap.labels[key] and (isinstance(container, Scope) or name in contents):
                    yield slot, container, name

    def _prepare_entry(self) -> list[copies.Copies]:
        """Convert the carried numbers and copy the carried arrays, ahead of the loop."""
        context = self.context
        copied: list[copies.Copies] = []
        for slot, container, key in self._planned_slots():
            layout = self.plan.carried[slot]
            value = _at(self.entry, container, key)
            if layout is None:
                self._set(container, key, Deferred(functools.partial(self._read, slot)))
                continue
            if not layouts.fits(context, layout, value):
                continue
            carried = _Carried(container, key, layout)
            for leaf, part in flattening.leaves(context, layout, value):
                if isinstance(leaf, NumberLayout):
                    carried.entry_leaves.append(flattening.operands(context, leaf, part))
                else:
                    room = part.shape
                    if leaf.is_resized:
                        room = copies.room_for([part]) or room
                    array = replace(memory.allocate(context, room, leaf.dtype), is_list=leaf.is_list)
                    target = creation.leading_part(array, part.shape)
                    copied.append((array.buffer, [copies.copy_into(context, target, part)]))
                    carried.entry_leaves.append(array)
            self.carried.append(carried)
        return copied

    def _read(self, slot: Hashable) -> NoReturn:
        """Start again with a deferred slot as a live one, since the code reads it."""
        self.plan.carried.pop(slot, None)
        joins.mark_live(self.context, self.plan.live, slot)

    def _define(self, carried: _Carried) -> None:
        """Emit a slot's phis in the header, and give the slot the value that is made of them."""
        context = self.context
        value = _at(self.entry, carried.container, carried.key)
        for (leaf, _), entry in zip(flattening.leaves(context, carried.layout, value), carried.entry_leaves):
            if isinstance(leaf, NumberLayout):
                phis = [context.builder.phi({self.preheader: operand}) for operand in entry]
                for phi in phis:
                    context.builder.name(phi, str(carried.key))
                carried.leaves.append(flattening.number_from(leaf, phis))
            else:
                carried.leaves.append(entry)
        merged = flattening.assemble(context, carried.layout, [value], iter(carried.leaves).__next__)
        self._set(carried.container, carried.key, merged)

    def _set(self, container: Any, key: Any, value: Any) -> None:
        self.context.heap.will_change(container)
        container[key] = value

    def close(self) -> None:
        """Give the phis their operands from the end of the body, or start again if the plan misses a change."""
        context = self.context
        heap = context.heap
        end = heap.snapshot()
        self.entry = heap.completed(self.entry)
        self.start = heap.completed(self.start)
        changes = []
        for key, before in self.start.items():
            if key in self.entry and end.get(key, before) is not before:
                changes += self._changes(heap.containers[key], end)
        revised = [self._revise(container, key, end) for container, key in changes]
        if any(revised):
            raise Restart
        if not context.obstacles:
            self._emit_back_edge(end)

    def _changes(self, container: Container, end: Snapshot) -> list[tuple[Container, Any]]:
        context = self.context
        before = self.start[id(container)]
        after = end[id(container)]
        if not isinstance(container, Scope) and before.keys() != after.keys():
            stored_lists.try_storing(context, id(container), [before, after])
            if isinstance(container, dict) and not self.plan.peeled:
                # The first iteration may be the only one that adds a key or an attribute.
                self._peel(None, container)
            integers.needs_fixed_values(context, "a list or a dict changes its length in a run-time loop")
        keys = dict.fromkeys([*before, *after])
        return [
            (container, key)
            for key in keys
            if not layouts.is_same(context, before.get(key, UNBOUND), after.get(key, UNBOUND))
        ]

    def _revise(self, container: Container, key: Any, end: Snapshot) -> bool:
        """Make the plan cover a slot that the body has changed, and return whether it did not already."""
        context = self.context
        plan = self.plan
        slot = context.heap.labels[id(container)], key
        values = [_at(snapshot, container, key) for snapshot in (self.entry, self.start, end)]
        is_live = slot in plan.live or not isinstance(container, Scope)
        is_deferred = slot in plan.carried and plan.carried[slot] is None
        if is_deferred or any(each.value is UNKNOWN for each in values):
            return False
        deferred = [each.value for each in values if isinstance(each.value, Deferred)]
        if deferred and is_live:
            deferred[0].on_read()
        layout = None if deferred else layouts.common_layout(context, values)
        if isinstance(layout, MaybeLayout) and values[0].value is UNBOUND:
            # Ahead of the loop there is nothing to take a shape or a fixed part from.
            layout = layout if isinstance(layout.inner, NumberLayout) else None
        if layout is not None and layouts.has_arrays(layout):
            if is_live and self._tries_repeating(values[-1].value):
                raise Restart
            layout = self._for_shapes(layout, values) if is_live else None
        if layout is None and is_live:
            self._peel(key, values[-1].value)
        if layout is not None and plan.carried.get(slot) == layout:
            if not any(each.container is container and each.key == key for each in self.carried):
                self._peel(key, values[-1].value)
            return False
        plan.carried[slot] = layout
        return True

    def _tries_repeating(self, value: Any) -> bool:
        """Emit the body once more if a variable has taken an array from before the loop, as in a swap."""
        plan = self.plan
        if not plan.may_repeat or not isinstance(value, Array) or value.buffer.made_at > self.entered_at:
            return False
        plan.carried.clear()
        plan.repeats += 1
        if plan.repeats > _MOST_REPEATS:
            plan.repeats = 1
            plan.may_repeat = False
        return True

    def _for_shapes(self, layout: Layout, values: list[OnPath]) -> Layout | None:
        """Return the layout if its arrays keep their shapes, a resized one if none grows, and otherwise None."""
        context = self.context
        first, last = (flattening.leaves(context, layout, each) for each in (values[0], values[-1]))
        pairs = [(a, b) for (leaf, a), (_, b) in zip(first, last) if not isinstance(leaf, NumberLayout)]
        if any(before is UNBOUND or after is UNBOUND for before, after in pairs):
            return None
        differences = [a - b for before, after in pairs for a, b in zip(before.shape, after.shape)]
        if all(context.example_of(difference) == 0 for difference in differences):
            return layout
        for before, after in pairs:
            room = copies.room_for([before])
            if room is None or copies.room_for([before, after]) != room:
                return None
        return layouts.with_resized_arrays(layout)

    def _peel(self, key: Any, value: Any) -> NoReturn:
        """Start again with one more iteration ahead of the loop, or fail if there are enough of those."""
        if self.plan.peeled < _MOST_PEELED:
            self.plan.peeled += 1
            self.plan.carried.clear()
            raise Restart
        subject = key if isinstance(key, str) else "an item"
        cause = f"{subject} is {describe(value)} whose type, size or content changes in a run-time loop"
        integers.needs_fixed_values(self.context, cause)

    def _emit_back_edge(self, end: Snapshot) -> None:
        context = self.context
        incoming: list[Any] = []
        moves: list[tuple[Array, Array]] = []
        for carried in self.carried:
            value = _at(end, carried.container, carried.key)
            if not layouts.fits(context, carried.layout, value):
                self._peel(carried.key, value.value)
            for (leaf, part), target in zip(
                flattening.leaves(context, carried.layout, value), carried.leaves
            ):
                if isinstance(leaf, NumberLayout):
                    incoming += zip(numbers.parts(target), flattening.operands(context, leaf, part))
                elif part is not target:
                    source = part if isinstance(part, Array) else creation.as_array(context, part)
                    if leaf.is_resized:
                        target = creation.leading_part(target, source.shape)
                    moves.append((target, source))
            self._note_induction(carried, value.value)
        self._check_aliases(moves)
        self._check_shared_containers(end)
        self._copy_all(moves)
        for phi, operand in incoming:
            context.builder.extend_phi(self.label, phi.operand, operand)

    def _note_induction(self, carried: _Carried, value: Any) -> None:
        if carried.layout == NumberLayout(Kind.INT, "", is_complex=False) and isinstance(value, Scalar):
            step = integers.as_size(self.context, value) - integers.as_size(self.context, carried.leaves[0])
            if isinstance(step, int):
                self.induction_steps.append((carried, step))

    def set_final_values(self, trips: Size) -> None:
        """After a loop of so many iterations, give each integer that grows by a constant its closed form."""
        for carried, step in self.induction_steps:
            start = integers.size_of(self.context, carried.entry_leaves[0][0])
            self._set(carried.container, carried.key, integers.as_value(self.context, start + step * trips))

    def _check_aliases(self, moves: list[tuple[Array, Array]]) -> None:
        """Note which carried arrays will share their memory in the next iteration, and fail if one is written."""
        context = self.context
        targets = {leaf.buffer for each in self.carried for leaf in each.leaves if isinstance(leaf, Array)}
        unmoved = targets - {target.buffer for target, _ in moves}
        noted: set[tuple[Buffer, Buffer]] = set()
        # An alias that one iteration makes is handed on by the next, so this goes on until there is no new one.
        while pairs := self._next_aliases(moves, unmoved) - noted:
            noted |= pairs
            for target, other in pairs:
                if max(other.written_at, target.written_at) > self.entered_at:
                    aliasing.refuse_alias(context)
                aliasing.may_alias(target, other, context.clock())

    def _next_aliases(
        self, moves: list[tuple[Array, Array]], unmoved: set[Buffer]
    ) -> set[tuple[Buffer, Buffer]]:
        """Return each target of a move with each buffer that may be the same array in the next iteration."""
        pairs = set()
        for target, source in moves:
            same = {source.buffer}.union(*(each.possible_aliases for each in copies.origins(source.buffer)))
            staying = [each for each in same if each.made_at < self.entered_at or each in unmoved]
            moving = [other.buffer for other, its_source in moves if copies.origins(its_source.buffer) & same]
            pairs |= {(target.buffer, other) for other in staying + moving if other is not target.buffer}
        return pairs

    def _check_shared_containers(self, end: Snapshot) -> None:
        """Note which carried lists and objects will have two names in the next iteration, and fail if one changes."""
        context = self.context

        def carried_at(snapshot: Snapshot) -> list[int]:
            values = [(each.layout, _at(snapshot, each.container, each.key)) for each in self.carried]
            return [
                id(found)
                for layout, value in values
                for found in flattening.containers(context, layout, value)
            ]

        pairs = list(zip(carried_at(self.start), carried_at(end)))
        arriving = [source for _, source in pairs]
        for target, source in pairs:
            if arriving.count(source) == 1 and source not in self.entry:
                continue
            if any(key in self.start and end.get(key) is not self.start[key] for key in (target, source)):
                cause = (
                    "a list or an object is changed, and whether it has another name depends on the iteration"
                )
                integers.needs_fixed_values(context, cause)
            context.merged_containers |= {target, source}

    def _copy_all(self, moves: list[tuple[Array, Array]]) -> None:
        """Copy the arrays as if all at once. One that reads what an earlier copy overwrites is set aside first."""
        context = self.context
        staged = []
        for position, (target, source) in enumerate(moves):
            reads_earlier = any(
                aliasing.depends_on(source.buffer, each.buffer) for each, _ in moves[:position]
            )
            if reads_earlier or memory.reads_other_elements(context, source, target):
                source = memory.stored_copy(context, source)
            staged.append((target, source))
        for target, source in staged:
            copies.copy_into(context, target, source)
