"""A single formula from a user, as an expression over given names."""

import ast
from collections.abc import Sequence
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.loading import kernel
from poseidon_lab.ir.expr import Expr, call, num, substitute, var, variables
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.raising import Raiser, conjunction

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
_CONSTANTS = {"pi": Expr("PI"), "e": Expr("E"), "inf": Expr("INFINITY")}


def formula(source: Any, names: Sequence[str]) -> Expr:
    """From text in Python's syntax, as the lab shows rewrites, or from anything that makes a kernel."""
    if isinstance(source, str) and not source.lstrip().startswith(("(FPCore", "def ")):
        expr = _from_text(source, names)
    else:
        body = kernel(source).body
        given = {param.value: var(param.name) for param in body.params if not param.rank}
        results = body.blocks[-1].instrs[-1].args
        raised = Raiser(body, given).get(results[0]) if len(results) == 1 else None
        if raised is None:
            raise LabError("A rewrite must have one result, and no loops or arrays.")
        expr = raised
    for name in variables(expr):
        if name not in names:
            raise LabError(f"The rewrite uses {name}, but its inputs are {', '.join(names)}.")
    return expr


def _from_text(text: str, names: Sequence[str]) -> Expr:
    if len(text) > MAX_FORMULA_LENGTH:
        raise LabError(f"A formula may have {MAX_FORMULA_LENGTH:,} characters, and this has {len(text):,}.")
    main, _, definitions = text.partition(" where ")
    bound = {var(name): value for name, value in _CONSTANTS.items() if name not in names}
    try:
        for definition in filter(str.strip, definitions.split(";")):
            name, _, value = definition.partition("=")
            bound[var(name.strip())] = substitute(_number(ast.parse(value.strip(), mode="eval").body), bound)
        return substitute(_number(ast.parse(main.strip(), mode="eval").body), bound)
    except SyntaxError as error:
        raise LabError(f"{text!r} is not a formula in Python's syntax: {error.msg}.") from None
    except (RecursionError, MemoryError):
        raise LabError("This formula is nested too deeply. Name some of its parts after ' where '.") from None


def _number(node: ast.expr) -> Expr:
    match node:
        case ast.Constant(int() | float() as value):
            return num(value)
        case ast.Name(name) | ast.Attribute(ast.Name("math" | "np" | "numpy"), name):
            return var(name)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return -_number(operand) if isinstance(sign, ast.USub) else _number(operand)
        case ast.BinOp(left, op, right) if type(op) in _SYNTAX:
            return call(_SYNTAX[type(op)], _number(left), _number(right))
        case ast.IfExp(test, yes, no):
            return call("if", _truth(test), _number(yes), _number(no))
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), args, []) if name in _FUNCTIONS:
            if len(args) == OPERATORS[_FUNCTIONS[name]].arity:
                return call(_FUNCTIONS[name], *map(_number, args))
    raise LabError(
        f"{ast.unparse(node)} is not supported in a formula. Use + - * / **, if, and math's functions."
    )


def _truth(node: ast.expr) -> Expr:
    match node:
        case ast.Compare(left, ops, rest) if all(type(op) in _SYNTAX for op in ops):
            sides = [_number(side) for side in (left, *rest)]
            tests = conjunction([call(_SYNTAX[type(op)], a, b) for op, a, b in zip(ops, sides, sides[1:])])
            assert tests
            return tests
        case ast.BoolOp(op, [first, second, *rest]):
            return call(
                _SYNTAX[type(op)], _truth(first), _truth(ast.BoolOp(op, [second, *rest]) if rest else second)
            )
        case ast.UnaryOp(ast.Not(), operand):
            return call("not", _truth(operand))
    raise LabError(f"{ast.unparse(node)} is not a comparison.")
