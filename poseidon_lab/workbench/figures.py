"""The two figures as JSON for the browser, with the message that a click on each point sends."""

import json
from typing import Any

from poseidon_lab.workbench.state import State


def frontier_json(state: State, figure: Any) -> str:
    # A point is named by its rows, since the frontier may have changed by the time that a click arrives.
    frontier = [choice.rows for choice in state.study.frontier]
    other_points = {"baseline": [()], "picked": [state.choice.rows]}
    for trace in figure.data:
        trace.meta = _clicks(state, "select", [], other_points.get(trace.name, frontier))
    return _json(figure, state.generation)


def errors_json(state: State, figure: Any) -> str:
    for trace in figure.data:
        points = trace.customdata if trace.type == "heatmap" else trace.customdata[:, 1].astype(int).tolist()
        trace.meta = _clicks(state, "trace", [trace.name], points)
    return _json(figure, [state.generation, state.x, state.y])


def _clicks(state: State, action: str, args: list[str], last: Any) -> dict[str, Any]:
    """The arguments of a click's message are `args`, and then the point's own entry of `last`."""
    return {"action": action, "args": args, "last": last, "generation": state.generation}


def _json(figure: Any, axes: Any) -> str:
    """The user's zoom stays for as long as `axes` is the same."""
    figure.layout.uirevision = json.dumps(axes)
    return figure.to_json()
