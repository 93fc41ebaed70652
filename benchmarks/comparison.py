"""Does a replacement do what the original does, in its results and to its arguments?

Structure, shapes and dtypes must be the same, except that a Python scalar and a NumPy scalar of one dtype
count as the same. Integers, truth values, infinities and NaNs must be equal. Two finite floats agree if they
differ by no more than the sum of three allowances:

- eps^(2/3) times the original's value, which is 4e-11 in binary64 and 2e-5 in binary32;
- 64 eps times the largest value in the same array, for elements that cancel;
- 16 times the furthest that the original's own array moves when its inputs move by a few ULPs.
"""

import copy
import warnings

import numpy as np

AGREEING_SHARE_OF_DIGITS = 2 / 3
EPSILONS_OF_THE_LARGEST = 64
MULTIPLES_OF_THE_NOISE = 16
NUDGED_RUNS = 6
NUDGE_IN_EPSILONS = 4
NUMBERS = (bool, int, float, complex, np.number, np.bool_, np.ndarray)


def is_floating(value):
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "fc"
    return isinstance(value, float | complex | np.inexact)


def leaves(value, path=""):
    """Yield the path and value of all that is inside nested tuples, lists and dictionaries."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}[{key!r}]")
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def map_leaves(function, value):
    """Rebuild nested tuples, lists and dictionaries with `function` applied to all that is inside."""
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_leaves(function, item) for item in value)
    return function(value)


def scaled(value, factors):
    """Multiply a float or a float array by `factors(shape, eps)`, and keep its type and layout."""
    if not is_floating(value):
        return value
    array = np.asarray(value)
    factor = factors(array.shape, np.finfo(array.dtype).eps)
    if not isinstance(value, np.ndarray):
        return type(value)(value * float(factor))
    result = value.copy(order="K")
    result *= factor
    return result


def outcome(function, args, kwargs):
    """Call the function on a copy of the arguments. Return its result and what became of the arguments."""
    args, kwargs = copy.deepcopy((args, kwargs))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = function(*args, **kwargs)
    return {"result": result, "args": args, "kwargs": kwargs}


def structure(value):
    """Describe all about a value but its numbers."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {structure(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple | list):
        return f"{type(value).__name__}({', '.join(map(structure, value))})"
    if isinstance(value, np.ndarray):
        return f"{type(value).__name__} of {value.dtype} {value.shape}"
    if isinstance(value, NUMBERS):
        return str(np.asarray(value).dtype)
    if value is None or isinstance(value, str):
        return repr(value)
    return type(value).__name__


def numbers_of(value):
    """Return each number or numeric array in a value as an array, by its path."""
    numeric = {}
    for path, leaf in leaves(value):
        if isinstance(leaf, NUMBERS) or hasattr(leaf, "to_numpy"):
            array = np.asarray(leaf)
            if array.dtype.kind in "biufc":
                numeric[path] = array
    return numeric


def largest_finite(array):
    return np.abs(array[np.isfinite(array)]).max(initial=0.0)


def rounding_noise(original, args, kwargs, expected):
    """Return how far each of the original's float results moves when its inputs move by a few ULPs."""
    rng = np.random.default_rng(0)

    def nudge(shape, eps):
        return 1 + eps * rng.integers(-NUDGE_IN_EPSILONS, NUDGE_IN_EPSILONS, shape, endpoint=True)

    noise = dict.fromkeys(expected, 0.0)
    for _ in range(NUDGED_RUNS):
        nudged = map_leaves(lambda leaf: scaled(leaf, nudge), (args, kwargs))
        try:
            moved = numbers_of(outcome(original, *nudged))
        except Exception:
            # The nudge has left the function's domain.
            continue
        for path, array in expected.items():
            if is_floating(array) and path in moved and moved[path].shape == array.shape:
                noise[path] = max(noise[path], largest_finite(moved[path] - array))
    return noise


def disagreeing(got, expected, noise):
    """Return a mask of the elements that differ by more than rounding."""
    if not is_floating(expected):
        return got != expected
    eps = float(np.finfo(expected.dtype).eps)
    allowed = eps**AGREEING_SHARE_OF_DIGITS * np.abs(expected)
    allowed = allowed + EPSILONS_OF_THE_LARGEST * eps * largest_finite(expected)
    allowed = allowed + MULTIPLES_OF_THE_NOISE * noise
    close = np.isfinite(expected) & (np.abs(got - expected) <= allowed)
    return ~(close | (got == expected) | (np.isnan(got) & np.isnan(expected)))


@np.errstate(all="ignore")
def difference(original, replacement, args, kwargs):
    """Say how the two functions differ on this call, or return None if they do not."""
    expected_outcome = outcome(original, args, kwargs)
    got_outcome = outcome(replacement, args, kwargs)
    for part, value in expected_outcome.items():
        if structure(got_outcome[part]) != structure(value):
            return f"{part} is {structure(got_outcome[part])}, and the original's is {structure(value)}"

    expected = numbers_of(expected_outcome)
    got = numbers_of(got_outcome)
    if not any(disagreeing(got[path], expected[path], noise=0.0).any() for path in expected):
        return None

    noise = rounding_noise(original, args, kwargs, expected)
    for path, array in expected.items():
        wrong = disagreeing(got[path], array, noise[path])
        if wrong.any():
            return (
                f"{wrong.sum()} of {wrong.size} numbers differ in {path}: "
                f"the first is {got[path][wrong][0]}, and the original's is {array[wrong][0]}"
            )
    return None
