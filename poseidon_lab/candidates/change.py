"""The `Change` protocol: all that the rest of the lab knows about a kind of change.

A change works in one of two ways. Most give an `Edit` of one subgraph: a new expression for one output, or new
formats for its operations. The solver can price an edit on the subgraph's own samples, and combine it with
others. Any other change overrides `apply` to transform the whole function, and is judged by running it.
"""

import enum
from abc import abstractmethod
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

from poseidon_lab.errors import LabError
from poseidon_lab.ir.edits import Guards, Replacement
from poseidon_lab.ir.expr import walk
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Value


class Stage(enum.Enum):
    """When a change's `apply` runs. The stages come in this order."""

    # On the function as written, to give it new loops. Such a change keeps its own values away from decisions.
    LOOPS = enum.auto()
    # Before all edits, to put a call in front of loops that it replaces.
    CALLS = enum.auto()
    # After all edits. The guards are put round the result.
    BODY = enum.auto()
    # After the guards, to change the arguments and the results.
    SIGNATURE = enum.auto()


@dataclass(frozen=True)
class Region:
    """The values of the kernel that a change touches.

    Two changes conflict if they share a value and either region is exclusive, or if both edit the same operations.
    """

    values: frozenset[Value]
    # Whether the change takes these values over, so that no other may touch any of them.
    exclusive: bool = True
    # What a message calls an exclusive region.
    noun: str = "operations"
    # For an edit: its subgraph, and the output that it replaces, if it replaces one.
    subgraph: Subgraph | None = None
    output: Value | None = None

    def overlap(self, other: "Region") -> str | None:
        """Return what the two changes would both do, as the end of a sentence, or None if they combine."""
        if self.values.isdisjoint(other.values):
            return None
        for region in (self, other):
            if region.exclusive:
                return f"change the same {region.noun}"
        if self.subgraph is None or other.subgraph is None:
            return None
        if self.output is not None and self.output == other.output:
            return "replace the same value"
        # Within a subgraph, a replaced output has operations of its own, and new formats go to the rest.
        one_is_a_replacement = self.output is not None or other.output is not None
        if self.subgraph is other.subgraph and one_is_a_replacement:
            return None
        return "change the same operations"


@dataclass(frozen=True, eq=False)
class Edit:
    """A change to one subgraph: either a `replacement` of one output, or new `formats` for operations."""

    subgraph: Subgraph
    replacement: Replacement | None = None
    formats: Mapping[Value, Type] = field(default_factory=dict)

    @property
    def outputs(self) -> Sequence[Value]:
        """The outputs of the subgraph that the edit may change."""
        return [self.replacement.output] if self.replacement else self.subgraph.outputs

    @property
    def changed_values(self) -> list[Value]:
        if self.replacement:
            return [self.replacement.output]
        return [value for value, type_ in self.formats.items() if type_ is not value.type]

    @property
    def narrows(self) -> bool:
        """Whether it brings in a format with fewer digits, or with a smaller range."""
        for value, type_ in self.formats.items():
            old = value.type.format
            new = type_.format
            if new.precision < old.precision or new.emax < old.emax:
                return True
        return False

    @cached_property
    def region(self) -> Region:
        output = self.replacement.output if self.replacement else None
        return Region(self.subgraph.members, exclusive=False, subgraph=self.subgraph, output=output)

    def describe_operations(self, remaining: Container[Value]) -> dict[Value, str]:
        """Return the new format of each retyped operation, or that of the rewrite for each one that is gone."""
        if self.replacement is None:
            return {value: type_.format.name for value, type_ in self.formats.items()}
        output = self.replacement.output
        operations = [node for node in walk(self.replacement.expr) if node.args and node.op != "cast"]
        formats = [node.type.format for node in operations if node.type]
        widest = max(formats, key=lambda format_: format_.bits, default=output.type.format)
        gone = [instr.value for instr in self.subgraph.cone(output) if instr.value not in remaining]
        return dict.fromkeys(gone, f"rewritten in {widest.name}")


@dataclass(frozen=True, eq=False)
class Index:
    """How a saved change refers to the kernel: to a value by its id, and to a subgraph by its position."""

    function: Function
    subgraphs: Sequence[Subgraph]

    @cached_property
    def values(self) -> dict[int, Value]:
        return {value.id: value for value in self.function.home}


class Change(Protocol):
    """One way to change a kernel. Subclass it as a frozen dataclass with `eq=False`, to get the defaults.

    A kind must give `tag`, `write` and `read`, and either `edit`, or `region` and `apply`.
    """

    # Names the kind in a saved study, so it can never change.
    tag: ClassVar[str]
    stage: ClassVar[Stage] = Stage.BODY
    # For a change that is no edit. With None it is meant to gain accuracy, and is tried with the most accurate
    # choices. Otherwise it is meant to gain speed, and is tried with each choice whose relative error is above this.
    error_floor: ClassVar[float | None] = None
    # A last resort is tried by a stage of its own, once all else has been scored, and so is never shortlisted.
    is_last_resort: ClassVar[bool] = False
    # If a choice with this change cannot be traced, the message that says so.
    why_untraceable: ClassVar[str] = ""

    @property
    def edit(self) -> Edit | None:
        """Its edit of one subgraph, which must be the same object each time; or None if it has `apply`."""
        return None

    @property
    def region(self) -> Region:
        """The part of the kernel that it touches."""
        assert self.edit, "a change that is no edit must state its region"
        return self.edit.region

    @property
    def changed_values(self) -> Sequence[Value]:
        """The values that come out differently. Guards test these, and keep them away from branches."""
        return self.edit.changed_values if self.edit else ()

    @property
    def leads_comparisons(self) -> bool:
        """Whether comparisons follow its changed values where the outcome is certain, and not the code as written.

        Only a change that is no edit may say so, and only if it computes the same real function, with no series or
        fit. The guard bounds the rounding errors of the new code at run time, which costs about twice that code.
        """
        return False

    @property
    def block_visits(self) -> Mapping[int, float]:
        """How often each block that it makes is paid for in one call, by its label. See `apply` for the default."""
        return {}

    def apply_first(self, function: Function, guards: Guards) -> Function:
        """Return the function with what this change adds before any other pick is made. Most changes add nothing.

        New code that reads values outside the region belongs here, since later picks may replace those. It must
        delete nothing. What it leaves unused is removed after the last pick, with the branches that only that needed.
        """
        return function

    def apply(self, function: Function) -> Function:
        """Return the function with this change made. Edits are made all at once, and do not use this.

        At the stage BODY, other picks have been made already. Only the values of an exclusive region are sure to
        be as they were. The measured model prices each block by the profile's count for its label, and a new block
        like the one that dominates it, unless `block_visits` has it.
        """
        assert self.edit, "a change that is no edit must define apply"
        return function

    def describe_operations(self, remaining: Container[Value]) -> Mapping[Value, str]:
        """Say what becomes of each operation that it changes, for the `precision` of `choice.operations`.

        `remaining` has the values that are still computed once the whole choice is applied.
        """
        return self.edit.describe_operations(remaining) if self.edit else {}

    def callee_source(self, language: str, is_only_call: bool) -> str:
        """Return the source of what a change of the stage CALLS calls, which is printed in the kernel's place."""
        raise LabError(f"This choice makes a call that {language} source cannot express. Run it with jit().")

    @abstractmethod
    def write(self, index: Index) -> list[Any]:
        """Return its fields as JSON data."""

    @classmethod
    @abstractmethod
    def read(cls, fields: Sequence[Any], index: Index) -> Self:
        """Return the change that wrote these fields. They come from a user's file, so coerce each number."""
