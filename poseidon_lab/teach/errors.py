"""Where a kernel's error comes from: one call traced, the problem's conditioning, growth over a loop."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.loading import kernel as make_kernel
from poseidon_lab.inputs.domain import bind
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function, Operand, Value
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.reference.condition import condition_numbers
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.reference.sampling import Sampler
from poseidon_lab.solve.scoring import run
from poseidon_lab.study import tracing
from poseidon_lab.study.choice import Choice
from poseidon_lab.targets.cpu.program import CpuProgram

if TYPE_CHECKING:
    import pandas as pd

_POINTS = 400
# A formula is stable while its error is within this factor of what its inputs' rounding would cause.
_STABLE = 16


@dataclass(frozen=True, eq=False, repr=False)
class Chart:
    """A table and its plot. A notebook shows the plot."""

    _frame: "pd.DataFrame"
    _plot: Callable[["pd.DataFrame"], Any]

    def to_frame(self) -> "pd.DataFrame":
        return self._frame.copy()

    def plot(self) -> Any:
        return self._plot(self._frame)

    def __repr__(self) -> str:
        return repr(self._frame)

    def _ipython_display_(self) -> None:
        self.plot()._ipython_display_()


def trace(kernel: Any, point: Any) -> tracing.Trace:
    """One call of a kernel or a choice, at a dict of arguments."""
    if isinstance(kernel, Choice):
        return kernel.trace(point)
    domain = bind(make_kernel(kernel), point)
    return tracing.trace(domain.kernel.body, domain.draw(np.random.default_rng(0), 1), 0)


def conditioning(kernel: Any, inputs: Any = None) -> Chart:
    """Each point's condition number against its error: is the problem bad, or the formula?

    The condition number is the sum of |x df/dx / f| over the float inputs that are not constants.
    """
    import pandas as pd

    from poseidon_lab.plots.lessons import conditioning_plot

    if isinstance(kernel, Choice):
        domain = kernel._bench.domain if inputs is None else kernel._bound(inputs)
        function = kernel._bench.function(kernel.rows)
    else:
        domain = bind(make_kernel(kernel), inputs)
        function = domain.kernel.body
    sampler, rng = Sampler(domain), np.random.default_rng(0)
    sample = sampler.from_points(domain.draw(rng, 0), _POINTS) if domain.rows else sampler.draw(rng, _POINTS)
    points, metric = sample.points, metric_for(function, sample.points)
    ulps = metric.errors(run(CpuProgram(function, optimize=False), sample), sample.exact.values)["ulps"]
    condition = condition_numbers(domain.kernel.body, sample)
    # Of several results, the one that its conditioning excuses least.
    worst = np.arange(points.count), np.nan_to_num(ulps / (1 + condition)).argmax(axis=1)
    ulps, condition = ulps[worst], condition[worst]
    problem = np.where(condition > _STABLE, "ill-conditioned problem", "accurate")
    own = {"output": np.take(metric.labels, worst[1]), "condition": condition, "error_ulps": ulps}
    own["verdict"] = np.where(
        ulps > _STABLE * (1 + np.nan_to_num(condition, posinf=np.inf)), "unstable formula", problem
    )
    scalars = {name: points.column(name) for name, array in points.arrays.items() if array.ndim == 1}
    return Chart(
        pd.DataFrame({n + " (input)" * (n in own): c for n, c in scalars.items()} | own), conditioning_plot
    )


def error_growth(kernel: Any, point: Any) -> Chart:
    """The relative error of each variable that a loop carries, pass by pass, in one call."""
    import pandas as pd

    from poseidon_lab.plots.lessons import growth_plot

    traced, passes, rows = trace(kernel, point), Counter[str](), []
    carried = _carried(traced._function)
    for step in traced._steps:
        if name := carried.get(step.instr.value):
            passes[name] += 1
            error = abs(step.computed - step.exact)
            rows.append([name, passes[name], step.computed, step.exact, error / abs(step.exact or np.nan)])
    if not rows:
        raise LabError("At this point no loop carries a float from pass to pass, so no error can grow.")
    columns = ["variable", "pass", "computed", "exact", "relative_error"]
    return Chart(pd.DataFrame(rows, columns=columns), growth_plot)


def _carried(function: Function) -> dict[Operand, str]:
    """The operations whose results a loop hands to its next pass, by the variable's name."""
    names, found, seen = unique_names(function), dict[Operand, str](), set[Operand]()
    for header, body in cfg.loops(function).items():
        for phi in function.block[header].phis:
            pending: list[Operand] = [phi.value]
            while pending:
                value = pending.pop()
                if isinstance(value, Value) and value not in seen and function.home[value] in body:
                    seen.add(value)
                    if (instr := function.definition[value]).op in ("phi", "select"):
                        pending += instr.args[instr.op == "select" :]
                    else:
                        found[value] = function.names.get(value.id, names[phi.value])
    return found
