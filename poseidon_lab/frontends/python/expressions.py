"""Lowering of Python expressions."""

import ast
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.python import arithmetic, arrays, columns, library, lists, matrices, sequences
from poseidon_lab.frontends.python.arithmetic import binary, compare, logical_not, scalar, truth
from poseidon_lab.frontends.python.capture import Builtin, Captured, NamedReal, Opaque, dotted
from poseidon_lab.frontends.python.merging import join
from poseidon_lab.frontends.python.scopes import Closure, Iterator, Scope, assigned, parameters
from poseidon_lab.frontends.python.values import (
    UNBOUND,
    ArrayRef,
    Column,
    Context,
    Kind,
    ListOrigin,
    ListValue,
    Scalar,
    Unusable,
    Variables,
    describe,
    float_scalar,
    int_scalar,
)
from poseidon_lab.ir.builder import named_constant
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.function import FALSE, STRICT, TRUE, Const, Operand
from poseidon_lab.ir.strictness import mark_strict
from poseidon_lab.ir.types import BOOL, F32, F64

# fmt: off
_BINARY = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow", ast.Mod: "mod",
    ast.FloorDiv: "floordiv", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.LShift: "lshift", ast.RShift: "rshift",
}
# fmt: on
_COMPARE = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
_REDUCTIONS = ("sum", "prod", "max", "min")
# Evaluating these costs nothing and cannot fail, so they need no branch around them.
_HARMLESS = (ast.Name, ast.Constant, ast.Compare, ast.BoolOp, ast.cmpop, ast.boolop, ast.Load)


class Expressions(ABC):
    """One activation of a function."""

    def __init__(self, context: Context, source: Captured, variables: Variables) -> None:
        self.context = context
        self.builder = context.builder
        self.source = source
        self.variables = variables
        self.entry = context.builder.current
        # The comprehensions that are being evaluated, and the number of loops that are being emitted.
        self.scopes: list[Scope] = []
        self.repeating = 0

    @abstractmethod
    def inline(self, function: Captured | Closure, args: Sequence[Any], keywords: dict[str, Any]) -> Any: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    @abstractmethod
    def reduce(self, step: Callable[[Any, Any], Any], start: Any, node: ast.expr) -> Any: ...

    def value(self, node: ast.expr) -> Any:
        outer = self.builder.location
        self.builder.location = self.source.location(node)
        result = lists.placed(self.context, self.dispatch(node), node)
        self.builder.location = outer
        return result

    def unary(self, act: Callable[[Context, Scalar], Scalar], node: ast.expr) -> Any:
        context = self.context
        return columns.elementwise(
            context, lambda value: act(context, scalar(context, value)), self.value(node)
        )

    def may_have_effects(self, node: ast.AST) -> bool:
        """Whether evaluating it may assign a variable or write memory."""
        for part in ast.walk(node):
            if isinstance(part, ast.NamedExpr):
                return True
            if isinstance(part, ast.Call):
                path = dotted(part.func) or ""
                if path in self.variables or not isinstance(self.source.free.get(path), Builtin):
                    return True
        return False

    def closure(self, node: ast.FunctionDef | ast.Lambda) -> Closure:
        own = parameters(node).parameters.values()
        defaults = {
            param.name: self.value(param.default) for param in own if param.default is not param.empty
        }
        return Closure(node, self, defaults, tuple(self.scopes))

    @contextmanager
    def scope(self, clauses: Sequence[ast.comprehension]) -> Generator[None, None, None]:
        """The targets of a comprehension are its own variables."""
        names = assigned([clause.target for clause in clauses])
        scope = Scope({name: self.variables.get(name) for name in names if name in self.variables}, names)
        self.scopes.append(scope)
        yield
        self.scopes.pop()
        scope.last = {name: self.variables[name] for name in names if name in self.variables}
        self.variables = scope.outside(self.variables)

    def condition(self, node: ast.expr) -> Operand:
        return truth(self.context, self.value(node))

    def dispatch(self, node: ast.expr) -> Any:
        context = self.context
        match node:
            case ast.Constant():
                return self.constant(node.value, repr(node.value))
            case ast.Name() | ast.Attribute():
                return self.lookup(node)
            case ast.Tuple():
                return tuple(self.spread(node.elts))
            case ast.List():
                return ListValue(self.spread(node.elts))
            case ast.UnaryOp(op=ast.USub()):
                return self.unary(arithmetic.negate, node.operand)
            case ast.UnaryOp(op=ast.UAdd()):
                return self.unary(lambda _, value: replace(value, is_array=False), node.operand)
            case ast.UnaryOp(op=ast.Not()):
                return Scalar(logical_not(context, self.condition(node.operand)), Kind.BOOL)
            case ast.BinOp():
                return self.operate(node.op, self.value(node.left), self.value(node.right))
            case ast.Compare():
                return self.comparison(self.value(node.left), node.ops, node.comparators)
            case ast.BoolOp():
                return self.logical(node.op, node.values)
            case ast.IfExp():
                yes, no = (lambda arm=arm: self.value(arm) for arm in (node.body, node.orelse))
                return self.either(self.condition(node.test), yes, no, [node.body, node.orelse])
            case ast.Subscript():
                return self.subscript(node)
            case ast.Call():
                return self.call(node)
            case ast.NamedExpr():
                self.assign(node.target, value := self.value(node.value))
                return value
            case ast.Lambda():
                return self.closure(node)
            case ast.ListComp() | ast.GeneratorExp():
                with self.scope(node.generators):
                    items = self.comprehension(node.elt, node.generators)
                return ListValue(items) if isinstance(node, ast.ListComp) else tuple(items)
        context.fail(f"{ast.unparse(node)} is not supported in a kernel")

    def constant(self, value: Any, name: str) -> Any:
        if isinstance(value, np.bool_ | np.integer) or type(value) is np.float64:
            number = arithmetic.as_numpy(self.constant(value.item(), name))
            return number if number.kind is Kind.WHOLE else replace(number, dtype=value.dtype.name)
        if isinstance(value, bool):
            return Scalar(Const(bool(value), BOOL), Kind.BOOL)
        if isinstance(value, int):
            return arithmetic.literal_integer(self.context, int(value))
        if isinstance(value, np.float32):
            return Scalar(Const(float(value), F32), Kind.SINGLE)
        if isinstance(value, float):
            return Scalar(Const(float(value), F64), Kind.WEAK if type(value) is float else Kind.DOUBLE)
        if isinstance(value, NamedReal):
            real = named_constant(value.name, F64)
            meaning = Expr(value.name) if value.factor == 1 else Expr(value.name) * value.factor
            return Scalar(Const(real.value * value.factor, F64, meaning), Kind.WEAK)
        if isinstance(value, np.ndarray):
            array = sequences.constant_array(self.context, value)
            self.builder.name(array.pointer, name)
            return array
        if isinstance(value, list):
            return ListValue([self.constant(item, name) for item in value], [ListOrigin(None)])
        if isinstance(value, tuple):
            return tuple(self.constant(item, name) for item in value)
        if value is None or isinstance(value, str | dict | Builtin | Captured):
            return value
        reason = value.reason if isinstance(value, Opaque) else f"{type(value).__name__} is not supported"
        self.context.fail(f"{name} cannot be used in a kernel: {reason}")

    def lookup(self, node: ast.Name | ast.Attribute) -> Any:
        path = dotted(node) or ""
        if path in self.source.free and path.partition(".")[0] not in self.variables:
            return self.constant(self.source.free[path], path)
        if isinstance(node, ast.Attribute):
            return self.attribute(self.value(node.value), node)
        value = self.variables.get(node.id, UNBOUND)
        if isinstance(value, Unusable):
            self.context.fail(f"{node.id} cannot be used here: {value.reason}")
        if isinstance(value, Iterator):
            return value.consume(self, node.id)
        return value

    def attribute(self, array: Any, node: ast.Attribute) -> Any:
        if node.attr == "T":
            return matrices.transposed(self.context, array)
        if node.attr not in ("shape", "size"):
            self.context.fail(f"{ast.unparse(node)} is not supported; an array has .shape, .size and .T here")
        if not isinstance(array, ArrayRef):
            sequences.not_an_array(self.context, array)
        if node.attr == "shape":
            return tuple(map(int_scalar, array.shape))
        size = array.shape[0]
        for extent in array.shape[1:]:
            size = arithmetic.integer_op(self.context, "mul", size, extent)
        return int_scalar(size)

    def need_axes(self, node: ast.expr, count: int) -> None:
        """If `node` is `a.shape` of an argument, then `a` has at least `count` axes."""
        if isinstance(node, ast.Attribute) and node.attr == "shape":
            array = self.value(node.value)
            if isinstance(array, ArrayRef) and array.argument and len(array.shape) < count:
                element = Scalar(array.offset, Kind.INT, argument=array.argument)
                sequences.not_an_array(self.context, element)

    def spread(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += sequences.unpack(self.context, self.value(node.value))
            else:
                values.append(self.value(node))
        return values

    def operate(self, op: ast.operator, left: Any, right: Any) -> Any:
        context = self.context
        if isinstance(op, ast.MatMult):
            return matrices.product(context, left, right)
        if isinstance(op, ast.Mult) and (isinstance(right, tuple) or lists.is_list(right)):
            left, right = right, left
        if isinstance(left, tuple) or lists.is_list(left):
            make = ListValue if lists.is_list(left) else tuple
            if isinstance(op, ast.Add) and (isinstance(right, tuple) or lists.is_list(right)):
                return make([*sequences.unpack(context, left), *sequences.unpack(context, right)])
            if isinstance(op, ast.Mult):
                items = sequences.unpack(context, left)
                times = scalar(context, right).constant
                if times is None or times * len(items) > sequences.MAX_LOCAL_ELEMENTS:
                    context.fail(f"a list needs a constant length of at most {sequences.MAX_LOCAL_ELEMENTS}")
                return make(items * times)
        if isinstance(left, Column) and isinstance(op, ast.Pow) and _is_one_half(right):
            # NumPy takes a square root of an array here, which differs from pow at -0.0 and -inf.
            return library.call(context, Builtin("numpy", "sqrt"), [left], {})
        return self.pairwise(functools.partial(binary, context, _BINARY[type(op)]), left, right)

    def pairwise(self, act: Callable[[Scalar, Scalar], Scalar], left: Any, right: Any) -> Any:
        context = self.context
        return columns.elementwise(
            context, lambda a, b: act(scalar(context, a), scalar(context, b)), left, right
        )

    def either(self, condition: Operand, yes: Any, no: Any, nodes: Sequence[ast.expr]) -> Any:
        """The value of yes() or of no(). `nodes` is the syntax that they evaluate."""
        if isinstance(condition, Const):
            return yes() if condition.value else no()
        if all(isinstance(part, _HARMLESS) for node in nodes for part in ast.walk(node)):
            first, second = yes(), no()
            if isinstance(first, Scalar) and isinstance(second, Scalar):
                return arithmetic.select(self.context, condition, first, second)
        before, edges = self.variables, []
        for label, arm in zip(self.builder.branch(condition), (yes, no)):
            self.builder.current, self.variables = label, dict(before)
            value = arm()
            edges.append((self.builder.current, self.variables | {"<value>": value}))
        self.variables = join(self.context, edges) or {}
        if isinstance(result := self.variables.pop("<value>"), Unusable):
            self.context.fail("the two arms of this conditional are not the same kind of thing")
        return result

    def both(self, op: ast.boolop, first: Any, rest: Callable[[], Any], nodes: Sequence[ast.expr]) -> Any:
        """`first and rest()` or `first or rest()`."""
        condition = truth(self.context, first)
        if isinstance(first, Scalar) and first.kind is Kind.BOOL and not isinstance(condition, Const):
            first = Scalar(Const(isinstance(op, ast.Or), BOOL), Kind.BOOL, dtype=first.dtype)
        arms = (rest, lambda: first) if isinstance(op, ast.And) else (lambda: first, rest)
        return self.either(condition, *arms, nodes)

    def logical(self, op: ast.boolop, nodes: Sequence[ast.expr]) -> Any:
        first = self.value(nodes[0])
        return self.both(op, first, lambda: self.logical(op, nodes[1:]), nodes[1:]) if nodes[1:] else first

    def comparison(self, left: Any, ops: Sequence[ast.cmpop], nodes: Sequence[ast.expr]) -> Any:
        context, op, right = self.context, ops[0], self.value(nodes[0])
        if isinstance(op, ast.In | ast.NotIn):
            holds = Scalar(Const(False, BOOL), Kind.BOOL)
            for item in sequences.unpack(context, right):
                equal = compare(context, "eq", scalar(context, left), scalar(context, item))
                holds = equal if holds.constant is False else binary(context, "or", holds, equal)
            found = holds.operand if isinstance(op, ast.In) else logical_not(context, holds.operand)
            result = Scalar(found, Kind.BOOL)
        elif isinstance(right, str | None) and isinstance(op, ast.Is | ast.IsNot | ast.Eq | ast.NotEq):
            result = Scalar(Const((left == right) == isinstance(op, ast.Is | ast.Eq), BOOL), Kind.BOOL)
        elif type(op) in _COMPARE:
            result = self.pairwise(functools.partial(compare, context, _COMPARE[type(op)]), left, right)
        else:
            context.fail("`is` can only compare with None here")
        if len(ops) == 1:
            return result
        return self.both(ast.And(), result, lambda: self.comparison(right, ops[1:], nodes[1:]), nodes[1:])

    def indices(self, node: ast.expr) -> list[Any]:
        def index(part: ast.expr) -> Any:
            if not isinstance(part, ast.Slice):
                return self.value(part)
            return slice(*(bound and self.value(bound) for bound in (part.lower, part.upper, part.step)))

        return [index(part) for part in (node.elts if isinstance(node, ast.Tuple) else [node])]

    def subscript(self, node: ast.Subscript) -> Any:
        # Python evaluates the sequence first. Without effects the order shows only in the slots' ranks.
        in_order = self.may_have_effects(node)
        value = self.value(node.value) if in_order else None
        indices = self.indices(node.slice)
        position = indices[0].constant if isinstance(indices[0], Scalar) else None
        self.need_axes(node.value, (position or 0) + 1)
        if not in_order:
            value = self.value(node.value)
        if isinstance(value, dict):
            key = indices[0] if position is None else position
            if not isinstance(key, str | int) or key not in value:
                self.context.fail(f"{ast.unparse(node)} needs a constant key that the dict holds")
            return self.constant(value[key], ast.unparse(node))
        name = ast.unparse(node.value)
        return columns.elementwise(
            self.context, lambda *own: sequences.subscript(self.context, value, own, name), *indices
        )

    def comprehension(self, element: ast.expr, clauses: Sequence[ast.comprehension]) -> list[Any]:
        if not clauses:
            self.builder.check_size()
            return [self.value(element)]
        values = []
        source = self.value(clauses[0].iter)
        items = sequences.unpack(self.context, source)
        # A function that the comprehension calls may write the items that are still to come.
        is_live = any(map(self.may_have_effects, [element, *clauses[0].ifs, *clauses[1:]]))
        for position, item in enumerate(items):
            if is_live and not isinstance(source, tuple):
                item = sequences.stream(self.context, source).item(int_scalar(position).operand)
            self.assign(clauses[0].target, item)
            tests = [self.condition(test) for test in clauses[0].ifs]
            if not all(isinstance(test, Const) for test in tests):
                self.context.fail("a list whose length depends on the inputs is not supported")
            if all(isinstance(test, Const) and test.value for test in tests):
                values += self.comprehension(element, clauses[1:])
        return values

    def call(self, node: ast.Call) -> Any:
        context = self.context
        if (
            isinstance(node.func, ast.Attribute)
            and node.func.attr == "copy"
            and not (node.args or node.keywords)
        ):
            return self.copy(self.value(node.func.value))
        function = self.value(node.func)
        if function == Builtin("lab", "strict"):
            return self.strict(node)
        if isinstance(function, Builtin) and function.name in _REDUCTIONS and not node.keywords:
            if function.library == "numpy":
                context.fail(f"numpy.{function.name} is not supported; use Python's own, or a loop")
            if len(node.args) == 1 or (function.name == "sum" and len(node.args) == 2):
                return self.reduction(function.name, *node.args)
        args = self.spread(node.args)
        keywords = {keyword.arg or "**": self.value(keyword.value) for keyword in node.keywords}
        if isinstance(function, Builtin):
            return library.call(context, function, args, keywords)
        if isinstance(function, Captured | Closure):
            return self.inline(function, args, keywords)
        context.fail(f"{ast.unparse(node.func)} is {describe(function)}, which cannot be called")

    def copy(self, original: Any) -> Any:
        if lists.is_list(original):
            return sequences.subscript(self.context, original, [slice(None)], "the list")
        return arrays.copy(self.context, original, None)

    def strict(self, node: ast.Call) -> Any:
        if len(node.args) != 1 or node.keywords:
            self.context.fail("lab.strict takes one expression")
        with self.builder.flagged(STRICT):
            result = self.value(node.args[0])
        parts = result if isinstance(result, tuple) else [result]
        mark_strict(
            self.builder,
            (scalar(self.context, columns.element(self.variables, part)).operand for part in parts),
        )
        return result

    def reduction(self, name: str, items: ast.expr, start: ast.expr | None = None) -> Any:
        context = self.context
        if name in ("max", "min"):
            return self.extremum(name, items)
        first = self.value(start) if start else int_scalar(int(name == "prod"))
        combine = functools.partial(binary, context, "add" if name == "sum" else "mul")
        return self.reduce(functools.partial(self.pairwise, combine), first, items)

    def extremum(self, name: str, items: ast.expr) -> Scalar:
        """The first item stands until one beats it, and nothing beats a NaN."""
        context = self.context

        def step(state: tuple[Scalar, Scalar], item: Any) -> tuple[Scalar, Scalar]:
            best, is_empty = state
            number = scalar(context, item)
            if is_empty.constant is not True:
                wins = compare(context, "gt" if name == "max" else "lt", number, best)
                if is_empty.constant is None:
                    wins = binary(context, "or", is_empty, wins)
                number = arithmetic.select(context, wins.operand, number, best)
            return number, Scalar(FALSE, Kind.BOOL)

        best, is_empty = self.reduce(step, (Scalar(FALSE, Kind.BOOL), Scalar(TRUE, Kind.BOOL)), items)
        if best.kind > Kind.INT or is_empty.constant:
            nothing = float_scalar(-np.inf if name == "max" else np.inf)
            return arithmetic.select(context, is_empty.operand, nothing, best)
        context.check(logical_not(context, is_empty.operand), f"{name} of an empty sequence")
        return best


def _is_one_half(value: Any) -> bool:
    return isinstance(value, Scalar) and isinstance(value.operand, Const) and value.operand.value == 0.5
