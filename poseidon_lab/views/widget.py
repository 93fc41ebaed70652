"""The workbench: the frontier, the pick's error, and tabs that explain and export it."""

import math
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ipywidgets as widgets
import plotly.graph_objects as go

from poseidon_lab.backends.targets import checked_target
from poseidon_lab.errors import LabError
from poseidon_lab.progress import pulse
from poseidon_lab.study import tables
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.comparison import Comparison
from poseidon_lab.study.picking import Targets
from poseidon_lab.study.study import Study
from poseidon_lab.study.tracing import Trace
from poseidon_lab.views import markup, panels, plots, report, tabs
from poseidon_lab.views.tabs import Pane, button, menu, row
from poseidon_lab.views.worker import Worker

# A figure in a row cannot tell how wide it may be. Two of these fit a notebook at 1280 pixels.
_FIGURE_WIDTH = 415
_NO_INPUT = "\u2013"


def show(study: Study, live: "Workbench | None") -> None:
    """A still copy goes into the notebook's file. The widget hides it for as long as it is alive."""
    from IPython.display import HTML, display

    still = markup.styled(report.overview(study, live.choice if live else study._current()))
    page = HTML(f'<div id="still-{live.model_id if live else ""}">{still}</div>')  # type: ignore[no-untyped-call]
    display(*([live, page] if live else [page]))  # type: ignore[no-untyped-call]


class Workbench(widgets.VBox):  # type: ignore[misc]
    """`study` and `choice` are what it shows. Each action has a method, which returns when it is done."""

    def __init__(self, study: Study) -> None:
        super().__init__()
        self._worker, self._own = Worker(self._show_stage, self._show_error), threading.local()
        self._title, self._summary, self._message = Pane(), Pane(), Pane()
        self._bar = widgets.FloatProgress(
            max=1, style={"description_width": "initial"}, layout={"width": "340px"}
        )
        self._busy = row(self._bar, button("Cancel", self.cancel))
        self._tolerance = widgets.FloatLogSlider(
            min=-17,
            max=0,
            step=0.5,
            description="Tolerance",
            readout_format=".0e",
            layout={"flex": "1 1 260px"},
        )
        self._device, self._x, self._y = (
            tabs.toggle("cpu", "cuda"),
            menu("Error against", width=190),
            menu("and", width=130),
        )
        self._frontier, self._errors = go.FigureWidget(), go.FigureWidget()
        self._candidates, self._where, self._tracing = (
            tabs.Candidates(self),
            tabs.Where(self),
            tabs.Tracing(self),
        )
        self._tabs = [self._candidates, self._where, self._tracing, tabs.Inputs(self), tabs.Exporting(self)]
        self._book = widgets.Tab([tab.box for tab in self._tabs], titles=[tab.title for tab in self._tabs])
        hide = f"#still-{self.model_id} {{ display: none; }}"
        time_all = button("Time all", lambda: self._later("search", self.measure))
        confirm = button("Confirm", lambda: self._later("pick", self.confirm))
        self.children = [
            widgets.HTML(f"<style>{markup.STYLE}{hide}</style>", layout={"display": "none"}),
            self._title,
            row(self._tolerance, self._device, confirm, time_all, self._x, self._y),
            row(self._frontier, self._errors),
            self._summary,
            self._busy,
            self._message,
            self._book,
        ]
        self.add_class("pl-workbench")
        self._on_change(self._tolerance, "pick", lambda: self.tolerate(self._tolerance.value))
        self._on_change(self._device, "device", lambda: self.run_on(self._device.value))
        self._on_change(self._book, "tab", self._draw_tab, "selected_index")
        for axis in (self._x, self._y):
            self._on_change(axis, "axes", self._draw_errors)
        self._show_stage(None)
        self._load(study)
        for index, trace in enumerate(self._frontier.data[:4]):
            trace.on_click(partial(self._clicked_point, index))
        for index, trace in enumerate(self._errors.data):
            trace.on_click(partial(self._clicked_sample, ("baseline", "picked")[index % 2]))

    def select(self, point: int | Choice) -> Choice:
        """Pick a choice, or a point of the frontier by its number; the one after the last is the baseline."""
        points = [*self.study.frontier, self.study.baseline]
        if not (
            point._bench is self.study._bench if isinstance(point, Choice) else point in range(len(points))
        ):
            raise LabError(f"{point!r} is no choice of this study, nor a point from 0 to {len(points) - 1}.")
        with self._changing():
            self._candidates.follow(choice := point if isinstance(point, Choice) else points[point])
            return self._show(choice)

    def tolerate(self, tau: float) -> Choice:
        """Pick the cheapest choice within this mean relative error."""
        with self._changing():
            pulse(("Confirming", 0))
            choice, shortfall = self.study._pick(Targets(tau))
            self._tolerance.value = max(tau, 1e-17)
            self._candidates.follow(choice)
            self._show_error(shortfall)
            return self._show(choice, move_slider=False)

    def confirm(self) -> Choice:
        """Measure the choice that is shown on many more points, and attack it."""
        with self._changing():
            pulse(("Confirming", 0))
            return self._show(self.choice.confirm(), move_slider=False)

    def choose(self, unit: str, row: int | None) -> Choice:
        """Give one unit this row of `study.candidates`, or None to leave it as written. Conflicting picks go."""
        bench = self.study._bench
        if row is not None and self.study.candidates["unit"].get(row) != unit:
            raise LabError(f"Row {row!r} of study.candidates is not one of {unit}'s.")
        with self._changing():
            kept = [
                r for r, pick in zip(self.choice.rows, bench.picks(self.choice.rows)) if pick.unit != unit
            ]
            lost = {} if row is None else dict(tables.conflicts(bench, row, kept))
            self._candidates.unit.value = unit
            choice = self._show(
                self.study.apply([*(r for r in kept if r not in lost), *[row] * (row is not None)])
            )
            self._show_error(" ".join(f"Row {other} was unpicked: {why}." for other, why in lost.items()))
            return choice

    def add_rewrite(self, rewrite: Any, unit: str | None = None) -> Choice:
        """Add your own candidate, by default to the unit that is shown, and pick it."""
        with self._changing(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            pulse(("Scoring", 0))
            (row,) = self.study.add_rewrite(rewrite, unit or self._candidates.rewrite_unit()).rows
            self._candidates.reset()
            choice = self.choose(self.study._bench.proposal.candidates[row].unit, row)
            self._show_error(" ".join(str(warning.message) for warning in caught))
            return choice

    def set_inputs(self, inputs: Any = None, **changed: Any) -> Study:
        """Explore again, as `study.with_inputs` does, and show the new study."""
        with self._changing():
            pulse(("Sampling", 0))
            self._load(self.study.with_inputs(inputs, **changed))
            return self.study

    def run_on(self, target: str) -> None:
        """Compile, compare and time on "cpu" or "cuda"."""
        with self._changing():
            try:
                self._baseline, self._target = (
                    self.study.baseline.compare(target=checked_target(target)),
                    target,
                )
            finally:
                self._device.value = self._target
            self._show(self.choice)

    def measure(self) -> None:
        """Time every point of the frontier."""
        with self._changing():
            self.study.frontier.measure()
            self._draw_frontier()

    def plot_against(self, x: str, y: str | None = None) -> None:
        """Plot the error against one input, or as a heat map over two."""
        for name in (name for name in (x, y) if name is not None and name not in self._x.options):
            raise LabError(
                f"{name!r} is no scalar input that varies. Those are: {', '.join(self._x.options)}."
            )
        with self._changing():
            self._x.value, self._y.value = x, y or _NO_INPUT
            self._draw_errors()

    def trace(self, point: Any = None, of: str = "picked") -> Trace:
        """Show one point operation by operation, for the "picked" choice or the "baseline"."""
        self._tracing.point = point
        self.show_tab("Trace", of)
        return self._tracing.traced

    def show_tab(self, tab: str, *settings: str | int) -> None:
        """Show a tab with some of its settings, as in show_tab("Export", "python", "diff")."""
        titles = [own.title for own in self._tabs]
        if tab not in titles:
            raise LabError(f"The tabs are {', '.join(titles)}, not {tab!r}.")
        controls = [
            c for c in self._tabs[titles.index(tab)].box.children[0].children if hasattr(c, "options")
        ]
        with self._changing():
            for setting in settings:
                if not (control := next((c for c in controls if setting in c._options_values), None)):
                    raise LabError(f"The tab {tab} has no setting {setting!r}.")
                control.value = setting
            self._book.selected_index = titles.index(tab)
            self._draw_tab()

    def cancel(self) -> None:
        """End the work that clicks have started."""
        self._worker.cancel()

    def wait(self) -> None:
        """Return when that work is done."""
        self._worker.wait()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """What is set in here was not set by the user, and starts no work."""
        with self._worker.lock:
            before, self._own.change = getattr(self._own, "change", False), True
            try:
                yield
            finally:
                self._own.change = before

    def _later(self, kind: str, job: Callable[[], object]) -> None:
        if not getattr(self._own, "change", False):
            self._worker.submit(kind, job)

    def _on_change(self, control: Any, kind: str, job: Callable[[], object], name: str = "value") -> None:
        control.observe(lambda _: self._later(kind, job), name)

    def _clicked_point(self, trace: int, _: Any, points: Any, __: Any) -> None:
        for index in points.point_inds[:1]:
            self._later("pick", partial(self.select, len(self.study.frontier) if trace == 1 else index))

    def _clicked_sample(self, whose: str, trace: Any, points: Any, _: Any) -> None:
        for index in points.point_inds[:1]:
            point = (
                trace.customdata[index[0]][index[1]]
                if trace.type == "heatmap"
                else trace.customdata[index][1]
            )
            self._later("tab", partial(self.trace, int(point), whose))

    def _show_stage(self, stage: tuple[str, float] | None) -> None:
        self._busy.layout.display = "flex" if stage else "none"
        self._bar.description, self._bar.value = stage or ("", 0)

    def _show_error(self, message: str) -> None:
        self._message.value = markup.paragraph(message, look="alert")

    def _load(self, study: Study) -> None:
        # Where a study for the GPU has no device, its figures came from the CPU too.
        target = "cuda" if study._bench.on_device else "cpu"
        baseline = study.baseline.compare(target=target)
        with self._changing():
            self.study, self.choice, self._baseline, self._target = study, study._current(), baseline, target
            self._title.value, self._device.value = report.title(study), target
            self._x.options = inputs = plots.varying_inputs(baseline)
            self._y.options = [_NO_INPUT, *inputs]
            self._x.value, self._y.value = next(iter(inputs), None), _NO_INPUT
            for axis in (self._x, self._y):
                axis.layout.display = None if inputs else "none"
            for tab in self._tabs:
                tab.reset()
            self._show(self.choice)

    def _show(self, choice: Choice, move_slider: bool = True) -> Choice:
        with self._changing():
            self._comparison: Comparison = choice.compare(target=self._target)
            self.choice = self.study._picked(choice)
            if move_slider and math.isfinite(choice._judged_error):
                self._tolerance.value = 10 ** (math.ceil(2 * math.log10(choice._judged_error + 1e-17)) / 2)
            self._draw_errors()
            self._draw_frontier()
            self._summary.value = panels.summary(choice, self._comparison, None) + markup.paragraph(
                "Timing\u2026"
            )
            self._draw_tab()
            pulse()
            timed = self.study._bench.measure([choice.rows], self._target)[choice.rows]
            self._summary.value = panels.summary(choice, self._comparison, timed)
            self._draw_frontier()
            return choice

    def _draw_frontier(self) -> None:
        _refill(self._frontier, plots.ringed(self.study.frontier.plot(), self.choice))

    def _draw_errors(self) -> None:
        both, x, y = {"baseline": self._baseline, "picked": self._comparison}, self._x.value, self._y.value
        if not self._errors.data:
            self._errors.add_traces([go.Scatter(), go.Scatter(), go.Heatmap(), go.Heatmap()])
        _refill(
            self._errors, plots.error_plot(both, x) if y in (_NO_INPUT, x) else plots.error_map(both, x, y)
        )

    def _draw_tab(self) -> None:
        tab = self._tabs[self._book.selected_index or 0]
        try:
            tab.pane.value = tab.html()
        except LabError as error:
            tab.pane.value = markup.paragraph(error, look="alert")
            if tab is self._tracing and self._tracing.point is not None:
                self._tracing.point = None
                raise


def _refill(live: Any, figure: Any) -> None:
    """A FigureWidget weighs megabytes, so it is kept and given the figure's contents."""
    if not live.data:
        live.add_traces(figure.data)
    new = list(figure.data)
    # One batch for several traces would erase, in the browser, what only some of them change.
    for trace in live.data:
        fits = new and new[0].type == trace.type
        with live.batch_update():
            trace.update(new.pop(0).to_plotly_json() | {"visible": True} if fits else {"visible": False})
    layout = figure.layout.to_plotly_json() | {"width": _FIGURE_WIDTH}
    if layout != getattr(live, "_shown_layout", None):
        live.update_layout(layout, overwrite=True)
    live._shown_layout = layout
