"""What the lab has found out about one kernel on one set of inputs, as one immutable value."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from poseidon_lab.candidates.candidate import INCOMPLETE, Candidate, Picks, Remark, unguarded_copies
from poseidon_lab.candidates.partition import Partition
from poseidon_lab.candidates.sites import Site
from poseidon_lab.ir.types import Type
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.targets.costs import CostModel

# Positions in the table of candidates, ascending.
Rows: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Findings:
    profile: Profile
    costs: CostModel
    partition: Partition
    # The unit of each site's rewrites, by the format that they compute in.
    site_units: Mapping[Site, Mapping[Type, str]]
    # A candidate's position here is its row. Candidates are only ever appended.
    candidates: tuple[Candidate, ...]
    remarks: tuple[Remark, ...]
    # The sets of picks that have been tried, which the frontier and `pick` choose among. Each is in row order.
    considered: tuple[Picks, ...] = ((),)
    # The rows of typed rewrites that were removed. They stay among the candidates, so that no row, no ordinal and
    # no earlier choice changes its meaning.
    removed: frozenset[int] = frozenset()
    # False in a study from before format 3, whose frontier was found with costs that left the guards out.
    prices_guards: bool = True
    # False in a study that was saved with useless choices on its frontier, whose points keep their numbers.
    omits_useless: bool = True
    # False in a study from before format 6, whose choices were scored with the library in the place of the routines.
    has_routines: bool = True
    # The items that a study of format 1 handed out for several rewrites.
    ambiguous_items: tuple[str, ...] = ()

    @cached_property
    def row_of(self) -> dict[Candidate, int]:
        return {candidate: row for row, candidate in enumerate(self.candidates)}

    def picks(self, rows: Iterable[int]) -> Picks:
        return tuple(self.candidates[row] for row in rows)

    def rows(self, picks: Iterable[Candidate]) -> Rows:
        return tuple(sorted(self.row_of[pick] for pick in picks))

    def offers(self, row: int) -> bool:
        """Whether `study.candidates` has this row."""
        return 0 <= row < len(self.candidates) and row not in self.removed

    @property
    def offered_rows(self) -> Rows:
        return tuple(row for row in range(len(self.candidates)) if row not in self.removed)

    @property
    def combinable(self) -> Picks:
        """The candidates that new choices are made of. Unguarded copies belong to one choice, and are left out."""
        return tuple(candidate for candidate in self.picks(self.offered_rows) if not candidate.copied_rows)

    @property
    def is_incomplete(self) -> bool:
        """Whether a time budget or an interrupt cut any stage short."""
        return any(remark.kind == INCOMPLETE for remark in self.remarks)

    def label(self, picks: Picks) -> str:
        """Return the short name of a choice, such as "R0 row 3 + PT1 row 12"."""
        return " + ".join(f"{pick.unit} row {self.row_of[pick]}" for pick in picks) or "baseline"

    def with_remarks(self, *remarks: Remark) -> "Findings":
        return replace(self, remarks=(*self.remarks, *remarks))

    def with_unguarded_copies(self, picks: Picks) -> tuple["Findings", Picks]:
        """Return findings that have the `unguarded_copies` of the picks among their candidates, and those copies."""
        rows = self.rows(picks)
        if known := tuple(candidate for candidate in self.candidates if candidate.copied_rows == rows):
            return replace(self, removed=self.removed - set(self.rows(known))), known
        copies = unguarded_copies(picks, rows)
        return replace(self, candidates=(*self.candidates, *copies)), copies

    def with_restored_row(self, row: int) -> "Findings":
        return replace(self, removed=self.removed - {row})

    def without_row(self, row: int) -> "Findings":
        """Remove a candidate, the choices that pick it, and the remarks about those."""
        candidate = self.candidates[row]
        label = self.label((candidate,))
        return replace(
            self,
            removed=self.removed | {row},
            considered=tuple(picks for picks in self.considered if candidate not in picks),
            remarks=tuple(remark for remark in self.remarks if f"{label} " not in remark.message),
        )
