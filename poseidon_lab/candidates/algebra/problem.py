"""The input and output of the rewrite search, `Problem` and `Outcome`, and helpers for sets of points."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.raising import conjunction
from poseidon_lab.ir.types import Array, Type
from poseidon_lab.targets.arrays import evaluate
from poseidon_lab.targets.costs import CostModel

# A set of points: for each variable an array, whose rows are the points.
Columns: TypeAlias = Mapping[str, Array]
# The least and the greatest value of each variable.
Box: TypeAlias = Mapping[str, tuple[float, float]]

# These are the two reasons why a search may be incomplete. Each ends "The search stopped because".
INTERRUPTED = "it was interrupted"
OUT_OF_TIME = "the time budget ran out"


def take(columns: Columns, rows: Array | slice) -> dict[str, Array]:
    """Return the points that `rows` selects, which may be indices, a mask or a slice."""
    return {name: column[rows] for name, column in columns.items()}


def join(*parts: Columns) -> dict[str, Array]:
    """Return the points of all the parts, one part after the other."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def length(columns: Columns) -> int:
    """Return the number of points."""
    return len(next(iter(columns.values())))


def all_hold(tests: Iterable[Expr], columns: Columns, known: dict[Expr, Array] | None = None) -> Array:
    """Return a mask of the points that pass every test. `known` caches the values of subexpressions."""
    test = conjunction(list(tests))
    if test is None:
        return np.ones(length(columns), bool)
    return evaluate(test, columns, Type.F64, known)


def _type_of(column: Array) -> Type:
    return next(type_ for type_ in Type if type_.dtype == column.dtype)


@dataclass(frozen=True, eq=False)
class Problem:
    """One real expression with at least one variable, and the operands that it really saw."""

    expr: Expr
    # The same expression with the formats in which the kernel computes it.
    written: Expr
    # The format of the result.
    type: Type
    # The sampled points, and the exact value at each, which is always finite.
    columns: Columns
    exact: Array
    box: Box
    costs: CostModel
    # Wherever the expression runs, the tests of the enclosing branches hold (`path`), and so do the
    # kernel's precondition and the user's `where=` predicate.
    path: Expr | None = None
    precondition: Expr | None = None
    where: Callable[[Columns], Array] | None = None
    # The operators that no rewrite may use.
    exclude: frozenset[str] = frozenset()

    @cached_property
    def input_types(self) -> dict[str, Type]:
        return {name: _type_of(column) for name, column in self.columns.items()}

    def as_written(self, columns: Columns) -> Array:
        """Return what the kernel as written computes at these points."""
        return evaluate(self.written, columns, self.type)

    def reaches(self, columns: Columns) -> Array:
        """Return a mask of the points at which the enclosing branches lead to the expression."""
        if self.path is None:
            return np.ones(length(columns), bool)
        return evaluate(self.path, columns, self.type)

    def admits(self, columns: Columns) -> Array:
        """Return a mask of the points that lie in the user's domain, and at which the expression runs."""
        admitted = self.reaches(columns)
        for name, (lo, hi) in self.box.items():
            admitted = admitted & (columns[name] >= lo) & (columns[name] <= hi)
        if self.precondition:
            admitted &= evaluate(self.precondition, columns, Type.F64)
        if self.where and admitted.any():
            admitted[admitted] = self.where(take(columns, admitted))
        return admitted

    def excludes(self, expr: Expr) -> bool:
        """Return whether `expr` uses an operator that the user has excluded."""
        return bool(self.exclude) and any(node.op in self.exclude for node in walk(expr))


class Step(NamedTuple):
    """One step of a derivation: the expression that it gives, and how, in words."""

    expr: Expr
    how: str


@dataclass(frozen=True)
class Rewrite:
    """Another way to compute a problem's expression, with the steps that led to it in words."""

    expr: Expr
    steps: tuple[str, ...] = ()
    # It holds a truncated series, and so is not the same real function.
    approximate: bool = False
    # It relies on how operations round, so a compiler that reassociates would undo it.
    compensated: bool = False
    # It is rescaled, compensated or branching. Algebra would undo that, so no generator starts from it.
    no_further_rewrites: bool = False
    # It branches between several rewrites, so that a series in it is used only where it was found to hold.
    branches: bool = False
    # The condition under which it holds, or None if it holds everywhere.
    guard: Expr | None = None
    # The guard admits more than the inputs' ranges, and the rewrite has the right sign wherever it was tried.
    beyond_inputs: bool = False

    @property
    def is_bare_series(self) -> bool:
        """Whether it holds a truncated series that no branch keeps to the points where it is accurate."""
        return self.approximate and not self.branches

    def then(
        self,
        expr: Expr,
        *steps: str,
        approximate: bool = False,
        compensated: bool = False,
        no_further_rewrites: bool = False,
    ) -> "Rewrite":
        """Return a new rewrite with the expression `expr`, and with `steps` added to this rewrite's derivation.

        Each flag is set in the result if it is passed as True, or is set in this rewrite.
        """
        return replace(
            self,
            expr=expr,
            steps=(*self.steps, *steps),
            approximate=self.approximate or approximate,
            compensated=self.compensated or compensated,
            no_further_rewrites=self.no_further_rewrites or no_further_rewrites,
        )


@dataclass(frozen=True)
class Outcome:
    """The result of one search."""

    # The rewrites by the format that they compute in, cheapest first.
    rewrites: Mapping[Type, tuple[Rewrite, ...]]
    # Why the search stopped, in words that end the sentence "The search stopped because".
    stopped: str
    # This is False after a time-out or an interrupt.
    complete: bool = True
    # The text of each finalist that was refused, with the reason.
    dropped: tuple[tuple[str, str], ...] = ()

    @property
    def was_interrupted(self) -> bool:
        return self.stopped == INTERRUPTED
