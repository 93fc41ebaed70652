"""Draws a state: the page, its two figures, and the copy that a saved notebook keeps."""

import json
import math
from dataclasses import dataclass

from poseidon_lab.errors import LabError
from poseidon_lab.plots.point_errors import error_map, error_plot
from poseidon_lab.plots.still import to_image
from poseidon_lab.views import markup, panels, report
from poseidon_lab.views.markup import paragraph
from poseidon_lab.workbench import controls, figures
from poseidon_lab.workbench.state import TABS, Notice, State, options
from poseidon_lab.workbench.tabs import candidates, inputs, simple
from poseidon_lab.workbench.worker import Job

_DRAW_TAB = {
    "Candidates": candidates.draw,
    "Operations": simple.operations,
    "Trace": simple.trace,
    "Inputs": inputs.draw,
    "Export": simple.export,
    "Keep": simple.keep,
}
# The slider holds the tolerance's exponent. Its low end is below binary64's rounding error.
_LEAST_EXPONENT = -17
_STEPS_PER_DECADE = 2


@dataclass(frozen=True)
class View:
    page: str
    # The frontier and the errors, as plotly's JSON.
    figures: tuple[str, str]
    # HTML that needs no kernel and no script.
    still: str


def draw(state: State) -> View:
    frontier = report.picked_frontier(state.study, state.choice, state.timings)
    samples = error_plot(state.baseline.inputs, state.bits, state.x)
    # Only scatter plots can be drawn without a script, so the still copy never has the heat map.
    pictures = [to_image(frontier), to_image(samples)]
    overview = report.arranged(state.study, state.choice, pictures, state.picked, state.timings)
    errors = samples
    if state.x and state.y and state.x != state.y:
        errors = error_map(state.baseline.inputs, state.bits, state.x, state.y)
    return View(
        page=_page(state),
        figures=(figures.frontier_json(state, frontier), figures.errors_json(state, errors)),
        still=overview + paragraph("This is a still copy. Run the cell to use the workbench.", look="note"),
    )


def draw_jobs(jobs: list[Job]) -> str:
    """A bar and a Cancel button for each job that has something to show."""
    parts = []
    for job in jobs:
        if job.stage and not job.is_cancelled:
            title, share = job.stage
            # A bar without a value shows activity, where the share is not known.
            value = f' value="{share:.2f}"' if share else ""
            cancel = controls.button("Cancel", "cancel", job.id)
            key = markup.text(job.id)
            parts.append(
                f'<span class="pl-job" data-key="{key}">{cancel}<progress{value}></progress>'
                f"{markup.text(title)}</span>"
            )
    return "".join(parts)


def _page(state: State) -> str:
    """The browser fills the elements that have `data-slot`."""
    return (
        f'<div data-generation="{state.generation}">'
        f'<div class="pl-title">{report.title(state.study)}</div>'
        f'<div class="pl-toolbar">{_toolbar(state)}</div>'
        '<div class="pl-jobs" data-slot="jobs"></div>'
        '<div class="pl-plots"><div data-slot="plot"></div><div data-slot="plot"></div></div>'
        f'<div class="pl-summary">{_summary(state)}</div>'
        '<div class="pl-jobs" data-slot="jobs"></div>'
        f'<div class="pl-notices" role="status">{"".join(map(_notice, state.notices))}</div>'
        f"{_tab_bar(state)}"
        f'<div class="pl-tab" role="tabpanel"><div data-key="{state.tab}">{_tab(state)}</div></div>'
        "</div>"
    )


def _toolbar(state: State) -> str:
    parts = [
        _slider(state),
        controls.toggle("Target", ["cpu", "cuda"], state.target, "run_on"),
        controls.button("Confirm", "confirm"),
        controls.button("Time all", "time_all"),
    ]
    inputs = {name: name for name in options(state)["x"]}
    if inputs:
        axes = controls.menu("Error against", inputs, state.x, "x")
        if len(inputs) > 1:
            axes += controls.menu("and", {None: "nothing else", **inputs}, state.y, "y")
        parts.append(controls.row(axes))
    return controls.row(*parts)


def _slider(state: State) -> str:
    """It stands at the tolerance that was asked for, or else at the least step that the pick meets."""
    tau = state.choice._shown_error if state.tolerance is None else state.tolerance
    exponent = math.log10(min(max(tau, 10.0**_LEAST_EXPONENT), 1.0))
    position = math.ceil(round(exponent * _STEPS_PER_DECADE, 6)) / _STEPS_PER_DECADE
    if state.tolerance is None:
        tau = 10.0**position
    limits = f'min="{_LEAST_EXPONENT}" max="0" step="{1 / _STEPS_PER_DECADE}"'
    return (
        f'<label class="pl-tolerance">Tolerance <input type="range" name="tolerance" {limits} '
        f'value="{position:g}" {controls.sends("tolerate")}><output>{tau:.1e}</output></label>'
    )


def _summary(state: State) -> str:
    timed = state.timings.get(state.choice.rows)
    summary = panels.summary(state.choice, state.picked, timed)
    return summary if timed else summary + paragraph("Not timed yet.", look="note")


def _notice(notice: Notice) -> str:
    parts = [notice.text]
    if notice.unwritten:
        action, path = notice.unwritten
        parts += [" ", controls.button("Replace it", action, {"path": str(path)}, True)]
    return paragraph(*parts, look="alert" if notice.is_alert else "done")


def _tab_bar(state: State) -> str:
    buttons = [
        f'<button type="button" role="tab" aria-selected="{json.dumps(tab == state.tab)}" '
        f"{controls.sends('set', 'tab', tab)}>{tab}</button>"
        for tab in TABS
    ]
    return f'<div class="pl-tabs" role="tablist">{"".join(buttons)}</div>'


def _tab(state: State) -> str:
    try:
        return _DRAW_TAB[state.tab](state)
    except LabError as error:
        return paragraph(error, look="alert")
