"""From expressions to instructions."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace

from poseidon_lab.ir.builder import Builder, named_constant, real_constant
from poseidon_lab.ir.expr import NAMED_CONSTANTS, Expr, walk
from poseidon_lab.ir.types import I64, Type
from poseidon_lab.ir.values import Const, Operand, integer


def lower(builder: Builder, expr: Expr, bindings: Mapping[str, Operand], type_: Type) -> Operand:
    """Emit the expression, with its untyped nodes in `type_` and its variables read from `bindings`.

    An `if` becomes a select where both its arms are computed anyway, and otherwise a branch.
    """
    return _Scope(builder, bindings, type_).lower(expr)


def lower_all(
    builder: Builder, exprs: Iterable[Expr], bindings: Mapping[str, Operand], type_: Type
) -> list[Operand]:
    """Lower several expressions, and emit only once what they share."""
    scope = _Scope(builder, bindings, type_)
    return [scope.lower(expr) for expr in exprs]


def copies_emitted(expr: Expr, known: Set[Expr]) -> Counter[Expr]:
    """Count how often `lower` emits each node that is not `known`. One that only some arms need is emitted in each."""
    unconditional = unconditional_nodes(expr, known)
    copies = Counter(unconditional)
    emitted = set(known)
    for node in unconditional:
        if node.op == "if":
            for arm in node.args[1:]:
                copies += copies_emitted(arm, emitted)
        emitted.add(node)
    return copies


@dataclass(frozen=True)
class _Scope:
    """A stretch of code in which each node that has been emitted can be used again."""

    builder: Builder
    bindings: Mapping[str, Operand]
    default_type: Type
    emitted: dict[Expr, Operand] = field(default_factory=dict)

    def lower(self, expr: Expr) -> Operand:
        """Emit the nodes of the expression that this scope has not emitted yet, and return the root's operand."""
        for node in unconditional_nodes(expr, known=self.emitted):
            self.emitted[node] = self._emit(node)
        return self.emitted[expr]

    def _emit(self, node: Expr) -> Operand:
        """Emit one node. Its operands have been emitted, except perhaps for the arms of an `if`."""
        type_ = node.type or self.default_type
        if node.op == "var":
            return self.builder.cast(self.bindings[node.value], type_)
        if node.op == "num":
            return integer(int(node.value)) if type_ is I64 else real_constant(node.value, type_)
        if node.op in NAMED_CONSTANTS:
            return named_constant(node.op, type_)
        if node.op == "if":
            return self._emit_if(*node.args)
        operands = [self.emitted[arg] for arg in node.args]
        match node.op, operands:
            case "cast", [operand]:
                return self.builder.cast(operand, type_)
            case "neg", [Const() as constant]:
                return Const(-constant.value, type_, -constant.meaning)
        return self.builder.operation(node.op, *operands)

    def _emit_if(self, test: Expr, if_true: Expr, if_false: Expr) -> Operand:
        """Emit a select if both arms have been emitted, and otherwise a branch in which each arm is lowered."""
        condition = self.emitted[test]
        if if_true in self.emitted and if_false in self.emitted:
            return self.builder.operation("select", condition, self.emitted[if_true], self.emitted[if_false])
        (merged,) = self.builder.choose(
            condition,
            lambda: [self._inner_scope().lower(if_true)],
            lambda: [self._inner_scope().lower(if_false)],
        )
        return merged

    def _inner_scope(self) -> "_Scope":
        """The scope of one arm of a branch. What is emitted in it cannot be used outside."""
        return replace(self, emitted=dict(self.emitted))


def unconditional_nodes(expr: Expr, known: Container[Expr]) -> list[Expr]:
    """The nodes that are needed whichever way the `if`s go and are not yet `known`, operands first."""
    nodes = walk(expr, known=known)
    if not any(node.op == "if" for node in nodes):
        return nodes
    # For each node, these are the nodes that computing it always takes, itself included.
    always_needs: dict[Expr, frozenset[Expr]] = {}
    for node in nodes:
        needs = [always_needs.get(arg, frozenset()) for arg in node.args]
        if node.op == "if":
            of_test, of_true_arm, of_false_arm = needs
            # An arm that is a variable or a constant costs nothing, so it counts as needed.
            leaves = frozenset(arm for arm in node.args[1:] if not arm.args)
            needs = [of_test, of_true_arm & of_false_arm, leaves]
        always_needs[node] = frozenset([node]).union(*needs)
    return [node for node in nodes if node in always_needs[expr]]
