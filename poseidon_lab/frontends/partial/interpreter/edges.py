"""Leaving a path, by a jump or an exception, and taking it up again."""

from collections.abc import Callable
from typing import Any, NoReturn

from poseidon_lab.frontends.partial.interpreter.state import Edge, Fork, Interpreter
from poseidon_lab.frontends.partial.obstacles import Obstacle, PathEnded, Raised


def fork_here(context: Interpreter) -> Fork:
    return Fork(context.builder.current, context.builder.next_id, context.uncertainty, context.site)


def edge_here(context: Interpreter, value: Any = None) -> Edge:
    snapshot = context.heap.snapshot()
    return Edge(context.builder.current, snapshot, value, context.is_unlikely, context.uncertainty)


def leave(context: Interpreter, edges: list[Edge], value: Any = None) -> NoReturn:
    """End the present path with a jump whose target is not known yet."""
    edges.append(edge_here(context, value))
    raise PathEnded


def resume(context: Interpreter, edge: Edge) -> Any:
    """Go on from the end of a path, and return its value."""
    if edge.label != context.builder.current:
        # This is another path than the one that was being followed.
        context.forks += 1
    context.builder.current = edge.label
    context.heap.restore(edge.snapshot)
    context.is_unlikely = edge.is_unlikely
    context.uncertainty = edge.uncertainty
    return edge.value


def _throw(context: Interpreter, raised: Raised) -> NoReturn:
    """Lead the present path to the `except` clause that catches the exception, or else to a stop."""
    exception = raised.exception
    for clauses in reversed(context.handlers):
        for handler in clauses:
            if isinstance(exception, handler.types):
                leave(context, handler.edges, exception)
    text = " ".join(str(exception).split()).rstrip(".")
    cause = f"the function raises {type(exception).__name__}" + (f": {text}" if text else "")
    context.stop(Obstacle(cause, raised.calls or context.calls))


def follow(context: Interpreter, action: Callable[[], Any]) -> list[Edge]:
    """Run the action, and return the edge at its end with its value, or no edge if no path gets there."""
    try:
        try:
            value = action()
        except Raised as raised:
            _throw(context, raised)
    except PathEnded:
        return []
    return [edge_here(context, value)]


def is_caught(context: Interpreter, *kinds: type[BaseException]) -> bool:
    """Whether an `except` clause round the present code would catch one of these exceptions."""
    handlers = [handler for clauses in context.handlers for handler in clauses]
    return any(issubclass(kind, handler.types) for kind in kinds for handler in handlers)
