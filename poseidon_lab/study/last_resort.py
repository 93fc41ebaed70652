"""The last stage of `explore`: wide arithmetic, for a kernel that still loses digits once all else has been scored."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from poseidon_lab.candidates.candidate import INCOMPLETE, Picks, Remark
from poseidon_lab.candidates.wide.change import MOST_WORDS
from poseidon_lab.candidates.wide.numbers import Width
from poseidon_lab.candidates.wide.search import Accuracy, WideSearch
from poseidon_lab.ir import cfg
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.types import F64
from poseidon_lab.profiling.extremes import has_extreme_operands
from poseidon_lab.profiling.profile import visits_per_call
from poseidon_lab.progress import OutOfTime, pulse, until
from poseidon_lab.reference.growth import fastest_growth
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.points import KernelStopped

# In mean bits. A choice this accurate has only the error of its last few roundings, and needs no last resort.
_ACCURATE = 0.75
# In ULPs. A kernel that is this far off at some point has lost digits there, even if its mean does not show it.
_RARE_LOSS = 2.0**16
# A matrix product loses a few bits in the elements that happen to be small, and is judged by its norm instead.
_BITS_OF_A_PLAIN_PRODUCT = 4
# Below this mean error as written, no recurrence is unstable enough to be worth a traced run.
_BITS_WORTH_EXPLAINING = 6


def try_wide_arithmetic(state: StudyState, deadline: float) -> None:
    """Add the widenings that the kernel needs to the candidates and the frontier, with remarks on what is unstable."""
    if not _is_allowed(state):
        return
    search = _search_for(state)
    is_out_of_range = search.leaves_the_range_at_full_size()
    if not is_out_of_range and not _is_needed(state, search):
        return
    best = state.ranking.most_accurate_known()
    try:
        with until(deadline):
            tried = search.alone()
            has_extremes = has_extreme_operands(state.request.kernel.canonical, state.findings.profile)
            if is_out_of_range or (has_extremes and _least_bits(state) > _ACCURATE):
                search.with_exponents()
            # A change of format would only keep its operations from becoming wide.
            others = tuple(pick for pick in best if not pick.retyping)
            if others and _least_bits(state) > _ACCURATE:
                search.beside(others, tried, state.runs.score(best).bits)
            state.findings = state.findings.with_remarks(*_remarks(state, search))
    except OutOfTime:
        message = "The search for wide arithmetic stopped because its time was up."
        state.findings = state.findings.with_remarks(Remark(search.unit, INCOMPLETE, message))
    except KeyboardInterrupt:
        state.findings = state.findings.with_remarks(Remark("", INCOMPLETE, "Scoring was interrupted."))
    state.frontier = state.ranking.frontier()


def _is_allowed(state: StudyState) -> bool:
    """Whether the options allow wide arithmetic, and there are points and time to judge it by."""
    options = state.request.options
    searches_everything = options.precision.enable_pt and options.rewrites.enable_rewrites
    if options.follows_upstream or not searches_everything or not options.rewrites.allows_fma:
        return False
    # A GPU gives each element of a matrix product a thread, which cannot share wide local arrays.
    if state.runs.programs.has_product and state.findings.costs.is_gpu:
        return False
    return state.runs.scoring is not None and not state.findings.is_incomplete


def _is_needed(state: StudyState, search: WideSearch) -> bool:
    """An error that builds up in a loop grows with the data, so such a kernel gets it even beside another cure."""
    if not cfg.loops(state.request.kernel.canonical):
        return _least_bits(state) > _ACCURATE
    as_written = state.runs.score(())
    if search.metric.normwise:
        return as_written.bits > _BITS_OF_A_PLAIN_PRODUCT
    return as_written.bits > _ACCURATE or as_written.max_ulp > _RARE_LOSS or search.helps_at_full_size()


def _least_bits(state: StudyState) -> float:
    return state.runs.score(state.ranking.most_accurate_known()).bits


def _search_for(state: StudyState) -> WideSearch:
    findings = state.findings
    scoring = state.runs.needed_scoring()
    imported = state.request.kernel.imported
    taken = {candidate.unit for candidate in findings.candidates}
    taken.update(unit for units in findings.site_units.values() for unit in units.values())
    taken.update(remark.unit for remark in findings.remarks)
    return WideSearch(
        state.request.domain,
        findings.profile,
        scoring.sample,
        scoring.metric,
        unit=next(f"L{number}" for number in itertools.count() if f"L{number}" not in taken),
        copies_buffers=not (imported and imported.launch),
        attempt=lambda picks: _attempt(state, picks),
    )


def _attempt(state: StudyState, picks: Picks) -> Accuracy:
    """Score the picks and let them compete. The last of them becomes a candidate, unless it is one already."""
    pulse()
    findings = state.findings
    if picks[-1] not in findings.row_of:
        findings = state.findings = replace(findings, candidates=(*findings.candidates, picks[-1]))
    try:
        score = state.runs.score(picks)
    except KernelStopped as stop:
        message = f"{findings.label(picks)} was dropped: {stop}"
        state.findings = findings.with_remarks(Remark(picks[-1].unit, "dropped", message))
        return Accuracy(math.inf, math.inf)
    state.findings = replace(findings, considered=(*findings.considered, picks))
    return Accuracy(score.bits, score.max_ulp)


def _remarks(state: StudyState, search: WideSearch) -> Iterator[Remark]:
    """Yield a remark on the most unstable recurrence, and one if the kernel was too large for the words it may need."""
    is_cured = _least_bits(state) <= _ACCURATE
    widths = (Width(F64, words) for words in range(2, MOST_WORDS + 1))
    too_large = None if is_cured else next(filter(search.is_too_large, widths), None)
    if too_large:
        message = f"The kernel has too many operations to be tried in {too_large}, or in more words."
        yield Remark(search.unit, "wide arithmetic", message)

    as_written = state.runs.figures(())
    if as_written.score.bits < _BITS_WORTH_EXPLAINING or as_written.worst is None:
        return
    function = state.request.kernel.canonical
    visits = functools.partial(visits_per_call, state.findings.profile)
    growth = fastest_growth(function, as_written.worst.point, visits)
    if growth is None:
        return
    name = function.names.get(growth.variable.id) or unique_names(function)[growth.variable]
    message = (
        f"The recurrence in {name} is unstable: it loses about {growth.bits_per_pass:.2g} bits in each pass."
    )
    if not is_cured and not too_large:
        message += (
            f" Even {MOST_WORDS} words of binary64, which hold {Width(F64, MOST_WORDS).bits} bits, are too few for so "
            "many passes. It needs another algorithm, such as the same recurrence run backwards."
        )
    yield Remark(search.unit, "unstable recurrence", message, growth.instr.location)
