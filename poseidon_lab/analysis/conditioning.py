"""`lab.teach.conditioning`: whether an error is the fault of the problem or of the formula.

Rounding the inputs alone moves a result by about its condition number, in ULPs. A formula is (forward) stable if
it errs by little more than that. See Higham, "Accuracy and Stability of Numerical Algorithms" (2002), chapter 1.
"""

from typing import Any

import numpy as np

from poseidon_lab.analysis.chart import Chart
from poseidon_lab.frontends import loading
from poseidon_lab.inputs.domain import Domain, bind
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.plots.lessons import conditioning_plot
from poseidon_lab.products.exploring import sampler_for
from poseidon_lab.reference.condition import condition_numbers
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.solve.scoring import run
from poseidon_lab.study.choice import Choice
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points

# More points would fill the plot better, but each takes a run over the reals for every input.
_POINTS = 400
# A formula is stable while its error is within this factor of what its inputs' rounding would cause, and a problem
# is well conditioned up to this condition number. The factor leaves room for the roundings of a short formula.
_TOLERATED_FACTOR = 16


def conditioning(kernel: Any, inputs: Any = None) -> Chart:
    """Chart each point's condition number against its error, to tell a bad problem from a bad formula.

    `kernel` may be a choice, which brings its study's inputs. The condition number is the sum of |x df/dx / f|
    over the float inputs that are not constants.

    >>> chart = lab.teach.conditioning(lambda x: math.sqrt(x * x + 1) - x, {"x": (1e4, 1e7)})
    >>> chart.to_frame()["verdict"].mode()[0]
    'unstable formula'
    """
    import pandas as pd

    function, domain = _function_and_domain(kernel, inputs)
    sample = _sample_of(domain)
    metric = metric_for(domain.kernel.body, sample.points)
    outputs = run(CpuProgram(function, optimize=False), sample)
    # These two have a row per point and a column per output.
    all_ulps = metric.errors(outputs, sample.exact.values)["ulps"]
    all_conditions = condition_numbers(domain.kernel.body, sample)

    # Each point is judged by the output whose error is largest in proportion to its condition number.
    worst_outputs = np.nan_to_num(all_ulps / (1 + all_conditions)).argmax(axis=1)
    rows = np.arange(sample.points.count)
    ulps = all_ulps[rows, worst_outputs]
    conditions = all_conditions[rows, worst_outputs]
    results = {
        "output": np.take(metric.labels, worst_outputs),
        "condition": conditions,
        "error_ulps": ulps,
        "verdict": _verdicts(ulps, conditions),
    }
    columns = _scalar_inputs(sample.points, reserved_names=set(results)) | results
    return Chart(pd.DataFrame(columns), conditioning_plot)


def _function_and_domain(kernel: Any, inputs: Any) -> tuple[Function, Domain]:
    """Return the code to run, which for a choice has its changes applied, and the inputs to run it on."""
    if not isinstance(kernel, Choice):
        domain = bind(loading.kernel(kernel), inputs)
        return domain.kernel.body, domain
    choice = kernel
    domain = choice._state.request.domain if inputs is None else choice._bound(inputs)
    return choice._state.versions.function(choice._picks), domain


def _sample_of(domain: Domain) -> Sample:
    """Return valid points with their exact values: rows of the domain's data if it has any, or else random points."""
    sampler = sampler_for(domain)
    rng = np.random.default_rng(0)
    if data_row_count := domain.rows:
        return sampler.from_points(domain.draw(rng, data_row_count), _POINTS)
    return sampler.draw(rng, _POINTS)


def _verdicts(ulps: Array, conditions: Array) -> Array:
    """Return each point's verdict: "unstable formula", "ill-conditioned problem" or "accurate".

    A condition number that is NaN counts as 0.
    """
    excusable_ulps = _TOLERATED_FACTOR * (1 + np.nan_to_num(conditions, posinf=np.inf))
    return np.select(
        [ulps > excusable_ulps, conditions > _TOLERATED_FACTOR],
        ["unstable formula", "ill-conditioned problem"],
        default="accurate",
    )


def _scalar_inputs(points: Points, reserved_names: set[str]) -> dict[str, Array]:
    """Return a column for each scalar argument, under a heading that no other column of the table has."""
    columns = {}
    for name, array in points.arrays.items():
        # The first axis runs over the points.
        is_scalar = array.ndim == 1
        if is_scalar:
            heading = f"{name} (input)" if name in reserved_names else name
            columns[heading] = points.column(name)
    return columns
