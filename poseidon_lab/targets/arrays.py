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

from poseidon_lab.ir import libm
from poseidon_lab.ir.builder import named_constant
from poseidon_lab.ir.expr import NAMED_CONSTANTS, Expr, walk
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.primitives import PRIMITIVES
from poseidon_lab.ir.types import FORMATS, Array, Type, round_to
from poseidon_lab.targets.cpu.jit import NativeModule

# NumPy gives the JIT's bits for these. They are the operators that LLVM does not leave to libm.
_NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{row.name: getattr(np, row.numpy) for row in OPERATORS.values() if row.llvm and row.numpy},
    **{name: getattr(operator, name) for name in COMPARISONS},
    **{"and": np.logical_and, "or": np.logical_or, "not": np.logical_not, "if": np.where, "select": np.where},
}
_ARITIES = (1, 2, 3)
# This loop sets out[i] = routine(a[i], ...) for each i below `count`, which must not be 0.
_MAP_LOOP = """\
define i64 @map_{type}_{arity}(ptr %routine, i64 %count, ptr %out, {pointers}) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  {loads}
  %result = call {type} %routine({operands})
  %out.at = getelementptr {type}, ptr %out, i64 %i
  store {type} %result, ptr %out.at
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret i64 0
}}
"""


def _map_loop_text(type_: Type, arity: int) -> str:
    """Return the LLVM text of the loop for routines that take `arity` floats of one type."""
    names = "abc"[:arity]
    loads = []
    for name in names:
        loads.append(f"%{name}.at = getelementptr {type_}, ptr %{name}, i64 %i")
        loads.append(f"%{name}.value = load {type_}, ptr %{name}.at")
    return _MAP_LOOP.format(
        type=type_,
        arity=arity,
        pointers=", ".join(f"ptr %{name}" for name in names),
        loads="\n  ".join(loads),
        operands=", ".join(f"{type_} %{name}.value" for name in names),
    )


@functools.cache
def _map_loops_module() -> NativeModule:
    """Compile a map loop for each format and arity. The cache keeps the module, and so the loops' code, alive."""
    texts = [_map_loop_text(type_, arity) for type_ in FORMATS for arity in _ARITIES]
    return NativeModule("\n".join(texts), optimize=False)


@functools.cache
def _map_loop(type_: Type, arity: int) -> Callable[..., int]:
    """Return the native loop that applies a libm routine elementwise.

    Its arguments are the routine's address, the number of elements, the result's address, and each operand's
    address.
    """
    return _map_loops_module().function(f"map_{type_}_{arity}", words=3 + arity)


def _apply_libm(op: str, type_: Type, *operands: Array) -> Array:
    """Apply the platform's scalar libm elementwise, since NumPy's own routines round differently."""
    if any(operand.shape != operands[0].shape for operand in operands):
        operands = np.broadcast_arrays(*operands)
    sources = [np.asarray(operand, type_.dtype, order="C") for operand in operands]
    result = np.empty(operands[0].shape, type_.dtype)
    if result.size:
        addresses = [array.ctypes.data for array in (result, *sources)]
        _map_loop(type_, len(sources))(libm.address(op, type_), result.size, *addresses)
    return result


def apply(op: str, type_: Type, *operands: Array) -> Array:
    """Apply one operation elementwise. NumPy may warn of overflow, unless the caller has set `np.errstate`."""
    if op in _NUMPY_FUNCTIONS:
        return _NUMPY_FUNCTIONS[op](*operands)
    if op in PRIMITIVES:
        # A primitive is defined by a formula in the one variable `a`.
        return evaluate(PRIMITIVES[op].formula, {"a": np.atleast_1d(operands[0])}, type_)
    return _apply_libm(op, type_, *operands)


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
            node_type = node.type or type_
            if node.op == "var":
                known[node] = columns[node.value].astype(node_type.dtype, copy=False)
            elif node.op == "num" or node.op in NAMED_CONSTANTS:
                known[node] = _constant(node, node_type)
            elif node.op == "cast":
                known[node] = known[node.args[0]].astype(node_type.dtype)
            else:
                known[node] = apply(node.op, node_type, *[known[arg] for arg in node.args])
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
