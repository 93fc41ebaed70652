"""A single formula from a user, as an expression over given names."""

import ast
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.loading import kernel
from poseidon_lab.ir.expr import CONDITIONS, Expr, call, num, substitute, var, variables
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Load
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.raising import Raiser
from poseidon_lab.ir.values import Const, Value

# This gives the name of the input that a variable or an array element stands for, or None.
Lookup: TypeAlias = Callable[[ast.expr], str | None]

# This is far beyond what anyone types, and bounds the time and memory that Python's parser can take.
MAX_FORMULA_LENGTH = 100_000
_OPERATOR_NAMES: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.And: "and", ast.Or: "or"},
}
_CONSTANTS = {"pi": Expr("PI"), "e": Expr("E"), "inf": Expr("INFINITY"), "nan": Expr("NAN")}
# An input may be called `where` too, so the keyword is told by the `name =` that follows it.
_WHERE = re.compile(r" where (?=\w+ ?=(?!=))")
_VECTOR_ELEMENT = re.compile(r"\w+\[-?\d+\]")


def _operators_by_function_name() -> dict[str, str]:
    """Return the operator for each name that Python, `math`, NumPy or the lab has for one."""
    operators = {"abs": "fabs", "min": "fmin", "max": "fmax"}
    for row in OPERATORS.values():
        for spelling in (row.math, row.numpy, row.name):
            if spelling:
                operators[spelling] = row.name
    return operators


_FUNCTIONS = _operators_by_function_name()


def formula(source: Any, names: Sequence[str], lookup: Lookup = lambda node: None) -> Expr:
    """Return the expression over the inputs `names` that the source stands for.

    The source is text in Python's syntax, as the lab shows rewrites, or anything that makes a kernel. `lookup` is
    asked about array elements, and about variables that are not among `names`.
    """
    reader = _Reader(names, lookup)
    if is_infix(source):
        return reader.read(source)
    return _from_function(kernel(source).body, reader)


def is_infix(source: Any) -> bool:
    """Whether the source is the text of one expression, and not the definition of a whole kernel."""
    return isinstance(source, str) and not source.lstrip().startswith(("(FPCore", "def "))


def _from_function(body: Function, reader: "_Reader") -> Expr:
    """Return the function's one result as an expression, or raise a LabError if it cannot be one.

    Only the inputs that the result uses are looked up.
    """
    final_return = body.exit_block.instrs[-1]
    results = final_return.args
    expr = Raiser(body, _input_variables(body)).get(results[0]) if len(results) == 1 else None
    if expr is None:
        raise LabError(
            "A rewrite must have one result and no loops, and index only vectors, by constants. "
            "Other array elements can be given as text."
        )
    return substitute(expr, {var(text): reader.input(_parse_input(text)) for text in variables(expr)})


def _input_variables(body: Function) -> dict[Value, Expr]:
    """Return a variable for each scalar argument, and for each element of a read-only vector at a constant index.

    Each is named as a formula would spell it, such as `x` or `w[0]`.
    """
    inputs = {param.value: var(param.name) for param in body.params if not param.rank}
    vectors = {param.value: param.name for param in body.params if param.rank == 1 and not param.written}
    for instr in body.instructions():
        if not isinstance(instr, Load) or not isinstance(instr.index, Const):
            continue
        if isinstance(instr.pointer, Value) and instr.pointer in vectors:
            inputs[instr.value] = var(f"{vectors[instr.pointer]}[{instr.index.value}]")
    return inputs


def _parse_input(text: str) -> ast.expr:
    """Return the syntax of an input. A plain name is not parsed, since an FPCore's need not be valid in Python."""
    return _parse(text) if _VECTOR_ELEMENT.fullmatch(text) else ast.Name(text)


def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _chain(op: str, operands: Sequence[Expr]) -> Expr:
    """Join the operands from the left, which is how the lab prints such a chain without parentheses."""
    return functools.reduce(lambda left, right: call(op, left, right), operands)


class _Reader:
    """Translates text such as `t / (t + 1) where t = exp(x); ...` to an expression."""

    def __init__(self, names: Sequence[str], lookup: Lookup) -> None:
        self._names = list(names)
        self._lookup = lookup
        # These are the subexpressions that are named after `where`.
        self._definitions: dict[str, Expr] = {}

    def read(self, text: str) -> Expr:
        """Return the expression for the whole text, or raise a LabError that says what is wrong with it."""
        if len(text) > MAX_FORMULA_LENGTH:
            raise LabError(
                f"A formula may have {MAX_FORMULA_LENGTH:,} characters, and this has {len(text):,}."
            )
        # Text that is copied from a table may be broken into lines.
        one_line = " ".join(text.split())
        main, *where_clause = _WHERE.split(one_line, maxsplit=1)
        try:
            if where_clause:
                self._read_definitions(where_clause[0])
            return self._number(_parse(main))
        except SyntaxError as error:
            raise LabError(f"{text!r} is not a formula in Python's syntax: {error.msg}.") from None
        except (RecursionError, MemoryError):
            raise LabError(
                "This formula is nested too deeply. Name some of its parts after ' where '."
            ) from None

    def _read_definitions(self, text: str) -> None:
        """Record the definitions `name = value; name = value`, in which each value may use the names before it."""
        for definition in text.split(";"):
            if definition.strip():
                name, _, value = definition.partition("=")
                self._definitions[name.strip()] = self._number_or_condition(_parse(value.strip()))

    def input(self, node: ast.expr) -> Expr:
        """Return the variable for the input that the node names, or raise a LabError that lists the inputs."""
        if variable := self._input_or_none(node):
            return variable
        inputs = ", ".join(self._names)
        raise LabError(f"The rewrite uses {ast.unparse(node)}, but its inputs are {inputs}.")

    def _input_or_none(self, node: ast.expr) -> Expr | None:
        if isinstance(node, ast.Name) and node.id in self._names:
            return var(node.id)
        name = self._lookup(node)
        return None if name is None else var(name)

    def _number_or_condition(self, node: ast.expr) -> Expr:
        match node:
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                return self._condition(node)
        return self._number(node)

    def _number(self, node: ast.expr) -> Expr:
        """Translate syntax whose value must be a number, or raise a LabError if a formula cannot have it."""
        match node:
            case ast.Constant(int() | float() as value):
                return num(value)
            case ast.Name(name) if name in self._definitions:
                if self._definitions[name].op in CONDITIONS:
                    raise LabError(f"{name} is a comparison, and is used as a number.")
                return self._definitions[name]
            case ast.Attribute(ast.Name("math" | "np" | "numpy"), name) if name in _CONSTANTS:
                return _CONSTANTS[name]
            case ast.Name(name) if name in _CONSTANTS:
                # An input called `e` hides the constant.
                return self._input_or_none(node) or _CONSTANTS[name]
            case ast.Name() | ast.Subscript():
                return self.input(node)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._number(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return -self._number(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATOR_NAMES:
                return call(_OPERATOR_NAMES[type(op)], self._number(left), self._number(right))
            case ast.IfExp(test, if_true, if_false):
                return call("if", self._condition(test), self._number(if_true), self._number(if_false))
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), args, []) if name in _FUNCTIONS:
                if len(args) == OPERATORS[_FUNCTIONS[name]].arity:
                    return call(_FUNCTIONS[name], *map(self._number, args))
        raise LabError(
            f"{ast.unparse(node)} is not supported in a formula. Use + - * / **, if, and math's functions."
        )

    def _condition(self, node: ast.expr) -> Expr:
        """Translate syntax whose value must be a truth value, or raise a LabError if it is none."""
        match node:
            case ast.Name(name) if name in self._definitions and self._definitions[name].op in CONDITIONS:
                return self._definitions[name]
            case ast.Compare(left, ops, comparators) if all(type(op) in _OPERATOR_NAMES for op in ops):
                sides = [self._number(side) for side in (left, *comparators)]
                tests = [call(_OPERATOR_NAMES[type(op)], a, b) for op, a, b in zip(ops, sides, sides[1:])]
                return _chain("and", tests)
            case ast.BoolOp(op, operands):
                return _chain(_OPERATOR_NAMES[type(op)], [self._condition(operand) for operand in operands])
            case ast.UnaryOp(ast.Not(), operand):
                return call("not", self._condition(operand))
        raise LabError(f"{ast.unparse(node)} is not a comparison.")
