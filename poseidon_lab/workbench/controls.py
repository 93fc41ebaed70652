"""Controls as HTML. `data-action` and `data-args` say what message the browser sends for one."""

import html
import json
from collections.abc import Mapping
from typing import Any

from poseidon_lab.views.markup import Raw, text


def sends(action: str, *args: Any) -> str:
    """The attributes of a control. A menu, a slider or a form adds its value as the last argument."""
    return f'data-action="{action}" data-args="{_attribute(args)}"'


def button(label: str, action: str, *args: Any) -> Raw:
    return Raw(f'<button type="button" {sends(action, *args)}>{text(label)}</button>')


def toggle(label: str, values: list[str], current: str, action: str, *args: Any) -> str:
    buttons = [
        f'<button type="button" aria-pressed="{json.dumps(value == current)}" {sends(action, *args, value)}>'
        f"{text(value)}</button>"
        for value in values
    ]
    return f'<span class="pl-toggle" role="group" aria-label="{label}">{"".join(buttons)}</span>'


def menu(label: str, labels: Mapping[Any, str], current: Any, field: str) -> str:
    """Sets a field of the state to one of the keys of `labels`."""
    entries = "".join(_option(_attribute(value), words, value == current) for value, words in labels.items())
    select = f'<select name="{field}" aria-label="{label}" {sends("set", field)}>{entries}</select>'
    return f"<label>{text(label)} {select}</label>"


def form(key: str, body: str, action: str, *args: Any) -> str:
    """Enter in any field submits it. What was typed stays for as long as the form has the same `key`."""
    return f'<form class="pl-controls" data-key="{html.escape(key)}" {sends(action, *args)}>{body}</form>'


def submit_button(label: str) -> str:
    return f'<button type="submit">{text(label)}</button>'


def text_field(name: str, label: str, value: str = "", placeholder: str = "") -> Raw:
    attributes = {"name": name, "aria-label": label, "value": value, "placeholder": placeholder}
    listed = " ".join(f'{key}="{html.escape(own)}"' for key, own in attributes.items())
    return Raw(f'<input type="text" autocomplete="off" spellcheck="false" {listed}>')


def choice_field(name: str, label: str, values: list[str], current: str) -> Raw:
    entries = "".join(_option(html.escape(value), value, value == current) for value in values)
    return Raw(f'<select name="{html.escape(name)}" aria-label="{html.escape(label)}">{entries}</select>')


def row(*parts: str) -> str:
    return f'<div class="pl-controls">{"".join(parts)}</div>'


def _option(value: str, label: str, is_selected: bool) -> str:
    selected = " selected" if is_selected else ""
    return f'<option value="{value}"{selected}>{html.escape(label)}</option>'


def _attribute(value: Any) -> str:
    return html.escape(json.dumps(value))
