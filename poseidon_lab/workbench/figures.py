"""The two figures as JSON for the browser, with the message that a click on each point sends.

A figure's `trace` is plotly's word for one series of points, whereas the action "trace" opens the Trace tab. The
state's `generation` changes whenever another study is shown.
"""

import json
from collections.abc import Sequence
from typing import Any

from poseidon_lab.plots.style import Figure
from poseidon_lab.workbench.state import State


def frontier_json(state: State, figure: Figure) -> str:
    """Serialize the frontier's figure, in which a click picks a point."""
    for trace in figure.data:
        if trace.name == "baseline":
            choices = [state.study.baseline]
        elif trace.name == "picked":
            choices = [state.choice]
        else:
            choices = list(state.study.frontier)
        # A point is named by its rows, since the frontier may have changed by the time that a click arrives.
        trace.meta = _click_messages(state, "select", args=[], last_args=[choice.rows for choice in choices])
    return _to_json(figure, zoom_key=state.generation)


def errors_json(state: State, figure: Figure) -> str:
    """Serialize the errors' figure, in which a click traces a point, or the worst point of a heat map's cell."""
    for trace in figure.data:
        if trace.type == "heatmap":
            point_numbers = trace.customdata
        else:
            # A marker's data is its value of the input, and then its point's number.
            point_numbers = trace.customdata[:, 1].astype(int).tolist()
        trace.meta = _click_messages(state, "trace", args=[trace.name], last_args=point_numbers)
    return _to_json(figure, zoom_key=[state.generation, state.x, state.y])


def _click_messages(state: State, action: str, args: list[str], last_args: Sequence[Any]) -> dict[str, Any]:
    """Describe the message that a click on a series of points sends, in the form that the browser reads.

    The message names `action`. Its arguments are `args`, followed by the clicked point's entry of `last_args`.
    """
    return {"action": action, "args": args, "last": last_args, "generation": state.generation}


def _to_json(figure: Figure, *, zoom_key: object) -> str:
    """Serialize the figure. Plotly keeps the user's zoom between drawings for as long as `zoom_key` is the same."""
    figure.layout.uirevision = json.dumps(zoom_key)
    return figure.to_json()
