"""The Operations tab: one region's graph and the source, coloured by sensitivity, local error or precision."""

from collections.abc import Mapping
from typing import Any

from poseidon_lab.api import Panels
from poseidon_lab.workbench import controls
from poseidon_lab.workbench.state import State


def draw(state: State, panels: Panels) -> str:
    regions = state.study.regions.to_dict("index")
    entries = {number: _menu_entry(region) for number, region in regions.items()}
    settings = controls.row(
        controls.field_menu("Subgraph", state, "part", entries),
        controls.field_toggle("Colouring", state, "colouring"),
    )
    return settings + panels.operations(state.colouring, region=state.part)


def _menu_entry(region: Mapping[Any, Any]) -> str:
    """Describe a row of `study.regions`, as in "0: 12 operations, lines 3 to 5"."""
    name = "other" if region["subgraph"] is None else region["subgraph"]
    entry = f"{name}: {region['operations']} operations"
    if region["first_line"] is None:
        return entry
    if region["first_line"] == region["last_line"]:
        return f"{entry}, line {region['first_line']}"
    return f"{entry}, lines {region['first_line']} to {region['last_line']}"
