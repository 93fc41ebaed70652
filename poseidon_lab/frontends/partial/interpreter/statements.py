"""The statements of Python."""

import ast
from collections.abc import Sequence
from typing import Any

from poseidon_lab.frontends.partial.interpreter import (
    assignments,
    attributes,
    branches,
    comparisons,
    edges,
    exceptions,
    inlining,
    loops,
    natives,
    variables,
)
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.ir.values import Operand


def execute(context: Interpreter, node: ast.stmt) -> None:
    """Run the statement by the rule for its kind of node."""
    frame = context.frame
    match node:
        case ast.Expr():
            context.evaluate(node.value)
        case ast.Assign():
            value = context.evaluate(node.value)
            for target in node.targets:
                assignments.assign(context, target, value)
        case ast.AnnAssign(value=ast.expr() as source):
            assignments.assign(context, node.target, context.evaluate(source))
        case ast.AugAssign():
            assignments.augmented(context, node)
        case ast.Delete():
            for target in node.targets:
                assignments.delete(context, target)
        case ast.If():
            _if(context, node)
        case ast.Match():
            _match(context, context.evaluate(node.subject), node.cases)
        case ast.For():
            _for(context, node)
        case ast.While():
            loops.while_loop(context, node)
        case ast.Break():
            edges.leave(context, frame.loops[-1].breaks)
        case ast.Continue():
            edges.leave(context, frame.loops[-1].continues)
        case ast.Return():
            edges.leave(context, frame.returns, context.evaluate(node.value) if node.value else None)
        case ast.Assert():
            branches.branch(context, node.test, lambda: None, _fail_assertion)
        case ast.Raise():
            exceptions.raise_statement(context, node)
        case ast.Try():
            exceptions.try_statement(context, node)
        case ast.With():
            exceptions.with_statement(context, node.items, node.body)
        case ast.FunctionDef():
            _define(context, node)
        case ast.Import() | ast.ImportFrom():
            _import(context, node)
        case ast.Pass() | ast.AnnAssign() | ast.Global() | ast.Nonlocal():
            pass
        case _:
            keyword = ast.unparse(node).split()[0]
            context.fail(f"`{keyword}` is not supported inside a function")


def _fail_assertion() -> None:
    raise Raised(AssertionError())


def _if(context: Interpreter, node: ast.If) -> None:
    branches.branch(
        context, node.test, lambda: context.execute(node.body), lambda: context.execute(node.orelse)
    )


def _for(context: Interpreter, node: ast.For) -> None:
    loops.for_loop(
        context,
        context.evaluate(node.iter),
        bind=lambda item: assignments.assign(context, node.target, item),
        body=lambda: context.execute(node.body),
        orelse=lambda: context.execute(node.orelse),
    )


def _define(context: Interpreter, node: ast.FunctionDef) -> None:
    decorators = [context.evaluate(each) for each in node.decorator_list]
    function: Any = inlining.define(context, node)
    for decorator in reversed(decorators):
        function = context.call(decorator, function)
    variables.bind(context, node.name, function)


def _import(context: Interpreter, node: ast.Import | ast.ImportFrom) -> None:
    module = context.frame.source.globals
    # These names tell a relative import which package it is in.
    namespace = {name: module.get(name) for name in ("__name__", "__package__", "__spec__")}
    bound: dict[str, Any] = {}
    natives.run(exec, ast.unparse(node), namespace, bound)
    if isinstance(node, ast.ImportFrom) and not context.frame.source.is_installed:
        # The names are attributes of the module, which may be given other values later.
        origin = __import__(node.module or "", namespace, None, ["__name__"], node.level)
        context.outside.add(origin)
        for alias in node.names:
            attributes.get_attribute(context, origin, alias.name)
    for name, value in bound.items():
        context.outside.add(value)
        variables.bind(context, name, value)


def _match(context: Interpreter, subject: Any, cases: Sequence[ast.match_case]) -> None:
    if not cases:
        return
    case, *others = cases

    def otherwise() -> None:
        _match(context, subject, others)

    def if_matched() -> None:
        if case.guard:
            branches.branch(context, case.guard, lambda: context.execute(case.body), otherwise)
        else:
            context.execute(case.body)

    branches.choose(context, _matches(context, subject, case.pattern), if_matched, otherwise)


def _matches(context: Interpreter, subject: Any, pattern: ast.pattern) -> Operand:
    result: Any
    match pattern:
        case ast.MatchValue():
            result = comparisons.compare(context, ast.Eq, subject, context.evaluate(pattern.value))
        case ast.MatchSingleton():
            result = comparisons.compare(context, ast.Is, subject, pattern.value)
        case ast.MatchClass(patterns=[], kwd_patterns=[]):
            result = context.call(isinstance, subject, context.evaluate(pattern.cls))
        case ast.MatchOr():
            outcomes = [branches.as_bool(_matches(context, subject, each)) for each in pattern.patterns]
            result = context.call(any, outcomes)
        case ast.MatchAs():
            result = True
            if pattern.pattern:
                result = branches.as_bool(_matches(context, subject, pattern.pattern))
            if pattern.name:
                variables.bind(context, pattern.name, subject)
        case _:
            context.fail(f"the pattern `{ast.unparse(pattern)}` is not supported")
    return branches.truth(context, result)
