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
    small: tuple[int, ...]
    other: tuple[int, ...]
    large: tuple[int, ...]

    def inputs(self, size):
        """Return fresh arguments, which are the same each time."""
        rng = np.random.default_rng(SIZES.index(size))
        return self.make_inputs(rng, *getattr(self, size))
