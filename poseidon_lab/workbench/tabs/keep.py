"""The Keep tab: forms that put the study and the pick in a file, or in the notebook's variables."""

import re

from poseidon_lab.api import Panels
from poseidon_lab.views import markup
from poseidon_lab.workbench import controls
from poseidon_lab.workbench.state import State


def draw(state: State, panels: Panels) -> str:
    file_stem = re.sub(r"\W+", "_", state.study.kernel.name).strip("_") or "kernel"
    snippet = f"choice = study.apply({list(state.choice.rows)})"
    parts = [
        markup.heading("In a file"),
        _file_form("save", label="Study file", default=f"{file_stem}.study", button="Save study"),
        _file_form("report", label="Report file", default=f"{file_stem}.html", button="Write report"),
        markup.heading("In the notebook"),
        _variables_form(),
        markup.paragraph(
            "In this study, the pick is ", markup.code(snippet), " ", markup.copy_button(snippet)
        ),
    ]
    return "".join(parts)


def _file_form(action: str, *, label: str, default: str, button: str) -> str:
    body = controls.text_field("path", label, default) + controls.submit_button(button)
    return controls.form(key=action, body=body, action=action)


def _variables_form() -> str:
    study = controls.text_field("study", "Variable for the study", value="study")
    choice = controls.text_field("choice", "Variable for the pick", value="choice")
    body = f"<label>Study {study}</label><label>Pick {choice}</label>{controls.submit_button('Assign variables')}"
    return controls.form(key="assign", body=body, action="assign")
