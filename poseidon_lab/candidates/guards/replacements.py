"""What a replacement must keep of the expression that it replaces: its roundings, and its NaNs.

A replacement is the new expression for one output of a subgraph. A rounding here is an operation such as `floor` or
`fmod`, whose result can jump, and which is therefore always computed as written.
"""

from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.candidates.sites import Site
from poseidon_lab.ir.edits import Replacement, typed_operations
from poseidon_lab.ir.expr import Expr, var, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.raising import conjunction, conjuncts
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Value
from poseidon_lab.targets.arrays import evaluate

# Operands within this mean relative distance are taken for one real value, computed in two ways. It is loose,
# since one of the two ways may have lost most of its digits.
_SAME_OPERAND_DISTANCE = 1e-2
# These operators may give a number although an operand is NaN.
_DROPPING_NAN = ("fmin", "fmax", "hypot", "pow", "copysign")
# These comparisons fail if an operand is NaN.
_FALSE_AT_NAN = ("lt", "le", "gt", "ge", "eq")


def matched_roundings(
    replacement: Replacement, site: Site, roundings: Container[Value]
) -> dict[Expr, Value] | None:
    """Map each rounding in the replacement to the kernel's rounding that it stands for.

    Return None if the replacement lacks a rounding that the site reads. A rewrite spells a rounding's operand
    in its own way, so roundings are matched by their operands' values on the site's sample.
    """
    required = _roundings_read(site, roundings)
    if not required:
        return {}
    as_written = typed_operations(site.subgraph, {})
    roots = [replacement.expr]
    if replacement.guard:
        roots.append(replacement.guard)
    evaluated: dict[Expr, Array] = {}
    matches = {}
    for node in walk(*roots):
        distances = [_operand_distance(node, as_written[value], site, evaluated) for value in required]
        if min(distances) < _SAME_OPERAND_DISTANCE:
            matches[node] = required[int(np.argmin(distances))]
    if set(matches.values()) != set(required):
        return None
    return matches


def _roundings_read(site: Site, roundings: Container[Value]) -> list[Value]:
    """Return the roundings of the site's subgraph that its output reads without another rounding in between."""
    cone = site.subgraph.cone(site.output, roundings)
    operands = dict.fromkeys(arg for instr in cone for arg in instr.args if isinstance(arg, Value))
    return [value for value in operands if value in site.subgraph.members and value in roundings]


def _operand_distance(node: Expr, rounding: Expr, site: Site, evaluated: dict[Expr, Array]) -> float:
    """Return the greatest mean relative distance between an operand of `node` and the same operand of `rounding`.

    The distance is measured on the site's sample. It is infinite if the operators differ or the sample is empty.
    `evaluated` is a cache of the values of subexpressions.
    """
    if node.op != rounding.op or not len(site.exact):
        return np.inf

    def on_sample(expr: Expr) -> Array:
        return evaluate(expr, site.columns, site.output.type, evaluated)

    pairs = zip(node.args, rounding.args)
    return max(_mean_relative_distance(on_sample(new), on_sample(old)) for new, old in pairs)


def _mean_relative_distance(a: Array, b: Array) -> float:
    """Return the mean of |a - b| / |b|, where each point counts as at most 1.

    Unlike a median, the mean tells apart arrays that differ at only a few points.
    """
    with np.errstate(all="ignore"):
        relative = np.where(a == b, 0.0, np.abs(a - b) / np.abs(b))
    return float(np.mean(np.fmin(relative, 1.0)))


def passing_on_nan(replacement: Replacement) -> Replacement:
    """Return the replacement with `x == x` added to its guard for each input x whose NaN it might lose.

    Where that test fails, the expression as written is computed, and so a NaN comes out if it did before.
    """
    subgraph = replacement.subgraph
    read = {arg for instr in subgraph.cone(replacement.output) for arg in instr.args}
    inputs = [var(subgraph.names[value], value.type) for value in subgraph.inputs if value in read]
    guard = with_nan_tests(replacement.guard, replacement.expr, inputs)
    if guard is replacement.guard:
        return replacement
    # Tests for NaN alone do not tie a replacement to the inputs' ranges.
    beyond_inputs = replacement.beyond_inputs or replacement.guard is None
    return replace(replacement, guard=guard, beyond_inputs=beyond_inputs)


def with_nan_tests(guard: Expr | None, expr: Expr, inputs: Sequence[Expr]) -> Expr | None:
    """Return the guard with `x == x` added for each of the typed variables whose NaN `expr` might lose."""
    tests = conjuncts(guard) if guard else []
    # An input needs no test if its NaN reaches the result anyway, or makes the guard fail.
    covered = set(_nan_propagators(expr))
    for test in tests:
        if test.op in _FALSE_AT_NAN:
            for operand in test.args:
                covered |= _nan_propagators(operand)
    nan_tests = [Expr("eq", (x, x), type_=x.type) for x in inputs if x.value not in covered]
    return conjunction([*tests, *nan_tests]) if nan_tests else guard


def _nan_propagators(expr: Expr) -> frozenset[str]:
    """Return the names of the variables that, if they are NaN, surely make `expr` NaN."""
    propagators: dict[Expr, frozenset[str]] = {}
    for node in walk(expr):
        of_operands = [propagators[arg] for arg in node.args]
        if node.op == "var":
            propagators[node] = frozenset([node.value])
        elif node.op in ("if", "select"):
            _, of_true_arm, of_false_arm = of_operands
            propagators[node] = of_true_arm & of_false_arm
        elif node.op == "copysign" or _is_nonzero_constant_power(node):
            propagators[node] = of_operands[0]
        elif node.op == "cast" or (node.op in OPERATORS and node.op not in _DROPPING_NAN):
            propagators[node] = frozenset().union(*of_operands)
        else:
            propagators[node] = frozenset()
    return propagators[expr]


def _is_nonzero_constant_power(node: Expr) -> bool:
    """Whether the node is a `pow` with a constant exponent other than 0, so that a NaN base gives NaN."""
    if node.op != "pow":
        return False
    _, exponent = node.args
    return exponent.op == "num" and exponent.value != 0
