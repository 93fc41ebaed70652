"""Emits one loop that computes several reductions over the same range, by one scheme of summation.

A vectorised scheme keeps many partial results, called lanes, in local arrays, and gives each element to the next lane.
The order of the operations is then written out in the IR, and a compiler can use vectors without changing a bit. See
Higham, "Accuracy and Stability of Numerical Algorithms", 2002, chapter 4.
"""

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from poseidon_lab.ir.accumulators import TWO_SUM
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Const, Operand, Value, integer

# So many lanes hide the latency of an addition and the cost of entering the inner loop, and fit in the nearest cache.
LANES = 128
# A pairwise sum adds this many elements to each lane, one after another. More would be quicker and less accurate.
_ROWS_PER_BLOCK = 16
_STEPS = {"sum": "add", "product": "mul", "maximum": "fmax"}


class Scheme(enum.Enum):
    SEQUENTIAL = "sequential"
    COMPENSATED = "compensated"
    BLOCKED = "blocked"
    PAIRWISE = "pairwise"
    BLOCKED_COMPENSATED = "blocked and compensated"

    @property
    def compensates(self) -> bool:
        return self in (Scheme.COMPENSATED, Scheme.BLOCKED_COMPENSATED)

    @property
    def has_lanes(self) -> bool:
        return self not in (Scheme.SEQUENTIAL, Scheme.COMPENSATED)

    def without_lanes(self) -> "Scheme":
        return Scheme.COMPENSATED if self.compensates else Scheme.SEQUENTIAL


class Partial(NamedTuple):
    """A number, with what it has lost to rounding if that is kept."""

    value: Operand
    lost: Operand | None = None


# Given an index, this emits the code for that element, and returns for each reduction what the element contributes.
Element: TypeAlias = Callable[[Operand], list[list[Partial]]]
# For each reduction, these are the arrays for the words of its partial results.
_Arrays: TypeAlias = list[list[Value]]


class Summation:
    """Emits the loop for reductions whose kinds are `ops`, such as ["sum", "maximum"]."""

    def __init__(self, builder: Builder, scheme: Scheme, type_: Type, ops: Sequence[str]) -> None:
        self._builder = builder
        self._scheme = scheme
        self._type = type_
        self._ops = ops
        # These are the blocks of the loop over the lanes, which a compiler can vectorise.
        self.lane_blocks: list[int] = []

    def emit(self, count: Operand, element: Element) -> list[Partial]:
        if self._scheme is Scheme.PAIRWISE:
            return self._in_blocks(count, element)
        if self._scheme.has_lanes:
            return self._in_lanes(integer(0), count, element)
        return self._in_order(count, element)

    def _in_order(self, count: Operand, element: Element) -> list[Partial]:
        builder = self._builder
        builder.tick(count)
        before = builder.current
        header = builder.enter_new_block()
        index = builder.phi({before: integer(0)})
        builder.name(index, "i")
        partials = [
            Partial(*(builder.phi({before: word}) for word in _words(start))) for start in self._starts()
        ]
        for op, partial in zip(self._ops, partials):
            for word, name in zip(_words(partial), _names(op)):
                builder.name(word, name)
        body, after = builder.branch(builder.operation("lt", index, count))
        builder.current = body
        for old, new in zip(partials, self._advanced(partials, element(index))):
            for phi, word in zip(_words(old), _words(new)):
                builder.extend_phi(header, phi, word)
        builder.extend_phi(header, index, builder.operation("iadd", index, integer(1)))
        builder.jump(header)
        builder.current = after
        return partials

    def _in_lanes(self, first: Operand, count: Operand, element: Element) -> list[Partial]:
        """Reduce `count` elements, from the index `first` on."""
        builder = self._builder
        lanes = self._arrays(integer(2 * LANES))
        used = self._at_least_one(self._at_most(count, LANES))
        with builder.counting(used) as lane:
            self._store(lanes, lane, self._starts())
        with builder.counting(self._groups(count, LANES)) as row:
            done = builder.operation("imul", row, integer(LANES))
            start = builder.operation("iadd", first, done)
            width = self._at_most(builder.operation("isub", count, done), LANES)
            outside = set(builder.blocks)
            with builder.counting(width) as lane:
                contributions = element(builder.operation("iadd", start, lane))
                self._store(lanes, lane, self._advanced(self._load(lanes, lane), contributions))
            self.lane_blocks += [
                label for label in builder.blocks if label not in outside | {builder.current}
            ]
        return self._by_pairs(lanes, used)

    def _in_blocks(self, count: Operand, element: Element) -> list[Partial]:
        builder = self._builder
        size = LANES * _ROWS_PER_BLOCK
        blocks = self._at_least_one(self._groups(count, size))
        results = self._arrays(builder.operation("imul", blocks, integer(2)))
        with builder.counting(blocks) as block:
            first = builder.operation("imul", block, integer(size))
            length = self._at_most(builder.operation("isub", count, first), size)
            self._store(results, block, self._in_lanes(first, length, element))
        return self._by_pairs(results, blocks)

    def _by_pairs(self, arrays: _Arrays, count: Operand) -> list[Partial]:
        """Combine the first `count` partial results in a balanced tree. The arrays must be twice that long.

        The arrays serve as a queue: each step takes two results from its front, and puts their sum at its end.
        """
        builder = self._builder
        steps = builder.operation("isub", count, integer(1))
        with builder.counting(steps) as step:
            front = builder.operation("imul", step, integer(2))
            left = self._load(arrays, front)
            right = self._load(arrays, builder.operation("iadd", front, integer(1)))
            end = builder.operation("iadd", count, step)
            self._store(arrays, end, self._advanced(left, [[partial] for partial in right]))
        return self._load(arrays, builder.operation("imul", steps, integer(2)))

    def _starts(self) -> list[Partial]:
        # The maximum of no elements is finite, so that subtracting it gives no NaN.
        neutral = {"sum": 0.0, "product": 1.0, "maximum": -self._type.format.largest}
        zero = Const(0.0, self._type)
        return [
            Partial(
                Const(neutral[op], self._type), zero if op == "sum" and self._scheme.compensates else None
            )
            for op in self._ops
        ]

    def _advanced(
        self, partials: Sequence[Partial], contributions: Sequence[Sequence[Partial]]
    ) -> list[Partial]:
        advanced = []
        for op, partial, parts in zip(self._ops, partials, contributions):
            for part in parts:
                partial = self._step(op, partial, part)
            advanced.append(partial)
        return advanced

    def _step(self, op: str, partial: Partial, part: Partial) -> Partial:
        emit = self._builder.operation
        value = emit(_STEPS[op], partial.value, part.value)
        if partial.lost is None:
            return Partial(value)
        operands = {"a": partial.value, "b": part.value, "r": value}
        error = lower(self._builder, TWO_SUM["add"], operands, self._type)
        if part.lost:
            error = emit("add", error, part.lost)
        return Partial(value, emit("add", partial.lost, error))

    def _arrays(self, length: Operand) -> _Arrays:
        arrays = []
        for op, start in zip(self._ops, self._starts()):
            arrays.append([self._builder.alloca(self._type, length, zeroed=False) for _ in _words(start)])
            for array, name in zip(arrays[-1], _names(op)):
                self._builder.name(array, f"partial_{name}")
        return arrays

    def _load(self, arrays: _Arrays, index: Operand) -> list[Partial]:
        return [
            Partial(*(self._builder.load(self._type, array, index) for array in words)) for words in arrays
        ]

    def _store(self, arrays: _Arrays, index: Operand, partials: Sequence[Partial]) -> None:
        for words, partial in zip(arrays, partials):
            for array, word in zip(words, _words(partial)):
                self._builder.store(array, index, word)

    def _groups(self, count: Operand, size: int) -> Operand:
        """Return how many groups of this size it takes to hold `count` elements."""
        return self._builder.operation(
            "idiv", self._builder.operation("iadd", count, integer(size - 1)), integer(size)
        )

    def _at_most(self, count: Operand, most: int) -> Operand:
        emit = self._builder.operation
        return emit("select", emit("lt", count, integer(most)), count, integer(most))

    def _at_least_one(self, count: Operand) -> Operand:
        emit = self._builder.operation
        return emit("select", emit("gt", count, integer(1)), count, integer(1))


def _words(partial: Partial) -> list[Operand]:
    return [partial.value, partial.lost] if partial.lost else [partial.value]


def _names(op: str) -> tuple[str, str]:
    """Return what printed source calls the two words of a reduction."""
    return {"sum": "total", "product": "product", "maximum": "largest"}[op], "lost"
