"""Where a kernel loses its digits: a drawn subgraph and the lines of the source, in the same colours."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.views import graph, markup
from poseidon_lab.views.graph import Shading

if TYPE_CHECKING:
    import pandas as pd

# The name of a file, and the number of a line in it.
_Line: TypeAlias = tuple[str, int]

# What the colours can stand for, each with its legend.
COLOURINGS = {
    "sensitivity": "Each operation's share of how far rounding can move the result. More orange is more.",
    "local error": "An operation's mean error on correctly rounded operands. More orange is more.",
    "precision": "Each operation's format in the pick. Blue is narrow, orange wide and grey rewritten.",
}

_ORANGE = "230,159,0"
_BLUE = "0,114,178"
_GREY = "128,128,128"
# Text stays legible, on a light page and a dark one, on colours up to these opacities.
_FULL_ORANGE_OPACITY = 0.6
_OTHER_FORMAT_OPACITY = 0.45
_REWRITTEN_OPACITY = 0.25
# A sensitivity gets no colour if it is this many powers of ten below the largest.
_SENSITIVITY_DECADES = 4
# A local error of up to this many bits is ordinary rounding, and gets no colour.
_HARMLESS_BITS = 0.5
# The colour is full at this many bits beyond the harmless ones, which is half of a binary64 number.
_FULL_ORANGE_BITS = 32

_UNSHADED = Shading(0, "none", "")


def coloured_operations(
    operations: "pd.DataFrame", colouring: str, subgraph: Subgraph | None, source: Mapping[_Line, str]
) -> str:
    """Show a legend, the subgraph if one is given, and the source. `operations` is `Choice.operations`."""
    if colouring not in COLOURINGS:
        raise LabError(f"The colourings are {', '.join(COLOURINGS)}, not {colouring!r}.")
    parts = [markup.paragraph(COLOURINGS[colouring], look="note")]
    if subgraph:
        by_name = dict(zip(operations["name"], _shadings(operations, colouring)))
        by_value = {value: by_name[subgraph.names[value]] for value in subgraph.members}
        parts.append(markup.scrolling(graph.draw(subgraph, by_value)))
    if source:
        parts.append(_listing(source, _line_shadings(operations, colouring)))
    return "".join(parts)


def _line_shadings(operations: "pd.DataFrame", colouring: str) -> dict[_Line, Shading]:
    """Give each source line the shading of its operation that stands out most.

    For the colouring "sensitivity", a line is shaded by the sum over its operations.
    """
    located = operations.dropna(subset="line")
    line_totals = located.groupby(["file", "line"])["sensitivity"].transform("sum")
    located = located.assign(sensitivity=line_totals)
    lines = zip(located["file"], located["line"])
    shadings: dict[_Line, Shading] = {}
    for line, shading in zip(lines, _shadings(located, colouring)):
        if line not in shadings or shading > shadings[line]:
            shadings[line] = shading
    return shadings


def _listing(source: Mapping[_Line, str], shadings: Mapping[_Line, Shading]) -> str:
    """List the source, shaded, with each line's caption and number.

    The line that stands out most gets the attribute `data-focus`, to which the workbench scrolls.
    """
    focus = max(shadings, key=lambda line: shadings[line], default=None)
    rows = []
    for line, code in source.items():
        _, number = line
        shading = shadings.get(line, _UNSHADED)
        attributes = " data-focus" if line == focus else ""
        text = markup.text(f"{shading.caption:>9} {number:>4}  {code}")
        rows.append(f'<div style="background:{shading.colour}"{attributes}>{text}</div>')
    return markup.scrolling(f'<div class="pl-source">{"".join(rows)}</div>')


def _shadings(operations: "pd.DataFrame", colouring: str) -> list[Shading]:
    """Return a shading for each row of the table."""
    if colouring == "precision":
        return [_precision_shading(precision) for precision in operations["precision"]]
    if colouring == "local error":
        return [_local_error_shading(bits) for bits in operations["local_error"]]
    largest = operations["sensitivity"].max() or 1
    return [_sensitivity_shading(share, largest) for share in operations["sensitivity"]]


def _precision_shading(precision: str) -> Shading:
    """Shade by a format's name, such as "binary32" or "rewritten in binary64". Plain binary64 gets no colour.

    An operation gains one level of emphasis for being rewritten, and one for being in another format than binary64.
    """
    is_rewritten = precision.startswith("rewritten")
    if is_rewritten:
        hue = _GREY
    elif precision == "double-double":
        hue = _ORANGE
    else:
        hue = _BLUE

    if not precision.endswith("binary64"):
        emphasis = 2 if is_rewritten else 1
        opacity = _OTHER_FORMAT_OPACITY
    elif is_rewritten:
        emphasis = 1
        opacity = _REWRITTEN_OPACITY
    else:
        emphasis = 0
        opacity = 0.0

    caption = (
        precision.replace("rewritten in", "new,").replace("double-double", "2 x f64").replace("binary", "f")
    )
    return Shading(emphasis, f"rgba({hue},{opacity})", caption)


def _local_error_shading(bits: float) -> Shading:
    if math.isnan(bits):
        return _orange(0, "not run")
    excess = max(0, bits - _HARMLESS_BITS)
    # The square root makes a loss of only a few bits visible too.
    return _orange(math.sqrt(min(1, excess / _FULL_ORANGE_BITS)), f"{bits:.1f} bits")


def _sensitivity_shading(share: float, largest: float) -> Shading:
    """Shade on a log scale, on which the `largest` share has the full colour."""
    if math.isnan(share):
        return _orange(0, "not run")
    caption = f"{share:.0e}" if 0 < share < markup.VISIBLE_SHARE else f"{share:.0%}"
    if share == 0:
        return _orange(0, caption)
    decades_below_largest = -math.log10(share / largest)
    return _orange(max(0, 1 - decades_below_largest / _SENSITIVITY_DECADES), caption)


def _orange(level: float, caption: str) -> Shading:
    """Return a shading from none at level 0 to the full colour at level 1."""
    return Shading(level, f"rgba({_ORANGE},{_FULL_ORANGE_OPACITY * level:.2f})", caption)
