"""A program with the maker of its inputs."""

import dataclasses
from collections.abc import Callable

import numpy as np

SIZES = ("small", "other", "large")


@dataclasses.dataclass(frozen=True)
class Program:
    """`make_inputs` takes a random generator and the numbers of one size, and returns the arguments."""

    function: Callable
    make_inputs: Callable
    large: tuple[int, ...]
    # The baseline is checked at these sizes too.
    small: tuple[int, ...] = ()
    other: tuple[int, ...] = ()
    # This is the same program as loops for numba.
    by_hand: Callable | None = None

    @property
    def name(self):
        return self.function.__name__

    def inputs(self, size):
        """Return fresh arguments, which are the same each time."""
        rng = np.random.default_rng(SIZES.index(size))
        return self.make_inputs(rng, *getattr(self, size))
