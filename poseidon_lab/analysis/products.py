"""Tensor cores without a GPU: what each scheme computes, and the schedule of the generated CUDA kernel.

A *scheme* is one way to compute a matrix product on a GPU, and is named by a label.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from poseidon_lab.analysis.chart import Chart
from poseidon_lab.errors import LabError
from poseidon_lab.ir.types import Array
from poseidon_lab.plots.lessons import schedule_plot, scheme_plot
from poseidon_lab.products.cuda import checker
from poseidon_lab.products.cuda.schedule import Pipeline, plan
from poseidon_lab.products.emulation import check_operands, emulate, exact_product, normwise_error, refusal
from poseidon_lab.products.schemes import GPU_SCHEMES, scheme_named


def emulated_product(a: Any, b: Any, scheme: str) -> Array:
    """Return `a @ b` as the scheme with this label computes it.

    Binary16 holds 2048 but not 2049, so a plain tensor core loses the 1:

    >>> lab.teach.emulated_product([[2049.0]], [[1.0]], "wmma m16n16k16 f16/f32").tolist()
    [[2048.0]]
    """
    return emulate(scheme_named(scheme), *_matrices(a, b))


def product_errors(a: Any, b: Any) -> Chart:
    """Chart each GPU scheme's normwise error on these matrices, and why the lab would refuse it, if it would.

    >>> errors = lab.teach.product_errors([[2049.0]], [[1.0]]).to_frame()["error"]
    >>> print(f"{errors['wmma m16n16k16 f16/f32']:.1e}")
    4.9e-04
    """
    import pandas as pd

    left, right = _matrices(a, b)
    exact = exact_product(left, right)
    rows = []
    for scheme in GPU_SCHEMES:
        # The lab runs a scheme with oblong tiles as if they were square, so its row would repeat another.
        if scheme.is_oblong:
            continue
        error = normwise_error(emulate(scheme, left, right), exact)
        rows.append([scheme.label, error, refusal(scheme, left, right) or ""])
    frame = pd.DataFrame(rows, columns=["scheme", "error", "refused"])
    return Chart(frame.set_index("scheme"), scheme_plot)


def pipeline(in_flight: int = 2, share: float = 0.5, mixed: bool = True) -> Chart:
    """Chart the steps of the generated kernel's loop over K as a timeline, once they are checked for hazards.

    Tiles are loaded `in_flight` ahead, and 0 turns prefetching off. `share` of a tile's fragments are read
    ahead of their multiplies. `mixed` spreads the loads among the multiplies.

    >>> first_step = lab.teach.pipeline(in_flight=2).to_frame().iloc[0]
    >>> first_step["part"], first_step["kind"]
    ('prologue', 'load')
    """
    import pandas as pd

    schedule = plan(Pipeline(in_flight, share, mixed))
    checker.check(schedule)
    rows = [{"part": "prologue", **asdict(step)} for step in schedule.prologue]
    for number, segment in enumerate(schedule.segments):
        rows += [{"part": f"segment {number}", **asdict(step)} for step in segment]
    return Chart(pd.DataFrame(rows).rename_axis("step"), schedule_plot)


def _matrices(a: Any, b: Any) -> tuple[Array, Array]:
    """Convert the user's operands to binary64 matrices that can be multiplied, or raise a LabError."""
    try:
        left = np.asarray(a, float)
        right = np.asarray(b, float)
    except (TypeError, ValueError) as error:
        raise LabError(f"A product needs two matrices of numbers: {error}") from None
    check_operands(left, right)
    return left, right
