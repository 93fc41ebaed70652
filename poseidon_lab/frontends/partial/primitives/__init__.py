"""The primitives of the table: the library functions that emit IR themselves, or need the interpreter's help.

Importing this package fills the table, with the definitions too.
"""

from poseidon_lab.frontends.partial.library import (
    complex_functions,
    numpy_definitions,
    python_definitions,
    special_functions,
)
from poseidon_lab.frontends.partial.primitives import (
    arrays,
    complex_parts,
    objects,
    queries,
    scalars,
    sequences,
)

__all__ = [
    "arrays",
    "complex_functions",
    "complex_parts",
    "numpy_definitions",
    "objects",
    "python_definitions",
    "queries",
    "scalars",
    "sequences",
    "special_functions",
]
