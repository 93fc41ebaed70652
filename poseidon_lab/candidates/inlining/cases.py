"""Divides the records of a root into its commonest cases, and measures how many digits each loses."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from poseidon_lab.candidates.algebra.problem import Columns, take
from poseidon_lab.candidates.inlining.change import Arm
from poseidon_lab.candidates.inlining.roots import Root
from poseidon_lab.candidates.inlining.structure import Structure
from poseidon_lab.candidates.inlining.terms import Term, Variables, all_of, is_discrete
from poseidon_lab.candidates.inlining.unfolding import Unfolded, unfold
from poseidon_lab.ir.expr import Expr, size, variables
from poseidon_lab.ir.types import Array
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate

# So many paths are tried for a root. A case with fewer records than this says too little to search it on.
_MAX_PATHS = 8
_FEWEST_RECORDS = 8
# The search takes seconds for an expression of this many operations or variables, and seldom cures a larger one.
_MAX_OPERATIONS = 128
_MAX_VARIABLES = 16


@dataclass(frozen=True, eq=False)
class Case:
    """A root on one path, with those of its records whose inputs and exact value are finite."""

    root: Root
    term: Term
    conditions: tuple[Expr, ...]
    variables: Variables
    rows: Array
    columns: Columns
    exact: Array

    def bits(self, known: Mapping[Expr, Array] | None = None) -> Array:
        """Return the error as written in each record, or what it would be with the `known` subexpressions."""
        values = evaluate(self.term.written, self.columns, self.root.value.type, dict(known or {}))
        return metrics.bits(values, self.exact)

    def arm(self, expr: Expr, guard: Expr | None) -> Arm:
        """Return the arm that computes the root by a typed expression, where this case and the guard hold."""
        path = all_of(test for test in self.term.tests if is_discrete(test))
        clamps = all_of(test for test in self.term.tests if not is_discrete(test))
        exprs = [each for each in (expr, path, clamps, guard) if each]
        return Arm(self.root, expr, path, clamps, guard, self.variables.needed_by(exprs))


def cases_of(structure: Structure, names: Variables, root: Root) -> Iterator[Case]:
    """Yield the root's cases that have enough records. No two of them hold at once."""
    is_left = np.ones(names.records.count, bool)
    for _ in range(_MAX_PATHS):
        if is_left.sum() < _FEWEST_RECORDS:
            return
        row = int(is_left.argmax())
        unfolded = _small_enough(structure, names, root, row)
        if unfolded is None:
            return
        holds = np.all([is_left, *map(names.values, unfolded.term.tests)], axis=0)
        is_left &= ~holds
        is_left[row] = False
        if case := _case(unfolded, names, root, np.flatnonzero(holds)):
            yield case


def _small_enough(structure: Structure, names: Variables, root: Root, row: int) -> Unfolded | None:
    """Return the root on a record's path, with short loops unrolled unless that makes it too large to search."""
    for unroll in (True, False) if structure.loops else (False,):
        unfolded = unfold(structure, names, root, row, unroll=unroll)
        if unfolded is None:
            return None
        real = unfolded.term.real
        if size(real) <= _MAX_OPERATIONS and len(variables(real)) <= _MAX_VARIABLES:
            return unfolded
    return None


def _case(unfolded: Unfolded, names: Variables, root: Root, rows: Array) -> Case | None:
    term = unfolded.term
    columns = names.columns(term.real, term.written)
    if len(rows) < _FEWEST_RECORDS or not term.real.args or not variables(term.real):
        return None
    rows = rows[np.all([np.isfinite(column[rows]) for column in columns.values()], axis=0)]
    if len(rows) < _FEWEST_RECORDS:
        return None
    exact = exact_values(term.real, take(columns, rows), root.value.type)
    is_valid = np.isfinite(exact)
    if is_valid.sum() < _FEWEST_RECORDS:
        return None
    rows = rows[is_valid]
    return Case(root, term, unfolded.conditions, names, rows, take(columns, rows), exact[is_valid])
