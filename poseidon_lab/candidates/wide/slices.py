"""Decides which values of a function get a more accurate twin, and which of the twins are wide.

The function's own instructions stay, and go on computing each value as written. A twin computes the same value from
the twins of its operands. It is wide, or else narrow, which is to say in the value's own format. The results and the
buffers take the twins. So twins are needed only between a rounding error and a result (Weiser, "Program Slicing",
1981). An array counts as one value.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from poseidon_lab.candidates.guards.decisions import is_decision, stores_into
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    STRICT,
    Alloca,
    Cast,
    Comparison,
    Load,
    Logic,
    Operation,
    Phi,
    Primitive,
    Select,
    Store,
)
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import BOOL, F64, FORMATS
from poseidon_lab.ir.values import Const, Operand, Value

# These decisions jump, but between the jumps they pass on the error of their first operand.
PIECEWISE = ("fmod", "remainder", "copysign")


@dataclass(frozen=True)
class Slice:
    # These values and arrays have a twin. A buffer among them is read back from local arrays.
    twinned: frozenset[Value]
    wide: frozenset[Value]
    # These are the results of the decisions that follow the twins, and the twins that carry an error bound for them.
    followed: frozenset[Value]
    bounded: frozenset[Value]
    # These arrays take the rounded twins: the buffers, and local arrays that cannot have a twin of their own.
    outputs: frozenset[Value]


def slice_of(
    function: Function, narrow: Collection[Value] = (), *, follows_decisions: bool, copies_buffers: bool
) -> Slice:
    """Return the slice in which everything that feeds a result is wide, except for the `narrow` values and arrays.

    With `follows_decisions`, all that feeds a decision is wide too, unless some of that cannot be. Without
    `copies_buffers`, no buffer gets a twin.
    """
    flow = _Flow(function)
    rounding = {value for value in function.home if flow.rounds(value)}
    inexact = flow.downstream(rounding)
    decisions = [instr for instr in flow.decisions if any(flow.has_error(arg, inexact) for arg in instr.args)]
    deciding = flow.upstream(arg for instr in decisions for arg in instr.args)

    single = {array for array in flow.arrays if not flow.can_have_twin(array, copies_buffers=copies_buffers)}
    buffers = {buffer.value for buffer in function.buffers}
    single |= buffers.intersection(narrow) - deciding
    # An array without a twin must hold the values as written if a decision depends on it.
    outputs = (buffers | single) - (single & deciding)
    fixed = {value for value in inexact if value in single or not flow.can_be_wide(value)}

    followed = set()
    if follows_decisions:
        spoilt = flow.downstream(fixed)
        followed = {instr.value for instr in decisions if spoilt.isdisjoint(instr.args)}
    compared = [arg for value in followed for arg in function.definition[value].args]
    # A rounding such as `floor` has a twin if it follows. Any other decision has one result, which both versions use.
    steps = {value for value in followed if value.type.is_float}
    protected = flow.upstream(compared) | steps
    kept_narrow = (set(narrow) - protected) | fixed

    sources = (rounding - kept_narrow) | steps
    wide = flow.downstream(sources, avoiding=kept_narrow)
    stored = [store.stored for array in outputs for store in stores_into(array, function)]
    needed = flow.upstream([*function.returned, *stored, *compared], avoiding=single)
    twinned = flow.downstream(wide, avoiding=single) & needed
    return Slice(
        twinned=frozenset(twinned),
        wide=frozenset(value for value in wide & twinned if value.type is not BOOL),
        followed=frozenset(followed),
        bounded=frozenset(value for value in protected & wide & twinned if value.type is not BOOL),
        outputs=frozenset(outputs),
    )


def is_inexact_constant(operand: Operand) -> bool:
    """Whether the operand is a constant that may mean another number than its float, such as pi."""
    return isinstance(operand, Const) and operand.exact is not None and math.isfinite(operand.value)


class _Flow:
    """The graph along which rounding errors flow between the values and the arrays of a function."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.decisions = [instr for instr in function.definition.values() if is_decision(instr, function)]
        self._decided = {instr.value for instr in self.decisions}
        self.arrays = {instr.value for instr in function.definition.values() if isinstance(instr, Alloca)}
        self.arrays |= {buffer.value for buffer in function.buffers}
        self._sources = {value: list(self._sources_of(value)) for value in function.home}
        self._readers: dict[Value, list[Value]] = {value: [] for value in function.home}
        for value, sources in self._sources.items():
            for source in sources:
                if isinstance(source, Value):
                    self._readers[source].append(value)

    def _sources_of(self, value: Value) -> Iterator[Operand]:
        """Yield the operands whose errors pass into a value or an array."""
        instr = self._function.definition.get(value)
        if value in self.arrays:
            yield from (store.stored for store in stores_into(value, self._function))
        elif instr is None or (value in self._decided and instr.op not in PIECEWISE):
            return
        elif isinstance(instr, Load):
            yield instr.pointer
        elif isinstance(instr, Operation | Primitive | Cast | Phi | Select | Comparison | Logic):
            yield from instr.args

    def rounds(self, value: Value) -> bool:
        """Whether the value has a rounding error even if all that it is computed from is exact."""
        instr = self._function.definition.get(value)
        if self._takes_in_a_constant(value):
            return True
        if isinstance(instr, Cast):
            return value.type.is_float and value.type is not F64 and instr.operand.type is not BOOL
        return isinstance(instr, Primitive) or (
            isinstance(instr, Operation) and not OPERATORS[instr.op].is_exact
        )

    def _takes_in_a_constant(self, value: Value) -> bool:
        return any(map(is_inexact_constant, self._sources[value]))

    def has_error(self, operand: Operand, inexact: set[Value]) -> bool:
        return operand in inexact or is_inexact_constant(operand)

    def can_be_wide(self, value: Value) -> bool:
        """Whether a twin may compute it in words. A strict operation and another change's own format may not."""
        instr = self._function.definition.get(value)
        if instr is None:
            return True
        if isinstance(instr, Primitive) or STRICT in instr.flags:
            return False
        held = instr.element_type if isinstance(instr, Alloca) else value.type
        types = [held, *(arg.type for arg in instr.args)]
        return all(type_ in FORMATS for type_ in types if type_.is_float)

    def can_have_twin(self, array: Value, *, copies_buffers: bool) -> bool:
        """Whether the array can be held twice. A routine that is called with it is called only once."""
        users = self._function.users[array]
        if any(not isinstance(user, Load | Store) for user in users):
            return False
        return copies_buffers or array in self._function.definition

    def downstream(self, starts: Iterable[Value], avoiding: Collection[Value] = ()) -> set[Value]:
        """Return the values that the errors of `starts` reach, those included."""
        return _reached(starts, self._readers.__getitem__, avoiding)

    def upstream(self, ends: Iterable[Operand], avoiding: Collection[Value] = ()) -> set[Value]:
        """Return the values whose errors reach `ends`, those included."""
        return _reached(ends, self._sources.__getitem__, avoiding)


def _reached(
    starts: Iterable[Operand], neighbours: Callable[[Value], Iterable[Operand]], avoiding: Collection[Value]
) -> set[Value]:
    reached: set[Value] = set()
    pending = list(starts)
    while pending:
        value = pending.pop()
        if isinstance(value, Value) and value not in reached and value not in avoiding:
            reached.add(value)
            pending += neighbours(value)
    return reached
