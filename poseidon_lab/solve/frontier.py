"""The dynamic program: the sets of picks that no other beats in both predicted cost and error."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from poseidon_lab.candidates.units import Candidate, Local, Retyping
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Array
from poseidon_lab.progress import pulse
from poseidon_lab.solve.pricing import Pricer
from poseidon_lab.targets.costs import CostModel

# Up to this many partial solutions the program is exact; beyond, the least promising are let go.
_MAX_STATES = 192

Pick = TypeVar("Pick")


@dataclass(frozen=True)
class Solution(Generic[Pick]):
    picks: tuple[Pick, ...]
    # Less the cost as written.
    cost: float
    error: float


def pareto(costs: Array, errors: Array) -> Array:
    """The positions of the points that no other dominates, cheapest first. Of equal ones, the first."""
    order = np.lexsort((errors, costs))
    ranked = errors[order]
    return order[np.r_[True, ranked[1:] < np.minimum.accumulate(ranked)[:-1]]] if len(order) else order


def thinned(solutions: Sequence[Solution[Pick]], count: int) -> list[Solution[Pick]]:
    """At most `count` of a frontier's points, spread evenly along it, with both its ends."""
    if len(solutions) <= count:
        return list(solutions)
    axes = np.array([[s.cost, np.log(s.error + 1e-18)] for s in solutions])
    steps = (np.abs(np.diff(axes, axis=0)) / np.maximum(np.ptp(axes, axis=0), 1e-300)).sum(axis=1)
    along = np.r_[0, np.cumsum(steps)]
    nearest = np.abs(along[:, None] - np.linspace(0, along[-1], count)).argmin(axis=0)
    return [solutions[i] for i in np.unique(np.r_[nearest[:-1], len(solutions) - 1])]


def _best(solutions: Sequence[Solution[Pick]]) -> list[Solution[Pick]]:
    # Rounded, so that the order in which prices were added up decides nothing.
    costs = np.array([float(f"{solution.cost:.11e}") for solution in solutions])
    kept = pareto(costs, np.array([solution.error for solution in solutions]))
    return thinned([solutions[i] for i in kept], _MAX_STATES)


def independent(tables: Iterable[Sequence[Solution[Pick]]]) -> list[Solution[Pick]]:
    total = [Solution[Pick]((), 0.0, 0.0)]
    for table in tables:
        costs, errors = (
            np.add.outer([getattr(s, axis) for s in total], [getattr(s, axis) for s in table]).ravel()
            for axis in ("cost", "error")
        )
        kept = (divmod(int(i), len(table)) for i in pareto(costs, errors))
        total = _best(
            [
                Solution(
                    total[i].picks + table[j].picks,
                    total[i].cost + table[j].cost,
                    total[i].error + table[j].error,
                )
                for i, j in kept
            ]
        )
    return total


def solve(
    pricer: Pricer, candidates: Sequence[Candidate], costs: CostModel, measure: int
) -> list[Solution[Candidate]]:
    """Cheapest first. `measure` is the position of the error to go by."""
    by_part: dict[Subgraph, list[Candidate]] = {}
    for candidate in candidates:
        if isinstance(candidate.change, Local):
            by_part.setdefault(candidate.change.subgraph, []).append(candidate)

    def table(part: Subgraph) -> list[Solution[Candidate]]:
        own = by_part.get(part, [])
        retypings = [None, *(c for c in own if isinstance(c.change, Retyping))]
        found = [s for retyping in retypings for s in _outputs(pricer, part, own, retyping, costs, measure)]
        if inner := pricer.inner.get(part):
            # Picks inside a region exclude those of the region itself.
            offset = pricer.part_error(part, [])[measure] - sum(
                pricer.part_error(s, [])[measure] for s in inner
            )
            found += [
                Solution(s.picks, s.cost, max(0.0, s.error + offset)) for s in independent(map(table, inner))
            ]
        return _best(found)

    return independent(map(table, pricer.outermost))


def _outputs(
    pricer: Pricer,
    part: Subgraph,
    own: Sequence[Candidate],
    retyping: Candidate | None,
    costs: CostModel,
    measure: int,
) -> list[Solution[Candidate]]:
    """Decide the outputs one by one. A state also holds the operations that later ones could share."""
    pulse()
    sites, base = pricer.sites[part], [retyping] if retyping else []
    rest = pricer.ways(part, base)
    menus = []
    for site in sites:
        rewrites = [
            (c, c.change) for c in own if isinstance(c.change, Replacement) and c.change.output == site.output
        ]
        ways = [((), rest[site]), *(((c,), pricer.way(site, change)) for c, change in rewrites)]
        if costs.side_by_side and not pricer.is_rare(part.function.home[site.output]):
            ways = [(picks, way) for picks, way in ways if not way.has_calls] or ways
        menus.append([(picks, pricer.charges(site, way, costs), way.error[measure]) for picks, way in ways])
    users: dict[Hashable, set[int]] = {}
    prices: dict[Hashable, float] = {}
    for position, menu in enumerate(menus):
        for _, charges, _ in menu:
            prices |= charges
            for key in charges:
                users.setdefault(key, set()).add(position)
    shared = [key for key in users if len(users[key]) > 1]
    price, last = np.array([prices[key] for key in shared]), np.array([max(users[key]) for key in shared])
    picks: list[tuple[Candidate, ...]] = [()]
    held, cost, error = (
        np.zeros((1, len(shared)), bool),
        np.array([-pricer.part_cost(part, [], costs)]),
        np.zeros(1),
    )
    for position, menu in enumerate(menus):
        needs = np.array([[key in charges for key in shared] for _, charges, _ in menu], bool)
        full = np.array([sum(charges.values()) for _, charges, _ in menu])
        cost = (cost[:, None] + full - (held * price) @ needs.T).ravel()
        error = np.add.outer(error, [own_error for *_, own_error in menu]).ravel()
        held = ((held[:, None] | needs) & (last > position)).reshape(len(cost), len(shared))
        kept = _promising(cost, error, held @ price)
        picks = [picks[i // len(menu)] + menu[i % len(menu)][0] for i in kept]
        held, cost, error = held[kept], cost[kept], error[kept]
    # With every output rewritten, nothing is left for a precision change to change.
    return [
        Solution((*p, *base), c, e) for p, c, e in zip(picks, cost, error) if not base or len(p) < len(sites)
    ]


def _promising(cost: Array, error: Array, credit: Array) -> Array:
    """`credit` is the most that each state can save later by sharing."""
    front = pareto(cost, error)
    bound = cost[front][np.searchsorted(-error[front], -error)]
    alive = np.union1d(front, np.flatnonzero(cost - credit < bound))
    if len(alive) <= _MAX_STATES:
        return alive
    fronts = [pareto(cost - share * credit, error) for share in (0, 0.5, 1)]
    spread = (f[np.linspace(0, len(f) - 1, _MAX_STATES // 3).astype(int)] for f in fronts)
    return np.unique(np.concatenate([*spread]))
