"""Expressions as MathML, which browsers typeset without a script.

Browsers break no line inside a <math> element. So a wide formula is set (that is, typeset) as several elements,
and the page breaks its lines between them. Working from the leaves up, each operation is set *whole*, as one box,
if it fits. Otherwise it is *broken*: set as a list of boxes in a one-dimensional notation, in which a fraction has
a slash for its bar. An operand gets brackets if it binds less tightly than its place requires. A *cell* is one of
the candidates' table.
"""

import math
from collections.abc import Container, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from poseidon_lab.ir.display import number_text
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.types import F64, round_to
from poseidon_lab.views import math_boxes
from poseidon_lab.views.math_boxes import OPERATOR_WIDTH, Box, fenced, inside, joined, operator, row

# A cell of the candidates' table is this many digits wide.
_CELL_WIDTH = 32
# A part of a broken formula leaves room for the line's indent, and for the sign and brackets around it.
_PART_WIDTH = 25
# With more lines on one side of a fraction, the eye no longer finds the bar.
_MAX_LINES_IN_A_FRACTION = 3


class _Precedence(IntEnum):
    """How tightly a notation binds, the loosest first."""

    CASES = auto()
    OR = auto()
    AND = auto()
    RELATION = auto()
    SUM = auto()
    QUOTIENT = auto()
    PRODUCT = auto()
    POWER = auto()
    ATOM = auto()


class _Infix(NamedTuple):
    sign: str
    precedence: _Precedence
    # The least precedence at which each operand needs no brackets.
    left: _Precedence
    right: _Precedence


class _Typeset(NamedTuple):
    """A typeset expression, and the precedence of its outermost notation."""

    boxes: list[Box]
    precedence: _Precedence


def _relation(sign: str) -> _Infix:
    return _Infix(sign, _Precedence.RELATION, left=_Precedence.SUM, right=_Precedence.SUM)


_INFIX = {
    "or": _Infix("&or;", _Precedence.OR, left=_Precedence.OR, right=_Precedence.OR),
    "and": _Infix("&and;", _Precedence.AND, left=_Precedence.AND, right=_Precedence.AND),
    "lt": _relation("&lt;"),
    "le": _relation("&le;"),
    "gt": _relation("&gt;"),
    "ge": _relation("&ge;"),
    "eq": _relation("="),
    "ne": _relation("&ne;"),
    "add": _Infix("+", _Precedence.SUM, left=_Precedence.SUM, right=_Precedence.QUOTIENT),
    "sub": _Infix("&minus;", _Precedence.SUM, left=_Precedence.SUM, right=_Precedence.QUOTIENT),
    "mul": _Infix("&middot;", _Precedence.PRODUCT, left=_Precedence.PRODUCT, right=_Precedence.POWER),
    "div": _Infix("/", _Precedence.QUOTIENT, left=_Precedence.PRODUCT, right=_Precedence.POWER),
}
_CONSTANTS = {"PI": "&pi;", "E": "e", "INFINITY": "&infin;", "NAN": "NaN"}
_FENCES = {"fabs": "||", "floor": "\u230a\u230b", "ceil": "\u2308\u2309"}


def fits_a_cell(expr: Expr) -> bool:
    """Whether the formula fits a cell unbroken.

    Pass only small formulas, since a shared term is written out at each of its uses.
    """
    return _Typesetter(expr, _CELL_WIDTH).is_whole(expr)


def to_mathml(expr: Expr) -> str:
    """Set the formula as one element, however wide. Shared terms are written out."""
    return _elements(_Typesetter(expr, math.inf).formula())


def breakable(expr: Expr, term_names: Container[str], defined: str | None = None) -> str:
    """Set the formula as elements that each fit a cell.

    Variables in `term_names`, such as t1, get a subscript. Given a term's name as `defined`, the result
    reads "name = formula".
    """
    typesetter = _Typesetter(expr, _PART_WIDTH, term_names)
    if defined is None:
        return _elements(typesetter.formula())
    left_side = row(math_boxes.subscripted(defined), operator("=", form="infix"))
    return _elements(joined([left_side], typesetter.formula(_Precedence.SUM)))


def can_break(expr: Expr) -> bool:
    """Whether `breakable` can make the formula fit. A variable's name cannot be broken, so each must fit."""
    names = [node.value for node in walk(expr) if node.op == "var"]
    return all(math_boxes.identifier(name).width <= _PART_WIDTH for name in names)


def _elements(boxes: Sequence[Box]) -> str:
    return "".join(f"<math>{box.markup}</math>" for box in boxes)


def _number(node: Expr) -> _Typeset:
    """Set a literal as rounded to its type. A negative one binds like a sum, and a power of ten like a product."""
    type_ = node.type or F64
    literal = number_text(abs(round_to(node.value, type_)), type_)
    box = math_boxes.numeral(literal)
    if node.value < 0:
        return _Typeset([row(operator("&minus;"), box)], _Precedence.SUM)
    has_exponent = "e" in literal
    return _Typeset([box], _Precedence.PRODUCT if has_exponent else _Precedence.ATOM)


class _Typesetter:
    """Sets each operation of `root` whole if that is no wider than `max_width`, and broken otherwise."""

    def __init__(self, root: Expr, max_width: float, term_names: Container[str] = ()) -> None:
        self._root = root
        self._max_width = max_width
        self._term_names = term_names
        self._typeset: dict[Expr, _Typeset] = {}
        for node in walk(root):
            self._typeset[node] = self._set(node)

    def is_whole(self, node: Expr) -> bool:
        return len(self._typeset[node].boxes) == 1

    def formula(self, context: _Precedence = _Precedence.CASES) -> list[Box]:
        """Return the root's boxes, in brackets if it binds less tightly than `context`.

        If the root is a broken division whose operands take only a few lines each, return one tall fraction with a
        bar, in place of the slash.
        """
        boxes = self._operand(self._root, context)
        root = self._root
        while root.op == "cast":
            root = root.args[0]
        if self.is_whole(root) or root.op != "div":
            return boxes
        numerator, denominator = root.args
        lines_above = math_boxes.filled_lines(self._operand(numerator))
        lines_below = math_boxes.filled_lines(self._operand(denominator))
        if max(len(lines_above), len(lines_below)) > _MAX_LINES_IN_A_FRACTION:
            return boxes
        return [math_boxes.tall_fraction(lines_above, lines_below)]

    def _set(self, node: Expr) -> _Typeset:
        """Set a node whose operands have been set. Casts are not shown."""
        if not node.args:
            return self._leaf(node)
        if node.op == "cast":
            return self._typeset[node.args[0]]
        if all(self.is_whole(arg) for arg in node.args):
            box, precedence = self._whole(node)
            if box.width <= self._max_width:
                return _Typeset([box], precedence)
        return self._broken(node)

    def _leaf(self, node: Expr) -> _Typeset:
        if node.op == "num":
            return _number(node)
        if node.op != "var":
            box = Box(f"<mi>{_CONSTANTS[node.op]}</mi>", OPERATOR_WIDTH)
        elif node.value in self._term_names:
            box = math_boxes.subscripted(node.value)
        else:
            box = math_boxes.identifier(node.value)
        return _Typeset([box], _Precedence.ATOM)

    def _whole(self, node: Expr) -> tuple[Box, _Precedence]:
        """Set an operation as one box, in the notation of mathematics. Each of its operands must be whole."""
        operand = self._whole_operand
        match node.op, node.args:
            case "neg", (a,):
                return row(operator("&minus;"), operand(a, _Precedence.PRODUCT)), _Precedence.SUM
            case "div", (a, b):
                return math_boxes.fraction(operand(a), operand(b)), _Precedence.POWER
            case "sqrt", (a,):
                return inside("msqrt", operand(a), extra_width=OPERATOR_WIDTH), _Precedence.POWER
            case "pow", (a, b):
                return inside("msup", row(operand(a, _Precedence.ATOM), operand(b))), _Precedence.POWER
            case op, (a,) if op in _FENCES:
                return fenced(operand(a), _FENCES[op]), _Precedence.ATOM
            case op, (a, b) if op in _INFIX:
                infix = _INFIX[op]
                box = row(operand(a, infix.left), operator(infix.sign), operand(b, infix.right))
                return box, infix.precedence
            case "if", (test, if_true, if_false):
                return math_boxes.cases(operand(test), operand(if_true), operand(if_false)), _Precedence.CASES
        arguments = operand(node.args[0])
        for arg in node.args[1:]:
            arguments = row(arguments, operator(","), operand(arg))
        return row(math_boxes.identifier(node.op), fenced(arguments)), _Precedence.ATOM

    def _broken(self, node: Expr) -> _Typeset:
        """Set an operation in a notation like Python's. A line may break before an operator or after a comma."""
        operand = self._operand
        match node.op, node.args:
            case "neg", (a,):
                minus = operator("&minus;", form="prefix")
                return _Typeset(joined([minus], operand(a, _Precedence.PRODUCT)), _Precedence.SUM)
            case op, (a, b) if op in _INFIX:
                infix = _INFIX[op]
                right = joined([operator(infix.sign, form="infix")], operand(b, infix.right))
                return _Typeset([*operand(a, infix.left), *right], infix.precedence)
            case "if", (test, if_true, if_false):
                condition = joined([math_boxes.words(" if ")], operand(test, _Precedence.OR))
                otherwise = joined([math_boxes.words(" else ")], operand(if_false))
                return _Typeset(
                    [*operand(if_true, _Precedence.OR), *condition, *otherwise], _Precedence.CASES
                )
        arguments = operand(node.args[0], _Precedence.OR)
        for arg in node.args[1:]:
            arguments = [*joined(arguments, [operator(",")]), *operand(arg, _Precedence.OR)]
        return _Typeset(math_boxes.parenthesized(arguments, function=node.op), _Precedence.ATOM)

    def _operand(self, node: Expr, context: _Precedence = _Precedence.CASES) -> list[Box]:
        """Return a node's boxes, in brackets if it binds less tightly than `context`."""
        if self.is_whole(node):
            return [self._whole_operand(node, context)]
        boxes, precedence = self._typeset[node]
        return boxes if precedence >= context else math_boxes.parenthesized(boxes)

    def _whole_operand(self, node: Expr, context: _Precedence = _Precedence.CASES) -> Box:
        """Return a whole node as one MathML child, in brackets if it binds less tightly than `context`."""
        (box,), precedence = self._typeset[node]
        return inside("mrow", box) if precedence >= context else fenced(box)
