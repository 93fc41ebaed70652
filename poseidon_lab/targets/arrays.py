"""Expressions evaluated over NumPy arrays, to the same bits as the JIT and without compiling each expression.

This stands apart from `reference.evaluator` for the sake of speed. The search scores thousands of expressions once
each, and they share most of their nodes. Here a node costs one call to NumPy, and none if an earlier expression had
it. The evaluator would first lower each expression to a function and translate it. For the quadratic formula on 256
rows, that was measured at over ten times as long, even with NumPy arrays as the arithmetic. An expression has no
loops, memory or integers, so none of those is interpreted in two places.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from poseidon_lab.ir.builder import named_constant
from poseidon_lab.ir.expr import NAMED_CONSTANTS, Expr, walk
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.primitives import PRIMITIVES
from poseidon_lab.ir.types import Array, Type, round_to
from poseidon_lab.targets.libm_ufuncs import libm_ufunc

# NumPy gives the JIT's bits for these. They are the operators that LLVM does not leave to libm.
_NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{row.name: getattr(np, row.numpy) for row in OPERATORS.values() if row.llvm and row.numpy},
    **{name: getattr(operator, name) for name in COMPARISONS},
    **{"and": np.logical_and, "or": np.logical_or, "not": np.logical_not, "if": np.where, "select": np.where},
}


def apply(op: str, type_: Type, *operands: Array) -> Array:
    """Apply one operation elementwise. NumPy may warn of overflow, unless the caller has set `np.errstate`."""
    if op in _NUMPY_FUNCTIONS:
        return _NUMPY_FUNCTIONS[op](*operands)
    if op in PRIMITIVES:
        # A primitive is defined by a formula in the one variable `a`.
        return evaluate(PRIMITIVES[op].formula, {"a": np.atleast_1d(operands[0])}, type_)
    dtype = type_.dtype
    return libm_ufunc(op, type_)(*[np.asarray(operand, dtype) for operand in operands])


@functools.lru_cache(maxsize=4096)
def _constant(node: Expr, type_: Type) -> Any:
    """Return a number or a named constant as a NumPy scalar, rounded once to the type."""
    value = round_to(node.value, type_) if node.op == "num" else named_constant(node.op, type_).value
    return type_.dtype.type(value)


def evaluate(
    expr: Expr, columns: Mapping[str, Array], type_: Type, known: dict[Expr, Array] | None = None
) -> Array:
    """Evaluate `expr` at each row of `columns`. A node that has no type of its own is computed in `type_`.

    `known` is a cache for these columns: the nodes in it are not computed again, and all others are added.
    """
    if known is None:
        known = {}
    with np.errstate(all="ignore"):
        for node in walk(expr, known=known):
            op = node.op
            node_type = node.type or type_
            if op in _NUMPY_FUNCTIONS:
                known[node] = _NUMPY_FUNCTIONS[op](*map(known.__getitem__, node.args))
            elif op == "var":
                known[node] = columns[node.value].astype(node_type.dtype, copy=False)
            elif op == "num" or op in NAMED_CONSTANTS:
                known[node] = _constant(node, node_type)
            elif op == "cast":
                known[node] = known[node.args[0]].astype(node_type.dtype)
            else:
                known[node] = apply(op, node_type, *map(known.__getitem__, node.args))
    result = known[expr]
    if result.ndim:
        return result
    # An expression without variables gives a scalar, which is repeated for each row.
    row_count = len(next(iter(columns.values()))) if columns else 1
    return np.full(row_count, result)


def reach(expr: Expr, known: Mapping[Expr, Array], rows: slice = slice(None)) -> dict[Expr, float]:
    """Return, for each operation, the share of the `rows` that need it, which is below 1 in the arm of an `if`.

    `known` has the values of the conditions, as `evaluate` leaves them.
    """
    operations = [node for node in walk(expr) if node.args]
    if not any(node.op == "if" for node in operations):
        return dict.fromkeys(operations, 1.0)
    # Each node has a mask of the rows that need it. A scalar stands for all rows.
    needed: dict[Expr, Any] = {expr: np.True_}
    for node in reversed(operations):
        mask = needed[node]
        if node.op == "if":
            holds = np.atleast_1d(known[node.args[0]])[rows]
            operand_masks = [mask, mask & holds, mask & ~holds]
        else:
            operand_masks = [mask] * len(node.args)
        for operand, operand_mask in zip(node.args, operand_masks):
            needed[operand] = needed.get(operand, np.False_) | operand_mask
    return {node: np.count_nonzero(needed[node]) / max(1, needed[node].size) for node in operations}
