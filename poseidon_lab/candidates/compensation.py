"""The kind of change that compensates a loop's running sum.

Beside the sum, the loop carries what its additions and products lose to rounding, and adds that where the sum is
read. See Ogita, Rump and Oishi, "Accurate Sum and Dot Product", 2005.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from poseidon_lab.candidates.candidate import NO_SUCH_UNIT, Candidate
from poseidon_lab.candidates.change import Change, Index, Region
from poseidon_lab.candidates.context import Context
from poseidon_lab.ir.accumulators import accumulators, compensate
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.values import Value


@dataclass(frozen=True, eq=False)
class Compensation(Change):
    tag: ClassVar[str] = "compensate"
    # The phi that carries the sum round its loop.
    phi: Value

    @property
    def region(self) -> Region:
        return Region(frozenset([self.phi]), exclusive=False)

    @property
    def changed_values(self) -> Sequence[Value]:
        return [self.phi]

    def apply(self, function: Function) -> Function:
        return compensate(function, self.phi)

    def write(self, index: Index) -> list[Any]:
        return [self.phi.id]

    @classmethod
    def read(cls, fields: Sequence[Any], index: Index) -> Self:
        (phi,) = fields
        return cls(index.values[phi])


def compensated_sums(context: Context) -> Iterator[Candidate]:
    """Propose one candidate for each running sum."""
    options = context.options
    if options.follows_upstream or not options.rewrites.enable_rewrites or not options.rewrites.allows_fma:
        return
    function = context.function
    for phi in accumulators(function):
        yield Candidate(
            unit=next(context.unit_names),
            kind="compensated",
            name=f"compensated sum in {unique_names(function)[phi]}",
            change=Compensation(phi),
            location=function.definition[phi].location,
            why_not_exportable=NO_SUCH_UNIT,
            derivation=("carry what each addition and product loses, and add it where the sum is read",),
        )
