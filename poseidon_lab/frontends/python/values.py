"""What Python expressions evaluate to while a function is being lowered."""

import ast
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn, Protocol, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Const, Location, Operand, Value, integer
from poseidon_lab.ir.kernel import ArgumentType
from poseidon_lab.ir.types import BOOL, F32, F64, I64, Type, round_to

Variables: TypeAlias = dict[str, Any]
COLUMN_PREFIX = "<array "


class Kind(IntEnum):
    """Python's and NumPy's scalar types, in the order in which arithmetic promotes them."""

    BOOL = 0
    INT = 1
    # A Python int that may not fit 64 bits, such as math.floor(x): held as a float.
    WHOLE = 2
    # A Python float. It yields to a binary32 operand, as in NumPy 2.
    WEAK = 3
    SINGLE = 4
    DOUBLE = 5

    @property
    def type(self) -> Type:
        return (BOOL, I64, F64, F64, F32, F64)[self]


KIND_OF = {BOOL: Kind.BOOL, I64: Kind.INT, F32: Kind.SINGLE, F64: Kind.DOUBLE}


@dataclass(frozen=True)
class Scalar:
    operand: Operand
    kind: Kind
    # The arguments that, were they integers, would make this value one.
    origins: frozenset[str] = frozenset()
    # The argument that this value is, or is an element of.
    argument: str | None = None
    # NumPy's name for its type, where it is known to be one of NumPy's scalars and not one of Python's.
    dtype: str = ""
    # Whether it is an array of no axes, as np.asarray makes of a number.
    is_array: bool = False

    @property
    def constant(self) -> Any:
        """Its value, if it is an integer or a truth value known now."""
        return self.operand.value if isinstance(self.operand, Const) and self.kind <= Kind.INT else None


@dataclass(frozen=True)
class Column:
    """A whole array where the kernel's text has one number. See `columns`."""

    number: int
    kind: Kind
    # False if it is a plain number on some paths, as a sum is before its first term.
    always: bool
    # Two columns may be one array if they share a root.
    roots: frozenset[int]

    @property
    def key(self) -> str:
        return f"{COLUMN_PREFIX}{self.number}>"


@dataclass(frozen=True)
class Held:
    """What the numbers in one place of a list have in common."""

    kind: Kind
    needs_double: bool
    dtype: str = ""

    @staticmethod
    def of(value: Scalar) -> "Held":
        operand = value.operand
        if isinstance(operand, Const) and value.kind < Kind.SINGLE:
            fits_single = round_to(float(operand.value), F32) == operand.value
        else:
            fits_single = value.kind in (Kind.BOOL, Kind.SINGLE)
        return Held(value.kind, not fits_single, value.dtype)

    def joined(self, other: "Held | None") -> "Held":
        if other is None:
            return self
        kind = max(self.kind, other.kind)
        needs_double = self.needs_double or other.needs_double
        if kind is Kind.SINGLE and needs_double:
            kind = Kind.DOUBLE
        return Held(kind, needs_double, self.dtype if self.dtype == other.dtype else "")


@dataclass(eq=False)
class Elements:
    """What is ever put into a list in memory. The position None is one that is not known until run time."""

    by_position: dict[int | None, Held] = field(default_factory=dict)
    overall: Held | None = None

    def at(self, position: int | None) -> Held:
        assert self.overall is not None
        if position is None or position not in self.by_position:
            return self.overall
        return self.by_position[position].joined(self.by_position.get(None))

    @property
    def storage(self) -> Kind:
        return max(self.at(None).kind, Kind.INT)


@dataclass(frozen=True)
class ArrayRef:
    """A NumPy array, or if it has `elements` a list in memory."""

    pointer: Operand
    kind: Kind
    shape: tuple[Operand, ...]
    offset: Operand = field(default=integer(0))
    argument: str | None = None
    writable: bool = True
    elements: Elements | None = None
    # The kind in memory and NumPy's name for an element's type, where `kind` does not imply them.
    stored: Kind | None = None
    dtype: str = ""


@dataclass(frozen=True)
class Stream:
    """A lazy sequence: a range, a slice, or an enumerate, zip or reversed of one."""

    length: Operand
    item: Callable[[Operand], Any]
    # For a view of memory: what writes an item, and the arrays that it looks into.
    put: Callable[[Operand, Any], None] | None = field(default=None, kw_only=True)
    sources: tuple[ArrayRef, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class ListSlice(Stream):
    """A slice of a list in memory, which stands for a copy. `site` is the expression that takes it."""

    site: ast.AST | None = None


@dataclass(frozen=True)
class ListOrigin:
    """One evaluation of an expression that makes a list. A list from outside the kernel has no site."""

    site: ast.AST | None
    number: int = 0


class ListValue(tuple[Any, ...]):
    """A list whose elements are never written. It has several origins where paths with other lists meet."""

    origins: set[ListOrigin]

    def __new__(cls, items: Iterable[Any], origins: Iterable[ListOrigin] = ()) -> "ListValue":
        value = super().__new__(cls, items)
        value.origins = set(origins)
        return value


def like(sources: Iterable[Any], items: Iterable[Any]) -> tuple[Any, ...]:
    """The tuple or list of `items` that stands for any one of `sources`."""
    origins = [origin for source in sources if isinstance(source, ListValue) for origin in source.origins]
    return ListValue(items, origins) if origins else tuple(items)


@dataclass(frozen=True)
class Unusable:
    reason: str


# The value of a variable on a path that did not assign it.
UNBOUND = Unusable("it is read before it is assigned")


class Restart(Exception):
    """Lowering learned a type that it needed earlier, and starts again."""


class Relearn(Restart):
    """What was learned may change which loops there are, so their layouts are forgotten."""


@dataclass
class Learned:
    """What earlier passes have shown about lists and whole arrays."""

    # The expressions whose lists need memory of their own, and what those lists hold.
    written_lists: set[ast.AST] = field(default_factory=set)
    elements: dict[ast.AST, Elements] = field(default_factory=dict)
    # By a column's number: the roots that reach it from the end of its loop.
    column_roots: dict[int, frozenset[int]] = field(default_factory=dict)


class Frame(Protocol):
    variables: Variables
    # The block in which the call began, and how many of its loops are being emitted.
    entry: int
    repeating: int


@dataclass
class Context:
    builder: Builder
    # What usage has shown about the arguments. It outlives a restart, as `learned` does.
    arguments: dict[str, ArgumentType]
    learned: Learned
    # The calls that are being inlined, the innermost last.
    frames: list[Frame] = field(default_factory=list)
    written: set[str] = field(default_factory=set)
    nonnegative: set[Operand] = field(default_factory=set)
    # The arrays of a run-time shape that were made, with where they were made.
    made: dict[Operand, Location | None] = field(default_factory=dict)
    # Memory that is read in place of a copy: by the slices of a list, and by a conversion to another dtype.
    uncopied: dict[Operand, list[ast.AST]] = field(default_factory=dict)
    converted: set[Operand] = field(default_factory=set)
    lists_made: int = 0
    lists_read: set[Elements] = field(default_factory=set)
    misread_lists: bool = False
    # The lists that take products or sums of integers, and whether any operation needs an integer's last digit.
    growing: set[Elements] = field(default_factory=set)
    needs_exact_integers: bool = False
    # The selections that do nothing but give a zero its sign.
    zero_selections: list[Value] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    updates_columns: bool = False
    missed_aliases: bool = False

    @property
    def variables(self) -> Variables:
        return self.frames[-1].variables

    def record(self, elements: Elements, position: int | None, held: Held) -> None:
        joined = held.joined(elements.by_position.get(position))
        if joined != elements.by_position.get(position) and elements in self.lists_read:
            self.misread_lists = True
        elements.by_position[position] = joined
        elements.overall = joined.joined(elements.overall)

    def need_memory(self, sites: Iterable[ast.AST | None]) -> None:
        """Start again if one of these expressions does not yet put its list in memory."""
        new = {site for site in sites if site is not None} - self.learned.written_lists
        if new:
            self.learned.written_lists |= new
            raise Relearn

    def fail(self, message: str) -> NoReturn:
        raise LabError(self.explain(message))

    def explain(self, message: str) -> str:
        location = self.builder.location
        return location.explain(f"{message}.") if location else f"{message}."

    def check(self, condition: Operand, message: str) -> None:
        if not (isinstance(condition, Const) and condition.value):
            self.builder.check(condition, message)

    def is_nonnegative(self, operand: Operand) -> bool:
        return operand.value >= 0 if isinstance(operand, Const) else operand in self.nonnegative


def int_scalar(value: int | Operand) -> Scalar:
    return Scalar(integer(value) if isinstance(value, int) else value, Kind.INT)


def float_scalar(value: float) -> Scalar:
    return Scalar(Const(value, F64), Kind.WEAK)


def placeholder(kind: Kind) -> Const:
    return Const(math.nan if kind.type.is_float else 0 if kind is Kind.INT else False, kind.type)


def describe(value: Any) -> str:
    names = {
        type(None): "None",
        Scalar: "a number",
        Column: "a whole array",
        ArrayRef: "an array",
        tuple: "a tuple or list",
        Stream: "a sequence",
        str: "text",
    }
    return next((name for type_, name in names.items() if isinstance(value, type_)), "a function")
