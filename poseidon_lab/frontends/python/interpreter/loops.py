"""`for` and `while` loops. A loop over a tuple, or over a list that is not in memory, is unrolled."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from poseidon_lab.frontends.python import sequences
from poseidon_lab.frontends.python.context import is_always_true
from poseidon_lab.frontends.python.integers import integer_op
from poseidon_lab.frontends.python.interpreter import loop_headers
from poseidon_lab.frontends.python.interpreter.assignments import assign
from poseidon_lab.frontends.python.interpreter.frame import Frame, LoopJumps
from poseidon_lab.frontends.python.merging import Edge
from poseidon_lab.frontends.python.syntax import assigned_names
from poseidon_lab.frontends.python.values import PyValue, Stream, int_scalar
from poseidon_lab.ir.instructions import WHILE_TICKS
from poseidon_lab.ir.values import Operand, integer


@dataclass(frozen=True)
class ForLoop:
    """A `for` statement, or a clause of a comprehension that is lowered as one."""

    target: ast.expr
    iterable: ast.expr
    # This emits the body.
    body: Callable[[], None]
    # These are the variables whose values one iteration may hand to the next.
    assigned: Sequence[str]
    orelse: Sequence[ast.stmt] = ()


def lower_for(frame: Frame, loop: ForLoop) -> None:
    """Emit the loop with its `else` block: unrolled over a tuple, and otherwise as a run-time loop."""
    iterable = frame.evaluate(loop.iterable)
    jumps = LoopJumps()
    if isinstance(iterable, tuple):
        _unroll(frame, loop, iterable, jumps)
    else:
        _emit_counted_loop(frame, loop, sequences.as_stream(frame.context, iterable), jumps)
    _finish_loop(frame, jumps, loop.orelse)


def _unroll(frame: Frame, loop: ForLoop, items: tuple[PyValue, ...], jumps: LoopJumps) -> None:
    """Emit the body once for each item."""
    # Extending a list rebinds every variable that holds it. So this hidden variable shows if the body does that.
    alias = f"<sequence {len(frame.loops)}>"
    frame.variables[alias] = items
    for item in items:
        if not frame.is_reachable:
            break
        assign(frame, loop.target, item)
        _run_body(frame, jumps, loop.body)
        if frame.is_reachable and not _has_length(frame.variables[alias], len(items)):
            frame.context.fail("a list cannot be extended while a loop runs over it")
    frame.variables.pop(alias, None)


def _has_length(value: PyValue, length: int) -> bool:
    return isinstance(value, tuple) and len(value) == length


def _emit_counted_loop(frame: Frame, loop: ForLoop, items: Stream, jumps: LoopJumps) -> None:
    """Emit a run-time loop in which a hidden variable counts through the positions of the items."""
    builder = frame.builder
    counter = f"<counter {len(frame.loops)}>"
    # All the iterations are counted at once against the kernel's limit on steps.
    builder.tick(items.length)
    frame.variables[counter] = int_scalar(0)

    def has_more() -> Operand:
        index = frame.variables[counter].operand
        frame.context.nonnegative.add(index)
        return builder.operation("lt", index, items.length)

    def iteration() -> None:
        index = frame.variables[counter].operand
        assign(frame, loop.target, items.item(index))
        _run_body(frame, jumps, loop.body)
        if frame.is_reachable:
            next_index = integer_op(frame.context, "add", index, integer(1))
            frame.variables[counter] = int_scalar(next_index)
            # The index has the user's name already if it is the loop's target, as in `for i in range(n)`.
            name = builder.names.get(index.id, "step")
            builder.name(next_index, name)
            builder.name(index, name)

    _emit_loop(frame, [counter, *loop.assigned], has_more, iteration)
    frame.variables.pop(counter, None)


def lower_while(frame: Frame, node: ast.While) -> None:
    """Emit the loop with its `else` block.

    Each iteration counts against the kernel's limit on steps, so that an endless loop is stopped.
    """
    jumps = LoopJumps()

    def iteration() -> None:
        frame.builder.tick(integer(WHILE_TICKS))
        _run_body(frame, jumps, lambda: frame.execute(node.body))

    _emit_loop(frame, assigned_names([node]), lambda: frame.condition(node.test), iteration)
    _finish_loop(frame, jumps, node.orelse)


def _emit_loop(
    frame: Frame, assigned: Sequence[str], test: Callable[[], Operand], iteration: Callable[[], None]
) -> None:
    """Emit `while test(): iteration()`, and continue in the block that is reached when the test fails."""
    header = loop_headers.open_header(frame, assigned)
    condition = test()
    exits = []
    if not is_always_true(condition):
        body, after = frame.builder.branch(condition)
        exits.append(Edge(after, dict(frame.variables)))
        frame.builder.current = body
    frame.loop_depth += 1
    iteration()
    frame.loop_depth -= 1
    if frame.is_reachable:
        loop_headers.close_loop(frame, header)
        for edge in exits:
            loop_headers.invalidate_extended_lists(header, frame.variables, edge)
    frame.arrive(exits)


def _run_body(frame: Frame, jumps: LoopJumps, body: Callable[[], None]) -> None:
    """Emit one iteration's body, and join its end with the edges from its `continue` statements."""
    frame.loops.append(jumps)
    body()
    frame.loops.pop()
    frame.leave(jumps.continues)
    frame.arrive(jumps.continues)
    jumps.continues = []


def _finish_loop(frame: Frame, jumps: LoopJumps, orelse: Sequence[ast.stmt]) -> None:
    """Emit the loop's `else` block, and join its end with the edges from the `break` statements."""
    frame.execute(orelse)
    ends: list[Edge] = []
    frame.leave(ends)
    frame.arrive(ends + jumps.breaks)
