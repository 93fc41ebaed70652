"""Compares a function's drop-in, with nothing explored, with the function itself."""

import copy
import dataclasses
import linecache
import warnings

import numpy as np

from poseidon_lab.calls import reading
from poseidon_lab.calls.call import Call
from poseidon_lab.study.calls import baseline_drop_in

# The baseline may add in another order than NumPy, and has another mathematical library.
_TOLERANCE_IN_EPSILONS = 256


def function_from(source, name):
    """Define a function from its text, in such a way that Python keeps that text."""
    path = f"<generated {hash(source)}>"
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    namespace = {"np": np}
    exec(compile(source, path, "exec"), namespace)
    return namespace[name]


def read(function, *args, **kwargs):
    return reading.read_calls(function, [Call(args, kwargs)])


def assert_same(got, expected, *, exact_types=True):
    """Without `exact_types`, a number need only have the same value, whether it is Python's or NumPy's."""
    is_number = isinstance(expected, int | float | complex | np.generic)
    if exact_types or not is_number:
        assert type(got) is type(expected)
    if is_number or isinstance(expected, np.ndarray):
        _assert_same_numbers(np.asarray(got), np.asarray(expected), has_dtype=exact_types or not is_number)
    elif isinstance(expected, tuple | list):
        assert len(got) == len(expected)
        for pair in zip(got, expected):
            assert_same(*pair, exact_types=exact_types)
    elif isinstance(expected, dict):
        assert list(got) == list(expected)
        assert_same(list(got.values()), list(expected.values()), exact_types=exact_types)
    elif dataclasses.is_dataclass(expected):
        assert_same(dataclasses.asdict(got), dataclasses.asdict(expected), exact_types=exact_types)
    elif hasattr(expected, "__dict__") and not callable(expected):
        assert_same(vars(got), vars(expected), exact_types=exact_types)
    elif not callable(expected):
        assert got == expected


def _assert_same_numbers(got, expected, *, has_dtype):
    assert got.shape == expected.shape
    assert got.dtype == expected.dtype or not has_dtype
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, expected)
        return
    tolerance = _TOLERANCE_IN_EPSILONS * np.finfo(expected.dtype).eps
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def _outcome(function, args, kwargs):
    """Return what a call on copies of the arguments returns or raises, and those copies afterwards."""
    args, kwargs = copy.deepcopy((args, kwargs))
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*args, **kwargs)
    except Exception as error:
        result = "raised", type(error).__name__, str(error)
    return result, args, kwargs


class Pair:
    """A function and the drop-in that one example call gives. Making it compares them on that call.

    `reference` takes the function's place in the comparison of the calls that the kernel serves.
    """

    def __init__(self, function, *args, exact_types=True, reference=None, **kwargs):
        self.function = function
        self.reference = reference or function
        self.exact_types = exact_types
        example_args, example_kwargs = copy.deepcopy((args, kwargs))
        with warnings.catch_warnings(action="ignore"):
            self.drop_in = baseline_drop_in(function, *example_args, **example_kwargs)
        self.has_served_example = self.compare(*args, **kwargs)

    def compare(self, *args, **kwargs):
        """Assert that the two have the same results and effects, and return whether the kernel served the call."""
        fallbacks = self.drop_in.fallbacks
        got = _outcome(self.drop_in, args, kwargs)
        has_served = self.drop_in.fallbacks == fallbacks
        expected = _outcome(self.reference if has_served else self.function, args, kwargs)
        assert_same(got, expected, exact_types=self.exact_types)
        if has_served:
            # Later calls of a kind go through its native entry, if it has one.
            for _ in range(2):
                assert_same(_outcome(self.drop_in, args, kwargs), got)
        return has_served

    def serves(self, *args, **kwargs):
        assert self.compare(*args, **kwargs), "the call was handed to the original"
        return self

    def hands_over(self, *args, **kwargs):
        assert not self.compare(*args, **kwargs), "the kernel served the call"
        return self


def served(function, *args, **kwargs):
    """Assert that the drop-in for this call does what the function does, without calling it."""
    pair = Pair(function, *args, **kwargs)
    assert pair.has_served_example, "the example was handed to the original"
    return pair
