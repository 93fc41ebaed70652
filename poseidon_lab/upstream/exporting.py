"""Turns rows of a study into what Poseidon reads, for `choice.apply_rewrites` and `choice.export`.

The string is the value of -poseidon-apply-rewrites, and a compile is one run of clang with Poseidon. The package's
docstring defines the other terms.
"""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.errors import LabError, warn
from poseidon_lab.files import user_path
from poseidon_lab.solve.evaluation import Evaluation
from poseidon_lab.solve.findings import Rows
from poseidon_lab.upstream.dialects import G1, Dialect
from poseidon_lab.upstream.evidence import evidence_of_numbering
from poseidon_lab.upstream.export import Export, ExportWriter
from poseidon_lab.upstream.export_warnings import ExportWarnings
from poseidon_lab.upstream.manifest import MANIFEST, manifest_of
from poseidon_lab.upstream.numbering import Numbering

# These are added to an error and to a relative cost of 0, so that each has a logarithm. The first is a tenth of
# binary64's rounding error, and the second is a cost too small to tell from none.
_NEGLIGIBLE_ERROR = 1e-17
_NEGLIGIBLE_COST = 1e-3


@dataclass(frozen=True)
class Exporter:
    """Turns the rows of one study into a string or a folder for Poseidon."""

    numbering: Numbering
    evaluation: Evaluation

    def string(self, rows: Rows, dialect: Dialect) -> str:
        """Return the string that selects these rows, and warn of whatever else Poseidon needs to apply them.

        This raises if the dialect has no item for one of the rows.
        """
        self._refuse_unexportable(rows, lost={})
        compile_ = self.numbering.compile(dialect)
        # A candidate that the compile lacks can still be written by an ordinal, which the lab can read back. The
        # generations that name sites are given names instead, and such a candidate has no name in the compile.
        if dialect.names_sites:
            self._refuse_unexportable(rows, compile_.lost)
        _warn(ExportWarnings(self.numbering, self.evaluation, dialect, rows).for_string())
        return compile_.string(rows, dialect)

    def export(
        self, rows: Rows, folder: Path, dialect: Dialect, explain: str | PathLike[str] | None
    ) -> Export:
        """Write all that a compile needs to apply these rows, and warn of how its code will differ from the lab's.

        `explain` is the report of a real compile, against which the numbering is checked. This raises if the dialect,
        the folder, the kernel or one of the rows rules an export out.
        """
        folder = user_path(folder).resolve()
        if dialect is G1:
            raise LabError(
                "An export is for G2 or later. For G1, save the profile and the cost model with dialect='G1'."
            )
        if folder.is_dir() and any(folder.iterdir()) and not (folder / MANIFEST).exists():
            raise LabError(
                f"{folder} holds other files, which an export could overwrite. Name a new or empty folder."
            )
        kernel = self.numbering.kernel
        compile_ = self.numbering.compile(dialect)
        self._refuse_unexportable(rows, compile_.lost)
        if not compile_.source and not compile_.printed:
            raise LabError(
                f"{kernel.name} cannot be printed as C that Poseidon could optimize: {compile_.why_unprinted}."
            )
        evidence = evidence_of_numbering(compile_, rows, explain)
        manifest = manifest_of(kernel, self.numbering.findings, compile_, dialect, evidence)
        written = ExportWriter(folder, compile_, dialect, self.numbering.options).write(rows, manifest)
        _warn(ExportWarnings(self.numbering, self.evaluation, dialect, rows).for_folder())
        return written

    def _refuse_unexportable(self, rows: Rows, lost: Mapping[int, str]) -> None:
        """Raise if one of the rows has no item or is in `lost`, and suggest a choice that can be exported.

        `lost` maps each row that Poseidon would not offer to the reason.
        """
        findings = self.numbering.findings
        reasons = dict(lost)
        for row, candidate in enumerate(findings.candidates):
            if not candidate.item:
                reasons[row] = candidate.why_not_exportable
        for row in rows:
            if row in reasons:
                advice = self._suggest_nearest(findings.picks(rows), unexportable=reasons)
                raise LabError(f"{findings.candidates[row].unit} cannot be exported: {reasons[row]}.{advice}")

    def _suggest_nearest(self, picks: Picks, unexportable: Container[int]) -> str:
        """Return advice that names the choice nearest to `picks` with no `unexportable` row, or "" if there is none."""
        findings = self.numbering.findings
        alternatives = [
            other
            for other in findings.considered
            if not any(row in unexportable for row in findings.rows(other))
        ]
        if not alternatives:
            return ""
        position = self._position(picks)
        nearest = min(alternatives, key=lambda other: math.dist(self._position(other), position))
        cost = self.evaluation.cost(nearest)
        error = self.evaluation.judged_error(nearest)
        return (
            f" The nearest choice that Poseidon can express is study.apply({list(findings.rows(nearest))}), "
            f"{findings.label(nearest)}, with cost {cost:.2f} and error {error:.2g}. "
            "Pick with exportable=True to see only such choices."
        )

    def _position(self, picks: Picks) -> tuple[float, float]:
        """Return a choice's coordinates in a plane where ten times the error is as far away as twice the cost."""
        error = self.evaluation.judged_error(picks)
        cost = self.evaluation.cost(picks)
        return math.log10(error + _NEGLIGIBLE_ERROR), math.log2(cost + _NEGLIGIBLE_COST)


def _warn(sentences: Sequence[str]) -> None:
    """Issue the sentences as one warning, if there are any."""
    if sentences:
        # The warning points at the user's line, past this function, the exporter's method and the choice's method.
        warn(" ".join(sentences), stacklevel=4)
