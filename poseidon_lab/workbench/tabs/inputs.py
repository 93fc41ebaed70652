"""The Inputs tab: a form of the ranges and constants, and the reading of what was typed into it.

An argument x has the fields "kind x", "lo x" and "hi x" if it is drawn from a distribution, and "value x" if it
is a constant.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

from poseidon_lab.api import Panels, Study, all_floats, inout, log_uniform, uniform
from poseidon_lab.errors import LabError
from poseidon_lab.views import markup
from poseidon_lab.workbench import controls
from poseidon_lab.workbench.state import State

# A row of `study.inputs`, by the names of its columns.
_Input: TypeAlias = Mapping[Any, Any]

_DISTRIBUTIONS = {"uniform": uniform, "log_uniform": log_uniform, "all_floats": all_floats}


def draw(state: State, panels: Panels) -> str:
    lines = []
    for name, given in _inputs(state.study).items():
        lines.append(f'<div class="pl-input">{markup.code(name)}{_fields(name, given)}</div>')
    body = markup.scrolling("".join(lines)) + controls.submit_button("Explore again")
    # `generation` changes with the study. So a new study gets a new key, which discards what was typed before.
    form = controls.form(f"inputs {state.generation}", body, "explore")
    note = "The new study takes this one's place here. The Keep tab saves it, or puts it in a variable."
    return form + markup.paragraph(note, look="note")


def changed_inputs(study: Study, fields: Mapping[str, str]) -> dict[str, Any]:
    """Return the inputs that the user edited in the form, as `Study.with_inputs` takes them."""
    changed: dict[str, Any] = {}
    for name, given in _inputs(study).items():
        if given["kind"] in _DISTRIBUTIONS and f"kind {name}" in fields:
            typed = _typed_distribution(name, fields, given["shape"])
            if typed.kind != given["kind"] or typed.lo != given["lo"] or typed.hi != given["hi"]:
                changed[name] = inout(typed) if given["inout"] else typed
        elif given["kind"] == "constant" and f"value {name}" in fields:
            value = _typed_number(name, fields[f"value {name}"])
            if value != given["value"]:
                changed[name] = value
    return changed


def _inputs(study: Study) -> Mapping[Any, _Input]:
    return study.inputs.to_dict("index")


def _fields(name: str, given: _Input) -> str:
    """Draw the fields of one argument, or say what it is if it cannot be edited here."""
    kind = given["kind"]
    if kind == "output":
        return "an output"
    if kind == "data":
        return "data"
    if kind == "constant":
        return controls.text_field(f"value {name}", f"Value of {name}", _exact_text(given["value"]))
    menu = controls.select_field(f"kind {name}", f"Distribution of {name}", list(_DISTRIBUTIONS), kind)
    lo = controls.text_field(f"lo {name}", f"Least {name}", _exact_text(given["lo"]))
    hi = controls.text_field(f"hi {name}", f"Greatest {name}", _exact_text(given["hi"]))
    return f'{menu}<span class="pl-range">{lo} to {hi}</span>'


def _typed_distribution(name: str, fields: Mapping[str, str], shape: tuple[int, ...]) -> Any:
    lo = _typed_number(name, fields[f"lo {name}"])
    hi = _typed_number(name, fields[f"hi {name}"])
    distribution = _DISTRIBUTIONS[fields[f"kind {name}"]]
    try:
        return distribution(lo, hi, shape=shape)
    except LabError as error:
        raise LabError(f"{name}: {error}") from None


def _typed_number(name: str, text: str) -> float:
    """Read a number that was typed for the argument `name`. An integer stays an int, since a float could round it."""
    # A number that was copied from typeset text may have Unicode's minus sign.
    text = text.strip().replace("\u2212", "-")
    try:
        return int(text) if text.removeprefix("-").isdecimal() else float(text)
    except ValueError:
        raise LabError(f"{name}: {text!r} is not a number. Type one such as 0.5 or 1e-9.") from None


def _exact_text(value: float) -> str:
    """Write a number so that it reads back as the same one, in six digits or fewer if those are enough."""
    short = f"{value:g}"
    return short if float(short) == value else repr(value)
