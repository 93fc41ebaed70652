"""The Inputs tab: a form of the ranges and constants, and the reading of what was typed into it."""

from collections.abc import Mapping
from typing import Any, TypeGuard

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.distributions import Distribution, InOut, all_floats, log_uniform, uniform
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.types import Array
from poseidon_lab.study.study import Study
from poseidon_lab.views import markup
from poseidon_lab.views.markup import code, paragraph
from poseidon_lab.workbench import controls
from poseidon_lab.workbench.state import State

_KINDS = {"uniform": uniform, "log_uniform": log_uniform, "all_floats": all_floats}


def draw(state: State) -> str:
    domain = state.study._bench.domain
    lines = "".join(_line(name, source, domain) for name, source in domain.sources.items())
    body = markup.scrolling(lines) + controls.submit_button("Explore again")
    form = controls.form(f"inputs {state.generation}", body, "explore")
    note = "The new study takes this one's place here. The Keep tab saves it, or puts it in a variable."
    return form + paragraph(note, look="note")


def _line(name: str, source: Distribution | Array, domain: Domain) -> str:
    if name in domain.output_shapes:
        fields = "an output"
    elif isinstance(source, Distribution):
        kind = controls.choice_field(f"kind {name}", f"Distribution of {name}", list(_KINDS), source.kind)
        lo = controls.text_field(f"lo {name}", f"Least {name}", _shortest(source.lo))
        hi = controls.text_field(f"hi {name}", f"Greatest {name}", _shortest(source.hi))
        fields = f'{kind}<span class="pl-range">{lo} to {hi}</span>'
    elif _is_constant(source):
        fields = controls.text_field(f"value {name}", f"Value of {name}", _shortest(source.item()))
    else:
        fields = "data"
    return f'<div class="pl-input">{code(name)}{fields}</div>'


def changed_inputs(study: Study, fields: Mapping[str, str]) -> dict[str, Any]:
    """The inputs for `with_inputs`. Those that were not edited are left out, and so keep all that they had."""
    domain = study._bench.domain
    changed: dict[str, Any] = {}
    for name, source in domain.sources.items():
        if isinstance(source, Distribution) and f"kind {name}" in fields:
            lo = _number(name, fields[f"lo {name}"])
            hi = _number(name, fields[f"hi {name}"])
            try:
                typed = _KINDS[fields[f"kind {name}"]](lo, hi, shape=source.shape)
            except LabError as error:
                raise LabError(f"{name}: {error}") from None
            if typed != source:
                changed[name] = InOut(typed) if isinstance(domain.given.get(name), InOut) else typed
        elif _is_constant(source) and f"value {name}" in fields:
            value = _number(name, fields[f"value {name}"])
            if value != source.item():
                changed[name] = value
    return changed


def _is_constant(source: Distribution | Array) -> TypeGuard[Array]:
    return not isinstance(source, Distribution) and source.shape == (1,)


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
