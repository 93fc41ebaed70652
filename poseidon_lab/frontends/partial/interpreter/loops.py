"""`for` and `while`. A loop is run by the interpreter while it is fixed, unrolled if it is short, and else emitted."""

import ast
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from poseidon_lab.frontends.partial import integers, sizes
from poseidon_lab.frontends.partial.context import OpenLoop
from poseidon_lab.frontends.partial.decisions import LoopPlan
from poseidon_lab.frontends.partial.interpreter import branches, iteration, iterators
from poseidon_lab.frontends.partial.interpreter.edges import edge_here, follow, fork_here
from poseidon_lab.frontends.partial.interpreter.joins import join
from poseidon_lab.frontends.partial.interpreter.loop_headers import Header
from poseidon_lab.frontends.partial.interpreter.state import Edge, Interpreter, LoopJumps
from poseidon_lab.frontends.partial.obstacles import Obstacle, PathEnded
from poseidon_lab.frontends.partial.sizes import Size
from poseidon_lab.frontends.partial.values import UNKNOWN, Array, IndexedSequence, Stored, type_of
from poseidon_lab.ir.instructions import WHILE_TICKS
from poseidon_lab.ir.values import Value, integer

# A nest of loops is unrolled up to this many copies of its body, which covers the elements of a 4 by 4 matrix.
_MOST_COPIES = 16
# The interpreter itself runs a loop of fixed values for this many iterations. Compiled code is quicker for more.
_MOST_FIXED_ITERATIONS = 20_000
# A `while` loop that may end at any iteration is unrolled up to this many, if it cannot be emitted as a loop.
_MOST_UNCERTAIN_ITERATIONS = 128

Action = Callable[[], Any]


class _Loop:
    """One execution of a loop statement."""

    def __init__(self, context: Interpreter, body: Action, iterable: Any = None) -> None:
        self.context = context
        self._iterable = iterable
        self._length = iterable.as_array().shape[0] if isinstance(iterable, Stored) else None
        self.body = body
        # What is decided for a `while` in a definition holds for all the calls of that function.
        is_in_definition = context.frame.source.is_library and isinstance(context.nodes[-1], ast.While)
        self.site = context.nodes[-1] if is_in_definition else context.site
        self.fork = fork_here(context)
        self.jumps = LoopJumps()
        # These are the edges on which the loop ends by itself, and so goes on to its `else`.
        self.exits: list[Edge] = []
        self._work_before = _work(context)
        self._outer_copies = context.copies

    def run_body(self) -> None:
        """Run one iteration, and join its end with the edges from its `continue` statements."""
        context = self.context
        frame = context.frame
        fork = replace(fork_here(context), site=(self.site, "continue"))
        self.jumps.continues = []
        frame.loops.append(self.jumps)
        try:
            ends = follow(context, self.body)
        finally:
            frame.loops.pop()
        join(context, fork, ends + self.jumps.continues)
        iterators.require_unchanged(context, self._iterable)
        if isinstance(self._iterable, Stored) and self._iterable.as_array().shape[0] != self._length:
            context.fail("a list of run-time length grows while a loop goes through it")

    def follow(self, iterations: Action) -> list[Edge]:
        """Run the iterations. An obstacle where the example calls never get stops that path, and not the exits."""

        def guarded() -> None:
            try:
                iterations()
            except Obstacle as obstacle:
                if self.context.is_unlikely:
                    self.context.stop(obstacle)
                raise

        return follow(self.context, guarded)

    def finish(self, orelse: Action) -> None:
        context = self.context
        context.copies = self._outer_copies

        def after_exits() -> None:
            join(context, replace(self.fork, site=(self.site, "exit")), self.exits)
            orelse()

        join(context, self.fork, follow(context, after_exits) + self.jumps.breaks)

    def is_unrolled(self, count: Size) -> bool:
        """Whether a `for` loop of so many iterations is unrolled. One of a fixed length is, until it proves long."""
        decisions = self.context.decisions
        if self.site in decisions.unrolled:
            return True
        return isinstance(count, int) and self.site not in decisions.rolled

    def roll_if_long(self, iterations: int) -> None:
        """Start again with a run-time loop if unrolling so many iterations would emit too much, or take too long."""
        context = self.context
        decisions = context.decisions
        has_emitted = _work(context) > self._work_before
        if self.site in decisions.unrolled:
            most = integers.MAX_UNROLLED if has_emitted else _MOST_FIXED_ITERATIONS
            if iterations > most:
                context.fail(f"this loop has to be unrolled, and has over {most:,} iterations")
            return
        is_long = iterations * self._outer_copies > _MOST_COPIES and iterations > 1
        if (has_emitted and is_long) or iterations > _MOST_FIXED_ITERATIONS:
            context.decide(decisions.rolled, self.site)

    def plan(self) -> LoopPlan:
        """Return the loop's plan for variables of the present types."""
        variables = self.context.frame.scopes[-1]
        signature = tuple((name, _summary(value)) for name, value in variables.items())
        # A loop in a definition changes only its own variables, so one plan serves all the calls of that function.
        place = self.context.nodes[-1] if self.context.frame.source.is_library else self.site
        return self.context.decisions.loops.setdefault((place, signature), LoopPlan())

    def go_on_if(self, holds: Sequence[Edge], fails: Sequence[Edge], *, is_peeled: bool = False) -> None:
        """Enter the body on the edges where the loop's test holds, and keep the others as exits."""
        # A loop that ends before its variables have their final types is a rare case, which may be given up.
        may_go_on = any(not edge.is_unlikely for edge in holds)
        if is_peeled and may_go_on:
            fails = [replace(edge, is_unlikely=True) for edge in fails]
        self.exits += fails
        join(self.context, replace(self.fork, site=(self.site, "body")), holds)
        self.context.uncertainty = self.fork.uncertainty


def _work(context: Interpreter) -> int:
    """Return a number that grows with each run-time operation, emitted or not."""
    return context.builder.next_id + context.formulas


def _summary(value: Any) -> Hashable:
    return (value.dtype, value.rank) if isinstance(value, Array) else type_of(value)


def for_loop(
    context: Interpreter, iterable: Any, bind: Callable[[Any], None], body: Action, orelse: Action
) -> None:
    """Run `for item in iterable`, where `bind` assigns an item to the loop's target."""
    loop = _Loop(context, body, iterable)
    sequence = None if iterable is UNKNOWN else iteration.as_indexed(context, iterable)
    iterators.require_no_effects(context, iterable)
    if sequence is not None:
        iterators.use(context, iterable)
    header = None
    if sequence is None:
        items = iter([UNKNOWN]) if iterable is UNKNOWN else iteration.iterate(context, iterable)
        loop.exits += follow(context, lambda: _unroll(loop, items, bind, None))
    elif loop.is_unrolled(sequence.length):
        count = integers.fixed(context, sequence.length, "the number of iterations")
        items = map(sequence.item, range(count))
        loop.exits += follow(context, lambda: _unroll(loop, items, bind, count))
    else:
        header = _emit_counted(loop, sequence, bind)

    def after_last_iteration() -> None:
        if header and sequence:
            header.set_final_values(sequence.length)
        orelse()

    loop.finish(after_last_iteration)


def _unroll(loop: _Loop, items: Iterator[Any], bind: Callable[[Any], None], count: int | None) -> None:
    context = loop.context
    context.copies *= max(1, count or 1)
    for position, item in enumerate(items):
        bind(item)
        loop.run_body()
        if context.obstacles and position >= _MOST_COPIES:
            # Further iterations would meet the same obstacles, and the loop may have lost its end to one of them.
            return
        if count is not None:
            loop.roll_if_long(count)
        elif position > _MOST_FIXED_ITERATIONS:
            context.fail(f"this loop over an iterator has over {_MOST_FIXED_ITERATIONS:,} iterations")


def _emit_counted(loop: _Loop, sequence: IndexedSequence, bind: Callable[[Any], None]) -> Header | None:
    """Emit a run-time loop over the sequence. Return its header if every iteration begins there."""
    context = loop.context
    builder = context.builder
    count = sequence.length
    integers.refuse_extents_in_a_map(context, count)
    plan = loop.plan()
    headers = []

    def test(position: Size, *, is_peeled: bool = False) -> None:
        known = integers.known_comparison("lt", position - count)
        if known is None:
            condition = builder.operation(
                "lt", integers.emit(context, position), integers.emit(context, count)
            )
            holds, fails = branches.split(context, condition)
        else:
            here = [edge_here(context)]
            holds, fails = (here, []) if known else ([], here)
        loop.go_on_if(holds, fails, is_peeled=is_peeled)

    def emit() -> None:
        for position in range(plan.peeled):
            test(position, is_peeled=True)
            bind(sequence.item(position))
            loop.run_body()
        builder.tick(integers.emit(context, count))
        header = Header(context, plan)
        headers.append(header)
        first = builder.phi({header.preheader: integer(plan.peeled)})
        builder.name(first, "i")
        opened_at = context.clock()
        for repeat in range(plan.repeats):
            counter = builder.operation("iadd", first, integer(repeat)) if repeat else first
            assert isinstance(counter, Value)
            test(sizes.of(sizes.Computed(counter)))
            atom = integers.bounded(context, counter, 0, _last_position(count))
            context.loops.append(OpenLoop(opened_at, atom, count, loop.site, plan))
            try:
                bind(sequence.item(sizes.of(atom)))
                loop.run_body()
                if repeat == plan.repeats - 1:
                    header.close()
            finally:
                context.loops.pop()
        builder.extend_phi(header.label, first, builder.operation("iadd", first, integer(plan.repeats)))
        builder.jump(header.label)
        raise PathEnded

    loop.follow(emit)
    return headers[0] if headers and not plan.peeled and plan.repeats == 1 else None


def _last_position(count: Size) -> Size:
    """Return `count - 1` as it is inside the loop, where a count of max(n, 0) is known to be n."""
    for atom in sizes.atoms(count):
        if not isinstance(atom, sizes.Applied) or count != sizes.of(atom):
            continue
        if atom.op == "max" and atom.right == 0:
            return atom.left - 1
    return count - 1


def while_loop(context: Interpreter, node: ast.While) -> None:
    loop = _Loop(context, lambda: context.execute(node.body))
    decisions = context.decisions
    if loop.site in decisions.rolled and loop.site not in decisions.unrolled:
        loop.follow(lambda: _emit_while(loop, node.test))
    else:
        loop.follow(lambda: _run_while(loop, node.test))
    loop.finish(lambda: context.execute(node.orelse))


def _run_while(loop: _Loop, test: ast.expr) -> None:
    """Unroll a `while` loop. Once a run-time condition may end it, start again to emit it as a loop."""
    context = loop.context
    returns = len(context.frame.returns)
    for iterations in itertools.count(1):
        loop.go_on_if(*branches.test(context, test))
        if loop.exits or loop.jumps.breaks or len(context.frame.returns) > returns:
            context.decide(context.decisions.rolled, loop.site)
            if context.is_unlikely or iterations > _MOST_UNCERTAIN_ITERATIONS:
                cause = "this loop cannot be emitted as a loop, and runs too long to be unrolled"
                context.stop(Obstacle(cause, context.calls))
        loop.roll_if_long(iterations)
        loop.run_body()


def _emit_while(loop: _Loop, test: ast.expr) -> None:
    context = loop.context
    plan = loop.plan()
    for _ in range(plan.peeled):
        loop.go_on_if(*branches.test(context, test), is_peeled=True)
        loop.run_body()
    header = Header(context, plan)
    context.loops.append(OpenLoop(context.clock(), site=loop.site, plan=plan))
    try:
        for _ in range(plan.repeats):
            loop.go_on_if(*branches.test(context, test))
            context.builder.tick(integer(WHILE_TICKS))
            loop.run_body()
        header.close()
    finally:
        context.loops.pop()
    context.builder.jump(header.label)
    raise PathEnded
