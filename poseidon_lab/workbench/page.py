"""Draws a state: the page, its two figures, and the still copy that a saved notebook keeps."""

import json
import math
from dataclasses import dataclass

from poseidon_lab.api import Panels
from poseidon_lab.errors import LabError
from poseidon_lab.plots.point_errors import error_map, error_plot
from poseidon_lab.plots.still import to_image
from poseidon_lab.views import markup
from poseidon_lab.views.markup import paragraph
from poseidon_lab.workbench import controls, figures
from poseidon_lab.workbench.state import TABS, TARGETS, Notice, State
from poseidon_lab.workbench.tabs import candidates, export, inputs, keep, operations, trace
from poseidon_lab.workbench.worker import Job

_DRAW_TAB = {
    "Candidates": candidates.draw,
    "Operations": operations.draw,
    "Trace": trace.draw,
    "Inputs": inputs.draw,
    "Export": export.draw,
    "Keep": keep.draw,
}
# The slider's position is the tolerance's decimal exponent. Its low end is below binary64's rounding error.
_LEAST_EXPONENT = -17
_STEPS_PER_DECADE = 2
# A logarithm is rounded to this many places before it is rounded up to a step, so that its own rounding error
# does not carry a tolerance that lies on a step to the next one.
_LOGARITHM_PLACES = 6


@dataclass(frozen=True)
class View:
    page: str
    # The frontier and the errors, as plotly's JSON.
    figures: tuple[str, str]
    # The still copy: HTML that needs no running Python and no script.
    still: str


def draw(state: State) -> View:
    """Draw the state as a page, its two figures and a still copy."""
    panels = state.study.panels(state.choice, comparison=state.picked, timings=state.timings)
    sample_inputs = state.baseline.inputs
    bits = {"baseline": state.baseline.bits, "picked": state.picked.bits}
    frontier = panels.frontier_plot()
    errors = error_plot(sample_inputs, bits, state.x)

    # Only scatter plots can be drawn without a script, so the still copy never has the heat map.
    still = panels.overview([to_image(frontier), to_image(errors)])
    still += paragraph("This is a still copy. Run the cell to use the workbench.", look="note")
    if state.x and state.y and state.x != state.y:
        errors = error_map(sample_inputs, bits, state.x, state.y)
    return View(
        page=_page(state, panels),
        figures=(figures.frontier_json(state, frontier), figures.errors_json(state, errors)),
        still=still,
    )


def draw_jobs(jobs: list[Job]) -> str:
    """Draw a progress bar and a Cancel button for each background job that has a stage and is not cancelled."""
    bars = []
    for job in jobs:
        if job.stage and not job.is_cancelled:
            title, share_done = job.stage
            # A bar without a value shows activity, where the share is not known.
            value = f' value="{share_done:.2f}"' if share_done else ""
            cancel = controls.button("Cancel", "cancel", job.id)
            body = f"{cancel}<progress{value}></progress>{markup.text(title)}"
            bars.append(f'<span class="pl-job" data-key="{markup.text(job.id)}">{body}</span>')
            if job.provisional:
                bars.append(job.provisional.html)
    return "".join(bars)


def _page(state: State, panels: Panels) -> str:
    """Draw the page. The browser fills the elements that have `data-slot` with the figures and the progress bars."""
    summary = panels.summary()
    if not state.is_timed:
        summary += paragraph("Not timed yet.", look="note")
    notices = "".join(_notice(notice) for notice in state.notices)
    return (
        f'<div data-generation="{state.generation}">'
        f'<div class="pl-title">{panels.title()}</div>'
        f'<div class="pl-toolbar">{_toolbar(state)}</div>'
        '<div class="pl-jobs" data-slot="jobs"></div>'
        '<div class="pl-plots"><div data-slot="plot"></div><div data-slot="plot"></div></div>'
        f'<div class="pl-summary">{summary}</div>'
        '<div class="pl-jobs" data-slot="jobs"></div>'
        f'<div class="pl-notices" role="status">{notices}</div>'
        f"{_tab_bar(state)}"
        f'<div class="pl-tab" role="tabpanel"><div data-key="{state.tab}">{_open_tab(state, panels)}</div></div>'
        "</div>"
    )


def _toolbar(state: State) -> str:
    return controls.row(
        _tolerance_slider(state),
        controls.button("Simplest cure", "simplest"),
        controls.toggle("Target", TARGETS, state.target, "run_on"),
        controls.button("Confirm", "confirm"),
        controls.button("Time all", "time_all"),
        _axis_menus(state),
    )


def _axis_menus(state: State) -> str:
    """Draw the menus of the inputs to plot the error against: one for each input that varies, up to two."""
    entries = {name: name for name in state.options("x")}
    if not entries:
        return ""
    menus = [controls.field_menu("Error against", state, "x", entries)]
    if len(entries) > 1:
        menus.append(controls.field_menu("and", state, "y", {None: "nothing else", **entries}))
    return controls.row(*menus)


def _tolerance_slider(state: State) -> str:
    """Draw the slider at the tolerance that was asked for, or else at the least step that the pick meets."""
    if state.tolerance is None:
        choice = state.choice
        error = choice.predicted_error if choice.evidence == "predicted" else choice.error
        position = _slider_position(error)
        tolerance = 10.0**position
    else:
        position = _slider_position(state.tolerance)
        tolerance = state.tolerance
    limits = f'min="{_LEAST_EXPONENT}" max="0" step="{1 / _STEPS_PER_DECADE}"'
    return (
        f'<label class="pl-tolerance">Tolerance <input type="range" name="tolerance" {limits} '
        f'value="{position:g}" {controls.sends("tolerate")}><output>{tolerance:.1e}</output></label>'
    )


def _slider_position(error: float) -> float:
    """Return the slider's lowest position whose tolerance is at least `error`.

    An error that is NaN, or 1 or more, gets the highest position, which is 0.
    """
    if math.isnan(error) or error >= 1:
        return 0.0
    exponent = math.log10(max(error, 10.0**_LEAST_EXPONENT))
    steps = math.ceil(round(exponent * _STEPS_PER_DECADE, _LOGARITHM_PLACES))
    return steps / _STEPS_PER_DECADE


def _notice(notice: Notice) -> str:
    """Draw a notice. One that asks whether to overwrite a file gets a button that repeats the write."""
    parts = [notice.text]
    if notice.overwrite:
        action, path = notice.overwrite
        # The arguments are the action's `fields`, and its `overwrite`.
        parts += [" ", controls.button("Replace it", action, {"path": str(path)}, True)]
    return paragraph(*parts, look="alert" if notice.is_alert else "done")


def _tab_bar(state: State) -> str:
    buttons = []
    for tab in TABS:
        attributes = f'aria-selected="{json.dumps(tab == state.tab)}" {controls.sends("set", "tab", tab)}'
        buttons.append(f'<button type="button" role="tab" {attributes}>{tab}</button>')
    return f'<div class="pl-tabs" role="tablist">{"".join(buttons)}</div>'


def _open_tab(state: State, panels: Panels) -> str:
    """Draw the tab that is open. If drawing it raises a LabError, show the error in its place."""
    try:
        return _DRAW_TAB[state.tab](state, panels)
    except LabError as error:
        return paragraph(error, look="alert")
