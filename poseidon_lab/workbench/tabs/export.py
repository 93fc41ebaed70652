"""The Export tab: a form that packages the pick, its flag for Poseidon, and its source, a diff or its patch."""

import re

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
    elif state.form == "patch":
        code = source.patch(state.choice)
    else:
        code = source.listing(state.choice, state.language, copy_button=True)
    return _package_form(state) + settings + source.poseidon_flag(state.choice, copy_button=True) + code


def _package_form(state: State) -> str:
    stem = re.sub(r"\W+", "_", state.study.kernel.name).strip("_") or "kernel"
    folder = controls.text_field("path", "Folder for the package", f"fast_{stem}")
    name = controls.text_field("name", "Name of the package", placeholder="the kernel's")
    body = (
        f"<label>Folder {folder}</label><label>Name {name}</label>{controls.submit_button('Write package')}"
    )
    return controls.form(key="package", body=body, action="package")
