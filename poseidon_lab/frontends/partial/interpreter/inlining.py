"""Inlining a Python function's body in place of a call, and the closures that such a body defines."""

import ast
import types
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import integers
from poseidon_lab.frontends.partial.heap import Holder, Scope
from poseidon_lab.frontends.partial.interpreter import iterators, source, stored_lists
from poseidon_lab.frontends.partial.interpreter.edges import follow, fork_here
from poseidon_lab.frontends.partial.interpreter.joins import join
from poseidon_lab.frontends.partial.interpreter.source import Source
from poseidon_lab.frontends.partial.interpreter.state import Frame, Interpreter
from poseidon_lab.frontends.partial.obstacles import Call, Obstacle, Raised
from poseidon_lab.frontends.partial.values import UNKNOWN, Array, Complex, ItemIterator, dtype_of
from poseidon_lab.frontends.python.syntax import FunctionTree
from poseidon_lab.frontends.python.values import Kind, Scalar

# Calls may be nested this deep, which is far more than libraries need and well within Python's own stack.
_MAX_DEPTH = 150
# A function may call itself so often in a row under a run-time condition, as one does that reflects its argument.
_MOST_UNCERTAIN_RECURSIONS = 3


@dataclass(frozen=True, eq=False)
class Body:
    """All that is needed to inline a function."""

    name: str
    tree: FunctionTree
    source: Source
    # These are the scopes of the functions round it that are being inlined too.
    scopes: tuple[Scope, ...]
    defaults: tuple[Any, ...]
    keyword_defaults: Mapping[str, Any]


class Closure(Holder):
    """A function that an inlined function has defined. Python may call it too, if it needs no run-time value."""

    def __init__(self, context: Interpreter, body: Body) -> None:
        self._context = context
        self._body = body
        self.__name__ = body.name
        self.__qualname__ = body.name

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"

    def held(self) -> Iterable[Any]:
        body = self._body
        names = source.names_in(body.tree).mentioned
        variables = [value for scope in body.scopes for name, value in scope.items() if name in names]
        return [*variables, *body.defaults, *body.keyword_defaults.values()]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = inline(self._context, self._body, args, kwargs)
        if not self._context.heap.is_fixed(result):
            self._context.fail(
                f"{self.__name__} computes a run-time value for a function that cannot be compiled"
            )
        return result


def define(context: Interpreter, tree: FunctionTree) -> Closure:
    """Evaluate a nested `def` or a lambda, which evaluates only its defaults."""
    frame = context.frame
    frame.has_closures = True
    defaults = tuple(context.evaluate(each) for each in tree.args.defaults)
    pairs = zip(tree.args.kwonlyargs, tree.args.kw_defaults)
    keyword_defaults = {arg.arg: context.evaluate(default) for arg, default in pairs if default}
    name = tree.name if isinstance(tree, ast.FunctionDef) else "lambda"
    return Closure(context, Body(name, tree, frame.source, tuple(frame.scopes), defaults, keyword_defaults))


def body_of(function: Any) -> Body | None:
    """Return the body of a closure or of a Python function whose text can be had, and else None."""
    if isinstance(function, Closure):
        return function._body
    found = source.read(function) if isinstance(function, types.FunctionType) else None
    if found is None:
        return None
    tree, text = found
    name = function.__code__.co_name.strip("<>")
    return Body(name, tree, text, (), function.__defaults__ or (), function.__kwdefaults__ or {})


def _signature(body: Body) -> Signature:
    args = body.tree.args
    kinds: list[Any] = [Parameter.POSITIONAL_ONLY] * len(args.posonlyargs)
    kinds += [Parameter.POSITIONAL_OR_KEYWORD] * len(args.args)
    defaults = [Parameter.empty] * (len(kinds) - len(body.defaults)) + list(body.defaults)
    positional = zip([*args.posonlyargs, *args.args], kinds, defaults)
    parameters = [Parameter(arg.arg, kind, default=default) for arg, kind, default in positional]
    if args.vararg:
        parameters.append(Parameter(args.vararg.arg, Parameter.VAR_POSITIONAL))
    for arg in args.kwonlyargs:
        default = body.keyword_defaults.get(arg.arg, Parameter.empty)
        parameters.append(Parameter(arg.arg, Parameter.KEYWORD_ONLY, default=default))
    if args.kwarg:
        parameters.append(Parameter(args.kwarg.arg, Parameter.VAR_KEYWORD))
    return Signature(parameters)


def _bound_arguments(context: Interpreter, body: Body, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        bound = _signature(body).bind(*args, **kwargs)
    except TypeError as error:
        if body.source.is_library:
            context.fail(f"these arguments are not supported ({error})")
        raise Raised(TypeError(f"{body.name}() {error}")) from None
    if not body.scopes:
        for default in (*body.defaults, *body.keyword_defaults.values()):
            context.outside.add(default)
            if isinstance(default, list | dict | set | np.ndarray) and not body.source.is_installed:
                context.outside.watch_contents(default, f"a default of {body.name}")
    bound.apply_defaults()
    if body.tree.args.kwarg:
        context.heap.add(bound.arguments[body.tree.args.kwarg.arg], (context.site, "keywords"))
    return bound.arguments


def inline(
    context: Interpreter,
    body: Body,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    is_fixed: bool = False,
) -> Any:
    """Evaluate the function's body, and return its result. With `is_fixed`, Python could make the call instead."""
    names = source.names_in(body.tree)
    scope = Scope(names.local)
    scope.update(_bound_arguments(context, body, args, kwargs))
    fixed_arguments = tuple(_summary(context, value) for value in scope.values())
    scopes = [*body.scopes, scope]
    frame = Frame(
        body.name,
        body.tree,
        body.source,
        scopes,
        context.site,
        fixed_arguments,
        context.uncertainty,
        is_fixed,
    )
    _check_recursion(context, frame)

    builder = context.builder
    context.heap.add(scope, (body.tree, sum(each.tree is body.tree for each in context.stack)))
    outer_location = builder.location
    first_id = builder.next_id
    faults = len(context.obstacles) + context.unknowns
    context.stack.append(frame)
    context.enter_node(body.tree)
    if not body.source.is_library:
        context.calls.append(
            Call(body.name, body.source.location(body.tree.lineno), body.source.is_installed)
        )
        context.outermost_call = context.outermost_call or context.calls[-1]
    try:
        result = _run_generator(context, frame) if names.is_generator else _run(context, frame)
    finally:
        if not body.source.is_library:
            context.calls.pop()
        context.nodes.pop()
        context.stack.pop()
        builder.location = outer_location

    arguments = [*args, *kwargs.values()]
    if builder.next_id > first_id or isinstance(result, Array):
        has_compiled = faults == len(context.obstacles) + context.unknowns and result is not UNKNOWN
        _note_inner_function(context, body, arguments, result, has_compiled=has_compiled)
    return result


def _note_inner_function(
    context: Interpreter, body: Body, arguments: Sequence[Any], result: Any, *, has_compiled: bool
) -> None:
    """Note a function of the explored one's own package that computes new floats, for a refusal to suggest."""
    if not context.stack or body.scopes or any(value is UNKNOWN for value in arguments):
        return
    is_own_code = not body.source.is_installed or body.source.path == context.stack[0].source.path
    given = {id(each) for each in context.heap.reachable(arguments)}
    computes = any(
        isinstance(each, Scalar | Complex | Array) and dtype_of(each).kind in "fc" and id(each) not in given
        for each in context.heap.reachable([result])
    )
    # A function that returns None may compute in place, and what one with an obstacle computes is not known.
    may_compute = computes or result is None or not has_compiled
    if is_own_code and may_compute:
        context.inner_functions[body.name] = has_compiled and context.inner_functions.get(body.name, True)


def _run(context: Interpreter, frame: Frame) -> Any:
    tree = frame.tree
    fork = fork_here(context)
    if isinstance(tree, ast.Lambda):
        ends = follow(context, lambda: context.evaluate(tree.body))
    else:
        ends = follow(context, lambda: context.execute(tree.body))
    if not frame.has_closures:
        # Its variables are dead, and need not be merged.
        context.heap.forget(frame.scopes.pop())
    return join(context, fork, frame.returns + ends)


def _run_generator(context: Interpreter, frame: Frame) -> Any:
    """Run a generator to its end at once, and return an iterator over what it has yielded."""
    *outer_scopes, scope = frame.scopes
    names = source.mentioned_in(frame.tree) - set(scope.names)
    variables = [(outer, name) for outer in outer_scopes for name in names if name in outer]
    values = [*scope.values(), *(outer[name] for outer, name in variables)]
    before = iterators.Reads(context, values, variables)
    frame.yielded = stored_lists.new_list(context, ())
    _run(context, frame)
    if any(state.has_changed() for state in frame.yielded_states):
        context.fail("a generator changes an item after it has yielded it; yield a copy")
    items = ItemIterator(iter(frame.yielded)) if isinstance(frame.yielded, list) else frame.yielded
    reads = iterators.Reads(context, values, variables)
    return iterators.note_generator(context, items, reads, has_effects=before.has_changed())


def _summary(context: Interpreter, value: Any) -> Hashable:
    """Return what is known of an argument that could bring a recursion to its end."""
    if isinstance(value, Scalar):
        is_known = value.kind is Kind.INT and not context.is_unlikely
        return context.example_of(integers.size_of(context, value.operand)) if is_known else None
    if isinstance(value, tuple | list):
        return len(value)
    return value if isinstance(value, int | float | str) else None


def _check_recursion(context: Interpreter, frame: Frame) -> None:
    """Fail if calls are nested too deeply, and stop a path whose recursion makes no progress that can be seen."""
    if len(context.stack) > _MAX_DEPTH:
        context.fail(
            f"calls are nested more than {_MAX_DEPTH} deep; a recursion must end after a fixed depth"
        )
    uncertain = [
        each
        for each in context.stack
        if each.tree is frame.tree and each.uncertainty < frame.uncertainty
        if each.fixed_arguments == frame.fixed_arguments
    ]
    if len(uncertain) >= _MOST_UNCERTAIN_RECURSIONS:
        cause = "the depth of this recursion depends on a run-time number; write it as a loop"
        context.stop(Obstacle(cause, context.calls))
