"""Everything that a workbench shows, as one immutable value."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from poseidon_lab.emit import PRINTERS
from poseidon_lab.errors import LabError
from poseidon_lab.plots.point_errors import varying_inputs
from poseidon_lab.study.bench import Timings
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.comparison import Comparison
from poseidon_lab.study.study import Study
from poseidon_lab.study.tracing import Trace
from poseidon_lab.views import panels

# The tabs, in order, and the fields of `State` that each lets the user set.
TABS = {
    "Candidates": ("unit", "notation"),
    "Operations": ("part", "colouring"),
    "Trace": ("traced",),
    "Inputs": (),
    "Export": ("language", "form"),
    "Keep": (),
}


@dataclass(frozen=True, eq=False)
class Notice:
    text: str
    is_alert: bool = True
    # The action and the path of a file that exists already, and that the user may now choose to replace.
    unwritten: tuple[str, Path] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class State:
    study: Study
    # How many studies were shown before this one. A click carries it, since rows differ between studies.
    generation: int
    choice: Choice
    # What the user asked for, as long as the choice is the answer to that.
    tolerance: float | None = None

    # The comparisons and the timings are those of this target.
    target: str
    baseline: Comparison
    picked: Comparison
    timings: Timings

    # The inputs that the error is plotted against. With two, the plot is a heat map.
    x: str | None
    y: str | None = None

    tab: str = "Candidates"
    unit: str | None
    notation: str = "maths"
    part: int | None
    colouring: str = "sensitivity"
    language: str = "c"
    form: str = "source"

    traced: str = "baseline"
    # As `Choice.trace` takes it. None is the worst point.
    point: Any = None
    # Worked out when its tab is first shown. An error says why there is none.
    trace: Trace | LabError | None = None

    notices: tuple[Notice, ...] = ()

    @property
    def bits(self) -> dict[str, Any]:
        return {"baseline": self.baseline.bits, "picked": self.picked.bits}

    def with_alerts(self, *texts: str) -> "State":
        return self.with_notices(*(Notice(text) for text in texts if text))

    def with_notices(self, *notices: Notice) -> "State":
        """A notice takes the place of an older one with the same text."""
        by_text = {notice.text: notice for notice in (*self.notices, *notices)}
        return replace(self, notices=tuple(by_text.values()))


def options(state: State) -> Mapping[str, list[Any]]:
    """The values that each field with a menu or a row of buttons may take."""
    inputs = varying_inputs(state.baseline.inputs)
    return {
        "tab": list(TABS),
        "x": inputs,
        "y": [None, *inputs],
        "unit": units_of(state.study),
        "notation": ["maths", "code"],
        "part": list(range(len(state.study._bench.parts.all))),
        "colouring": list(panels.COLOURINGS),
        "traced": ["baseline", "picked"],
        "language": list(PRINTERS),
        "form": ["source", "diff"],
    }


def units_of(study: Study) -> list[str]:
    bench = study._bench
    return list(dict.fromkeys(pick.unit for pick in bench.picks(bench.offered_rows)))


def rows_of(study: Study, unit: str | None) -> list[int]:
    bench = study._bench
    return [row for row in bench.offered_rows if bench.proposal.candidates[row].unit == unit]
