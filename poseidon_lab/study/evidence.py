"""Warnings that a figure rests on too little, or that a choice gives no number where there is one."""

import math
from collections.abc import Iterator

from poseidon_lab.inputs.domain import Domain
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.study.choice import Choice

# With fewer values, a failure at one point in a hundred may well go unseen.
_FEW_VALUES = 200
# Beyond this share of undecidable points, they could move a mean or hide a whole branch.
_MANY_UNDECIDABLE = 0.01


def doubts_about_sample(sample: Sample, domain: Domain) -> Iterator[str]:
    count, undecidable = sample.points.count, sample.skipped["undecidable"]
    if undecidable > _MANY_UNDECIDABLE * (count + undecidable):
        yield (
            f"{undecidable:,} points have no exact value that can be decided, so the errors rest on the other "
            f"{count:,}. A comparison may be an exact tie over the reals, or a loop may not end there."
        )
    # Data that is used up is all that there is to know.
    could_be_more = domain.rows is None or domain.rows > 2 * count + sample.skipped.total() + 1
    if could_be_more and _are_few(count, domain):
        yield (
            f"The choices are scored on only {count:,} points, since few are valid or their exact values are slow. "
            "pick() and confirm() try more."
        )


def doubts_about_choice(choice: Choice) -> Iterator[str]:
    bench = choice._bench
    if bench.scoring is None:
        return
    if failure := bench.figures(choice.rows).failure:
        yield f"This choice stops, or is NaN or infinite at {failure}, where the exact value is finite."
    if bench.judges_by_runs and bench.domain.rows != 1 and _are_few(choice.points, bench.domain):
        lo, hi = choice.error_interval
        spread = f", and may be anywhere from {lo:.2g} to {hi:.2g}" if lo < hi else ""
        yield f"The error rests on only {choice.points:,} points{spread}."


def _are_few(points: int, domain: Domain) -> bool:
    """Each element of an array of results is one more value that was compared."""
    shapes = [getattr(domain.sources[buffer.name], "shape", ()) for buffer in domain.kernel.body.buffers]
    ranks = [buffer.rank for buffer in domain.kernel.body.buffers]
    elements = sum(math.prod(shape[-rank:]) for shape, rank in zip(shapes, ranks))
    return points * max(1, elements) < _FEW_VALUES
