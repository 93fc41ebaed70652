"""Everything that a workbench shows, as one immutable value."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from poseidon_lab.api import Choice, Comparison, Study, Trace
from poseidon_lab.errors import LabError
from poseidon_lab.plots.point_errors import varying_inputs
from poseidon_lab.views.operations import COLOURINGS

# The tabs, in order, and the fields of `State` that each lets the user set.
TABS = {
    "Candidates": ("unit", "notation"),
    "Operations": ("part", "colouring"),
    "Trace": ("traced",),
    "Inputs": (),
    "Export": ("language", "form"),
    "Keep": (),
}
TARGETS = ["cpu", "cuda"]
LANGUAGES = ["python", "c", "cuda", "fpcore", "llvm", "numpy", "numba"]
# The values that a field with a row of buttons may take, where they are the same for every study.
_FIXED_OPTIONS = {
    "tab": list(TABS),
    "notation": ["maths", "code"],
    "colouring": list(COLOURINGS),
    "traced": ["baseline", "picked"],
    "language": LANGUAGES,
    "form": ["source", "diff", "patch"],
}


class Overwrite(NamedTuple):
    """A write that was held back because its file exists: the action, "save" or "report", and the file."""

    action: str
    path: Path


@dataclass(frozen=True, eq=False)
class Notice:
    """A message for the user, which stays on show until their next action."""

    text: str
    is_alert: bool = True
    # With this, the notice has a button that carries out the write.
    overwrite: Overwrite | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class State:
    study: Study
    # How many studies were shown before this one. Each click sends this number back, so that a click on a row of
    # an earlier study can be refused.
    generation: int = 0
    choice: Choice
    # The tolerance that the user asked for, as long as `choice` is the one that was picked for it.
    tolerance: float | None = None

    # The two comparisons and the timings come from this target. `timings` has the form of `study.timings`.
    target: str
    baseline: Comparison
    picked: Comparison
    timings: pd.DataFrame

    # The inputs that the error is plotted against. With two, the plot is a heat map.
    x: str | None
    y: str | None = None

    tab: str = "Candidates"
    # The row of `study.units` whose candidates are listed, and the row of `study.regions` that is drawn.
    unit: str | None = None
    part: int | None
    notation: str = "maths"
    colouring: str = "sensitivity"
    language: str = "c"
    form: str = "source"

    # Which choice is traced, and at which point, as `Choice.trace` takes it. None is the worst point.
    traced: str = "baseline"
    point: Any = None
    # The trace is None until its tab is shown. An error says why there can be none.
    trace: Trace | LabError | None = None

    notices: tuple[Notice, ...] = ()

    @property
    def is_timed(self) -> bool:
        return self.choice.label in self.timings.index

    @property
    def rewritable_unit(self) -> str | None:
        """The unit on show, if it stands for a value that a typed rewrite could replace."""
        if self.unit is not None and self.study.units["rewritable"].get(self.unit):
            return self.unit
        return None

    def options(self, field: str) -> list[Any]:
        """Return the values that a field with a menu or a row of buttons may take."""
        match field:
            case "x":
                return varying_inputs(self.baseline.inputs)
            case "y":
                return [None, *self.options("x")]
            case "unit":
                return self.study.units.index.tolist()
            case "part":
                return self.study.regions.index.tolist()
        return _FIXED_OPTIONS[field]

    def with_alerts(self, *texts: str) -> "State":
        """Add an alert for each text that is not empty."""
        return self.with_notices(*(Notice(text) for text in texts if text))

    def with_notices(self, *notices: Notice) -> "State":
        """Add the notices. Each takes the place of an older one with the same text."""
        by_text = {notice.text: notice for notice in (*self.notices, *notices)}
        return replace(self, notices=tuple(by_text.values()))
