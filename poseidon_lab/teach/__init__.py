"""Tools for teaching floating-point error analysis, and the checks of the course's exercises.

The tools take a float or a kernel apart, and need no study. `check` judges the exercise that ends each lesson in
`notebooks/`.
"""

from poseidon_lab.api import (
    Bits,
    Chart,
    bits,
    conditioning,
    emulated_product,
    error_growth,
    pipeline,
    product_errors,
    spacing,
    trace,
)
from poseidon_lab.teach.exercises import check

__all__ = [
    "Bits",
    "Chart",
    "bits",
    "check",
    "conditioning",
    "emulated_product",
    "error_growth",
    "pipeline",
    "product_errors",
    "spacing",
    "trace",
]
