"""How Poseidon prices raised products beside the rest of a kernel."""

from collections.abc import Sequence

from poseidon_lab.candidates.units import Candidate
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.products.change import Raising, raisings
from poseidon_lab.products.pricing import WithProducts
from poseidon_lab.products.recognition.nests import ProductNest
from poseidon_lab.profiling.profile import visits_per_call
from poseidon_lab.solve.evaluation import at_confidence
from poseidon_lab.upstream.poseidon_model import PoseidonModel

# Upstream's default for the share of products at which tau must hold.
_DEFAULT_CONFIDENCE = 0.95


class PoseidonWithProducts(WithProducts[PoseidonModel]):
    confidences = (0.5, _DEFAULT_CONFIDENCE, 1.0)
    # This is upstream's own margin.
    tie = 1.006

    def __init__(self, inner: PoseidonModel, candidates: Sequence[Candidate]) -> None:
        super().__init__(inner)
        # A product's lone fma is in no subgraph, so the sum over subgraphs leaves it out.
        nests = {change.nest.header: change.nest for change in raisings(candidates).values()}.values()
        counted = [each for each in inner.subgraphs if any(each.members <= nest.values for nest in nests)]
        self._uncounted = sum(map(self._cost_of_loops, nests)) - sum(map(inner.subgraph_cost, counted))

    def _cost_of_loops(self, nest: ProductNest) -> float:
        costs = []
        for instr in nest.instrs:
            if instr.op in OPERATORS:
                visits = visits_per_call(self.inner.profile, nest.function.home[instr.value])
                costs.append(self.inner.costs.price(instr.op, instr.value.type) * visits)
        return sum(costs)

    def _cost_with_loops(self, others: Sequence[Candidate]) -> float:
        return self.inner.cost(others) + self._uncounted

    def _cost_of_raising(self, change: Raising) -> float:
        """A price is relative to a binary64 product, but upstream applies it to loops of any format."""
        return (change.price - 1) * self._cost_of_loops(change.nest)

    def error(self, picks: Sequence[Candidate], confidence: float | None = None) -> float:
        """Upstream holds each product and the rest of the kernel to tau separately, so the largest counts."""
        confidence = confidence or _DEFAULT_CONFIDENCE
        of_products = [at_confidence(change.errors, confidence) for change in raisings(picks).values()]
        return max([self._error_outside_products(self.inner.subgraphs, picks), *of_products])
