"""Definitions of the common functions of `scipy.special`, on real numbers. None of them imports SciPy.

Each is an identity over the reals, or a series or an iteration whose error is below 2**-70 of the result.
"""

from poseidon_lab.frontends.partial.library.special_functions import (
    elementary,
    error_functions,
    gamma_functions,
    softmax,
)

__all__ = ["elementary", "error_functions", "gamma_functions", "softmax"]
