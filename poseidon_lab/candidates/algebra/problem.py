"""What the search is asked, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import Array, Type
from poseidon_lab.targets.arrays import evaluate
from poseidon_lab.targets.costs import CostModel

Columns: TypeAlias = Mapping[str, Array]
Box: TypeAlias = Mapping[str, tuple[float, float]]


def take(columns: Columns, rows: Array | slice) -> dict[str, Array]:
    return {name: column[rows] for name, column in columns.items()}


def join(*parts: Columns) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def length(columns: Columns) -> int:
    return len(next(iter(columns.values())))


@dataclass(frozen=True, eq=False)
class Problem:
    """One real expression with at least one variable, and the operands that it really saw."""

    expr: Expr
    # The same, as the kernel computes it.
    written: Expr
    type: Type
    columns: Columns
    # Finite at every row.
    exact: Array
    box: Box
    costs: CostModel
    # What else holds wherever the expression runs: enclosing branches, and the kernel's precondition.
    path: Expr | None = None
    precondition: Expr | None = None
    where: Callable[[Columns], Array] | None = None
    exclude: frozenset[str] = frozenset()

    @cached_property
    def input_types(self) -> dict[str, Type]:
        return {
            name: next(t for t in Type if t.dtype == column.dtype) for name, column in self.columns.items()
        }

    def as_written(self, columns: Columns) -> Array:
        return evaluate(self.written, columns, self.type)

    def reaches(self, columns: Columns) -> Array:
        return evaluate(self.path, columns, self.type) if self.path else np.ones(length(columns), bool)

    def admits(self, columns: Columns) -> Array:
        """Which rows the expression may meet in the user's domain."""
        admitted = self.reaches(columns)
        for name, (lo, hi) in self.box.items():
            admitted = admitted & (columns[name] >= lo) & (columns[name] <= hi)
        if self.precondition:
            admitted &= evaluate(self.precondition, columns, Type.F64)
        if self.where and admitted.any():
            admitted[admitted] = self.where(take(columns, admitted))
        return admitted


@dataclass(frozen=True)
class Rewrite:
    expr: Expr
    steps: tuple[str, ...] = ()
    # A series cut short, and so not the same real function.
    approximate: bool = False
    # It relies on how operations round, so a compiler that reassociates would undo it.
    compensated: bool = False
    # Rescaled, compensated or branching: past the reach of algebra.
    finished: bool = False
    # It has regimes, so that a series in it is used only where it was found to hold.
    branches: bool = False
    # Where it holds, if not everywhere.
    guard: Expr | None = None

    @property
    def is_bare_series(self) -> bool:
        return self.approximate and not self.branches

    def then(self, expr: Expr, *steps: str, **marks: bool) -> "Rewrite":
        return replace(self, expr=expr, steps=(*self.steps, *steps), **marks)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Outcome:
    # By the format that they compute in, cheapest first.
    rewrites: Mapping[Type, tuple[Rewrite, ...]]
    stopped: str
    # False after a time-out or an interrupt.
    complete: bool = True
    # Each finalist that was refused, and why.
    dropped: tuple[tuple[str, str], ...] = field(default=())
