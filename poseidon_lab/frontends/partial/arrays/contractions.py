"""Contractions: the sums of products that `np.einsum` describes, as one reduction."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.frontends.partial import numbers, sizes
from poseidon_lab.frontends.partial.arrays import loops, memory, orders, views
from poseidon_lab.frontends.partial.arrays.reductions import (
    Reduction,
    combiner,
    emit,
    long_sum_dtype,
    rounded,
    skipping_identity,
)
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.obstacles import NotPointwise, Raised
from poseidon_lab.frontends.partial.sizes import Index, Size
from poseidon_lab.frontends.partial.values import Array, DType, Number
from poseidon_lab.frontends.python.values import Scalar


def contract(
    context: PassContext, subscripts: Sequence[str], output: str, arrays: Sequence[Array], dtype: DType
) -> Array | Number:
    """Emit `np.einsum` for a string of letters for each array, and one for the result."""
    extents: dict[str, Size] = {}
    for letters, array in zip(subscripts, arrays):
        if len(letters) != array.rank:
            raise Raised(ValueError(f"the subscripts {letters!r} do not fit an array of {array.rank} axes"))
        for letter, extent in zip(letters, array.shape):
            (extents[letter],) = views.broadcast_shapes(context, [(extents.get(letter, 1),), (extent,)])
    if not set(output) <= extents.keys() or len(set(output)) < len(output):
        raise Raised(ValueError(f"the output subscripts {output!r} are not valid"))
    operands = [
        views.broadcast_to(context, array, tuple(extents[letter] for letter in letters))
        for letters, array in zip(subscripts, arrays)
    ]
    sums_nothing = bool(output) and set(output) == extents.keys()
    if len(arrays) == 1 and sums_nothing and dtype == arrays[0].dtype:
        return _rearranged(context, operands[0], subscripts[0], output)
    summed = [letter for letter in extents if letter not in output]
    product_order = _order_of_matrix_product(subscripts, output, summed, operands, dtype)
    order = product_order or _loop_order(subscripts, output, summed)
    if product_order:
        for operand in operands:
            memory.require_stored(context, operand.buffer)
    elif len(order) > len(output) > 1:
        operands = [
            _in_loop_order(context, each, letters, order) for each, letters in zip(operands, subscripts)
        ]
    multiply = combiner(context, np.multiply, dtype)
    shape = tuple(extents[letter] for letter in order)
    total_dtype = dtype if output else long_sum_dtype(dtype, shape)
    zero = numbers.convert(context, numbers.as_number(context, 0), total_dtype)
    add = skipping_identity(context, zero, combiner(context, np.add, total_dtype))

    def step(total: Number, index: Index) -> Number:
        positions = dict(zip(order, index))
        factors = []
        for letters, operand in zip(subscripts, operands):
            element = memory.read(context, operand, tuple(positions[letter] for letter in letters))
            factors.append(numbers.convert(context, element, dtype))
        if product_order:
            return _fused_multiply_add(context, factors, total)
        return add(total, numbers.convert(context, functools.reduce(multiply, factors), total_dtype))

    if context.pointwise and not sizes.is_nonnegative(loops.SMALL - sizes.product(shape)):
        raise NotPointwise
    kept = [order.index(letter) for letter in output]
    totals = emit(context, Reduction(shape, kept, total_dtype, lambda outer: zero, step))
    return rounded(context, totals, dtype)


def _fused_multiply_add(context: PassContext, factors: Sequence[Number], total: Number) -> Number:
    assert isinstance(total, Scalar)
    operands = [numbers.parts(number)[0].operand for number in (*factors, total)]
    return replace(total, operand=context.builder.operation("fma", *operands))


def _order_of_matrix_product(
    subscripts: Sequence[str], output: str, summed: Sequence[str], operands: Sequence[Array], dtype: DType
) -> list[str] | None:
    """Order the loops so that the innermost ones are a product with a real matrix, or return None if none can be.

    Such a product is written with fused multiply-adds, as BLAS computes it, and the CPU runs it in tiles.
    """
    if len(operands) != 2 or dtype.kind != "f" or not output:
        return None
    column = output[-1]
    of_a, of_b = (1, 0) if column in subscripts[0] else (0, 1)
    a_letters, b_letters = subscripts[of_a], subscripts[of_b]
    extents = dict(zip(a_letters + b_letters, operands[of_a].shape + operands[of_b].shape))
    long = [letter for letter, extent in extents.items() if not loops.is_short(extent)]
    rows = [letter for letter in output if letter in long and letter not in b_letters]
    terms = [letter for letter in summed if letter in long and letter in a_letters and letter in b_letters]
    if column in a_letters or column not in long or not terms:
        return None
    row, term = rows[-1:], terms[-1]
    b = operands[of_b]
    # A product with a vector has no row. It reads each element of its matrix once, so a formula need not be stored.
    if not row and b.buffer.formula:
        return None
    outer = [letter for letter in [*output, *summed] if letter not in (*row, term, column)]
    if len(summed) == 1 and orders.stride_of(b, b_letters.index(term)) == 1:
        return [*outer, *row, column, term]
    return [*outer, *row, term, column]


def _in_loop_order(context: PassContext, array: Array, letters: str, order: Sequence[str]) -> Array:
    """Copy an operand that the loops go through again and again, if it is a formula or is read across its rows."""
    is_reused = len(set(letters)) < len(order)
    is_strided = letters[-1:] == order[-1] and not array.is_contiguous and array.rank > 1
    if is_reused and (is_strided or array.buffer.cost):
        return memory.stored_copy(context, array)
    return array


def _rearranged(context: PassContext, array: Array, letters: str, output: str) -> Array:
    """Return a transposition or a diagonal, which NumPy gives as a view since nothing is summed."""
    if len(output) == len(letters):
        return views.transpose(context, array, [letters.index(letter) for letter in output])
    shape = tuple(array.shape[letters.index(letter)] for letter in output)

    def index_of(index: Index) -> Index:
        return tuple(index[output.index(letter)] for letter in letters)

    return views.view(array, shape, index_of, is_contiguous=False)


def _loop_order(subscripts: Sequence[str], output: str, summed: Sequence[str]) -> list[str]:
    """Order the loops of a contraction so that the innermost one reads consecutive elements where it can."""
    last = output[-1:]
    having_last = [letters for letters in subscripts if last and last in letters]
    if having_last and all(letters[-1] == last for letters in having_last):
        return [*output[:-1], *summed, last]
    return [*output, *summed]
