"""A choice: one set of candidates, applied to the kernel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.backends import printers
from poseidon_lab.backends.calling import CompiledKernel
from poseidon_lab.backends.points import Program
from poseidon_lab.backends.targets import checked_target, compile_for
from poseidon_lab.backends.timing import Timing, time_programs
from poseidon_lab.candidates.units import Compensation
from poseidon_lab.errors import LabError
from poseidon_lab.inputs.distributions import Output
from poseidon_lab.inputs.domain import bind
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.reference.sampling import Sampler
from poseidon_lab.solve.pricing import RELATIVE
from poseidon_lab.study import tables
from poseidon_lab.study.bench import Bench, Rows
from poseidon_lab.study.comparison import Comparison, compare
from poseidon_lab.upstream.pins import write_pins

if TYPE_CHECKING:
    import pandas as pd

_COMPARED_POINTS = 4096


@dataclass(frozen=True, repr=False)
class Choice:
    """A version of the kernel. Get one from a study: `pick`, `most_accurate`, `apply` or `frontier`."""

    _bench: Bench
    # Its rows of `study.candidates`.
    rows: Rows

    @cached_property
    def cost(self) -> float:
        """Predicted, as a share of the baseline's."""
        return self._bench.relative_cost(self.rows)

    @cached_property
    def predicted_error(self) -> float:
        """The model's mean relative error. NaN with a compensated sum, which only a run can judge."""
        picks = self._bench.picks(self.rows)
        if any(isinstance(pick.change, Compensation) for pick in picks):
            return float("nan")
        return min(1.0, float(self._bench.pricer.error(picks)[RELATIVE]))

    @property
    def error(self) -> float:
        """The measured mean relative error."""
        return self._bench.score(self.rows).relative

    @property
    def bits(self) -> float:
        """The measured mean bits of error."""
        return self._bench.score(self.rows).bits

    @property
    def max_ulp(self) -> float:
        """The worst error that was seen, which is no bound."""
        return self._bench.score(self.rows).max_ulp

    @property
    def evidence(self) -> str:
        """Where the errors were measured: `fresh` points, `reused` ones, or a CPU in place of the GPU."""
        bench = self._bench
        return (
            "emulated"
            if bench.target == "cuda" and not bench.on_device
            else "reused"
            if bench.reused
            else "fresh"
        )

    @property
    def exportable(self) -> bool:
        return all(pick.item for pick in self._bench.picks(self.rows))

    @property
    def candidates(self) -> "pd.DataFrame":
        return tables.candidates(self._bench, self.rows)

    @property
    def apply_rewrites(self) -> str:
        """The value for -poseidon-apply-rewrites. Warns where the string alone is not enough."""
        try:
            return write_pins(self._bench.picks(self.rows))
        except LabError as error:
            raise LabError(f"{error} Pick with exportable=True, or take choice.source(...).") from None

    def jit(self, target: str | None = None, *, guard: bool = True) -> Callable[..., Any]:
        """Compile for "cpu" or "cuda". With `guard=False`, a rewrite also runs outside its range."""
        return CompiledKernel(program(self, target, guard), self._bench.domain.output_shapes)

    def source(self, language: str, *, guard: bool = True) -> str:
        """Self-contained "python", "c", "cuda", "fpcore" or "llvm" for one call of the kernel."""
        header = (
            f"From poseidon-lab: mean relative error {self.error:.2g}, {self.bits:.2f} bits, on its inputs."
        )
        return printers.source(
            self._bench.function(self.rows, "branch" if guard else "off"), language, header
        )

    def compare(self, inputs: Any = None, target: str | None = None) -> Comparison:
        """Run it beside the exact values: at the study's scoring points, or at `inputs`."""
        bench = self._bench
        if inputs is None:
            return compare(program(self, target), bench.domain, bench.sample, bench.metric)
        # The user's own points are compared whatever the kernel's precondition says of them.
        kernel = replace(bench.domain.kernel, precondition=None, definition=bench.domain.kernel.body)
        buffers = {name: Output(shape) for name, shape in bench.domain.output_shapes.items()}
        domain = bind(kernel, inputs, adapt=False, defaults=buffers)
        sampler, rng = Sampler(domain), np.random.default_rng([bench.seed, 3])
        sample = (
            sampler.from_points(domain.draw(rng, 0)) if domain.rows else sampler.draw(rng, _COMPARED_POINTS)
        )
        metric = metric_for(kernel.body, sample.points, bench.weights, bench.atol)
        return compare(program(self, target), domain, sample, metric)

    def time(self, target: str | None = None) -> Timing:
        """Measured nanoseconds per point: `.median`, `.spread` and `.device`."""
        return time_programs([program(self, target)], self._bench.sample.points)[0]

    @cached_property
    def _programs(self) -> dict[tuple[str, bool], Program]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Choice, (self._bench, self.rows)

    def __repr__(self) -> str:
        figures = (
            f"cost {self.cost:.2f}, relative error {self.error:.2g}, {self.bits:.2f} bits ({self.evidence})"
        )
        return f"<Choice {tables.label(self._bench, self.rows)}: {figures}>"

    def _repr_html_(self) -> str:
        import html

        return f"<p>{html.escape(repr(self)[1:-1])}</p>" + (self.candidates.to_html() if self.rows else "")


def program(choice: Choice, target: str | None, guard: bool = True) -> Program:
    bench, rows = choice._bench, choice.rows
    key = checked_target(target or bench.target), guard
    if key not in choice._programs:
        guarded = any(isinstance(p.change, Replacement) and p.change.guard for p in bench.picks(rows))
        speculate = guard and guarded and key[0] == "cpu" and bench.pricer.costs.without_calls
        function = bench.function(rows, "branch" if guard else "off")
        choice._programs[key] = compile_for(
            key[0], function, bench.function(rows, "expect") if speculate else None
        )
    return choice._programs[key]
