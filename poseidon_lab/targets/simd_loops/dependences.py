"""Finds out whether the passes of a loop meet in memory.

SIMD code makes all the loads of a vector of passes before any of its stores. That is right unless a pass reads or
writes an element that an earlier pass of the same vector writes. Two arrays never overlap, so each is taken alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Cast, IntegerOperation, Load, Store
from poseidon_lab.ir.types import BOOL
from poseidon_lab.ir.values import Const, Operand
from poseidon_lab.targets.simd_loops.linear import ONE, ZERO, Progression
from poseidon_lab.targets.simd_loops.progressions import Progressions

# An index `k & (period - 1)` with one of these periods picks a partial result of a reduction.
_PERIODS = (16, 32, 64)
# Tests grow with the square of the accesses. Beyond this many for one array, they cost more than SIMD code gains.
_MOST_TESTS = 48


class Separation(NamedTuple):
    """A test at run time, that a store and another access of its array do not meet within a vector of passes."""

    stored: Progression
    other: Progression
    other_is_store: bool
    # The two may touch one element in the same pass, since the other is a load that comes first.
    may_coincide: bool


class Cycle(NamedTuple):
    """An index that runs through the elements of a small local array again and again."""

    counter: Progression
    period: int


@dataclass(frozen=True)
class _Access:
    instr: Load | Store
    is_in_inner_loop: bool


class Dependences:
    """Sorts the arrays that a loop writes by how its passes share them, for vectors of up to `lanes` passes."""

    def __init__(self, progressions: Progressions, lanes: int) -> None:
        self._progressions = progressions
        self._function = progressions.body.function
        self._lanes = lanes
        self.separations: list[Separation] = []
        # A stride among these is known only at run time, and must not be 0.
        self.moving: list[Progression] = []
        # These are the indices that go round, and the local arrays that are written at them.
        self.cycles: dict[Operand, Cycle] = {}
        self.cyclic_arrays: set[Operand] = set()
        # In each of these arrays, the loop only ever sets a bit of one element, as a guard does when it fails.
        self.flags: set[Operand] = set()
        # The passes must touch these arrays one after another.
        self.shared: set[Operand] = set()

        body = progressions.body
        accesses: dict[Operand, list[_Access]] = {}
        for label, instr in body.instructions():
            if isinstance(instr, Load | Store):
                accesses.setdefault(instr.pointer, []).append(_Access(instr, body.is_in_inner_loop(label)))
        for array, of_array in accesses.items():
            instrs = [access.instr for access in of_array]
            if not any(isinstance(instr, Store) for instr in instrs):
                continue
            if is_flag(self._function, instrs):
                self.flags.add(array)
            elif cycle := self._cycle(instrs):
                self.cycles[instrs[0].index] = cycle
                self.cyclic_arrays.add(array)
            elif not self._separate(of_array):
                self.shared.add(array)

    def _cycle(self, instrs: Sequence[Load | Store]) -> Cycle | None:
        """Describe the index, if all the accesses have the same one and it goes round a local array."""
        index = self._function.definition_of(instrs[0].index)
        if not index or index.op != "iand" or any(each.index != index.value for each in instrs):
            return None
        counter = self._progressions.of(index.args[0])
        mask = index.args[1]
        if not counter or counter.stride != ONE or not isinstance(mask, Const):
            return None
        period = int(mask.value) + 1
        # Idle lanes load and store too, so the array must have an element for each value of the index.
        array = self._function.definition_of(instrs[0].pointer)
        has_room = isinstance(array, Alloca) and array.count is not None and array.count >= period
        return Cycle(counter, period) if has_room and period in _PERIODS else None

    def _separate(self, accesses: Sequence[_Access]) -> bool:
        """Add the tests under which the accesses of one array do not meet. Return False if no tests would do."""
        separations = []
        moving = []
        for position, store in enumerate(accesses):
            if not isinstance(store.instr, Store):
                continue
            stored = self._progressions.of(store.instr.index)
            if not stored or stored.stride == ZERO:
                return False
            if not stored.stride.is_constant:
                moving.append(stored)
            for other_position, access in enumerate(accesses):
                other_is_store = isinstance(access.instr, Store)
                other = self._progressions.of(access.instr.index)
                is_met_twice = other_is_store and other_position < position
                if other == stored or is_met_twice or self._are_other_fields(store.instr, access.instr):
                    continue
                if not other:
                    return False
                comes_first = other_position < position and not access.is_in_inner_loop
                separation = Separation(stored, other, other_is_store, may_coincide=comes_first)
                outcome = _outcome(separation, self._lanes)
                if outcome is None:
                    separations.append(separation)
                elif not outcome:
                    return False
        separations = list(dict.fromkeys(separations))
        if len(separations) > _MOST_TESTS:
            return False
        self.separations += separations
        self.moving += moving
        return True

    def _are_other_fields(self, one: Load | Store, other: Load | Store) -> bool:
        """Tell whether two indices leave different remainders, as those of two fields in an array of structs do."""
        step, offset = _congruence(self._function, one.index)
        other_step, other_offset = _congruence(self._function, other.index)
        common = math.gcd(step, other_step)
        return common > 1 and (offset - other_offset) % common != 0


def _outcome(separation: Separation, lanes: int) -> bool | None:
    """Return the outcome of a test, if it is known without running it."""
    gap = separation.stored.minus(separation.other)
    stride = separation.stored.stride
    if gap.stride != ZERO or not gap.first.is_constant or not stride.is_constant:
        return None
    # The other access comes to the stored element this many passes after the store.
    distance, remainder = divmod(gap.first.constant, stride.constant)
    reads_ahead = distance < 0 and not separation.other_is_store
    return remainder != 0 or reads_ahead or abs(distance) >= lanes


def _congruence(function: Function, operand: Operand, depth: int = 6) -> tuple[int, int]:
    """Return a step and an offset such that the operand is the offset plus some multiple of the step."""
    if isinstance(operand, Const):
        return 0, int(operand.value)
    instr = function.definition_of(operand)
    if not instr or instr.op not in ("iadd", "imul") or not depth:
        return 1, 0
    (step, offset), (other_step, other_offset) = (_congruence(function, arg, depth - 1) for arg in instr.args)
    if instr.op == "iadd":
        return math.gcd(step, other_step), offset + other_offset
    return math.gcd(step * other_step, step * other_offset, other_step * offset), offset * other_offset


def is_flag(function: Function, instrs: Sequence[Load | Store]) -> bool:
    """Tell whether the accesses do nothing but `array[constant] |= truth value`."""
    index = instrs[0].index
    if not isinstance(index, Const) or any(instr.index != index for instr in instrs):
        return False
    loaded = {instr.value for instr in instrs if isinstance(instr, Load)}
    stores = [instr for instr in instrs if isinstance(instr, Store)]
    if len(loaded) != len(stores) or any(len(function.users[value]) != 1 for value in loaded):
        return False
    for load, store in zip(instrs[::2], instrs[1::2]):
        if not isinstance(load, Load) or not isinstance(store, Store) or not raised_flag(function, store):
            return False
        (union,) = function.users[load.value]
        is_one_step = function.home[load.value] == function.home[union.value] if union.result else False
        if not is_one_step or union.result != store.stored or len(function.users[union.value]) != 1:
            return False
    return True


def raised_flag(function: Function, store: Store) -> Operand | None:
    """Return the truth value, if what is stored is `something | truth value`."""
    union = function.definition_of(store.stored)
    if not isinstance(union, IntegerOperation) or union.op != "ior":
        return None
    cast = function.definition_of(union.right)
    return cast.operand if isinstance(cast, Cast) and cast.operand.type is BOOL else None
