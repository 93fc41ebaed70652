"""Compensates a running sum in the source: one that a loop adds to, or one that `sum`, `mean` or `dot` makes."""

import ast
import builtins
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poseidon_lab.ir.values import Location
from poseidon_lab.patches.changes import NotLocal
from poseidon_lab.patches.python.draft import Draft
from poseidon_lab.patches.python.text import Edit, Parts, Placed, Span, insertion

_REDUCTIONS = {"sum": "_array_sum", "mean": "_array_mean"}
_DOT_PRODUCTS = (np.dot, np.inner, np.vdot)
_AS_WRITTEN = "A sum of other types, or near overflow, is computed as written."


class _Addition(NamedTuple):
    """A statement that adds a term to a variable, or subtracts one."""

    statement: ast.stmt
    name: str
    term: ast.expr
    subtracts: bool


class Sums:
    """Compensates sums in one draft, after its splices. With `exact_products`, the products' errors are added too."""

    def __init__(self, draft: Draft, *, exact_products: bool) -> None:
        self._draft = draft
        self._subject = draft.subject
        self._source = draft.subject.source
        self._exact_products = exact_products
        self._done: set[ast.AST] = set()

    def compensate(self, location: Location | None) -> None:
        """Compensate the sums on a line. Raise NotLocal if it has none of a form that is known."""
        if self._subject.compiler:
            raise NotLocal(f"its compensated sum needs more than {self._subject.compiler} allows")
        line = location.line if location and location.file == self._subject.file_name else None
        nodes = [node for tree in self._subject.trees for node in ast.walk(tree) if isinstance(node, Placed)]
        found = False
        for node in nodes:
            if node.lineno == line and not self._is_replaced(node):
                found |= node in self._done or self._in_loop(node) or self._reduction(node)
        if not found:
            raise NotLocal("it compensates a sum that is neither a variable's nor a whole array's")
        self._draft.outside[_AS_WRITTEN] = None

    def _is_replaced(self, node: Placed) -> bool:
        return node not in self._done and any(
            edit.span == self._source.span(node) for edit in self._draft.edits
        )

    def _replace(self, node: Placed, parts: Parts) -> bool:
        self._done.add(node)
        self._draft.edits.append(Edit(self._source.span(node), parts))
        self._draft.statements.append(self._source.statement_of(node))
        return True

    def _factors(self, node: ast.expr) -> tuple[Span, Span] | None:
        is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
        if not (self._exact_products and is_product) or self._is_replaced(node):
            return None
        assert isinstance(node, ast.BinOp)
        return self._source.span(node.left), self._source.span(node.right)

    def _in_loop(self, node: Placed) -> bool:
        """Carry what a variable loses beside it, through the outermost loop that only adds to the variable."""
        addition = _addition(node)
        if addition is None or addition.name in _parameters(self._source.ancestors(node)):
            return False
        loops = [
            loop for loop in _loops_round(self._source.ancestors(node)) if _only_adds(loop, addition.name)
        ]
        if not loops:
            return False
        loop = loops[-1]
        name = addition.name
        lost = self._draft.names.new(f"{name}_lost")
        start = self._source.styled([f"{lost} = 0.0"], self._source.indentation(loop))
        self._draft.edits.append(insertion(self._source.line_start(loop.lineno), start))
        for each in filter(None, map(_addition, ast.walk(loop))):
            if each.name != name or self._is_replaced(each.statement):
                continue
            factors = self._factors(each.term)
            first, *others = factors or [self._source.span(each.term)]
            helper = self._draft.names.helper("_add_product" if factors else "_add")
            term: Parts = ["-(", first, ")"] if each.subtracts else [first]
            rest: Parts = [", ", *others] if others else []
            self._replace(each.statement, [f"{name}, {lost} = {helper}({name}, {lost}, ", *term, *rest, ")"])
        return True

    def _reduction(self, node: Placed) -> bool:
        source = self._source
        names = self._draft.names
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
            return self._dot(node, source.span(node.left), source.span(node.right), "lambda a, b: a @ b")
        if (
            not isinstance(node, ast.Call)
            or node.keywords
            or any(isinstance(a, ast.Starred) for a in node.args)
        ):
            return False
        function = self._subject.global_value(node.func, self._subject.hidden_at(node))
        method = node.func.attr if isinstance(node.func, ast.Attribute) and not callable(function) else ""
        operands = (
            [node.func.value, *node.args] if isinstance(node.func, ast.Attribute) and method else node.args
        )
        kind = method or next((name for name in _REDUCTIONS if getattr(np, name) is function), "")
        if function is builtins.sum and len(operands) == 1:
            return self._replace(
                node, [names.helper("_sum"), Span(source.span(node.func).end, source.span(node).end)]
            )
        if len(operands) == 2 and (method == "dot" or any(function is each for each in _DOT_PRODUCTS)):
            as_written = "lambda a, b: a.dot(b)" if method else source.of(node.func)
            return self._dot(node, source.span(operands[0]), source.span(operands[1]), as_written)
        if kind not in _REDUCTIONS or len(operands) != 1:
            return False
        factors = self._factors(operands[0])
        if factors and kind == "sum":
            as_written = "(a * b).sum()" if method else f"{source.of(node.func)}(a * b)"
            return self._dot(node, *factors, f"lambda a, b: {as_written}")
        as_written = f"lambda terms: terms.{method}()" if method else source.of(node.func)
        helper = names.helper(_REDUCTIONS[kind])
        return self._replace(node, [f"{helper}(", source.span(operands[0]), f", {as_written})"])

    def _dot(self, node: Placed, left: Span, right: Span, as_written: str) -> bool:
        return self._replace(
            node, [f"{self._draft.names.helper('_dot')}(", left, ", ", right, f", {as_written})"]
        )


def _addition(node: ast.AST) -> _Addition | None:
    match node:
        case ast.AugAssign(target=ast.Name(id=name), op=ast.Add() | ast.Sub() as op, value=term):
            return _Addition(node, name, term, isinstance(op, ast.Sub))
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.BinOp(left=left, op=op, right=right)):
            if isinstance(op, ast.Add | ast.Sub) and getattr(left, "id", None) == name:
                return _Addition(node, name, right, isinstance(op, ast.Sub))
            if isinstance(op, ast.Add) and getattr(right, "id", None) == name:
                return _Addition(node, name, left, subtracts=False)
    return None


def _parameters(ancestors: list[ast.AST]) -> set[str]:
    """Return the parameters of the innermost function. One of them may be an array that `+=` changes in place."""
    function = next(node for node in ancestors if isinstance(node, ast.FunctionDef))
    return {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}


def _loops_round(ancestors: list[ast.AST]) -> Iterator[ast.For | ast.While]:
    for node in ancestors:
        if isinstance(node, ast.FunctionDef):
            return
        if isinstance(node, ast.For | ast.While):
            yield node


def _only_adds(loop: ast.stmt, name: str) -> bool:
    stores = [
        node for node in ast.walk(loop) if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
    ]
    additions = [each for each in map(_addition, ast.walk(loop)) if each and each.name == name]
    return sum(node.id == name for node in stores) == len(additions)
