"""A single formula from a user, as an expression over given names."""

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.loading import kernel
from poseidon_lab.ir.expr import CONDITIONS, Expr, call, num, substitute, var, variables
from poseidon_lab.ir.function import Const, Function, Value
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.raising import Raiser, conjunction

# Gives the name of the input that a variable or an array element stands for, or None.
Lookup: TypeAlias = Callable[[ast.expr], str | None]

MAX_FORMULA_LENGTH = 100_000
_SYNTAX: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.And: "and", ast.Or: "or"},
}
_FUNCTIONS = {"abs": "fabs", "min": "fmin", "max": "fmax"} | {
    spelling: row.name
    for row in OPERATORS.values()
    for spelling in (row.math, row.numpy, row.name)
    if spelling
}
_CONSTANTS = {"pi": Expr("PI"), "e": Expr("E"), "inf": Expr("INFINITY"), "nan": Expr("NAN")}
# An input may be called `where` too, but no `name =` follows that one.
_WHERE = re.compile(r" where (?=\w+ ?=(?!=))")


def formula(source: Any, names: Sequence[str], lookup: Lookup = lambda node: None) -> Expr:
    """From text in Python's syntax, as the lab shows rewrites, or from anything that makes a kernel.

    `lookup` is asked about array elements, and about variables that are not among `names`.
    """
    reader = _Reader(names, lookup)
    if is_infix(source):
        return reader.read(source)
    return _from_function(kernel(source).body, reader)


def is_infix(source: Any) -> bool:
    return isinstance(source, str) and not source.lstrip().startswith(("(FPCore", "def "))


def _from_function(body: Function, reader: "_Reader") -> Expr:
    # Each argument and element is spelled as text would spell it. Only those that are used are looked up.
    given = {param.value: var(param.name) for param in body.params if not param.rank}
    vectors = {param.value: param.name for param in body.params if param.rank == 1 and not param.written}
    for load in (instr for instr in body.instructions() if instr.op == "load"):
        array, index = load.args
        if isinstance(array, Value) and array in vectors and isinstance(index, Const):
            given[load.value] = var(f"{vectors[array]}[{index.value}]")
    results = body.blocks[-1].instrs[-1].args
    raised = Raiser(body, given).get(results[0]) if len(results) == 1 else None
    if raised is None:
        raise LabError(
            "A rewrite must have one result and no loops, and index only vectors, by constants. "
            "Other array elements can be given as text."
        )
    return substitute(raised, {var(text): reader.input(_spelled(text)) for text in variables(raised)})


def _spelled(text: str) -> ast.expr:
    """An FPCore's variable need not be a name in Python."""
    return ast.parse(text, mode="eval").body if re.fullmatch(r"\w+\[-?\d+\]", text) else ast.Name(text)


class _Reader:
    def __init__(self, names: Sequence[str], lookup: Lookup) -> None:
        self._names = list(names)
        self._lookup = lookup
        # The parts that are named after `where`.
        self._parts: dict[str, Expr] = {}

    def read(self, text: str) -> Expr:
        if len(text) > MAX_FORMULA_LENGTH:
            raise LabError(
                f"A formula may have {MAX_FORMULA_LENGTH:,} characters, and this has {len(text):,}."
            )
        # Text that is copied from a table may be broken into lines.
        main, *rest = _WHERE.split(" ".join(text.split()), maxsplit=1)
        try:
            for definition in filter(str.strip, "".join(rest).split(";")):
                name, _, value = definition.partition("=")
                self._parts[name.strip()] = self._part(ast.parse(value.strip(), mode="eval").body)
            return self._number(ast.parse(main, mode="eval").body)
        except SyntaxError as error:
            raise LabError(f"{text!r} is not a formula in Python's syntax: {error.msg}.") from None
        except (RecursionError, MemoryError):
            raise LabError(
                "This formula is nested too deeply. Name some of its parts after ' where '."
            ) from None

    def input(self, node: ast.expr) -> Expr:
        if found := self._input_or_none(node):
            return found
        inputs = ", ".join(self._names)
        raise LabError(f"The rewrite uses {ast.unparse(node)}, but its inputs are {inputs}.")

    def _input_or_none(self, node: ast.expr) -> Expr | None:
        if isinstance(node, ast.Name) and node.id in self._names:
            return var(node.id)
        name = self._lookup(node)
        return None if name is None else var(name)

    def _part(self, node: ast.expr) -> Expr:
        match node:
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                return self._truth(node)
        return self._number(node)

    def _number(self, node: ast.expr) -> Expr:
        match node:
            case ast.Constant(int() | float() as value):
                return num(value)
            case ast.Name(name) if name in self._parts:
                if self._parts[name].op in CONDITIONS:
                    raise LabError(f"{name} is a comparison, and is used as a number.")
                return self._parts[name]
            case ast.Attribute(ast.Name("math" | "np" | "numpy"), name) if name in _CONSTANTS:
                return _CONSTANTS[name]
            case ast.Name(name) if name in _CONSTANTS:
                return self._input_or_none(node) or _CONSTANTS[name]
            case ast.Name() | ast.Subscript():
                return self.input(node)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._number(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return -self._number(operand)
            case ast.BinOp(left, op, right) if type(op) in _SYNTAX:
                return call(_SYNTAX[type(op)], self._number(left), self._number(right))
            case ast.IfExp(test, yes, no):
                return call("if", self._truth(test), self._number(yes), self._number(no))
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), args, []) if name in _FUNCTIONS:
                if len(args) == OPERATORS[_FUNCTIONS[name]].arity:
                    return call(_FUNCTIONS[name], *map(self._number, args))
        raise LabError(
            f"{ast.unparse(node)} is not supported in a formula. Use + - * / **, if, and math's functions."
        )

    def _truth(self, node: ast.expr) -> Expr:
        match node:
            case ast.Name(name) if name in self._parts and self._parts[name].op in CONDITIONS:
                return self._parts[name]
            case ast.Compare(left, ops, rest) if all(type(op) in _SYNTAX for op in ops):
                sides = [self._number(side) for side in (left, *rest)]
                tests = [call(_SYNTAX[type(op)], a, b) for op, a, b in zip(ops, sides, sides[1:])]
                whole = conjunction(tests)
                assert whole
                return whole
            case ast.BoolOp(op, operands):
                # From the left, which is how the lab prints such a chain without parentheses.
                joined = self._truth(operands[0])
                for operand in operands[1:]:
                    joined = call(_SYNTAX[type(op)], joined, self._truth(operand))
                return joined
            case ast.UnaryOp(ast.Not(), operand):
                return call("not", self._truth(operand))
        raise LabError(f"{ast.unparse(node)} is not a comparison.")
