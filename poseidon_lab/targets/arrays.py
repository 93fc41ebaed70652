"""Expressions evaluated over NumPy arrays, to the same bits as the JIT and with nothing to compile."""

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
from poseidon_lab.targets.cpu.program import NativeModule

_NATIVE: dict[str, Callable[..., Any]] = {
    **{row.name: getattr(np, row.numpy) for row in OPERATORS.values() if row.llvm and row.numpy},
    **{name: getattr(operator, name) for name in COMPARISONS},
    **{"and": np.logical_and, "or": np.logical_or, "not": np.logical_not, "if": np.where, "select": np.where},
}


@functools.cache
def _mappers() -> tuple[NativeModule, dict[tuple[Type, int], Callable[..., int]]]:
    """Loops that apply a libm routine to arrays. NumPy's own routines round differently."""
    text, keys = [], [(type_, arity) for type_ in FORMATS for arity in (1, 2, 3)]
    for type_, arity in keys:
        names = ["out", *"abc"[:arity]]
        text += [
            f"define i64 @map_{type_}_{arity}(ptr %f, i64 %n, {', '.join(f'ptr %{x}' for x in names)}) {{",
            "entry:\n br label %loop\nloop:\n %i = phi i64 [0, %entry], [%next, %loop]",
            *(f" %{x}.at = getelementptr {type_}, ptr %{x}, i64 %i" for x in names),
            *(f" %{x}.value = load {type_}, ptr %{x}.at" for x in names[1:]),
            f" %r = call {type_} %f({', '.join(f'{type_} %{x}.value' for x in names[1:])})",
            f" store {type_} %r, ptr %out.at\n %next = add i64 %i, 1\n %more = icmp ult i64 %next, %n",
            " br i1 %more, label %loop, label %done\ndone:\n ret i64 0\n}",
        ]
    module = NativeModule("\n".join(text), optimize=False)
    return module, {
        (type_, arity): module.function(f"map_{type_}_{arity}", 3 + arity) for type_, arity in keys
    }


def apply(op: str, type_: Type, *operands: Array) -> Array:
    """One operation, elementwise. The caller decides what NumPy does about overflow."""
    if op in _NATIVE:
        return _NATIVE[op](*operands)
    if op in PRIMITIVES:
        return evaluate(PRIMITIVES[op].formula, {"a": np.atleast_1d(operands[0])}, type_)
    if any(operand.shape != operands[0].shape for operand in operands):
        operands = np.broadcast_arrays(*operands)
    sources = [np.asarray(operand, type_.dtype, order="C") for operand in operands]
    result = np.empty(operands[0].shape, type_.dtype)
    if result.size:
        pointers = (array.ctypes.data for array in (result, *sources))
        _mappers()[1][type_, len(sources)](libm.address(op, type_), result.size, *pointers)
    return result


@functools.lru_cache(maxsize=4096)
def _constant(node: Expr, type_: Type) -> Any:
    value = round_to(node.value, type_) if node.op == "num" else named_constant(node.op, type_).value
    return type_.dtype.type(value)


def evaluate(
    expr: Expr, columns: Mapping[str, Array], type_: Type, known: dict[Expr, Array] | None = None
) -> Array:
    """`expr` at each row of `columns`, its untyped nodes in `type_`. `known` collects every node's values."""
    known = {} if known is None else known
    with np.errstate(all="ignore"):
        for node in walk(expr, known=known):
            own = node.type or type_
            if node.op == "var":
                known[node] = columns[node.value].astype(own.dtype, copy=False)
            elif node.op == "num" or node.op in NAMED_CONSTANTS:
                known[node] = _constant(node, own)
            elif node.op == "cast":
                known[node] = known[node.args[0]].astype(own.dtype)
            else:
                known[node] = apply(node.op, own, *[known[arg] for arg in node.args])
    result = known[expr]
    return result if result.ndim else np.full(len(next(iter(columns.values()), [0])), result)


def reach(expr: Expr, known: Mapping[Expr, Array], rows: slice = slice(None)) -> dict[Expr, float]:
    """The share of the rows at which each operation is needed, given the values that `evaluate` found."""
    nodes = [node for node in walk(expr) if node.args]
    if not any(node.op == "if" for node in nodes):
        return dict.fromkeys(nodes, 1.0)
    needed: dict[Expr, Any] = {expr: np.True_}
    for node in reversed(nodes):
        masks = [needed[node]] * len(node.args)
        if node.op == "if":
            taken = np.atleast_1d(known[node.args[0]])[rows]
            masks[1:] = needed[node] & taken, needed[node] & ~taken
        for arg, mask in zip(node.args, masks):
            needed[arg] = needed[arg] | mask if arg in needed else mask
    return {node: np.count_nonzero(needed[node]) / max(1, needed[node].size) for node in nodes}
