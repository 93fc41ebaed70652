"""The concrete frame, which connects `Frame` to the dispatchers for statements and expressions."""

import ast
from collections.abc import Sequence

from poseidon_lab.frontends.python import lists
from poseidon_lab.frontends.python.capture import Captured
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.interpreter.expressions import lower_expression
from poseidon_lab.frontends.python.interpreter.frame import Frame
from poseidon_lab.frontends.python.interpreter.inlining import run_function
from poseidon_lab.frontends.python.interpreter.statements import lower_statement
from poseidon_lab.frontends.python.values import PyValue, Variables


def interpret(context: Context, source: Captured, arguments: Variables) -> PyValue:
    """Emit the body of the kernel, and return the value that it returns.

    The kernel's frame stays on the context's stack, since a returned whole array has its element among that
    frame's variables.
    """
    frame = _DispatchingFrame(context, source, arguments)
    context.frames.append(frame)
    return run_function(frame, source.tree)


class _DispatchingFrame(Frame):
    def evaluate(self, node: ast.expr) -> PyValue:
        outer_location = self.builder.location
        self.builder.location = self.source.location(node)
        value = lists.identify_new_list(self.context, lower_expression(self, node), node)
        self.builder.location = outer_location
        return value

    def execute(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            if not self.is_reachable:
                return
            self.builder.location = self.source.location(statement)
            self.builder.check_size()
            lower_statement(self, statement)
