"""What a study asks of this package: a sampler that can cope with large products, and the products of a kernel."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from poseidon_lab.candidates.candidate import Candidate, Remark
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.canonical import slots
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.products.candidates import product_candidates
from poseidon_lab.products.recognition.fission import fissioned
from poseidon_lab.products.recognition.nests import (
    ProductNest,
    multiply_adds,
    possible_products,
    results_from,
)
from poseidon_lab.products.routines.sampling import SamplingProduct
from poseidon_lab.products.routines.survey import NestSurvey, products_in, survey, survey_without_inputs
from poseidon_lab.products.routines.taping import TapingProduct
from poseidon_lab.products.upstream_rules import cuda_launch
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.profiling.recorder import Recorder
from poseidon_lab.reference.sampling import Sampler, batch_size
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.points import Points

# Products are looked for at this many points. A nest that is a product only at others is missed, and stays loops.
# Every sampler looks anew, so it takes fewer points than the search for candidates does.
_POINTS_FOR_SAMPLER = 8
_POINTS_FOR_CANDIDATES = 64


def may_have_product(function: Function) -> bool:
    """Say, without running it, whether the function has loops that multiply elements of arrays and store something."""
    return bool(possible_products(function))


def sampler_for(domain: Domain) -> Sampler:
    """Return a new sampler for the domain, which computes the kernel's large products by a library."""
    return Sampler(domain, sampling_routines(domain))


def sampling_routines(domain: Domain) -> list[SamplingProduct]:
    """Make a routine for each nest of the kernel's body that is a product at a few of the domain's points."""
    body = domain.kernel.body
    if not may_have_product(body):
        return []
    count = batch_size(domain, _POINTS_FOR_SAMPLER)
    # A domain that is made of data gives all its rows, however few are asked for.
    points = domain.draw(np.random.default_rng(0), count).take(slice(count))
    return [SamplingProduct(product.nest) for product in products_in(survey(body, points))]


def product_results(sampler: Sampler) -> list[int]:
    """List the results of a sampler's kernel that come from its products. Those are scored normwise."""
    return results_from(sampler.function, [routine.nest for routine in sampler.routines])


@dataclass(frozen=True)
class KernelProducts:
    """A kernel, and what each nest of its canonical body that might be a product was found to do."""

    kernel: Kernel
    surveys: list[NestSurvey]

    @property
    def nests(self) -> list[ProductNest]:
        """The nests that can be raised."""
        return [product.nest for product in products_in(self.surveys)]

    @property
    def results(self) -> list[int]:
        """The kernel's results that come from its products. Those are scored normwise."""
        return results_from(self.kernel.canonical, self.nests)

    def recorder(self) -> Recorder:
        """Return a recorder for the canonical body, which does not tape the multiply-adds of a large product."""
        return Recorder(self.kernel.canonical, [TapingProduct(nest) for nest in self.nests])

    def with_reduction_trips(self, profile: Profile) -> Profile:
        """Return a CUDA kernel's profile with each product's k in its header, where upstream reads it.

        Any other kernel's profile is returned as it is.
        """
        if not cuda_launch(self.kernel):
            return profile
        function = self.kernel.canonical
        slot_of = {instr.value: slot for slot, instr in enumerate(slots(function))}
        header = list(profile.header)
        for product in products_in(self.surveys):
            depth = product.largest_plan.gemm.shape.k
            for instr in multiply_adds(function, product.nest.instrs):
                if instr.value in slot_of:
                    header.append(("RedTrip", f"{slot_of[instr.value]} {depth}"))
        return replace(profile, header=tuple(header))

    def candidates(
        self, profile: Profile, costs: CostModel, upstream_samples: int
    ) -> Iterator[Candidate | Remark]:
        """Yield the products' candidates and remarks. Unless `upstream_samples` is 0, use upstream's model."""
        return product_candidates(self.kernel, self.surveys, profile, costs, upstream_samples)


def find_products(kernel: Kernel, points: Points | None) -> KernelProducts:
    """Find a kernel's products by running it at the first few `points`, or from its constants if `points` is None.

    If loop fission exposes more products, the result holds the kernel with its loops divided.
    """
    as_written = _surveyed(kernel, points)
    has_no_loop_to_divide = fissioned(kernel.canonical) is kernel.canonical
    if has_no_loop_to_divide:
        return as_written
    divided = _surveyed(replace(kernel, fission=fissioned), points)
    return divided if len(divided.nests) > len(as_written.nests) else as_written


def _surveyed(kernel: Kernel, points: Points | None) -> KernelProducts:
    """Survey the canonical body's nests: at the first few `points`, or without running it if there are none."""
    if points is None:
        return KernelProducts(kernel, survey_without_inputs(kernel.canonical))
    return KernelProducts(kernel, survey(kernel.canonical, points.take(slice(_POINTS_FOR_CANDIDATES))))
