"""What one pass hands on to the next.

A pass starts from the cheapest assumptions: an array is a formula, a loop changes no variable, and an array that
differs between two paths is never read again. Where one turns out false, the pass notes that here and is run again.
Decisions are never taken back, so the passes come to an end.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from poseidon_lab.frontends.partial.sizes import Given, Shape, Size
from poseidon_lab.frontends.partial.values import DType, Site


@dataclass
class LoopPlan:
    """How a run-time loop is laid out. A slot is a variable, or an item of a container: its label and its key."""

    # This has the layout of each slot that the loop changes, or None for one that is not carried unless it is read.
    carried: dict[Any, Any] = field(default_factory=dict)
    live: set[Hashable] = field(default_factory=set)
    # So many iterations run ahead of the loop, for variables that start as one kind of thing and become another.
    peeled: int = 0
    # The loop's body is emitted so many times, after which arrays that swap their names have them back.
    repeats: int = 1
    may_repeat: bool = True


@dataclass
class ListPlan:
    """The array that holds a list whose length is not fixed."""

    dtype: DType
    item_shape: Shape
    holds_numpy_scalars: bool
    capacity: Size = 0


@dataclass
class Decisions:
    # These extents and integer arguments are taken from the example, as constants.
    fixed: set[Given] = field(default_factory=set)
    # The arrays that are made at these sites are computed at once, into memory.
    stored: set[Site] = field(default_factory=set)
    # These sites would give a view where NumPy may give a copy, and a write shows the difference.
    copied: set[Site] = field(default_factory=set)
    # These sites make an array from fixed values, which is later written at run time.
    writable: set[Site] = field(default_factory=set)
    # These sites would make a fixed array that is too large to spell out, so the kernel computes it.
    computed: set[Site] = field(default_factory=set)
    # These loops are emitted as loops even though their length is fixed, and these are unrolled whatever it is.
    rolled: set[Site] = field(default_factory=set)
    unrolled: set[Site] = field(default_factory=set)
    loops: dict[Hashable, LoopPlan] = field(default_factory=dict)
    # These have a site where paths meet, and a slot that is read afterwards.
    live: set[Hashable] = field(default_factory=set)
    # These have such a site, and the position of a path that stops there since it cannot be merged with the others.
    dropped: set[Hashable] = field(default_factory=set)
    # Where paths meet at these sites, an array may have other extents on each.
    resized: set[Site] = field(default_factory=set)
    # Where paths meet at these sites, a variable may be one of several kinds of thing, unless that has failed.
    with_alternatives: set[Site] = field(default_factory=set)
    without_alternatives: set[Site] = field(default_factory=set)
    # The calls at these sites have only fixed arguments, and are left to Python since they cannot be inlined.
    native: set[Site] = field(default_factory=set)
    # The lists that are made at these sites have a length that is not fixed, so they are held in arrays.
    growing: dict[Site, ListPlan] = field(default_factory=dict)
    # These are the dtypes of the results of each vectorized function that does not declare them.
    result_dtypes: dict[Site, tuple[DType, ...]] = field(default_factory=dict)
    may_grow_lists: bool = True
    # The kernel reads the sign of a zero, so it computes with those parts of complex numbers that are known to be 0.
    keeps_zero_parts: bool = False
    # This is true once a pass has held a list in an array, without which a refused function may compile.
    has_run_time_lists: bool = False

    def forget_sizes(self) -> None:
        """Drop the decisions that mention an integer argument, since one has become a constant."""
        self.growing.clear()
