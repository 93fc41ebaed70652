"""Tools for teaching floating-point error analysis, and the checks of the course's exercises."""

from poseidon_lab.teach.errors import Chart, conditioning, error_growth, trace
from poseidon_lab.teach.exercises import check
from poseidon_lab.teach.floats import Bits, bits, spacing
from poseidon_lab.teach.products import emulated_product, pipeline, product_errors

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
