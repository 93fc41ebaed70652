"""A compiled choice, run on a sample and set beside the exact values."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.types import Array
from poseidon_lab.plots.point_errors import error_map, error_plot
from poseidon_lab.plots.style import Figure
from poseidon_lab.products.exploring import sampler_for
from poseidon_lab.reference.metrics import Metric, relative
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.solve.scoring import run
from poseidon_lab.targets.points import Program

if TYPE_CHECKING:
    import pandas as pd

# Each element of an array argument gets a column if the array is no larger than a 4 by 4 matrix.
_MAX_ELEMENTS = 16
# An exact evaluation may take this many times the loop steps that the floats took, as when the sample was
# drawn: a loop that runs to convergence ends later over the reals.
_EXACT_STEPS_FACTOR = 8


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Results and errors at each valid point. Exact values are certified by Arb and confirmed by mpmath.

    >>> comparison = study.baseline.compare({"b": 1e9, "k": 1.0})
    >>> comparison.to_frame()[["got", "exact"]].values.tolist()
    [[0.0, -1e-09]]
    >>> comparison.summary().worst_seen["relative"].item(), comparison.skipped.total()
    (1.0, 0)
    >>> study.baseline.compare().plot("b").layout.xaxis.title.text
    'b'
    """

    device: str
    _domain: Domain
    _sample: Sample
    _metric: Metric
    # The computed results, and their errors by measure. Each array has a row per point and a column per output.
    _got: Array
    _errors: Mapping[str, Array]

    @property
    def skipped(self) -> Counter[str]:
        """How many of the drawn points were left out, by reason: excluded, invalid, undecidable or endless."""
        return Counter(self._sample.skipped)

    @property
    def inputs(self) -> "pd.DataFrame":
        """A row per point and a column per scalar input. The elements of a small array count as scalars.

        >>> study.baseline.compare({"b": [10.0, 20.0], "k": 1.0}).inputs.b.tolist()
        [10.0, 20.0]
        """
        import pandas as pd

        return pd.DataFrame(self._input_columns(), index=pd.RangeIndex(len(self._got), name="point"))

    @property
    def bits(self) -> Array:
        """The bits of error at each point. Several results are combined by their weighted mean.

        >>> study.baseline.compare({"b": [5.0, 1e9], "k": 4.0}).bits.round().tolist()
        [0.0, 62.0]
        """
        return self._metric.per_point(self._errors["bits"], self._sample.exact.values)

    def to_frame(self) -> "pd.DataFrame":
        """A row per point and output: the scalar inputs, `got`, `exact` and each measure of error."""
        output_count = self._got.shape[1]
        return self._frame().assign(mpmath_agrees=np.repeat(self._confirmed, output_count))

    def summary(self) -> "pd.DataFrame":
        """A row per measure: its mean, and the worst that was seen, which is no bound."""
        import pandas as pd

        rows = {measure: self._summary_row(measure) for measure in self._errors}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("measure")

    def plot(self, x: str | None = None, y: str | None = None) -> Figure:
        """A plotly figure of the bits of error against the input `x`, or a heat map over `x` and `y`."""
        bits = {"this choice": self.bits}
        if x and y:
            return error_map(self.inputs, bits, x, y)
        return error_plot(self.inputs, bits, x)

    def __repr__(self) -> str:
        bits = self.bits
        return f"<Comparison on {self.device}: {len(bits):,} points, mean {bits.mean():.2f} bits of error>"

    def _repr_html_(self) -> str:
        return self.summary().to_html()

    @cached_property
    def _confirmed(self) -> Array:
        """For each point, whether mpmath gives the same exact values as Arb did."""
        sample = self._sample
        reference = sampler_for(self._domain).reference
        return reference.confirmed_by_mpmath(sample.points, sample.exact, _EXACT_STEPS_FACTOR * sample.steps)

    def _frame(self) -> "pd.DataFrame":
        """Return `to_frame()` without mpmath's column, which is slow to compute."""
        import pandas as pd

        point_count, output_count = self._got.shape
        results = {
            "output": np.tile(self._metric.labels, point_count),
            "got": self._got.ravel(),
            "exact": self._sample.exact.values.ravel(),
            **{measure: errors.ravel() for measure, errors in self._errors.items()},
        }
        reserved_names = {"point", *results, "mpmath_agrees"}
        columns = {"point": np.repeat(np.arange(point_count), output_count)}
        for name, values in self._input_columns().items():
            heading = f"{name} (input)" if name in reserved_names else name
            columns[heading] = np.repeat(values, output_count)
        return pd.DataFrame(columns | results)

    def _input_columns(self) -> dict[str, Array]:
        """Return the values of each scalar input, and of each element of a small input array, as in "w[0]"."""
        points = self._sample.points
        columns = {}
        for name in points.arrays:
            if name in self._domain.output_shapes:
                continue
            values = points.column(name)
            # The first axis runs over the points.
            is_scalar = values.ndim == 1
            if is_scalar:
                columns[name] = values
            elif values[0].size <= _MAX_ELEMENTS:
                for index in np.ndindex(values.shape[1:]):
                    subscript = ", ".join(map(str, index))
                    columns[f"{name}[{subscript}]"] = values[:, *index]
        return columns

    def _summary_row(self, measure: str) -> dict[str, Any]:
        """Return the row of `summary()` for one measure of error, such as "bits"."""
        # An output of weight 0 gets an error below all others, so that it is never the worst.
        errors = np.where(self._metric.weights > 0, self._errors[measure], -1)
        worst_point, worst_output = np.unravel_index(errors.argmax(), errors.shape)
        with np.errstate(over="ignore"):
            mean = self._metric.per_point(errors, self._sample.exact.values).mean()
        return {
            "mean": mean,
            "worst_seen": errors[worst_point, worst_output],
            "worst_output": self._metric.labels[worst_output],
            "worst_input": self._sample.points.describe(int(worst_point)),
            "points": len(errors),
            "invalid": self.skipped["invalid"] + self.skipped["endless"],
            "undecidable": self.skipped["undecidable"],
            "distribution": str(self._domain),
            "device": self.device,
        }


def compare(program: Program, domain: Domain, sample: Sample, metric: Metric) -> Comparison:
    """Run the program on the sample's points, and measure its errors against the sample's exact values."""
    outputs = run(program, sample)
    got = np.hstack([output.astype(np.float64) for output in outputs])
    errors = metric.errors(outputs, sample.exact.values)
    if metric.real_parts:
        errors["relative_by_part"] = relative(got, sample.exact.values, metric.atol)
    return Comparison(program.device, domain, sample, metric, _got=got, _errors=errors)
