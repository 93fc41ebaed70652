"""The kind of change that lets a loop with a sum, a maximum or a minimum run as SIMD code.

As written, each term waits for the one before it, and no target may change that order. This change states another
order, in which many partial results grow side by side. Unlike a rewrite of `reductions`, it leaves the loop's body as
it is, and so combines with approximations and new formats there.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from poseidon_lab.candidates.candidate import NO_SUCH_UNIT, Candidate
from poseidon_lab.candidates.change import Change, Index, Region
from poseidon_lab.candidates.context import Context
from poseidon_lab.ir import cfg
from poseidon_lab.ir.folding_loops import Fold, SimpleLoop, fold_of, simple_loop
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.partial_results import with_partial_results
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.profile import mean_passes
from poseidon_lab.targets import simd

# In a shorter loop, clearing and combining the partial results costs about as much as they save.
_FEWEST_PASSES = 48


@dataclass(frozen=True, eq=False)
class VectorReduction(Change):
    tag: ClassVar[str] = "vector reduction"
    # Shorter sums round less, so no choice is too accurate for it.
    error_floor: ClassVar[float | None] = 0.0
    # These are phis of one loop's header.
    folds: Mapping[Value, Fold]

    @property
    def region(self) -> Region:
        return Region(frozenset(self.folds), noun="accumulator")

    @property
    def changed_values(self) -> Sequence[Value]:
        """The sums. A maximum or a minimum is the same number in any order."""
        return [phi for phi, fold in self.folds.items() if fold is Fold.SUM]

    def apply(self, function: Function) -> Function:
        return with_partial_results(function, self.folds)

    def write(self, index: Index) -> list[Any]:
        return [[phi.id, fold.value] for phi, fold in self.folds.items()]

    @classmethod
    def read(cls, fields: Sequence[Any], index: Index) -> Self:
        return cls({index.values[phi]: Fold(fold) for phi, fold in fields})


def vector_reductions(context: Context) -> Iterator[Candidate]:
    """Propose one candidate for each long innermost loop that carries no floats but sums and extremes."""
    options = context.options
    function = context.function
    if options.follows_upstream or not options.rewrites.enable_rewrites or context.setting.costs.is_gpu:
        return
    # Such a kernel runs its points side by side, and each of them has a chain of its own.
    if simd.has_elementwise_shape(function):
        return
    names = unique_names(function)
    for loop in _innermost_loops(function):
        folds = _folds(function, loop)
        if not folds or mean_passes(context.setting.profile, function, loop.header) < _FEWEST_PASSES:
            continue
        parts = [f"{fold.value} {function.names.get(phi.id) or names[phi]}" for phi, fold in folds.items()]
        yield Candidate(
            unit=next(context.unit_names),
            kind="vector reduction",
            name=f"partial results for the {' and the '.join(parts)}",
            change=VectorReduction(folds),
            location=function.definition[next(iter(folds))].location,
            why_not_exportable=NO_SUCH_UNIT,
            derivation=(
                "deal the terms out to partial results that grow side by side, and combine those at the end",
            ),
        )


def _innermost_loops(function: Function) -> Iterator[SimpleLoop]:
    loops = cfg.loops(function)
    for header, body in loops.items():
        is_innermost = loops.keys() & body == {header}
        if is_innermost and (loop := simple_loop(function, header, body)):
            yield loop


def _folds(function: Function, loop: SimpleLoop) -> dict[Value, Fold]:
    """Return the fold of each float that the loop carries, or none at all if one of them is no fold."""
    folds = {}
    for phi in function.block[loop.header].phis:
        if not phi.value.type.is_float:
            continue
        fold = fold_of(function, loop, phi)
        if fold is None:
            return {}
        folds[phi.value] = fold
    return folds
