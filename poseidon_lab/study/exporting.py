"""Wiring for `choice.apply_rewrites` and `choice.export`: from rows of a study to what Poseidon reads."""

import math
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from poseidon_lab.candidates.units import Candidate, Retyping
from poseidon_lab.errors import LabError, warn
from poseidon_lab.files import user_path
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.study import tables
from poseidon_lab.study.bench import Bench, Rows
from poseidon_lab.study.numbering import compile_of
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.upstream import pins
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.dialects import G1, Dialect
from poseidon_lab.upstream.differences import dce_warning, tie_warning
from poseidon_lab.upstream.drop_rules import SAMPLES, Judge, approximated_roots
from poseidon_lab.upstream.export import MANIFEST, Export, write_export
from poseidon_lab.upstream.herbie_syntax import variable_names
from poseidon_lab.upstream.reports import read_report

# An error this many times the stated one is more than the noise of a sample.
_NOTABLY_WORSE = 2


def string_for(bench: Bench, rows: Rows, dialect: Dialect) -> str:
    """Warns of whatever Poseidon needs besides the string."""
    _refuse_unexportable(bench, rows, ())
    job = compile_of(bench, dialect)
    if dialect.names_sites:
        _refuse_unexportable(bench, rows, job.lost.items())
    _warn([*_needs_of_the_string(bench, job, rows), *_conditions(bench, job, rows)])
    return job.string(rows, dialect)


def export(
    bench: Bench, rows: Rows, folder: Path, dialect: Dialect, explain: str | PathLike[str] | None
) -> Export:
    folder = user_path(folder).resolve()
    if dialect is G1:
        raise LabError(
            "An export is for G2 or later. For G1, save the profile and the cost model with dialect='G1'."
        )
    if folder.is_dir() and any(folder.iterdir()) and not (folder / MANIFEST).exists():
        raise LabError(
            f"{folder} holds other files, which an export could overwrite. Name a new or empty folder."
        )
    job = compile_of(bench, dialect)
    _refuse_unexportable(bench, rows, job.lost.items())
    if not job.source and not job.printed:
        raise LabError(f"{bench.domain.kernel.name} cannot be printed as C that Poseidon could optimize.")
    numbering = _evidence_of_numbering(job)
    if explain is not None:
        job.confirm(rows, read_report(explain))
        numbering = f"confirmed by {Path(explain).name}"
    manifest = _manifest(bench, job, dialect) | {"numbering": numbering}
    written = write_export(folder, job, rows, dialect, bench.options.upstream_flags(), manifest)
    _warn([*_conditions(bench, job, rows), *_needs_of_the_compile(bench, job, rows, dialect)])
    return written


def _evidence_of_numbering(job: Compile) -> str:
    header = dict(job.profile.header)
    if job.profile._file and "CanonicalHash" in header and "WrittenBy" not in header:
        return f"confirmed by the CanonicalHash of {job.profile._file.name}"
    if job.counterparts is not None:
        return "predicted from the lab's model of Poseidon, on clang's own output"
    return "predicted from the lab's model of Poseidon"


def _manifest(bench: Bench, job: Compile, dialect: Dialect) -> dict[str, Any]:
    """For each candidate: the items that select it, what the compiler then echoes, and what the study calls it."""
    kernel = bench.domain.kernel
    variables = variable_names(bench.parts.subgraphs)
    entries = []
    for row, candidate in sorted(job.offered.items()):
        own = bench.proposal.candidates[row]
        items = [dialect.unit(str(candidate.item))]
        if dialect.names_sites:
            items.append(job.named_item(candidate, dialect))
        selects = pins.upstream_name(candidate, job.variables)
        pick = pins.by_name(own, variables)
        entries.append(
            {"items": items, "unit": candidate.unit, "name": own.name, "selects": selects, "pick": pick}
        )
    return {
        "kernel": kernel.name,
        "canonical_hash": kernel.canonical_hash,
        "variables": {variable: name for name, variable in variables.items()},
        "candidates": entries,
    }


def _refuse_unexportable(bench: Bench, rows: Rows, lost: Iterable[tuple[int, str]]) -> None:
    reasons = dict(lost)
    for row, candidate in enumerate(bench.proposal.candidates):
        if not candidate.item:
            reasons[row] = candidate.why_not_exportable
    for row, pick in zip(rows, bench.picks(rows)):
        if row in reasons:
            others = [own for own in bench.considered if reasons.keys().isdisjoint(own)]
            raise LabError(f"{pick.unit} cannot be exported: {reasons[row]}.{_nearest(bench, rows, others)}")


def _nearest(bench: Bench, rows: Rows, others: list[Rows]) -> str:
    def place(own: Rows) -> tuple[float, float]:
        return math.log10(bench.judged_error(own) + 1e-17), math.log2(bench.relative_cost(own) + 1e-3)

    if not others:
        return ""
    nearest = min(others, key=lambda own: math.dist(place(own), place(rows)))
    figures = f"cost {bench.relative_cost(nearest):.2f} and error {bench.judged_error(nearest):.2g}"
    return (
        f" The nearest choice that Poseidon can express is study.apply({list(nearest)}), "
        f"{tables.label(bench, nearest)}, with {figures}. Pick with exportable=True to see only such choices."
    )


def _warn(notes: Iterable[str]) -> None:
    if message := " ".join(filter(None, notes)):
        warn(message, stacklevel=4)


def _needs_of_the_string(bench: Bench, job: Compile, rows: Rows) -> Iterator[str]:
    """What an export would see to."""
    rewrites = []
    for row, pick in zip(rows, bench.picks(rows)):
        item = str(job.candidates[row].item)
        if row in job.lost:
            yield f"Only the lab can apply {item}: {job.lost[row]}."
            continue
        yield tie_warning(pick, item, bench.pricer.profile)
        if _depends_on_calibration(pick, bench.pricer.costs):
            yield f"{item} depends on timed prices, so another study needs this cost model, or the export's folder."
        if isinstance(pick.change, Replacement):
            rewrites.append(item)
            if reason := _why_only_here(bench, row):
                yield f"{item} {reason}, so another study needs the folder from choice.export to apply it."
    if rewrites:
        yield (
            f"{', '.join(rewrites)} selects the lab's rewrite only with the -poseidon-herbie-binary that "
            "choice.export(folder) writes. With Herbie itself it selects another."
        )


def _depends_on_calibration(pick: Candidate, costs: CostModel) -> bool:
    """Upstream's Funcs sweeps go by the prices. On a GPU, so do the search and the list of formats."""
    return costs.is_calibrated and (costs.is_gpu or pick.name.startswith("Funcs "))


def _why_only_here(bench: Bench, row: int) -> str:
    """Why a fresh study would not give this rewrite the same ordinal, if it would not."""
    candidates = bench.proposal.candidates
    if candidates[row].kind == "user":
        return "is a typed rewrite"
    if any(remark.kind == "incomplete search" for remark in bench.proposal.remarks):
        return "comes from a search that was cut short"
    own = [c for c in candidates if c.unit == candidates[row].unit and c.item and c.kind != "user"]
    if any(candidate.item != f"{candidate.unit}_{ordinal}" for ordinal, candidate in enumerate(own)):
        return "keeps the meaning that it had when this study was saved"
    return ""


def _conditions(bench: Bench, job: Compile, rows: Rows) -> Iterator[str]:
    """Where Poseidon's code differs from the lab's, with or without an export."""
    if not rows:
        yield "To Poseidon an empty string means 'solve', not 'change nothing'. Leave this kernel unmarked."
    if bench.options.aggressive_dce:
        yield dce_warning(job.function, job.profile)
    yield from _needs_of_guards(bench, rows)
    for row in rows:
        pick = job.candidates[row]
        if pick.unit.startswith("M"):
            yield f"{pick.item} counts on Poseidon offering the same products. In G3, {pick.unit}={pick.name} is safer."
        if pick.holds_on:
            yield f"Poseidon applies no guard, and {pick.unit} holds only where {pick.holds_on}."
        if job.costs.is_gpu and isinstance(pick.change, Retyping) and approximated_roots(pick.change):
            yield (
                f"For {pick.item} Poseidon takes the GPU's approximate square root, which is up to 2e-7 off. "
                "The lab's own code rounds that root correctly."
            )


def _needs_of_guards(bench: Bench, rows: Rows) -> Iterator[str]:
    """Poseidon applies the picks bare, and the lab's figures are those of the guarded choice."""
    if not bench.guarding:
        return
    decisions = bench.guarding.decisions_reached(bench.picks(rows))
    if decisions:
        lines = sorted({instr.location.line for instr in decisions if instr.location})
        place = f" on line {', '.join(map(str, lines))}" if lines else ""
        yield f"In Poseidon's code, changed values reach a comparison or a rounding{place}, which may go the other way."
    if rows and bench.judges_by_runs:
        bare, guarded = bench.error_without_guards(rows), bench.score(rows).relative
        if bare > _NOTABLY_WORSE * guarded:
            yield f"Without the lab's guards, the mean error is {bare:.2g} in place of {guarded:.2g}."


def _needs_of_the_compile(bench: Bench, job: Compile, rows: Rows, dialect: Dialect) -> Iterator[str]:
    kernel, costs = bench.domain.kernel, bench.pricer.costs
    if imported := kernel.imported:
        if not imported.file.exists():
            yield f"The compile needs {imported.file}, which is not there. Put the source beside the saved study."
        if not imported.marked:
            yield f"{kernel.name} is not marked for Poseidon in {imported.file.name} yet."
        elif imported.annotated and not job.costs.is_gpu and not dialect.names_sites:
            yield (
                f"G2 ignores POSEIDON_OPTIMIZE on the host. Call {kernel.name} through __poseidon_fp_optimize, "
                "or export for a later generation."
            )
    priced_for, compiled_for = costs.header.get("native_arch", "a CPU"), job.costs.header["native_arch"]
    if priced_for != compiled_for and (costs.is_gpu or job.costs.is_gpu):
        yield f"The pick was priced for {priced_for}, but is compiled for {compiled_for}."
    for pick in (job.candidates[row] for row in rows):
        if isinstance(pick.change, Replacement):
            verdict = Judge(pick.change.subgraph, job.profile, SAMPLES).verdict(pick.change)
            for reason in verdict.objections:
                yield f"Poseidon would drop {pick.item}, since {reason}. The export switches that rule off."
