"""Which sets of picks deserve to be compiled and scored.

Predicted errors rest on adjoints, which are blind to a flipped branch and useless where a value overflows. So the
list has a sample of the predicted frontiers, and also the choices that the predictions are known to misjudge.
"""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from poseidon_lab.candidates.candidate import Candidate, Picks, fits_with
from poseidon_lab.candidates.change import Stage
from poseidon_lab.candidates.coverage import never_run
from poseidon_lab.candidates.full_range import FullRange, uses_routines
from poseidon_lab.candidates.sites import feeds_a_result
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Value
from poseidon_lab.progress import OutOfTime, until
from poseidon_lab.solve.dynamic_program import solve
from poseidon_lab.solve.pareto import thinned
from poseidon_lab.solve.site_prices import Measure, SitePrices
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.workers.tasks import Bar, Task, run_tasks

# Compiling takes time in proportion to size, so one frontier's points may have this many instructions in all.
_INSTRUCTIONS_PER_FRONTIER = 2400
# More points would crowd a plot, and fewer would leave gaps of many digits.
_MOST_POINTS = 20
_FEWEST_POINTS = 6
# For each point of a frontier, so many changes to the whole function are tried alone, and so many edits.
_UNPREDICTED_PER_POINT = 2
_EDITS_PER_POINT = 4


def shortlist(
    prices: SitePrices, costs: CostModel, candidates: Sequence[Candidate], deadline: float
) -> list[Picks]:
    """Return the sets of picks to score. The most accurate come first, since a time budget may cut the list short."""
    function = prices.function
    count = _points_per_frontier(function)
    idle = never_run(function, prices.profile)
    candidates = [candidate for candidate in candidates if not _retypes_only(candidate, idle)]

    listed: list[Picks] = [()]
    most_accurate: list[Picks] = [()]
    for frontier in _predicted_frontiers(prices, costs, candidates, count, deadline):
        listed += frontier
        most_accurate.append(frontier[-1])
    listed += _in_one_format(candidates)

    # The model cannot predict the error of a change that is no edit, so those are simply tried: each alone, and
    # all together with other choices. Trying every subset of them would take exponential time.
    routines = _routines_among(candidates)
    listed.append(routines)
    unpredicted = [candidate for candidate in candidates if not candidate.edit and candidate not in routines]
    for_accuracy = [candidate for candidate in unpredicted if candidate.change.error_floor is None]
    for_speed = [candidate for candidate in unpredicted if candidate.change.error_floor is not None]
    listed += [_with_all_that_fit(picks, for_accuracy) for picks in most_accurate]
    listed += [(candidate,) for candidate in for_accuracy[: _UNPREDICTED_PER_POINT * count]]
    # New loops conflict with the edits of the old ones, so each also goes first, with the edits that are left.
    new_loops = [candidate for candidate in for_accuracy if candidate.change.stage is Stage.LOOPS]
    listed += [_with_all_that_fit((candidate,), most_accurate[-1]) for candidate in new_loops]
    listed += [(candidate,) for candidate in new_loops]
    if for_speed:
        listed += [_with_all_that_fit(picks, _affordable(for_speed, picks, prices)) for picks in listed]
        listed += [(candidate,) for candidate in for_speed[: _UNPREDICTED_PER_POINT * count]]

    # An edit that feeds a result directly is also tried alone, unless the kernel is large.
    if count > _FEWEST_POINTS:
        direct = [c for c in candidates if c.edit and feeds_a_result(function, c.edit.outputs)]
        listed += [(candidate,) for candidate in direct[: _EDITS_PER_POINT * count]]
    return [*most_accurate, *listed]


def first_look(prices: SitePrices, costs: CostModel, candidates: Sequence[Candidate]) -> list[Picks]:
    """Return a few sets of picks that outline the frontier, at a small share of the work of `shortlist`."""
    replacements = [candidate for candidate in candidates if candidate.replacement]
    listed = [
        _predicted_frontier(prices, replacements, price_list, Measure.RELATIVE, _FEWEST_POINTS)
        for price_list in _price_lists(costs)
    ]
    ends = [picks for frontier in listed for picks in (frontier[-1], frontier[0])]
    return [*ends, *_in_one_format(candidates), *itertools.chain(*listed)]


def _price_lists(costs: CostModel) -> list[CostModel]:
    """Return the prices of SIMD code, if the target has any, and those of scalar code."""
    return [costs.without_calls, costs] if costs.without_calls else [costs]


def _points_per_frontier(function: Function) -> int:
    """Return how many choices to take from each predicted frontier, which is fewer for a large kernel."""
    affordable = _INSTRUCTIONS_PER_FRONTIER // sum(len(block.instrs) for block in function.blocks)
    return min(_MOST_POINTS, max(_FEWEST_POINTS, affordable))


def _predicted_frontiers(
    prices: SitePrices, costs: CostModel, candidates: Sequence[Candidate], count: int, deadline: float
) -> list[list[Picks]]:
    """Return a frontier, cheapest first, for each question that a user may ask, as far as there is time.

    The questions differ in the prices (SIMD or scalar), in the candidates (all, or those that Poseidon can apply)
    and in the measure of error. The second answer to either of the last two gets half as many points.
    """
    menus = [(candidates, count)]
    exportable = [candidate for candidate in candidates if candidate.item]
    if len(exportable) < len(candidates):
        menus.append((exportable, count // 2))
    questions = [
        (allowed, price_list, measure, wanted)
        for price_list in _price_lists(costs)
        for allowed, points in menus
        for measure, wanted in ((Measure.RELATIVE, points), (Measure.BITS, points // 2))
    ]
    frontiers: dict[int, list[Picks]] = {}
    tasks = [
        Task(partial(_predicted_frontier, prices, *question), partial(frontiers.__setitem__, number))
        for number, question in enumerate(questions)
    ]
    with suppress(OutOfTime), until(deadline):
        run_tasks(tasks, Bar("Combining candidates", show=False, delay=0), shared=candidates)
    return [frontiers[number] for number in sorted(frontiers)]


def _predicted_frontier(
    prices: SitePrices, candidates: Sequence[Candidate], costs: CostModel, measure: Measure, count: int
) -> list[Picks]:
    """Return about `count` choices of one predicted frontier. Both ends are always kept."""
    routines = _routines_among(candidates) if costs.side_by_side else ()
    frontier = solve(prices, candidates, costs, measure, has_routines=bool(routines))
    return [_with_routines(solution.picks, routines, prices) for solution in thinned(frontier, max(2, count))]


def _routines_among(candidates: Sequence[Candidate]) -> Picks:
    """Return the candidate that puts in the full-range routines, if there is one."""
    return tuple(candidate for candidate in candidates if isinstance(candidate.change, FullRange))


def _with_routines(picks: Picks, routines: Picks, prices: SitePrices) -> Picks:
    """Return the picks with the `routines` added, if they would otherwise still call the library."""
    if not routines or uses_routines(picks):
        return picks
    sites = [each for subgraph in prices.outermost for each in prices.computations(subgraph, picks).values()]
    return (*picks, *routines) if any(site.has_calls for site in sites) else picks


def _retypes_only(candidate: Candidate, idle: set[Value]) -> bool:
    """Whether it only narrows `idle` values, which never ran. That gains nothing, and no run could show the loss."""
    if not candidate.retyping:
        return False
    changed = candidate.retyping.changed_values
    return bool(changed) and idle.issuperset(changed)


def _in_one_format(candidates: Sequence[Candidate]) -> list[Picks]:
    """Return, for each format, the sweeps that put every subgraph wholly into it.

    The casts between the subgraphs then go, which no subgraph's own price shows.
    """
    by_format: dict[Type, dict[str, Candidate]] = {}
    for candidate in candidates:
        retyping = candidate.retyping
        if not retyping or not candidate.is_sweep:
            continue
        new_formats = set(retyping.formats.values()) - {retyping.subgraph.type}
        if retyping.formats.keys() == retyping.subgraph.members and len(new_formats) == 1:
            by_unit = by_format.setdefault(new_formats.pop(), {})
            by_unit.setdefault(candidate.unit, candidate)
    return [tuple(by_unit.values()) for by_unit in by_format.values()]


def _with_all_that_fit(picks: Picks, candidates: Sequence[Candidate]) -> Picks:
    """Return the picks with each candidate added in turn, unless it conflicts with one that is there."""
    for candidate in candidates:
        if fits_with(candidate, picks):
            picks = (*picks, candidate)
    return picks


def _affordable(for_speed: Sequence[Candidate], picks: Picks, prices: SitePrices) -> list[Candidate]:
    """Return the candidates whose own error would not spoil the picks' accuracy. The baseline takes them all."""
    if not picks:
        return list(for_speed)
    error = prices.error(picks)[Measure.RELATIVE]
    return [candidate for candidate in for_speed if error > candidate.change.error_floor]
