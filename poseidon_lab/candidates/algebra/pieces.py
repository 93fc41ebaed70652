"""Large or shared expressions, cut into pieces that are searched alone and put together again.

Time then grows with the number of pieces, and a term that several outputs share stays one term.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.problem import Outcome, Problem, Rewrite, take
from poseidon_lab.ir.expr import Expr, partial_derivative, size, substitute, var, variables, walk
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate

_PIECE = 20
_ROWS = 192
_MAGNIFIED = 16
# Each way of putting pieces together takes, of every piece, the cheapest rewrite that is within
# this many bits of the piece's best.
_TOLERANCES = (0.0, 0.75, 4.0)


def cut(outputs: Sequence[Expr], delicate: Container[Expr] = ()) -> list[Expr]:
    """The roots of the pieces, operands first. A node joins its users if all are in one piece.

    A cut at a `delicate` node would hide a cancellation from the search, so each user gets a copy.
    """
    owners: dict[Expr, set[Expr]] = {}
    sizes = dict.fromkeys(outputs, 0)
    for node in reversed(nodes := walk(*outputs)):
        if node.args:
            own = owners.get(node, {node})
            largest = max(sizes[owner] for owner in own)
            full = largest >= 2 * _PIECE if node in delicate else len(own) > 1 or largest >= _PIECE
            for owner in (own := {node} if full or node in sizes else own):
                sizes[owner] = sizes.get(owner, 0) + 1
            for arg in node.args:
                owners.setdefault(arg, set()).update(own)
    return [node for node in nodes if node in sizes and node.args]


def _delicate(expr: Expr, problem: Problem) -> Iterator[Expr]:
    """The nodes whose rounding the result magnifies, at a fair share of the points."""
    columns, known = take(problem.columns, slice(_ROWS)), dict[Expr, Array]()
    with np.errstate(all="ignore"):
        adjoints = {expr: 1 / evaluate(expr, columns, F64, known)}
        for node in reversed(walk(expr)):
            if node.args and (~(np.abs(adjoints[node] * known[node]) < _MAGNIFIED)).mean() > 0.2:
                yield node
            for index, arg in enumerate(node.args):
                slope = evaluate(partial_derivative(node.op, index, node.args, node), columns, F64, known)
                adjoints[arg] = adjoints.get(arg, 0) + adjoints[node] * slope


class Pieces:
    def __init__(self, problems: Sequence[Problem]) -> None:
        exprs = [fold(problem.expr) for problem in problems]
        self._roots = cut(exprs, {node for pair in zip(exprs, problems) for node in _delicate(*pair)})
        # These names cannot be a user's, and read well in a derivation.
        self._names = {root: var(f"[{number}]") for number, root in enumerate(self._roots, 1)}
        self._bodies = {r: r.with_args(substitute(arg, self._names) for arg in r.args) for r in self._roots}
        self._chosen: dict[Expr, list[Rewrite]] = {}
        # The pieces that are worth a search, each on the points of the first output that needs it.
        self.problems: dict[Expr, Problem] = {}
        for problem, expr in zip(problems, exprs):
            known: dict[Expr, Array] = {}
            evaluate(expr, columns := take(problem.columns, slice(_ROWS)), problem.type, known)
            values = columns | {self._names[root].value: known[root] for root in self._roots if root in known}
            for root in self._roots:
                if root in known and root not in self.problems and size(self._bodies[root]) > 1:
                    self._add(root, problem, values)

    def _add(self, root: Expr, whole: Problem, values: Mapping[str, Array]) -> None:
        body = self._bodies[root]
        columns = {name: values[name] for name in variables(body)}
        if not columns or any(column.ndim == 0 for column in columns.values()):
            return
        columns = take(columns, np.all([np.isfinite(column) for column in columns.values()], axis=0))
        exact = exact_values(body, columns, whole.type)
        if (valid := np.isfinite(exact)).any():
            columns = take(columns, valid)
            box = {n: whole.box.get(n) or (float(c.min()), float(c.max())) for n, c in columns.items()}
            calls = whole.costs.given(node.op for node in walk(whole.expr)) is whole.costs
            costs = replace(whole.costs, without_calls=None) if calls else whole.costs
            self.problems[root] = Problem(
                body, body, whole.type, columns, exact[valid], box, costs, exclude=whole.exclude
            )

    def record(self, root: Expr, outcome: Outcome) -> None:
        problem = self.problems[root]
        usable = outcome.rewrites[problem.type]
        bits = [
            metrics.bits(evaluate(r.expr, problem.columns, problem.type), problem.exact).mean()
            for r in usable
        ]
        if usable:
            self._chosen[root] = [
                next(r for r, b in zip(usable, bits) if b <= min(bits) + t) for t in _TOLERANCES
            ]

    def assembled(self, problem: Problem) -> list[Rewrite]:
        expr, found = fold(problem.expr), []
        needed = set(walk(expr))
        for level in range(len(_TOLERANCES)) if expr in self._names else ():
            whole, built = Rewrite(expr), dict[Expr, Expr]()
            for root in (root for root in self._roots if root in needed):
                piece = self._chosen[root][level] if root in self._chosen else Rewrite(self._bodies[root])
                built[self._names[root]] = substitute(piece.expr, built)
                whole = replace(
                    whole,
                    steps=(*whole.steps, *(f"piece {self._names[root]}: {step}" for step in piece.steps)),
                    approximate=whole.approximate or piece.approximate,
                    compensated=whole.compensated or piece.compensated,
                    branches=whole.branches or piece.branches,
                    finished=whole.finished or piece.finished,
                )
            found.append(whole.then(built[self._names[expr]]))
        return found
