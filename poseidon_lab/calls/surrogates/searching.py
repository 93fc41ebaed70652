"""Searches for smaller sizes at which a kernel still runs, and for windows of those sizes."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from poseidon_lab.calls.surrogates import sizes
from poseidon_lab.calls.surrogates.copies import copies_of
from poseidon_lab.calls.surrogates.sizes import Shrinking
from poseidon_lab.calls.surrogates.windows import Cutter
from poseidon_lab.ir.function import Function
from poseidon_lab.profiling.metering import Meter, Metered
from poseidon_lab.progress import pulse
from poseidon_lab.reference.exact import Reference
from poseidon_lab.targets.points import KernelStopped, Points

# Sizes are given up if the kernel fails on this many of their windows.
_WINDOWS_PER_TRIAL = 8
# For each window that is wanted, this many are tried, since some fail and some are alike.
_TRIES_PER_WINDOW = 3
# Windows off the diagonal are taken too if fewer than this share of those wanted are found on it.
_ENOUGH_ON_THE_DIAGONAL = 0.25
# A window may take this many times the work of the first one of its size.
_WORK_FACTOR = 4
# Windows whose results are not finite get exact values, to see whether rounding is the cause. One may take this much
# work, and all together this much, which is about a second.
_MOST_WORK_EXAMINED = 2**18
_WORK_OF_EXAMINING = 2**21


class Window(NamedTuple):
    """A smaller call that has been run."""

    sizes: Shrinking
    point: Points
    metered: Metered


class _TooLong(Exception):
    """Raised when a window takes more work than is allowed."""


class Search:
    """Finds the windows of some calls, which all have the same shapes."""

    def __init__(self, function: Function, calls: Sequence[Points], rng: np.random.Generator) -> None:
        self._function = function
        self._rng = rng
        self._cutters = [Cutter(function, call, rng) for call in calls]
        self._sizes = set().union(*(sizes.sizes_in(function, call) for call in calls))
        self._fails_by_rounding = False
        self._work_examined = 0

    def by_size(self, meter: Meter, most_work: int) -> list[Window]:
        """Return a window of each size at which the kernel runs within `most_work`, the smallest first.

        The sizes follow the first rule that gives any.
        """
        for rule in sizes.rules(self._function, self._sizes):
            if windows := list(self._growing_windows(meter, most_work, rule)):
                return windows
        return []

    def _growing_windows(self, meter: Meter, most_work: int, rule: sizes.Rule) -> Iterator[Window]:
        """Yield ever larger windows under one rule, until they take too much work or are the whole call."""
        previous = None
        for cap in sizes.ROUND_SIZES:
            new = sizes.shrinking(self._sizes, cap, rule)
            if all(old == size for old, size in new.items()):
                return
            if new == previous:
                continue
            previous = new
            try:
                tries = itertools.islice(self._places(new, off_diagonal=False), _WINDOWS_PER_TRIAL)
                runs = (self._run(meter, new, forms, most_work) for forms in tries)
                window = next(filter(None, runs), None)
            except _TooLong:
                return
            if window:
                yield window

    def like(self, first: Window, meter: Meter, count: int) -> list[Points]:
        """Return up to `count` different points of a window's sizes. Where windows are few, copies make up the rest."""
        found = {_contents(first.point): first}
        self._gather(found, first, meter, count, off_diagonal=False)
        if len(found) < _ENOUGH_ON_THE_DIAGONAL * count:
            self._gather(found, first, meter, count, off_diagonal=True)
        points = [window.point for window in found.values()]
        copies_of_each = (count - len(found)) // len(found)
        for window in found.values():
            points += copies_of(
                self._function, window.point, window.metered, meter, copies_of_each, self._rng
            )
        return points

    def _gather(
        self, found: dict[bytes, Window], first: Window, meter: Meter, count: int, *, off_diagonal: bool
    ) -> None:
        """Add windows of the first one's sizes to `found`, by their contents, until it has `count`."""
        for forms in itertools.islice(self._places(first.sizes, off_diagonal), _TRIES_PER_WINDOW * count):
            if len(found) >= count:
                return
            try:
                window = self._run(meter, first.sizes, forms, _WORK_FACTOR * first.metered.work)
            except _TooLong:
                continue
            if window:
                found.setdefault(_contents(window.point), window)

    def _places(self, new: Shrinking, off_diagonal: bool) -> Iterator[Iterable[Points]]:
        """Yield the forms of one window after another: at the ends of the data, where boundaries are, and at random."""
        yield self._cutters[0].at_the_start(new)
        yield self._cutters[-1].at_the_end(new)
        for cutter in itertools.cycle(self._cutters):
            yield cutter.at_random(new, off_diagonal=off_diagonal)

    def _run(self, meter: Meter, new: Shrinking, forms: Iterable[Points], most_work: int) -> Window | None:
        """Return the first form of a window on which the kernel ends with usable results, if any. Or raise _TooLong."""
        for point in forms:
            pulse()
            if not all(array.size for array in point.arrays.values()):
                return None
            try:
                metered = meter.run(point, most_work)
            except KernelStopped:
                continue
            if metered is None:
                raise _TooLong
            if metered.is_finite or self._is_ruined_by_rounding(point, metered):
                return Window(new, point, metered)
        return None

    def _is_ruined_by_rounding(self, point: Points, metered: Metered) -> bool:
        """Whether a window whose results are not finite has exact ones that are. One such window vouches for the rest.

        Otherwise the smaller sizes have broken the kernel, as when they leave a group empty.
        """
        is_affordable = metered.work <= _MOST_WORK_EXAMINED and self._work_examined < _WORK_OF_EXAMINING
        if is_affordable and not self._fails_by_rounding:
            self._work_examined += metered.work
            self._fails_by_rounding = bool(self._reference.certify(point, _MOST_WORK_EXAMINED).valid[0])
        return self._fails_by_rounding

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self._function)


def _contents(point: Points) -> bytes:
    return b"".join(array.tobytes() for array in point.arrays.values())
