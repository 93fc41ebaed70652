"""Warnings that a figure rests on too little, or that a choice gives no number where there is one."""

import math
from collections.abc import Iterator

from poseidon_lab.candidates.candidate import DIFFERS_UPSTREAM, INCOMPLETE, THIN_EVIDENCE, Picks, Remark
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.solve.findings import Findings
from poseidon_lab.study.state import StudyState

# With fewer values, a failure at one point in a hundred may well go unseen.
_FEW_VALUES = 200
# Beyond this share of undecidable points, they could move a mean or hide a whole branch.
_MANY_UNDECIDABLE = 0.01
# A few roundings explain this many bits of mean error. More is a loss that the search has not cured.
_NOTABLE_BITS = 2
_OUT_OF_REACH = (
    "No rewrite that was found cures it, and wide arithmetic either does not or was not tried. "
    "A result that crosses zero may only need atol=."
)


def doubts_about_sample(sample: Sample, domain: Domain) -> Iterator[str]:
    """Yield a warning if many of the scoring points were undecidable, and one if there are only a few."""
    count = sample.points.count
    undecidable = sample.skipped["undecidable"]
    if undecidable > _MANY_UNDECIDABLE * (count + undecidable):
        yield (
            f"{undecidable:,} points have no exact value that can be decided, so the errors rest on the other "
            f"{count:,}. A comparison may be an exact tie over the reals, or a loop may not end there."
        )
    # Up to half of the data goes to the search, and the rest to the scoring. If all of it is
    # used, there is no more to know.
    could_be_more = domain.rows is None or domain.rows > 2 * count + sample.skipped.total() + 1
    if could_be_more and not domain.stand_in and _are_few(count, domain):
        yield (
            f"The choices are scored on only {count:,} points, since few are valid or their exact values are slow. "
            "pick() and confirm() try more."
        )


def doubts_about_picks(state: StudyState, picks: Picks) -> Iterator[str]:
    """Yield a warning if the choice fails at a valid point, and one if its error rests on only a few points."""
    if state.runs.scoring is None:
        return
    domain = state.request.domain
    figures = state.runs.figures(picks)
    if figures.failure:
        yield f"This choice stops, or is NaN or infinite at {figures.failure}, where the exact value is finite."
    if surrogate := domain.surrogate:
        if surrogate.reduced_to:
            yield (
                f"The real call is too long to confirm on, so the error rests at most on {surrogate.reduced_to}. "
                "It may grow with the size."
            )
        elif surrogate.calls is None and picks not in state.runs.measured.confirmed:
            yield (
                "A stored study does not hold large calls, so the error rests on small windows of them. It may grow "
                "with the size. Pick before you save, or explore again."
            )
    # One point is all that there is to know, and windows and copies are made of the calls that there are.
    is_all_known = domain.rows == 1 or domain.stand_in is not None
    if state.evaluation.by_runs and not is_all_known and _are_few(figures.points, domain):
        lo, hi = figures.interval
        spread = f", and may be anywhere from {lo:.2g} to {hi:.2g}" if lo < hi else ""
        yield f"The error rests on only {figures.points:,} points{spread}."


def remaining_error(state: StudyState) -> Iterator[Remark]:
    """Yield a remark if even the most accurate choice loses digits. A matrix product is not judged by bits."""
    if not state.evaluation.by_runs or state.runs.needed_scoring().metric.normwise:
        return
    bits = state.runs.score(state.ranking.most_accurate_first()[0]).bits
    if bits > _NOTABLE_BITS:
        message = f"The most accurate choice is still {bits:.1f} bits off. {_OUT_OF_REACH}"
        yield Remark("", "remaining error", message)


def warnings_about(findings: Findings) -> Iterator[str]:
    """Yield a warning for each of three kinds of remark in a new study.

    They say that figures differ from Poseidon's, that the work was cut short (with the first reason only), and that
    the scores rest on too few points.
    """

    def messages(kind: str) -> list[str]:
        return [remark.message for remark in findings.remarks if remark.kind == kind]

    if caveats := messages(DIFFERS_UPSTREAM):
        yield " ".join(caveats)
    if cut_short := messages(INCOMPLETE):
        yield f"{cut_short[0]} The study holds what was found."
    if doubts := messages(THIN_EVIDENCE):
        yield " ".join(doubts)


def _are_few(points: int, domain: Domain) -> bool:
    """Whether so many points are too few to judge by. Each element of an array of results counts as a value."""
    elements = 0
    for buffer in domain.kernel.body.buffers:
        # The shape of data also has an axis for the points, which comes first.
        shape = domain.sources[buffer.name].shape
        elements += math.prod(shape[-buffer.rank :])
    return points * max(1, elements) < _FEW_VALUES
