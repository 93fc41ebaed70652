"""Tensor cores without a GPU: what each scheme computes, and the generated kernel's schedule."""

from dataclasses import asdict
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.types import Array
from poseidon_lab.products.cuda.checker import check
from poseidon_lab.products.cuda.schedule import Pipeline, plan
from poseidon_lab.products.emulation import check_operands, emulate, exact_product, normwise_error, refusal
from poseidon_lab.products.schemes import GPU_SCHEMES, scheme_named
from poseidon_lab.teach.errors import Chart


def _operands(a: Any, b: Any) -> tuple[Array, Array]:
    try:
        left, right = np.asarray(a, float), np.asarray(b, float)
    except (TypeError, ValueError) as error:
        raise LabError(f"A product needs two matrices of numbers: {error}") from None
    check_operands(left, right)
    return left, right


def emulated_product(a: Any, b: Any, scheme: str) -> Array:
    """`a @ b` as the scheme with this label computes it."""
    return emulate(scheme_named(scheme), *_operands(a, b))


def product_errors(a: Any, b: Any) -> Chart:
    """Each GPU scheme's normwise error on these matrices, and why the lab would refuse it, if it would."""
    import pandas as pd

    left, right = _operands(a, b)
    exact = exact_product(left, right)
    rows = [
        [s.label, normwise_error(emulate(s, left, right), exact), refusal(s, left, right) or ""]
        for s in GPU_SCHEMES
        if not s.is_oblong
    ]

    def plot(frame: "pd.DataFrame") -> Any:
        from poseidon_lab.plots.lessons import scheme_plot

        return scheme_plot(frame)

    return Chart(pd.DataFrame(rows, columns=["scheme", "error", "refused"]).set_index("scheme"), plot)


def pipeline(in_flight: int = 2, share: float = 0.5, mixed: bool = True) -> Chart:
    """The checked steps of the K loop, as a table and a timeline.

    Tiles are loaded `in_flight` ahead, and 0 turns prefetching off. `share` of a tile's fragments are read
    ahead of their multiplies. `mixed` spreads the loads among the multiplies.
    """
    import pandas as pd

    check(schedule := plan(Pipeline(in_flight, share, mixed)))
    parts = {"prologue": schedule.prologue} | {f"segment {n}": own for n, own in enumerate(schedule.segments)}
    frame = pd.DataFrame([{"part": part, **asdict(step)} for part, steps in parts.items() for step in steps])

    def plot(_: Any) -> Any:
        from poseidon_lab.plots.timeline import timeline

        return timeline(schedule)

    return Chart(frame.rename_axis("step"), plot)
