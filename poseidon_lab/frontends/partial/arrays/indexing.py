"""NumPy's subscripts. Integers and slices give a view. Arrays of indices and masks give a gather or a scatter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import aliasing, creation, loops, masks, memory, views
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.sizes import Index, Shape, Size
from poseidon_lab.frontends.partial.values import Array, Number, describe, dtype_of, type_of

_OUT_OF_BOUNDS = "an index is out of bounds"
_MASK_SHAPE = "a mask does not have the shape of the axes that it selects from"


@dataclass(frozen=True)
class _Selection:
    """The elements that a subscript picks, as a view whose positions may be loaded from arrays of indices."""

    view: Array
    index_arrays: Sequence[Array] = ()
    is_advanced: bool = False
    # It is one number, and not an array without axes, if the subscript has an integer for each axis.
    is_number: bool = False


@dataclass(frozen=True)
class _Positions:
    """An array of indices for one axis. Those that a mask gave need no check."""

    array: Array
    is_in_range: bool


def get_item(context: PassContext, array: Array, key: Any) -> Array | Number:
    selection = _select(context, array, _entries(context, key))
    picked = selection.view
    if selection.is_number:
        return memory.read(context, picked, ())
    if not selection.is_advanced:
        return picked
    # NumPy gathers with the indexed axes first, and then transposes.
    context.has_reordered_axes |= picked.rank > 1
    sources = [array, *selection.index_arrays]
    gathered = memory.lazy(
        context, picked.shape, picked.dtype, lambda index: memory.read(context, picked, index), sources
    )
    return creation.unwrapped(context, gathered)


def set_item(context: PassContext, array: Array, key: Any, value: Any) -> None:
    entries = _entries(context, key)
    mask = _only_mask(entries)
    if mask and mask.rank == array.rank and numbers.is_number(value):
        _require_shape(context, mask, array.shape)
        masks.fill_where(context, array, mask, numbers.as_number(context, value))
        return
    memory.will_write(context, array)
    if mask and 0 < mask.rank <= array.rank and not context.pointwise and not loops.is_small(mask.shape):
        _require_shape(context, mask, array.shape)
        dtype = array.dtype if numbers.is_number(value) else None
        masks.assign_where(context, array, mask, creation.as_array(context, value, dtype))
        return
    # The indices must not change while the elements are written.
    entries = [_apart_from(context, entry, array) for entry in entries]
    selection = _select(context, array, entries)
    creation.assign(
        context, selection.view, value, always_copy=selection.is_advanced and not context.pointwise
    )


def _apart_from(context: PassContext, entry: Any, array: Array) -> Any:
    if isinstance(entry, Array) and not _is_mask(entry) and aliasing.depends_on(entry.buffer, array.buffer):
        return memory.stored_copy(context, entry)
    return entry


def _is_placeholder(entry: Any) -> bool:
    return entry is None or entry is Ellipsis


def _is_position(entry: Any) -> bool:
    return integers.is_integer(entry) and type_of(entry) not in (bool, np.bool_)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Array) and entry.dtype.kind == "b"


def _only_mask(entries: Sequence[Any]) -> Array | None:
    """Return the mask if the subscript is one mask and nothing else."""
    return entries[0] if len(entries) == 1 and _is_mask(entries[0]) else None


def _entries(context: PassContext, key: Any) -> list[Any]:
    """Return the subscript's parts, each as None, `...`, a slice, a size, or an array of integers or truth values."""
    entries = []
    for entry in key if isinstance(key, tuple) else (key,):
        if _is_placeholder(entry) or isinstance(entry, slice):
            entries.append(entry)
        elif _is_position(entry):
            entries.append(integers.as_size(context, entry))
        else:
            is_empty_list = isinstance(entry, list | tuple) and not entry
            array = creation.as_array(context, entry, np.dtype(np.int64) if is_empty_list else None)
            if dtype_of(array).kind not in "iub":
                raise Raised(IndexError(f"{describe(entry)} is not a valid index"))
            entries.append(array)
    return entries


def _require_shape(context: PassContext, mask: Array, shape: Shape) -> None:
    for extent, expected in zip(mask.shape, shape):
        if not integers.assume(context, extent, "eq", expected, _MASK_SHAPE):
            raise Raised(IndexError(_MASK_SHAPE))


def _axes_taken(entry: Any) -> int:
    if _is_placeholder(entry):
        return 0
    return entry.rank if _is_mask(entry) else 1


def _select(context: PassContext, array: Array, entries: Sequence[Any]) -> _Selection:
    unnamed = array.rank - sum(map(_axes_taken, entries))
    ellipses = sum(entry is Ellipsis for entry in entries)
    if unnamed < 0 or ellipses > 1:
        raise Raised(IndexError(f"too many indices for an array of {array.rank} axes"))
    mask = _only_mask(entries)
    if mask and context.pointwise and not loops.is_small(array.shape):
        return _Selection(masks.selected_point(context, array, mask), is_advanced=True)
    expanded: list[Any] = []
    for entry in entries:
        expanded += [slice(None)] * unnamed if entry is Ellipsis else [entry]
    if not ellipses:
        expanded += [slice(None)] * unnamed
    if not any(isinstance(entry, Array) for entry in entries):
        picked = _basic_view(context, array, expanded)
        return _Selection(picked, is_number=not picked.rank and not ellipses)
    return _advanced(context, array, expanded, are_adjacent=_are_adjacent(entries))


def _are_adjacent(entries: Sequence[Any]) -> bool:
    """Whether nothing stands between the arrays and integers of a subscript."""
    places = [
        at for at, each in enumerate(entries) if not _is_placeholder(each) and not isinstance(each, slice)
    ]
    return places[-1] - places[0] == len(places) - 1


def _basic_view(context: PassContext, array: Array, entries: Sequence[Any]) -> Array:
    """Return the view for a subscript that has a size or a slice for each axis, and any number of Nones."""
    shape: list[Size] = []
    # For each axis of the array this has the first position, the step, and the axis of the view that it follows.
    axes: list[tuple[Size, Size, int | None]] = []
    is_contiguous = True
    for entry in entries:
        if entry is None:
            shape.append(1)
            continue
        extent = array.shape[len(axes)]
        follows_long_axis = any(length != 1 for length in shape)
        if isinstance(entry, slice):
            start, step, length = slice_range(context, entry, extent)
            is_contiguous &= step == 1 and (length == extent or not follows_long_axis)
            axes.append((start, step, len(shape)))
            shape.append(length)
        else:
            is_contiguous &= extent == 1 or not follows_long_axis
            axes.append((checked_position(context, entry, extent), 0, None))

    def index_of(index: Index) -> Index:
        return tuple(start if axis is None else start + step * index[axis] for start, step, axis in axes)

    return views.view(array, tuple(shape), index_of, is_contiguous=is_contiguous)


def checked_position(context: PassContext, index: Size, extent: Size) -> Size:
    """Return the position that an index means, which counts from the end if it is negative, and check its range."""
    position = _from_start(context, index, extent)
    is_in_range = integers.assume(context, position, "lt", extent, _OUT_OF_BOUNDS)
    if not is_in_range or not integers.assume(context, position, "ge", 0, _OUT_OF_BOUNDS):
        raise Raised(IndexError(_OUT_OF_BOUNDS))
    return position


def _from_start(context: PassContext, index: Size, extent: Size) -> Size:
    is_negative = integers.known_comparison("lt", index)
    if is_negative is None and context.example_of(index) is not None:
        is_negative = integers.assume(context, index, "lt", 0)
    if is_negative is not None:
        return index + extent if is_negative else index
    builder = context.builder
    given = integers.emit(context, index)
    counts_back = builder.operation("lt", given, integers.emit(context, 0))
    wrapped = builder.operation("select", counts_back, integers.emit(context, index + extent), given)
    return integers.size_of(context, wrapped)


def slice_range(context: PassContext, part: slice, extent: Size) -> tuple[Size, Size, Size]:
    """Return the first position, the step and the number of the positions that a slice takes from an axis."""
    step = 1 if part.step is None else integers.as_size(context, part.step)
    is_forward = integers.assume(context, step, "gt", 0)
    if not is_forward and not integers.assume(context, step, "lt", 0):
        raise Raised(ValueError("a slice's step cannot be zero"))
    lowest = 0 if is_forward else -1
    highest = extent + lowest

    def clipped(bound: Any, default: Size) -> Size:
        if bound is None:
            return default
        position = _from_start(context, integers.as_size(context, bound), extent)
        return _at_most(context, _at_least(context, position, lowest), highest)

    start = clipped(part.start, lowest if is_forward else highest)
    stop = clipped(part.stop, highest if is_forward else lowest)
    distance = _at_least(context, stop - start if is_forward else start - stop, 0)
    stride = step if is_forward else -step
    return start, step, sizes.quotient(distance + stride - 1, stride)


def _at_least(context: PassContext, size: Size, least: Size) -> Size:
    """Return the larger of two sizes. If that is the first in the example call, it is assumed always to be.

    So `a[1:-1]` has the extent n - 2, which can be compared with others, and an array too short for it stops the
    kernel.
    """
    margin = context.example_of(size - least)
    if margin is not None and margin >= 0 and integers.assume(context, size, "ge", least):
        return size
    return sizes.maximum(size, least)


def _at_most(context: PassContext, size: Size, most: Size) -> Size:
    return -_at_least(context, -size, -most)


def _advanced(
    context: PassContext, array: Array, entries: Sequence[Any], *, are_adjacent: bool
) -> _Selection:
    """Select by arrays of indices. The slices are applied first, with the indexed axes left whole."""
    basic: list[Any] = []
    # This has the indices for each indexed axis of the sliced view.
    indexed: dict[int, _Positions] = {}
    for entry in entries:
        if entry is None or isinstance(entry, slice):
            basic.append(entry)
            continue
        taken = sum(each is not None for each in basic)
        for positions in _positions(context, entry, array.shape[taken:]):
            indexed[len(basic)] = positions
            # A mask without axes adds an axis of length 1, and selects from that.
            basic.append(slice(None) if _axes_taken(entry) else None)
    sliced = _basic_view(context, array, basic)

    index_shape = views.broadcast_shapes(context, [each.array.shape for each in indexed.values()])
    stretched = {
        axis: replace(each, array=views.broadcast_to(context, each.array, index_shape))
        for axis, each in indexed.items()
    }
    others = [axis for axis in range(sliced.rank) if axis not in indexed]
    # The index arrays' axes take the place of the indexed ones if those are neighbours, and else come first.
    place = min(indexed) if are_adjacent else 0
    other_shape = [sliced.shape[axis] for axis in others]
    shape = (*other_shape[:place], *index_shape, *other_shape[place:])

    def index_of(index: Index) -> Index:
        end = place + len(index_shape)
        found = dict(zip(others, index[:place] + index[end:]))
        for axis, each in stretched.items():
            position = integers.as_size(context, memory.read(context, each.array, index[place:end]))
            if not each.is_in_range:
                position = checked_position(context, position, sliced.shape[axis])
            found[axis] = position
        return tuple(found[axis] for axis in range(sliced.rank))

    picked = views.view(sliced, shape, index_of, is_contiguous=False)
    return _Selection(picked, [each.array for each in indexed.values()], is_advanced=True)


def _positions(context: PassContext, entry: Any, extents: Shape) -> list[_Positions]:
    if not isinstance(entry, Array):
        position = integers.as_value(context, checked_position(context, entry, extents[0]))
        return [_Positions(creation.as_array(context, position), is_in_range=True)]
    if not _is_mask(entry):
        return [_Positions(entry, is_in_range=False)]
    _require_shape(context, entry, extents)
    mask = entry if entry.rank else views.reshape(context, entry, (1,))
    _, positions = masks.selected_by(context, mask)
    return [_Positions(each, is_in_range=True) for each in positions]
