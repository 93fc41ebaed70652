"""Adds raised products to a model that knows only the rest of a kernel.

A product's work does not show in the IR, so it has a price and a list of errors of its own.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Generic, TypeVar

import numpy as np

from poseidon_lab.candidates.candidate import Candidate, Picks, Remark, fits_with
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F64
from poseidon_lab.products.change import Raising, raisings
from poseidon_lab.products.recognition.nests import ProductNest
from poseidon_lab.products.schemes import CALL_ROW
from poseidon_lab.profiling.profile import visits_per_call
from poseidon_lab.solve.evaluation import at_confidence
from poseidon_lab.solve.measured_model import MeasuredModel
from poseidon_lab.solve.model import Model
from poseidon_lab.solve.pareto import pareto
from poseidon_lab.solve.running_cost import loops_by_block, prices_at
from poseidon_lab.solve.site_prices import Measure
from poseidon_lab.targets.cpu.nests.products import tiled_shares
from poseidon_lab.targets.simd_loops.planning import SimdLoop

# Each set of products is tried with this many sets of other picks. Scoring a product is slow, and the rest of such
# a kernel has little weight.
_COMPANIONS = 4

Inner = TypeVar("Inner", bound=Model)


class WithProducts(Model, Generic[Inner]):
    """Wraps a model, and hands it every pick that is no product. A subclass prices the products themselves."""

    # The schemes are shortlisted by their errors at each of these confidences. None stands for the mean.
    confidences: ClassVar[Sequence[float | None]]
    # Schemes whose prices are within this factor are a tie, which the lower error wins.
    tie: ClassVar[float]

    def __init__(self, inner: Inner) -> None:
        self.inner = inner

    @abstractmethod
    def _cost_with_loops(self, others: Sequence[Candidate]) -> float:
        """Return the cost of a call in which the loops of every product still run."""

    @abstractmethod
    def _cost_of_raising(self, change: Raising) -> float:
        """Return what the product costs more than its loops, which is negative for a saving."""

    def _companions(self, choices: list[Picks]) -> list[Picks]:
        """Return those sets of other picks that are worth trying with a set of products."""
        return choices

    @property
    def defers_to_runs(self) -> bool:
        return self.inner.defers_to_runs

    def admit(self, candidates: Sequence[Candidate]) -> list[Candidate | Remark]:
        """Let the inner model judge the other candidates. Products were judged as they were proposed."""
        return [*self.inner.admit(without_products(candidates)), *raisings(candidates)]

    def caveats(self, candidates: Sequence[Candidate]) -> list[str]:
        return self.inner.caveats(without_products(candidates))

    def cost(self, picks: Sequence[Candidate]) -> float:
        changes = raisings(picks).values()
        return self._cost_with_loops(without_products(picks)) + sum(map(self._cost_of_raising, changes))

    def subgraph_cost(self, subgraph: Subgraph) -> float:
        return self.inner.subgraph_cost(subgraph)

    def subgraph_error(self, subgraph: Subgraph, picks: Sequence[Candidate]) -> float:
        return self.inner.subgraph_error(subgraph, without_products(picks))

    def _error_outside_products(self, subgraphs: Sequence[Subgraph], picks: Sequence[Candidate]) -> float:
        """Return the summed error of those subgraphs that no picked product replaces."""
        nests = [change.nest for change in raisings(picks).values()]
        left = [each for each in subgraphs if not any(each.members <= nest.values for nest in nests)]
        return sum(self.subgraph_error(subgraph, picks) for subgraph in left)

    def shortlist(self, candidates: Sequence[Candidate], deadline: float) -> list[Picks]:
        """List the other picks alone, the products alone, and then both. A pick inside a product gives way to it."""
        others = self.inner.shortlist(without_products(candidates), deadline)
        product_sets = self._product_sets(list(raisings(candidates)))
        listed = [*others, *product_sets]
        for products in product_sets:
            remainders = [tuple(pick for pick in picks if fits_with(pick, products)) for picks in others]
            distinct = [picks for picks in dict.fromkeys(remainders) if picks]
            listed += [(*products, *picks) for picks in self._companions(distinct)]
        return listed

    def _product_sets(self, products: Sequence[Candidate]) -> list[Picks]:
        exportable = [candidate for candidate in products if candidate.item]
        sets: list[Picks] = []
        for menu in (products, exportable):
            for confidence in self.confidences:
                sets += self._cheapest_for_each_tau(menu, confidence)
        return list(dict.fromkeys(sets))

    def _cheapest_for_each_tau(
        self, products: Sequence[Candidate], confidence: float | None
    ) -> Iterator[Picks]:
        """For every limit on the error, yield the cheapest scheme of each product that meets it."""
        changes = raisings(products)
        price = {candidate: change.price for candidate, change in changes.items()}
        error = {candidate: at_confidence(change.errors, confidence) for candidate, change in changes.items()}
        for tau in sorted(set(error.values())):
            picks = []
            for _, schemes in itertools.groupby(products, lambda candidate: candidate.unit):
                if fitting := [scheme for scheme in schemes if error[scheme] <= tau]:
                    least_price = min(price[scheme] for scheme in fitting)
                    tied = [scheme for scheme in fitting if price[scheme] <= self.tie * least_price]
                    picks.append(min(tied, key=lambda scheme: (error[scheme], price[scheme])))
            yield tuple(picks)


def without_products(candidates: Sequence[Candidate]) -> list[Candidate]:
    products = raisings(candidates)
    return [candidate for candidate in candidates if candidate not in products]


class MeasuredWithProducts(WithProducts[MeasuredModel]):
    # The mean error, and the worst.
    confidences = (None, 1.0)
    tie = 1.0

    def _cost_with_loops(self, others: Sequence[Candidate]) -> float:
        return self.inner.cost(others)

    def _cost_of_raising(self, change: Raising) -> float:
        """Return the product's cost and its calls' overhead, less the loops'. Prices are shares of binary64 loops."""
        nest = change.nest
        calls = 1.0 if nest.header is None else visits_per_call(self.inner.prices.profile, nest.entry.source)
        product = change.price * self._cost_of_loops(nest, in_binary64=True)
        overhead = calls * self.inner.costs.rows.get(CALL_ROW, 0.0)
        return product + overhead - self._cost_as_written(nest)

    def _cost_as_written(self, nest: ProductNest) -> float:
        """Return the part of the baseline's cost that the nest's loops have."""
        costs = self.inner.costs
        if costs.has_latencies:
            return sum(self.inner.times_as_written[label] for label in nest.blocks)
        shares = tiled_shares(nest.function, costs)
        if tiled := nest.blocks & shares.keys():
            return shares[min(tiled)] * self._cost_of_loops(nest, in_binary64=True)
        in_simd_loops = loops_by_block(self.inner.loops_as_written)
        return self._cost_of_loops(nest, in_binary64=False, in_simd_loops=in_simd_loops)

    def _cost_of_loops(
        self, nest: ProductNest, *, in_binary64: bool, in_simd_loops: Mapping[int, SimdLoop] | None = None
    ) -> float:
        """Return the cost per call of the nest's arithmetic and loads, in binary64 or in their own formats."""
        costs = []
        for instr in nest.instrs:
            if instr.op in OPERATORS or instr.op == "load":
                home = nest.function.home[instr.value]
                prices = prices_at(instr, (in_simd_loops or {}).get(home), self.inner.costs)
                price = prices.price(instr.op, F64 if in_binary64 else instr.value.type)
                costs.append(price * visits_per_call(self.inner.prices.profile, home))
        return sum(costs)

    def error(self, picks: Sequence[Candidate], confidence: float | None = None) -> float:
        """Return the sum of the errors of the products and of the rest."""
        if math.isnan(self.inner.error(without_products(picks))):
            return math.nan
        outside = self._error_outside_products(self.inner.prices.outermost, picks)
        inside = sum(at_confidence(change.errors, confidence) for change in raisings(picks).values())
        return min(1.0, outside + inside)

    def _companions(self, choices: list[Picks]) -> list[Picks]:
        """Return a few of the choices, spread evenly along their predicted frontier."""
        if not choices:
            return []
        costs = np.array([self.inner.cost_without_guards(picks) for picks in choices])
        errors = np.array([self.inner.prices.error(picks)[Measure.RELATIVE] for picks in choices])
        front = pareto(costs, errors)
        evenly = np.linspace(0, len(front) - 1, _COMPANIONS).astype(int)
        return [choices[position] for position in front[evenly]]
