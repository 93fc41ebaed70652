"""`raise`, `try` and `with`."""

import ast
import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from poseidon_lab.frontends.partial.interpreter import assignments, branches, natives, source, variables
from poseidon_lab.frontends.partial.interpreter.edges import follow, fork_here, resume
from poseidon_lab.frontends.partial.interpreter.joins import join
from poseidon_lab.frontends.partial.interpreter.state import Edge, Interpreter
from poseidon_lab.frontends.partial.library.table import Unsupported
from poseidon_lab.frontends.partial.obstacles import Obstacle, Raised
from poseidon_lab.frontends.partial.values import UNKNOWN

Action = Callable[[], Any]


def raise_statement(context: Interpreter, node: ast.Raise) -> None:
    if node.exc is None:
        handled = [exception for frame in context.stack for exception in frame.handled]
        raise Raised(handled[-1] if handled else RuntimeError("no exception is being handled"))
    exception = context.evaluate(node.exc)
    if isinstance(exception, type):
        exception = context.call(exception)
    if isinstance(exception, Unsupported):
        context.fail(str(exception).rstrip("."))
    raise Raised(exception if isinstance(exception, BaseException) else TypeError("this is not an exception"))


def try_statement(context: Interpreter, node: ast.Try) -> None:
    def without_finally() -> None:
        clauses = [(_types(context, each), _clause(context, each)) for each in node.handlers]
        branches.catching(
            context, lambda: context.execute(node.body), clauses, lambda: context.execute(node.orelse)
        )

    if node.finalbody:
        _with_cleanup(context, without_finally, lambda: context.execute(node.finalbody))
    else:
        without_finally()


def _types(context: Interpreter, clause: ast.ExceptHandler) -> Any:
    return context.evaluate(clause.type) if clause.type else BaseException


def _clause(context: Interpreter, clause: ast.ExceptHandler) -> Callable[[Any], None]:
    def handle(exception: Any) -> None:
        frame = context.frame
        if clause.name:
            variables.bind(context, clause.name, exception)
        frame.handled.append(exception)
        try:
            context.execute(clause.body)
        finally:
            frame.handled.pop()

    return handle


def _with_cleanup(context: Interpreter, body: Action, cleanup: Action) -> None:
    """Run the body, and then the cleanup on each path that leaves it, by whatever jump."""
    frame = context.frame
    fork = fork_here(context)
    jumps: list[list[Edge]] = [frame.returns]
    jumps += [edges for loop in frame.loops for edges in (loop.breaks, loop.continues)]
    jumps += [handler.edges for clauses in context.handlers for handler in clauses]
    counts = [len(edges) for edges in jumps]
    ends = follow(context, body)

    def cleaned(edge: Edge) -> list[Edge]:
        resume(context, edge)
        return [replace(each, value=edge.value) for each in follow(context, cleanup)]

    # The jumps that the body has added are taken out, and put back once each has gone through the cleanup.
    leaving = [edges[count:] for edges, count in zip(jumps, counts)]
    for edges, count in zip(jumps, counts):
        del edges[count:]
    for edges, pending in zip(jumps, leaving):
        for edge in pending:
            edges.extend(cleaned(edge))
    join(context, fork, [each for edge in ends for each in cleaned(edge)])


def _is_users_manager(manager: Any) -> bool:
    method = natives.python_method(manager, "__enter__")
    return method is not None and not source.is_installed(method.__code__.co_filename)


def _with_users_manager(context: Interpreter, manager: Any, item: ast.withitem, body: Action) -> None:
    """Inline the manager's two methods round the body. An exception stops the kernel, since `__exit__` may take it."""

    def stop(exception: BaseException) -> None:
        cause = f"the function raises {type(exception).__name__} inside a `with`"
        context.stop(Obstacle(cause, context.calls))

    entered = context.call(type(manager).__enter__, manager)
    if item.optional_vars:
        assignments.assign(context, item.optional_vars, entered)
    leave = functools.partial(context.call, type(manager).__exit__, manager, None, None, None)
    _with_cleanup(context, lambda: branches.catching(context, body, [(BaseException, stop)]), leave)


def with_statement(context: Interpreter, items: Sequence[ast.withitem], body: Sequence[ast.stmt]) -> None:
    """Run a `with`. A manager of the user's is inlined. Any other must be fixed, and is entered and left once."""
    if not items:
        context.execute(body)
        return
    item = items[0]
    manager = context.evaluate(item.context_expr)
    if manager is UNKNOWN:
        manager = contextlib.nullcontext(UNKNOWN)
    elif _is_users_manager(manager):
        _with_users_manager(context, manager, item, lambda: with_statement(context, items[1:], body))
        return
    elif not context.heap.is_fixed(manager):
        context.fail("the object of a `with` must not depend on a run-time number")
    entered = natives.run(lambda: manager.__enter__())
    try:
        if item.optional_vars:
            assignments.assign(context, item.optional_vars, entered)
        # This manager is the one that stands for an `except` clause.
        suppressed = getattr(manager, "_exceptions", ()) if isinstance(manager, contextlib.suppress) else ()
        clauses = [(suppressed, lambda exception: None)]
        branches.catching(context, lambda: with_statement(context, items[1:], body), clauses)
    finally:
        manager.__exit__(None, None, None)
