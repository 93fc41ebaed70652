"""Proves that what a nest stores is C = alpha A B + beta C, and finds the three matrices.

Each multiply-add has three coordinates: its indices in the arrays C, A and B. In a product these triples form a
lattice, whose basis is one step along each of i, j and k. A move is a difference of two triples, and the basis is
found from the moves that leave one array's index unchanged. In that basis, the multiply-adds must fill a box, and
take each position in it exactly once.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from poseidon_lab.ir.values import Location, Value
from poseidon_lab.products.recognition.beta import find_beta, only_adds
from poseidon_lab.products.recognition.boxes import (
    MAX_BOXES,
    WRONG_INDICES,
    Box,
    Move,
    Vector,
    covers_once,
    traced_box,
)
from poseidon_lab.products.recognition.failure import NotAProduct
from poseidon_lab.products.recognition.gemm import Gemm, Matrix
from poseidon_lab.products.recognition.stores import SymbolicStore
from poseidon_lab.products.recognition.sums import Scale, Term
from poseidon_lab.products.schemes import Shape

# A vector of indices has its components in the first of these orders, and a vector in the basis in the second.
_C, _A, _B = range(3)
_I, _J, _K = range(3)


@dataclass(frozen=True)
class _Piece:
    """The multiply-adds that one term of one store stands for."""

    store: SymbolicStore
    scale: Scale
    location: Location | None
    # The arrays C, A and B; the indices in them where all counters are 0; and how each counter moves those.
    pointers: tuple[Value, ...]
    start: Vector
    moves: Mapping[int, Move]


@dataclass(frozen=True)
class _Lattice:
    """Converts vectors of indices in C, A and B into steps along i, j and k."""

    origin: Vector
    # How the indices move with one step along each of i, j and k.
    basis: Sequence[Vector]
    location: Location | None

    def steps(self, move: Vector) -> Vector:
        """Return how many steps along i, j and k make up a move of the indices, by Cramer's rule.

        Raise `NotAProduct` if no whole numbers of steps do.
        """
        i, j, k = self.basis
        determinant = _determinant(i, j, k)
        numerators = [_determinant(move, j, k), _determinant(i, move, k), _determinant(i, j, move)]
        if not determinant or any(numerator % determinant for numerator in numerators):
            raise NotAProduct(WRONG_INDICES, self.location)
        return tuple(numerator // determinant for numerator in numerators)

    def moves_of(self, piece: _Piece) -> dict[int, Move]:
        """Return how each of the piece's loop counters moves it, in steps along i, j and k."""
        return {counter: Move(self.steps(move.step), move.extent) for counter, move in piece.moves.items()}

    def index_at(self, position: Vector, array: int) -> int:
        """Return the index in one of the three arrays of the multiply-add at this position."""
        return self.origin[array] + sum(count * axis[array] for count, axis in zip(position, self.basis))


def fit(stores: Sequence[SymbolicStore], names: Mapping[Value, str]) -> Gemm:
    """Return the product that these stores compute, or raise `NotAProduct`. `names` are for its message."""
    pieces = [piece for store in stores for piece in _pieces(store, names)]
    _check_same_product(pieces)
    first = pieces[0]
    lattice = _Lattice(first.start, _basis(pieces), first.location)
    boxes = _boxes(pieces, lattice)
    corner = tuple(min(int(box.positions[axis].min()) for box in boxes) for axis in (_I, _J, _K))
    boxes = [box.relative_to(corner) for box in boxes]
    shape = Shape(*(1 + max(int(box.positions[axis].max()) for box in boxes) for axis in (_I, _J, _K)))

    def matrix(array: int, row_axis: int, column_axis: int) -> Matrix:
        strides = lattice.basis[row_axis][array], lattice.basis[column_axis][array]
        extents = shape[row_axis], shape[column_axis]
        return Matrix(first.pointers[array], lattice.index_at(corner, array), extents, strides)

    c = matrix(_C, _I, _J)
    a = matrix(_A, _I, _K)
    b = matrix(_B, _K, _J)
    if reason := _why_not_a_product(a, b, c, boxes, output_name=names[c.pointer]):
        raise NotAProduct(reason, first.location)
    additions = [box for box, piece in zip(boxes, pieces) if only_adds(piece.store)]
    beta = find_beta(stores, additions, c)
    return Gemm(a, b, c, first.scale, beta, first.location, _summed_counters(pieces, lattice))


def _pieces(store: SymbolicStore, names: Mapping[Value, str]) -> Iterator[_Piece]:
    """Yield a piece for each of a store's terms but the old value. Each must be a product of two elements."""
    terms = list(store.terms)
    if store.old_value:
        # Only one occurrence goes into beta, so a store that adds the old value twice is refused below.
        terms.remove(store.old_value)
    for term in terms:
        if len(term.elements) != 2:
            what = f"an element of {names[term.elements[0].pointer]}" if term.elements else "a number"
            raise NotAProduct(f"besides the products it adds {what}", store.location)
        yield _piece(store, term)


def _piece(store: SymbolicStore, term: Term) -> _Piece:
    """Return the piece for a term that is a product of two elements."""
    # Whichever way round a term has its factors, the array that is defined first is taken for A.
    a, b = sorted(term.elements, key=lambda element: element.pointer.id)
    indices = store.index, a.index, b.index
    moves = {}
    for counter, extent in (*store.over, *term.over):
        if extent > 1:
            moves[counter] = Move(tuple(index.step(counter) for index in indices), extent)
    return _Piece(
        store=store,
        scale=term.scale,
        location=term.location,
        pointers=(store.pointer, a.pointer, b.pointer),
        start=tuple(index.start for index in indices),
        moves=moves,
    )


def _check_same_product(pieces: Sequence[_Piece]) -> None:
    """Raise `NotAProduct` unless there are pieces, not too many, and all have the same arrays and scale."""
    if not pieces:
        raise NotAProduct("it stores no sum of products of two arrays' elements")
    first = pieces[0]
    if any(piece.scale != first.scale or piece.pointers != first.pointers for piece in pieces):
        raise NotAProduct("it adds up several different products", first.location)
    if len(pieces) > MAX_BOXES:
        raise NotAProduct(WRONG_INDICES, first.location)


def _basis(pieces: Sequence[_Piece]) -> list[Vector]:
    """Return the moves of one step along i, j and k, or raise `NotAProduct` if there are no such three.

    A step along i leaves the index in B unchanged, one along j that in A, and one along k that in C. Each step must
    change both other indices.
    """
    shortest = [
        _shortest_move(pieces, fixed=_B, forwards=_C),
        _shortest_move(pieces, fixed=_A, forwards=_C),
        _shortest_move(pieces, fixed=_C, forwards=_A),
    ]
    # A move's only zero must be that of its fixed array.
    basis = [move for move in shortest if move and move.count(0) == 1]
    if len(basis) == len(shortest):
        return basis
    location = pieces[0].location
    moves_all_arrays = any(all(move.step) for piece in pieces for move in piece.moves.values())
    if moves_all_arrays:
        raise NotAProduct(WRONG_INDICES, location)
    raise NotAProduct(
        "one of M, N and K is 1, or an operand is a vector: it is no product of two matrices", location
    )


def _shortest_move(pieces: Sequence[_Piece], *, fixed: int, forwards: int) -> Vector | None:
    """Return the move that keeps the index in the array `fixed`, and raises that in `forwards` by the least.

    It is a loop counter's move, or in an unrolled loop the distance from one piece to another. The result is None
    if there is no such move.
    """
    moves = [move.step for piece in pieces for move in piece.moves.values()]
    starts = sorted({piece.start for piece in pieces}, key=lambda start: (start[fixed], start[forwards]))
    moves += [_difference(later, earlier) for earlier, later in itertools.pairwise(starts)]
    suitable = [move for move in moves if not move[fixed] and move[forwards]]
    if not suitable:
        return None
    shortest = min(suitable, key=lambda move: abs(move[forwards]))
    if shortest[forwards] < 0:
        return tuple(-distance for distance in shortest)
    return shortest


def _boxes(pieces: Sequence[_Piece], lattice: _Lattice) -> list[Box]:
    """Return each piece's multiply-adds as a box along i, j and k."""
    starts = [lattice.steps(_difference(piece.start, lattice.origin)) for piece in pieces]
    moves = [lattice.moves_of(piece) for piece in pieces]
    return [
        traced_box(start, piece_moves, piece.store.time, lattice.location)
        for piece, start, piece_moves in zip(pieces, starts, moves)
    ]


def _why_not_a_product(a: Matrix, b: Matrix, c: Matrix, boxes: Sequence[Box], output_name: str) -> str | None:
    """Say why a library's product of these matrices would not do what the boxes do, if it would not."""
    if a.may_overlap(c) or b.may_overlap(c):
        return f"its output overlaps an input: {output_name} is both read and written"
    shape = Shape(*c.shape, k=a.shape[1])
    if not covers_once(boxes, shape):
        return f"its loops do not take each term of a {shape} product exactly once, as in a triangle"
    lines = c.as_row_major()
    line_stride, element_stride = lines.strides
    if line_stride < element_stride * lines.shape[1]:
        return f"the rows of its output {output_name} overlap each other"
    return None


def _summed_counters(pieces: Sequence[_Piece], lattice: _Lattice) -> frozenset[int]:
    """Return the counters that move along k."""
    counters = set()
    for piece in pieces:
        counters |= {counter for counter, move in lattice.moves_of(piece).items() if move.step[_K]}
    return frozenset(counters)


def _difference(a: Vector, b: Vector) -> Vector:
    return tuple(x - y for x, y in zip(a, b))


def _determinant(u: Vector, v: Vector, w: Vector) -> int:
    return (
        u[0] * (v[1] * w[2] - v[2] * w[1])
        + u[1] * (v[2] * w[0] - v[0] * w[2])
        + u[2] * (v[0] * w[1] - v[1] * w[0])
    )
