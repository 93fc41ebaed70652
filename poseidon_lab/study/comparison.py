"""A compiled choice beside the exact values."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.types import Array
from poseidon_lab.reference.metrics import MEASURES, Metric
from poseidon_lab.reference.sampling import Sample, Sampler
from poseidon_lab.solve.scoring import run
from poseidon_lab.targets.points import Program

if TYPE_CHECKING:
    import pandas as pd

_MAX_ELEMENTS = 16


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Results and errors at each valid point. Exact values are certified by Arb and confirmed by mpmath."""

    device: str
    _domain: Domain
    _sample: Sample
    _metric: Metric
    # A row per point and a column per result element.
    _got: Array
    _errors: Mapping[str, Array]

    @property
    def skipped(self) -> Counter[str]:
        """How many other points were drawn: excluded, invalid, undecidable or endless."""
        return Counter(self._sample.skipped)

    @cached_property
    def _confirmed(self) -> Array:
        sample = self._sample
        return Sampler(self._domain).reference.confirmed_by_mpmath(
            sample.points, sample.exact, 8 * sample.steps
        )

    def to_frame(self) -> "pd.DataFrame":
        """A row per point and output: the scalar inputs, `got`, `exact` and each measure of error."""
        return self._frame().assign(mpmath_agrees=np.repeat(self._confirmed, self._got.shape[1]))

    def _frame(self) -> "pd.DataFrame":
        import pandas as pd

        count, outputs = self._got.shape
        own = {"output": np.tile(self._metric.labels, count), "got": self._got.ravel()}
        own |= {"exact": self._sample.exact.values.ravel()} | {m: self._errors[m].ravel() for m in MEASURES}
        inputs = {
            f"{name} (input)" if name in (*own, "point", "mpmath_agrees") else name: np.repeat(
                column, outputs
            )
            for name, column in scalar_inputs(self).items()
        }
        return pd.DataFrame({"point": np.repeat(np.arange(count), outputs), **inputs, **own})

    def summary(self) -> "pd.DataFrame":
        """A row per measure: its mean, and the worst that was seen, which is no bound."""
        import pandas as pd

        rows, counted = {}, self._metric.weights > 0
        for measure in MEASURES:
            errors = np.where(counted, self._errors[measure], -1)
            point, output = np.unravel_index(errors.argmax(), errors.shape)
            with np.errstate(over="ignore"):
                mean = self._metric.per_point(errors).mean()
            rows[measure] = {
                "mean": mean,
                "worst_seen": errors[point, output],
                "worst_output": self._metric.labels[output],
                "worst_input": self._sample.points.describe(int(point)),
                "points": len(errors),
                "invalid": self.skipped["invalid"] + self.skipped["endless"],
                "undecidable": self.skipped["undecidable"],
                "distribution": str(self._domain),
                "device": self.device,
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("measure")

    def plot(self, x: str | None = None, y: str | None = None) -> Any:
        """A plotly figure of the bits of error against the input `x`, or a heat map over `x` and `y`."""
        from poseidon_lab.plots.figures import error_map, error_plot

        return error_map({"this choice": self}, x, y) if x and y else error_plot({"this choice": self}, x)

    def __repr__(self) -> str:
        bits = bits_per_point(self)
        return f"<Comparison on {self.device}: {len(bits):,} points, mean {bits.mean():.2f} bits of error>"

    def _repr_html_(self) -> str:
        return self.summary().to_html()


def compare(program: Program, domain: Domain, sample: Sample, metric: Metric) -> Comparison:
    outputs = run(program, sample)
    got = np.hstack([output.astype(np.float64) for output in outputs])
    return Comparison(
        program.device, domain, sample, metric, got, metric.errors(outputs, sample.exact.values)
    )


def scalar_inputs(comparison: Comparison) -> dict[str, Array]:
    """The elements of a small array count as scalars too."""
    points, found = comparison._sample.points, {}
    for name in (name for name in points.arrays if name not in comparison._domain.output_shapes):
        column = points.column(name)
        for index in np.ndindex(column.shape[1:]) if column[0].size <= _MAX_ELEMENTS else ():
            found[name + f"[{', '.join(map(str, index))}]" * bool(index)] = column[:, *index]
    return found


def bits_per_point(comparison: Comparison) -> Array:
    return comparison._metric.per_point(comparison._errors["bits"])
