"""A trace as an HTML table."""

from poseidon_lab.study.tracing import Trace
from poseidon_lab.views import markup
from poseidon_lab.views.markup import bold, code, number, paragraph

_MAX_STEPS = 300


def trace_table(traced: Trace) -> str:
    frame = traced.to_frame()
    worst = frame.sort_values(["bits_lost", "cause"], ascending=False).index[: _MAX_STEPS // 2]
    shown = frame.loc[worst.union(frame.index[: _MAX_STEPS // 2])] if len(frame) > _MAX_STEPS else frame
    rows = [
        [
            "" if row["line"] is None else row["line"],
            code(row["operation"]),
            *(
                repr(row[key]) if row["error_bits"] == row["error_bits"] else f"{row[key]:g}"
                for key in ("computed", "exact")
            ),
            number(row["error_bits"], ".1f"),
            f"{row['bits_lost']:.1f}" * (row["bits_lost"] >= 1.5),
            row["cause"],
        ]
        for row in shown.to_dict("records")
    ]
    headings = ["line", "operation", "computed", "exact", "error, bits", "bits lost", "cause"]
    marks = [
        'class="pl-bad"' * bool(row[-1]) + " data-focus" * bool(i == worst[0])
        for i, row in zip(shown.index, rows)
    ]
    table = markup.table(headings, rows, marks, (0, 2, 3, 4, 5))
    rest = f"{len(shown)} of {len(frame):,} steps are shown: the first, and those that lose most." * (
        len(shown) < len(frame)
    )
    head = paragraph("At ", code(traced.point[:400])) + paragraph(bold(traced.explanation))
    return head + markup.scrolling(table) + paragraph(rest, look="note")
