"""The Inputs tab: a form of the ranges and constants, and the reading of what was typed into it."""

from collections.abc import Mapping
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.distributions import Distribution, InOut, all_floats, log_uniform, uniform
from poseidon_lab.ir.types import Array
from poseidon_lab.study.study import Study
from poseidon_lab.views import markup
from poseidon_lab.views.markup import code, paragraph
from poseidon_lab.workbench import controls
from poseidon_lab.workbench.state import State

_KINDS = {"uniform": uniform, "log_uniform": log_uniform, "all_floats": all_floats}


def draw(state: State) -> str:
    domain = state.study._bench.domain
    rows = []
    for name, source in domain.sources.items():
        if name in domain.output_shapes:
            cells = ["an output", "", ""]
        elif isinstance(source, Distribution):
            cells = [
                controls.choice_field(f"kind {name}", f"Distribution of {name}", list(_KINDS), source.kind),
                controls.text_field(f"lo {name}", f"Least {name}", _shortest(source.lo)),
                controls.text_field(f"hi {name}", f"Greatest {name}", _shortest(source.hi)),
            ]
        elif _is_constant(source):
            field = controls.text_field(f"value {name}", f"Value of {name}", _shortest(source.item()))
            cells = ["a constant", field, ""]
        else:
            cells = ["data", "", ""]
        rows.append([code(name), *cells])
    table = markup.scrolling(markup.table(["argument", "drawn from", "from", "to"], rows))
    form = controls.form(
        f"inputs {state.generation}", table + controls.submit_button("Explore again"), "explore"
    )
    note = "The new study takes this one's place here. The Keep tab saves it, or puts it in a variable."
    return form + paragraph(note, look="note")


def changed_inputs(study: Study, fields: Mapping[str, str]) -> dict[str, Any]:
    """The inputs for `with_inputs`. Those that were not edited are left out, and so keep all that they had."""
    domain = study._bench.domain
    changed: dict[str, Any] = {}
    for name, source in domain.sources.items():
        if isinstance(source, Distribution):
            lo = _number(name, fields[f"lo {name}"])
            hi = _number(name, fields[f"hi {name}"])
            try:
                typed = _KINDS[fields[f"kind {name}"]](lo, hi, shape=source.shape)
            except LabError as error:
                raise LabError(f"{name}: {error}") from None
            if typed != source:
                changed[name] = InOut(typed) if isinstance(domain.given.get(name), InOut) else typed
        elif f"value {name}" in fields and fields[f"value {name}"] != _shortest(source.item()):
            changed[name] = _number(name, fields[f"value {name}"])
    return changed


def _is_constant(source: Array) -> bool:
    return source.shape == (1,)


def _number(name: str, text: str) -> float:
    """A whole number stays an int, which a float could round."""
    # Typeset text, from which a number may be copied, has a minus sign of its own.
    text = text.strip().replace("\u2212", "-")
    try:
        return int(text) if text.removeprefix("-").isdecimal() else float(text)
    except ValueError:
        raise LabError(f"{name}: {text!r} is not a number. Type one such as 0.5 or 1e-9.") from None


def _shortest(value: float) -> str:
    return f"{value:g}" if float(f"{value:g}") == value else repr(value)
