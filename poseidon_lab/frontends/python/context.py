"""The state of one pass over a function, and the facts that it hands on to the next pass."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NoReturn

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.python.layouts import Layout
from poseidon_lab.frontends.python.values import Column, ItemType, ListType, Variables
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.kernel import ArgumentType
from poseidon_lab.ir.values import Const, Location, Operand, Value

# This ends the restarts for a kernel that indexes an argument once too often, however many axes it is given.
_MAX_RANK = 8


class Restart(Exception):
    """A pass has learned a type that it needed earlier, so lowering starts again."""


class ListsChanged(Restart):
    """A list needs memory, or memory of another type. That may change which loops are unrolled."""


@dataclass
class Learned:
    """What earlier passes have shown. It is all that outlives a restart."""

    arguments: dict[str, ArgumentType]
    # These are the expressions whose lists are written, and so need memory.
    written_lists: set[ast.AST] = field(default_factory=set)
    # This gives the type of each list in memory, by the expression that makes it.
    list_types: dict[ast.AST, ListType] = field(default_factory=dict)
    # This gives, by a column's number, the roots that reach it from the end of its loop.
    column_roots: dict[int, frozenset[int]] = field(default_factory=dict)
    # These are the layouts of the variables that each loop carries, in the order in which a pass meets loops.
    loop_layouts: list[dict[str, Layout]] = field(default_factory=list)


@dataclass
class ListState:
    """What one pass has seen of lists."""

    count: int = 0
    # Code has been emitted that relies on these types, so widening one makes the pass stale.
    relied_on: set[ListType] = field(default_factory=set)
    is_stale: bool = False
    # These lists take products or sums of integers, which may outgrow 64 bits.
    growing: set[ListType] = field(default_factory=set)
    # This gives, by a list's pointer, the slices that read its memory in place of a copy.
    uncopied_slices: dict[Operand, list[ast.AST]] = field(default_factory=dict)

    def record_store(self, list_type: ListType, position: int | None, stored: ItemType) -> None:
        """Widen the list's type to hold what is stored. If emitted code relies on the old type, mark the pass stale."""
        has_changed = list_type.widen(position, stored)
        if has_changed and list_type in self.relied_on:
            self.is_stale = True


@dataclass
class ColumnState:
    """What one pass has seen of whole arrays."""

    made: list[Column] = field(default_factory=list)
    has_updates: bool = False
    # This is true if the end of a loop showed an alias that was not known when its body was lowered.
    has_missed_aliases: bool = False

    @property
    def next_number(self) -> int:
        return len(self.made) + 1


@dataclass(eq=False)
class Activation:
    """The part of a call's state that operations on values need. The interpreter's `Frame` has the rest."""

    variables: Variables
    # This is the label of the block in which the call began.
    entry: int
    # This counts the call's run-time loops that enclose the code being emitted.
    loop_depth: int = 0


@dataclass
class Context:
    """The state of one pass."""

    builder: Builder
    learned: Learned
    # These are the calls that are being inlined, the innermost last.
    frames: list[Activation] = field(default_factory=list)
    lists: ListState = field(default_factory=ListState)
    columns: ColumnState = field(default_factory=ColumnState)
    loop_count: int = 0
    written_arguments: set[str] = field(default_factory=set)
    # These are the pointers to the arrays of a run-time shape that the kernel makes, with where it makes them.
    made_arrays: dict[Operand, Location | None] = field(default_factory=dict)
    # These point to memory that is converted as it is read, in place of a copy in another dtype.
    lazily_converted: set[Operand] = field(default_factory=set)
    # These integers are known not to be negative, so as indices they never count from the end.
    nonnegative: set[Operand] = field(default_factory=set)
    # This is true if an operation, such as a remainder, depends on the last digits of an integer.
    needs_exact_integers: bool = False
    # These selections do nothing but give a zero its sign. See `signed_zeros`.
    zero_selections: list[Value] = field(default_factory=list)

    @property
    def variables(self) -> Variables:
        """The variables of the innermost call."""
        return self.frames[-1].variables

    def fail(self, message: str, location: Location | None = None) -> NoReturn:
        """Refuse the kernel. The error quotes the line at `location`, or else the one being lowered."""
        location = location or self.builder.location
        sentence = f"{message}."
        raise LabError(location.explain(sentence) if location else sentence)

    def check(self, condition: Operand, message: str) -> None:
        """Emit a run-time check of the condition, unless it is known to hold."""
        if not is_always_true(condition):
            self.builder.check(condition, message)

    def is_nonnegative(self, operand: Operand) -> bool:
        if isinstance(operand, Const):
            return operand.value >= 0
        return operand in self.nonnegative

    def restart_with_more_axes(self, argument: str | None, count: int) -> None:
        """Raise `Restart`, having given the argument `count` more axes.

        It returns without a change if `argument` is None, or if the argument would have too many axes.
        """
        if not argument:
            return
        assumed = self.learned.arguments[argument]
        if assumed.rank + count <= _MAX_RANK:
            self.learned.arguments[argument] = replace(assumed, rank=assumed.rank + count)
            raise Restart

    def restart_unless_in_memory(self, sites: Iterable[ast.AST | None]) -> None:
        """Raise `ListsChanged` unless the lists that the expressions `sites` make are all in memory already.

        The next pass puts those lists in memory. A site of None, for a list from outside the kernel, is ignored.
        """
        new_sites = {site for site in sites if site is not None} - self.learned.written_lists
        if new_sites:
            self.learned.written_lists |= new_sites
            raise ListsChanged

    def next_loop_layouts(self) -> dict[str, Layout]:
        """Count one more loop, and return the layouts that earlier passes learned for its variables.

        The caller may change the dict, and later passes get the changed one.
        """
        all_layouts = self.learned.loop_layouts
        if self.loop_count == len(all_layouts):
            all_layouts.append({})
        layouts = all_layouts[self.loop_count]
        self.loop_count += 1
        return layouts


def is_always_true(condition: Operand) -> bool:
    return isinstance(condition, Const) and bool(condition.value)
