"""Cuts large or shared expressions into pieces, which are searched alone and put together again.

Time then grows with the number of pieces, and a term that several outputs share stays one term. A piece is
identified by its root, and a whole is the problem of one uncut output.
"""

from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.problem import Columns, Outcome, Problem, Rewrite, take
from poseidon_lab.ir.expr import Expr, partial_derivative, size, substitute, var, variables, walk
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate
from poseidon_lab.targets.costs import is_libm_call

# A piece has up to this many operations, which a small e-graph can still explore. It may have twice as many
# to keep a cancellation whole.
_PIECE_SIZE = 20
# Each piece needs exact values of its own, so it gets only this many points.
_POINTS = 192
# A node is sensitive if the result magnifies its relative error this much, at more than this share of the
# points. Four lost bits are more than a rewrite of the piece alone could make up for.
_SENSITIVE_CONDITION = 16
_SENSITIVE_SHARE = 0.2
# The pieces are put together once for each of these. Every piece then takes its cheapest rewrite that is
# within this many bits of its best. That gives an accurate result, a balanced one and a fast one.
_TOLERANCES = (0.0, 0.75, 4.0)


def cut(outputs: Sequence[Expr], sensitive: Container[Expr] = ()) -> list[Expr]:
    """Divide the outputs' operations into pieces, and return the roots of the pieces, operands first.

    Each output is a root. Any other node joins the piece of its users if they are all in one piece that has room,
    and otherwise becomes a root. A cut at a `sensitive` node would hide a cancellation from the search, so such a
    node is copied into every piece that uses it, until one of them has twice the usual size.
    """
    nodes = [node for node in walk(*outputs) if node.args]
    # These are the size of each piece so far, by its root, and the roots of the pieces that use each node.
    sizes = dict.fromkeys(outputs, 0)
    users: dict[Expr, set[Expr]] = {}
    for node in reversed(nodes):
        is_output = node in sizes
        if is_output:
            pieces = {node}
        else:
            largest = max(sizes[root] for root in users[node])
            if node in sensitive:
                joins_users = largest < 2 * _PIECE_SIZE
            else:
                joins_users = len(users[node]) == 1 and largest < _PIECE_SIZE
            pieces = users[node] if joins_users else {node}
        for root in pieces:
            sizes[root] = sizes.get(root, 0) + 1
        for arg in node.args:
            users.setdefault(arg, set()).update(pieces)
    return [node for node in nodes if node in sizes]


def _sensitive_nodes(expr: Expr, problem: Problem) -> set[Expr]:
    """Return the nodes whose rounding the result often magnifies, found by reverse-mode differentiation."""
    columns = take(problem.columns, slice(_POINTS))
    values: dict[Expr, Array] = {}
    sensitive = set()
    with np.errstate(all="ignore"):
        # An adjoint is the relative change of the result per unit of change in the node.
        adjoints = {expr: 1 / evaluate(expr, columns, F64, values)}
        for node in reversed(walk(expr)):
            # A condition number that is NaN counts as large.
            is_harmless = np.abs(adjoints[node] * values[node]) < _SENSITIVE_CONDITION
            if node.args and (~is_harmless).mean() > _SENSITIVE_SHARE:
                sensitive.add(node)
            for index, arg in enumerate(node.args):
                slope = evaluate(partial_derivative(node.op, index, node.args, node), columns, F64, values)
                adjoints[arg] = adjoints.get(arg, 0) + adjoints[node] * slope
    return sensitive


class Pieces:
    """The outputs of one subgraph, cut into pieces.

    The caller searches each of `problems`, hands each outcome to `record`, and then calls `assembled`.
    """

    def __init__(self, wholes: Sequence[Problem]) -> None:
        exprs = [fold(whole.expr) for whole in wholes]
        sensitive: set[Expr] = set()
        for expr, whole in zip(exprs, wholes):
            sensitive |= _sensitive_nodes(expr, whole)
        self._roots = cut(exprs, sensitive)
        # In a piece's body, other pieces are variables. A name such as [1] cannot clash with a user's.
        self._variables = {root: var(f"[{number}]") for number, root in enumerate(self._roots, 1)}
        self._bodies = {
            root: root.with_args(substitute(arg, self._variables) for arg in root.args)
            for root in self._roots
        }
        # A piece that has been searched has a rewrite here for each of the tolerances.
        self._chosen: dict[Expr, dict[float, Rewrite]] = {}
        # These are the pieces that are worth a search, by their roots.
        self.problems: dict[Expr, Problem] = {}
        for expr, whole in zip(exprs, wholes):
            self._add_problems(expr, whole)

    def _add_problems(self, expr: Expr, whole: Problem) -> None:
        """Add a problem, on the points of `whole`, for each piece of `expr` that has none yet.

        `expr` is the folded expression of `whole`. A piece of a single operation is not worth a search.
        """
        columns = take(whole.columns, slice(_POINTS))
        values: dict[Expr, Array] = {}
        evaluate(expr, columns, whole.type, values)
        roots = [root for root in self._roots if root in values]
        columns |= {self._variables[root].value: values[root] for root in roots}
        for root in roots:
            if root in self.problems or size(self._bodies[root]) <= 1:
                continue
            if problem := _piece_problem(self._bodies[root], whole, columns):
                self.problems[root] = problem

    def record(self, root: Expr, outcome: Outcome) -> None:
        """Record, for each tolerance, the cheapest of the outcome's rewrites that is accurate enough for `root`."""
        problem = self.problems[root]
        cheapest_first = outcome.rewrites[problem.type]
        if not cheapest_first:
            return
        errors = np.array([_mean_bits(rewrite, problem) for rewrite in cheapest_first])
        chosen = {}
        for tolerance in _TOLERANCES:
            accurate_enough = np.flatnonzero(errors <= errors.min() + tolerance)
            chosen[tolerance] = cheapest_first[accurate_enough[0]]
        self._chosen[root] = chosen

    def assembled(self, whole: Problem) -> list[Rewrite]:
        """Return an output put together from the rewrites of its pieces, once for each tolerance."""
        expr = fold(whole.expr)
        if expr not in self._variables:
            # The output has folded to a variable or a number, which is no piece.
            return []
        return [self._assemble(expr, tolerance) for tolerance in _TOLERANCES]

    def _assemble(self, expr: Expr, tolerance: float) -> Rewrite:
        """Return `expr` with each piece replaced by its rewrite for `tolerance`, and with all their steps."""
        needed = set(walk(expr))
        pieces = []
        steps = []
        definitions: dict[Expr, Expr] = {}
        for root in self._roots:
            if root not in needed:
                continue
            piece = self._chosen[root][tolerance] if root in self._chosen else Rewrite(self._bodies[root])
            variable = self._variables[root]
            definitions[variable] = substitute(piece.expr, definitions)
            steps += [f"piece {variable}: {step}" for step in piece.steps]
            pieces.append(piece)
        return Rewrite(
            definitions[self._variables[expr]],
            tuple(steps),
            approximate=any(piece.approximate for piece in pieces),
            compensated=any(piece.compensated for piece in pieces),
            no_further_rewrites=any(piece.no_further_rewrites for piece in pieces),
            branches=any(piece.branches for piece in pieces),
        )


def _mean_bits(rewrite: Rewrite, problem: Problem) -> float:
    return metrics.bits(evaluate(rewrite.expr, problem.columns, problem.type), problem.exact).mean()


def _piece_problem(body: Expr, whole: Problem, values: Columns) -> Problem | None:
    """Return the problem of searching one piece, given the `values` of the inputs and of the other pieces.

    The result is None if the piece reads no variable, reads a piece that is constant, or has no valid point.
    """
    columns = {name: values[name] for name in variables(body)}
    # The value of a constant piece is a scalar, and not a column.
    reads_a_constant_piece = any(column.ndim == 0 for column in columns.values())
    if not columns or reads_a_constant_piece:
        return None
    columns = take(columns, np.all([np.isfinite(column) for column in columns.values()], axis=0))
    exact = exact_values(body, columns, whole.type)
    is_valid = np.isfinite(exact)
    if not is_valid.any():
        return None
    columns = take(columns, is_valid)
    box = {}
    for name, column in columns.items():
        # An input keeps its range. Another piece gets the range of its values here.
        box[name] = whole.box.get(name, (float(column.min()), float(column.max())))
    costs = whole.costs
    if any(is_libm_call(node.op) for node in walk(whole.expr)):
        # One library call keeps the whole expression scalar. So even a piece without calls must not get the
        # prices of vectorised code, which `without_calls` holds.
        costs = replace(costs, without_calls=None)
    return Problem(
        expr=body,
        written=body,
        type=whole.type,
        columns=columns,
        exact=exact[is_valid],
        box=box,
        costs=costs,
        exclude=whole.exclude,
    )
