"""The statements that a kernel may contain."""

import ast

from poseidon_lab.frontends.python.interpreter import assignments, conditionals, inlining, loops
from poseidon_lab.frontends.python.interpreter.frame import Frame
from poseidon_lab.frontends.python.syntax import assigned_names
from poseidon_lab.frontends.python.values import UNBOUND
from poseidon_lab.ir.values import FALSE

_UNSUPPORTED_KEYWORDS = {
    ast.Try: "try",
    ast.With: "with",
    ast.Global: "global",
    ast.Nonlocal: "nonlocal",
    ast.Delete: "del",
    ast.ClassDef: "class",
    ast.Match: "match",
}


def lower_statement(frame: Frame, node: ast.stmt) -> None:
    """Emit the statement by the rule for its kind of node."""
    context = frame.context
    match node:
        case ast.Assign():
            assignments.lower_assignment(frame, node)
        case ast.AnnAssign(target=target, value=ast.expr() as source):
            assignments.assign_expression(frame, [target], source)
        case ast.AugAssign():
            assignments.lower_augmented_assignment(frame, node)
        case ast.If():
            conditionals.lower_if(
                frame,
                node.test,
                then=lambda: frame.execute(node.body),
                otherwise=lambda: frame.execute(node.orelse),
            )
        case ast.For():
            loops.lower_for(frame, _as_loop(frame, node))
        case ast.While():
            loops.lower_while(frame, node)
        case ast.Break():
            frame.leave(frame.loops[-1].breaks)
        case ast.Continue():
            frame.leave(frame.loops[-1].continues)
        case ast.Return():
            frame.leave_function(frame.evaluate(node.value) if node.value else None)
        case ast.Assert():
            context.check(frame.condition(node.test), "the assertion failed")
        case ast.Raise():
            context.check(FALSE, "the kernel raised an exception")
            frame.leave_function(UNBOUND)
        case ast.FunctionDef(decorator_list=[]):
            frame.variables[node.name] = inlining.define_closure(frame, node)
        case ast.Expr(value=ast.Call(func=ast.Name(id="print"))):
            context.fail("print is not supported: a compiled kernel has no output but its results")
        case ast.Expr():
            frame.evaluate(node.value)
        case ast.Pass() | ast.AnnAssign() | ast.Import() | ast.ImportFrom():
            # `capture` has run the imports already, and an annotation without a value does nothing.
            pass
        case _:
            context.fail(
                f"{_UNSUPPORTED_KEYWORDS.get(type(node), 'this statement')} is not supported in a kernel"
            )


def _as_loop(frame: Frame, node: ast.For) -> loops.ForLoop:
    return loops.ForLoop(
        target=node.target,
        iterable=node.iter,
        body=lambda: frame.execute(node.body),
        assigned=assigned_names([node]),
        orelse=node.orelse,
    )
