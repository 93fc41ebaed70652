"""The Export tab: the pick's flag for Poseidon, and its source or how that differs from the baseline's."""

from poseidon_lab.api import Panels
from poseidon_lab.views import source
from poseidon_lab.workbench import controls
from poseidon_lab.workbench.state import State


def draw(state: State, panels: Panels) -> str:
    settings = controls.row(
        controls.field_toggle("Language", state, "language"),
        controls.field_toggle("Form", state, "form"),
    )
    if state.form == "diff":
        code = source.diff(state.study.baseline, state.choice, state.language)
    else:
        code = source.listing(state.choice, state.language, copy_button=True)
    return settings + source.poseidon_flag(state.choice, copy_button=True) + code
