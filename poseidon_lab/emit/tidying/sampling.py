"""Evaluates code of one variable on a few numbers, closely enough to tell which function it approximates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poseidon_lab.ir import libm
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import BOOL, F64, Array, Type

# Points at these shares of a span avoid its ends and its middle, where a function often is 0.
_SHARES = np.linspace(0.03, 0.96, 12)
# The coarsest fits keep two digits at most points.
_TOLERANCE = 0.02
_SHARE_WITHIN_TOLERANCE = 0.8
_NAMED_NUMBERS = {"PI": math.pi, "E": math.e}
_COMPARING = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}


@dataclass(frozen=True)
class Fitted:
    """A function of the variable x, which some code may approximate between `lo` and `hi`."""

    # These are the name and the one sentence for a helper that does.
    name: str
    purpose: str
    formula: Expr
    lo: float
    hi: float
    # Code is taken for the function only if its relative error is below this.
    tolerance: float = _TOLERANCE

    @cached_property
    def points(self) -> Array:
        return self.lo + (self.hi - self.lo) * _SHARES

    @cached_property
    def _values(self) -> Array:
        values: dict[Expr, Array] = {}
        for node in walk(self.formula):
            if node.op == "var":
                values[node] = self.points
            elif node.args:
                values[node] = evaluated(node.op, F64, [values[arg] for arg in node.args])
            else:
                values[node] = np.array(_NAMED_NUMBERS.get(node.op, node.value), float)
        return values[self.formula]

    def distance(self, values: Array) -> float:
        """Return the relative error that most of these values at the `points` stay within, or inf if that is large."""
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.abs(values / self._values - 1), nan=1.0)
        error = float(np.sort(errors)[int(_SHARE_WITHIN_TOLERANCE * len(errors))])
        return error if error < self.tolerance else math.inf


def evaluated(op: str, type_: Type, operands: Sequence[Array]) -> Array:
    """Apply an operation to arrays. One that is not floating-point arithmetic gives NaN."""
    with np.errstate(all="ignore"):
        if op in _COMPARING:
            return _COMPARING[op](*operands)
        return np.asarray(_result(op, operands), bool if type_ is BOOL else type_.dtype)


def _result(op: str, operands: Sequence[Array]) -> Array:
    match op, operands:
        case "cast", [x]:
            return x
        case "select" | "if", [condition, if_true, if_false]:
            return np.where(condition, if_true, if_false)
        case "fma", [a, b, c]:
            return a.astype(float) * b + c
        case "pow2", [x]:
            return np.exp2(x)
        case "logb", [x]:
            return np.floor(np.log2(np.abs(x)))
    if op not in OPERATORS:
        return np.array(math.nan)
    if OPERATORS[op].numpy:
        return getattr(np, OPERATORS[op].numpy)(*operands)
    return np.vectorize(lambda *numbers: libm.evaluate(op, F64, numbers), otypes=[float])(*operands)
