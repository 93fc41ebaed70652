"""Which sets of picks deserve to be compiled and scored. Predictions only shortlist."""

import math
from collections.abc import Sequence
from contextlib import suppress

from poseidon_lab.candidates.coverage import never_run
from poseidon_lab.candidates.sites import feeds_a_result
from poseidon_lab.candidates.units import Candidate, Compensation, Local, Retyping, Storage
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.function import Function, Value
from poseidon_lab.ir.types import Type
from poseidon_lab.progress import OutOfTime, until
from poseidon_lab.solve.frontier import solve, thinned
from poseidon_lab.solve.pricing import BITS, RELATIVE, Pricer

# Compiling takes time in proportion to size, so a large kernel gets fewer points from each program.
_INSTRUCTIONS, _MOST_POINTS, _FEWEST_POINTS = 2400, 20, 6
# Narrow storage would throw away what a choice has beyond this accuracy.
_NARROW = 1e-10


def shortlist(
    pricer: Pricer, candidates: Sequence[Candidate], deadline: float = math.inf
) -> list[tuple[Candidate, ...]]:
    """The most accurate come first, since a time budget may leave the last ones unscored."""
    function, costs = pricer.function, pricer.costs
    count = min(_MOST_POINTS, max(_FEWEST_POINTS, _INSTRUCTIONS // sum(1 for _ in function.instructions())))
    idle = never_run(function, pricer.profile)
    candidates = [candidate for candidate in candidates if not _retypes_only(candidate, idle)]
    exportable = [candidate for candidate in candidates if candidate.item]
    found: list[tuple[Candidate, ...]] = [()]
    most_accurate = [found[0]]
    with suppress(OutOfTime), until(deadline):
        for model in filter(None, (costs.without_calls, costs)):
            for allowed, share in [
                (candidates, 1),
                *([(exportable, 2)] * (len(exportable) < len(candidates))),
            ]:
                for measure, rarer in ((RELATIVE, 1), (BITS, 2)):
                    solutions = thinned(
                        solve(pricer, allowed, model, measure), max(2, count // share // rarer)
                    )
                    found += [solution.picks for solution in solutions]
                    most_accurate.append(solutions[-1].picks)
    found += _in_one_format(candidates)
    # The model knows nothing of a loop's sum, so those candidates are simply tried.
    sums = tuple(c for c in candidates if isinstance(c.change, Compensation))
    found += [(*picks, *sums) for picks in most_accurate] + [(candidate,) for candidate in sums[: 2 * count]]
    for storage in (c for c in candidates if isinstance(c.change, Storage)):
        found += [
            (*picks, storage) for picks in found if pricer.error(picks)[RELATIVE] > _NARROW or not picks
        ]
    found += [(c,) for c in candidates if _feeds_a_result(c, function)][
        : 4 * count * (count > _FEWEST_POINTS)
    ]
    return [*most_accurate, *found]


def _retypes_only(candidate: Candidate, idle: set[Value]) -> bool:
    """Narrowing code that never ran gains nothing, and no run could show what it loses."""
    change = candidate.change
    if not isinstance(change, Retyping):
        return False
    changed = {value for value, type_ in change.formats.items() if type_ is not value.type}
    return bool(changed) and changed <= idle


def _in_one_format(candidates: Sequence[Candidate]) -> list[tuple[Candidate, ...]]:
    """With every subgraph in one format the casts between them go, which no subgraph's own price shows."""
    found: dict[Type, dict[str, Candidate]] = {}
    for candidate in (c for c in candidates if c.kind == "precision"):
        change = candidate.change
        assert isinstance(change, Retyping)
        formats = set(change.formats.values()) - {change.subgraph.type}
        if change.formats.keys() == change.subgraph.members and len(formats) == 1:
            found.setdefault(formats.pop(), {}).setdefault(candidate.unit, candidate)
    return [tuple(picks.values()) for picks in found.values()]


def _feeds_a_result(candidate: Candidate, function: Function) -> bool:
    change = candidate.change
    if not isinstance(change, Local):
        return False
    outputs = [change.output] if isinstance(change, Replacement) else change.subgraph.outputs
    return feeds_a_result(function, outputs)
