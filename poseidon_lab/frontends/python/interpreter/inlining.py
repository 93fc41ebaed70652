"""The user's own functions: defining closures, and inlining calls."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from poseidon_lab.frontends.python import columns
from poseidon_lab.frontends.python.capture import Captured
from poseidon_lab.frontends.python.interpreter.constants import lower_constant
from poseidon_lab.frontends.python.interpreter.frame import RESULT, Frame, Scope
from poseidon_lab.frontends.python.merging import join
from poseidon_lab.frontends.python.syntax import FunctionTree, signature_of, subscript_assigned_names
from poseidon_lab.frontends.python.values import UNBOUND, PyValue, Unusable, Variables

# A closure can be passed to itself, which `capture` cannot see. Calls nested deeper than this are taken for such
# recursion, long before Python's stack runs out.
_MAX_CALL_DEPTH = 64
_DEPENDS_ON_RETURN = Unusable("it depends on which return its function took")


@dataclass(frozen=True, eq=False)
class Closure:
    """A function that is defined inside another.

    Its defaults are evaluated where it is defined, and the enclosing variables are read when it is called.
    """

    tree: FunctionTree
    defining_frame: Frame
    defaults: Variables
    # These are the comprehensions that it was defined in.
    scopes: tuple[Scope, ...]

    def visible_variables(self) -> Variables:
        """Return the variables of the defining function, as the closure would see them if it were called."""
        variables = dict(self.defining_frame.variables)
        # The closure does not see the targets of a comprehension that calls it but does not define it.
        for scope in reversed(self.defining_frame.scopes):
            if scope not in self.scopes:
                variables = scope.outside(variables)
        # It does see the targets of the comprehensions that define it, even after they have ended.
        for scope in self.scopes:
            variables |= scope.final
        return variables


def define_closure(frame: Frame, tree: FunctionTree) -> Closure:
    """Lower a nested `def` or a lambda, which evaluates only its defaults."""
    defaults = {}
    for name, parameter in signature_of(tree).parameters.items():
        if parameter.default is not parameter.empty:
            defaults[name] = frame.evaluate(parameter.default)
    return Closure(tree, frame, defaults, tuple(frame.scopes))


def inline_call(
    caller: Frame, function: Captured | Closure, args: Sequence[PyValue], keywords: dict[str, PyValue]
) -> PyValue:
    """Emit the function's body in place of a call, and return its result."""
    context = caller.context
    if len(context.frames) > _MAX_CALL_DEPTH:
        context.fail("recursion is not supported; write it as a loop")
    if isinstance(function, Closure):
        source = function.defining_frame.source
        variables = function.visible_variables()
    else:
        source = function
        variables = {}
    # The callee may update whole arrays in place, so their elements are passed in, and taken back below.
    variables |= columns.elements(caller.variables)
    variables |= _bind_arguments(caller, function, args, keywords)
    callee = caller.new_frame(source, variables)
    context.frames.append(callee)
    result = run_function(callee, function.tree)
    context.frames.pop()
    caller.variables.update(columns.elements(callee.variables))
    return result


def _bind_arguments(
    caller: Frame, function: Captured | Closure, args: Sequence[PyValue], keywords: dict[str, PyValue]
) -> Variables:
    """Return the value of each of the function's parameters in this call."""
    signature = signature_of(function.tree)
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError as error:
        caller.context.fail(f"this call does not fit the function: {error}")
    values = {}
    for name, parameter in signature.parameters.items():
        if name in given:
            values[name] = given[name]
        elif parameter.kind is parameter.VAR_POSITIONAL:
            values[name] = ()
        elif isinstance(function, Closure):
            values[name] = function.defaults[name]
        else:
            values[name] = lower_constant(caller.context, function.defaults[name], name)
    return values


def run_function(frame: Frame, tree: FunctionTree) -> PyValue:
    """Emit the function's body in its new frame, merge all its returns, and return the merged value."""
    if isinstance(tree, ast.Lambda):
        return frame.evaluate(tree.body)
    context = frame.context
    frame.subscript_assigned = subscript_assigned_names(tree)
    frame.execute(tree.body)
    if frame.is_reachable:
        frame.leave_function(None)
    frame.builder.location = frame.source.location(tree)
    if not frame.returns:
        context.fail(f"{tree.name} never returns: its loop has no way out")
    if all(edge.variables[RESULT] in (None, UNBOUND) for edge in frame.returns):
        # No phi can merge None with the missing result of a path that raises an exception.
        for edge in frame.returns:
            edge.variables[RESULT] = None
    merged = join(context, frame.returns)
    # A closure that the function returns goes on reading these variables.
    frame.variables = _common_variables(frame.variables_at_returns) | columns.elements(merged)
    if isinstance(merged[RESULT], Unusable):
        context.fail(f"{tree.name} does not return the same number of values and arrays on every path")
    return merged[RESULT]


def _common_variables(at_returns: Sequence[Variables]) -> Variables:
    """Return the variables of a function that has returned. One whose value differs among the returns is unusable."""
    common = {}
    for variables in at_returns:
        for name, value in variables.items():
            is_same_everywhere = all(other.get(name) is value for other in at_returns)
            common[name] = value if is_same_everywhere else _DEPENDS_ON_RETURN
    return common
