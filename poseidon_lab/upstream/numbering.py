"""Gives a study's candidates the numbers that a Poseidon compile of its kernel will give them.

Every string is written and read through this one numbering, so a pasted string means what it meant.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from poseidon_lab.candidates.change import Edit
from poseidon_lab.candidates.coverage import never_run
from poseidon_lab.candidates.numbering import format_of, rewrite_units
from poseidon_lab.candidates.partition import partition_of
from poseidon_lab.candidates.precision import sweeps_of
from poseidon_lab.candidates.rewriting import Rewriting
from poseidon_lab.candidates.units import Candidate, Picks, ordinal_of
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.llvm.clang import LANGUAGES
from poseidon_lab.frontends.llvm.contraction import with_contraction
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.expr import substitute, var, walk
from poseidon_lab.ir.function import Value
from poseidon_lab.ir.kernel import Imported, Kernel
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import EMULATED, F64
from poseidon_lab.options import Options
from poseidon_lab.solve.findings import Findings
from poseidon_lab.targets.points import Points
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.cost_files import filed_under
from poseidon_lab.upstream.dialects import ANNOTATED, G2, G3, Dialect
from poseidon_lab.upstream.drop_rules import SAMPLES, Judge, numbered
from poseidon_lab.upstream.marked import marked_compile
from poseidon_lab.upstream.pins import upstream_name
from poseidon_lab.upstream.ties import without_ties

_PATH_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "-include")


# The compiles that have been worked out, by whether the dialect names sites and by the study's candidates.
Compiles: TypeAlias = dict[tuple[bool, tuple[Candidate, ...]], Compile]


@dataclass(frozen=True, eq=False)
class Numbering:
    """A study as Poseidon would see it."""

    kernel: Kernel
    options: Options
    findings: Findings
    # The scoring points, on which printed C is matched with the kernel. None where there is only a profile.
    points: Points | None
    # A cache that outlives this object, since a compile may run clang.
    compiles: Compiles

    def compile(self, dialect: Dialect) -> Compile:
        key = dialect.names_sites, self.findings.candidates
        if key not in self.compiles:
            self.compiles[key] = _numbered_compile(self, keep_never_run=not dialect.names_sites)
        return self.compiles[key]

    def exportable(self, choices: Sequence[Picks]) -> list[Picks]:
        """Return the choices all of whose picks some generation of Poseidon would offer."""
        lost = set(self.compile(G2).lost)
        if lost:
            lost &= set(self.compile(G3).lost)
        with_items = [picks for picks in choices if all(pick.item for pick in picks)]
        return [picks for picks in with_items if lost.isdisjoint(self.findings.rows(picks))]


def with_rewrite(findings: Findings, candidate: Candidate) -> Findings:
    """Append a rewrite. Its ordinal comes after those of its unit's other rewrites, which keep theirs."""
    of_unit = [other for other in findings.candidates if other.unit == candidate.unit and other.item]
    *_, added = numbered([*sorted(of_unit, key=ordinal_of), candidate], findings.profile)
    return replace(findings, candidates=(*findings.candidates, added))


def _numbered_compile(study: Numbering, keep_never_run: bool) -> Compile:
    kernel = study.kernel
    exportable = {row: candidate for row, candidate in enumerate(study.findings.candidates) if candidate.item}
    profile = without_ties(study.findings.profile, study.findings.partition.subgraphs)
    job = Compile(
        None,
        (),
        study.findings.costs,
        kernel.canonical,
        profile,
        subgraphs=study.findings.partition.subgraphs,
    )
    if kernel.imported:
        job = _from_file(job, kernel.imported)
    else:
        try:
            job = marked_compile(kernel, study.findings.costs, profile, study.points)
        except LabError as error:
            return replace(job, candidates=exportable, lost=dict.fromkeys(exportable, str(error)))
    subgraphs = partition_of(
        job.function, job.profile, study.options, keep_never_run=keep_never_run
    ).subgraphs
    job = replace(job, subgraphs=subgraphs, profile=without_ties(job.profile, subgraphs))
    offered, lost = _offered_and_lost(study, job, exportable)
    offered |= _with_shared_answers(replace(job, candidates=offered))
    unused = _with_unused_items({row: exportable[row] for row in lost}, offered)
    return replace(job, candidates=offered | unused, lost=lost)


def _offered_and_lost(
    study: Numbering, job: Compile, exportable: Mapping[int, Candidate]
) -> tuple[dict[int, Candidate], dict[int, str]]:
    """The compile's own candidate for each row that it offers, and for each other row the reason."""
    carrier = _Carrier(study, job)
    carried = {}
    lost = {}
    for row in sorted(exportable, key=lambda row: ordinal_of(exportable[row])):
        try:
            carried[row] = carrier.carried(exportable[row])
        except LabError as error:
            lost[row] = str(error)
    offered = {}
    for row, candidate in zip(carried, numbered(carried.values(), job.profile)):
        if candidate.item:
            offered[row] = candidate
        else:
            lost[row] = candidate.why_not_exportable
    return offered, lost


def _with_shared_answers(job: Compile) -> dict[int, Candidate]:
    """Units that ask the same question get the same answer, so their rewrites are numbered as one list."""
    offered = job.offered
    groups: dict[tuple[str, str], list[int]] = {}
    for row, candidate in offered.items():
        if candidate.replacement:
            groups.setdefault(job.questions[candidate.unit], []).append(row)
    found = {}
    for rows in groups.values():
        if len({offered[row].unit for row in rows}) == 1:
            continue
        ordinals: dict[str, int] = {}
        # A typed rewrite has a later row than any that the search found, and so shifts none of them.
        for row in sorted(rows):
            candidate = offered[row]
            ordinal = ordinals.setdefault(upstream_name(candidate, job.variables), len(ordinals))
            found[row] = replace(candidate, item=f"{candidate.unit}_{ordinal}")
    return found


def _with_unused_items(
    lost: Mapping[int, Candidate], offered: Mapping[int, Candidate]
) -> dict[int, Candidate]:
    """A candidate that the compile lacks still gets an item that no other has: its own, where that is free."""
    taken = {candidate.item for candidate in offered.values()}
    found = {}
    for row, candidate in sorted(lost.items()):
        items = (f"{candidate.unit}_{ordinal}" for ordinal in itertools.count(ordinal_of(candidate)))
        found[row] = replace(candidate, item=next(item for item in items if item not in taken))
        taken.add(found[row].item)
    return found


def _from_file(job: Compile, imported: Imported) -> Compile:
    language = LANGUAGES.get(imported.file.suffix.lower())
    flags = tuple(_with_absolute_paths(imported.flags))
    if language:
        # The flags of a format-1 study do not state the mode. It was then clang's own for the language.
        flags = with_contraction(flags, "fast" if language == "cuda" else "on")
    processor = imported.processor or job.costs.header.get("native_arch", "x86-64")
    if language == "cuda" and not any("arch=" in flag for flag in flags):
        # The user named no GPU, so it is the one whose prices were given.
        if job.costs.is_gpu:
            processor = job.costs.header["native_arch"]
        flags = (*flags, f"--cuda-gpu-arch={processor}")
    costs = filed_under(job.costs, processor)
    # G2 outlines annotated GPU kernels only. On the host it knows a function by its own symbol.
    name = job.profile.name if costs.is_gpu else job.profile.name.removesuffix(ANNOTATED)
    profile = replace(job.profile, name=name)
    return replace(job, source=imported.file, compiler_flags=flags, costs=costs, profile=profile)


def _with_absolute_paths(flags: Sequence[str]) -> Iterator[str]:
    """So that the export compiles from any folder."""
    for previous, flag in itertools.pairwise(["", *flags]):
        if previous in _PATH_FLAGS and Path(flag).exists():
            yield str(Path(flag).resolve())
        elif flag.startswith("-I") and flag != "-I":
            yield f"-I{Path(flag[2:]).resolve()}"
        else:
            yield flag


class _Carrier:
    """Finds the compile's own candidate for each of the study's."""

    def __init__(self, study: Numbering, job: Compile) -> None:
        self._job = job
        self._units = rewrite_units(job.subgraphs, [], job.profile, itertools.repeat("L"))
        self._never_run = never_run(study.kernel.canonical, study.findings.profile)
        self._judges = {part: Judge(part, job.profile, SAMPLES) for part in job.subgraphs}
        self._sweeps = {part: _sweep(study, job, self._judges[part]) for part in job.subgraphs}

    def carried(self, candidate: Candidate) -> Candidate:
        """Raises if there is none."""
        if candidate.replacement:
            return self._rewrite(candidate, candidate.replacement)
        if candidate.retyping:
            return self._retyping(candidate, candidate.retyping)
        return candidate

    def _priced_part(self, candidate: Candidate, outputs: Sequence[Value]) -> Subgraph:
        wanted = {self._job.counterpart(output) for output in outputs if output not in self._never_run}
        for part, judge in self._judges.items():
            if wanted and wanted <= part.members:
                if judge.why_unpriced:
                    raise LabError(f"Poseidon would drop {candidate.unit}: {judge.why_unpriced}")
                return part
        raise self._not_seen(candidate)

    def _rewrite(self, candidate: Candidate, change: Replacement) -> Candidate:
        part = self._priced_part(candidate, [change.output])
        output = self._job.counterpart(change.output)
        if output is None or output not in part.outputs or self._units[part, output][F64] == "L":
            raise self._not_seen(candidate)
        # Upstream drops a rewrite that reads an input which the output does not.
        read = {arg for instr in part.cone(output) for arg in instr.args} & set(part.inputs)
        renaming = {}
        for value in change.subgraph.inputs:
            if (new := self._job.counterpart(value)) and new in read:
                renaming[var(change.subgraph.names[value], value.type)] = var(part.names[new], new.type)
        if any(node.op == "var" and node not in renaming for node in walk(change.expr)):
            raise self._not_seen(candidate)
        unit = self._units[part, output][format_of(candidate.unit)]
        return replace(
            candidate, unit=unit, change=Rewriting(part, output, substitute(change.expr, renaming))
        )

    def _retyping(self, candidate: Candidate, change: Edit) -> Candidate:
        if EMULATED.keys() & change.formats.values() and not self._job.costs.is_gpu:
            raise LabError(f"Poseidon offers {candidate.name} only in a CUDA kernel. Load it from a .cu file")
        operations = change.subgraph.members - self._never_run
        part = self._priced_part(candidate, [v for v in change.subgraph.outputs if v in operations])
        # The format that each of the compile's operations must get. One that clang made anew may have any.
        wanted = {}
        for value in operations:
            if (new := self._job.counterpart(value)) and new in part.members:
                wanted[new] = change.formats.get(value, value.type)
        agreeing = []
        for other in self._sweeps[part]:
            assert other.retyping
            if all(other.retyping.formats.get(value, value.type) is wanted[value] for value in wanted):
                agreeing.append(other)
        same_name = [other for other in agreeing if other.name == candidate.name]
        if same_name:
            return same_name[0]
        if agreeing and len(wanted) == len(operations):
            return agreeing[0]
        raise self._not_seen(candidate)

    def _not_seen(self, candidate: Candidate) -> LabError:
        if self._job.counterparts is not None:
            return LabError(
                f"clang rearranges the code of {candidate.unit}, so Poseidon would not see that candidate. "
                "Save study.baseline.source('c') to a file, load it, and choose there"
            )
        if self._never_run:
            return LabError(
                f"Some operations never ran, so this generation of Poseidon would not see {candidate.unit} "
                "as the study does. Give inputs that reach them"
            )
        return LabError(f"Poseidon would not offer {candidate.name} with this cost model")


def _sweep(study: Numbering, job: Compile, judge: Judge) -> list[Candidate]:
    """The precision candidates that the compile keeps for one subgraph, with their ordinals."""
    part = judge.subgraph
    kept: list[Candidate] = []
    for candidate in sweeps_of(
        part, job.subgraphs.index(part), job.profile, job.costs, study.options.precision
    ):
        assert candidate.retyping
        if candidate.item and not (study.options.pricing.strict_mode and judge.overflows(candidate.retyping)):
            kept.append(replace(candidate, item=f"{candidate.unit}_{len(kept)}"))
    return kept
