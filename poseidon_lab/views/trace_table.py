"""A trace as an HTML table."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

from poseidon_lab.reference.causes import ROUNDING_BITS
from poseidon_lab.reference.digits import Digits
from poseidon_lab.study.tracing import Trace
from poseidon_lab.views import markup
from poseidon_lab.views.markup import VISIBLE_SHARE, Raw, bold, code, paragraph, text

_MAX_STEPS = 300
# So many operations are ranked above the table.
_RANKED = 3
# A step with a cause is highlighted if it carries this share of the error, and is otherwise only named.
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


def trace_table(traced: Trace) -> str:
    shown = traced._shown(_MAX_STEPS)
    records = traced._frame(shown).to_dict("records")
    rows = [_cells(record, traced._digits(position), traced) for position, record in zip(shown, records)]
    marks = [_marks(traced, position, record) for position, record in zip(shown, records)]
    result = traced._result_digits
    legend = (
        f"A step makes a share of the error of {traced.output} by its own rounding, and carries that and what"
        " it passes on. Wrong digits are marked. "
    )
    parts = [
        paragraph("At ", markup.point(traced.point)),
        paragraph(bold(traced.explanation)),
        paragraph(
            code(traced.output),
            " is ",
            _marked(result),
            ", and should be ",
            code(result.exact),
            f"{traced._distance}.",
        ),
        _ranking(traced),
        markup.scrolling(markup.table(_HEADINGS, rows, marks, _NUMBER_COLUMNS)),
        paragraph(legend, traced._left_out(shown), look="note"),
    ]
    return "".join(parts)


def _ranking(traced: Trace) -> str:
    ranked = traced._ranking()[:_RANKED]
    items = [f"{code(name)} ({share:.0%})" for name, share in ranked if share >= VISIBLE_SHARE]
    if not items:
        return ""
    return paragraph("The largest contributions to its error: ", Raw(", ".join(items)), ".")


def _marked(number: Digits) -> Raw:
    wrong = f'<span class="pl-wrong">{text(number.wrong)}</span>' if number.wrong else ""
    return code(Raw(text(number.right) + wrong + text(number.exponent)))


def _percent(share: float) -> str:
    if math.isnan(share):
        return ""
    return "<1%" if 0 < share < VISIBLE_SHARE else f"{share:.0%}"


def _is_harmless(carried: float, ulps: float) -> bool:
    """A small share of a large error may still be many ULPs."""
    return carried == 0 or (carried < VISIBLE_SHARE and carried * ulps < 1)


def _cells(record: Mapping[Hashable, Any], number: Digits, traced: Trace) -> list[Any]:
    operation = code(record["operation"])
    if record["cause"]:
        remark = f", harmless to {traced.output}" if _is_harmless(record["carried"], traced.ulps) else ""
        operation = Raw(f"{operation}<br>{text(record['cause'] + remark)}")
    shares = ""
    if record["carried"] > 0:
        shares = Raw(f"{text(_percent(record['share']))}<br>({text(_percent(record['carried']))})")
    return [
        "" if record["line"] is None else record["line"],
        operation,
        Raw(f"{_marked(number)}<br>{code(number.exact)}"),
        markup.number(record["error_ulps"], ".2g"),
        f"{record['bits_lost']:.1f}" if record["bits_lost"] > ROUNDING_BITS else "",
        shares,
    ]


def _marks(traced: Trace, position: int, record: Mapping[Hashable, Any]) -> str:
    blamed = traced._found.blamed
    is_blamed = blamed is not None and position == blamed.position
    is_accused = blamed is not None and is_blamed and bool(blamed.cause)
    marks = []
    if is_accused or (record["cause"] and record["carried"] >= _HIGHLIGHTED_SHARE):
        marks.append('class="pl-bad"')
    if is_blamed:
        marks.append("data-focus")
    return " ".join(marks)
