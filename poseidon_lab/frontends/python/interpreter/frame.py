"""The state of one call that is being inlined."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from poseidon_lab.frontends.python import columns
from poseidon_lab.frontends.python.capture import Builtin, Captured
from poseidon_lab.frontends.python.context import Activation, Context
from poseidon_lab.frontends.python.logic import truth
from poseidon_lab.frontends.python.merging import Edge, join
from poseidon_lab.frontends.python.syntax import assigned_names, dotted_name
from poseidon_lab.frontends.python.values import UNBOUND, PyValue, Variables
from poseidon_lab.ir.values import Operand

# On the edge from a return, the returned value is the variable of this name. Its phis are named after it.
RESULT = "result"


@dataclass(eq=False)
class Scope:
    """The scope of a comprehension, whose targets are variables of its own."""

    names: Sequence[str]
    # These are the outer variables that its targets hide.
    hidden: Variables
    # These are the values of its targets once it has ended, which a closure made inside it still sees.
    final: Variables = field(default_factory=dict)

    def outside(self, variables: Variables) -> Variables:
        """Return the variables as they look from outside the comprehension."""
        return {name: value for name, value in variables.items() if name not in self.names} | self.hidden


@dataclass
class LoopJumps:
    """The edges from a loop's `break` and `continue` statements that do not have their target yet."""

    breaks: list[Edge] = field(default_factory=list)
    continues: list[Edge] = field(default_factory=list)


class Frame(Activation, ABC):
    """One call of a function: its present variables, and the jumps that are pending."""

    def __init__(self, context: Context, source: Captured, variables: Variables) -> None:
        super().__init__(variables, entry=context.builder.current)
        self.context = context
        self.builder = context.builder
        self.source = source
        # This is false after a jump, until another path arrives.
        self.is_reachable = True
        self.returns: list[Edge] = []
        self.variables_at_returns: list[Variables] = []
        # These are the loops and the comprehensions around the code being lowered, the innermost last.
        self.loops: list[LoopJumps] = []
        self.scopes: list[Scope] = []
        # These are the variables `u` for which the function has an assignment to `u[i]`.
        self.subscript_assigned: set[str] = set()

    @abstractmethod
    def evaluate(self, node: ast.expr) -> PyValue:
        """Emit the expression, and return its value."""

    @abstractmethod
    def execute(self, statements: Sequence[ast.stmt]) -> None:
        """Emit the statements, up to the first that cannot be reached."""

    def new_frame(self, source: Captured, variables: Variables) -> "Frame":
        """Return a frame for a call that begins in the current block."""
        return type(self)(self.context, source, variables)

    def condition(self, node: ast.expr) -> Operand:
        """Emit the expression, and return its truth value."""
        return truth(self.context, self.evaluate(node))

    def leave(self, edges: list[Edge]) -> None:
        """End the current path with a jump whose target is not known yet, by adding its edge to `edges`."""
        if self.is_reachable:
            edges.append(Edge(self.builder.current, self.variables))
        self.is_reachable = False

    def leave_function(self, result: PyValue) -> None:
        """End the current path with a return, by adding its edge to `returns`.

        `result` is UNBOUND on a path that raises an exception.
        """
        if result is not UNBOUND:
            self.variables_at_returns.append(self.variables)
        if self.is_reachable:
            self.returns.append(
                Edge(self.builder.current, {RESULT: result} | columns.elements(self.variables))
            )
        self.is_reachable = False

    def arrive(self, edges: Sequence[Edge]) -> None:
        """Join the edges, and continue in their block with their merged variables.

        If there are no edges, what follows cannot be reached.
        """
        self.variables = dict(join(self.context, edges)) if edges else {}
        self.is_reachable = bool(edges)

    @contextmanager
    def comprehension_scope(self, clauses: Sequence[ast.comprehension]) -> Iterator[None]:
        """Run a `with` block in which the clauses' targets are assigned, and restore the outer variables after it."""
        names = assigned_names([clause.target for clause in clauses])
        scope = Scope(names, hidden=self._values_of(names))
        self.scopes.append(scope)
        yield
        self.scopes.pop()
        scope.final = self._values_of(names)
        self.variables = scope.outside(self.variables)

    def _values_of(self, names: Sequence[str]) -> Variables:
        return {name: self.variables[name] for name in names if name in self.variables}

    def may_have_effects(self, node: ast.AST) -> bool:
        """Whether evaluating the node may assign a variable or write memory: it has a `:=` or calls user code."""
        for part in ast.walk(node):
            if isinstance(part, ast.NamedExpr):
                return True
            if isinstance(part, ast.Call) and not self._names_a_builtin(part.func):
                return True
        return False

    def _names_a_builtin(self, node: ast.expr) -> bool:
        path = dotted_name(node)
        if path is None or path in self.variables:
            return False
        return isinstance(self.source.free.get(path), Builtin)
