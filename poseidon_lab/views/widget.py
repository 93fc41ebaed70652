"""The study's widget: pick a point of the frontier, and it is compiled and compared."""

import html
import textwrap
import warnings
from typing import Any

import ipywidgets as widgets
import plotly.graph_objects as go

from poseidon_lab.errors import LabError
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.study import Study
from poseidon_lab.views import plots

_LANGUAGES = ("python", "c", "cuda", "fpcore", "llvm")


def _code(text: str) -> str:
    style = "white-space:pre-wrap;word-break:normal;overflow:auto;max-height:18em;line-height:1.35;margin:0"
    return f'<pre style="{style}">{html.escape(text)}</pre>'


class Workbench(widgets.VBox):  # type: ignore[misc]
    """`select` does what a click does, and `choice` is the current pick."""

    def __init__(self, study: Study) -> None:
        self._choices = [*study.frontier, study.baseline]
        self.choice = study.most_accurate()
        # Where a study for the GPU has no device, its figures came from the CPU too.
        self._target = None if study._bench.on_device else "cpu"
        self._baseline = study.baseline.compare(target=self._target)
        self._frontier = go.FigureWidget(study.frontier.plot())
        ring = {"size": 20, "symbol": "circle-open", "color": plots.GREEN, "line": {"width": 3}}
        self._frontier.add_scatter(name="picked", mode="markers", marker=ring, hoverinfo="skip")
        for trace, first in zip(self._frontier.data, (0, len(study.frontier))):
            trace.on_click(
                lambda _, points, __, first=first: [self.select(first + i) for i in points.point_inds[:1]]
            )
        self._errors = go.FigureWidget(
            plots.error_plot({"baseline": self._baseline, "picked": self._baseline})
        )
        labels = [f"{i}: cost {c.cost:.2f}, error {c.error:.1e}" for i, c in enumerate(study.frontier)]
        options = [(label, i) for i, label in enumerate([*labels, "baseline"])]
        self._point = widgets.Dropdown(
            options=options, value=self._choices.index(self.choice), description="Point"
        )
        self._input = widgets.Dropdown(options=plots.varying_inputs(self._baseline), description="Against")
        self._language = widgets.Dropdown(options=_LANGUAGES, value="c", description="Source")
        self._summary, self._source = widgets.HTML(), widgets.HTML()
        for control in (self._point, self._input, self._language):
            control.observe(self._refresh, "value")
        # A figure in a row cannot tell how wide it may be. Two of these fit a notebook at 1280 pixels.
        halves = [figure.update_layout(width=415) for figure in (self._frontier, self._errors)]
        for control in (self._point, self._input, self._language):
            control.layout.width = "275px"
        super().__init__(
            [
                widgets.HTML(f"<b>{html.escape(repr(study).partition(chr(10))[0])}</b>"),
                widgets.HBox([self._point, self._input, self._language], layout={"flex_flow": "row wrap"}),
                widgets.HBox(halves, layout={"flex_flow": "row wrap"}),
                self._summary,
                self._source,
            ]
        )
        self._refresh()

    def select(self, point: int) -> Choice:
        """Pick a point of the frontier by its number; the one after the last is the baseline."""
        if point not in range(len(self._choices)):
            raise LabError(
                f"The points are numbered from 0 to {len(self._choices) - 1}, so {point!r} is none."
            )
        self._point.value = point
        return self.choice

    def _refresh(self, _: Any = None) -> None:
        self.choice = self._choices[self._point.value]
        self._source.value = ""
        # A callback's exception would vanish, so it is shown in the widget.
        try:
            self._draw()
        except Exception as error:
            self._source.value = _code(f"{type(error).__name__}: {error}")

    def _draw(self) -> None:
        choice, index = self.choice, self._point.value
        comparison = choice.compare(target=self._target)
        figure = plots.error_plot({"baseline": self._baseline, "picked": comparison}, self._input.value)
        with self._errors.batch_update():
            for old, new in zip(self._errors.data, figure.data):
                old.update(x=new.x, y=new.y, customdata=new.customdata)
            axis = figure.layout.xaxis
            self._errors.update_xaxes(title=axis.title, tickvals=axis.tickvals, ticktext=axis.ticktext)
        choices, baseline, ring = self._frontier.data
        ring.update({axis: [[*choices[axis], *baseline[axis]][index]] for axis in "xy"})
        bits = comparison.summary().loc["bits"]
        lines = [
            f"Mean error {choice.bits:.2f} bits, relative {choice.error:.2g}, on {bits['points']:,} "
            f"points on {comparison.device}. Evidence for the pick: {choice.evidence}.",
            f"Worst seen: {bits['worst_seen']:.1f} bits, at {bits['worst_input']}.",
            *(
                f"{row.unit}: {textwrap.shorten(str(row.name), 200)}"
                for row in choice.candidates.itertuples()
            ),
            _export_line(choice),
        ]
        self._summary.value = _code("\n".join(lines) + "\n\n")
        self._source.value = _code(choice.source(self._language.value))


def _export_line(choice: Choice) -> str:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return "\n".join(
                [f"-poseidon-apply-rewrites={choice.apply_rewrites}", *(str(w.message) for w in caught)]
            )
        except LabError as error:
            return str(error)
