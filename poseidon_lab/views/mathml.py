"""Expressions as MathML, which browsers typeset without a script.

Browsers break no line inside a `<math>` element. So a wide formula is set as several elements, and the
page breaks its lines between them. A wide fraction within a formula gets a slash in place of its bar.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from poseidon_lab.ir.display import number_text
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.types import F64, round_to
from poseidon_lab.views.markup import text

_CASES, _OR, _AND, _RELATION, _SUM, _QUOTIENT, _PRODUCT, _POWER, _ATOM = range(9)
# Each operator has its sign, its own binding, and the bindings that its two operands need.
_INFIX = {
    "or": ("&or;", _OR, _OR, _OR),
    "and": ("&and;", _AND, _AND, _AND),
    "lt": ("&lt;", _RELATION, _SUM, _SUM),
    "le": ("&le;", _RELATION, _SUM, _SUM),
    "gt": ("&gt;", _RELATION, _SUM, _SUM),
    "ge": ("&ge;", _RELATION, _SUM, _SUM),
    "eq": ("=", _RELATION, _SUM, _SUM),
    "ne": ("&ne;", _RELATION, _SUM, _SUM),
    "add": ("+", _SUM, _SUM, _QUOTIENT),
    "sub": ("&minus;", _SUM, _SUM, _QUOTIENT),
    "mul": ("&middot;", _PRODUCT, _PRODUCT, _POWER),
    "div": ("/", _QUOTIENT, _PRODUCT, _POWER),
}
_CONSTANTS = {"PI": "&pi;", "E": "e", "INFINITY": "&infin;", "NAN": "NaN"}
_FENCES = {"fabs": "||", "floor": "\u230a\u230b", "ceil": "\u2308\u2309"}

# Widths are estimated in digits, each 9.5 px in the widest of the page's fonts. A table's cell holds this many.
_CELL_WIDTH = 32
# A piece of a broken formula leaves room for the line's indent, and for the sign and brackets around it.
_PIECE_WIDTH = 25
_ATTACHED_WIDTH = 30
_OPERATOR_WIDTH = 2.1
_NARROW_SIGNS = {"&middot;": 1.3, ",": 0.8}
_BRACKET_WIDTH = 0.8
_NARROW_LETTER = 0.7
_WIDE_LETTER = 1.65
# With more lines on one side, the eye no longer finds the bar.
_MAX_LINES_IN_A_FRACTION = 3


@dataclass(frozen=True)
class _Piece:
    """Markup that stays on one line."""

    markup: str
    width: float


_Pieces: TypeAlias = list[_Piece]


def fits_a_cell(expr: Expr) -> bool:
    """Whether the formula fits unbroken. Shared terms are written out, so it should be a small one."""
    return _Typesetter(expr, (), _CELL_WIDTH).is_whole()


def to_mathml(expr: Expr) -> str:
    """As one element, however wide. Shared terms are written out."""
    return _elements(_Typesetter(expr, (), float("inf")).pieces())


def breakable(expr: Expr, names: Container[str], defined: str | None = None) -> str:
    """As elements that each fit a cell. `names` such as t1 get a subscript, and `defined =` comes first."""
    typesetter = _Typesetter(expr, names, _PIECE_WIDTH)
    if defined is None:
        return _elements(typesetter.pieces())
    equals = _Piece('<mo form="infix">=</mo>', _OPERATOR_WIDTH)
    return _elements(_attached([_row(_subscripted(defined), equals)], typesetter.pieces(_SUM)))


def can_break(expr: Expr) -> bool:
    """A name cannot be broken, so each must fit."""
    return all(_name(node.value).width <= _PIECE_WIDTH for node in walk(expr) if node.op == "var")


def _elements(pieces: _Pieces) -> str:
    return "".join(f"<math>{piece.markup}</math>" for piece in pieces)


def _row(*pieces: _Piece) -> _Piece:
    return _Piece("".join(piece.markup for piece in pieces), sum(piece.width for piece in pieces))


def _inside(tag: str, piece: _Piece, more_width: float = 0) -> _Piece:
    return _Piece(f"<{tag}>{piece.markup}</{tag}>", piece.width + more_width)


def _attached(before: _Pieces, after: _Pieces) -> _Pieces:
    """With no break between the two, if there is room."""
    joint = _row(before[-1], after[0])
    if joint.width > _ATTACHED_WIDTH:
        return [*before, *after]
    return [*before[:-1], joint, *after[1:]]


def _filled_lines(pieces: _Pieces) -> _Pieces:
    lines = pieces[:1]
    for piece in pieces[1:]:
        lines = _attached(lines, [piece])
    return lines


def _stacked(lines: _Pieces) -> str:
    rows = "".join(f"<mtr><mtd>{line.markup}</mtd></mtr>" for line in lines)
    return f'<mtable class="pl-stack">{rows}</mtable>'


def _sign(sign: str, attributes: str = "") -> _Piece:
    return _Piece(f"<mo{attributes}>{sign}</mo>", _NARROW_SIGNS.get(sign, _OPERATOR_WIDTH))


def _words(words: str) -> _Piece:
    return _Piece(f"<mtext>{words.replace(' ', '&nbsp;')}</mtext>", len(words))


def _fenced(piece: _Piece, fences: str = "()") -> _Piece:
    markup = f"<mrow><mo>{fences[0]}</mo>{piece.markup}<mo>{fences[1]}</mo></mrow>"
    return _Piece(markup, piece.width + 2 * _BRACKET_WIDTH)


def _fenced_pieces(pieces: _Pieces, fences: str = "()", function: str = "") -> _Pieces:
    opening, closing = (_Piece(f'<mo stretchy="false">{fence}</mo>', _BRACKET_WIDTH) for fence in fences)
    if function:
        opening = _row(_name(function), opening)
    return _attached(_attached([opening], pieces), [closing])


def _name(name: str) -> _Piece:
    return _Piece(f"<mi>{text(name)}</mi>", _width(name))


def _width(letters: str) -> float:
    width = 0.0
    for letter in letters:
        if letter in "fijlt.":
            width += _NARROW_LETTER
        elif letter in "mw" or letter.isupper() or not letter.isascii():
            width += _WIDE_LETTER
        else:
            width += 1
    return width


def _subscripted(name: str) -> _Piece:
    return _Piece(f"<msub><mi>{name[0]}</mi><mn>{name[1:]}</mn></msub>", len(name))


def _number(node: Expr) -> tuple[_Piece, int]:
    type_ = node.type or F64
    digits, _, exponent = number_text(abs(round_to(node.value, type_)), type_).partition("e")
    piece = _Piece(f"<mn>{digits}</mn>", _width(digits))
    binding = _ATOM
    if exponent:
        power = _Piece(f"<msup><mn>10</mn><mn>{int(exponent)}</mn></msup>", 1 + len(exponent))
        piece = power if digits == "1" else _row(piece, _sign("&times;"), power)
        binding = _PRODUCT
    if node.value < 0:
        return _row(_sign("&minus;"), piece), _SUM
    return piece, binding


class _Typesetter:
    """Sets each operation whole if that is no wider than `limit`, and in pieces otherwise."""

    def __init__(self, root: Expr, names: Container[str], limit: float) -> None:
        self._root = root
        self._names = names
        self._done: dict[Expr, tuple[_Pieces, int]] = {}
        for node in walk(root):
            self._done[node] = self._typeset(node, limit)

    def pieces(self, binding: int = _CASES) -> _Pieces:
        """A wide fraction that is the whole formula keeps its bar, with a few lines above and below it."""
        pieces = self._operand(self._root, binding)
        root = self._root
        while root.op == "cast":
            root = root.args[0]
        if len(pieces) == 1 or root.op != "div":
            return pieces
        above, below = (_filled_lines(self._operand(arg)) for arg in root.args)
        if max(len(above), len(below)) > _MAX_LINES_IN_A_FRACTION:
            return pieces
        width = max(line.width for line in [*above, *below])
        return [_Piece(f"<mfrac>{_stacked(above)}{_stacked(below)}</mfrac>", width)]

    def is_whole(self) -> bool:
        return len(self._done[self._root][0]) == 1

    def _typeset(self, node: Expr, limit: float) -> tuple[_Pieces, int]:
        if node.op == "cast":
            return self._done[node.args[0]]
        if all(len(self._done[arg][0]) == 1 for arg in node.args):
            piece, binding = self._whole(node)
            if piece.width <= limit or not node.args:
                return [piece], binding
        return self._broken(node)

    def _operand(self, node: Expr, binding: int = _CASES) -> _Pieces:
        pieces, own = self._done[node]
        if len(pieces) == 1:
            return [self._part(node, binding)]
        return pieces if own >= binding else _fenced_pieces(pieces)

    def _part(self, node: Expr, binding: int = _CASES) -> _Piece:
        (piece,), own = self._done[node]
        return _inside("mrow", piece) if own >= binding else _fenced(piece)

    def _whole(self, node: Expr) -> tuple[_Piece, int]:
        part = self._part
        match node.op, node.args:
            case "num", _:
                return _number(node)
            case "var", _:
                return _subscripted(node.value) if node.value in self._names else _name(node.value), _ATOM
            case op, ():
                return _Piece(f"<mi>{_CONSTANTS[op]}</mi>", _OPERATOR_WIDTH), _ATOM
            case "neg", (a,):
                return _row(_sign("&minus;"), part(a, _PRODUCT)), _SUM
            case "div", (a, b):
                above, below = part(a), part(b)
                width = max(above.width, below.width) + _BRACKET_WIDTH
                return _Piece(f"<mfrac>{above.markup}{below.markup}</mfrac>", width), _POWER
            case "sqrt", (a,):
                return _inside("msqrt", part(a), _OPERATOR_WIDTH), _POWER
            case "pow", (a, b):
                return _inside("msup", _row(part(a, _ATOM), part(b))), _POWER
            case op, (a,) if op in _FENCES:
                return _fenced(part(a), _FENCES[op]), _ATOM
            case op, (a, b) if op in _INFIX:
                sign, binding, left, right = _INFIX[op]
                return _row(part(a, left), _sign(sign), part(b, right)), binding
            case "if", (test, yes, no):
                return _cases(part(test), part(yes), part(no)), _CASES
        listed = part(node.args[0])
        for arg in node.args[1:]:
            listed = _row(listed, _sign(","), part(arg))
        return _row(_name(node.op), _fenced(listed)), _ATOM

    def _broken(self, node: Expr) -> tuple[_Pieces, int]:
        """A line may break before an operator, or after a comma."""
        operand = self._operand
        match node.op, node.args:
            case "neg", (a,):
                return _attached([_sign("&minus;", ' form="prefix"')], operand(a, _PRODUCT)), _SUM
            case op, (a, b) if op in _INFIX:
                sign, binding, left, right = _INFIX[op]
                rest = _attached([_sign(sign, ' form="infix"')], operand(b, right))
                return [*operand(a, left), *rest], binding
            case "if", (test, yes, no):
                condition = _attached([_words(" if ")], operand(test, _OR))
                otherwise = _attached([_words(" else ")], operand(no))
                return [*operand(yes, _OR), *condition, *otherwise], _CASES
        return _fenced_pieces(self._listed(node.args), function=node.op), _ATOM

    def _listed(self, args: Sequence[Expr]) -> _Pieces:
        pieces = self._operand(args[0], _OR)
        for arg in args[1:]:
            pieces = [*_attached(pieces, [_sign(",")]), *self._operand(arg, _OR)]
        return pieces


def _cases(test: _Piece, yes: _Piece, no: _Piece) -> _Piece:
    arms = ((yes, _row(_words("if "), test)), (no, _words("otherwise")))
    rows = "".join(f"<mtr><mtd>{value.markup}</mtd><mtd>{when.markup}</mtd></mtr>" for value, when in arms)
    columns = max(value.width for value, _ in arms) + max(when.width for _, when in arms)
    # The brace and each column's padding take about as much room as an operator.
    return _Piece(f"<mo>{{</mo><mtable>{rows}</mtable>", columns + 3 * _OPERATOR_WIDTH)
