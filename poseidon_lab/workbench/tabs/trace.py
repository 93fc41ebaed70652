"""The Trace tab: one point of the baseline or of the pick, operation by operation."""

from poseidon_lab.api import Panels, Trace
from poseidon_lab.views.markup import paragraph
from poseidon_lab.workbench import controls
from poseidon_lab.workbench.state import State


def draw(state: State, panels: Panels) -> str:
    """Draw the trace. If tracing failed, `state.trace` holds the error, which is drawn instead."""
    hint = paragraph("Click a sample in the error plot. At first it is the worst one.", look="note")
    settings = controls.row(controls.field_toggle("Trace of", state, "traced"), hint)
    if isinstance(state.trace, Trace):
        return settings + state.trace.to_html()
    return settings + paragraph(state.trace, look="alert")
