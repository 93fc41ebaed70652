"""Checks and converts the arguments of a call, and builds its results."""

import collections
import importlib
import reprlib
import types
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from . import _binding

if _binding.DIGEST != "the digest":
    raise ImportError(
        f"The compiled code of {__package__} was built from an earlier package in its folder. Run pip install again."
    )

Shape = tuple[int, ...]

_INTEGER_RANGE = range(-(2**63), 2**63)
_NUMBER_TYPES: dict[type, str] = {float: "float", int: "int", complex: "complex"}
_NUMBER_TYPES |= {np.dtype(code).type: f"np.{np.dtype(code).name}" for code in "bBhHiIlLqQfdFD"}


class Default:
    """Stands in a signature for a default that cannot be written out, and that the compiled code has built in."""

    def __repr__(self) -> str:
        return "<the original's default>"


DEFAULT = Default()


def refuse(reason: str) -> NoReturn:
    raise _binding.UnsupportedCall(f"{_binding.FUNCTION} cannot serve this call: {reason}.") from None


def describe(value: Any) -> str:
    if value is DEFAULT:
        return "left at its default"
    if type(value) is np.ndarray:
        return f"a {value.ndim}-d array of {value.dtype}"
    return f"of type {_NUMBER_TYPES.get(type(value), type(value).__name__)}"


def require_number(name: str, value: Any, *kinds: str) -> None:
    kind = _NUMBER_TYPES.get(type(value))
    if kind not in kinds:
        refuse(f"{name} is {describe(value)}, not {' or '.join(kinds)}")
    if kind in ("int", "np.uint64") and int(value) not in _INTEGER_RANGE:
        refuse(f"{name} does not fit a signed integer of 64 bits")


def require_array(name: str, value: Any, dtype: type, rank: int) -> None:
    if type(value) is not np.ndarray or value.dtype != dtype or value.ndim != rank:
        refuse(f"{name} is {describe(value)}, not a {rank}-d array of {np.dtype(dtype)}")
    if dtype is np.uint64 and (value.astype(np.int64) < 0).any():
        refuse(f"{name} reaches 2**63")


def list_as_array(name: str, value: Any, dtype: type, rank: int) -> Any:
    """Return a rectangular list of floats, or one of integers, as an array."""
    if type(value) is list:
        entries = np.array(value, object)
        kinds = {float, np.float64} if dtype is np.float64 else {int}
        if entries.ndim == rank and set(map(type, entries.flat)) <= kinds:
            try:
                return entries.astype(dtype)
            except OverflowError:
                refuse(f"{name} does not fit signed integers of 64 bits")
    refuse(f"{name} is {describe(value)}, and must be a {rank}-d list of {np.dtype(dtype)}")


def as_array(name: str, value: Any, dtype: type, rank: int | None, *, is_written: bool = False) -> Any:
    """Return any numbers that mean the same in this dtype as an array. A rank of None stands for any."""
    is_python = type(value) in (bool, int, float, list, tuple)
    if not is_python and type(value) is not np.ndarray and not isinstance(value, np.generic):
        refuse(f"{name} is {describe(value)}, and neither a number nor an array")
    try:
        array = np.asarray(value)
    except ValueError:
        refuse(f"{name} is not rectangular")
    if is_written:
        fits = array.dtype == dtype and type(value) is not tuple
    else:
        is_weak_float = is_python and array.dtype.kind == "f" and np.dtype(dtype).kind == "f"
        fits = array.dtype == dtype or is_weak_float or np.can_cast(array.dtype, np.int64)
    if not fits or rank not in (None, array.ndim):
        explored = f"{np.dtype(dtype)} with {rank} axes" if rank else np.dtype(dtype)
        refuse(f"{name} is {describe(value)}, and was explored as {explored}")
    return array


def require_same(name: str, value: Any, fixed: Any) -> None:
    if value is not fixed and not _is_same(value, fixed):
        refuse(f"{name} is {reprlib.repr(value)}, and the code was made for {reprlib.repr(fixed)}")


def _is_same(value: Any, fixed: Any) -> bool:
    """Unlike ==, this tells 1 from 1.0 and 0.0 from -0.0."""
    kind = type(fixed)
    if type(value) is not kind:
        return False
    if isinstance(fixed, np.ndarray | np.generic):
        return (value.dtype, value.shape, value.tobytes()) == (fixed.dtype, fixed.shape, fixed.tobytes())
    if kind in (float, complex):
        return repr(value) == repr(fixed)
    if kind is dict:
        return _is_same(list(value.items()), list(fixed.items()))
    if kind in (tuple, list):
        return len(value) == len(fixed) and all(map(_is_same, value, fixed))
    return (value == fixed) is True


def require_identical(name: str, value: Any, other_name: str, other: Any) -> None:
    if value is not other:
        refuse(f"{name} is not the same object as {other_name}")


def require_separate(*holders: Any) -> None:
    if len(set(map(id, holders))) < len(holders):
        refuse("one object is in two places where the example had two objects")


def require_contiguous(name: str, array: Any) -> None:
    if not array.flags.c_contiguous:
        refuse(f"{name} is not C-contiguous")


def require_writable(name: str, array: Any, others: dict[str, Any]) -> None:
    if not array.flags.writeable:
        refuse(f"{name} is read-only")
    require_apart(name, array, others)


def require_apart(name: str, array: Any, others: dict[str, Any]) -> None:
    for other_name, other in others.items():
        owns_memory = array.base is None and other.base is None
        if array is other or (not owns_memory and np.shares_memory(array, other)):
            refuse(f"{name} is written, and overlaps {other_name}")


def _require_kind(name: str, value: Any, kind: str) -> None:
    if type(value).__name__ != kind:
        refuse(f"{name} is {describe(value)}, not of type {kind}")


def items(name: str, value: Any, kind: str, count: int, fields: tuple[str, ...] = ()) -> Sequence[Any]:
    """Return the items of a tuple, a named tuple or a list. A class is known by its name."""
    _require_kind(name, value, kind)
    if fields and getattr(value, "_fields", ()) != fields:
        refuse(f"{name} does not have the fields {fields}")
    if len(value) != count:
        refuse(f"{name} has {len(value)} items, not {count}")
    return value


def values(name: str, value: Any, kind: str, keys: list[Any], added: Sequence[Any] = ()) -> list[Any]:
    """Return the values of a dict, whose keys must come in this order. An earlier call may have `added` some."""
    _require_kind(name, value, kind)
    if list(value) not in (keys, [*keys, *added]):
        refuse(f"{name} has the keys {reprlib.repr(list(value))}, not {reprlib.repr(keys)}")
    return list(value.values())[: len(keys)]


def parts(name: str, value: Any, kind: str, keys: list[str]) -> list[Any]:
    """Return what a bound method or a `functools.partial` holds."""
    _require_kind(name, value, kind)
    return [getattr(value, key) for key in keys]


def keywords(given: dict[str, Any], keys: list[str]) -> list[Any]:
    if given.keys() != set(keys):
        refuse(f"the further keywords are {list(given)}, not {keys}")
    return [given[key] for key in keys]


def attributes(
    name: str, value: Any, kind: str, keys: list[str], used: frozenset[str] | None, added: Sequence[str] = ()
) -> list[Any]:
    """Return these attributes of an object.

    It must have no other that is `used`, where None stands for any, but those that an earlier call has `added`.
    """
    _require_kind(name, value, kind)
    found = getattr(value, "__dict__", {})
    if hasattr(value, "__slots__"):
        members = [member for base in type(value).__mro__ for member in vars(base).items()]
        slots = [key for key, member in members if isinstance(member, types.MemberDescriptorType)]
        found = found | {key: getattr(value, key) for key in slots if hasattr(value, key)}
    if not all(key in found for key in added):
        added = ()
    for key in found if used is None else used.intersection(found):
        if key not in keys and key not in added and not _is_this_function(found[key]):
            refuse(f"{name} has the attribute {key}, which the example did not have")
    try:
        return [found[key] for key in keys]
    except KeyError as missing:
        refuse(f"{name} lacks the attribute {missing}")


def _is_this_function(value: Any) -> bool:
    """Whether the value is the package's function, bound to an object as its method or by `functools.partial`."""
    return getattr(getattr(value, "func", value), "__module__", None) == __package__


def imported(module: str, name: str) -> Any:
    try:
        found = importlib.import_module(module)
        for part in filter(None, name.split(".")):
            found = getattr(found, part)
    except (ImportError, AttributeError):
        refuse(f"it needs {name} from the module {module}, which cannot be imported")
    return found


_named_tuples: dict[tuple[str, str], Any] = {}


def named_tuple(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """Return the class of a named tuple, or one with the same name and fields if it cannot be imported."""
    if (module, name) not in _named_tuples:
        try:
            kind = imported(module, name)
        except _binding.UnsupportedCall:
            kind = None
        if getattr(kind, "_fields", None) != fields:
            make: Any = collections.namedtuple
            kind = make(name.rpartition(".")[2], fields, rename=True)
        _named_tuples[module, name] = kind
    return _named_tuples[module, name]


def common_shape(columns: dict[str, Any]) -> Shape:
    """Return the one shape of the arrays that the kernel maps over. Those without axes are numbers."""
    shape: Shape = ()
    first = ""
    for name, column in columns.items():
        if not shape:
            shape = column.shape
            first = name
        elif column.shape not in (shape, ()):
            refuse(f"{name} has the shape {column.shape} and {first} {shape}, where the kernel takes one")
    return shape


def run_over(
    shape: Shape, must_be_finite: tuple[int, ...], valid: Sequence[Any], *operands: Any
) -> Sequence[Any]:
    """Run the kernel at each element.

    If there is none, it runs at one, for the checks and results of the numbers. That one is taken from `valid`, which
    has a value for each operand that the kernel's checks let pass.
    """
    if 0 not in shape:
        return _binding.run(shape, must_be_finite, *operands)
    point = [np.array([value]) if np.shape(each) == shape else each for value, each in zip(valid, operands)]
    return _binding.run((1,), must_be_finite, *point)


def column(shape: Shape, dtype: type, real: Any, imaginary: Any = None) -> Any:
    """Return a result of `run_over` as an array."""
    if real.shape != shape:
        return np.empty(shape, dtype)
    if imaginary is None:
        return in_dtype(real, dtype)
    array: Any = np.empty(shape, dtype)
    array.real = real
    array.imag = imaginary
    return array


def allocate(shape: Shape, dtype: type, *, zeros: bool = False) -> Any:
    shape = tuple([max(0, extent) for extent in shape])
    try:
        return np.zeros(shape, dtype) if zeros else np.empty(shape, dtype)
    except (MemoryError, ValueError):
        refuse(f"there is no room for a result of the shape {shape}")


def quotient(dividend: int, divisor: int) -> int:
    """Divide extents. With a divisor of 0, the kernel's own check stops the call."""
    return dividend // divisor if divisor else 0


def in_dtype(value: Any, dtype: type) -> Any:
    """Return an array of this dtype. By way of 64 bits, a narrow integer wraps round as it does in NumPy."""
    array = np.asarray(value)
    if array.dtype != dtype and issubclass(dtype, np.integer):
        array = array.astype(np.int64, copy=False)
    return array.astype(dtype, copy=False)


def float_like(number: Any, *arguments: Any) -> Any:
    """Return the number as an np.float64 if one of the arguments is such, and otherwise as a float."""
    return np.float64(number) if np.float64 in map(type, arguments) else float(number)


def as_parts(array: Any) -> Any:
    """Return a view of a complex array with a last axis for the real and the imaginary part."""
    return array[..., np.newaxis].view(array.real.dtype)


def as_complex(parts: Any) -> Any:
    return parts.view(np.promote_types(parts.dtype, np.complex64))[..., 0]


def leading_part(array: Any, *extents: float) -> Any:
    return array[tuple(slice(int(extent)) for extent in extents)].copy()


def write_back(target: Any, array: Any) -> None:
    """Put an array's elements into the list that it was made from. The inner lists stay the objects that they are."""
    if target is array:
        return
    if array.ndim == 1 and type(target) is list:
        target[:] = array.tolist()
    elif type(target) is list:
        for row, row_values in zip(target, array):
            write_back(row, row_values)
    else:
        target[...] = array


def put(holder: Any, key: Any, value: Any) -> None:
    """Set an item or an attribute, without running the holder's own code. In a list, the key may be its length."""
    if isinstance(holder, list):
        holder[key : key + 1] = [value]
    elif isinstance(holder, collections.OrderedDict):
        collections.OrderedDict.__setitem__(holder, key, value)
    elif isinstance(holder, dict):
        dict.__setitem__(holder, key, value)
    elif isinstance(slot := getattr(type(holder), key, None), types.MemberDescriptorType):
        slot.__set__(holder, value)
    else:
        vars(holder)[key] = value


def remove(holder: Any, key: Any) -> None:
    if isinstance(holder, list):
        del holder[key:]
    elif isinstance(holder, dict):
        del holder[key]
    else:
        object.__delattr__(holder, key)


def instance(kind: Any, entries: dict[Any, Any]) -> Any:
    """Make an object with these items or attributes, without running its initializer."""
    if issubclass(kind, tuple):
        made = tuple.__new__(kind, [entry for key, entry in entries.items() if isinstance(key, int)])
        entries = {key: entry for key, entry in entries.items() if isinstance(key, str)}
    else:
        bases: tuple[Any, ...] = (collections.OrderedDict, dict, types.SimpleNamespace, object)
        made = next(base for base in bases if issubclass(kind, base)).__new__(kind)
    for key, entry in entries.items():
        put(made, key, entry)
    return made
