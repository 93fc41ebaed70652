"""What the benchmark knows of one loop."""

import re
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Loop:
    """A C function whose parameters are `int`, `long`, `size_t`, `float`, `double`, or pointers to the last two.

    `arguments(rng, n)` gives a value for each of them by name, for a problem of about `n` elements. An array that the
    function only writes is given as zeros.
    """

    source: str
    arguments: Callable

    @property
    def name(self):
        return re.findall(r"(?m)^(?:void|float|double) (\w+)\(", self.source)[-1]

    @property
    def text(self):
        return f"#include <math.h>\n#include <stddef.h>\n{self.source}"
