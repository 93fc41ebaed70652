"""Gives a study's candidates the items that will select them in a Poseidon compile of its kernel.

Every string is written and read through this one numbering, so a string that is pasted back means the same pick.

A compile is one run of clang with Poseidon. It offers those of a study's candidates that Poseidon will have too, and
the rest are lost. The package's docstring defines the other terms.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from poseidon_lab.candidates.candidate import Candidate, Picks, ordinal_of
from poseidon_lab.candidates.coverage import never_run
from poseidon_lab.candidates.partition import partition_of
from poseidon_lab.errors import LabError
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.options import Options
from poseidon_lab.solve.findings import Findings
from poseidon_lab.targets.points import Points
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.dialects import G2, G3, Dialect
from poseidon_lab.upstream.marked import marked_compile
from poseidon_lab.upstream.matching import CandidateMatcher
from poseidon_lab.upstream.ordinals import numbered, numbered_across_units, with_unused_items
from poseidon_lab.upstream.source_files import with_source_file
from poseidon_lab.upstream.ties import without_ties

# A cache of predicted compiles. Its key says whether the dialect names sites, and which candidates the study had.
Compiles: TypeAlias = dict[tuple[bool, tuple[Candidate, ...]], Compile]


@dataclass(frozen=True, eq=False)
class Numbering:
    """The parts of a study that decide how Poseidon will number its candidates."""

    kernel: Kernel
    options: Options
    findings: Findings
    # The scoring points, on which printed C is matched with the kernel. A study of a profile alone has none.
    points: Points | None
    # This cache outlives the object, since a prediction may run clang.
    compiles: Compiles

    def compile(self, dialect: Dialect) -> Compile:
        """Return the prediction of a compile by this generation of Poseidon, which is cached in `compiles`."""
        key = dialect.names_sites, self.findings.candidates
        if key not in self.compiles:
            # The generations that name sites are also those that leave out operations that never ran.
            self.compiles[key] = self._predict_compile(keep_never_run=not dialect.names_sites)
        return self.compiles[key]

    def exportable(self, choices: Sequence[Picks]) -> list[Picks]:
        """Return the choices in which each pick would be offered by at least one generation of Poseidon."""
        lost = set(self.compile(G2).lost)
        # A prediction may run clang, so G3's is made only if G2 loses a row. G4 offers the same rows as G3.
        if lost:
            lost &= set(self.compile(G3).lost)
        with_items = [picks for picks in choices if all(pick.item for pick in picks)]
        return [picks for picks in with_items if lost.isdisjoint(self.findings.rows(picks))]

    def _predict_compile(self, *, keep_never_run: bool) -> Compile:
        """Return a new prediction: the function that Poseidon will get, its subgraphs, and each candidate's item.

        `keep_never_run` says whether operations that never ran stay in their subgraphs.
        """
        findings = self.findings
        exportable = {row: candidate for row, candidate in enumerate(findings.candidates) if candidate.item}
        as_studied = Compile(
            function=self.kernel.canonical,
            profile=without_ties(findings.profile, findings.partition.subgraphs),
            costs=findings.costs,
            subgraphs=findings.partition.subgraphs,
        )
        if self.kernel.imported:
            compile_ = with_source_file(as_studied, self.kernel.imported)
        else:
            try:
                compile_ = marked_compile(self.kernel, findings.costs, as_studied.profile, self.points)
            except LabError as error:
                # Poseidon cannot be given this kernel, so every candidate is lost.
                lost = dict.fromkeys(exportable, str(error))
                return replace(as_studied, candidates=exportable, lost=lost, why_unprinted=str(error))
        partition = partition_of(
            compile_.function, compile_.profile, self.options, keep_never_run=keep_never_run
        )
        profile = without_ties(compile_.profile, partition.subgraphs)
        compile_ = replace(compile_, subgraphs=partition.subgraphs, profile=profile)

        offered, lost = self._offered_and_lost(compile_, exportable)
        offered |= numbered_across_units(replace(compile_, candidates=offered))
        not_offered = with_unused_items({row: exportable[row] for row in lost}, offered.values())
        return replace(compile_, candidates=offered | not_offered, lost=lost)

    def _offered_and_lost(
        self, compile_: Compile, exportable: Mapping[int, Candidate]
    ) -> tuple[dict[int, Candidate], dict[int, str]]:
        """Return the compile's candidate for each row that it offers, and the reason why each other row is lost."""
        matcher = CandidateMatcher(
            compile_, self.options, never_run(self.kernel.canonical, self.findings.profile)
        )
        matches = {}
        lost = {}
        for row in sorted(exportable, key=lambda row: ordinal_of(exportable[row])):
            try:
                matches[row] = matcher.match(exportable[row])
            except LabError as error:
                lost[row] = str(error)
        offered = {}
        for row, candidate in zip(matches, numbered(matches.values(), compile_.profile)):
            if candidate.item:
                offered[row] = candidate
            else:
                lost[row] = candidate.why_not_exportable
        return offered, lost
