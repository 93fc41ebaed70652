"""Lists of numbers or of arrays whose length is not fixed, such as one that a run-time loop appends to.

Such a list is held in an array that is long enough for every append. Its length is a variable like any other.
"""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import aliasing, creation, indexing, memory, views
from poseidon_lab.frontends.partial.decisions import ListPlan
from poseidon_lab.frontends.partial.heap import Contents, Holder
from poseidon_lab.frontends.partial.interpreter import copies
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.obstacles import NotPointwise, Restart
from poseidon_lab.frontends.partial.sizes import Computed, Size
from poseidon_lab.frontends.partial.values import Array, Buffer, Stored, describe, dtype_of, is_numpy
from poseidon_lab.frontends.python.values import Scalar
from poseidon_lab.ir.values import Value


class StoredList(Stored, Holder):
    """One such list. Making it emits its array."""

    def __init__(self, context: Interpreter, plan: ListPlan) -> None:
        if context.pointwise:
            raise NotPointwise
        context.decisions.has_run_time_lists = True
        self.context = context
        self.plan = plan
        self.array = memory.allocate(context, (plan.capacity, *plan.item_shape), plan.dtype)
        self.array.buffer.holds_numpy_scalars = plan.holds_numpy_scalars
        self.variables: dict[str, Any] = {"length": 0}
        context.heap.add(self.variables, (context.site, "length"))
        # This adds up how many items the appends that have been emitted may add.
        self.most_items: Size = 0
        context.stored_lists.append(self)

    def held(self) -> Iterable[Any]:
        return [self.variables]

    def as_array(self) -> Array:
        return Array(
            self.array.buffer, (self._length(), *self.plan.item_shape), lambda index: index, is_list=True
        )

    def _length(self) -> Size:
        value = self.variables["length"]
        length = integers.as_size(self.context, value)
        if sizes.is_given(length):
            return length
        assert isinstance(value, Scalar) and isinstance(value.operand, Value)
        return sizes.of(Computed(value.operand, 0, self.plan.capacity))

    def append(self, item: Any, count: Size = 1) -> None:
        """Emit `count` appends of the item."""
        context = self.context
        bound = count
        for loop in context.loops:
            if loop.opened_at > self.array.buffer.made_at:
                trips = None if loop.count is None else sizes.given_bound(loop.count)
                if trips is None:
                    integers.needs_fixed_values(context, "a list grows in a loop whose length is not known")
                bound = bound * trips
        self.most_items = self.most_items + bound
        start = integers.as_size(context, self.variables["length"])
        end = start + count
        fits = context.builder.operation(
            "le", integers.emit(context, end), integers.emit(context, self.plan.capacity)
        )
        context.builder.check(fits, "a list is longer than its loops allow")
        new_part = Array(
            self.array.buffer, (count, *self.plan.item_shape), lambda at: (start + at[0], *at[1:])
        )
        self._prepare_for(item)
        source = views.broadcast_to(context, creation.as_array(context, item), new_part.shape)
        # No other array can see these elements yet, so this does not count as a write.
        memory.fill(context, new_part, lambda index: memory.read(context, source, index))
        context.heap.will_change(self.variables)
        self.variables["length"] = integers.as_value(context, end)

    def pop(self, index: Any = -1) -> Any:
        context = self.context
        if self.plan.item_shape or not isinstance(index, int) or index != -1:
            integers.needs_fixed_values(
                context, "only the last number can be popped from a list of run-time length"
            )
        items = self.as_array()
        last = item_of(context, items, -1)
        # A later append overwrites this element, which a formula may still have to read.
        items.buffer.written_at = context.clock()
        context.heap.will_change(self.variables)
        self.variables["length"] = integers.as_value(context, items.shape[0] - 1)
        return last

    def set_item(self, index: Any, item: Any) -> None:
        whole = self.as_array()
        position = indexing.checked_position(
            self.context, integers.as_size(self.context, index), whole.shape[0]
        )
        live = copies.live_objects(self.context)
        if any(isinstance(each, Array) and each.buffer is whole.buffer for each in live):
            self.context.fail("an array in a list of run-time length is replaced while it has another name")
        self._prepare_for(item)
        creation.assign(
            self.context, Array(whole.buffer, self.plan.item_shape, lambda at: (position, *at)), item
        )

    def _prepare_for(self, item: Any) -> None:
        """Make sure that the list can hold the item."""
        context = self.context
        plan = self.plan
        own = _plan_for(context, [item])
        if own is None or len(own.item_shape) != len(plan.item_shape):
            context.fail(f"a list of run-time length holds numbers or arrays alike, and not {describe(item)}")
        dtype = np.result_type(own.dtype, plan.dtype)
        adds_numpy_scalars = own.holds_numpy_scalars and not plan.holds_numpy_scalars
        if dtype != plan.dtype or adds_numpy_scalars:
            plan.dtype = dtype
            plan.holds_numpy_scalars |= own.holds_numpy_scalars
            raise Restart
        for extent, expected in zip(own.item_shape, plan.item_shape):
            if not integers.assume(context, extent, "eq", expected):
                context.fail("the arrays in a list of run-time length must have one shape")
        if isinstance(item, Array):
            self._note_alias(item.buffer)

    def _note_alias(self, buffer: Buffer) -> None:
        """Note that Python's list holds this array itself, so that a write to either would change the other."""
        context = self.context
        own = self.array.buffer
        newer_loops = [loop for loop in context.loops if loop.opened_at > buffer.made_at]
        if any(loop.opened_at < buffer.written_at for loop in newer_loops):
            aliasing.refuse_alias(context)
        if own in buffer.possible_aliases or any(loop.opened_at > own.made_at for loop in newer_loops):
            # The list may hold it twice.
            own.possible_aliases[own] = own.made_at
        buffer.possible_aliases[own] = buffer.made_at
        # The item's own name is seldom used again, so a write to the list in a later loop is no obstacle in itself.
        own.possible_aliases.setdefault(buffer, sys.maxsize)


def _plan_for(context: Interpreter, items: Sequence[Any]) -> ListPlan | None:
    """Return a plan for a list of these items, unless an array cannot hold them."""
    if items and all(map(numbers.is_number, items)):
        values = [numbers.as_number(context, item) for item in items]
        return ListPlan(np.result_type(*set(map(dtype_of, values))), (), any(map(is_numpy, values)))
    are_arrays = all(isinstance(item, Array) or type(item) is np.ndarray for item in items)
    if not items or not are_arrays or not sizes.is_given(*items[0].shape):
        return None
    return ListPlan(np.result_type(*{item.dtype for item in items}), items[0].shape, holds_numpy_scalars=True)


def new_list(context: Interpreter, items: Iterable[Any]) -> Any:
    """Return the list that the present expression makes."""
    plan = context.decisions.growing.get(context.site)
    if plan is None:
        return context.made(list(items))
    stored = StoredList(context, plan)
    for item in items:
        stored.append(item)
    return stored


def repeated(context: Interpreter, item: Any, count: Size) -> StoredList | None:
    """Return `[item] * count` for a number, or None if such a list cannot be held in an array."""
    plan = _plan_for(context, [item]) if numbers.is_number(item) else None
    if plan is None or not context.decisions.may_grow_lists or not sizes.is_given(count):
        return None
    stored = StoredList(context, context.decisions.growing.setdefault(context.site, plan))
    stored.append(item, sizes.maximum(count, 0))
    return stored


def try_storing(context: Interpreter, key: int, versions: Sequence[Contents]) -> None:
    """Start again with the list of this id in an array, since its length differs between paths. Return if it cannot."""
    decisions = context.decisions
    site = context.heap.labels[key]
    plan = _plan_for(context, [item for version in versions for item in version.values()])
    is_list = isinstance(context.heap.containers[key], list)
    is_untried = decisions.may_grow_lists and site not in decisions.growing
    if is_list and plan and is_untried:
        decisions.growing[site] = plan
        raise Restart


def settle_capacities(context: Interpreter) -> None:
    """Give each list's plan the room that this pass has found it to need, for the next pass to allocate."""
    needed: dict[int, Size] = {}
    for stored in context.stored_lists:
        needed[id(stored.plan)] = sizes.maximum(needed.get(id(stored.plan), 0), stored.most_items)
    for stored in context.stored_lists:
        if stored.plan.capacity != needed[id(stored.plan)]:
            stored.plan.capacity = needed[id(stored.plan)]
            context.is_stale = True


def item_of(context: Interpreter, items: Array, key: Any) -> Any:
    """Return an item or a slice of a list that is held in an array."""
    item = indexing.get_item(context, items, key)
    holds_numpy = items.buffer.holds_numpy_scalars
    if not isinstance(item, Array):
        return item if holds_numpy else numbers.as_python(context, item)
    if not isinstance(key, slice):
        return replace(item, is_list=not holds_numpy)
    part = replace(memory.copy(context, item), is_list=True)
    part.buffer.holds_numpy_scalars = holds_numpy
    return part
