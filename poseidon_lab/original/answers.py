"""What running the original gives."""

import math
from dataclasses import dataclass

from poseidon_lab.ir.types import Array


class CannotRun(Exception):
    """The message completes "The original was not run beside the baseline, since"."""


@dataclass(frozen=True, eq=False)
class Answers:
    # The points that it answered; and a row for each, of the return values and then the buffers' elements.
    rows: Array
    values: Array
    # Whether the compiler was allowed to take every value for finite.
    assumes_finite: bool = False
    # The names of the arrays that it returns, in its own order.
    returned_arrays: tuple[str, ...] = ()
    # For each column of a narrow C integer, 2 to the power of its width; for any other, infinity.
    moduli: Array | float = math.inf
