"""The state of one pass of the partial evaluator."""

import ast
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from poseidon_lab.frontends.partial import sizes
from poseidon_lab.frontends.partial.decisions import Decisions, LoopPlan
from poseidon_lab.frontends.partial.heap import Heap
from poseidon_lab.frontends.partial.obstacles import Call, Obstacle, PathEnded, Restart
from poseidon_lab.frontends.partial.outside import Outside
from poseidon_lab.frontends.partial.sizes import Computed, Given, Index, Shape, Size
from poseidon_lab.frontends.partial.values import Array, Number, Site
from poseidon_lab.frontends.python.context import Context, Learned
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.instructions import Terminator
from poseidon_lab.ir.values import Location, Operand, Value


@dataclass(frozen=True)
class OpenLoop:
    """A run-time loop round the code that is being emitted."""

    opened_at: int
    counter: Computed | None = None
    count: Size | None = None
    # A loop in the user's code has a site. A loop over an array's elements has none.
    site: Site = None
    plan: LoopPlan | None = None


@dataclass
class Pointwise:
    """The state of a pass that takes all arrays to have one shape, and follows a single element of them."""

    shape: Shape
    point: Index
    # This has the mask for each extent that counts the elements which a mask selects.
    selections: dict[Size, Operand] = field(default_factory=dict)
    # This has that extent for each mask, by the mask's value number.
    counts: dict[Hashable, Size] = field(default_factory=dict)
    value_numbers: dict[Hashable, int] = field(default_factory=dict)
    # These values stand for `any` (True) or `all` (False) of a condition over the points.
    quantified: dict[Value, bool] = field(default_factory=dict)


class PassContext(Context):
    """One pass. It extends the other Python front end's context, so that the operations on scalars serve both."""

    # This calls a function on values, fixed or not. The interpreter sets it.
    call: Callable[..., Any]

    def __init__(self, decisions: Decisions, examples: Mapping[Given, int]) -> None:
        super().__init__(Builder(), Learned({}))
        self.decisions = decisions
        self.examples = examples
        self.heap = Heap()
        self.outside = Outside()
        self.pointwise: Pointwise | None = None
        self._ticks = itertools.count(1)

        # The entry block has the tables and the checks of the arguments. The function's code follows it.
        self.builder.enter_new_block()
        # These are the syntax nodes that are being evaluated, and the calls that are being inlined, outermost first.
        self.nodes: list[ast.AST] = []
        self.calls: list[Call] = []
        self.loops: list[OpenLoop] = []
        self._made_at_node: dict[Site, int] = {}

        # A stale pass has taken a decision that it needed earlier. It goes on, only to find more of them.
        self.is_stale = False
        # A path is unlikely if the example calls are known not to take it.
        self.is_unlikely = False
        # This counts the run-time branches, joins and loops so far.
        self.forks = 0
        # This counts the arrays that are formulas, which are run-time work that has not been emitted yet.
        self.formulas = 0
        # These are the blocks that end in a stop, each with the reason.
        self.stops: dict[int, Obstacle] = {}
        self.python_may_raise = False
        self.uses_jax = False
        self.has_dropped_zero_parts = False
        # The kernel is right only if these arguments, or all that have several axes, are contiguous.
        self.contiguous_arguments: set[str] = set()
        self.needs_row_major_arguments = False
        # After a transposition or the like, NumPy may hold new arrays in any order.
        self.has_reordered_axes = False

        self.given_values: dict[Given, Value] = {}
        self.known_sizes: dict[Value, Size] = {}
        # These are the sizes that have been emitted, by block.
        self.emitted_sizes: dict[tuple[int, Size], Operand] = {}
        # This has, by its id, each fixed float that stands for another real number: the float, and that number.
        self.meanings: dict[int, tuple[Any, Expr]] = {}
        # These floats stand for an integer on some paths. Each has the condition under which it does.
        self.integer_conditions: dict[Operand, Operand] = {}
        # This has the origin of each fixed array that the function has made, by the array's id.
        self.array_origins: dict[int, Any] = {}
        # These are the elements of formulas that the present block can use again.
        self.elements: dict[Hashable, Number] = {}
        # This has the number and the positions of the elements that a mask has selected in a subscript.
        self.selected: dict[Hashable, tuple[Size, list[Array]]] = {}
        # This has, for each count of the elements that a mask has selected so far, the counters of its loops.
        self.slots: dict[Given | Computed, set[Given | Computed]] = {}
        # This is when the present loop nest over elements began. While a probe runs, `loads` has what it loads.
        self.nest: int | None = None
        self.loads: list[tuple[Any, Size]] | None = None
        # This has the time of the last write before each load of a pointwise pass.
        self.load_times: dict[Value, int] = {}

    def clock(self) -> int:
        """Return a number that is larger at each call, and so orders events as the program does."""
        return next(self._ticks)

    @property
    def site(self) -> Site:
        return tuple(self.nodes)

    def enter_node(self, node: ast.AST) -> None:
        self.nodes.append(node)
        self._made_at_node.pop(node, None)

    def new_array_site(self) -> Site:
        """Return a site that tells apart the arrays which one evaluation of the present node makes."""
        node = self.nodes[-1] if self.nodes else None
        count = self._made_at_node.get(node, 0)
        self._made_at_node[node] = count + 1
        return self.site, count

    def fail(self, message: str, location: Location | None = None) -> NoReturn:
        raise Obstacle(message, self.calls)

    def decide(self, decisions: set[Any], *entries: Hashable) -> None:
        """Add the entries to one of the sets in `Decisions`, and start again unless it has them all already."""
        if not decisions.issuperset(entries):
            decisions.update(entries)
            raise Restart

    def example_of(self, size: Size) -> int | None:
        """Return the size in the example call, or None if only running the kernel would tell."""
        return sizes.evaluate(size, self.examples)

    def stop(self, reason: Obstacle) -> NoReturn:
        """End the present path. A call that gets here is handed to the original."""
        self.stops[self.builder.current] = reason
        raise PathEnded

    @contextmanager
    def in_block(self, label: int) -> Iterator[None]:
        """Emit the `with` block's instructions at the end of an earlier block, ahead of its jump or branch."""
        builder = self.builder
        outer = builder.current
        terminator = builder.blocks[label].pop()
        assert isinstance(terminator, Terminator)
        builder.current = label
        try:
            yield
        finally:
            builder.blocks[label].append(terminator)
            builder.current = outer
