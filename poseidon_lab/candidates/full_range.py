"""The kind of change that has a kernel's library calls computed by the lab's full-range routines.

The routines also serve every choice with an approximation, both for the calls that no pick has replaced and for the
code that runs where a guard fails. `guards.deciding_calls` sees to it that each branch still goes as in the baseline.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from poseidon_lab.candidates.candidate import NO_SUCH_UNIT, Candidate
from poseidon_lab.candidates.change import Change, Index, Region
from poseidon_lab.candidates.context import Context
from poseidon_lab.candidates.guards.deciding_calls import with_library_decisions
from poseidon_lab.ir.full_range.table import has_routine
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import DECIDES, FULL_RANGE, Instr
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import FORMATS


@dataclass(frozen=True, eq=False)
class FullRange(Change):
    """It only asks for the routines. `Versions` puts them in last, since other picks and guards add calls too."""

    tag: ClassVar[str] = "full range"
    error_floor: ClassVar[float | None] = 0.0

    @property
    def region(self) -> Region:
        return Region(frozenset(), exclusive=False)

    def apply(self, function: Function) -> Function:
        return function

    def write(self, index: Index) -> list[Any]:
        return []

    @classmethod
    def read(cls, fields: Sequence[Any], index: Index) -> Self:
        return cls()


def full_range_routines(context: Context) -> Iterator[Candidate]:
    """Propose the routines for a kernel that has calls. A GPU has no need of them, since its library runs in lanes."""
    options = context.options
    rewrites = options.rewrites
    if options.follows_upstream or not rewrites.enable_approximations or not rewrites.allows_fma:
        return
    function = with_library_decisions(context.function, "expect") if rewrites.guard else context.function
    calls = [instr for instr in function.instructions() if _may_be_replaced(instr)]
    if not calls or context.setting.costs.is_gpu:
        return
    names = ", ".join(dict.fromkeys(instr.op for instr in calls))
    yield Candidate(
        unit=next(context.unit_names),
        kind="full range",
        name=f"{names}: full-range routines",
        change=FullRange(),
        location=calls[0].location,
        why_not_exportable=NO_SUCH_UNIT,
        derivation=("compute the library's functions by routines that take any operand and run in SIMD",),
    )


def uses_routines(picks: Sequence[Candidate]) -> bool:
    """Whether the picks' calls are computed by the routines. Wide arithmetic relies on the library's own bits."""
    if any(pick.change.is_last_resort for pick in picks):
        return False
    return any(isinstance(pick.change, FullRange) or pick.kind == "approximation" for pick in picks)


def with_routines(function: Function) -> Function:
    """Return the function with each call flagged for its routine, unless it is strict or a decision reads it."""

    def flagged(instr: Instr) -> list[Instr]:
        return [replace(instr, flags=instr.flags | {FULL_RANGE}) if _may_be_replaced(instr) else instr]

    return function.map_instructions(flagged)


def _may_be_replaced(instr: Instr) -> bool:
    if not has_routine(instr.op) or instr.value.type not in FORMATS:
        return False
    # An exact routine has the library's bits.
    if OPERATORS[instr.op].is_exact:
        return True
    return instr.is_free and DECIDES not in instr.flags
