"""The state of printing a tree: the statements so far, the axes round them, and the code for each value."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from poseidon_lab.emit.numpy.arrays import aligned, call, infix, literal, mapped, suffixed
from poseidon_lab.emit.numpy.code import Assign, Axes, Axis, Code, Literal, Statement, Variable
from poseidon_lab.emit.numpy.facts import Facts
from poseidon_lab.emit.numpy.folds import Fold
from poseidon_lab.emit.numpy.integers import Integers
from poseidon_lab.emit.numpy.operations import integer_sum
from poseidon_lab.emit.numpy.polynomials import Atom, Polynomial
from poseidon_lab.emit.numpy.tree import Access, Counter, Node, Values
from poseidon_lab.ir.types import BOOL, I64, Type
from poseidon_lab.ir.values import Const, Location, Operand, Value, integer


@dataclass(frozen=True, eq=False)
class Selection:
    """The elements of an outer scope at which a mask is true, which are gathered into one axis."""

    outer: "Scope"
    mask: Variable
    axis: Axis
    # The statements that gather values stand here, ahead of all that use them.
    prologue: list[Statement]


@dataclass(frozen=True, eq=False)
class Scope:
    axes: Axes = ()
    values: dict[Operand, Code] = field(default_factory=dict)
    selection: Selection | None = None
    # In an arm that runs for all elements, this says which of them take it, and `safe` what holds for all.
    mask: Code | None = None
    safe: Facts | None = None
    # These hold even if an axis is empty.
    certain: Facts | None = None
    # These belong to the loops round it that have become axes.
    counters: tuple[Counter, ...] = ()
    # These are the lines of those loops that the user wrote as loops.
    places: tuple[Location, ...] = ()
    updates: Mapping[Access, Fold] = field(default_factory=dict)
    scatters: frozenset[Access] = frozenset()


@dataclass(frozen=True, eq=False)
class Storage:
    """An array. One that a loop makes in each pass has a leading axis for each of the `counters`."""

    variable: Variable
    shape: Sequence[Polynomial]
    counters: tuple[Counter, ...] = ()


class Writer(ABC):
    def __init__(self, values: Values, integers: Integers) -> None:
        self.values = values
        self.integers = integers
        self.scope = Scope()
        self.statements: list[Statement] = []
        self.arrays: dict[Operand, Storage] = {}
        # Each of these integers counts from a start the earlier passes in which a mask is true.
        self.tallies: dict[Value, tuple[Code, Code]] = {}
        self.location: Location | None = None
        # An elementwise kernel has the shape of its points, which is that of all these arguments together.
        self.points_shape: Code | None = None
        self.point_arguments: frozenset[str] = frozenset()

    @abstractmethod
    def write(self, nodes: Sequence[Node]) -> None:
        """Append the statements for these nodes."""

    @contextmanager
    def within(self, **changes: Any) -> Iterator[None]:
        """Change fields of the scope for the statements of the `with`."""
        outer = self.scope
        self.scope = replace(outer, **changes)
        yield
        self.scope = outer

    @contextmanager
    def into(self, statements: list[Statement]) -> Iterator[None]:
        outer = self.statements
        self.statements = statements
        yield
        self.statements = outer

    def new_axis(self, length: Code | None, counter: Counter | None = None) -> Axis:
        return Axis(max((axis.depth for axis in self.scope.axes), default=0) + 1, length, counter)

    def variable(self, type_: Type, axes: Axes, value: Value | None = None, hint: str = "") -> Variable:
        """Return a new variable, with the user's name for the value if there is one."""
        name = self.values.name_of(value) if value else ""
        return Variable(type=type_, axes=axes, hint=name or hint, is_users=bool(name))

    def assign(self, variable: Variable, code: Code) -> None:
        self.statements.append(Assign(variable, code, self.location))

    def kept(self, code: Code, value: Value | None = None, hint: str = "") -> Variable:
        """Compute the expression here, into a variable of its own."""
        variable = self.variable(code.type, code.axes, value, hint)
        variable.spans = code.spans
        variable.definition = code
        if code.args:
            code.places = frozenset([self.location, *self.scope.places])
        self.assign(variable, code)
        return variable

    def define(self, value: Value, code: Code) -> None:
        is_simple = isinstance(code, Variable | Literal)
        self.scope.values[value] = code if is_simple else self.kept(code, value)

    def operand(self, operand: Operand) -> Code:
        return literal(operand) if isinstance(operand, Const) else self._looked_up(operand, self.scope)

    def _looked_up(self, value: Value, scope: Scope) -> Code:
        if value in scope.values:
            return scope.values[value]
        selection = scope.selection
        assert selection, "A value is read where it is not defined."
        code = self._looked_up(value, selection.outer)
        if code.axes:
            hint = f"{code.hint}_part" if isinstance(code, Variable) and code.hint else ""
            with self.into(selection.prologue):
                code = self.kept(self._gathered(code, selection), hint=hint)
        scope.values[value] = code
        return code

    def _gathered(self, code: Code, selection: Selection) -> Code:
        axes = selection.outer.axes
        code = aligned(code, axes)
        if self.is_full(code, axes):
            gathered = suffixed(code, "[{1}]", code.type, (selection.axis,), args=[selection.mask])
            return replace(gathered, spans=frozenset())
        return call("_at", [selection.mask, code], code.type, (selection.axis,))

    def is_full(self, code: Code, axes: Axes) -> bool:
        """Whether the expression has an element for each position along the axes, without broadcasting."""
        if axes and axes[0].length is None:
            return bool(code.axes) and code.spans == self.point_arguments
        return len(code.axes) == len(axes)

    def integer(self, polynomial: Polynomial) -> Code:
        terms = polynomial.terms.items()
        return integer_sum(
            [(factor, [self._atom(atom) for atom in monomial[::-1]]) for monomial, factor in terms]
        )

    def _atom(self, atom: Atom) -> Code:
        if atom.value:
            return self.operand(atom.value)
        left, right = map(self.integer, atom.operands)
        if atom.op in ("idiv", "imod"):
            return self.kept(infix("//" if atom.op == "idiv" else "%", left, right, I64))
        function = f"np.{atom.op}imum" if left.axes or right.axes else atom.op
        return self.kept(mapped(function, [left, right], I64))

    def as_atom(self, code: Code, hint: str = "") -> Polynomial:
        """Compute an integer here, and return it as an atom of its own."""
        value = self.values.new(integer(0))
        self.scope.values[value] = self.kept(code, hint=hint)
        return self.integers.leaf(value)

    def is_negative(self, polynomial: Polynomial) -> Code:
        """Return the test whether a polynomial is negative, as a comparison of two sums."""
        positive = Polynomial(
            {monomial: factor for monomial, factor in polynomial.terms.items() if factor > 0}
        )
        negative = positive - polynomial
        symbol = "<"
        if negative.terms.get(()) == 1 and negative.atoms:
            symbol = "<="
            negative -= 1
        if not positive.atoms:
            return infix(symbol.replace("<", ">"), self.integer(negative), self.integer(positive), BOOL)
        return infix(symbol, self.integer(positive), self.integer(negative), BOOL)

    def varying(self, polynomial: Polynomial) -> list[Atom]:
        """Return the polynomial's leaves that are arrays here."""
        leaves = sorted(polynomial.leaves, key=lambda leaf: leaf.rank)
        return [leaf for leaf in leaves if leaf.value and self.operand(leaf.value).axes]

    def axis_of(self, leaf: Atom) -> Axis | None:
        """Return the axis whose index this is, if it is one."""
        return next((axis for axis in self.scope.axes if axis.counter and axis.counter.index == leaf), None)


def any_of(mask: Code) -> Code:
    return suffixed(mask, ".any()", BOOL, ()) if mask.axes else mask
