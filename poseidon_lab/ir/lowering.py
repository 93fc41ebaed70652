"""From expressions to instructions."""

from collections.abc import Iterable, Mapping

from poseidon_lab.ir.builder import Builder, named_constant, real_constant
from poseidon_lab.ir.expr import NAMED_CONSTANTS, Expr, walk
from poseidon_lab.ir.function import Const, Operand
from poseidon_lab.ir.types import Type


def lower(builder: Builder, expr: Expr, bindings: Mapping[str, Operand], type_: Type) -> Operand:
    """Emit `expr`, its untyped nodes in `type_`. An `if` becomes a branch unless its arms are free."""
    return _lower(builder, expr, bindings, type_, {})


def lower_all(
    builder: Builder, exprs: Iterable[Expr], bindings: Mapping[str, Operand], type_: Type
) -> list[Operand]:
    """What they share is emitted once."""
    done: dict[Expr, Operand] = {}
    return [_lower(builder, expr, bindings, type_, done) for expr in exprs]


def _lower(
    builder: Builder, expr: Expr, bindings: Mapping[str, Operand], type_: Type, done: dict[Expr, Operand]
) -> Operand:
    for node in unconditional(expr, done):
        own_type = node.type or type_
        if node.op == "var":
            done[node] = builder.cast(bindings[node.value], own_type)
        elif node.op == "num":
            done[node] = real_constant(node.value, own_type)
        elif node.op in NAMED_CONSTANTS:
            done[node] = named_constant(node.op, own_type)
        elif node.op == "if" and not all(arm in done for arm in node.args[1:]):
            arms = [lambda a=arm: [_lower(builder, a, bindings, type_, dict(done))] for arm in node.args[1:]]
            (done[node],) = builder.choose(done[node.args[0]], *arms)
        elif node.op == "cast":
            done[node] = builder.cast(done[node.args[0]], own_type)
        elif node.op == "neg" and isinstance(operand := done[node.args[0]], Const):
            done[node] = Const(-operand.value, own_type, -operand.meaning)
        else:
            operands = [done[arg] for arg in node.args]
            done[node] = builder.operation("select" if node.op == "if" else node.op, *operands)
    return done[expr]


def unconditional(expr: Expr, known: Mapping[Expr, object]) -> list[Expr]:
    """The nodes that are computed whichever way the `if`s go, operands first."""
    nodes = walk(expr, known=known)
    if not any(node.op == "if" for node in nodes):
        return nodes
    needs: dict[Expr, frozenset[Expr]] = {}
    for node in nodes:
        parts = [needs.get(arg, frozenset()) for arg in node.args]
        if node.op == "if":
            leaves = (arm for arm in node.args[1:] if not arm.args)
            parts = [parts[0], parts[1] & parts[2], frozenset(leaves)]
        needs[node] = frozenset([node]).union(*parts)
    return [node for node in nodes if node in needs[expr]]
