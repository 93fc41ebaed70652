"""Definitions of NumPy's and cmath's functions on complex numbers, in terms of real functions of the parts.

Each is an identity over the reals. It is accurate to a few ULPs of the result's modulus wherever NumPy's is.
"""

from poseidon_lab.frontends.partial.library.complex_functions import arithmetic, elementary, inverses, modules

__all__ = ["arithmetic", "elementary", "inverses", "modules"]
