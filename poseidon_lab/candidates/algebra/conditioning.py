"""Running error analysis: an estimate of each operation's relative error that needs no exact value."""

from collections.abc import Mapping, Sequence

import numpy as np

from poseidon_lab.candidates.algebra.constants import is_power_of_two
from poseidon_lab.ir.expr import Expr, template, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64, Array, Type, round_to
from poseidon_lab.targets.arrays import evaluate

# Errors are counted in units of roundoff. This stands for any error that leaves no digit.
HOPELESS = 2.0**60
_EXACT = {"neg", "fabs", "copysign", "fmax", "fmin", "floor", "ceil", "trunc", "rint", "round", "fmod"}
_FIXED = {"mul": 1.0, "div": 1.0, "neg": 1.0, "fabs": 1.0, "sqrt": 0.5, "cbrt": 1 / 3}


def magnitude(values: Array, type_: Type) -> Array:
    return np.maximum(np.abs(values, dtype=np.float64), type_.format.smallest)


def magnifications(op: str, operands: Sequence[Array], result: Array, type_: Type) -> list[Array]:
    """By how much each operand's relative error grows on its way into the result."""
    if op in _FIXED:
        return [np.full(result.shape, _FIXED[op])] * len(operands)
    sizes, size = [magnitude(operand, type_) for operand in operands], magnitude(result, type_)
    if op not in ("add", "sub"):
        columns = dict(zip("abc", operands)) | {"r": result}
        slopes = [np.abs(evaluate(template(partial), columns, F64)) for partial in OPERATORS[op].partials]
        sizes = [own * slope for own, slope in zip(sizes, slopes)]
    return [np.fmin(own / size, HOPELESS) for own in sizes]


def rounding(op: str, result: Array, type_: Type, scales: Array | bool = False) -> Array:
    """The operation's own error, underflow and overflow included. `scales` marks exact scalings by 2**n."""
    own = np.where(scales | (op in _EXACT), 0.0, 1.0 if OPERATORS[op].llvm else 1.5)
    if op not in _EXACT and op not in ("add", "sub"):
        own = own + type_.format.smallest_normal / magnitude(result, type_)
    return np.where(np.isfinite(result), own, HOPELESS)


def constant_error(node: Expr, type_: Type) -> float:
    return 0.0 if node.op != "num" or round_to(node.value, type_) == node.value else 0.5


def culprits(expr: Expr, columns: Mapping[str, Array], type_: Type) -> dict[Expr, Array]:
    """The operations that magnify earlier rounding, worst first, each with the rows at which it does."""
    values: dict[Expr, Array] = {}
    shape = evaluate(expr, columns, type_, values).shape
    errors: dict[Expr, Array] = {}
    found = {}
    with np.errstate(all="ignore"):
        for node in walk(expr):
            if node.op not in OPERATORS:
                errors[node] = np.full(shape, 1.0 if node.args else constant_error(node, type_))
                continue
            result, *operands = (np.broadcast_to(values[x], shape) for x in (node, *node.args))
            factors = magnifications(node.op, operands, result, type_)
            scales = node.op in ("mul", "div") and any(
                arg.op == "num" and is_power_of_two(arg.value) for arg in node.args
            )
            inherited = sum(factor * errors[arg] for factor, arg in zip(factors, node.args))
            errors[node] = np.fmin(inherited + rounding(node.op, result, type_, scales), HOPELESS)
            gain = np.fmin(inherited, HOPELESS) / (1 + np.max([errors[arg] for arg in node.args], axis=0))
            gain = np.where(np.isfinite(operands).all(axis=0) & (gain > 4), gain, 1.0)
            if (gain > 1).any():
                found[node] = gain
    ranked = sorted(found, key=lambda node: -np.log2(found[node]).sum())
    return {node: np.flatnonzero(found[node] > 1) for node in ranked}
