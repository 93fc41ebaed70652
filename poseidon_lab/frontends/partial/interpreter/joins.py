"""Merging the states of the paths that meet in one block.

A *slot* is a variable, an attribute or an item: a key of one of the heap's containers.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from poseidon_lab.frontends.partial import integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import creation, memory
from poseidon_lab.frontends.partial.heap import Container, Scope, Snapshot
from poseidon_lab.frontends.partial.interpreter import copies, flattening, layouts, stored_lists
from poseidon_lab.frontends.partial.interpreter.alternatives import Grouping, OneOf
from poseidon_lab.frontends.partial.interpreter.edges import resume
from poseidon_lab.frontends.partial.interpreter.layouts import ArrayLayout, Layout, NumberLayout, OnPath
from poseidon_lab.frontends.partial.interpreter.state import Edge, Fork, Interpreter
from poseidon_lab.frontends.partial.obstacles import Obstacle, PathEnded
from poseidon_lab.frontends.partial.sizes import Computed, Shape
from poseidon_lab.frontends.partial.values import UNBOUND, UNKNOWN, Deferred, MaybeBound, describe
from poseidon_lab.ir.values import FALSE, Operand


@dataclass(frozen=True)
class _Merge:
    """A slot whose value differs between paths. The container is None for the paths' own value."""

    container: Container | None
    key: Any
    layout: Layout
    values: Sequence[OnPath]
    # With this, the values are tuples that stand for alternatives.
    grouping: Grouping | None = None


def join(context: Interpreter, fork: Fork, edges: Sequence[Edge]) -> Any:
    """Lead the edges into one block, go on there with their merged state, and return their merged value."""
    kept = {}
    for position, edge in enumerate(edges):
        name = fork.site, len(edges), position
        lacks_answer = edge.value is None and any(each.value is not None for each in edges)
        # A path that was unlikely in an earlier pass may no longer be, since a loop now carries the size that it tests.
        may_be_dropped = edge.is_unlikely or lacks_answer
        if may_be_dropped and name in context.decisions.dropped:
            cause = "this path leaves another kind of value than the path that the example takes"
            context.stops[edge.label] = Obstacle(cause, context.calls)
        else:
            kept[name] = edge
    if not kept:
        raise PathEnded
    if len(kept) == 1:
        return resume(context, *kept.values())
    return _Join(context, fork, kept).run()


def mark_live(context: Interpreter, live: set[Hashable], slot: Hashable) -> NoReturn:
    context.decide(live, slot)
    context.fail("this variable's value depends on the path taken")


class _Join:
    """One meeting of several edges. It first plans how each slot is merged, and then emits all of them."""

    def __init__(self, context: Interpreter, fork: Fork, edges: dict[Any, Edge]) -> None:
        self.context = context
        self.fork = fork
        # These name the edges in `Decisions.dropped`.
        self.names = list(edges)
        self.edges = [
            replace(edge, snapshot=context.heap.completed(edge.snapshot)) for edge in edges.values()
        ]
        self.merges: list[_Merge] = []
        # These are the slots that get a value without any code: a container, a key and that value.
        self.settled: list[tuple[Any, Any, Any]] = []
        self.copies: list[copies.Copies] = []

    def run(self) -> Any:
        context = self.context
        context.is_unlikely = all(edge.is_unlikely for edge in self.edges)
        context.uncertainty = self.fork.uncertainty
        # A container that only some paths have made keeps the contents that it has on the first of them.
        base: Snapshot = {}
        for edge in reversed(self.edges):
            base |= edge.snapshot
        context.heap.restore(base)
        resized = [key for key in base if not self._plan_container(key)]
        self._plan_slot(None, None, [OnPath(edge.value, edge.snapshot) for edge in self.edges], is_live=True)

        result = None
        for container, key, value in [*self.settled, *self._emit()]:
            if container is None:
                result = value
            else:
                context.heap.will_change(container)
                container[key] = value
        context.forks += 1
        if resized or self.copies or context.rebuilt:
            live = copies.live_objects(context, result)
            self._refuse_resized(set(resized) & set(map(id, live)))
            copies.note_aliases(context, self.copies, live)
        return result

    def _plan_container(self, key: int) -> bool:
        """Plan the merging of a container's slots. Return False if it does not have the same ones on all paths."""
        if not all(key in edge.snapshot for edge in self.edges):
            return True
        versions = [edge.snapshot[key] for edge in self.edges]
        if all(version is versions[0] for version in versions):
            return True
        container = self.context.heap.containers[key]
        is_scope = isinstance(container, Scope)
        if not is_scope and any(version.keys() != versions[0].keys() for version in versions):
            return False
        for name in dict.fromkeys(name for version in versions for name in version):
            values = [OnPath(edge.snapshot[key].get(name, UNBOUND), edge.snapshot) for edge in self.edges]
            if any(each.value is not values[0].value for each in values):
                slot = self.fork.site, self.context.heap.labels[key], name
                # The items of a list or an object may be read by other means than an expression that names them.
                is_live = not is_scope or slot in self.context.decisions.live
                self._plan_slot(container, name, values, is_live=is_live, slot=slot)
        return True

    def _plan_slot(
        self,
        container: Container | None,
        key: Any,
        values: list[OnPath],
        *,
        is_live: bool,
        slot: Hashable = None,
    ) -> None:
        """Plan a slot's merge. One that cannot be merged, or whose arrays may be dead, is deferred until it is read."""
        context = self.context
        for each in values:
            if each.value is UNKNOWN or isinstance(each.value, Deferred):
                self.settled.append((container, key, each.value))
                return
        layout = self._layout(values)
        grouping = None if layout else self._grouping(values)
        if grouping:
            values = grouping.as_tuples(context)
            layout = self._layout(values)
        if layout is None and container is None:
            self._fail(key, values)
        if layout is None:
            self.settled.append((container, key, Deferred(lambda: self._fail(key, values))))
        elif layouts.has_arrays(layout) and not is_live:
            deferred = Deferred(lambda: mark_live(context, context.decisions.live, slot))
            self.settled.append((container, key, deferred))
        else:
            self.merges.append(_Merge(container, key, layout, values, grouping))

    def _grouping(self, values: Sequence[OnPath]) -> Grouping | None:
        decisions = self.context.decisions
        if self.fork.site not in decisions.with_alternatives - decisions.without_alternatives:
            return None
        if any(isinstance(each.value, MaybeBound) for each in values):
            return None

        def can_merge(group: Sequence[OnPath]) -> bool:
            return len({each.value is UNBOUND for each in group}) == 1 and self._layout(group) is not None

        grouping = Grouping(self.edges, values, can_merge)
        return grouping if grouping.is_small else None

    def _layout(self, values: Sequence[OnPath]) -> Layout | None:
        layout = layouts.common_layout(self.context, values)
        if layout is None or not layouts.has_arrays(layout):
            return layout
        all_arrays = [
            arrays for leaf, arrays in self._leaves(layout, values) if isinstance(leaf, ArrayLayout)
        ]
        if all(self._common_shape(arrays) is not None for arrays in all_arrays):
            return layout
        may_resize = self.fork.site in self.context.decisions.resized
        if may_resize and all(self._room_for(arrays) is not None for arrays in all_arrays):
            return layouts.with_resized_arrays(layout)
        return None

    def _room_for(self, arrays: Sequence[Any]) -> Shape | None:
        return copies.room_for([array for array in arrays if array is not UNBOUND])

    def _leaves(self, layout: Layout, values: Sequence[OnPath]) -> Iterable[tuple[Any, list[Any]]]:
        """Yield each leaf of the layout, with its value on each path."""
        for found in zip(*(flattening.leaves(self.context, layout, each) for each in values)):
            yield found[0][0], [value for _, value in found]

    def _common_shape(self, arrays: Sequence[Any]) -> Shape | None:
        """Return a shape that is known at the fork, if all the arrays have it, as far as the example shows."""
        shapes = [array.shape for array in arrays if array is not UNBOUND]
        for shape in shapes:
            computed = [leaf for leaf in sizes.leaves(*shape) if isinstance(leaf, Computed)]
            if any(leaf.value.id >= self.fork.next_id for leaf in computed):
                continue
            differences = [a - b for other in shapes for a, b in zip(shape, other)]
            if all(self.context.example_of(difference) == 0 for difference in differences):
                return shape
        return None

    def _fail(self, key: Any, values: Sequence[OnPath]) -> NoReturn:
        """Start again with the next way to merge the slot, or fail if none is left."""
        context = self.context
        decisions = context.decisions
        site = self.fork.site
        if not context.is_unlikely:
            if all(isinstance(each.value, OneOf) or context.heap.is_fixed(each.value) for each in values):
                context.decide(decisions.with_alternatives, site)
            context.decide(decisions.dropped, *self._unlikely_misfits(values))
            if layouts.common_layout(context, values):
                context.decide(decisions.resized, site)
            context.decide(decisions.with_alternatives, site)
            # None in place of a number or an array is how a function says that it has no answer.
            without_answer = [name for name, each in zip(self.names, values) if each.value is None]
            if key is None and len(without_answer) < len(values):
                context.decide(decisions.dropped, *without_answer)
        kinds = " or ".join(
            dict.fromkeys(describe(each.value) for each in values if each.value is not UNBOUND)
        )
        subject = key if isinstance(key, str) else "the value"
        cause = f"{subject} is {kinds}, and its type, size or content depends on a run-time condition"
        integers.needs_fixed_values(context, cause)

    def _unlikely_misfits(self, values: Sequence[OnPath]) -> list[Any]:
        """Return the names of the unlikely edges whose values cannot be merged with that of a likely one."""
        likely = [each for each, edge in zip(values, self.edges) if not edge.is_unlikely]
        return [
            name
            for name, each, edge in zip(self.names, values, self.edges)
            if likely and edge.is_unlikely and self._layout([likely[0], each]) is None
        ]

    def _refuse_resized(self, keys: Iterable[int]) -> None:
        """Start again with another way to merge the containers whose keys differ between the paths, or fail."""
        context = self.context
        for key in keys:
            stored_lists.try_storing(context, key, [edge.snapshot[key] for edge in self.edges])
            if not context.is_unlikely:
                unlikely = [name for name, edge in zip(self.names, self.edges) if edge.is_unlikely]
                context.decide(context.decisions.dropped, *unlikely)
            integers.needs_fixed_values(
                context, "which items a container has depends on a run-time condition"
            )

    def _emit(self) -> list[tuple[Any, Any, Any]]:
        """Emit the conversions and copies on each edge, then the jumps and the phis. Return the merged slots."""
        context = self.context
        builder = context.builder
        all_leaves = [list(self._leaves(merge.layout, merge.values)) for merge in self.merges]
        prepared = [[self._prepare(leaf, values) for leaf, values in leaves] for leaves in all_leaves]
        target = builder.new_block()
        for edge in self.edges:
            builder.current = edge.label
            builder.jump(target)
        builder.current = target

        merged = []
        for merge, leaves, parts in zip(self.merges, all_leaves, prepared):
            finished = iter([self._finish(*leaf, part, merge.key) for leaf, part in zip(leaves, parts)])
            value = flattening.assemble(context, merge.layout, merge.values, finished.__next__)
            if merge.grouping:
                value = merge.grouping.one_of(value, self.fork.site)
            merged.append((merge.container, merge.key, value))
        return merged

    def _prepare(self, leaf: Any, values: Sequence[Any]) -> Any:
        """Return the operands of a number on each edge, or the array that the edges' arrays were copied into."""
        context = self.context
        builder = context.builder
        if isinstance(leaf, NumberLayout):
            operands = []
            for edge, value in zip(self.edges, values):
                builder.current = edge.label
                operands.append(flattening.operands(context, leaf, value))
                edge.label = builder.current
            return operands
        shape = self._room_for(values) if leaf.is_resized else self._common_shape(values)
        assert shape is not None
        with context.in_block(self.fork.label):
            merged = replace(memory.allocate(context, shape, leaf.dtype), is_list=leaf.is_list)
        sources = []
        for edge, value in zip(self.edges, values):
            if value is not UNBOUND:
                builder.current = edge.label
                target = creation.leading_part(merged, value.shape) if leaf.is_resized else merged
                sources.append(copies.copy_into(context, target, value))
                edge.label = builder.current
        self.copies.append((merged.buffer, sources))
        return merged

    def _finish(self, leaf: Any, values: Sequence[Any], prepared: Any, name: Any) -> Any:
        """Return the merged leaf, given what `_prepare` returned for it. A number gets its phis here."""
        if isinstance(leaf, ArrayLayout):
            return prepared
        builder = self.context.builder
        labels = [edge.label for edge in self.edges]
        phis: list[Operand] = [builder.phi(dict(zip(labels, incoming))) for incoming in zip(*prepared)]
        for phi in phis:
            builder.name(phi, name if isinstance(name, str) else "result")
        are_integers = [numbers.is_integer_in_python(self.context, value) for value in values]
        if leaf.kind.is_float and set(are_integers) != {FALSE}:
            self.context.integer_conditions[phis[0]] = builder.phi(dict(zip(labels, are_integers)))
        return flattening.number_from(leaf, phis)
