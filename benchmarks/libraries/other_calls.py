"""Calls near a documented one: with other values, and with longer arrays."""

import numpy as np

from ..comparison import is_floating, map_leaves, scaled

# In one call for each entry, every float is multiplied by a random factor of its own, within this ratio of 1.
PERTURBATIONS = (1.001, 1.1, 2.0)
ADDED_ELEMENTS = 5
MOST_GROWN_CALLS = 3


def perturbed_calls(args, kwargs):
    rng = np.random.default_rng(0)
    for ratio in PERTURBATIONS:

        def factors(shape, _, ratio=ratio):
            return ratio ** rng.uniform(-1.0, 1.0, shape)

        yield map_leaves(lambda leaf: scaled(leaf, factors), (args, kwargs))


def as_numeric_array(argument):
    """Return an array, or a rectangular list of numbers, as an array. For all else, return None."""
    if type(argument) not in (np.ndarray, list):
        return None
    try:
        array = np.asarray(argument)
    except ValueError:
        return None
    if array.size == 0 or array.dtype.kind not in "biufc":
        return None
    return array


def stretched(array, axis):
    """Lengthen an axis by interpolation, which keeps the values in their range and in their order."""
    extent = array.shape[axis]
    positions = np.linspace(0, extent - 1, extent + ADDED_ELEMENTS)
    if not is_floating(array):
        return array.take(np.rint(positions).astype(int), axis)
    longer = np.apply_along_axis(lambda line: np.interp(positions, np.arange(extent), line), axis, array)
    return np.ascontiguousarray(longer, dtype=array.dtype)


def grown(argument, extent):
    """Lengthen every axis of the argument that has this extent."""
    array = as_numeric_array(argument)
    if array is None or extent not in array.shape:
        return argument
    for axis in range(array.ndim):
        if array.shape[axis] == extent:
            array = stretched(array, axis)
    return array.tolist() if isinstance(argument, list) else array


def grown_calls(args, kwargs):
    """Yield a call for each of the largest extents among the arguments, with all such axes made longer."""
    arrays = [as_numeric_array(argument) for argument in (*args, *kwargs.values())]
    extents = {extent for array in arrays if array is not None for extent in array.shape}
    for extent in sorted(extents, reverse=True)[:MOST_GROWN_CALLS]:
        grown_args = tuple(grown(argument, extent) for argument in args)
        grown_kwargs = {name: grown(argument, extent) for name, argument in kwargs.items()}
        yield grown_args, grown_kwargs
