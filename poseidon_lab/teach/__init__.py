"""Tools for teaching floating-point error analysis. None of them needs a study."""

from poseidon_lab.teach.errors import Chart, conditioning, error_growth, trace
from poseidon_lab.teach.floats import Bits, bits, spacing
from poseidon_lab.teach.pipelines import pipeline

__all__ = ["Bits", "Chart", "bits", "conditioning", "error_growth", "pipeline", "spacing", "trace"]
