"""What a replacement must keep of the expression that it replaces: its roundings, and its NaNs."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from poseidon_lab.candidates.sites import Site
from poseidon_lab.ir.edits import Replacement, typed_operations
from poseidon_lab.ir.expr import Expr, var, walk
from poseidon_lab.ir.function import Value
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.raising import conjunction, conjuncts
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.arrays import evaluate

# Operands that typically agree to this relative distance are one real value, computed in two ways.
_SAME_OPERAND = 1e-2
# These may give a number although an operand is NaN.
_DROPPING_NAN = ("fmin", "fmax", "hypot", "pow", "copysign")
_FALSE_AT_NAN = ("lt", "le", "gt", "ge", "eq")


def matched_roundings(
    change: Replacement, site: Site, roundings: Container[Value]
) -> dict[Expr, Value] | None:
    """The rounding as written that each of the replacement's stands for, or None if it has lost one.

    A rewrite spells a rounding's operand in its own way, so the two are matched by their values on the sample.
    """
    cone = site.subgraph.cone(site.output, roundings)
    read = dict.fromkeys(arg for instr in cone for arg in instr.args)
    wanted = [value for value in read if isinstance(value, Value) and value in site.subgraph.members]
    wanted = [value for value in wanted if value in roundings]
    if not wanted:
        return {}
    written = typed_operations(site.subgraph, {})
    known: dict[Expr, Array] = {}

    def distance(ours: Expr, theirs: Expr) -> float:
        if ours.op != theirs.op or not len(site.exact):
            return np.inf
        pairs = zip(ours.args, theirs.args)
        return max(_distance(*(evaluate(x, site.columns, site.output.type, known) for x in p)) for p in pairs)

    found = {}
    for node in walk(change.expr, *filter(None, [change.guard])):
        distances = [distance(node, written[value]) for value in wanted]
        if min(distances) < _SAME_OPERAND:
            found[node] = wanted[int(np.argmin(distances))]
    return found if set(found.values()) == set(wanted) else None


def _distance(a: Array, b: Array) -> float:
    with np.errstate(all="ignore"):
        relative = np.where(a == b, 0.0, np.abs(a - b) / np.abs(b))
    # The mean tells apart two operands that differ at only a few points.
    return float(np.mean(np.fmin(relative, 1.0)))


def passing_on_nan(change: Replacement) -> Replacement:
    """With a guard against NaN in each input that the new expression might not pass on."""
    subgraph = change.subgraph
    tests = conjuncts(change.guard) if change.guard else []
    covered = set(_spreading(change.expr))
    for test in tests:
        if test.op in _FALSE_AT_NAN:
            covered.update(*map(_spreading, test.args))
    read = {arg for instr in subgraph.cone(change.output) for arg in instr.args}
    added = []
    for value in subgraph.inputs:
        if value in read and subgraph.names[value] not in covered:
            variable = var(subgraph.names[value], value.type)
            added.append(Expr("eq", (variable, variable), type_=value.type))
    return replace(change, guard=conjunction([*tests, *added])) if added else change


def _spreading(expr: Expr) -> frozenset[str]:
    """The variables that, if they are NaN, surely make `expr` NaN."""
    found: dict[Expr, frozenset[str]] = {}
    for node in walk(expr):
        operands = [found[arg] for arg in node.args]
        if node.op == "var":
            found[node] = frozenset([node.value])
        elif node.op in ("if", "select"):
            found[node] = operands[1] & operands[2]
        elif node.op == "copysign" or (node.op == "pow" and node.args[1].op == "num" and node.args[1].value):
            found[node] = operands[0]
        elif node.op == "cast" or (node.op in OPERATORS and node.op not in _DROPPING_NAN):
            found[node] = frozenset().union(*operands)
        else:
            found[node] = frozenset()
    return found[expr]
