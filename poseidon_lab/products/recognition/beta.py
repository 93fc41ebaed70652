"""Finds the beta of C = alpha A B + beta C, from the stores that give C's elements their first values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.ir.values import Location
from poseidon_lab.products.recognition.boxes import MAX_BOXES, Box, Move, Vector, covers_once, traced_box
from poseidon_lab.products.recognition.failure import NotAProduct
from poseidon_lab.products.recognition.gemm import Matrix
from poseidon_lab.products.recognition.stores import SymbolicStore
from poseidon_lab.products.recognition.sums import UNIT, Scale


def only_adds(store: SymbolicStore) -> bool:
    """Say whether a store adds to its place, without setting or scaling what was there."""
    return _scale_of_old_value(store) == UNIT


def find_beta(stores: Sequence[SymbolicStore], additions: Sequence[Box], c: Matrix) -> Scale | None:
    """Return the factor of C's old value, or None if the old value is overwritten.

    `additions` are the boxes of the multiply-adds in the stores that only add. Any other stores must together set
    or scale each element once, all by the same factor, before anything is added to it. Raise `NotAProduct` if they
    do not.
    """
    initialisers = [store for store in stores if not only_adds(store)]
    if not initialisers:
        return UNIT
    location = initialisers[0].location
    boxes = [_written_box(store, c) for store in initialisers]
    scales = {_scale_of_old_value(store) for store in initialisers}
    if len(scales) > 1 or len(boxes) > MAX_BOXES or not covers_once(boxes, c.shape):
        raise NotAProduct("it does not set or scale each element of its output exactly once", location)
    if any(_follows_an_addition(box, additions, c.shape) for box in boxes):
        raise NotAProduct("it sets or scales its output after adding to it", location)
    return _scale_of_old_value(initialisers[0])


def _scale_of_old_value(store: SymbolicStore) -> Scale | None:
    """Return the factor by which a store multiplies what its place held, or None if it only overwrites."""
    old_value = store.old_value
    return old_value.scale if old_value else None


def _follows_an_addition(initialised: Box, additions: Sequence[Box], shape: tuple[int, int]) -> bool:
    """Say whether some element of the box gets its first value later than something is added to it.

    A time is a sum of one share for each axis, so the greatest delay is the sum of the greatest on each axis.
    """
    # A row or column outside the box has the share minus infinity, so that it is never late.
    shares = [np.full(extent, -np.inf) for extent in shape]
    for axis, share in enumerate(shares):
        share[initialised.positions[axis]] = initialised.times[axis]
    for addition in additions:
        delays = [share[addition.positions[axis]] - addition.times[axis] for axis, share in enumerate(shares)]
        if sum(along_axis.max() for along_axis in delays) > 0:
            return True
    return False


def _written_box(store: SymbolicStore, c: Matrix) -> Box:
    """Return the rows and columns of C that a store writes."""
    store = _with_counters_for_lines(store, c)
    moves = {}
    for counter, extent in store.over:
        if extent > 1:
            moves[counter] = Move(_rows_and_columns(store.index.step(counter), c, store.location), extent)
    start = _rows_and_columns(store.index.start - c.offset, c, store.location)
    return traced_box(start, moves, store.time, store.location)


def _with_counters_for_lines(store: SymbolicStore, c: Matrix) -> SymbolicStore:
    """Return the store with each counter that runs through several whole lines of C split into one for each axis.

    A line is a row if C is row-major, and otherwise a column. Such a counter arises where C has no gaps between its
    lines, and a flat loop such as memset's fills it.
    """
    lines = c.as_row_major()
    line_stride, element_stride = lines.strides
    width = lines.shape[1]
    is_dense = line_stride == element_stride * width
    index = store.index
    time = store.time
    over = []
    for counter, extent in store.over:
        if is_dense and index.step(counter) == element_stride and extent % width == 0:
            # All other counters have ids of 0 or more, so a negative id is unused.
            line_counter = -1 - counter
            index = index.advancing(line_counter, line_stride)
            time = time.advancing(line_counter, width * time.step(counter))
            over += [(counter, width), (line_counter, extent // width)]
        else:
            over.append((counter, extent))
    return replace(store, index=index, time=time, over=tuple(over))


def _rows_and_columns(distance: int, c: Matrix, location: Location | None) -> Vector:
    """Express a distance in C's array as rows and columns, or raise `NotAProduct` if it ends between elements."""
    line_stride, element_stride = c.as_row_major().strides
    lines, within_line = divmod(abs(distance), line_stride)
    elements, remainder = divmod(within_line, element_stride)
    if remainder:
        raise NotAProduct("it also writes between the elements of its output", location)
    if distance < 0:
        lines = -lines
        elements = -elements
    return (lines, elements) if c.is_row_major else (elements, lines)
