"""The functions that calibration times. Each repeats one operation, on operands that stay in its domain."""

import functools

import numpy as np

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import PRIMITIVES
from poseidon_lab.ir.types import F32, F64, HALVES, Array, Type, round_to
from poseidon_lab.ir.values import Const, Operand, integer
from poseidon_lab.targets.costs import is_libm_call

# These can take their own results as operands. LLVM would fold a chain of any other, so a sum follows each copy.
_CHAINED = ("add", "mul", "div", "fma", "sqrt")
# This many independent chains keep the processor's pipelines full, as a real kernel does.
_CHAINS = 4
# Operands are x plus at most this, which keeps them below 1 for asin, acos and atanh.
_SPREAD = 1 / 16
# x stays clear of 0 and of 1, where several functions have poles or short cuts.
_X_RANGE = (0.1, 0.9)
# y is so close to 1 that a long chain of products stays within binary16's range.
_Y_RANGE = (0.995, 1.005)
# Wide operands span a few periods, with both signs, as far as a function's domain allows. x has `_SPREAD` added to it.
_WIDE_RANGE = (-4.0, 4.0)
_WIDE_RANGES = {
    **dict.fromkeys(["asin", "acos", "atanh"], (-0.99, 0.9)),
    **dict.fromkeys(["log", "log2", "log10", "log1p", "pow", "acosh", "lgamma", "tgamma"], (0.1, 12.0)),
}
_WIDE_Y_RANGE = (0.5, 3.0)


def sums_per_copy(op: str) -> int:
    """Return how many additions `repeated` emits with each copy of the operation, whose time must be subtracted."""
    if _takes_fresh_operands(op):
        return 2
    return 0 if op in _CHAINED else 1


def sums_besides_copies(op: str) -> int:
    """Return how many further additions a long kernel has, which start its chains and join them."""
    return 0 if _takes_fresh_operands(op) else 2 * _CHAINS - 1


def _takes_fresh_operands(op: str) -> bool:
    """Tell whether each copy of the operation needs an operand of its own.

    A chain such as log(log(x)) soon leaves the function's domain, and would time its handling of NaN.
    """
    return is_libm_call(op) or op in PRIMITIVES


def operands(type_: Type, count: int) -> dict[str, Array]:
    """Return the arguments x and y of a microkernel, for `count` points."""
    rng = np.random.default_rng(0)
    x = rng.uniform(*_X_RANGE, count)
    y = rng.uniform(*_Y_RANGE, count)
    return {"x": x.astype(type_.dtype), "y": y.astype(type_.dtype)}


def wide_operands(op: str, type_: Type, count: int) -> dict[str, Array]:
    """Return arguments x and y that take a library function down its longer paths too, in no order."""
    rng = np.random.default_rng(1)
    x = rng.uniform(*_WIDE_RANGES.get(op, _WIDE_RANGE), count)
    y = rng.uniform(*_WIDE_Y_RANGE, count)
    return {"x": x.astype(type_.dtype), "y": y.astype(type_.dtype)}


def chained(op: str, copies: int, passes: int) -> Function:
    """Return a function of x and y in binary64, with a loop in which each operation waits for the one before it."""
    builder = Builder()
    x = builder.param("x", F64).value
    y = builder.param("y", F64).value
    before = builder.current
    header = builder.enter_new_block()
    carried = builder.phi({before: x})
    count = builder.phi({before: integer(1)})
    link: Operand = carried
    for _ in range(copies):
        link = builder.operation(op, *[link, y, x][: OPERATORS[op].arity])
    again, after = builder.branch(builder.operation("lt", count, integer(passes)))
    builder.current = again
    builder.extend_phi(header, carried, link)
    builder.extend_phi(header, count, builder.operation("iadd", count, integer(1)))
    builder.jump(header)
    builder.current = after
    builder.ret(link)
    return builder.finish("microkernel", [F64])


def repeated(op: str, type_: Type, copies: int, narrow: Type = F32) -> Function:
    """Return a function of x and y that repeats an operation `copies` times. All the copies reach its result.

    A copy of "cast" goes to `narrow` and back, and one of "lt" is a comparison and a select.
    """
    builder = Builder()
    # No array has a 16-bit format.
    stored = F32 if type_ in HALVES else type_
    x = builder.cast(builder.param("x", stored).value, type_)
    y = builder.cast(builder.param("y", stored).value, type_)

    def add(a: Operand, b: Operand) -> Operand:
        return builder.operation("add", a, b)

    def fresh_operand(share_of_spread: float) -> Operand:
        """Emit x plus a small constant, so that the compiler cannot merge this copy with another."""
        # The domain of acosh starts at 1.
        start = 1 if op == "acosh" else 0
        return add(x, Const(round_to(start + share_of_spread * _SPREAD, type_), type_))

    # A GPU's compiler would pair independent 16-bit chains, which it cannot count on in a real kernel.
    chain_count = 1 if type_ in HALVES else _CHAINS
    # The copies are dealt to the chains in turn, and each adds a link to its chain.
    links: list[Operand] = []
    for copy in range(copies):
        previous = links[copy - chain_count] if copy >= chain_count else None
        if _takes_fresh_operands(op):
            result = _one_copy(builder, op, fresh_operand(copy / copies), x=x, y=y, narrow=narrow)
            links.append(result if previous is None else add(previous, result))
        else:
            operand = fresh_operand(copy / _CHAINS) if previous is None else previous
            result = _one_copy(builder, op, operand, x=x, y=y, narrow=narrow)
            links.append(result if op in _CHAINED else add(result, y))
    total = functools.reduce(add, links[-chain_count:])
    builder.ret(builder.cast(total, stored))
    return builder.finish("microkernel", [stored])


def _one_copy(
    builder: Builder, op: str, operand: Operand, *, x: Operand, y: Operand, narrow: Type
) -> Operand:
    """Apply the operation to `operand`, with y and then x for any further operands that it takes."""
    if op == "cast":
        return builder.cast(builder.cast(operand, narrow), operand.type)
    if op == "lt":
        return builder.operation("select", builder.operation("lt", operand, y), operand, x)
    arity = OPERATORS[op].arity if op in OPERATORS else 1
    return builder.operation(op, *[operand, y, x][:arity])
