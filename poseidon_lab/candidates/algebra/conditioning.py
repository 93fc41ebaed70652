"""Running error analysis: an estimate of each operation's relative error that needs no exact value.

An operation's error is its own rounding, plus each operand's error times the condition number for that operand
at the computed values (Higham, "Accuracy and Stability of Numerical Algorithms", 2002, section 3.3). Errors are
counted in units of roundoff.
"""

from collections.abc import Sequence

import numpy as np

from poseidon_lab.candidates.algebra.constants import is_power_of_two
from poseidon_lab.candidates.algebra.problem import Columns
from poseidon_lab.ir.expr import Expr, template, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64, Array, Type, round_to
from poseidon_lab.targets.arrays import evaluate

# Estimates are capped here. It is past the 2**53 that leave no digit, and its square still fits binary32.
MAX_ERROR = 2.0**60
# An instruction rounds correctly. A library function is charged half as much again, since it may not.
_INSTRUCTION_ERROR = 1.0
_LIBRARY_ERROR = 1.5
# A constant that is no float is off by half a unit on average.
_CONSTANT_ERROR = 0.5
# An operation is worth repairing where it magnifies errors by more than this, which is two bits.
_ILL_CONDITIONED = 4

_EXACT = {"neg", "fabs", "copysign", "fmax", "fmin", "floor", "ceil", "trunc", "rint", "round", "fmod"}
# These operators have the same condition number for every operand and at every point.
_CONSTANT_CONDITION = {"mul": 1.0, "div": 1.0, "neg": 1.0, "fabs": 1.0, "sqrt": 0.5, "cbrt": 1 / 3}


def _magnitude(values: Array, type_: Type) -> Array:
    """Return |values| in binary64, with 0 raised to the smallest float so that it can be a divisor."""
    return np.maximum(np.abs(values, dtype=np.float64), type_.format.smallest)


def condition_numbers(op: str, operands: Sequence[Array], result: Array, type_: Type) -> list[Array]:
    """Return |x * df/dx / f| for each operand x: how much its relative error grows on its way into the result."""
    if op in _CONSTANT_CONDITION:
        return [np.full(result.shape, _CONSTANT_CONDITION[op])] * len(operands)
    effects = [_magnitude(operand, type_) for operand in operands]
    # A sum's slopes are 1 in magnitude. Other slopes come from the operator table, whose formulas call the
    # operands a, b and c, and the result r.
    if op not in ("add", "sub"):
        columns = dict(zip("abc", operands)) | {"r": result}
        slopes = [np.abs(evaluate(template(partial), columns, F64)) for partial in OPERATORS[op].partials]
        effects = [magnitude * slope for magnitude, slope in zip(effects, slopes)]
    result_magnitude = _magnitude(result, type_)
    return [np.fmin(effect / result_magnitude, MAX_ERROR) for effect in effects]


def rounding_error(op: str, result: Array, type_: Type, *, is_scaling: Array | bool) -> Array:
    """Return the error that an operation adds itself, underflow and overflow included.

    `is_scaling` says where it multiplies or divides by a power of two, which is exact unless it underflows.
    """
    is_instruction = bool(OPERATORS[op].llvm)
    inexact = _INSTRUCTION_ERROR if is_instruction else _LIBRARY_ERROR
    error = np.where(is_scaling | (op in _EXACT), 0.0, inexact)
    # A sum that underflows is exact. Other results lose digits as they sink below the normal numbers.
    if op not in _EXACT and op not in ("add", "sub"):
        error = error + type_.format.smallest_normal / _magnitude(result, type_)
    return np.where(np.isfinite(result), error, MAX_ERROR)


def leaf_error(leaf: Expr, type_: Type) -> float:
    """Return the error of a variable or a constant, which is 0 unless it is a number that must be rounded."""
    if leaf.op == "num" and round_to(leaf.value, type_) != leaf.value:
        return _CONSTANT_ERROR
    return 0.0


def ill_conditioned(expr: Expr, columns: Columns, type_: Type) -> dict[Expr, Array]:
    """Return the operations that magnify earlier rounding, worst first, each with the rows at which it does."""
    with np.errstate(all="ignore"):
        growths = _error_growths(expr, columns, type_)
    bits_lost = {node: np.log2(growth).sum() for node, growth in growths.items() if (growth > 1).any()}
    worst_first = sorted(bits_lost, key=lambda node: -bits_lost[node])
    return {node: np.flatnonzero(growths[node] > 1) for node in worst_first}


def _error_growths(expr: Expr, columns: Columns, type_: Type) -> dict[Expr, Array]:
    """Return the factor by which each operation magnifies errors at each point, or 1 where that is harmless."""
    values: dict[Expr, Array] = {}
    shape = evaluate(expr, columns, type_, values).shape
    errors: dict[Expr, Array] = {}
    growths = {}
    for node in walk(expr):
        if node.op not in OPERATORS:
            # This is a leaf, or a node without derivatives such as an `if`, which is charged one rounding.
            errors[node] = np.full(shape, _INSTRUCTION_ERROR if node.args else leaf_error(node, type_))
            continue
        result = np.broadcast_to(values[node], shape)
        operands = [np.broadcast_to(values[arg], shape) for arg in node.args]
        operand_errors = [errors[arg] for arg in node.args]
        conditions = condition_numbers(node.op, operands, result, type_)
        inherited = sum(condition * error for condition, error in zip(conditions, operand_errors))
        rounding = rounding_error(node.op, result, type_, is_scaling=_is_scaling(node))
        errors[node] = np.fmin(inherited + rounding, MAX_ERROR)
        growth = np.fmin(inherited, MAX_ERROR) / (1 + np.max(operand_errors, axis=0))
        # An operand that is not finite is the fault of an earlier operation.
        is_at_fault = np.isfinite(operands).all(axis=0) & (growth > _ILL_CONDITIONED)
        growths[node] = np.where(is_at_fault, growth, 1.0)
    return growths


def _is_scaling(node: Expr) -> bool:
    """Return whether `node` is a product or quotient in which one operand is a power of two."""
    if node.op not in ("mul", "div"):
        return False
    return any(arg.op == "num" and is_power_of_two(arg.value) for arg in node.args)
