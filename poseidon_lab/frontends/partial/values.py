"""The values that depend on a run-time number. Every other value is the Python object itself, and is *fixed*.

A real number is a `Scalar`, as in the other Python front end. Tuples, lists, dicts and instances are real Python
objects too, and may hold run-time values.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NoReturn, TypeAlias

import numpy as np

from poseidon_lab.frontends.partial.sizes import Index, Shape, Size
from poseidon_lab.frontends.python.values import Kind, Scalar
from poseidon_lab.ir.values import Location, Operand

DType: TypeAlias = np.dtype[Any]
# A site is a place in the code together with the calls that lead to it. It is the same in every pass.
Site: TypeAlias = Hashable


class RunTime:
    """The base of the classes of run-time values, except for `Scalar`."""


@dataclass(frozen=True, eq=False)
class Complex(RunTime):
    """A complex number. It is one of NumPy's scalars if its parts are."""

    real: Scalar
    imag: Scalar


Number: TypeAlias = Scalar | Complex


@dataclass(frozen=True)
class Flat:
    """A position in a buffer that counts elements in row-major order, as a reshaped view does."""

    offset: Size


class Order(Enum):
    """What is known of the order in which NumPy would hold a buffer's elements."""

    ROW_MAJOR = auto()
    # It is row-major if all the arguments are.
    AS_ARGUMENTS = auto()
    UNKNOWN = auto()


@dataclass(eq=False)
class Buffer:
    """The elements that an array and its views share: in memory, or as a formula that computes one on demand."""

    shape: Shape
    dtype: DType
    pointer: Operand | None = None
    formula: Callable[[Index], Number] | None = None
    # These are the buffers that the formula reads, and this is roughly what one element costs, in additions.
    sources: tuple["Buffer", ...] = ()
    cost: int = 0
    site: Site = None
    name: str = ""
    location: Location | None = None
    flags: frozenset[str] = frozenset()
    # Times are readings of `PassContext.clock`.
    made_at: int = 0
    written_at: int = 0
    # These say where the formula has been evaluated, so that a second use is noticed.
    uses: set[Hashable] = field(default_factory=set)
    # A list holds Python's numbers, unless this says otherwise.
    holds_numpy_scalars: bool = False
    # This is the name of the input that it is.
    argument: str = ""
    # This is the fixed array that it stands for, and that array's elements at the time.
    original: np.ndarray[Any, Any] | None = None
    contents: np.ndarray[Any, Any] | None = None
    # These buffers may be the same memory in Python, though not in the kernel. Each comes with the time since when.
    possible_aliases: dict["Buffer", int] = field(default_factory=dict)
    # These were copied into it where paths meet, so that it stands for one of them.
    merged_from: set["Buffer"] = field(default_factory=set)
    # These are the fixed arrays that it may be in Python, and which still have a name.
    copied_from: list[np.ndarray[Any, Any]] = field(default_factory=list)
    # This is true once a possible alias has been written, so that the elements are no longer known.
    is_in_doubt: bool = False
    doubted_at: Location | None = None
    order: Order = Order.ROW_MAJOR
    # These sites have given a view where NumPy may give a copy. Each has whether the viewed array is contiguous.
    assumed_views: dict[Site, bool] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Array(RunTime):
    """An ndarray: a view of a buffer. `locate` maps an index to one of the buffer, and is None for the whole."""

    buffer: Buffer
    shape: Shape
    locate: Callable[[Index], Index | Flat] | None = None
    # This is "real" or "imag" for that part of complex elements.
    part: str = ""
    is_contiguous: bool = True
    is_writable: bool = True
    # A list of numbers whose length is not fixed is held as an array.
    is_list: bool = False

    @property
    def dtype(self) -> DType:
        return np.finfo(self.buffer.dtype).dtype if self.part else self.buffer.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)


class Stored(RunTime):
    """The base of the values that keep their items in an array, such as a list that grows in a loop."""

    def as_array(self) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class IndexedSequence(RunTime):
    """A range, or a `zip`, `enumerate` or `reversed` of arrays, whose items can be had by a run-time position."""

    length: Size
    item: Callable[[Size], Any]
    type: type


@dataclass(frozen=True, eq=False)
class ItemIterator(RunTime):
    """An iterator whose items may be run-time values, and which therefore must not reach compiled code."""

    items: Iterator[Any]


@dataclass(frozen=True, eq=False)
class Method(RunTime):
    """A function with its first argument, which is a run-time value."""

    function: Any
    receiver: Any


@dataclass(frozen=True, eq=False)
class MaybeBound(RunTime):
    """A variable that only some paths have assigned."""

    value: Any
    is_bound: Operand


@dataclass(frozen=True, eq=False)
class Deferred(RunTime):
    """A variable that differs between paths, and was not merged since it may never be read. Reading it calls this."""

    on_read: Callable[[], NoReturn]


class _Marker(RunTime):
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


# This is what an expression gives after an obstacle, so that the pass can go on and find the other obstacles.
UNKNOWN = _Marker("UNKNOWN")
UNBOUND = _Marker("UNBOUND")
# A message that quotes a run-time value has this text in the value's place.
RUN_TIME_TEXT = "<a run-time value>"
TEXT_IS_ONLY_FOR_MESSAGES = "text that is made from a run-time number can only be used in a message"

_PYTHON_TYPES: dict[Kind, type] = {Kind.BOOL: bool, Kind.INT: int, Kind.WHOLE: int, Kind.WEAK: float}


def is_run_time_text(value: Any) -> bool:
    return isinstance(value, str) and RUN_TIME_TEXT in value


def is_numpy(number: Number) -> bool:
    """Whether it is one of NumPy's scalars, and not one of Python's numbers."""
    scalar = number.real if isinstance(number, Complex) else number
    return bool(scalar.dtype) or scalar.kind > Kind.WEAK


def dtype_of(value: Number | Array) -> DType:
    """Return the dtype that `np.asarray` would give the value."""
    if isinstance(value, Array):
        return value.dtype
    if isinstance(value, Complex):
        return np.result_type(dtype_of(value.real), np.complex64)
    if value.kind is Kind.WHOLE:
        return np.dtype(np.int64)
    return np.dtype(value.dtype or value.kind.dtype)


def type_of(value: Any) -> type:
    """Return the type that the user's code sees."""
    if isinstance(value, Array):
        return list if value.is_list else np.ndarray
    if isinstance(value, Scalar | Complex):
        if is_numpy(value):
            return dtype_of(value).type
        return complex if isinstance(value, Complex) else _PYTHON_TYPES[value.kind]
    if isinstance(value, Stored):
        return list
    if isinstance(value, IndexedSequence):
        return value.type
    if isinstance(value, ItemIterator):
        return type(value.items)
    return type(value)


def stand_in(value: Any) -> Any:
    """Return a fixed value of the same type, dtype and rank, for questions that depend on nothing else."""
    if isinstance(value, Stored):
        value = value.as_array()
    if isinstance(value, Array):
        ones = np.ones((1,) * value.rank, value.dtype)
        return ones.tolist() if value.is_list else ones
    if isinstance(value, Scalar | Complex):
        return type_of(value)(1)
    if type(value) in (tuple, list):
        return type(value)(map(stand_in, value))
    return value


def describe(value: Any) -> str:
    """Return what a message calls the value."""
    if isinstance(value, Array) and not value.is_list:
        return f"an array of {value.dtype}"
    if value is None:
        return "None"
    name = type_of(value).__name__
    return f"an {name}" if name[0] in "aeiou" else f"a {name}"
