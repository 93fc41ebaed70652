"""Reductions and scans. Each adds its terms one after another, in row-major order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import integers, numbers
from poseidon_lab.frontends.partial.arrays import creation, loops, memory, ufuncs, views
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.obstacles import NotPointwise, Raised
from poseidon_lab.frontends.partial.sizes import Index, Shape, Size
from poseidon_lab.frontends.partial.values import Array, DType, Number
from poseidon_lab.frontends.python.values import Kind, Scalar
from poseidon_lab.ir.values import Value

# A reduction by one of these has no identity. Using its first term twice does not change its result.
_IDEMPOTENT = (np.maximum, np.minimum, np.fmax, np.fmin)


@dataclass(frozen=True)
class Reduction:
    """A loop nest that combines a term for each index, over all but the axes `kept`."""

    shape: Shape
    # These are the nest's axes that the result has, in the result's order.
    kept: Sequence[int]
    dtype: DType
    # These take an index of the result, and a total with an index of the nest.
    initial: Callable[[Index], Number]
    step: Callable[[Number, Index], Number]


def emit(context: PassContext, reduction: Reduction) -> Array | Number:
    """Emit the reduction, and return its result."""
    shape = reduction.shape
    kept = reduction.kept
    reduced = [axis for axis in range(len(shape)) if axis not in kept]
    result_shape = tuple(shape[axis] for axis in kept)

    def total_at(outer: Index) -> Number:
        def step(total: Number, inner: Index) -> Number:
            positions = dict(zip([*kept, *reduced], [*outer, *inner]))
            return reduction.step(total, tuple(positions[axis] for axis in range(len(shape))))

        return loops.fold(context, tuple(shape[axis] for axis in reduced), reduction.initial(outer), step)

    if not kept:
        with loops.element_scope(context):
            return total_at(())
    long_axes = [axis for axis, extent in enumerate(shape) if not loops.is_short(extent)]
    if not set(long_axes) & set(reduced) or long_axes[-1] in reduced:
        return memory.computed(context, result_shape, reduction.dtype, total_at)

    # The innermost loop runs along the result, so the totals are in memory. That loop reads consecutive elements,
    # and its iterations do not depend on each other.
    result = memory.computed(context, result_shape, reduction.dtype, reduction.initial)

    def update(index: Index) -> None:
        outer = tuple(index[axis] for axis in kept)
        memory.write(context, result, outer, reduction.step(memory.read(context, result, outer), index))

    loops.for_each(context, shape, update)
    return result


def _accumulator_dtype(ufunc: np.ufunc, array: Array, dtype: Any) -> DType:
    """Return the dtype of a reduction, by asking NumPy for that of one element."""
    try:
        return ufunc.reduce(np.ones(1, array.dtype), dtype=dtype).dtype
    except (TypeError, ValueError) as error:
        raise Raised(error) from None


def long_sum_dtype(dtype: DType, shape: Shape) -> DType:
    """Return the dtype in which to add up terms that NumPy adds pairwise, or BLAS in many partial sums.

    One binary32 total would be far less accurate than those, and would stop growing after 2**24 equal terms.
    """
    if dtype.kind in "fc" and not loops.is_small(shape):
        return np.result_type(dtype, np.float64)
    return dtype


def rounded(context: PassContext, totals: Array | Number, dtype: DType) -> Array | Number:
    if not isinstance(totals, Array):
        return numbers.convert(context, totals, dtype)
    return totals if totals.dtype == dtype else memory.copy(context, totals, dtype)


def combiner(context: PassContext, ufunc: np.ufunc, dtype: DType) -> Callable[[Number, Number], Number]:
    apply = ufuncs.on_elements(context, ufunc, ufuncs.loop_dtypes(ufunc, [dtype, dtype]))
    return lambda total, term: numbers.convert(context, apply(total, term), dtype)


def skipping_identity(
    context: PassContext, identity: Number, combine: Callable[[Number, Number], Number]
) -> Callable[[Number, Number], Number]:
    """Return `combine`, except that a term is not combined with the identity itself, which would cost an operation."""
    return lambda total, term: term if total is identity else combine(total, term)


def reduce(
    context: PassContext,
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """Emit `ufunc.reduce`."""
    source = creation.as_array(context, array)
    axes = _axes(context, axis, source.rank)
    if context.pointwise and axes and not loops.is_small(source.shape):
        is_plain = where is True and initial is None and out is None and not keepdims
        return _quantified(context, ufunc, source, is_plain=is_plain and len(axes) == source.rank)
    if dtype is None and out is not None:
        dtype = creation.as_array(context, out).dtype
    result_dtype = _accumulator_dtype(ufunc, source, dtype)
    is_pairwise = ufunc is np.add and source.rank - 1 in axes
    reduced_shape = tuple(source.shape[each] for each in axes)
    total_dtype = long_sum_dtype(result_dtype, reduced_shape) if is_pairwise else result_dtype
    combine = combiner(context, ufunc, total_dtype)
    kept = [each for each in range(source.rank) if each not in axes]
    mask = None
    if where is not True:
        mask = views.broadcast_to(context, creation.as_array(context, where), source.shape)

    def term(index: Index) -> Number:
        return numbers.convert(context, memory.read(context, source, index), total_dtype)

    def start(outer: Index) -> Number:
        """Return the identity, or without one the first term."""
        if identity is not None:
            return identity
        positions = dict(zip(kept, outer))
        return term(tuple(positions.get(each, 0) for each in range(source.rank)))

    identity: Number | None = None
    if initial is not None or ufunc.identity is not None:
        given = numbers.as_number(context, ufunc.identity if initial is None else initial)
        identity = numbers.convert(context, given, total_dtype)
        if initial is None:
            combine = skipping_identity(context, identity, combine)
    elif ufunc not in _IDEMPOTENT or mask:
        context.fail(f"a reduction by {ufunc.__name__} needs initial=")
    else:
        message = f"{ufunc.__name__} of no elements has no value"
        if not all(integers.assume(context, source.shape[each], "gt", 0, message) for each in axes):
            raise Raised(ValueError(message))

    def step(total: Number, index: Index) -> Number:
        combined = combine(total, term(index))
        if mask is None:
            return combined
        is_counted = numbers.truth(context, memory.read(context, mask, index))
        return numbers.select(context, is_counted, combined, total)

    totals = emit(context, Reduction(source.shape, kept, total_dtype, start, step))
    result = rounded(context, totals, result_dtype)
    if keepdims and source.rank:
        shape = tuple(1 if each in axes else extent for each, extent in enumerate(source.shape))
        result = views.reshape(context, creation.as_array(context, result), shape)
    return _returned(context, result, out)


def _returned(context: PassContext, result: Array | Number, out: Any) -> Any:
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return result
    ufuncs.store_result(context, result, out, casting="unsafe")
    return out


def _axes(context: PassContext, axis: Any, rank: int) -> list[int]:
    if axis is None:
        return list(range(rank))
    if rank == 0 and axis in (0, -1):
        return []
    given = axis if isinstance(axis, tuple) else (axis,)
    axes = [views.normalized_axis(context, each, rank) for each in given]
    if len(set(axes)) < len(axes):
        raise Raised(ValueError("an axis is given twice"))
    return axes


def _quantified(context: PassContext, ufunc: np.ufunc, source: Array, *, is_plain: bool) -> Scalar:
    """Return `any` or `all` in a pointwise pass, as the condition at the point.

    That is right only if it decides whether to stop, which `cleanup` checks when the pass is over.
    """
    pointwise = context.pointwise
    assert pointwise
    if not is_plain or ufunc not in (np.logical_or, np.logical_and) or source.shape != pointwise.shape:
        raise NotPointwise
    builder = context.builder
    condition = numbers.truth(context, memory.read(context, source, pointwise.point))
    # The condition may have other uses, so the quantified value is an instruction of its own.
    result = builder.operation("or", condition, condition)
    assert isinstance(result, Value)
    pointwise.quantified[result] = ufunc is np.logical_or
    return Scalar(result, Kind.BOOL, dtype="bool")


def accumulate(
    context: PassContext, ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    """Emit `ufunc.accumulate`, which is a scan."""
    if context.pointwise:
        raise NotPointwise
    source = creation.as_array(context, array)
    along = views.normalized_axis(context, axis, source.rank)
    total_dtype = _accumulator_dtype(ufunc, source, dtype)
    combine = combiner(context, ufunc, total_dtype)
    result = memory.allocate(context, source.shape, total_dtype)
    length = source.shape[along]

    def scan_line(outer: Index) -> None:
        def index_at(position: Size) -> Index:
            return (*outer[:along], position, *outer[along:])

        def term(position: Size) -> Number:
            return numbers.convert(context, memory.read(context, source, index_at(position)), total_dtype)

        def step(total: Number, inner: Index) -> Number:
            following = combine(total, term(inner[0] + 1))
            memory.write(context, result, index_at(inner[0] + 1), following)
            return following

        first = term(0)
        memory.write(context, result, index_at(0), first)
        loops.fold(context, (length - 1,), first, step)

    others = (*source.shape[:along], *source.shape[along + 1 :])
    has_terms = numbers.truth(context, numbers.as_number(context, integers.as_value(context, length)))
    loops.only_if(context, has_terms, lambda: loops.for_each(context, others, scan_line))
    return _returned(context, result, out)
