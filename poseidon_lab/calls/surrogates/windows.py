"""Cuts windows out of a call: contiguous parts of its arrays, with the sizes that a shrinking gives.

Axes that lose equally many elements start at the same index, so that parallel arrays stay aligned. A square matrix
then gives blocks on its diagonal, which are symmetric or definite if it is. A window *off the diagonal* lifts that
rule within each array.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import TypeAlias

import numpy as np

from poseidon_lab.calls.surrogates.sizes import Shrinking, steers
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.points import Points

# Axes with the same key start at the same index. It has the elements that the axis loses, and a number that tells
# apart such axes of one array.
_Key: TypeAlias = tuple[int, int]

# Centres for windows are sought among this many elements of an array, and among all if that gives fewer than so many.
_TRIED_CENTRES = 4096
_FEWEST_CENTRES = 256


class Cutter:
    """Cuts the windows of one call."""

    def __init__(self, function: Function, call: Points, rng: np.random.Generator) -> None:
        self._function = function
        self._call = call
        self._rng = rng
        self._arrays = {p.name: call.arrays[p.name][0] for p in function.params if p.rank and not p.made}
        self._steering = {param.name for param in function.params if steers(function, param)}

    def at_the_start(self, sizes: Shrinking) -> Iterator[Points]:
        """Yield the forms of the window that begins with each array's first element."""
        return self._forms(sizes, dict.fromkeys(self._all_keys(sizes, False), 0), False)

    def at_the_end(self, sizes: Shrinking) -> Iterator[Points]:
        return self._forms(sizes, {key: key[0] for key in self._all_keys(sizes, False)}, False)

    def at_random(self, sizes: Shrinking, *, off_diagonal: bool = False) -> Iterator[Points]:
        """Yield the forms of a window round a place at which the data varies."""
        rng = self._rng
        starts = {key: int(rng.integers(key[0] + 1)) for key in self._all_keys(sizes, off_diagonal)}
        if self._centres:
            array, centres = self._centres[rng.integers(len(self._centres))]
            centre = np.unravel_index(rng.choice(centres), array.shape)
            for index, extent, key in zip(centre, array.shape, _keys(array, sizes, off_diagonal)):
                starts[key] = int(np.clip(index - rng.integers(sizes[extent]), 0, key[0]))
        return self._forms(sizes, starts, off_diagonal)

    @cached_property
    def _centres(self) -> list[tuple[Array, Array]]:
        """Each array that is not constant, with the flat indices of some elements that differ from the one before.

        In a field that is zero but for one spot, these are at that spot.
        """
        found = []
        for array in self._arrays.values():
            flat = array.reshape(-1)
            drawn = self._rng.integers(len(flat), size=_TRIED_CENTRES)
            centres = drawn[flat[drawn] != flat[drawn - 1]]
            if len(centres) < _FEWEST_CENTRES:
                centres = 1 + np.flatnonzero(flat[1:] != flat[:-1])
            if len(centres):
                found.append((array, centres))
        return found

    def _all_keys(self, sizes: Shrinking, off_diagonal: bool) -> list[_Key]:
        return sorted({key for array in self._arrays.values() for key in _keys(array, sizes, off_diagonal)})

    def _forms(self, sizes: Shrinking, starts: dict[_Key, int], off_diagonal: bool) -> Iterator[Points]:
        """Yield the window as it is cut, and then, in case the kernel stops there, with its indices made smaller."""
        cut = {}
        for name, array in self._arrays.items():
            keys = _keys(array, sizes, off_diagonal)
            slices = [slice(starts[key], starts[key] + sizes[n]) for key, n in zip(keys, array.shape)]
            cut[name] = array[tuple(slices)]
        yield self._point(cut, sizes)
        if indices := self._steering & cut.keys():
            reindexed = {name: _reindexed(cut[name], self._arrays[name], sizes) for name in indices}
            yield self._point(cut | reindexed, sizes)

    def _point(self, cut: dict[str, Array], sizes: Shrinking) -> Points:
        """Return the call with these arrays, with smaller counts, and with room for the arrays that it makes."""
        arrays: dict[str, Array] = {}
        for param in self._function.params:
            real = self._call.arrays[param.name]
            if param.made:
                shapes = {name: array.shape[1:] for name, array in arrays.items()}
                integers = {name: int(arrays[name][0]) for name in param.sizing_arguments}
                arrays[param.name] = np.zeros((1, *param.made_shape(shapes, integers)), real.dtype)
            elif param.rank:
                arrays[param.name] = np.ascontiguousarray(cut[param.name])[np.newaxis]
            elif param.name in self._steering:
                arrays[param.name] = np.array([sizes.get(int(real[0]), real[0])], real.dtype)
            else:
                arrays[param.name] = real
        return Points(1, arrays)


def _keys(array: Array, sizes: Shrinking, off_diagonal: bool) -> list[_Key]:
    losses = [extent - sizes[extent] for extent in array.shape]
    return [(loss, losses[:axis].count(loss) if off_diagonal else 0) for axis, loss in enumerate(losses)]


def _reindexed(window: Array, whole: Array, sizes: Shrinking) -> Array:
    """Return a window of an array of indices with values that fit the new sizes.

    The indices are taken to point into the shortest axis that they fit. Offsets, which rise up to a size itself, are
    spread over the new size. Any others wrap round, so that neighbours stay neighbours.
    """
    greatest = int(whole.max())
    are_offsets = whole.ndim == 1 and greatest in sizes and bool(np.all(whole[1:] >= whole[:-1]))
    if are_offsets:
        risen = window - window[0]
        return risen * sizes[greatest] // max(1, int(risen[-1]))
    fitting = [size for size in sizes if size > max(greatest, 0)]
    length = sizes.get(min(fitting, default=0))
    if not length:
        return window
    return np.where(window < 0, np.maximum(window, -length), window % length)
