"""Makes each matrix product a unit, with a candidate for every scheme that has a price and suits its operands."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from poseidon_lab.candidates.candidate import FOUND_PRODUCT, Candidate, Remark
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.types import Array
from poseidon_lab.products import remarks, upstream_rules
from poseidon_lab.products.accuracy import EmulatedErrors, ModelledErrors, NotOffered
from poseidon_lab.products.change import Raising
from poseidon_lab.products.routines.survey import NestSurvey, products_in
from poseidon_lab.products.schemes import CPU_SCHEMES, GPU_SCHEMES, Scheme, Shape
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.targets.costs import CostModel


def product_candidates(
    kernel: Kernel, surveys: Sequence[NestSurvey], profile: Profile, costs: CostModel, upstream_samples: int
) -> Iterator[Candidate | Remark]:
    """Yield the candidates of the units M0, M1 and so on, and remarks on what was found and what was not offered.

    If `upstream_samples` is not 0, the errors and prices are those of upstream's model, with that many samples.
    """
    yield from remarks.shape_losses(kernel)
    yield from remarks.near_misses(surveys)
    for index, product in enumerate(products_in(surveys)):
        predicted: EmulatedErrors | ModelledErrors
        if upstream_samples or not product.operands:
            predicted = ModelledErrors(kernel, product, profile, upstream_samples)
        else:
            predicted = EmulatedErrors(product.operands)
        unit = _ProductUnit(
            f"M{index}", kernel, product, costs, predicted, as_upstream=bool(upstream_samples)
        )
        yield from unit.remarks()
        yield from unit.offers()


class _ProductUnit:
    """One product, with the price of each scheme and what upstream would say of it."""

    def __init__(
        self,
        label: str,
        kernel: Kernel,
        product: NestSurvey,
        costs: CostModel,
        predicted: EmulatedErrors | ModelledErrors,
        *,
        as_upstream: bool,
    ) -> None:
        self._label = label
        self._product = product
        self._costs = costs
        self._predicted = predicted
        self._as_upstream = as_upstream
        plan = product.largest_plan
        prices = {
            scheme: _price(scheme, plan.gemm.shape, costs, as_upstream=as_upstream)
            for scheme in _schemes(costs)
        }
        self._unpriced = [scheme for scheme, price in prices.items() if math.isnan(price)]
        self._prices = {scheme: price for scheme, price in prices.items() if not math.isnan(price)}
        self._objections = {
            scheme: upstream_rules.objection(kernel, product.nest, plan, scheme) for scheme in self._prices
        }

    def remarks(self) -> Iterator[Remark]:
        """Say what the product computes, whether it always does, and which schemes have no price."""
        yield self._remark(FOUND_PRODUCT, f"It computes {remarks.formula(self._product)}.")
        if failure := self._product.failure:
            yield self._remark("not raised", f"In some calls its loops still run, since {failure.reason}.")
        if self._unpriced:
            rows = "; ".join(dict.fromkeys(",".join(scheme.row) for scheme in self._unpriced))
            message = f"{self._costs.origin} lacks the rows to price {rows}. `poseidon-lab calibrate` measures them."
            yield self._remark("skipped", message)

    def offers(self) -> Iterator[Candidate | Remark]:
        """Yield, for each scheme that has a price, its candidate or a remark on why it has none."""
        for scheme in self._prices:
            try:
                errors = self._errors_if_offered(scheme)
            except NotOffered as reason:
                yield self._remark("refused", f"{scheme} is not offered: {reason}.")
            else:
                yield self._candidate(scheme, errors)

    def _errors_if_offered(self, scheme: Scheme) -> Array:
        """Predict a scheme's errors, or raise `NotOffered` if it is not to be a candidate."""
        if self._as_upstream:
            if self._objections[scheme]:
                raise NotOffered(self._objections[scheme])
        elif scheme.family == "ozaki-ii" and self._prices[scheme] >= self._native_price():
            raise NotOffered("cuBLAS in FP64 is faster on this device")
        return self._predicted.of(scheme)

    def _native_price(self) -> float:
        """Return the price of cuBLAS in binary64, or infinity if the cost model has none."""
        prices = (price for scheme, price in self._prices.items() if scheme.family == "native-dgemm")
        return min(prices, default=math.inf)

    def _candidate(self, scheme: Scheme, errors: Array) -> Candidate:
        """Return the candidate that computes this product by the scheme, whose predicted errors are `errors`."""
        nest = self._product.nest
        return Candidate(
            unit=self._label,
            kind="product",
            name=scheme.label,
            change=Raising(nest, scheme, self._prices[scheme], tuple(np.sort(errors).tolist())),
            location=nest.location,
            item=self._upstream_item(scheme),
            why_not_exportable=self._objections[scheme],
            derivation=(f"recognise {remarks.formula(self._product)}", remarks.how_it_works(scheme)),
        )

    def _upstream_item(self, scheme: Scheme) -> str | None:
        """Return the item by which upstream selects the scheme, such as "M0_3", or None if it would not offer it.

        The ordinal counts only the schemes that upstream would offer.
        """
        if self._objections[scheme]:
            return None
        numbered = [other for other, objection in self._objections.items() if not objection]
        return f"{self._label}_{numbered.index(scheme)}"

    def _remark(self, kind: str, message: str) -> Remark:
        return Remark(self._label, kind, message, self._product.nest.location)


def _schemes(costs: CostModel) -> Sequence[Scheme]:
    """List the schemes for a cost model's device. An oblong tile is listed only if the model knows it."""
    if not costs.is_gpu:
        return CPU_SCHEMES
    return [scheme for scheme in GPU_SCHEMES if not scheme.is_oblong or scheme.tile_row in costs.rows]


def _price(scheme: Scheme, shape: Shape, costs: CostModel, *, as_upstream: bool) -> float:
    """Return the scheme's time as a share of a scalar FP64 product's, or NaN if the cost model lacks a row for it.

    A row for the particular tile or shape of matrices takes precedence over the scheme's general row.
    """
    # A cost model has a tile's row only if the device has that tile.
    if scheme.tile_row and scheme.tile_row not in costs.rows:
        return math.nan
    m, n, k = shape
    _, name = scheme.row
    specific_rows = [
        scheme.shaped_row,
        ("ozaki_dispatch_rect_rel", f"{name}_m{m}n{n}k{k}"),
        ("ozaki_dispatch_rect_rel", f"{name}_m{m}k{k}"),
    ]
    for row in specific_rows:
        if row and row in costs.rows:
            return costs.rows[row]
    price = costs.rows.get(scheme.row, math.nan)
    if as_upstream and scheme.family == "ozaki-ii":
        # Upstream prices Ozaki-II as if the matrices were padded to squares.
        return price * (max(shape) ** 3 / (m * n * k))
    return price
