"""The abstract values that Python expressions evaluate to while a function is being lowered."""

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeAlias

from poseidon_lab.ir.types import BOOL, F32, F64, I64, Type, round_to
from poseidon_lab.ir.values import Const, Operand, integer

# An abstract value is an instance of a class of this module, a tuple of abstract values, a function, or a
# constant that stands for itself: None, a string or a dict.
PyValue: TypeAlias = Any
# Besides the user's variables there are hidden ones, whose names are in angle brackets.
Variables: TypeAlias = dict[str, PyValue]
COLUMN_PREFIX = "<array "


class Kind(IntEnum):
    """Python's and NumPy's scalar types, in the order in which arithmetic promotes them."""

    BOOL = 0
    INT = 1
    # This is a Python int that may not fit 64 bits, such as math.floor(x). It is held as a float.
    WHOLE = 2
    # This is a Python float. It is weakly typed, as in NumPy 2: it yields to a binary32 operand.
    WEAK = 3
    SINGLE = 4
    DOUBLE = 5

    @property
    def type(self) -> Type:
        """The IR type that holds a number of this kind."""
        return _IR_TYPES[self]

    @property
    def is_held_as_integer(self) -> bool:
        """Whether the IR holds it as a truth value or a 64-bit integer."""
        return self <= Kind.INT

    @property
    def is_held_as_float(self) -> bool:
        """Whether the IR holds it as a float, as it does a WHOLE too."""
        return self > Kind.INT

    @property
    def is_integral(self) -> bool:
        """Whether the user's code sees a bool or an int, however the IR holds it."""
        return self <= Kind.WHOLE

    @property
    def is_float(self) -> bool:
        """Whether the user's code sees a float."""
        return self > Kind.WHOLE

    @property
    def dtype(self) -> str:
        """NumPy's name for the type that holds a number of this kind."""
        return self.type.dtype.name


_IR_TYPES = {
    Kind.BOOL: BOOL,
    Kind.INT: I64,
    Kind.WHOLE: F64,
    Kind.WEAK: F64,
    Kind.SINGLE: F32,
    Kind.DOUBLE: F64,
}
KIND_OF_ARGUMENT = {BOOL: Kind.BOOL, I64: Kind.INT, F32: Kind.SINGLE, F64: Kind.DOUBLE}


@dataclass(frozen=True)
class Scalar:
    """A number or a truth value."""

    operand: Operand
    kind: Kind
    # These are the arguments that, were they integers, would make this value an integer.
    origins: frozenset[str] = frozenset()
    # This is the argument that the value is, or is an element of.
    argument: str | None = None
    # This is NumPy's name for its type, where it is known to be one of NumPy's scalars and not one of Python's.
    dtype: str = ""
    # This is true for an array of no axes, such as np.asarray makes of a number.
    is_array: bool = False

    @property
    def constant(self) -> Any:
        """Its value if it is an integer or a truth value that is known at compile time, and otherwise None."""
        if isinstance(self.operand, Const) and self.kind.is_held_as_integer:
            return self.operand.value
        return None


def int_scalar(value: int | Operand) -> Scalar:
    operand = integer(value) if isinstance(value, int) else value
    return Scalar(operand, Kind.INT)


def float_scalar(value: float) -> Scalar:
    return Scalar(Const(value, F64), Kind.WEAK)


def bool_scalar(value: bool, dtype: str = "") -> Scalar:
    return Scalar(Const(value, BOOL), Kind.BOOL, dtype=dtype)


def merged_kind(values: Sequence[Scalar]) -> Kind:
    """Return the kind of a variable that may hold any of the values.

    Beside a binary32 number, a Python float is narrowed if it is a literal. One that was computed keeps its
    digits, and makes the variable binary64.
    """
    kind = max(value.kind for value in values)
    has_computed_float = any(
        value.kind is Kind.WEAK and not isinstance(value.operand, Const) for value in values
    )
    if kind is Kind.SINGLE and has_computed_float:
        return Kind.DOUBLE
    return kind


def merged_dtype(values: Sequence[Scalar], kind: Kind) -> str:
    """Return the dtype that all the values share if they are all of `kind`, and otherwise an empty string."""
    if values and all(value.dtype == values[0].dtype and value.kind is kind for value in values):
        return values[0].dtype
    return ""


@dataclass(frozen=True)
class Column:
    """A reference to a whole array, where the kernel's text has one number. See `columns`."""

    # Columns are numbered from 1, in the order in which a pass makes them.
    number: int
    kind: Kind
    # This is false if it is a plain number on some paths, as a sum is before its first term.
    is_always_array: bool
    # These are the numbers of the columns that it may be. Two columns may alias if they share a root.
    roots: frozenset[int]

    @property
    def key(self) -> str:
        """The name of the hidden variable that holds its element."""
        return f"{COLUMN_PREFIX}{self.number}>"


@dataclass(frozen=True)
class ItemType:
    """What all the numbers that are ever stored at some positions of a list have in common."""

    kind: Kind
    # This is true if one of them may not be exact in binary32.
    needs_double: bool
    dtype: str = ""

    @staticmethod
    def of(value: Scalar) -> "ItemType":
        """Return the type of a list's position at which only this number is stored."""
        operand = value.operand
        if isinstance(operand, Const) and value.kind < Kind.SINGLE:
            fits_single = round_to(float(operand.value), F32) == operand.value
        else:
            fits_single = value.kind in (Kind.BOOL, Kind.SINGLE)
        return ItemType(value.kind, needs_double=not fits_single, dtype=value.dtype)

    def joined(self, other: "ItemType | None") -> "ItemType":
        """Return the narrowest type that holds the numbers of both types without rounding. `other` may be missing."""
        if other is None:
            return self
        kind = max(self.kind, other.kind)
        needs_double = self.needs_double or other.needs_double
        if kind is Kind.SINGLE and needs_double:
            kind = Kind.DOUBLE
        dtype = self.dtype if self.dtype == other.dtype else ""
        return ItemType(kind, needs_double, dtype)


@dataclass(eq=False)
class ListType:
    """The types of all that is ever stored in a list in memory. Unlike an array's, its items may differ in type.

    The position None stands for any position that is not known until run time.
    """

    by_position: dict[int | None, ItemType] = field(default_factory=dict)
    overall: ItemType | None = None

    def at(self, position: int | None) -> ItemType:
        """Return the type of what a load from the position may give."""
        assert self.overall is not None
        if position is None or position not in self.by_position:
            return self.overall
        return self.by_position[position].joined(self.by_position.get(None))

    def widen(self, position: int | None, stored: ItemType) -> bool:
        """Widen the position's type and the overall type to hold `stored`, and return whether the former changed."""
        old = self.by_position.get(position)
        new = stored.joined(old)
        self.by_position[position] = new
        self.overall = new.joined(self.overall)
        return new != old

    @property
    def storage(self) -> Kind:
        """The kind of the list's memory, in which a truth value is an integer."""
        return max(self.at(None).kind, Kind.INT)


@dataclass(frozen=True)
class ArrayRef:
    """A row-major NumPy array, or a list in memory if it has a `list_type`. With no axes it is one element."""

    pointer: Operand
    kind: Kind
    shape: tuple[Operand, ...]
    # This counts elements from the pointer, and is how a row refers into its matrix.
    offset: Operand = field(default=integer(0))
    # This is the argument that it is, or is a part of.
    argument: str | None = None
    writable: bool = True
    list_type: ListType | None = None
    # This is the kind in memory, where each element is converted to `kind` as it is read.
    stored: Kind | None = None
    # This is NumPy's name for an element's type, where `kind` does not imply it.
    dtype: str = ""

    @property
    def kind_in_memory(self) -> Kind:
        return self.kind if self.stored is None else self.stored

    @property
    def has_constant_shape(self) -> bool:
        return all(isinstance(extent, Const) for extent in self.shape)


# This emits the store of a value at an index.
Setter: TypeAlias = Callable[[Operand, PyValue], None]


@dataclass(frozen=True)
class Stream:
    """A lazy sequence: a range, a slice, or an enumerate, zip or reversed of one."""

    length: Operand
    # This emits the code for the item at an index, which is not checked against the length.
    item: Callable[[Operand], PyValue]
    # Only a writable view of memory has this.
    put: Setter | None = field(default=None, kw_only=True)
    # These are the arrays and lists that a view of memory looks into.
    sources: tuple[ArrayRef, ...] = field(default=(), kw_only=True)

    @property
    def views_a_list(self) -> bool:
        return any(source.list_type for source in self.sources)


@dataclass(frozen=True)
class ListSlice(Stream):
    """A view that stands for the copy which slicing a list in memory makes. `site` is the slicing expression."""

    site: ast.AST | None = None


@dataclass(frozen=True)
class ListOrigin:
    """The identity of a list: one evaluation of the expression `site`. A list from outside has no site."""

    site: ast.AST | None
    # Lists are numbered from 1, in the order in which a pass makes them.
    number: int = 0


class ListValue(tuple[PyValue, ...]):
    """A list whose elements are never written.

    `origins` says which lists it may be. There are several after a join of paths that hold different lists.
    """

    origins: set[ListOrigin]

    def __new__(cls, items: Iterable[PyValue], origins: Iterable[ListOrigin] = ()) -> "ListValue":
        value = super().__new__(cls, items)
        value.origins = set(origins)
        return value


def merged_sequence(sources: Iterable[PyValue], items: Iterable[PyValue]) -> tuple[PyValue, ...]:
    """Return the items as a sequence that may be any of `sources`: a list if one is a list, and else a tuple."""
    origins: set[ListOrigin] = set()
    for source in sources:
        if isinstance(source, ListValue):
            origins |= source.origins
    return ListValue(items, origins) if origins else tuple(items)


@dataclass(frozen=True)
class Unusable:
    """The value of a variable that a kernel cannot represent. It is an error only if the variable is read."""

    reason: str


# This is the value of a variable on a path that did not assign it.
UNBOUND = Unusable("it is read before it is assigned")

_DESCRIPTIONS = {
    type(None): "None",
    Scalar: "a number",
    Column: "a whole array",
    ArrayRef: "an array",
    tuple: "a tuple or list",
    Stream: "a sequence",
    str: "text",
}


def describe(value: PyValue) -> str:
    """Return what an error message calls the value."""
    for class_, description in _DESCRIPTIONS.items():
        if isinstance(value, class_):
            return description
    return "a function"
