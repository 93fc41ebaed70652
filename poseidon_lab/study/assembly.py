"""Builds the objects that judge a study's choices. A new study and a saved one get them in the same way."""

from poseidon_lab.candidates.guards.guarding import Guarding
from poseidon_lab.candidates.versions import Versions
from poseidon_lab.products.change import raisings
from poseidon_lab.products.exploring import sampler_for
from poseidon_lab.products.pricing import MeasuredWithProducts
from poseidon_lab.solve.findings import Findings
from poseidon_lab.solve.measured_model import MeasuredModel
from poseidon_lab.solve.model import Model
from poseidon_lab.solve.programs import Programs
from poseidon_lab.solve.runs import Runs, Scoring
from poseidon_lab.solve.site_prices import SitePrices
from poseidon_lab.study.request import Request
from poseidon_lab.upstream.poseidon_model import PoseidonModel
from poseidon_lab.upstream.product_model import PoseidonWithProducts


def runs_for(request: Request, findings: Findings, scoring: Scoring | None, *, has_product: bool) -> Runs:
    """Return an empty cache of runs. `has_product` says that the kernel's loops multiply matrices."""
    guarding = None
    if request.options.rewrites.guard:
        guarding = Guarding(request.domain, findings.profile, findings.site_units, has_product)
    may_vectorize = findings.costs.without_calls is not None
    # A GPU's library is as fast as the routines would be.
    has_routines = findings.has_routines and not findings.costs.is_gpu
    versions = Versions(request.kernel, findings.profile, guarding, may_vectorize, has_routines)
    programs = Programs(versions, request.target, has_product)
    return Runs(programs, request.domain, scoring, request.options.run.seed, sampler_for)


def model_for(request: Request, findings: Findings, runs: Runs) -> Model:
    """Return the model that `model=` names, which also prices matrix products if there are any."""
    function = request.kernel.canonical
    has_raisings = bool(raisings(findings.candidates))
    if request.options.follows_upstream:
        subgraphs = findings.partition.subgraphs
        upstream = PoseidonModel(function, findings.profile, findings.costs, subgraphs, request.options)
        return PoseidonWithProducts(upstream, findings.candidates) if has_raisings else upstream
    measured = MeasuredModel(
        SitePrices(function, findings.profile, findings.partition, findings.site_units),
        findings.costs,
        runs.programs.versions,
        has_points=runs.scoring is not None,
        prices_guards=findings.prices_guards,
    )
    return MeasuredWithProducts(measured) if has_raisings else measured
