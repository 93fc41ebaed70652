"""The panels that the workbench and the report share, as HTML."""

import difflib
import math
from typing import Any, TypeAlias

from poseidon_lab.errors import LabError, collected_warnings
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.study import tables
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.comparison import Comparison
from poseidon_lab.study.evidence import doubts_about_choice
from poseidon_lab.study.listing import listing
from poseidon_lab.views import formulas, graph, markup
from poseidon_lab.views.markup import bold, code, paragraph

# A file, and the number of a line in it.
_Line: TypeAlias = tuple[str, int]
# How much something stands out, its colour, and its figure.
_Look: TypeAlias = tuple[float, str, str]

COLOURINGS = ("sensitivity", "local error", "precision")
# More would not fit on one line.
_MOST_NAMED_PICKS = 5
_ORANGE, _BLUE, _GREY = "230,159,0", "0,114,178", "128,128,128"


def label(choice: Choice, remark: str = "") -> str:
    """The choice's units and rows. Many are folded behind their number and the remark."""
    listed = tables.label(choice._bench, choice.rows)
    if len(choice.rows) <= _MOST_NAMED_PICKS:
        return listed
    heading = f"{bold(f'{len(choice.rows)} changes')}{markup.text(remark)}"
    return markup.Raw(f'<details class="pl-fold"><summary>{heading}</summary>{markup.text(listed)}</details>')


def _headline(choice: Choice) -> str:
    cost = f": predicted cost {choice.cost:.2f} of the baseline's."
    if len(choice.rows) > _MOST_NAMED_PICKS:
        return label(choice, cost)
    return paragraph(bold(label(choice)), cost)


def summary(choice: Choice, comparison: Comparison | None, timed: tuple[Any, float] | None) -> str:
    lines = [_headline(choice)]
    if comparison is None:
        return lines[0] + paragraph(f"Modelled error {choice.predicted_error:.3g}. Nothing was measured.")
    lines += _figures(choice)
    if comparison.device != choice._bench.scoring_device:
        bits = comparison.bits
        lines.append(paragraph(f"On {comparison.device}: {bits.mean():.2f} bits, on {len(bits):,} points."))
    if timed:
        timing, speedup = timed
        spent = bold(f"{_rounded(timing.median, 3)} ± {_rounded(timing.spread / 2, 2)} ns")
        lines.append(
            paragraph(
                "Time ", spent, f" per point on {timing.device}, {speedup:.2f} times the baseline's speed."
            )
        )
    return "".join(lines)


def _figures(choice: Choice) -> list[str]:
    lo, hi = choice.error_interval
    mean = paragraph(
        "Mean error ",
        bold(f"{choice.bits:.2f} bits"),
        f" (relative {choice.error:.2g}, within {lo:.2g} to {hi:.2g})",
        f" on {choice.points:,} points, evidence {choice.evidence}.",
    )
    worst_bits = bold(f"{math.log2(1 + choice.max_ulp):.1f} bits")
    worst = paragraph("Worst seen ", worst_bits, " at ", markup.point(choice._worst_text), ".")
    return [mean, worst, *(paragraph(doubt, look="alert") for doubt in doubts_about_choice(choice))]


def _rounded(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def derivation(choice: Choice, unit: str | None = None) -> str:
    parts = []
    for pick in choice._bench.picks(choice.rows):
        if unit in (None, pick.unit):
            parts.append(markup.heading(f"How {pick.unit} was derived"))
            parts.append(markup.scrolling(formulas.derivation(pick)))
    return "".join(parts)


def _look(row: Any, colouring: str, largest: float) -> _Look:
    if colouring == "precision":
        rewritten, other = row.precision.startswith("rewritten"), not row.precision.endswith("binary64")
        hue = _GREY if rewritten else _ORANGE if row.precision == "double-double" else _BLUE
        short = row.precision.replace("rewritten in", "new,").replace("double-double", "2 x f64")
        colour = f"rgba({hue},{0.45 if other else 0.25 * rewritten})"
        return rewritten + other, colour, short.replace("binary", "f")
    if colouring == "local error":
        level, figure = math.sqrt(min(1, max(0, row.local_error - 0.5) / 32)), f"{row.local_error:.1f} bits"
    else:
        level = max(0, 1 + math.log10(row.sensitivity / largest + 1e-300) / 4)
        is_tiny = 0 < row.sensitivity < markup.VISIBLE_SHARE
        figure = format(row.sensitivity, ".0e" if is_tiny else ".0%")
    known = "nan" not in figure
    return level * known, f"rgba({_ORANGE},{0.6 * level if known else 0:.2f})", figure if known else "not run"


def where(choice: Choice, part: Subgraph | None, colouring: str) -> str:
    """The drawn subgraph and the source's lines, in the same colours."""
    frame = choice.operations
    largest = frame["sensitivity"].max() or 1
    looks = {row.name: _look(row, colouring, largest) for row in frame.itertuples()}
    meaning = {
        "sensitivity": "Each operation's share of how far rounding can move the result. More orange is more.",
        "local error": "An operation's mean error on correctly rounded operands. More orange is more.",
        "precision": "Each operation's format in the pick. Blue is narrow, orange wide and grey rewritten.",
    }
    drawn = part and graph.draw(
        part, {value: graph.Shading(*looks[part.names[value]]) for value in part.members}
    )
    listed = _source_lines(choice._bench.domain.kernel, _looks_of_lines(frame, colouring))
    return paragraph(meaning[colouring], look="note") + (markup.scrolling(drawn) if drawn else "") + listed


def _looks_of_lines(operations: Any, colouring: str) -> dict[_Line, _Look]:
    """A line has the sum of its operations' shares, and otherwise the look of the one that stands out most."""
    located = operations.dropna(subset="line")
    located = located.assign(sensitivity=located.groupby(["file", "line"])["sensitivity"].transform("sum"))
    largest = located["sensitivity"].max() or 1
    looks: dict[_Line, _Look] = {}
    for row in located.itertuples():
        line = row.file, row.line
        look = _look(row, colouring, largest)
        looks[line] = max(look, looks.get(line, look))
    return looks


def _source_lines(kernel: Kernel, looks: dict[_Line, _Look]) -> str:
    most_notable = max(looks, key=looks.__getitem__, default=None)
    lines = []
    for line, words in listing(kernel).items():
        _, colour, figure = looks.get(line, (0, "none", ""))
        focus = " data-focus" if line == most_notable else ""
        text = markup.text(f"{figure:>9} {line[1]:>4}  {words}")
        lines.append(f'<div style="background:{colour}"{focus}>{text}</div>')
    return markup.scrolling(f'<div class="pl-source">{"".join(lines)}</div>') if lines else ""


def export(choice: Choice, buttons: bool) -> str:
    with collected_warnings() as needs:
        try:
            flag = f"-poseidon-apply-rewrites={choice.apply_rewrites}"
        except LabError as error:
            return paragraph(error, look="note")
    notes = (paragraph(need, look="note") for need in needs)
    return paragraph(code(flag), " ", markup.copy_button(flag) if buttons else "") + "".join(notes)


def source(choice: Choice, baseline: Choice, language: str, as_diff: bool, buttons: bool) -> str:
    try:
        new = choice.source(language)
        old = baseline.source(language) if as_diff else new
    except LabError as error:
        return paragraph(error, look="note")
    if not as_diff:
        return markup.scrolling(f"<pre>{markup.text(new)}</pre>") + paragraph(
            markup.copy_button(new) if buttons else ""
        )
    changes = list(difflib.unified_diff(old.splitlines()[1:], new.splitlines()[1:], lineterm=""))[2:]
    looks = {"+": "added", "-": "removed"}
    lines = (
        f'<span class="pl-{looks.get(line[0], "same")}" style="display:block">{markup.text(line)}</span>'
        for line in changes
    )
    return markup.scrolling(f"<pre>{''.join(lines) or 'This is the original.'}</pre>")
