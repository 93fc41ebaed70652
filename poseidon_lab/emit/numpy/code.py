"""The printed program before it is text: expressions that know their axes, and statements."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from poseidon_lab.emit.infix import Precedence
from poseidon_lab.emit.numpy.tree import Counter
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Const, Location


@dataclass(eq=False)
class Axis:
    """What arrays extend along: a loop's passes, the elements under a mask, or the points of an elementwise kernel."""

    # An axis of an inner loop has a greater depth.
    depth: int
    # The points have no length. They have any shape, and an array of them is broadcast only where it must be.
    length: "Code | None"
    counter: Counter | None = None


Axes: TypeAlias = tuple[Axis, ...]


@dataclass(eq=False)
class Code:
    """An expression. `form` is its text, with {0}, {1} and so on for the arguments.

    Without axes it is a scalar, and may be one of Python's integers or truth values. Otherwise it is an array with
    these axes, in this order.
    """

    form: str = ""
    args: tuple["Code", ...] = ()
    type: Type = Type.I64
    axes: Axes = ()
    precedence: Precedence = Precedence.ATOM
    # An argument that binds less tightly than its entry here gets parentheses. One without an entry gets none.
    needs: tuple[int, ...] = ()
    # This is the operator that it applies, or VIEW or ALIGNED, or nothing if no later step cares.
    op: str = ""
    # It has the shape that these arguments of an elementwise kernel are broadcast to, at least.
    spans: frozenset[str] = frozenset()
    # These are the user's lines that it came from.
    places: frozenset[Location | None] = frozenset()


# Such code may share memory with its first argument. ALIGNED only changes that one's axes.
VIEW = "view"
ALIGNED = "aligned"
# These are the operators of a new array of zeros, whose argument is its shape, and of a `raise`.
ZEROS = "zeros"
RAISE = "raise"


@dataclass(eq=False)
class Variable(Code):
    # This is the user's name for it, or one that the printer has made up. Without one it is called t1, t2 and so on.
    hint: str = ""
    # A name that the user gave is kept even if the variable is read only once.
    is_users: bool = False
    # Code outside the printed statements knows it by the hint.
    is_fixed: bool = False
    # This is its only value, if it is assigned just once.
    definition: Code | None = None
    # An array whose memory is addressed directly must be in C's order.
    must_be_contiguous: bool = False


@dataclass(eq=False)
class Literal(Code):
    constant: Const = field(kw_only=True)
    # Whether what surrounds it gives it its type, so that a plain number of Python's will do.
    is_bare: bool = False
    # Whether it stands for the neutral element of the operator that will act on it.
    is_neutral: bool = False


@dataclass(eq=False)
class Global(Code):
    """A helper or one of Python's builtins, whose name is the form."""


@dataclass(eq=False)
class Assign:
    variable: Variable
    value: Code
    location: Location | None = None


@dataclass(eq=False)
class Write:
    """Stores into a part of an array, or with `op`, adds to it or multiplies it."""

    array: Variable
    target: Code
    value: Code
    location: Location | None = None
    op: str = ""
    is_whole: bool = False


@dataclass(eq=False)
class Effect:
    """A call that may change an array, or a `raise` or a `break`."""

    code: Code
    array: Variable | None = None
    location: Location | None = None


@dataclass(eq=False)
class Block:
    """An `if`, a `while`, or a `for` whose index runs over the `head`."""

    keyword: str
    head: Code
    body: list["Statement"]
    otherwise: list["Statement"] = field(default_factory=list)
    index: Variable | None = None
    location: Location | None = None
    # This is a comment that opens the body, and one that opens the `else`.
    remarks: tuple[str, str] = ("", "")

    @property
    def is_loop(self) -> bool:
        return self.keyword != "if"


Statement: TypeAlias = Assign | Write | Effect | Block
BREAK = Code("break")
ALWAYS = Code("True")


def all_statements(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Block):
            yield from all_statements([*statement.body, *statement.otherwise])


def expressions(statement: Statement) -> Sequence[Code]:
    """Return the expressions of the statement itself, without those of the statements inside it."""
    match statement:
        case Assign():
            return [statement.value]
        case Write():
            return [statement.target, statement.value]
        case Effect():
            return [statement.code]
    return [statement.head]


def variables_in(codes: Iterable[Code]) -> Iterator[Variable]:
    """Yield the variables that the expressions read, once for each time."""
    for code in codes:
        if isinstance(code, Variable):
            yield code
        else:
            yield from variables_in(code.args)


def written_by(statement: Statement) -> Variable | None:
    """Return the array whose elements the statement itself changes."""
    return statement.array if isinstance(statement, Write | Effect) else None


def assigned_by(statement: Statement) -> Variable | None:
    if isinstance(statement, Block):
        return statement.index
    return statement.variable if isinstance(statement, Assign) else None


def change_counts(statements: Iterable[Statement]) -> collections.Counter[Variable | None]:
    """Count for each variable the statements that assign it or write its elements."""
    everything = all_statements(statements)
    return collections.Counter(changed(each) for each in everything for changed in (assigned_by, written_by))


def changed_in(statements: Iterable[Statement]) -> set[Variable | None]:
    return set(change_counts(statements))


def viewed(code: Code) -> Variable | None:
    """Return the variable whose memory the expression may share."""
    while code.op in (VIEW, ALIGNED):
        code = code.args[0]
    return code if isinstance(code, Variable) else None


def defining(code: Code) -> Code:
    """Return the expression that a variable stands for, if it has just one."""
    while isinstance(code, Variable) and code.definition:
        code = code.definition
    return code
