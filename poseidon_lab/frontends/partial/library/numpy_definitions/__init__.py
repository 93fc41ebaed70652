"""NumPy's functions, written over the primitives. Importing this package enters them in the table.

Each definition takes what NumPy's function takes, and gives its dtypes, its scalars and its views. It raises where
NumPy would, and the kernel then hands the call to the original. The definitions also run as ordinary Python.
"""

from poseidon_lab.frontends.partial.library.numpy_definitions import (
    calculus,
    covariance,
    diagonals,
    elementwise,
    fourier,
    joining,
    least_squares,
    linear_systems,
    making,
    nan_reductions,
    norms,
    padding,
    polynomials,
    products,
    quantiles,
    reductions,
    selecting,
    shapes,
    sorting,
)

__all__ = [
    "calculus",
    "covariance",
    "diagonals",
    "elementwise",
    "fourier",
    "joining",
    "least_squares",
    "linear_systems",
    "making",
    "nan_reductions",
    "norms",
    "padding",
    "polynomials",
    "products",
    "quantiles",
    "reductions",
    "selecting",
    "shapes",
    "sorting",
]
