"""The paragraphs that sum up a choice: what it changes, what it costs, how wrong it is and how long it takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from poseidon_lab.targets.timing import is_no_faster, times_as_fast
from poseidon_lab.views import markup
from poseidon_lab.views.markup import Raw, bold, paragraph

# The names of more changes than this would not fit on one line.
_MAX_NAMED_CHANGES = 5


@dataclass(frozen=True)
class Label:
    """A choice's name, such as "R0 row 3 + PT0 row 9", and the number of changes that it lists."""

    text: str
    changes: int


@dataclass(frozen=True, kw_only=True)
class MeasuredError:
    """A choice's measured errors. Each field means the same as the attribute of `Choice` with that name."""

    bits: float
    error: float
    error_interval: tuple[float, float]
    points: int
    evidence: str
    max_ulp: float
    # The arguments at which `max_ulp` was seen, as text.
    worst_input: str
    doubts: Sequence[str]


def short_label(label: Label) -> str:
    """Name a choice in a table's cell. A long name is folded behind the number of its changes."""
    if label.changes <= _MAX_NAMED_CHANGES:
        return label.text
    return _folded(label, remark="")


def headline(label: Label, cost: float) -> str:
    """Name a choice, and give its predicted cost."""
    remark = f": predicted cost {cost:.2f} of the baseline's."
    if label.changes <= _MAX_NAMED_CHANGES:
        return paragraph(bold(label.text), remark)
    return _folded(label, remark)


def modelled_error(error: float) -> str:
    return paragraph(f"Modelled error {error:.3g}. Nothing was measured.")


def measured_error(measured: MeasuredError) -> str:
    """Return paragraphs with the mean error and the worst error seen, and an alert for each of the `doubts`."""
    lo, hi = measured.error_interval
    mean = paragraph(
        "Mean error ",
        bold(f"{measured.bits:.2f} bits"),
        f" (relative {measured.error:.2g}, within {lo:.2g} to {hi:.2g})",
        f" on {measured.points:,} points, evidence {measured.evidence}.",
    )
    worst_bits = bold(f"{math.log2(1 + measured.max_ulp):.1f} bits")
    worst = paragraph("Worst seen ", worst_bits, " at ", markup.point(measured.worst_input), ".")
    alerts = "".join(paragraph(doubt, look="alert") for doubt in measured.doubts)
    return mean + worst + alerts


def size_as_written(size: int) -> str:
    return paragraph("Size ", _operations(size), ".")


def changed_code(size: int, written_size: int, valid_on: str, why: str) -> str:
    """Give a choice's size beside the baseline's and say where it is valid, and then why it works."""
    facts = paragraph(
        "Size ", _operations(size), f", against {written_size:,} as written. Valid on {valid_on}."
    )
    return facts + paragraph(why)


def _operations(count: int) -> Raw:
    return bold("1 operation" if count == 1 else f"{count:,} operations")


def error_on_device(device: str, mean_bits: float, points: int) -> str:
    return paragraph(f"On {device}: {mean_bits:.2f} bits, on {points:,} points.")


def measured_time(
    *,
    predicted_cost: float,
    median_ns: float,
    spread_ns: float,
    speedup: float,
    device: str,
    speedup_over_original: float,
) -> str:
    """Give the time per point. `spread_ns` is the distance between the quartiles of the timed runs.

    `speedup_over_original` is NaN unless the user's own function was timed.
    """
    time = bold(f"{_significant(median_ns, digits=3)} ± {_significant(spread_ns / 2, digits=2)} ns")
    sentence = ["Time ", time, f" per point on {device}, {speedup:.2f} times the baseline's speed"]
    if not math.isnan(speedup_over_original):
        sentence += [", and ", bold(times_as_fast(speedup_over_original, "your function"))]
    if is_no_faster(predicted_cost, speedup):
        sentence += [". ", bold("It is predicted to be faster than the baseline, but it is not")]
    return paragraph(*sentence, ".")


def _folded(label: Label, remark: str) -> Raw:
    """Show the number of changes and the `remark`, and hide the label's full text until the user clicks."""
    heading = bold(f"{label.changes} changes") + markup.text(remark)
    return Raw(f'<details class="pl-fold"><summary>{heading}</summary>{markup.text(label.text)}</details>')


def _significant(value: float, digits: int) -> str:
    """Round to so many significant digits, and write the result in full: 12,300 and not 1.23e+04."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.10g}"
