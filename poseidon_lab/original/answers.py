"""What running the original gives."""

import math
from dataclasses import dataclass

from poseidon_lab.ir.types import Array


class CannotRun(Exception):
    """The original cannot be run. The message completes "The original was not run beside the baseline, since"."""


@dataclass(frozen=True, eq=False)
class Answers:
    """The original's results at the points where it ran to its end."""

    # These are the positions of those points among all that were tried.
    rows: Array
    # This has a row for each of them, with the return values and then the elements of the arrays that are written.
    values: Array
    # This says whether the compiler was allowed to take every value for finite.
    assumes_finite: bool = False
    # These are the names of the arrays that the original returns, in its own order.
    returned_arrays: tuple[str, ...] = ()
    # For a column that holds a C integer, this is 2 to the power of its width. For any other it is infinite.
    moduli: Array | float = math.inf
