"""For `choice.apply_rewrites` and `choice.export`: from rows of a study to what Poseidon reads."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from poseidon_lab.candidates.units import Candidate, Picks
from poseidon_lab.errors import LabError, warn
from poseidon_lab.files import user_path
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.options import Options
from poseidon_lab.solve.evaluation import Evaluation
from poseidon_lab.solve.findings import Findings, Rows
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.upstream import pins
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.dialects import G1, Dialect
from poseidon_lab.upstream.differences import dce_warning, tie_warning
from poseidon_lab.upstream.drop_rules import SAMPLES, Judge, approximated_roots
from poseidon_lab.upstream.export import MANIFEST, Export, write_export
from poseidon_lab.upstream.herbie_syntax import variable_names
from poseidon_lab.upstream.numbering import Numbering
from poseidon_lab.upstream.reports import read_report

# An error this many times the stated one is more than the noise of a sample.
_NOTABLY_WORSE = 2


@dataclass(frozen=True)
class Exporter:
    numbering: Numbering
    evaluation: Evaluation

    @property
    def kernel(self) -> Kernel:
        return self.numbering.kernel

    @property
    def findings(self) -> Findings:
        return self.numbering.findings


def string_for(study: Exporter, rows: Rows, dialect: Dialect) -> str:
    """Warns of whatever Poseidon needs besides the string."""
    _refuse_unexportable(study, rows, ())
    job = study.numbering.compile(dialect)
    if dialect.names_sites:
        _refuse_unexportable(study, rows, job.lost.items())
    _warn([*_needs_of_the_string(study, job, rows), *_conditions(study, job, rows)])
    return job.string(rows, dialect)


def export(
    study: Exporter, rows: Rows, folder: Path, dialect: Dialect, explain: str | PathLike[str] | None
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
    job = study.numbering.compile(dialect)
    _refuse_unexportable(study, rows, job.lost.items())
    if not job.source and not job.printed:
        raise LabError(f"{study.kernel.name} cannot be printed as C that Poseidon could optimize.")
    numbering = _evidence_of_numbering(job)
    if explain is not None:
        job.confirm(rows, read_report(explain))
        numbering = f"confirmed by {Path(explain).name}"
    manifest = _manifest(study, job, dialect) | {"numbering": numbering}
    written = write_export(folder, job, rows, dialect, upstream_flags(study.numbering.options), manifest)
    _warn([*_conditions(study, job, rows), *_needs_of_the_compile(study, job, rows, dialect)])
    return written


def upstream_flags(options: Options) -> dict[str, str | int | None]:
    """Return what makes Poseidon number its units as the study does, by G2's names. A switch has no value."""
    precision = options.precision
    flags: dict[str, str | int | None] = {
        "two-tier-step": precision.two_tier_step,
        "min-uses-split": options.partition.min_uses_split,
        "min-ops-split": options.partition.min_ops_split,
    }
    if precision.expansion_components != 2:
        flags["expansion-components"] = precision.expansion_components
    if options.partition.aggressive_dce:
        flags["aggressive-dce"] = None
    if options.pricing.strict_mode:
        flags["strict-mode"] = None
    if not precision.enable_multifloat:
        flags["enable-multifloat"] = "false"
    if not precision.enable_three_tier:
        flags["enable-three-tier"] = "false"
    return flags


def _evidence_of_numbering(job: Compile) -> str:
    header = dict(job.profile.header)
    if job.profile._file and "CanonicalHash" in header and "WrittenBy" not in header:
        return f"confirmed by the CanonicalHash of {job.profile._file.name}"
    if job.counterparts is not None:
        return "predicted from the lab's model of Poseidon, on clang's own output"
    return "predicted from the lab's model of Poseidon"


def _manifest(study: Exporter, job: Compile, dialect: Dialect) -> dict[str, Any]:
    """For each candidate: the items that select it, what the compiler then echoes, and what the study calls it."""
    kernel = study.kernel
    variables = variable_names(study.findings.partition.subgraphs)
    entries = []
    for row, candidate in sorted(job.offered.items()):
        own = study.findings.candidates[row]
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


def _refuse_unexportable(study: Exporter, rows: Rows, lost: Iterable[tuple[int, str]]) -> None:
    reasons = dict(lost)
    for row, candidate in enumerate(study.findings.candidates):
        if not candidate.item:
            reasons[row] = candidate.why_not_exportable
    for row, pick in zip(rows, study.findings.picks(rows)):
        if row in reasons:
            others = [
                own
                for own in study.findings.considered
                if reasons.keys().isdisjoint(study.findings.rows(own))
            ]
            raise LabError(
                f"{pick.unit} cannot be exported: {reasons[row]}.{_nearest(study, study.findings.picks(rows), others)}"
            )


def _nearest(study: Exporter, picks: Picks, others: list[Picks]) -> str:
    evaluation = study.evaluation

    def place(own: Picks) -> tuple[float, float]:
        return math.log10(evaluation.judged_error(own) + 1e-17), math.log2(evaluation.cost(own) + 1e-3)

    if not others:
        return ""
    nearest = min(others, key=lambda own: math.dist(place(own), place(picks)))
    figures = f"cost {evaluation.cost(nearest):.2f} and error {evaluation.judged_error(nearest):.2g}"
    return (
        f" The nearest choice that Poseidon can express is study.apply({list(study.findings.rows(nearest))}), "
        f"{study.findings.label(nearest)}, with {figures}. Pick with exportable=True to see only such choices."
    )


def _warn(notes: Iterable[str]) -> None:
    if message := " ".join(filter(None, notes)):
        warn(message, stacklevel=4)


def _needs_of_the_string(study: Exporter, job: Compile, rows: Rows) -> Iterator[str]:
    """What an export would see to."""
    rewrites = []
    for row, pick in zip(rows, study.findings.picks(rows)):
        item = str(job.candidates[row].item)
        if row in job.lost:
            yield f"Only the lab can apply {item}: {job.lost[row]}."
            continue
        yield tie_warning(pick, item, study.findings.profile)
        if _depends_on_calibration(pick, study.findings.costs):
            yield f"{item} depends on timed prices, so another study needs this cost model, or the export's folder."
        if pick.replacement:
            rewrites.append(item)
            if reason := _why_only_here(study, row):
                yield f"{item} {reason}, so another study needs the folder from choice.export to apply it."
    if rewrites:
        yield (
            f"{', '.join(rewrites)} selects the lab's rewrite only with the -poseidon-herbie-binary that "
            "choice.export(folder) writes. With Herbie itself it selects another."
        )


def _depends_on_calibration(pick: Candidate, costs: CostModel) -> bool:
    """Upstream's Funcs sweeps go by the prices. On a GPU, so do the search and the list of formats."""
    return costs.is_calibrated and (costs.is_gpu or pick.name.startswith("Funcs "))


def _why_only_here(study: Exporter, row: int) -> str:
    """Why a fresh study would not give this rewrite the same ordinal, if it would not."""
    candidates = study.findings.candidates
    if candidates[row].kind == "user":
        return "is a typed rewrite"
    if study.findings.is_incomplete:
        return "comes from a search that was cut short"
    own = [c for c in candidates if c.unit == candidates[row].unit and c.item and c.kind != "user"]
    if any(candidate.item != f"{candidate.unit}_{ordinal}" for ordinal, candidate in enumerate(own)):
        return "keeps the meaning that it had when this study was saved"
    return ""


def _conditions(study: Exporter, job: Compile, rows: Rows) -> Iterator[str]:
    """Where Poseidon's code differs from the lab's, with or without an export."""
    if not rows:
        yield "To Poseidon an empty string means 'solve', not 'change nothing'. Leave this kernel unmarked."
    if study.numbering.options.partition.aggressive_dce:
        yield dce_warning(job.function, job.profile)
    yield from _needs_of_guards(study, rows)
    for row in rows:
        pick = job.candidates[row]
        if pick.unit.startswith("M"):
            yield f"{pick.item} counts on Poseidon offering the same products. In G3, {pick.unit}={pick.name} is safer."
        if pick.holds_on:
            yield f"Poseidon applies no guard, and {pick.unit} holds only where {pick.holds_on}."
        if job.costs.is_gpu and pick.retyping and approximated_roots(pick.retyping):
            yield (
                f"For {pick.item} Poseidon takes the GPU's approximate square root, which is up to 2e-7 off. "
                "The lab's own code rounds that root correctly."
            )


def _needs_of_guards(study: Exporter, rows: Rows) -> Iterator[str]:
    """Poseidon applies the picks bare, and the lab's figures are those of the guarded choice."""
    runs = study.evaluation.runs
    guarding = runs.programs.versions.guarding
    picks = study.findings.picks(rows)
    if not guarding:
        return
    decisions = guarding.decisions_reached(picks)
    if decisions:
        lines = sorted({instr.location.line for instr in decisions if instr.location})
        place = f" on line {', '.join(map(str, lines))}" if lines else ""
        yield f"In Poseidon's code, changed values reach a comparison or a rounding{place}, which may go the other way."
    if rows and study.evaluation.by_runs:
        bare, guarded = runs.error_without_guards(picks), runs.score(picks).relative
        if bare > _NOTABLY_WORSE * guarded:
            yield f"Without the lab's guards, the mean error is {bare:.2g} in place of {guarded:.2g}."


def _needs_of_the_compile(study: Exporter, job: Compile, rows: Rows, dialect: Dialect) -> Iterator[str]:
    kernel, costs = study.kernel, study.findings.costs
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
        if pick.replacement:
            verdict = Judge(pick.replacement.subgraph, job.profile, SAMPLES).verdict(pick.replacement)
            for reason in verdict.objections:
                yield f"Poseidon would drop {pick.item}, since {reason}. The export switches that rule off."
