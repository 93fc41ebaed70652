"""Matches a Python expression against the IR, to learn which value each of its parts has.

The match goes from the top down, through operators, through calls, and from a variable to the expression that was
assigned to it. It ends at *atoms*: parts such as `x`, `self.mass` or `u[i]`, which are taken as they are.
"""

import ast
import builtins
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.frontends.python.syntax import mentioned_names
from poseidon_lab.ir.expr import Expr, num, walk
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Load
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.ir.values import Value
from poseidon_lab.patches.changes import COMMUTATIVE
from poseidon_lab.patches.python import templates
from poseidon_lab.patches.python.flow import Reach, Scope
from poseidon_lab.patches.python.subject import MISSING, Subject
from poseidon_lab.patches.python.templates import Template, without_casts
from poseidon_lab.patches.raising import TypedRaiser

_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow", ast.USub: "neg"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}
_FUNCTIONS: dict[Any, str] = {
    **{getattr(math, row.math): name for name, row in OPERATORS.items() if hasattr(math, row.math)},
    **{getattr(np, row.numpy): name for name, row in OPERATORS.items() if row.numpy},
    **{builtins.abs: "fabs", np.abs: "fabs", np.where: "if"},
}
# A template is read at this number, which is in the domain of most functions.
_EXAMPLE = 0.5


@dataclass(frozen=True, eq=False)
class Match:
    """A part of the source, with its expression in the IR. One without `parts` is an atom or a literal."""

    node: ast.expr
    expr: Expr
    # These are the variables at the statement that holds the node.
    scope: Scope
    parts: tuple["Match", ...] = ()
    # For a variable that has been followed, this is the assignment, whose expression is the only part.
    reach: Reach | None = None
    is_literal: bool = False
    # This counts the operations and the names that agree.
    score: int = 0

    @property
    def is_atom(self) -> bool:
        return not self.parts and not self.is_literal

    def walk(self) -> Iterator["Match"]:
        """Yield each distinct match once, a whole before its parts."""
        pending = [self]
        visited = set()
        while pending:
            match = pending.pop()
            if match not in visited:
                visited.add(match)
                yield match
                pending += reversed(match.parts)


def is_constant(expr: Expr) -> bool:
    return all(node.op != "var" for node in walk(expr))


class Matcher:
    """Matches the expressions of a subject against a body whose operations are still those of the source."""

    def __init__(self, subject: Subject, body: Function) -> None:
        self.body = body
        self._subject = subject
        self._raiser = TypedRaiser(body, {})
        self._values: dict[Expr, list[Value]] = {}
        for value in body.home:
            self._values.setdefault(self._raiser.expression(value), []).append(value)
        self._hidden: set[str] = set()
        self._matches: dict[tuple[ast.expr, Expr], Match | None] = {}
        self._templates: dict[tuple[Any, ...], Template | None] = {}

    def values_of(self, expr: Expr) -> list[Value]:
        """Return the values that have this expression. Those of different branches may."""
        return self._values.get(expr, [])

    def match(self, node: ast.expr, value: Value, scope: Scope, hidden: set[str]) -> Match | None:
        """Return the match if the node is the operation that gives the value. `hidden` has the local variables."""
        self._hidden = hidden
        if value not in self.body.definition:
            return None
        return self._operation(node, without_casts(self._raiser.expression(value)), scope)

    def _match(self, node: ast.expr, expr: Expr, scope: Scope) -> Match | None:
        expr = without_casts(expr)
        if (node, expr) not in self._matches:
            self._matches[node, expr] = self._new_match(node, expr, scope)
        return self._matches[node, expr]

    def _new_match(self, node: ast.expr, expr: Expr, scope: Scope) -> Match | None:
        if self._is_literal(node):
            return Match(node, expr, scope, is_literal=True, score=1) if self._has_value(node, expr) else None
        if is_constant(expr):
            return Match(node, expr, scope)
        agreement = int(self._is_named_alike(node, expr))
        if not isinstance(node, ast.Name):
            return self._operation(node, expr, scope) or Match(node, expr, scope, score=agreement)
        best = Match(node, expr, scope, score=agreement)
        for reach in scope.get(node.id, ()) if expr.args else ():
            definition = reach.definition
            inner = definition.value and self._match(definition.value, expr, definition.before)
            if inner and inner.parts and inner.score + agreement > best.score:
                best = Match(node, expr, scope, (inner,), reach, score=inner.score + agreement)
        return best

    def _operation(self, node: ast.expr, expr: Expr, scope: Scope) -> Match | None:
        """Match an operator or a call, and its operands."""
        function: Any = MISSING
        match node:
            case ast.BinOp(left=left, op=operator, right=right):
                op, operands = _OPERATORS.get(type(operator)), [left, right]
                function = templates.power if op == "pow" else MISSING
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                op, operands = _OPERATORS.get(type(comparison)), [left, right]
            case ast.UnaryOp(op=sign, operand=operand):
                op, operands = _OPERATORS.get(type(sign)), [operand]
            case ast.Call(keywords=[]) if not any(isinstance(arg, ast.Starred) for arg in node.args):
                function = self._subject.global_value(node.func, self._hidden)
                op = next((name for known, name in _FUNCTIONS.items() if known is function), None)
                operands = node.args
            case _:
                return None
        if op == expr.op and len(operands) == len(expr.args):
            orders = [expr.args, expr.args[::-1]] if op in COMMUTATIVE else [expr.args]
            found = [self._with_parts(node, expr, scope, list(zip(operands, order))) for order in orders]
            if any(found):
                return max(filter(None, found), key=lambda match: match.score)
        if op not in (None, "pow") or not callable(function) or not operands:
            return None
        return self._call(node, expr, scope, function, operands)

    def _with_parts(
        self, node: ast.expr, expr: Expr, scope: Scope, pairs: Sequence[tuple[ast.expr, Expr]]
    ) -> Match | None:
        parts = tuple(filter(None, (self._match(operand, each, scope) for operand, each in pairs)))
        if len(parts) < len(pairs):
            return None
        return Match(node, expr, scope, parts, score=1 + sum(part.score for part in parts))

    def _call(
        self, node: ast.expr, expr: Expr, scope: Scope, function: Any, operands: Sequence[ast.expr]
    ) -> Match | None:
        """Match a call by its template. The numbers that the function takes from the file become further parts."""
        numbers = {position: self._number(operand) for position, operand in enumerate(operands)}
        fixed = {position: number for position, number in numbers.items() if number is not None}
        for kind in (np.float32,) if expr.type is F32 else (np.float64, float):
            examples = [fixed.get(position, kind(_EXAMPLE)) for position in range(len(operands))]
            key = (id(function), *map(repr, examples), *fixed)
            if key not in self._templates:
                self._templates[key] = templates.template_of(function, examples, set(fixed))
            template = self._templates[key]
            if template is None or not without_casts(template.expr).args:
                continue
            bound = templates.unified(template.expr, expr, {}) or {}
            known = {position: bound[leaf] for position, leaf in template.arguments.items() if leaf in bound}
            known |= {position: num(number, F64) for position, number in fixed.items()}
            constants = self._constants(function, template)
            if bound and len(known) == len(operands) and constants is not None:
                pairs = [(operand, known[position]) for position, operand in enumerate(operands)]
                return self._with_parts(node, expr, scope, [*pairs, *constants])
        return None

    def _constants(self, function: Any, template: Template) -> list[tuple[ast.expr, Expr]] | None:
        """Return the globals that a helper reads, with their values, or None if a guard cannot test them."""
        if templates.is_library(function):
            return []
        pairs: list[tuple[ast.expr, Expr]] = []
        for name, value in template.constants.items():
            node = ast.Name(name, ast.Load())
            if self._subject.global_value(node, self._hidden) is value and isinstance(value, int | float):
                pairs.append((node, num(value, F64)))
            elif not any(value is getattr(library, name, MISSING) for library in (math, np)):
                return None
        return pairs

    def _number(self, node: ast.expr) -> float | None:
        """Return the value of a literal, a global or a fixed argument if it is a number, and else None."""
        value = self._subject.global_value(node, self._hidden)
        if isinstance(node, ast.Name) and node.id in self._hidden:
            value = self._subject.fixed.get(node.id)
        elif self._is_literal(node):
            try:
                value = eval(compile(ast.Expression(node), "<literal>", "eval"), dict(self._subject.globals))
            except (ArithmeticError, ValueError, TypeError):
                return None
        return value if isinstance(value, int | float) and not isinstance(value, bool) else None

    def _is_literal(self, node: ast.expr) -> bool:
        """Whether the node is made of numbers and of the constants and functions of `math` and NumPy alone."""
        match node:
            case ast.Constant():
                return True
            case ast.UnaryOp(operand=operand):
                return self._is_literal(operand)
            case ast.BinOp(left=left, right=right):
                return self._is_literal(left) and self._is_literal(right)
            case ast.Call(keywords=[]):
                function = self._subject.global_value(node.func, self._hidden)
                return any(known is function for known in _FUNCTIONS) and all(
                    map(self._is_literal, node.args)
                )
        value = self._subject.global_value(node, self._hidden)
        name = getattr(node, "attr", getattr(node, "id", ""))
        return isinstance(value, float) and any(vars(library).get(name) is value for library in (math, np))

    def _has_value(self, literal: ast.expr, expr: Expr) -> bool:
        number = self._number(literal)
        if number is None or expr.op != "num":
            return is_constant(expr)
        # The kernel may have computed a constant in another way, and in binary32.
        return math.isclose(number, expr.value, rel_tol=4 * F32.format.unit_roundoff)

    def _is_named_alike(self, node: ast.expr, expr: Expr) -> bool:
        """Whether the IR's name for a value, or for the array that it is loaded from, is one in the node."""
        words = mentioned_names(node) | {"_".join(ast.unparse(node).split("."))}
        for value in self.values_of(expr):
            instr = self.body.definition.get(value)
            named = instr.pointer if isinstance(instr, Load) else value
            if isinstance(named, Value) and self.body.names.get(named.id) in words:
                return True
        return False
