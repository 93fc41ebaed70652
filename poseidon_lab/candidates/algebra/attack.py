"""Points at which a finalist may fail: fresh ones, range ends, and both sides of each threshold."""

from collections.abc import Sequence

import numpy as np

from poseidon_lab.candidates.algebra.problem import Box, Columns, Problem, join, length, take
from poseidon_lab.inputs.neighbours import clipped, moved
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.types import Array, Type, convert, to_ordinals
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate

# Points drawn for each one that gets an exact value.
_SIFTED = 64
_CROSSINGS = 6
_BISECTIONS = 40


class Attacker:
    """Draws points inside `box`, which is the problem's own unless another is given."""

    def __init__(self, problem: Problem, rng: np.random.Generator, box: Box | None = None) -> None:
        self.problem, self.rng, self.box = problem, rng, box or problem.box
        self.admits = problem.reaches if box else problem.admits

    def _clipped(self, name: str, ordinals: Array) -> Array:
        return clipped(ordinals, self.box[name], self.problem.input_types[name])

    def _moved(self, name: str, values: Array, most: float) -> Array:
        return self._clipped(name, moved(self.rng, values, self.problem.input_types[name], most))

    def _special(self, name: str, count: int) -> Array:
        type_ = self.problem.input_types[name]
        fmt = type_.format
        sizes = np.array([0, 1, fmt.smallest, fmt.smallest_normal, fmt.largest])
        choices = np.r_[sizes, -sizes, np.repeat(np.clip(self.box[name], -fmt.largest, fmt.largest), 3)]
        return self._clipped(name, to_ordinals(convert(self.rng.choice(choices, count), type_)))

    def _admitted(self, columns: Columns) -> dict[str, Array]:
        return take(columns, self.admits(columns))

    def fresh(self, count: int) -> dict[str, Array]:
        """New combinations of the observed values, each a little changed."""
        observed = self.problem.columns
        return self._admitted(
            {name: self._moved(name, self.rng.choice(c, count), 0.3) for name, c in observed.items()}
        )

    def extremes(self, count: int) -> dict[str, Array]:
        """Observed points with some coordinates at or near a range end, 0, 1 or another coordinate."""
        columns = take(self.problem.columns, self.rng.integers(length(self.problem.columns), size=count))
        names, chance = list(columns), self.rng.choice([1 / len(columns), 0.5, 1.0], count)
        for name in names:
            special = self._special(name, count)
            other = columns[names[self.rng.integers(len(names))]] * self.rng.choice([-1, 1], count)
            options = [
                special,
                self._moved(name, special, 0.6),
                self._moved(name, special, 1),
                self._moved(name, other, 0),
            ]
            changed = np.choose(self.rng.choice(4, count, p=[0.3, 0.3, 0.25, 0.15]), options)
            columns[name] = np.where(self.rng.random(count) < chance, changed, columns[name])
        return self._admitted(columns)

    def around(self, columns: Columns, count: int) -> dict[str, Array]:
        """Neighbours, near and far, of the given points."""
        columns = take(columns, self.rng.integers(length(columns), size=count))
        chance = max(0.6, 1 / len(columns))
        return self._admitted(
            {
                n: np.where(self.rng.random(count) < chance, self._moved(n, c, 0.6), c)
                for n, c in columns.items()
            }
        )

    def at_thresholds(self, expr: Expr, type_: Type, known: Columns) -> dict[str, Array]:
        """Close pairs on either side of each comparison, found by bisecting between `known` points."""
        found = [take(known, slice(0))]
        for test in (node for node in walk(expr) if node.op in COMPARISONS):
            holds = evaluate(test, known, type_)
            if holds.all() or not holds.any():
                continue
            yes, no = (
                take(known, self.rng.choice(np.flatnonzero(side), _CROSSINGS)) for side in (holds, ~holds)
            )
            for _ in range(_BISECTIONS):
                middle = {
                    n: self._clipped(n, to_ordinals(yes[n]) // 2 + to_ordinals(no[n]) // 2) for n in yes
                }
                inside = evaluate(test, middle, type_)
                yes = {name: np.where(inside, middle[name], yes[name]) for name in yes}
                no = {name: np.where(inside, no[name], middle[name]) for name in no}
            found += [yes, no, self.around(yes, 2 * _CROSSINGS)]
        return self._admitted(join(*found))

    def disputed(self, exprs: Sequence[Expr], type_: Type, count: int) -> dict[str, Array]:
        """Points of each kind, a kind being which of the other expressions agree with the first.

        This needs no exact values, so it can sift many points for the rare ones that deserve them.
        """
        columns, known = (
            join(self.fresh(_SIFTED * count), self.extremes(_SIFTED * count // 4)),
            dict[Expr, Array](),
        )
        first, *others = (evaluate(expr, columns, type_, known) for expr in exprs)
        verdicts = [np.isfinite(first), *(metrics.ulps(other, first) < 64 for other in others)]
        verdicts += [known[node] & verdicts[0] for node in walk(exprs[0]) if node.op in COMPARISONS]
        kinds = np.unique(np.packbits(verdicts, axis=0), axis=1, return_inverse=True)[1].ravel()
        order = np.lexsort((self.rng.random(len(kinds)), kinds))
        rank = np.arange(len(kinds)) - np.searchsorted(kinds[order], kinds[order])
        return take(columns, order[np.argsort(rank, kind="stable")[:count]])

    def with_exact(self, columns: Columns) -> tuple[dict[str, Array], Array]:
        """The distinct valid points among these, and their exact values."""
        _, first = np.unique(np.column_stack(list(columns.values())), axis=0, return_index=True)
        columns = take(columns, np.sort(first))
        exact = exact_values(self.problem.expr, columns, self.problem.type)
        return take(columns, np.isfinite(exact)), exact[np.isfinite(exact)]
