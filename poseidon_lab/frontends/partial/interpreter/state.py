"""The interpreter's own state: the calls that are being inlined, and the jumps that have no target yet."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from poseidon_lab.frontends.partial import integers
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.decisions import Decisions
from poseidon_lab.frontends.partial.heap import Container, Scope, Snapshot
from poseidon_lab.frontends.partial.interpreter.source import Source
from poseidon_lab.frontends.partial.obstacles import Call, Obstacle, SideEffect
from poseidon_lab.frontends.partial.sizes import Given
from poseidon_lab.frontends.partial.values import Site
from poseidon_lab.frontends.python.syntax import FunctionTree

# These are the lines that the original executes on the example calls, each as a path and a number.
Coverage: TypeAlias = Collection[tuple[str, int]]


@dataclass(eq=False)
class Edge:
    """The end of a path: a block that still lacks its jump, and the state there."""

    label: int
    snapshot: Snapshot
    # This is what the path returns, raises, or gives as the value of a conditional expression.
    value: Any
    is_unlikely: bool
    uncertainty: int


@dataclass(frozen=True)
class Fork:
    """A place that all the paths of a construct come through."""

    label: int
    # Values from this id on are defined after it.
    next_id: int
    uncertainty: int
    site: Site


@dataclass
class LoopJumps:
    breaks: list[Edge] = field(default_factory=list)
    continues: list[Edge] = field(default_factory=list)


@dataclass(eq=False)
class Handler:
    """An `except` clause of a `try` that is being executed, and the paths that have raised into it."""

    types: Any
    edges: list[Edge] = field(default_factory=list)


@dataclass(eq=False)
class Frame:
    """One call that is being inlined."""

    name: str
    tree: FunctionTree
    source: Source
    # These are the scopes of the enclosing functions, its own, and those of the comprehensions that it is in.
    scopes: list[Scope]
    site: Site
    # This sums up its fixed arguments, so that a recursion which makes no progress is noticed.
    fixed_arguments: Hashable
    uncertainty: int
    # It is True if the call could be left to Python.
    is_fixed: bool = False
    returns: list[Edge] = field(default_factory=list)
    loops: list[LoopJumps] = field(default_factory=list)
    # These are the exceptions that its `except` clauses are handling.
    handled: list[Any] = field(default_factory=list)
    yielded: Any = None
    # This has the state of each item that it has yielded, which must still be the same when it ends.
    yielded_states: list[Any] = field(default_factory=list)
    has_closures: bool = False


class Interpreter(PassContext, ABC):
    def __init__(self, decisions: Decisions, examples: Mapping[Given, int], covered: Coverage | None) -> None:
        super().__init__(decisions, examples)
        self.covered = covered
        self.stack: list[Frame] = []
        # This is the explored function at its first line, where an obstacle in its results is shown.
        self.outermost_call: Call | None = None
        # These are the `try` statements round the present code, outermost first, each with its clauses.
        self.handlers: list[list[Handler]] = []
        # This counts the branches on the present path whose direction the example's sizes do not tell.
        self.uncertainty = 0
        # This is how many copies of the present code the unrolled loops round it make.
        self.copies = 1
        self.obstacles: list[Obstacle] = []
        # This counts the times that an expression was UNKNOWN.
        self.unknowns = 0
        # These are the names of the inlined functions that do arithmetic, each with whether all its calls compiled.
        self.inner_functions: dict[str, bool] = {}
        # These are the ids of the containers that stand for one of several others, and of those others.
        self.merged_containers: set[int] = set()
        # These are the objects that Python has made during this pass, by their ids.
        self.made_natively: dict[int, Any] = {}
        # These objects are in use though no variable holds them: the call's arguments, and lists being built.
        self.held: list[Any] = []
        self.stored_lists: list[Any] = []
        # This has what `iterators` knows of each object whose state the heap does not follow, by the object's id.
        self.stateful: dict[int, Any] = {}
        # These are the containers that the present join has made, each after one that it stands for.
        self.rebuilt: list[tuple[Container, Container]] = []

    @property
    def frame(self) -> Frame:
        return self.stack[-1]

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Any:
        """Return the expression's value, and emit what it takes at run time."""

    @abstractmethod
    def execute(self, statements: Sequence[ast.stmt]) -> None:
        """Run the statements. Raise PathEnded unless some path leads past the last."""

    def made(self, container: Container) -> Any:
        """Note that the present expression has made this container, and return it."""
        self.heap.add(container, self.site)
        return container

    def will_change(self, container: Container, owner: Any = None) -> None:
        """Prepare for a change to a container, which holds the attributes of `owner` if that is given."""
        if container in self.outside or owner in self.outside:
            raise SideEffect(
                "this changes an object from outside the function, which a kernel cannot do", self.calls
            )
        if id(container) in self.merged_containers:
            cause = "a list or an object is changed, and which one it is depends on the path taken"
            integers.needs_fixed_values(self, cause)
        self.heap.will_change(container)
