"""Finds the sets of edits that no other beats in both predicted cost and predicted error.

Subgraphs are independent, so each gets a frontier of its own and those are combined. Within a subgraph they are
not: two outputs may share an operation, which is then paid once. So the outputs are decided one after another, and
each partial solution also records which of the operations that later outputs could share it has paid for already.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.candidate import Candidate, Picks
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.speculation import is_rare
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Array
from poseidon_lab.progress import pulse
from poseidon_lab.solve.pareto import MAX_STATES, Solution, combined, frontier_of, pareto
from poseidon_lab.solve.site_prices import Computation, Measure, SitePrices
from poseidon_lab.targets.costs import CostModel

# When there are too many states, they are ranked as if each later won this share of its possible savings.
_SHARES_OF_CREDIT = (0, 0.5, 1)


class _Charges(NamedTuple):
    """The operations of one computation, by their numbers, with the price of each and of all."""

    operations: Array
    prices: Array
    total: float


class _Option(NamedTuple):
    """One way to compute one output."""

    # The replacement, or nothing.
    picks: Picks
    charges: _Charges
    error: float


def solve(
    prices: SitePrices,
    candidates: Sequence[Candidate],
    costs: CostModel,
    measure: Measure,
    *,
    has_routines: bool = False,
) -> list[Solution[Candidate]]:
    """Return the predicted frontier, cheapest first. Candidates that are no edits are ignored.

    `has_routines` says that SIMD code may keep a library call, since a full-range routine will compute it.
    """
    by_subgraph: dict[Subgraph, list[Candidate]] = {subgraph: [] for subgraph in prices.sites}
    for candidate in candidates:
        if candidate.edit:
            by_subgraph[candidate.edit.subgraph].append(candidate)
    solver = _Solver(prices, by_subgraph, costs, measure, has_routines)
    return combined(map(solver.frontier, prices.outermost))


@dataclass(frozen=True)
class _Solver:
    prices: SitePrices
    candidates: Mapping[Subgraph, Sequence[Candidate]]
    costs: CostModel
    measure: Measure
    has_routines: bool
    # Each precision change goes through the same replacements again, so they are priced and numbered once.
    _replaced: dict[Site, dict[Picks, Computation]] = field(default_factory=dict)
    _numbers: dict[Hashable, int] = field(default_factory=dict)
    _charged: dict[Computation, _Charges] = field(default_factory=dict)

    def frontier(self, subgraph: Subgraph) -> list[Solution[Candidate]]:
        """Return the frontier of one subgraph: with no precision change, and with each one in turn."""
        solutions = self._with_formats(subgraph, ())
        for candidate in self.candidates[subgraph]:
            if candidate.retyping:
                solutions += self._with_formats(subgraph, (candidate,))
        return frontier_of(solutions + self._of_inner_subgraphs(subgraph))

    def _of_inner_subgraphs(self, subgraph: Subgraph) -> list[Solution[Candidate]]:
        """Return the frontier of the subgraphs inside this one, whose picks cannot be combined with its own."""
        inner = self.prices.inner.get(subgraph)
        if not inner:
            return []
        error_of_the_rest = self._error_as_written(subgraph) - sum(map(self._error_as_written, inner))
        return [
            Solution(solution.picks, solution.cost, max(0.0, solution.error + error_of_the_rest))
            for solution in combined(map(self.frontier, inner))
        ]

    def _error_as_written(self, subgraph: Subgraph) -> float:
        return self.prices.subgraph_error(subgraph, [])[self.measure]

    def _with_formats(self, subgraph: Subgraph, retyping: Picks) -> list[Solution[Candidate]]:
        """Return the good sets of replacements, given one precision change for the other outputs, or none."""
        pulse()
        sites = self.prices.sites[subgraph]
        menus = [self._options(site, retyping) for site in sites]
        solutions = _best_of_menus(menus, -self.prices.subgraph_cost(subgraph, [], self.costs))
        if retyping:
            # With every output replaced, nothing is left for a precision change to change.
            solutions = [solution for solution in solutions if len(solution.picks) < len(sites)]
        return [Solution((*each.picks, *retyping), each.cost, each.error) for each in solutions]

    def _options(self, site: Site, retyping: Picks) -> list[_Option]:
        """Return the site's menu: its operations as written or as retyped, and then each of its replacements."""
        prices = self.prices
        unreplaced = prices.computation(site, retyping[0].edit if retyping else None)
        computations: dict[Picks, Computation] = {(): unreplaced}
        computations |= self._replacements(site)
        home = prices.function.home[site.output]
        if (
            self.costs.side_by_side
            and not self.has_routines
            and not is_rare(home, prices.function, prices.profile)
        ):
            # These are the prices of SIMD code, which one library call would rule out.
            without_calls = {picks: each for picks, each in computations.items() if not each.has_calls}
            computations = without_calls or computations
        return [
            _Option(picks, self._charges(site, computation), computation.error[self.measure])
            for picks, computation in computations.items()
        ]

    def _replacements(self, site: Site) -> dict[Picks, Computation]:
        if site not in self._replaced:
            self._replaced[site] = {
                (candidate,): self.prices.computation(site, candidate.edit)
                for candidate in self.candidates[site.subgraph]
                if candidate.replacement and candidate.replacement.output == site.output
            }
        return self._replaced[site]

    def _charges(self, site: Site, computation: Computation) -> _Charges:
        if computation not in self._charged:
            charges = self.prices.charges(site, computation, self.costs)
            numbers = [self._numbers.setdefault(key, len(self._numbers)) for key in charges]
            prices = list(charges.values())
            self._charged[computation] = _Charges(np.array(numbers, int), np.array(prices), sum(prices))
        return self._charged[computation]


class _SharedOperations:
    """The operations that occur in the menus of more than one output. Each has a column, in the order of numbers."""

    def __init__(self, menus: Sequence[Sequence[_Option]]) -> None:
        self._listed = [np.concatenate([option.charges.operations for option in menu]) for menu in menus]
        self._menus = menus
        count = 1 + max((listed.max(initial=0) for listed in self._listed), default=0)
        prices = np.zeros(count)
        users = np.zeros(count, int)
        last_use = np.zeros(count, int)
        for position, (menu, listed) in enumerate(zip(menus, self._listed)):
            prices[listed] = np.concatenate([option.charges.prices for option in menu])
            # An operation that is listed several times is counted once.
            users[listed] += 1
            last_use[listed] = position
        self._is_shared = users > 1
        self._column_of = np.cumsum(self._is_shared) - 1
        self.prices = prices[self._is_shared]
        # The position of the last menu that has each.
        self.last_use = last_use[self._is_shared]

    def needed_by(self, position: int) -> tuple[Array, Array]:
        """Return the columns of the operations in one menu, and for each of its options which of those it needs."""
        menu = self._menus[position]
        listed = self._listed[position]
        options = np.repeat(np.arange(len(menu)), [len(option.charges.operations) for option in menu])
        is_shared = self._is_shared[listed]
        columns, places = np.unique(self._column_of[listed[is_shared]], return_inverse=True)
        needed = np.zeros((len(menu), len(columns)), bool)
        needed[options[is_shared], places] = True
        return columns, needed


def _best_of_menus(menus: Sequence[Sequence[_Option]], first_cost: float) -> list[Solution[Candidate]]:
    """Return the good ways to take one option from each menu, with costs that start at `first_cost`.

    A state is a partial solution. `picks`, `cost`, `error`, `paid` and `credit` each have an entry for every state.
    Its credit is the price of what it has paid for and a later menu has too.
    """
    shared = _SharedOperations(menus)
    picks: list[Picks] = [()]
    cost = np.array([first_cost])
    error = np.zeros(1)
    credit = np.zeros(1)
    paid = np.zeros((1, len(shared.prices)), bool)
    for position, menu in enumerate(menus):
        # Extend every state by every option. An operation that the state has paid for is free.
        columns, needed = shared.needed_by(position)
        prices = shared.prices[columns]
        free = paid[:, columns] * prices
        full_prices = np.array([option.charges.total for option in menu])
        cost = (cost[:, None] + full_prices - free @ needed.T).ravel()
        error = np.add.outer(error, [option.error for option in menu]).ravel()
        is_of_use_later = shared.last_use[columns] > position
        expired = free @ ~is_of_use_later
        gained = (prices - free) @ (needed & is_of_use_later).T
        credit = ((credit - expired)[:, None] + gained).ravel()

        kept = _promising(cost, error, credit)
        states, options = np.divmod(kept, len(menu))
        picks = [
            picks[state] + menu[option].picks for state, option in zip(states.tolist(), options.tolist())
        ]
        cost = cost[kept]
        error = error[kept]
        credit = credit[kept]
        paid = paid[states]
        paid[:, columns] |= needed[options]
    return [Solution(*fields) for fields in zip(picks, cost, error)]


def _promising(cost: Array, error: Array, credit: Array) -> Array:
    """Return the states that could still end on the frontier. `credit` is the most that each can save later."""
    front = pareto(cost, error)
    # For each state, the cost of the cheapest state that is at least as accurate.
    cost_to_beat = cost[front][np.searchsorted(-error[front], -error)]
    promising = np.union1d(front, np.flatnonzero(cost - credit < cost_to_beat))
    if len(promising) <= MAX_STATES:
        return promising
    samples = []
    for share in _SHARES_OF_CREDIT:
        front = pareto(cost - share * credit, error)
        evenly = np.linspace(0, len(front) - 1, MAX_STATES // len(_SHARES_OF_CREDIT)).astype(int)
        samples.append(front[evenly])
    return np.unique(np.concatenate(samples))
