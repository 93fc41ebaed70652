"""Controls as HTML. The attributes `data-action` and `data-args` say what message the browser sends for one."""

import html
import json
from collections.abc import Mapping
from typing import Any

from poseidon_lab.views.markup import Raw, text
from poseidon_lab.workbench.state import State


def sends(action: str, *args: object) -> str:
    """Return the attributes that make an element send a message.

    A menu, a slider or a form adds its value to `args`, as the last argument.
    """
    return f'data-action="{action}" data-args="{_json_attribute(args)}"'


def button(label: str, action: str, *args: object) -> Raw:
    return Raw(f'<button type="button" {sends(action, *args)}>{text(label)}</button>')


def toggle(label: str, values: list[str], current: str, action: str, *args: object) -> str:
    """Return a row of buttons, of which `current` is pressed. Each sends its value as the last argument."""
    buttons = []
    for value in values:
        attributes = f'aria-pressed="{json.dumps(value == current)}" {sends(action, *args, value)}'
        buttons.append(f'<button type="button" {attributes}>{text(value)}</button>')
    return f'<span class="pl-toggle" role="group" aria-label="{label}">{"".join(buttons)}</span>'


def field_toggle(label: str, state: State, field: str) -> str:
    """Return a row of buttons that sets a field of the state to one of its options."""
    return toggle(label, state.options(field), getattr(state, field), "set", field)


def field_menu(label: str, state: State, field: str, entries: Mapping[Any, str]) -> str:
    """Return a menu that sets a field of the state. `entries` holds the text for each value."""
    current = getattr(state, field)
    options = "".join(
        _option(_json_attribute(value), entry, is_selected=value == current)
        for value, entry in entries.items()
    )
    select = f'<select name="{field}" aria-label="{label}" {sends("set", field)}>{options}</select>'
    return f"<label>{text(label)} {select}</label>"


def form(key: str, body: str, action: str, *args: object) -> str:
    """Return a form, which Enter in any field submits. What was typed stays while the form has the same `key`."""
    return f'<form class="pl-controls" data-key="{html.escape(key)}" {sends(action, *args)}>{body}</form>'


def submit_button(label: str) -> str:
    return f'<button type="submit">{text(label)}</button>'


def text_field(name: str, label: str, value: str = "", placeholder: str = "") -> Raw:
    """Return a form's field for text. The `label` is not shown, and is only for screen readers."""
    attributes = {"name": name, "aria-label": label, "value": value, "placeholder": placeholder}
    written = " ".join(f'{attribute}="{html.escape(content)}"' for attribute, content in attributes.items())
    return Raw(f'<input type="text" autocomplete="off" spellcheck="false" {written}>')


def select_field(name: str, label: str, values: list[str], current: str) -> Raw:
    """Return a form's menu. It sends nothing until the form is submitted."""
    options = "".join(_option(html.escape(value), value, is_selected=value == current) for value in values)
    return Raw(f'<select name="{html.escape(name)}" aria-label="{html.escape(label)}">{options}</select>')


def row(*controls: str) -> str:
    return f'<div class="pl-controls">{"".join(controls)}</div>'


def _option(escaped_value: str, label: str, *, is_selected: bool) -> str:
    selected = " selected" if is_selected else ""
    return f'<option value="{escaped_value}"{selected}>{html.escape(label)}</option>'


def _json_attribute(value: object) -> str:
    return html.escape(json.dumps(value))
