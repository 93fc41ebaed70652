"""A generated kernel's schedule as a timeline."""

from typing import Any

from poseidon_lab.plots.figures import BLUE, GREEN, GREY, ORANGE, new_figure
from poseidon_lab.products.cuda.schedule import Schedule

_LOOKS = {
    "load": (ORANGE, "triangle-down"),
    "commit": ("#CC79A7", "diamond"),
    "fragments": (GREEN, "circle"),
    "multiply": (BLUE, "square"),
}


def timeline(schedule: Schedule) -> Any:
    """The prologue and one trip of the loop, with a row for each tile of K."""
    steps = [*schedule.prologue, *(step for segment in schedule.segments for step in segment)]
    tiles = sorted({step.tile for step in steps})
    buffers = {step.tile: step.buffer for step in steps if step.kind == "load"}
    labels = [f"tile {tile}, buffer {buffers.get(tile, 0)}" for tile in tiles]
    rows = {"tickvals": tiles, "ticktext": labels, "autorange": "reversed"}
    figure = new_figure("The K loop's schedule", {"title": "step", "showgrid": False}, rows)
    barriers = [at for at, step in enumerate(steps) if step.kind == "barrier"]
    figure.add_scatter(
        x=[x for at in barriers for x in (at, at, None)],
        y=[tiles[0] - 0.4, tiles[-1] + 0.4, None] * len(barriers),
        name="barrier",
        mode="lines",
        line={"color": GREY, "dash": "dot"},
    )
    for kind, (colour, symbol) in _LOOKS.items():
        own = [(at, step) for at, step in enumerate(steps) if step.kind == kind]
        figure.add_scatter(
            x=[at for at, _ in own],
            y=[step.tile for _, step in own],
            hovertext=[f"{kind} of tile {step.tile}, piece {step.piece}" for _, step in own],
            hoverinfo="text",
            name=kind,
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": 10},
        )
    return figure
