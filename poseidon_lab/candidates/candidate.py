"""A candidate is a change with what a user reads about it, and belongs to a unit of alternatives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from poseidon_lab.candidates.change import Change, Edit, Stage
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.values import Location

# Why a candidate of one of the lab's own units, L<i>, cannot be exported.
NO_SUCH_UNIT = "upstream has no such unit"
# The kind of a remark that says that a search or the scoring ended early.
INCOMPLETE = "incomplete search"
# The kind of a remark that says where a figure is not exactly Poseidon's.
DIFFERS_UPSTREAM = "differs upstream"
# The kind of a remark that says that the scores rest on too few points.
THIN_EVIDENCE = "evidence"
# The kind of the remark that each matrix product of a kernel gets, whether or not it has candidates.
FOUND_PRODUCT = "product"


@dataclass(frozen=True, eq=False)
class Candidate:
    # R<i>, PT<i>, M<i> or L<i>. A choice takes at most one candidate of each unit.
    unit: str
    # The word in the `kind` column of `study.candidates`, such as "algebraic".
    kind: str
    name: str
    change: Change
    location: Location | None
    # Its item in -poseidon-apply-rewrites, or else why it has none.
    item: str | None = None
    why_not_exportable: str = ""
    # The range outside which it must not be used, as text.
    holds_on: str = ""
    # The steps that lead to it from the code as written.
    derivation: tuple[str, ...] = ()
    # If it is one of `unguarded_copies`, these are the rows of the choice that was copied.
    copied_rows: tuple[int, ...] = ()

    @property
    def edit(self) -> Edit | None:
        return self.change.edit

    @property
    def replacement(self) -> Replacement | None:
        """The new expression, if the change gives one to an output of a subgraph."""
        return self.edit.replacement if self.edit else None

    @property
    def retyping(self) -> Edit | None:
        """The edit, if all that it does is give new formats to the operations of a subgraph."""
        return None if self.replacement else self.edit

    @property
    def is_sweep(self) -> bool:
        """Whether it is one of Poseidon's precision sweeps."""
        return self.kind == "precision"

    @property
    def is_algebraic(self) -> bool:
        """Whether it is a rewrite that a search found, and so computes the same real function."""
        return self.kind in ("algebraic", "reduction")

    @property
    def is_typed(self) -> bool:
        """Whether it is a rewrite that the user gave, to `add_rewrite` or in what `apply` read."""
        return self.kind == "user"


# Candidates that are applied together. The empty tuple is the baseline.
Picks: TypeAlias = tuple[Candidate, ...]


@dataclass(frozen=True)
class Remark:
    """Something that the lab skipped or refused, or why a search ended."""

    unit: str
    kind: str
    message: str
    location: Location | None = None
    # For a matrix that loses its shape: how many shuffles that costs.
    shuffles: int | None = None


def ordinal_of(candidate: Candidate) -> int:
    """Return the number after the underscore in an exportable candidate's item, such as 3 for R0_3."""
    assert candidate.item
    return int(candidate.item.partition("_")[2])


def conflict(a: Candidate, b: Candidate) -> str | None:
    """Return why the two cannot be picked together, or None if they can."""
    if a.unit == b.unit:
        return f"both belong to {a.unit}"
    if overlap := a.change.region.overlap(b.change.region):
        return f"{a.unit} and {b.unit} {overlap}"
    return None


def fits_with(candidate: Candidate, picks: Picks) -> bool:
    """Whether the candidate conflicts with none of the picks."""
    return not any(conflict(candidate, pick) for pick in picks)


def may_be_a_cure(candidate: Candidate) -> bool:
    """Whether it can be meant to gain accuracy in the kernel's own code: it narrows nothing, and calls nothing."""
    change = candidate.change
    if change.edit:
        return not change.edit.narrows
    return change.stage in (Stage.LOOPS, Stage.BODY) and change.error_floor is None


def unguarded_copies(picks: Picks, rows: tuple[int, ...]) -> Picks:
    """Return copies of a choice's picks, which has these rows. Together they get no guards round the whole kernel.

    A rewrite keeps the test of its own range. In any other company the copies are guarded like other candidates, since
    what was shown of the choice says nothing of a part of it.
    """
    return tuple(replace(pick, copied_rows=rows) for pick in picks)


def are_unguarded_copies(picks: Sequence[Candidate]) -> bool:
    """Whether the picks are all the `unguarded_copies` of one choice, and nothing else."""
    copied = {pick.copied_rows for pick in picks}
    return len(copied) == 1 and len(copied.pop()) == len(picks)


def split_remarks(results: list[Candidate | Remark]) -> tuple[list[Candidate], list[Remark]]:
    candidates = [result for result in results if isinstance(result, Candidate)]
    remarks = [result for result in results if isinstance(result, Remark)]
    return candidates, remarks
