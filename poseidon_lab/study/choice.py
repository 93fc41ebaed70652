"""A choice: one set of candidates, applied to the kernel."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab import emit as printers
from poseidon_lab.candidates.units import Raising
from poseidon_lab.errors import LabError
from poseidon_lab.inputs.domain import Domain, bind
from poseidon_lab.products.multiply import cuda_source
from poseidon_lab.products.pricing import raisings
from poseidon_lab.products.recognition.nests import results_from
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.reference.sampling import Sampler
from poseidon_lab.solve.scoring import Score
from poseidon_lab.study import exporting, tables, tracing
from poseidon_lab.study.bench import Bench, Rows
from poseidon_lab.study.comparison import Comparison, compare
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.points import Points
from poseidon_lab.targets.timing import Timing
from poseidon_lab.upstream.dialects import G2, dialect_named
from poseidon_lab.upstream.export import Export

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
        """The model's error. NaN with a compensated sum or narrow storage, which only a run can judge."""
        return self._bench.predicted_error(self.rows)

    @cached_property
    def _judged_error(self) -> float:
        error = self._bench.judged_error(self.rows)
        return math.inf if math.isnan(error) else error

    @property
    def _shown_error(self) -> float:
        """The best figure that is known, where `_judged_error` is the one that ranks choices."""
        return self.error if self._bench.judges_by_runs else self._judged_error

    @property
    def _score(self) -> Score:
        confirmed = self._bench.confirmed.get(self.rows)
        return confirmed.score if confirmed else self._bench.score(self.rows)

    @property
    def error(self) -> float:
        """The measured mean relative error. Like `bits` and `max_ulp`, it is NaN with only a profile."""
        return self._score.relative

    @property
    def bits(self) -> float:
        """The measured mean bits of error."""
        return self._score.bits

    @property
    def max_ulp(self) -> float:
        """The worst error that was seen, which is no bound."""
        return self._score.max_ulp

    @property
    def points(self) -> int:
        """How many points `error` rests on."""
        return self._bench.figures(self.rows).points

    @property
    def error_interval(self) -> tuple[float, float]:
        """A 95% interval for the mean relative error."""
        if self._bench.domain.rows == 1:
            # With nothing but constants, one point is all that there is.
            return self.error, self.error
        return self._bench.figures(self.rows).interval

    @property
    def worst_input(self) -> dict[str, Any]:
        """The arguments at which `max_ulp` was seen. Empty with only a profile."""
        worst = self._bench.figures(self.rows).worst
        arguments = worst.point.at(0) if worst else {}
        return {name: own for name, own in arguments.items() if name not in self._bench.domain.output_shapes}

    @property
    def _worst_text(self) -> str:
        worst = self._bench.figures(self.rows).worst
        if worst is None:
            return ""
        outputs = self._bench.domain.output_shapes
        text = Points(1, {n: a for n, a in worst.point.arrays.items() if n not in outputs}).describe(0)
        return text if worst.output == "result" else f"{text}, in {worst.output}"

    def confirm(self) -> "Choice":
        """Measure it on up to two million more points, and attack it for its worst one. Returns the choice.

        Its figures are those from then on. `pick` and `most_accurate` confirm what they return.
        """
        self._bench.needed_scoring()
        self._bench.confirm(self.rows)
        return self

    @property
    def evidence(self) -> str:
        """What it was judged by: `fresh` or `reused` points, an `emulated` GPU, or a `predicted` error."""
        bench = self._bench
        if not bench.judges_by_runs:
            return "predicted"
        if bench.target == "cuda" and not bench.on_device:
            return "emulated"
        return "reused" if bench.needed_scoring().reused else "fresh"

    @property
    def exportable(self) -> bool:
        return all(pick.item for pick in self._bench.picks(self.rows))

    @property
    def candidates(self) -> "pd.DataFrame":
        return tables.candidates(self._bench, self.rows)

    @property
    def apply_rewrites(self) -> str:
        """The value for -poseidon-apply-rewrites. Warns where the string alone is not enough."""
        return exporting.string_for(self._bench, self.rows, G2)

    def export(
        self, folder: str | PathLike[str], dialect: str = "G2", *, explain: str | PathLike[str] | None = None
    ) -> Export:
        """Write all that a Poseidon compile needs to apply this choice.

        `dialect` is the generation of Poseidon: "G2", "G3" or "G4". `explain` is an explain.json from a real
        compile, against which the numbering is checked.
        """
        return exporting.export(self._bench, self.rows, Path(folder), dialect_named(dialect), explain)

    def jit(self, target: str | None = None, *, guard: bool = True) -> Callable[..., Any]:
        """Compile for "cpu" or "cuda". With `guard=False`, a rewrite also runs outside its range."""
        return CompiledKernel(self._bench.program(self.rows, target, guard), self._bench.domain.output_shapes)

    def source(self, language: str, *, guard: bool = True) -> str:
        """Self-contained "python", "c", "cuda", "fpcore" or "llvm" for one call of the kernel."""
        if raised := raisings(self._bench.picks(self.rows)):
            return _product_source(raised, language)
        header = f"From poseidon-lab: predicted error {self.predicted_error:.2g}, not measured."
        if self._bench.scoring:
            figures = f"mean relative error {self.error:.2g}, {self.bits:.2f} bits"
            header = f"From poseidon-lab: {figures}, worst seen {self.max_ulp:.3g} ULPs, on its inputs."
        return printers.source(
            self._bench.function(self.rows, "branch" if guard else "off"), language, header
        )

    def compare(self, inputs: Any = None, target: str | None = None) -> Comparison:
        """Run it beside the exact values: at the study's scoring points, or at `inputs`.

        An argument that `inputs` does not name keeps the study's range or constant.
        """
        bench = self._bench
        if inputs is None:
            scoring = bench.needed_scoring()
            return compare(bench.program(self.rows, target), bench.domain, scoring.sample, scoring.metric)
        domain = self._bound(inputs)
        sampler, rng = Sampler(domain), np.random.default_rng([bench.options.seed, 3])
        sample = (
            sampler.from_points(domain.draw(rng, 0)) if domain.rows else sampler.draw(rng, _COMPARED_POINTS)
        )
        body = domain.kernel.body
        metric = metric_for(
            body, sample.points, bench.weights, bench.atol, results_from(body, sampler.products)
        )
        return compare(bench.program(self.rows, target), domain, sample, metric)

    def time(self, target: str | None = None) -> Timing:
        """Measured nanoseconds per point: `.median`, `.spread` and `.device`."""
        return self._bench.measure([self.rows], target)[self.rows][0]

    def trace(self, point: Any = None, output: str | None = None) -> tracing.Trace:
        """The computed and exact value at each operation, as on the CPU, and what each adds to the error.

        `point` is a dict of arguments, or a point's number in `compare()`. By default it is the worst one.
        `output` labels the result to explain, as in `compare()`. By default it is the one with the most ULPs.
        """
        bench = self._bench
        if raisings(bench.picks(self.rows)):
            raise LabError(
                "A raised product has no operations to trace. Trace the baseline, or use compare()."
            )
        points, index = self._traced_point(point)
        return tracing.trace(
            bench.function(self.rows),
            points,
            index,
            original=bench.domain.kernel.body,
            weights=bench.weights,
            output=output,
        )

    def _traced_point(self, point: Any) -> tuple[Points, Any]:
        if isinstance(point, Mapping):
            return self._bound(point).draw(np.random.default_rng(self._bench.options.seed), 1), 0
        points = self._bench.needed_scoring().sample.points
        if point is not None:
            return points, point
        worst = self._bench.figures(self.rows).worst
        return (worst.point if worst else points), 0

    @property
    def operations(self) -> "pd.DataFrame":
        """A row per operation as written: its sensitivity, its local error, and what this choice makes of it."""
        return tables.operations(self._bench, self.rows)

    def _bound(self, inputs: Any) -> Domain:
        domain = self._bench.domain
        # The user's own points are taken whatever the kernel's precondition says of them.
        kernel = replace(domain.kernel, precondition=None, definition=domain.kernel.body)
        kept = {name: spec for name, spec in domain.given.items() if not _is_data(domain.sources[name])}
        return bind(kernel, inputs, adapt=False, defaults=kept)

    def __reduce__(self) -> tuple[Any, ...]:
        return Choice, (self._bench, self.rows)

    def __repr__(self) -> str:
        errors = f"error {self.predicted_error:.2g}"
        if self._bench.judges_by_runs:
            errors = f"relative error {self.error:.2g}, {self.bits:.2f} bits"
        figures = f"cost {self.cost:.2f}, {errors} ({self.evidence})"
        if self._bench.judges_by_runs:
            figures += f" on {self.points:,} points; worst seen {self.max_ulp:.3g} ULPs at {self._worst_text}"
        return f"<Choice {tables.label(self._bench, self.rows)}: {figures}>"

    def _repr_html_(self) -> str:
        import html

        return f"<p>{html.escape(repr(self)[1:-1])}</p>" + (self.candidates.to_html() if self.rows else "")


def _product_source(raised: Sequence[Raising], language: str) -> str:
    first = raised[0]
    stored = next(instr.args[2].type for instr in first.nest.instrs if instr.op == "store")
    if language == "cuda" and len(raised) == 1 and (text := cuda_source(first.scheme, stored.dtype)):
        return f"// From poseidon-lab: the kernels that {first.scheme} launches.\n{text}"
    raise LabError(
        f"{first.scheme} is a call from the host, which {language} source cannot express here. Run it with jit()."
    )


def _is_data(source: Any) -> bool:
    return isinstance(source, np.ndarray) and len(source) > 1
