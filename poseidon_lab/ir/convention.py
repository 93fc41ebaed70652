"""How the numbers and arrays of a Python call correspond to a kernel's parameters and results.

A real number is one parameter or result, and a complex number two. An array is an array of the same rank, with one
more axis of length 2 if it is complex. Integers and truth values are 64-bit integers as parameters and in arrays,
and binary64 numbers as results.

A kernel is *pointwise* if it only maps over arrays of one shape. Each array is then passed and returned as a number
is, and each element is a point.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from poseidon_lab.ir.types import F32, F64, I64, Type


class Container(StrEnum):
    """What holds a value in Python."""

    # This is a bool, an int, a float or a complex.
    PYTHON = "python"
    # This is one of NumPy's scalars, such as np.float32.
    SCALAR = "scalar"
    # This is an ndarray, which may have no axes.
    ARRAY = "array"
    # This is a list whose length is known only at run time. The kernel sees it as an array.
    LIST = "list"


@dataclass(frozen=True)
class Form:
    """All that a kernel knows of a value before it runs. `dtype` is NumPy's name, for Python's numbers too."""

    container: Container
    dtype: str
    rank: int = 0
    # This is true for one of JAX's arrays, which is read as an ndarray that cannot be written.
    is_jax: bool = False
    # This is true for a returned list whose items are NumPy's scalars or arrays, and not Python's numbers or lists.
    has_numpy_items: bool = False

    @property
    def is_complex(self) -> bool:
        return np.dtype(self.dtype).kind == "c"

    @property
    def type(self) -> Type:
        """The IR's type for an element, or for each part of a complex one."""
        if self.dtype in ("float32", "complex64"):
            return F32
        return F64 if np.dtype(self.dtype).kind in "fc" else I64


@dataclass(frozen=True)
class Input:
    """A number or an array among a call's arguments that is read at run time."""

    # This is the parameter's name. A complex number has the two in `part_names`.
    name: str
    form: Form
    # An integer, or a value inside an object, is fixed where the function cannot be compiled otherwise. It has no
    # parameter if the kernel does not use it.
    may_be_fixed: bool = False

    @property
    def part_names(self) -> tuple[str, ...]:
        """The names of the scalar parameters of a number, or of an array in a pointwise kernel."""
        return (f"{self.name}_real", f"{self.name}_imag") if self.form.is_complex else (self.name,)


@dataclass(frozen=True)
class Output:
    """A number or an array that a call returns, or leaves in an attribute of an argument.

    Exactly one of `results`, `buffer` and `argument` says where it is.
    """

    form: Form
    # These are positions among the kernel's results, for a number or for an array of a pointwise kernel.
    results: tuple[int, ...] = ()
    # This names the parameter of an array that the kernel makes.
    buffer: str = ""
    # This names an `Input`, if the value is that very object.
    argument: str = ""
    # If an extent depends on the data, the buffer is as large as it may get. These results then have the true
    # extents, one for each axis, and the array is the leading part of the buffer along each.
    extents: tuple[int, ...] = ()
