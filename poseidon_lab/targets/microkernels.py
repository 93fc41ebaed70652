"""The functions that calibration times: so many copies of one operation, on operands that stay in its domain."""

import functools

import numpy as np

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Const, Function, Operand
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import PRIMITIVES
from poseidon_lab.ir.types import F32, HALVES, Array, Type, round_to

# These can feed themselves. LLVM would fold a chain of any other, so each copy is followed by a sum.
_CHAINED = ("add", "mul", "div", "fma", "sqrt")
# So many independent chains keep the processor's pipelines full, as a real kernel does.
_CHAINS = 4
# Operands are x plus at most this, which keeps them below 1 for asin, acos and atanh.
_SPREAD = 1 / 16


def is_call(op: str) -> bool:
    return op in OPERATORS and OPERATORS[op].is_libm_call


def sums_per_copy(op: str) -> int:
    """How many additions go with each copy. Their time is not the operation's."""
    if _takes_fresh_operands(op):
        return 2
    return 0 if op in _CHAINED else 1


def _takes_fresh_operands(op: str) -> bool:
    """A chain such as log(log(x)) soon leaves the function's domain, and would time its way out for NaN."""
    return (is_call(op) or op in PRIMITIVES) and op not in _CHAINED


def operands(type_: Type, count: int) -> dict[str, Array]:
    """y is so close to 1 that a long chain of products stays within binary16's range."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0.1, 0.9, count)
    y = rng.uniform(0.995, 1.005, count)
    return {"x": x.astype(type_.dtype), "y": y.astype(type_.dtype)}


def repeated(op: str, type_: Type, copies: int, narrow: Type = F32) -> Function:
    """A copy of "cast" goes to `narrow` and back, and one of "lt" is a comparison and a select."""
    builder = Builder()
    # No array has a 16-bit format.
    stored = F32 if type_ in HALVES else type_
    x, y = (builder.cast(builder.param(name, stored).value, type_) for name in "xy")

    def apply(value: Operand) -> Operand:
        if op == "cast":
            return builder.cast(builder.cast(value, narrow), type_)
        if op == "lt":
            return builder.operation("select", builder.operation("lt", value, y), value, x)
        arity = OPERATORS[op].arity if op in OPERATORS else 1
        return builder.operation(op, *[value, y, x][:arity])

    def fresh(share: float) -> Operand:
        start = 1 if op == "acosh" else 0
        return builder.operation("add", x, Const(round_to(start + share * _SPREAD, type_), type_))

    # A GPU's compiler would pair independent 16-bit chains, which it cannot count on in a real kernel.
    width = 1 if type_ in HALVES else _CHAINS
    chains: list[Operand] = []
    for copy in range(copies):
        before = chains[copy - width] if copy >= width else None
        if _takes_fresh_operands(op):
            value = apply(fresh(copy / copies))
            chains.append(builder.operation("add", before, value) if before else value)
        else:
            value = apply(before or fresh(copy / _CHAINS))
            chains.append(value if op in _CHAINED else builder.operation("add", value, y))
    total = functools.reduce(lambda a, b: builder.operation("add", a, b), chains[-width:])
    builder.ret(builder.cast(total, stored))
    return builder.finish("microkernel", [stored])
