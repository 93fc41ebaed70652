"""The panels that the workbench and the report share, as HTML."""

import difflib
import math
import textwrap
import warnings
from typing import Any

from poseidon_lab.candidates.numbering import format_of
from poseidon_lab.candidates.units import Candidate
from poseidon_lab.errors import LabError
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F32
from poseidon_lab.study import tables
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.comparison import Comparison, bits_per_point
from poseidon_lab.study.evidence import doubts_about_choice
from poseidon_lab.study.listing import listing
from poseidon_lab.study.study import Study
from poseidon_lab.views import formulas, graph, markup
from poseidon_lab.views.markup import bold, code, number, paragraph

COLOURINGS = ("sensitivity", "local error", "precision")
_MAX_LETTERS = 600
_ORANGE, _BLUE, _GREEN, _PINK = "230,159,0", "0,114,178", "0,158,115", "204,121,167"
# These kinds share one unit for each value.
_FITTED = ("approximation", "fused", "reciprocal")
_UNIT_TITLES = {
    "product": "matrix product",
    "compensated": "compensated sum",
    "storage": "storage of arguments and results",
}


def summary(choice: Choice, comparison: Comparison | None, timed: tuple[Any, float] | None) -> str:
    picked = bold(tables.label(choice._bench, choice.rows)[:200])
    lines = [paragraph(picked, f": predicted cost {choice.cost:.2f} of the baseline's.")]
    if comparison is None:
        return lines[0] + paragraph(f"Modelled error {choice.predicted_error:.3g}. Nothing was measured.")
    lines += _figures(choice)
    if comparison.device != choice._bench.scoring_device:
        bits = bits_per_point(comparison)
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
    text = textwrap.shorten(choice._worst_text, 240, placeholder=" \u2026")
    worst = paragraph("Worst seen ", worst_bits, " at ", code(text), ".")
    return [mean, worst, *(paragraph(doubt, look="alert") for doubt in doubts_about_choice(choice))]


def _rounded(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def _notes(pick: Candidate) -> list[str]:
    formats = pick.name.removeprefix(formulas.without_formats(pick)).strip(" []")
    kind = "yours" if pick.kind == "user" else pick.kind * (pick.kind in _FITTED)
    notes = kind, formats, "guarded" * bool(pick.holds_on), "not\u00a0exportable" * (not pick.item)
    return list(filter(None, notes))


def units(study: Study) -> dict[str, str]:
    """A description of each unit, for a menu."""
    found = {}
    for candidate in study._bench.proposal.candidates:
        what, change = _UNIT_TITLES.get(candidate.kind, candidate.kind), candidate.change
        if isinstance(change, Replacement):
            what = "fit or fuse " if candidate.kind in _FITTED else "rewrite "
            what += change.subgraph.names[change.output]
            if candidate.unit.startswith("R") and format_of(candidate.unit) is F32:
                what += " in binary32"
        line = f", line {candidate.location.line}" if candidate.location else ""
        found[candidate.unit] = f"{candidate.unit}: {what}{line}"
    return found


def candidates(choice: Choice, unit: str | None, typeset: bool) -> str:
    """A row that can be clicked for each candidate of the unit. The first, -1, is the code as written."""
    bench = choice._bench
    own = tuple(row for row, candidate in enumerate(bench.proposal.candidates) if candidate.unit == unit)
    if not own:
        return paragraph("There is no candidate. study.remarks says why.")

    def error(rows: tuple[int, ...]) -> str:
        """What the model cannot price is run."""
        modelled = bench.predicted_error(rows)
        value = bench.score(rows).relative if math.isnan(modelled) else modelled
        return number(value, ".1e") if value else "0"

    first, frame = bench.picks(own)[0].change, tables.candidates(bench, own)
    written = formulas.as_written(first, typeset) if isinstance(first, Replacement) else ""
    rows: list[list[Any]] = [["", written, "", error(()), "as written"]]
    for row, pick in zip(own, bench.picks(own)):
        notes = _notes(pick) + [
            f"replaces row {other}: {why}"
            for other, why in tables.conflicts(bench, row, choice.rows)
            if other not in own
        ]
        cost = f"{frame['cost_delta'][row]:+.0%}"
        rows.append([row, formulas.described(pick, typeset), cost, error((row,)), ", ".join(notes)])
    picked = next((row for row in choice.rows if row in own), -1)
    marked = [["\u25c9" if row == picked else "\u25cb", *cells] for row, cells in zip((-1, *own), rows)]
    attributes = [
        f'data-click="{row}" tabindex="0"' + ' class="pl-on" data-focus' * (row == picked)
        for row in (-1, *own)
    ]
    return markup.scrolling(
        markup.table(["", "row", "candidate", "cost", "error alone", ""], marked, attributes, (1, 3, 4))
    )


def derivation(choice: Choice, unit: str | None = None) -> str:
    parts = []
    for pick in (pick for pick in choice._bench.picks(choice.rows) if unit in (None, pick.unit)):
        steps = [f"{n}. {step[:_MAX_LETTERS]}" for n, step in enumerate(pick.derivation or [pick.name], 1)]
        steps += [f"It holds where {pick.holds_on}. Elsewhere the original runs."] * bool(pick.holds_on)
        parts += [markup.heading(f"How {pick.unit} was derived"), markup.block("\n".join(steps))]
    return "".join(parts)


def _look(row: Any, colouring: str, largest: float) -> tuple[float, str, str]:
    """How much the operation stands out, its colour, and its figure."""
    if colouring == "precision":
        rewritten, other = row.precision.startswith("rewritten"), not row.precision.endswith("binary64")
        hue = _GREEN if rewritten else _PINK if row.precision == "double-double" else _BLUE
        short = row.precision.replace("rewritten in", "new,").replace("double-double", "2 x f64")
        colour = f"rgba({hue},{0.45 if other else 0.15 * rewritten})"
        return rewritten + other, colour, short.replace("binary", "f")
    if colouring == "local error":
        level, figure = math.sqrt(min(1, max(0, row.local_error - 0.5) / 32)), f"{row.local_error:.1f} bits"
    else:
        level = max(0, 1 + math.log10(row.sensitivity / largest + 1e-300) / 4)
        figure = f"{row.sensitivity:.0%}" if row.sensitivity >= 0.01 else f"{row.sensitivity:.0e}"
    known = "nan" not in figure
    return level * known, f"rgba({_ORANGE},{0.6 * level if known else 0:.2f})", figure if known else "not run"


def where(choice: Choice, part: Subgraph | None, colouring: str) -> str:
    """The drawn subgraph and the source's lines, in the same colours."""
    frame, bench = choice.operations, choice._bench
    largest = frame["sensitivity"].max() or 1
    looks = {row.name: _look(row, colouring, largest) for row in frame.itertuples()}
    lines: dict[tuple[Any, Any], tuple[float, str, str]] = {}
    for row in frame.dropna(subset="line").itertuples():
        lines[row.file, row.line] = max(looks[row.name], lines.get((row.file, row.line), (-1, "", "")))
    source = []
    for place, words in listing(bench.domain.kernel).items():
        _, colour, figure = lines.get(place, (0, "none", ""))
        focus = " data-focus" * (place == max(lines, key=lines.__getitem__, default=None))
        source.append(
            f'<div style="background:{colour}"{focus}>{markup.text(f"{figure:>9} {place[1]:>4}  {words}")}</div>'
        )
    meaning = {
        "sensitivity": "Each operation's share of how far rounding can move the result. More orange is more.",
        "local error": "An operation's mean error on correctly rounded operands. More orange is more.",
        "precision": "Each operation's format in the pick. Blue is narrow, pink wide and green rewritten.",
    }
    drawn = part and graph.draw(part, {value: looks[part.names[value]] for value in part.members})
    listed = markup.scrolling(f'<div class="pl-source">{"".join(source)}</div>') if source else ""
    return paragraph(meaning[colouring], look="note") + (markup.scrolling(drawn) if drawn else "") + listed


def export(choice: Choice, buttons: bool) -> str:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            flag = f"-poseidon-apply-rewrites={choice.apply_rewrites}"
        except LabError as error:
            return paragraph(error, look="note")
    notes = (paragraph(warning.message, look="note") for warning in caught)
    return paragraph(code(flag), " ", markup.copy_button(flag) if buttons else "") + "".join(notes)


def source(choice: Choice, baseline: Choice, language: str, as_diff: bool, buttons: bool) -> str:
    try:
        new = choice.source(language)
        old = baseline.source(language) if as_diff else new
    except LabError as error:
        return paragraph(error, look="note")
    if not as_diff:
        return markup.block(new) + paragraph(markup.copy_button(new) if buttons else "")
    changes = list(difflib.unified_diff(old.splitlines()[1:], new.splitlines()[1:], lineterm=""))[2:]
    looks = {"+": "added", "-": "removed"}
    lines = (
        f'<span class="pl-{looks.get(line[0], "same")}" style="display:block">{markup.text(line)}</span>'
        for line in changes
    )
    return markup.scrolling(f"<pre>{''.join(lines) or 'This is the original.'}</pre>")
