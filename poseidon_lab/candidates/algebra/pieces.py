"""Large or shared expressions, cut into pieces that are searched alone and put together again.

Time then grows with the number of pieces, and a term that several outputs share stays one term.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.backends.arrays import evaluate
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.problem import Outcome, Problem, Rewrite, take
from poseidon_lab.ir.expr import Expr, size, substitute, var, variables, walk
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import exact_values

_PIECE = 20
_ROWS = 192
# Each way of putting pieces together takes, of every piece, the cheapest rewrite that is within
# this many bits of the piece's best.
_TOLERANCES = (0.0, 0.75, 4.0)


def cut(outputs: Sequence[Expr]) -> list[Expr]:
    """The roots of the pieces, operands first. A node joins its users if all are in one piece."""
    owners: dict[Expr, set[Expr]] = {}
    sizes = dict.fromkeys(outputs, 0)
    for node in reversed(nodes := walk(*outputs)):
        if node.args:
            (owner, *others) = owners.get(node) or {node}
            owner = node if node in sizes or others or sizes[owner] >= _PIECE else owner
            sizes[owner] = sizes.get(owner, 0) + 1
            for arg in node.args:
                owners.setdefault(arg, set()).add(owner)
    return [node for node in nodes if node in sizes and node.args]


class Pieces:
    def __init__(self, problems: Sequence[Problem]) -> None:
        exprs = [fold(problem.expr) for problem in problems]
        self._roots = cut(exprs)
        # These names cannot be a user's, and read well in a derivation.
        self._names = {root: var(f"[{number}]") for number, root in enumerate(self._roots, 1)}
        self._bodies = {r: r.with_args(substitute(arg, self._names) for arg in r.args) for r in self._roots}
        self._chosen: dict[Expr, list[Rewrite]] = {}
        # The pieces that are worth a search, each on the points of the first output that needs it.
        self.problems: dict[Expr, Problem] = {}
        for problem, expr in zip(problems, exprs):
            known: dict[Expr, np.ndarray] = {}
            evaluate(expr, columns := take(problem.columns, slice(_ROWS)), problem.type, known)
            values = columns | {self._names[root].value: known[root] for root in self._roots if root in known}
            for root in self._roots:
                if root in known and root not in self.problems and size(self._bodies[root]) > 1:
                    self._add(root, problem, values)

    def _add(self, root: Expr, whole: Problem, values: Mapping[str, np.ndarray]) -> None:
        body = self._bodies[root]
        columns = {name: values[name] for name in variables(body)}
        if not columns or any(column.ndim == 0 for column in columns.values()):
            return
        columns = take(columns, np.all([np.isfinite(column) for column in columns.values()], axis=0))
        exact = exact_values(body, columns, whole.type)
        if (valid := np.isfinite(exact)).any():
            columns = take(columns, valid)
            box = {n: whole.box.get(n) or (float(c.min()), float(c.max())) for n, c in columns.items()}
            self.problems[root] = Problem(
                body, body, whole.type, columns, exact[valid], box, whole.costs, exclude=whole.exclude
            )

    def record(self, root: Expr, outcome: Outcome) -> None:
        problem = self.problems[root]
        # A bare series holds only on the range that was seen, which the whole could not guard.
        usable = [r for r in outcome.rewrites[problem.type] if r.finished or not r.approximate]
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
                    finished=whole.finished or piece.finished,
                )
            found.append(whole.then(built[self._names[expr]]))
        return found
