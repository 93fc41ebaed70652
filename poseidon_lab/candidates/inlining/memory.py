"""The arrays that a function writes, during symbolic execution. An index is an expression of integers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from poseidon_lab.candidates.inlining.terms import Term
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.values import Operand


@dataclass(frozen=True)
class _Contents:
    # An element that is None has been written with something unknown.
    elements: Mapping[Expr, Term | None] = field(default_factory=dict)
    # What any other element with a constant index holds, if that is known.
    rest: Term | None = None
    # The contents are these wherever the tests hold.
    tests: frozenset[Expr] = frozenset()
    # If a long loop has filled the array and nothing was stored since, this gives the element at an index.
    filled: Callable[[Term], Term | None] | None = None


@dataclass
class Memory:
    """What is known of each array. Only arrays that the function allocates or makes are ever entered."""

    arrays: dict[Operand, _Contents] = field(default_factory=dict)

    def allocate(self, array: Operand, fill: Term | None) -> None:
        self.arrays[array] = _Contents(rest=fill)

    def fill(self, array: Operand, element: Callable[[Term], Term | None]) -> None:
        if array in self.arrays:
            self.arrays[array] = _Contents(tests=self.arrays[array].tests, filled=element)

    def forget(self, arrays: Iterable[Operand]) -> None:
        for array in self.arrays.keys() & arrays:
            # The tests stay, since a later store may lie in a branch that was taken before.
            self.arrays[array] = _Contents(tests=self.arrays[array].tests)

    def depend(self, arrays: Iterable[Operand], tests: frozenset[Expr]) -> None:
        """Note that the arrays would hold something else where one of the tests fails."""
        for array in self.arrays.keys() & arrays:
            self.arrays[array] = replace(self.arrays[array], tests=self.arrays[array].tests | tests)

    def store(self, array: Operand, index: Term | None, stored: Term | None) -> None:
        if array not in self.arrays:
            return
        if index is None:
            self.forget([array])
            return
        old = self.arrays[array]
        # Two indices are known to differ only if both are constants.
        if index.real.op == "num":
            kept = replace(old, elements={key: term for key, term in old.elements.items() if key.op == "num"})
        else:
            kept = _Contents(tests=old.tests)
        self.arrays[array] = _Contents(
            {**kept.elements, index.real: stored}, kept.rest, kept.tests | index.tests
        )

    def load(self, array: Operand, index: Term) -> Term | None:
        contents = self.arrays.get(array, _Contents())
        if contents.filled:
            term = contents.filled(index)
        else:
            term = contents.elements.get(index.real, contents.rest if index.real.op == "num" else None)
        return term.across(contents.tests | index.tests) if term else None
