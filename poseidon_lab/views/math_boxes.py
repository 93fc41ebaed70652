"""The boxes that formulas are built from: pieces of MathML, each with an estimate of its width.

The browser does the real layout. The estimates only decide where a formula is cut into separate elements.
Their unit is the width of a digit, which is 9.5 px in the widest of the page's fonts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from poseidon_lab.views.markup import text

# Two boxes are joined on one line only up to this width, which leaves a table's cell room for an indent.
_MAX_JOINED_WIDTH = 30
# An operator's width includes the space on both sides of it.
OPERATOR_WIDTH = 2.1
_NARROW_OPERATOR_WIDTHS = {"&middot;": 1.3, ",": 0.8}
BRACKET_WIDTH = 0.8
_NARROW_LETTER_WIDTH = 0.7
_WIDE_LETTER_WIDTH = 1.65


@dataclass(frozen=True)
class Box:
    """MathML that stays on one line. In a list of boxes, a line may break between any two."""

    markup: str
    width: float


def row(*boxes: Box) -> Box:
    """Set the boxes side by side, as one."""
    return Box("".join(box.markup for box in boxes), sum(box.width for box in boxes))


def inside(tag: str, box: Box, extra_width: float = 0) -> Box:
    """Wrap the box in a MathML element."""
    return Box(f"<{tag}>{box.markup}</{tag}>", box.width + extra_width)


def operator(sign: str, form: str = "") -> Box:
    """Typeset an operator. At the edge of an element it needs a `form`, "infix" or "prefix", for its spacing."""
    attributes = f' form="{form}"' if form else ""
    return Box(f"<mo{attributes}>{sign}</mo>", _NARROW_OPERATOR_WIDTHS.get(sign, OPERATOR_WIDTH))


def words(phrase: str) -> Box:
    return Box(f"<mtext>{phrase.replace(' ', '&nbsp;')}</mtext>", len(phrase))


def identifier(name: str) -> Box:
    return Box(f"<mi>{text(name)}</mi>", _text_width(name))


def subscripted(name: str) -> Box:
    """Typeset a name such as t12 as its letter, with the number as a subscript."""
    return Box(f"<msub><mi>{name[0]}</mi><mn>{name[1:]}</mn></msub>", len(name))


def numeral(literal: str) -> Box:
    """Typeset an unsigned literal. A literal such as 2.5e-08 becomes a product with a power of ten."""
    significand, _, exponent = literal.partition("e")
    digits = Box(f"<mn>{significand}</mn>", _text_width(significand))
    if not exponent:
        return digits
    power = Box(f"<msup><mn>10</mn><mn>{int(exponent)}</mn></msup>", 1 + len(exponent))
    if significand == "1":
        return power
    return row(digits, operator("&times;"), power)


def fenced(box: Box, fences: str = "()") -> Box:
    """Put the box between the two characters of `fences`, which grow with its height."""
    markup = f"<mrow><mo>{fences[0]}</mo>{box.markup}<mo>{fences[1]}</mo></mrow>"
    return Box(markup, box.width + 2 * BRACKET_WIDTH)


def fraction(numerator: Box, denominator: Box) -> Box:
    width = max(numerator.width, denominator.width) + BRACKET_WIDTH
    return Box(f"<mfrac>{numerator.markup}{denominator.markup}</mfrac>", width)


def tall_fraction(lines_above: Sequence[Box], lines_below: Sequence[Box]) -> Box:
    """Typeset a fraction whose numerator and denominator each take several lines."""
    width = max(line.width for line in [*lines_above, *lines_below])
    return Box(f"<mfrac>{_stacked(lines_above)}{_stacked(lines_below)}</mfrac>", width)


def cases(test: Box, if_true: Box, if_false: Box) -> Box:
    """Typeset a conditional as two lines behind a brace, each with a value and its condition."""
    arms = [(if_true, row(words("if "), test)), (if_false, words("otherwise"))]
    rows = "".join(f"<mtr><mtd>{value.markup}</mtd><mtd>{when.markup}</mtd></mtr>" for value, when in arms)
    columns_width = max(value.width for value, _ in arms) + max(when.width for _, when in arms)
    # The brace and each column's padding take about as much room as an operator.
    return Box(f"<mo>{{</mo><mtable>{rows}</mtable>", columns_width + 3 * OPERATOR_WIDTH)


def joined(before: Sequence[Box], after: Sequence[Box]) -> list[Box]:
    """Concatenate two lists of boxes. Merge the last of `before` with the first of `after` if they fit on one line."""
    joint = row(before[-1], after[0])
    if joint.width > _MAX_JOINED_WIDTH:
        return [*before, *after]
    return [*before[:-1], joint, *after[1:]]


def filled_lines(boxes: Sequence[Box]) -> list[Box]:
    """Break the boxes into lines greedily, and return a box for each line."""
    lines = [boxes[0]]
    for box in boxes[1:]:
        lines = joined(lines, [box])
    return lines


def parenthesized(boxes: Sequence[Box], function: str = "") -> list[Box]:
    """Put brackets round boxes that may take several lines, with a function's name before them if one is given."""
    opening = Box('<mo stretchy="false">(</mo>', BRACKET_WIDTH)
    closing = Box('<mo stretchy="false">)</mo>', BRACKET_WIDTH)
    if function:
        opening = row(identifier(function), opening)
    return joined(joined([opening], boxes), [closing])


def _stacked(lines: Sequence[Box]) -> str:
    rows = "".join(f"<mtr><mtd>{line.markup}</mtd></mtr>" for line in lines)
    return f'<mtable class="pl-stack">{rows}</mtable>'


def _text_width(letters: str) -> float:
    """Estimate the width of the text, in widths of a digit."""
    width = 0.0
    for letter in letters:
        if letter in "fijlt.":
            width += _NARROW_LETTER_WIDTH
        elif letter in "mw" or letter.isupper() or not letter.isascii():
            width += _WIDE_LETTER_WIDTH
        else:
            width += 1
    return width
