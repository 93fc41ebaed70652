"""The kind of change that computes an induction variable from the count of passes, as `t0 + n * dt` for `t += dt`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from poseidon_lab.candidates.candidate import NO_SUCH_UNIT, Candidate
from poseidon_lab.candidates.change import Change, Index, Region
from poseidon_lab.candidates.context import Context
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.inductions import Induction, in_closed_form, inductions
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.values import Const, Value
from poseidon_lab.profiling.profile import mean_passes

# The roundings of fewer steps than this add up to less than a bit or so, which a closed form cannot beat by much.
_FEWEST_PASSES = 12


@dataclass(frozen=True, eq=False)
class ClosedForm(Change):
    tag: ClassVar[str] = "closed form"
    # The phi that carries the variable round its loop, and the operation that gives its next value.
    phi: Value
    update: Value

    @property
    def region(self) -> Region:
        return Region(frozenset([self.phi]), noun="variable")

    @property
    def changed_values(self) -> Sequence[Value]:
        return [self.update]

    @property
    def leads_comparisons(self) -> bool:
        return True

    def apply(self, function: Function) -> Function:
        return in_closed_form(function, self.phi)

    def write(self, index: Index) -> list[Any]:
        return [self.phi.id, self.update.id]

    @classmethod
    def read(cls, fields: Sequence[Any], index: Index) -> Self:
        phi, update = fields
        return cls(index.values[phi], index.values[update])


def closed_forms(context: Context) -> Iterator[Candidate]:
    """Propose one candidate for each induction variable whose steps round, in a loop of many passes."""
    options = context.options
    if options.follows_upstream or not options.rewrites.enable_rewrites:
        return
    function = context.function
    profile = context.setting.profile
    for induction in inductions(function):
        passes = mean_passes(profile, function, function.home[induction.phi.value])
        needed = "pow" if induction.is_geometric else "fma"
        if passes < _FEWEST_PASSES or _never_rounds(induction, passes) or needed in context.setting.exclude:
            continue
        form = (
            "its start and a power of its ratio"
            if induction.is_geometric
            else "its start and a multiple of its step"
        )
        phi = induction.phi.value
        yield Candidate(
            unit=next(context.unit_names),
            kind="closed form",
            name=f"closed form of {function.names.get(phi.id) or unique_names(function)[phi]}",
            change=ClosedForm(phi, induction.update.value),
            location=induction.update.location,
            why_not_exportable=NO_SUCH_UNIT,
            derivation=(
                f"count the passes, and compute the variable from {form}, so that no error builds up",
            ),
        )


def _never_rounds(induction: Induction, passes: float) -> bool:
    """Whether the variable only doubles, halves or flips its sign, or counts in whole numbers that its format holds."""
    step, *other_factors = induction.step
    if other_factors or not isinstance(step, Const):
        return False
    if induction.is_geometric:
        return abs(math.frexp(step.value)[0]) == 0.5
    start = induction.start
    if not isinstance(start, Const) or not (
        float(start.value).is_integer() and float(step.value).is_integer()
    ):
        return False
    return abs(start.value) + passes * abs(step.value) <= 2**step.type.format.precision
