"""Proves that what a nest stores is C = alpha A B + beta C, and finds the three matrices."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from poseidon_lab.ir.function import Location, Value
from poseidon_lab.ir.types import Array
from poseidon_lab.products.recognition.affine import Affine, Miss
from poseidon_lab.products.recognition.sums import UNIT, Ranges, Scale, Store, Term

# Positions, or moves, in C, A and B at once; or along the axes i, j and k.
Triple: TypeAlias = tuple[int, ...]
_MAX_PIECES = 4096
_NO_PRODUCT = "its indices are not those of C[i, j] += A[i, k] * B[k, j]"


@dataclass(frozen=True)
class Matrix:
    """A part of an array, counted in elements."""

    pointer: Value
    offset: int
    shape: tuple[int, int]
    strides: tuple[int, int]

    @property
    def span(self) -> range:
        reaches = [stride * (extent - 1) for stride, extent in zip(self.strides, self.shape)]
        low, high = (self.offset + sum(pick(0, reach) for reach in reaches) for pick in (min, max))
        return range(low, high + 1)

    @property
    def indices(self) -> Array:
        rows, columns = (stride * np.arange(extent) for stride, extent in zip(self.strides, self.shape))
        return self.offset + rows[:, None] + columns

    def transposed(self) -> "Matrix":
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])


@dataclass(frozen=True)
class Gemm:
    """C = alpha A B + beta C. Without `beta`, C is not read."""

    a: Matrix
    b: Matrix
    c: Matrix
    alpha: Scale
    beta: Scale | None
    location: Location | None
    # The counters that run along k.
    summed: frozenset[int]

    @property
    def shape(self) -> tuple[int, int, int]:
        """M, N and K."""
        return *self.c.shape, self.a.shape[1]

    @property
    def multiply_adds(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class _Piece:
    """A box of multiply-adds, all from one term of one store."""

    store: Store
    term: Term
    start: Triple
    # By counter: its move, and how many values it takes.
    moves: Mapping[int, tuple[Triple, int]]


@dataclass(frozen=True, eq=False)
class _Box:
    """For each axis, the positions along it. A store's time is the sum of theirs in `times`."""

    positions: list[Array]
    times: list[Array]


def fit(stores: Sequence[Store], names: Mapping[Value, str]) -> Gemm:
    pieces = [piece for store in stores for piece in _pieces(store, names)]
    if not pieces:
        raise Miss("it stores no sum of products of two arrays' elements")
    first, at = pieces[0], pieces[0].term.location
    pointers = [first.store.pointer, *(element.pointer for element in first.term.elements)]
    kinds = {(p.term.scale, *(element.pointer for element in p.term.elements)) for p in pieces}
    if len(kinds) > 1 or len(pieces) > _MAX_PIECES:
        raise Miss("it adds up several different products" if len(kinds) > 1 else _NO_PRODUCT, at)
    axes = _axes(pieces, at)
    places = [_solve(axes, _less(piece.start, first.start), at) for piece in pieces]
    moves = [{c: (_solve(axes, move, at), n) for c, (move, n) in piece.moves.items()} for piece in pieces]
    boxes = [_box(place, own, piece.store, at) for place, own, piece in zip(places, moves, pieces)]
    low = [min(int(box.positions[axis].min()) for box in boxes) for axis in range(3)]
    boxes = [replace(box, positions=[own - n for own, n in zip(box.positions, low)]) for box in boxes]
    shape = [1 + max(int(box.positions[axis].max()) for box in boxes) for axis in range(3)]
    c, a, b = (
        Matrix(
            pointers[which],
            first.start[which] + sum(n * axis[which] for n, axis in zip(low, axes)),
            (shape[row], shape[column]),
            (axes[row][which], axes[column][which]),
        )
        for which, (row, column) in enumerate([(0, 1), (0, 2), (2, 1)])
    )
    for own in (a, b):
        if own.pointer == c.pointer and own.span.start < c.span.stop and c.span.start < own.span.stop:
            raise Miss(f"its output overlaps an input: {names[c.pointer]} is both read and written", at)
    if not _tiles(boxes, shape):
        whole = " x ".join(map(str, shape))
        raise Miss(f"its loops do not take each term of a {whole} product exactly once, as in a triangle", at)
    minor = int(c.strides[1] < c.strides[0])
    if c.strides[1 - minor] < c.strides[minor] * c.shape[minor]:
        raise Miss(f"the rows of its output {names[c.pointer]} overlap each other", at)
    beta = _beta(stores, [box for box, p in zip(boxes, pieces) if _beta_of(p.store) == UNIT], c)
    summed = frozenset(counter for own in moves for counter, (move, _) in own.items() if move[2])
    return Gemm(a, b, c, first.term.scale, beta, at, summed)


def _pieces(store: Store, names: Mapping[Value, str]) -> Iterator[_Piece]:
    kept = list(store.kept)[:1]
    for term in (term for term in store.terms if not any(term is own for own in kept)):
        if len(term.elements) != 2:
            what = f"an element of {names[term.elements[0].pointer]}" if term.elements else "a number"
            raise Miss(f"besides the products it adds {what}", store.location)
        term = replace(term, elements=tuple(sorted(term.elements, key=lambda element: element.pointer.id)))
        forms = [store.index, *(element.index for element in term.elements)]
        ranges = (*store.over, *term.over)
        moves = {c: (tuple(form.step(c) for form in forms), n) for c, n in ranges if n > 1}
        yield _Piece(store, term, tuple(form.start for form in forms), moves)


def _less(a: Triple, b: Triple) -> Triple:
    return tuple(x - y for x, y in zip(a, b))


def _axes(pieces: Sequence[_Piece], at: Location | None) -> list[Triple]:
    """One step along i, j and k: the shortest move that leaves B, A and C in place."""
    axes = []
    for still, leading in ((2, 0), (1, 0), (0, 1)):
        starts = sorted({p.start for p in pieces}, key=lambda start: (start[still], start[leading]))
        moves = [move for piece in pieces for move, _ in piece.moves.values()]
        moves += [_less(b, a) for a, b in itertools.pairwise(starts)]
        if own := [move for move in moves if not move[still] and move[leading]]:
            move = min(own, key=lambda move: abs(move[leading]))
            axes.append(move if move[leading] > 0 else _less((0, 0, 0), move))
    if len(axes) == 3 and all(axis.count(0) == 1 for axis in axes):
        return axes
    if any(all(move) for piece in pieces for move, _ in piece.moves.values()):
        raise Miss(_NO_PRODUCT, at)
    raise Miss("one of M, N and K is 1, or an operand is a vector: it is no product of two matrices", at)


def _solve(axes: Sequence[Triple], move: Triple, at: Location | None) -> Triple:
    """How many steps along each axis make the move, by Cramer's rule."""

    def volume(*edges: Triple) -> int:
        u, v, w = edges
        return sum(u[n] * (v[n - 2] * w[n - 1] - v[n - 1] * w[n - 2]) for n in range(3))

    whole, parts = volume(*axes), [volume(*axes[:n], move, *axes[n + 1 :]) for n in range(3)]
    if not whole or any(part % whole for part in parts):
        raise Miss(_NO_PRODUCT, at)
    return tuple(part // whole for part in parts)


def _box(start: Triple, moves: Mapping[int, tuple[Triple, int]], store: Store, at: Location | None) -> _Box:
    positions = [np.array([n]) for n in start]
    # As floats, times are exact up to 2**53 stores.
    times = [np.array([float(store.time.start) * (axis == 0)]) for axis in range(len(start))]
    for counter, (move, count) in moves.items():
        if not any(move):
            raise Miss("a loop around it does the same work again", at)
        if move.count(0) != len(move) - 1:
            raise Miss(_NO_PRODUCT, at)
        axis, passes = next(n for n, step in enumerate(move) if step), np.arange(count)
        positions[axis] = np.add.outer(positions[axis], move[axis] * passes).ravel()
        times[axis] = np.add.outer(times[axis], store.time.step(counter) * passes).ravel()
    return _Box(positions, times)


def _tiles(boxes: Sequence[_Box], shape: Sequence[int]) -> bool:
    """Whether the boxes fill the shape, and no two of them meet."""
    if sum(math.prod(map(len, box.positions)) for box in boxes) != math.prod(shape):
        return False
    meet = ~np.eye(len(boxes), dtype=bool)
    for axis, extent in enumerate(shape):
        covered = np.zeros((len(boxes), extent), np.float32)
        for row, box in zip(covered, boxes):
            row[(own := box.positions[axis])[(own >= 0) & (own < extent)]] = 1
            if row.sum() != len(own):
                return False
        meet &= covered @ covered.T > 0
    return not meet.any()


def _beta_of(store: Store) -> Scale | None:
    return next((term.scale for term in store.kept), None)


def _beta(stores: Sequence[Store], updates: Sequence[_Box], c: Matrix) -> Scale | None:
    """What C is multiplied by. Each element must be set or scaled once, before anything is added to it."""
    starts = [store for store in stores if _beta_of(store) != UNIT]
    if not starts:
        return UNIT
    at, boxes = starts[0].location, [_box_in(c, store) for store in starts]
    if len(set(map(_beta_of, starts))) > 1 or len(boxes) > _MAX_PIECES or not _tiles(boxes, c.shape):
        raise Miss("it does not set or scale each element of its output exactly once", at)
    for box in boxes:
        when = [np.full(extent, -np.inf) for extent in c.shape]
        for own, positions, times in zip(when, box.positions, box.times):
            own[positions] = times
        for update in updates:
            if sum((when[n][update.positions[n]] - update.times[n]).max() for n in range(2)) > 0:
                raise Miss("it sets or scales its output after adding to it", at)
    return _beta_of(starts[0])


def _box_in(c: Matrix, store: Store) -> _Box:
    minor = int(c.strides[1] < c.strides[0])
    outer, inner, width = c.strides[1 - minor], c.strides[minor], c.shape[minor]

    def place(distance: int) -> Triple:
        row, rest = divmod(abs(distance), outer)
        if rest % inner:
            raise Miss("it also writes between the elements of its output", store.location)
        sign = 1 if distance > 0 else -1
        return (sign * row, sign * rest // inner)[:: 1 if minor else -1]

    index, time = store.index, store.time
    over: Ranges = ()
    for counter, count in store.over:
        if index.step(counter) == inner and outer == inner * width and count % width == 0:
            # One flat loop, such as memset, runs through whole rows. A new counter takes the rows.
            rows = -1 - counter
            index = index.plus(Affine(0, ((rows, outer),)))
            time = time.plus(Affine(0, ((rows, width * time.step(counter)),)))
            over += ((counter, width), (rows, count // width))
        else:
            over += ((counter, count),)
    moves = {counter: (place(index.step(counter)), count) for counter, count in over if count > 1}
    return _box(place(index.start - c.offset), moves, replace(store, time=time), store.location)
