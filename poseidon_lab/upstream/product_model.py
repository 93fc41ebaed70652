"""How Poseidon prices raised matrix products, whose loops are replaced by a scheme, beside the rest of a kernel."""

from collections.abc import Sequence

from poseidon_lab.candidates.candidate import Candidate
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
    """Adds the costs and errors of raised products to those of Poseidon's model, by Poseidon's rules."""

    confidences = (0.5, _DEFAULT_CONFIDENCE, 1.0)
    # Upstream takes schemes whose prices are within this factor for equally cheap.
    tie = 1.006

    def __init__(self, inner: PoseidonModel, candidates: Sequence[Candidate]) -> None:
        super().__init__(inner)
        # Several schemes may raise the same product, whose loop nest must count only once.
        nests = {change.nest.header: change.nest for change in raisings(candidates).values()}.values()
        in_nests = [each for each in inner.subgraphs if any(each.members <= nest.values for nest in nests)]
        # The inner model prices only subgraphs, and a lone operation, such as a product's fma, is in no subgraph.
        # So this is the part of the loops' cost that the inner model misses.
        self._cost_outside_subgraphs = sum(map(self._cost_of_loops, nests)) - sum(
            map(inner.subgraph_cost, in_nests)
        )

    def _cost_of_loops(self, nest: ProductNest) -> float:
        """Return what the arithmetic of a product's loops, as written, costs in one call of the kernel."""
        costs = []
        for instr in nest.instrs:
            if instr.op in OPERATORS:
                visits = visits_per_call(self.inner.profile, nest.function.home[instr.value])
                costs.append(self.inner.costs.price(instr.op, instr.value.type) * visits)
        return sum(costs)

    def _cost_with_loops(self, others: Sequence[Candidate]) -> float:
        """Return the cost of a call with the picks `others`, in which the loops of every product still run."""
        return self.inner.cost(others) + self._cost_outside_subgraphs

    def _cost_of_raising(self, change: Raising) -> float:
        """Return how much more the raised product costs than its loops as written. A saving is negative.

        A scheme's price is relative to binary64 loops, but upstream applies it to loops of any format.
        """
        return (change.price - 1) * self._cost_of_loops(change.nest)

    def error(self, picks: Sequence[Candidate], confidence: float | None = None) -> float:
        """Return the largest of the errors of the raised products and the error of the rest of the kernel.

        Upstream holds each of these to the tolerance tau separately. A product's error is the one that a share
        `confidence` of its samples stay within.
        """
        confidence = confidence or _DEFAULT_CONFIDENCE
        of_products = [at_confidence(change.errors, confidence) for change in raisings(picks).values()]
        return max([self._error_outside_products(self.inner.subgraphs, picks), *of_products])
