"""pandas objects as arguments: aligned by their labels, and then as NumPy arrays."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.errors import LabError

_BY_POSITION = "To pair them by position, pass their .to_numpy()."


class _Axis(NamedTuple):
    name: str
    number: int
    labels: Any


def is_pandas(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return isinstance(value, (getattr(pandas, "Series", ()), getattr(pandas, "DataFrame", ())))


def aligned(values: Mapping[str, Any], ranks: Mapping[str, int]) -> dict[str, Any]:
    """pandas objects become arrays, which are masked where they have pd.NA or lack a label that another has.

    The last `ranks[name]` axes of a value hold the elements of one point. Those before them are points.
    """
    tables = {name: value for name, value in values.items() if is_pandas(value)}
    if not tables:
        return dict(values)
    others = {name: value for name, value in values.items() if name not in tables}
    # By how far from the last axis of points they are, since those broadcast with each other.
    point_axes: dict[int, list[_Axis]] = {}
    element_axes: list[_Axis] = []
    for name, table in tables.items():
        for number, labels in enumerate(table.axes):
            depth = table.ndim - ranks[name] - number
            group = point_axes.setdefault(depth, []) if depth > 0 else element_axes
            group.append(_Axis(name, number, labels))
    arrays = {name: as_array(table) for name, table in tables.items()}
    for depth, axes in point_axes.items():
        if _differ(axes):
            varying = [name for name, value in others.items() if _extent(value, ranks[name] + depth) != 1]
            _align(arrays, axes, varying)
    for axes in _related(element_axes, ranks):
        if _differ(axes):
            length = len(axes[0].labels)
            alike = [n for n, value in others.items() if ranks[n] and length in _shape(value)[-ranks[n] :]]
            _align(arrays, axes, alike)
    return {**values, **arrays}


def as_array(table: Any) -> Any:
    """The values of a Series or a DataFrame, masked where they are pd.NA. NaN in a float column is a value."""
    if table.ndim == 1:
        return _column(table)
    if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in table.dtypes):
        return table.to_numpy()
    return side_by_side([_column(column) for _, column in table.items()])


def side_by_side(columns: list[Any]) -> Any:
    if any(map(np.ma.isMaskedArray, columns)):
        return np.ma.column_stack(columns)
    return np.column_stack(columns)


def _column(series: Any) -> Any:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return series.to_numpy()
    missing = series.isna().to_numpy()
    present = np.asarray(series[~missing])
    if not missing.any():
        return present
    column = np.ma.masked_array(np.zeros(len(series), present.dtype), mask=True)
    column[~missing] = present
    return column


def _shape(value: Any) -> tuple[int, ...]:
    try:
        return np.shape(value)
    except ValueError:  # A ragged list is refused later, under the argument's name.
        return ()


def _extent(value: Any, from_end: int) -> int:
    shape = _shape(value)
    return shape[-from_end] if len(shape) >= from_end else 1


def _differ(axes: list[_Axis]) -> bool:
    has_several_arguments = any(axis.name != axes[0].name for axis in axes)
    return has_several_arguments and not all(axis.labels.equals(axes[0].labels) for axis in axes)


def _related(axes: list[_Axis], ranks: Mapping[str, int]) -> list[list[_Axis]]:
    """Groups of axes that have the same labels, in any order.

    Only the kernel knows which elements of two arrays meet, so other axes are either unrelated or refused.
    """
    groups: list[list[_Axis]] = []
    for axis in axes:
        own = next((group for group in groups if _same_labels(group[0].labels, axis.labels)), None)
        if own:
            own.append(axis)
            continue
        for other in (other for group in groups for other in group if other.name != axis.name):
            are_vectors = ranks[axis.name] == ranks[other.name] == 1
            if (are_vectors and len(axis.labels) == len(other.labels)) or _shifted(axis.labels, other.labels):
                raise LabError(
                    f"The elements of {other.name} and {axis.name} have different labels. "
                    f"Give them the same ones. {_BY_POSITION}"
                )
        groups.append([axis])
    return groups


def _same_labels(a: Any, b: Any) -> bool:
    return bool(a.equals(b) or (len(a) == len(b) and set(a) == set(b)))


def _shifted(a: Any, b: Any) -> bool:
    """Whether they share a label, and neither is just the start of the other."""
    shorter = min(len(a), len(b))
    return not a[:shorter].equals(b[:shorter]) and not set(a).isdisjoint(b)


def _align(arrays: dict[str, Any], axes: list[_Axis], unlabelled: list[str]) -> None:
    """Puts `axes` in the order that pandas arithmetic gives: that of the outer join of their labels."""
    names = " and ".join(dict.fromkeys(axis.name for axis in axes))
    if unlabelled:
        raise LabError(
            f"{names} have different labels, and {unlabelled[0]} has none to align it by. "
            f"Give it an index too. {_BY_POSITION}"
        )
    for axis in axes:
        if not axis.labels.is_unique:
            repeated = axis.labels[axis.labels.duplicated()].tolist()[0]
            raise LabError(
                f"{names} have different labels, and {axis.name} has {repeated!r} more than once, "
                f"so they cannot be aligned. {_BY_POSITION}"
            )
    try:
        positions = _joined([axis.labels for axis in axes])
    except (TypeError, ValueError, NotImplementedError) as error:
        raise LabError(f"The labels of {names} cannot be aligned: {error}. {_BY_POSITION}") from None
    for axis, own in zip(axes, positions):
        arrays[axis.name] = _taken(arrays[axis.name], own, axis.number)


def _joined(indexes: list[Any]) -> list[Any]:
    """For each index, the position in it of each joined label, or -1."""
    joined = indexes[0]
    positions = [np.arange(len(joined))]
    for index in indexes[1:]:
        left = right = None
        if not joined.equals(index):
            joined, left, right = joined.join(index, how="outer", return_indexers=True)
        if left is not None:
            # The added last entry is what a position of -1 picks.
            positions = [np.append(own, -1)[left] for own in positions]
        positions.append(np.arange(len(joined)) if right is None else right)
    return positions


def _taken(array: Any, positions: Any, axis: int) -> Any:
    if (positions >= 0).all():
        return array.take(positions, axis)
    rows = array.swapaxes(0, axis)
    taken = np.ma.masked_array(np.zeros((len(positions), *rows.shape[1:]), array.dtype), mask=True)
    taken[positions >= 0] = rows[positions[positions >= 0]]
    return taken.swapaxes(0, axis)
