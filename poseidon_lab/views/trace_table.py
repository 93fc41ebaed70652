"""A trace as an HTML table, with a row for each step, which is one executed operation.

A step *makes* a share of the result's error by its own rounding. It *carries* that share and the error that it
passes on from its operands. Its *cause*, such as cancellation, is empty unless something went wrong in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from poseidon_lab.reference.causes import ROUNDING_BITS
from poseidon_lab.reference.digits import Digits
from poseidon_lab.views import markup
from poseidon_lab.views.markup import VISIBLE_SHARE, Raw, bold, code, paragraph, text

if TYPE_CHECKING:
    import pandas as pd

# This many of the operations that contribute most are named above the table, which fills about one line.
_RANKED_OPERATIONS = 3
# A step with a cause is highlighted if it carries this share of the error. With less, its cause is named without
# a highlight, so that highlights mark only the steps that are worth mending.
_HIGHLIGHTED_SHARE = 0.1
_HEADINGS = [
    "line",
    "operation",
    Raw("computed <br>exact"),
    Raw("error, <br>ULPs"),
    Raw("bits <br>lost"),
    Raw("makes <br>(carries)"),
]
_NUMBER_COLUMNS = (0, 2, 3, 4, 5)


@dataclass(frozen=True, kw_only=True)
class TraceView:
    """What is shown of a trace. The fields that `Trace` also has mean the same there."""

    point: str
    explanation: str
    output: str
    ulps: float
    blamed: int | None
    # Whether the blamed step does harm, or is merely the largest of the roundings in an accurate result.
    blamed_does_harm: bool
    # The digits of the output, and the end of a sentence that says how far it is off.
    result: Digits
    distance: str
    # Each operation's text with the share of the error that it makes, the largest first.
    ranking: Sequence[tuple[str, float]]
    # The rows of `Trace.to_frame()` that are shown, the digits of each, and a sentence if others are left out.
    steps: "pd.DataFrame"
    step_digits: Sequence[Digits]
    omission: str


def trace_table(trace: TraceView) -> str:
    """Return the trace's explanation, the ranking of its operations, and the table of its steps."""
    steps = list(trace.steps.itertuples())
    table = markup.table(
        _HEADINGS,
        [_cells(trace, step, digits) for step, digits in zip(steps, trace.step_digits)],
        row_attributes=[_row_attributes(trace, step) for step in steps],
        number_columns=_NUMBER_COLUMNS,
    )
    outcome = f"{code(trace.output)} is {_marked(trace.result)}, and should be {code(trace.result.exact)}"
    legend = (
        f"A step makes a share of the error of {trace.output} by its own rounding, and carries that and what"
        " it passes on. Wrong digits are marked. "
    )
    parts = [
        paragraph("At ", markup.point(trace.point)),
        paragraph(bold(trace.explanation)),
        paragraph(Raw(outcome), f"{trace.distance}."),
        _largest_contributions(trace.ranking),
        markup.scrolling(table),
        paragraph(legend, trace.omission, look="note"),
    ]
    return "".join(parts)


def _largest_contributions(ranking: Sequence[tuple[str, float]]) -> str:
    """Return a paragraph that names the first operations of the ranking, or nothing if their shares round to 0%."""
    largest = ranking[:_RANKED_OPERATIONS]
    items = [f"{code(operation)} ({share:.0%})" for operation, share in largest if share >= VISIBLE_SHARE]
    if not items:
        return ""
    return paragraph("The largest contributions to its error: ", Raw(", ".join(items)), ".")


def _cells(trace: TraceView, step: Any, digits: Digits) -> list[object]:
    """Return the cells for one row of `trace.steps`, in the order of the headings."""
    import pandas as pd

    operation = code(step.operation)
    if step.cause:
        cause = step.cause
        if _is_harmless(step.carried, trace.ulps):
            cause += f", harmless to {trace.output}"
        operation = Raw(f"{operation}<br>{text(cause)}")
    shares = ""
    if step.carried > 0:
        shares = Raw(f"{text(_percent(step.share))}<br>({text(_percent(step.carried))})")
    return [
        "" if pd.isna(step.line) else step.line,
        operation,
        Raw(f"{_marked(digits)}<br>{code(digits.exact)}"),
        markup.number(step.error_ulps, ".2g"),
        f"{step.bits_lost:.1f}" if step.bits_lost > ROUNDING_BITS else "",
        shares,
    ]


def _row_attributes(trace: TraceView, step: Any) -> str:
    """Return the HTML attributes of a step's row: a highlight if it does harm, and `data-focus` if it is blamed.

    The workbench scrolls to the row that has `data-focus`.
    """
    is_blamed = step.Index == trace.blamed
    carries_much = bool(step.cause) and step.carried >= _HIGHLIGHTED_SHARE
    attributes = []
    if carries_much or (is_blamed and trace.blamed_does_harm):
        attributes.append('class="pl-bad"')
    if is_blamed:
        attributes.append("data-focus")
    return " ".join(attributes)


def _is_harmless(carried: float, ulps: float) -> bool:
    """Whether a step that carries this share of the result's error of `ulps` does the result no harm.

    The share must round to 0%, and must also come to less than one ULP, since a small share of a large error may
    still be many ULPs.
    """
    return carried == 0 or (carried < VISIBLE_SHARE and carried * ulps < 1)


def _marked(digits: Digits) -> Raw:
    """Show a computed value with its wrong digits marked."""
    wrong = f'<span class="pl-wrong">{text(digits.wrong)}</span>' if digits.wrong else ""
    return code(Raw(text(digits.right) + wrong + text(digits.exponent)))


def _percent(share: float) -> str:
    if 0 < share < VISIBLE_SHARE:
        return "<1%"
    return markup.number(share, ".0%")
