"""The text of the functions that a printed wrapper may call, by their names."""

import re


def by_name(text: str) -> dict[str, str]:
    """Split definitions that stand two blank lines apart, and key each by the name of its function."""
    definitions = text.strip().split("\n\n\n")
    return {re.findall(r"^def (\w+)", each, re.MULTILINE)[0]: each for each in definitions}


HELPERS = by_name('''
def _converted(name, value, dtype, casting):
    """Return an argument as an array of the dtype. Python's own numbers take any precision."""
    if isinstance(value, (np.ma.MaskedArray, np.matrix)):
        raise TypeError(f"{name} must be a plain array, not a {type(value).__name__}")
    if isinstance(value, (int, float, complex, list, tuple)):
        casting = "same_kind"
    given = np.asarray(value).dtype
    if not np.can_cast(given, dtype, casting):
        raise TypeError(f"{name} must hold {np.dtype(dtype)}, not {given}")
    return np.asarray(value, dtype)


def _as_number(name, value, dtype, casting):
    array = _converted(name, value, dtype, casting)
    if array.ndim:
        raise ValueError(f"{name} must be one number, not an array of shape {array.shape}")
    return array[()]


def _as_array(name, value, dtype, casting, ndim):
    """Return an argument as a C-contiguous array, which is a copy only if it must be."""
    array = _converted(name, value, dtype, casting)
    if array.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-dimensional, not of shape {array.shape}")
    return array if array.flags.c_contiguous else array.copy()


def _require_fixed(name, given, fixed):
    """Raise an error unless an argument has the value that is built into this code."""
    if type(given) is not type(fixed) or repr(given) != repr(fixed):
        raise ValueError(f"this code was made for {name}={fixed!r}, not {given!r}")


def _require_fixed_array(name, given, fixed):
    """Raise an error unless an argument has the elements that are built into this code."""
    array = np.asarray(given)
    if (array.dtype, array.shape, array.tobytes()) != (fixed.dtype, fixed.shape, fixed.tobytes()):
        raise ValueError(f"this code was made for {name}={fixed!r}, not {given!r}")


def _require_named(name, given, fixed):
    """Raise an error unless an argument is the function or the class that is built into this code."""
    if f"{getattr(given, '__module__', '')}.{getattr(given, '__qualname__', '')}" != fixed:
        raise ValueError(f"this code was made for {name}={fixed}, not {given!r}")


def _require_type(name, given, type_name):
    if type(given).__name__ != type_name:
        raise TypeError(f"{name} must be a {type_name}, not a {type(given).__name__}")


def _require_writable(name, value, *others):
    """Raise an error unless an argument can be updated in place, without a change to the others."""
    if isinstance(value, list):
        return
    if not isinstance(value, np.ndarray) or not value.flags.writeable:
        raise ValueError(f"{name} is updated in place, so it must be a writable array")
    if any(isinstance(other, np.ndarray) and np.shares_memory(value, other) for other in others):
        raise ValueError(f"{name} is updated in place, so it must not overlap another argument")


def _write_back(value, array):
    """Copy an updated array into the argument that it was made from, unless it is that argument."""
    if not isinstance(value, list):
        if array is not value:
            value[...] = array
    elif array.ndim == 1:
        value[:] = array.tolist()
    else:
        for row, updated in zip(value, array):
            _write_back(row, updated)


def _as_complex(real, imag, dtype):
    """Join the parts exactly. In real + 1j * imag, an infinite part would spoil the other."""
    joined = np.empty(np.shape(real), dtype)
    joined.real = real
    joined.imag = imag
    return joined[()]


def _as_python(value):
    return value if value.ndim else value.item()


def _quotient(dividend, divisor):
    """Divide for an array's extent. The kernel itself reports a divisor of 0."""
    return dividend // divisor if divisor else 0
''')
