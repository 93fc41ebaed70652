"""pandas objects as arguments: they are aligned by their labels, and then become NumPy arrays.

An argument's last axes hold the elements of one point, and those before them count points. Axes of points are
aligned as pandas arithmetic aligns them. Axes of elements are aligned only where their labels are the same
apart from their order, since only the kernel knows which elements of two arrays meet.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.errors import LabError

_BY_POSITION = "To pair them by position, pass their .to_numpy()."


class _Axis(NamedTuple):
    """One axis of a pandas argument."""

    argument: str
    number: int
    labels: Any


def is_pandas(value: Any) -> bool:
    """Tell whether `value` is a Series or a DataFrame, without importing pandas."""
    pandas = sys.modules.get("pandas")
    # Another thread may be importing pandas, and then the module lacks these names.
    return isinstance(value, (getattr(pandas, "Series", ()), getattr(pandas, "DataFrame", ())))


def aligned(values: Mapping[str, Any], ranks: Mapping[str, int]) -> dict[str, Any]:
    """Replace the pandas objects among the arguments by arrays whose equal positions have equal labels.

    An array is masked where it has pd.NA, or lacks a label that another has. The last `ranks[name]` axes of a
    value hold the elements of one point.
    """
    tables = {name: value for name, value in values.items() if is_pandas(value)}
    if not tables:
        return dict(values)
    unlabelled = {name: value for name, value in values.items() if name not in tables}
    point_axes, element_axes = _classified_axes(tables, ranks)
    arrays = {name: as_array(table) for name, table in tables.items()}
    for depth, axes in point_axes.items():
        if _need_aligning(axes):
            _refuse_unlabelled(axes, _varying_at(depth, unlabelled, ranks))
            _align(arrays, axes)
    for axes in _grouped_by_labels(element_axes, ranks):
        if _need_aligning(axes):
            _refuse_unlabelled(axes, _with_element_axis(len(axes[0].labels), unlabelled, ranks))
            _align(arrays, axes)
    return {**values, **arrays}


def as_array(table: Any) -> Any:
    """Return the values of a Series or a DataFrame, masked where they are pd.NA. A float's NaN is a value."""
    if table.ndim == 1:
        return _series_values(table)
    if all(map(_is_plain_dtype, table.dtypes)):
        return table.to_numpy()
    return stacked_columns([_series_values(column) for _, column in table.items()])


def stacked_columns(columns: list[Any]) -> Any:
    """Stack columns into a matrix, which is masked if any of them is."""
    if any(map(np.ma.isMaskedArray, columns)):
        return np.ma.column_stack(columns)
    return np.column_stack(columns)


def _is_plain_dtype(dtype: Any) -> bool:
    """Tell whether this is one of NumPy's dtypes that cannot hold pd.NA."""
    return isinstance(dtype, np.dtype) and dtype.kind != "O"


def _series_values(series: Any) -> Any:
    """Return a Series as a NumPy array, which is masked if the Series is of a pandas or object dtype and has gaps."""
    if _is_plain_dtype(series.dtype):
        return series.to_numpy()
    missing = series.isna().to_numpy()
    present = np.asarray(series[~missing])
    if not missing.any():
        return present
    column = np.ma.masked_array(np.zeros(len(series), present.dtype), mask=True)
    column[~missing] = present
    return column


def _classified_axes(
    tables: Mapping[str, Any], ranks: Mapping[str, int]
) -> tuple[dict[int, list[_Axis]], list[_Axis]]:
    """Return the tables' axes of points, grouped by depth, and their axes of elements.

    An argument's last axis of points has depth 1. Axes of equal depth are broadcast against each other.
    """
    point_axes: dict[int, list[_Axis]] = {}
    element_axes: list[_Axis] = []
    for name, table in tables.items():
        for number, labels in enumerate(table.axes):
            axis = _Axis(name, number, labels)
            depth = table.ndim - ranks[name] - number
            if depth > 0:
                point_axes.setdefault(depth, []).append(axis)
            else:
                element_axes.append(axis)
    return point_axes, element_axes


def _varying_at(depth: int, values: Mapping[str, Any], ranks: Mapping[str, int]) -> list[str]:
    """Name the values that are not simply broadcast along the axis of points at this depth."""
    names = []
    for name, value in values.items():
        shape = _shape(value)
        from_end = ranks[name] + depth
        if len(shape) >= from_end and shape[-from_end] != 1:
            names.append(name)
    return names


def _with_element_axis(length: int, values: Mapping[str, Any], ranks: Mapping[str, int]) -> list[str]:
    """Name the values that have an axis of elements of this length."""
    names = []
    for name, value in values.items():
        rank = ranks[name]
        if rank and length in _shape(value)[-rank:]:
            names.append(name)
    return names


def _shape(value: Any) -> tuple[int, ...]:
    """Return the value's shape, or () for a ragged list."""
    try:
        return np.shape(value)
    except ValueError:  # A ragged list is refused later, under the argument's name.
        return ()


def _need_aligning(axes: Sequence[_Axis]) -> bool:
    """Tell whether the axes belong to several arguments, and differ in their labels or in their order."""
    first = axes[0]
    has_several_arguments = any(axis.argument != first.argument for axis in axes)
    return has_several_arguments and not all(axis.labels.equals(first.labels) for axis in axes)


def _grouped_by_labels(axes: Sequence[_Axis], ranks: Mapping[str, int]) -> list[list[_Axis]]:
    """Group the axes of elements that have the same labels, in any order.

    Raises a LabError if two axes of different groups look as if they were meant to be paired.
    """
    groups: list[list[_Axis]] = []
    for axis in axes:
        matching = next((group for group in groups if _same_labels(group[0].labels, axis.labels)), None)
        if matching:
            matching.append(axis)
            continue
        for group in groups:
            for earlier in group:
                _require_unrelated(earlier, axis, ranks)
        groups.append([axis])
    return groups


def _require_unrelated(first: _Axis, second: _Axis, ranks: Mapping[str, int]) -> None:
    """Raise a LabError if two axes of elements with different labels look as if they were meant to be paired.

    That is so for two arguments that are vectors of one length, or whose labels are shifted against each other.
    """
    if first.argument == second.argument:
        return
    are_vectors = ranks[first.argument] == ranks[second.argument] == 1
    are_equally_long = len(first.labels) == len(second.labels)
    if (are_vectors and are_equally_long) or _are_shifted(second.labels, first.labels):
        raise LabError(
            f"The elements of {first.argument} and {second.argument} have different labels. "
            f"Give them the same ones. {_BY_POSITION}"
        )


def _same_labels(a: Any, b: Any) -> bool:
    """Tell whether two indexes have the same labels, in any order."""
    return bool(a.equals(b) or (len(a) == len(b) and set(a) == set(b)))


def _are_shifted(a: Any, b: Any) -> bool:
    """Tell whether two indexes share a label, although neither is just the start of the other."""
    shorter = min(len(a), len(b))
    return not a[:shorter].equals(b[:shorter]) and not set(a).isdisjoint(b)


def _argument_names(axes: Sequence[_Axis]) -> str:
    return " and ".join(dict.fromkeys(axis.argument for axis in axes))


def _refuse_unlabelled(axes: Sequence[_Axis], unlabelled: Sequence[str]) -> None:
    """Raise a LabError if `unlabelled` is not empty.

    `unlabelled` names the arguments without labels that run along `axes`, and so cannot be reordered with them.
    """
    if unlabelled:
        raise LabError(
            f"{_argument_names(axes)} have different labels, and {unlabelled[0]} has none to align it by. "
            f"Give it an index too. {_BY_POSITION}"
        )


def _align(arrays: dict[str, Any], axes: Sequence[_Axis]) -> None:
    """Replace entries of `arrays` by copies that are aligned along these axes, or raise a LabError.

    As in pandas arithmetic, the new order is the outer join of the axes' labels.
    """
    names = _argument_names(axes)
    for axis in axes:
        if not axis.labels.is_unique:
            repeated = axis.labels[axis.labels.duplicated()].tolist()[0]
            raise LabError(
                f"{names} have different labels, and {axis.argument} has {repeated!r} more than once, "
                f"so they cannot be aligned. {_BY_POSITION}"
            )
    try:
        indexers = _outer_join([axis.labels for axis in axes])
    except (TypeError, ValueError, NotImplementedError) as error:
        raise LabError(f"The labels of {names} cannot be aligned: {error}. {_BY_POSITION}") from None
    for axis, indexer in zip(axes, indexers):
        arrays[axis.argument] = _reindexed(arrays[axis.argument], indexer, axis.number)


def _outer_join(indexes: Sequence[Any]) -> list[Any]:
    """Join the indexes, and return an indexer for each: the position in it of every joined label, or -1 if absent."""
    joined = indexes[0]
    indexers = [np.arange(len(joined))]
    for index in indexes[1:]:
        # As in pandas, an indexer of None stands for an order that is unchanged.
        left = right = None
        if not joined.equals(index):
            joined, left, right = joined.join(index, how="outer", return_indexers=True)
        if left is not None:
            # The appended last entry is what a position of -1 picks.
            indexers = [np.append(indexer, -1)[left] for indexer in indexers]
        indexers.append(np.arange(len(joined)) if right is None else right)
    return indexers


def _reindexed(array: Any, indexer: Any, axis: int) -> Any:
    """Take the entries at the indexer's positions along an axis, and mask those whose position is -1."""
    present = indexer >= 0
    if present.all():
        return array.take(indexer, axis)
    rows = array.swapaxes(0, axis)
    taken = np.ma.masked_array(np.zeros((len(indexer), *rows.shape[1:]), array.dtype), mask=True)
    taken[present] = rows[indexer[present]]
    return taken.swapaxes(0, axis)
