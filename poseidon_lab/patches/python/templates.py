"""What a call of a library function or of a helper is in the IR, found by having the front end read that call."""

import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.frontends import partial
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.ir import passes
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.instructions import Check
from poseidon_lab.ir.types import Type, round_to
from poseidon_lab.patches.changes import COMMUTATIVE
from poseidon_lab.patches.raising import TypedRaiser, leaf_of


@dataclass(frozen=True)
class Template:
    """A function's result as an expression, with the variable that stands for each argument that is not fixed."""

    expr: Expr
    arguments: Mapping[int, Expr]
    # These are the values that the function takes from outside, by name.
    constants: Mapping[str, Any]


def power(base: Any, exponent: Any) -> Any:
    return base**exponent


def _called(function: Callable[..., Any], *arguments: Any) -> Any:
    """The front end reads a library function only as part of Python code."""
    return function(*arguments)


def template_of(function: Callable[..., Any], examples: Sequence[Any], fixed: set[int]) -> Template | None:
    """Read a call with these arguments, of which those at the `fixed` positions are constants.

    Return None unless it gives one number, and cannot stop.
    """
    try:
        pattern = Pattern.of(_called, [function, *examples], {})
        names = [one.name for one in pattern.inputs]
        if len(names) != len(examples):
            return None
        specialized = partial.specialize(pattern.fixing(names[position] for position in fixed))
    except LabError:
        return None
    body = passes.simplify(passes.fold_constants(specialized.function))
    if len(body.returned) != 1 or any(isinstance(instr, Check) for instr in body.instructions()):
        return None
    arguments = {
        names.index(param.name): leaf_of(param.value) for param in body.params if param.name in names
    }
    constants = {each.name: each.expected for each in specialized.constants}
    constants = {name: value for name, value in constants.items() if not callable(value)}
    return Template(TypedRaiser(body, {}).expression(body.returned[0]), arguments, constants)


def is_library(function: Any) -> bool:
    module = getattr(function, "__module__", None) or "numpy"
    return not isinstance(function, types.FunctionType) or module.partition(".")[0] in ("numpy", "scipy")


def unified(pattern: Expr, expr: Expr, bound: Mapping[Expr, Expr]) -> dict[Expr, Expr] | None:
    """Return what each node of the pattern stands for in an expression of the same form, or None if it has another."""
    pattern = without_casts(pattern)
    expr = without_casts(expr)
    if pattern in bound:
        return dict(bound) if bound[pattern] is expr else None
    if pattern.op == "var":
        return {**bound, pattern: expr}
    if (pattern.op, len(pattern.args)) != (expr.op, len(expr.args)):
        return None
    if pattern.op == "num":
        return dict(bound) if is_number(expr, pattern.value) else None
    for operands in (expr.args, expr.args[::-1]) if expr.op in COMMUTATIVE else (expr.args,):
        found: dict[Expr, Expr] | None = dict(bound)
        for part, operand in zip(pattern.args, operands):
            found = None if found is None else unified(part, operand, found)
        if found is not None:
            return {**found, pattern: expr}
    return None


def without_casts(expr: Expr) -> Expr:
    """Take off the conversions to floats that Python makes by itself."""
    while expr.op == "cast" and expr.type and expr.type.is_float and expr.args[0].type is not Type.BOOL:
        expr = expr.args[0]
    return expr


def is_number(expr: Expr, number: Any) -> bool:
    """Whether an expression is this number, rounded to its format."""
    if expr.op != "num":
        return False
    is_float = expr.type is not None and expr.type.is_float
    return bool(expr.value == (round_to(number, expr.type) if expr.type and is_float else number))
