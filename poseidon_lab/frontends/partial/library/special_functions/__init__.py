"""Definitions of the common functions of `scipy.special`, on real numbers. None of them imports SciPy.

Each is an identity over the reals, or a series or an iteration whose error is below 2**-70 of the result. Where
SciPy's own formula cancels, so does the definition, since a baseline must differ from the original only by rounding.
"""

from poseidon_lab.frontends.partial.library.special_functions import (
    bessel,
    distributions,
    elementary,
    error_functions,
    gamma_functions,
    integrals,
    lambert,
    modified_bessel,
    orthogonal,
    softmax,
    zeta,
)

__all__ = [
    "bessel",
    "distributions",
    "elementary",
    "error_functions",
    "gamma_functions",
    "integrals",
    "lambert",
    "modified_bessel",
    "orthogonal",
    "softmax",
    "zeta",
]
