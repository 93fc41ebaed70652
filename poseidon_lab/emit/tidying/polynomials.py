"""Finds polynomials, and the fitted functions that are built round them.

The IR does not record which operations came from a fit. So the code round each polynomial that depends on one value
alone is evaluated, and gets the name of a function only if it does approximate that function.
"""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from poseidon_lab.emit.tidying.helpers import Calls, Helper, extracted
from poseidon_lab.emit.tidying.sampling import Fitted, evaluated
from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import call, var
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Computation, Instr, Load, Operation
from poseidon_lab.ir.types import BOOL, FORMATS, Array
from poseidon_lab.ir.values import Const, Operand, Value, integer

# A shorter polynomial reads well enough as one expression.
_LEAST_STEPS = 3
# No range reduction, and no subexpression that is fitted as a whole, has a longer chain of values than this.
_MOST_INPUTS = 12
# Of two pieces of code that come this close to a function, the larger is taken, which then has the conversions too.
_AS_CLOSE = 1e-6
# Near zero, other functions come within a hundredth of these, as 1 - exp(-x) does of log1p(x).
_NEAR_ZERO_TOLERANCE = 1e-4
# These are the spans to which routines reduce the operands of these functions.
_REDUCED_SPANS = {
    "exp": (-0.34, 0.34),
    "exp2": (-0.5, 0.5),
    "expm1": (-0.34, 0.34),
    "log1p": (-0.29, 0.41),
    "sin": (-0.78, 0.78),
    "cos": (-0.78, 0.78),
    "atan": (0.0, 1.0),
    "asin": (0.0, 0.5),
}


@cache
def _near_zero() -> list[Fitted]:
    return [
        Fitted(
            f"{op}_near_zero",
            f"Approximate {op}(x) for a reduced argument x.",
            call(op, var("x")),
            lo,
            hi,
            _NEAR_ZERO_TOLERANCE,
        )
        for op, (lo, hi) in _REDUCED_SPANS.items()
    ]


@dataclass(frozen=True)
class _Horner:
    """A polynomial by Horner's rule. Each step multiplies by the variable, and adds a coefficient."""

    variable: Value
    # These hold each step's result, and the coefficients in the order in which they are read.
    steps: tuple[Value, ...]
    coefficients: tuple[Const, ...]


def _polynomials(function: Function) -> list[_Horner]:
    """Return the polynomials that are no beginning of a longer one. A step that has a name ends one."""
    ending_at: dict[Operand, _Horner] = {}
    continued = set()
    for instr in function.instructions():
        for factors, coefficient in _as_step(instr, function):
            for earlier, variable in (factors, factors[::-1]):
                before = ending_at.get(earlier)
                if isinstance(earlier, Const) and isinstance(variable, Value):
                    ending_at[instr.value] = _Horner(variable, (instr.value,), (earlier, coefficient))
                elif before and before.variable == variable and before.steps[-1].id not in function.names:
                    steps = (*before.steps, instr.value)
                    ending_at[instr.value] = _Horner(
                        before.variable, steps, (*before.coefficients, coefficient)
                    )
                    continued.add(earlier)
    return [polynomial for end, polynomial in ending_at.items() if end not in continued]


def _as_step(instr: Instr, function: Function) -> Iterator[tuple[tuple[Operand, ...], Const]]:
    """Yield the factors and the constant, if the instruction adds a constant to a product."""
    if not isinstance(instr, Operation) or instr.value.type not in FORMATS:
        return
    if instr.op == "fma" and isinstance(instr.args[2], Const):
        yield instr.args[:2], instr.args[2]
    if instr.op == "add":
        for term, constant in (instr.args, instr.args[::-1]):
            product = function.definition_of(term)
            if not isinstance(constant, Const) or not product or product.op != "mul":
                continue
            if product.value.id not in function.names and len(function.users[product.value]) == 1:
                yield product.args, constant


def fitted_helpers(function: Function, fits: Sequence[Fitted], own_numbers: Container[float]) -> Calls:
    """Return a helper and its operand for each value that is a fitted function or a long polynomial.

    A polynomial whose coefficients are all among the user's `own_numbers` is the user's, and stays as it is.
    """
    found: Calls = {}
    for polynomial in _polynomials(function):
        if all(abs(coefficient.value) in own_numbers for coefficient in polynomial.coefficients):
            continue
        end = polynomial.steps[-1]
        is_long = len(polynomial.steps) >= _LEAST_STEPS
        match = _best_match(function, polynomial, fits)
        if not match and len(polynomial.steps) > 1:
            match = _best_match(function, polynomial, _near_zero())
        if match:
            fitted, operand, result = match
            code = extracted(function, result, {"x": operand}, fitted.name)
            found[result] = Helper(code, fitted.purpose, fitted.name.split("_near_")[0] + "_value"), [operand]
        elif is_long:
            code = extracted(function, end, {"x": polynomial.variable}, "polynomial")
            purpose = f"Evaluate a polynomial of degree {len(polynomial.steps)} by Horner's rule."
            found[end] = Helper(code, purpose, "series"), [polynomial.variable]
    return found


def _best_match(
    function: Function, polynomial: _Horner, fits: Sequence[Fitted]
) -> tuple[Fitted, Value, Value] | None:
    """Return the fit that some code round the polynomial comes closest to, with that code's operand and result."""
    if not fits:
        return None
    best = None
    least = math.inf
    end = polynomial.steps[-1]
    points = np.array([fitted.points for fitted in fits])
    for operand in _sources(function, polynomial.variable):
        values = _dependent_values(function, operand, points)
        downstream = {end}
        for value, numbers in values.items() if end in values else ():
            if value != end and downstream.isdisjoint(function.definition[value].args):
                continue
            downstream.add(value)
            for fitted, row in zip(fits, numbers) if value.type is not BOOL else ():
                distance = fitted.distance(row)
                is_closest = distance < math.inf and distance <= least + _AS_CLOSE
                if is_closest and _is_private(function, value, operand):
                    best = fitted, operand, value
                    least = distance
    return best


def _is_private(function: Function, result: Value, operand: Value) -> bool:
    """Tell whether a helper for the result would repeat no work, such as a reduction that a sine and a cosine share.

    It may repeat a single operation on its operand, such as a conversion or a square.
    """
    inside: set[Operand | None] = set()
    pending = [result]
    while pending:
        value = pending.pop()
        if value != operand and value not in inside:
            inside.add(value)
            pending += [arg for arg in function.definition[value].args if isinstance(arg, Value)]
    for shared in inside - {result}:
        assert isinstance(shared, Value)
        is_single = all(arg == operand or isinstance(arg, Const) for arg in function.definition[shared].args)
        if not is_single and any(user.result not in inside for user in function.users[shared]):
            return False
    return True


def _is_arithmetic(instr: Instr | None) -> bool:
    """Tell whether it is an operation on floats or truth values alone, which a helper can do as well."""
    if not isinstance(instr, Computation) or isinstance(instr, Load):
        return False
    return all(operand.type in (*FORMATS, BOOL) for operand in (instr.value, *instr.args))


def _sources(function: Function, variable: Value) -> list[Value]:
    """Return the variable, and the values farther and farther back on which alone it depends."""
    order = {value: position for position, value in enumerate(function.home)}
    sources: list[Value] = []
    frontier = {variable}
    while frontier and len(sources) < _MOST_INPUTS:
        latest = max(frontier, key=order.__getitem__)
        frontier.remove(latest)
        if not frontier and latest.type is not BOOL:
            sources.append(latest)
        instr = function.definition_of(latest)
        if not instr or not _is_arithmetic(instr) or latest.id in function.names:
            break
        frontier.update(operand for operand in instr.args if isinstance(operand, Value))
    return sources


def _dependent_values(function: Function, operand: Value, points: Array) -> dict[Value, Array]:
    """Return the values that depend on the operand alone, at these points. None is computed from one with a name."""
    readable: dict[Operand, Array] = {operand: evaluated("cast", operand.type, [points])}
    values = {}
    for value, instr in function.definition.items():
        variables = [arg for arg in instr.args if isinstance(arg, Value)]
        if variables and all(arg in readable for arg in variables) and _is_arithmetic(instr):
            args = [
                np.array(arg.value, arg.type.dtype) if isinstance(arg, Const) else readable[arg]
                for arg in instr.args
            ]
            values[value] = np.broadcast_to(evaluated(instr.op, value.type, args), points.shape)
            if value.id not in function.names:
                readable[value] = values[value]
    return values


def with_tables(function: Function) -> Function:
    """Return a helper function with the coefficients of each long polynomial in a table, and a line for each step."""
    builder = Builder.extending(function)
    tables: list[Instr] = []
    # Each instruction that reads a coefficient has the table here, with an index for each operand that is one.
    reads: dict[Value | None, tuple[Value, dict[int, int]]] = {}
    polynomials = [each for each in _polynomials(function) if len(each.steps) >= _LEAST_STEPS]
    for number, polynomial in enumerate(polynomials, 1):
        suffix = str(number) if len(polynomials) > 1 else ""
        values = [coefficient.value for coefficient in reversed(polynomial.coefficients)]
        table = builder.table(polynomial.variable.type, values)
        tables.append(builder.blocks[builder.current].pop())
        builder.name(table, f"coefficients{suffix}")
        instrs = [function.definition[step] for step in polynomial.steps]
        if instrs[0].op == "add":
            instrs.insert(
                0, next(function.definition[arg] for arg in instrs[0].args if isinstance(arg, Value))
            )
        degree = len(values) - 1
        for instr in instrs:
            positions = [position for position, arg in enumerate(instr.args) if isinstance(arg, Const)]
            reads[instr.result] = table, {position: degree - i for i, position in enumerate(positions)}
            degree -= len(positions)
        for step in polynomial.steps:
            builder.name(step, f"p{suffix}")

    def visit(instr: Instr) -> None:
        while tables:
            builder.append(tables.pop(0))
        args = list(instr.args)
        if instr.result in reads:
            table, indices = reads[instr.result]
            for position, index in indices.items():
                args[position] = builder.load(args[position].type, table, integer(index))
        builder.append(replace(instr, args=tuple(args)))

    builder.copy(function, visit)
    return passes.remove_dead_code(builder.finish(function.name, function.results))
