"""Wiring for `choice.export` and `study.apply`: between rows of a study and what Poseidon reads."""

import math
import os
import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path

from poseidon_lab.candidates.units import Candidate
from poseidon_lab.errors import LabError, LabWarning
from poseidon_lab.files import write_text
from poseidon_lab.frontends.llvm.module import plain_names
from poseidon_lab.ir import naming
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.study import tables
from poseidon_lab.study.bench import Bench, Rows
from poseidon_lab.study.marked import marked_compile
from poseidon_lab.upstream import pins
from poseidon_lab.upstream.export import (
    MANIFEST,
    Compile,
    Export,
    confirm,
    exported_picks,
    flags_against_drop_rules,
    write_export,
)
from poseidon_lab.upstream.herbie_syntax import read_answer, variable_names
from poseidon_lab.upstream.profiles import checked_dialect
from poseidon_lab.upstream.reports import read_report


def _with_nearest(bench: Bench, rows: Rows, error: LabError) -> LabError:
    def place(own: Rows) -> tuple[float, float]:
        return math.log10(bench.judged_error(own) + 1e-17), math.log2(bench.relative_cost(own) + 1e-3)

    others = [
        own
        for own in bench.considered
        if not set(rows) <= set(own) and all(pick.item for pick in bench.picks(own))
    ]
    if not others:
        return error
    nearest = min(others, key=lambda own: math.dist(place(own), place(rows)))
    figures = f"cost {bench.relative_cost(nearest):.2f} and error {bench.judged_error(nearest):.2g}"
    return LabError(
        f"{error} The nearest choice that Poseidon can express is study.apply({list(nearest)}), "
        f"{tables.label(bench, nearest)}, with {figures}. Pick with exportable=True to see only such choices."
    )


def string_for(bench: Bench, rows: Rows) -> pins.Pins:
    try:
        text = pins.by_ordinals(bench.picks(rows), variable_names(bench.parts.subgraphs))
    except LabError as error:
        raise _with_nearest(bench, rows, error) from None
    bench.exported.update(rows)
    return text


def export(
    bench: Bench, rows: Rows, folder: Path, dialect: str, explain: str | PathLike[str] | None
) -> Export:
    kernel, picks, folder, predicted = (
        bench.domain.kernel,
        bench.picks(rows),
        folder.resolve(),
        string_for(bench, rows),
    )
    if (dialect := checked_dialect(dialect)) == "G1":
        raise LabError(
            "An export is for G2 or G3. For G1, save the profile and the cost model with dialect='G1'."
        )
    if folder.is_dir() and any(folder.iterdir()) and not (folder / MANIFEST).exists():
        raise LabError(
            f"{folder} holds other files, which an export could overwrite. Name a new or empty folder."
        )
    source, profile, numbering = None, bench.pricer.profile, "predicted from the lab's model of Poseidon"
    try:
        if imported := kernel.imported:
            processor = imported.processor or bench.pricer.costs.header.get("native_arch", "x86-64")
            on_gpu = [f"--cuda-gpu-arch={processor}"] * (imported.file.suffix == ".cu")
            job = Compile(
                imported.file, (*imported.flags, *on_gpu), processor, bench.parts.subgraphs, profile, picks
            )
        else:
            job, source, asked_clang = marked_compile(
                bench, picks, folder / f"{naming.function_name(kernel.name)}.c"
            )
            numbering += ", on clang's own output" * asked_clang
        flags = [*bench.options.upstream_flags(), *flags_against_drop_rules(job)]
    except LabError as error:
        raise _with_nearest(bench, rows, error) from None
    given = dict(job.profile.header)
    if job.profile._file and "CanonicalHash" in given and "WrittenBy" not in given:
        numbering = f"confirmed by the CanonicalHash of {job.profile._file.name}"
    if explain is not None:
        confirm(job, read_report(explain))
        numbering = f"confirmed by {Path(explain).name}"
    manifest = {
        "kernel": kernel.name,
        "canonical_hash": kernel.canonical_hash,
        "picks": predicted.by_name,
        "numbering": numbering,
    }
    written = write_export(folder, job, dialect, bench.pricer.costs, flags, manifest)
    if source:
        write_text(job.source, source)
    pins.warn_of_conditions(picks, has_stand_in=True)
    notes = [f"{kernel.name} is not marked for Poseidon in {job.source.name} yet."] * bool(
        imported and not imported.marked
    )
    notes += [
        f"Poseidon would drop a rewrite without {flag}, which the export passes."
        for flag in flags
        if "-min-arm" in flag or "-broken" in flag
    ]
    if (renumbered := str(pins.by_ordinals(job.picks, variable_names(job.subgraphs)))) != predicted:
        notes.append(f"After clang, {predicted} is numbered {renumbered}. The export has the latter.")
    if notes:
        warnings.warn(" ".join(notes), LabWarning, stacklevel=3)
    text = pins.Pins(written.apply_rewrites)
    text.by_name = predicted.by_name
    return replace(written, apply_rewrites=text)


def rows_for(bench: Bench, given: str | PathLike[str]) -> list[int]:
    """For a string or an export folder. A rewrite that the study lacks is added to its candidates."""
    kernel, site = bench.domain.kernel, bench.pricer.profile.name
    if not isinstance(given, str) or os.path.isdir(given):
        given = exported_picks(Path(given), kernel.canonical_hash)
    names = [site, kernel.name, *plain_names(kernel.imported.symbol if kernel.imported else site)]
    return [_row(bench, pin) for pin in pins.read_pins(given, names)]


def _row(bench: Bench, pin: pins.Pin) -> int:
    candidates, variables = bench.proposal.candidates, variable_names(bench.parts.subgraphs)
    own = [row for row, candidate in enumerate(candidates) if candidate.unit == pin.unit and candidate.item]
    if pin.name is None:
        found = [row for row in own if candidates[row].item == f"{pin.unit}_{pin.ordinal}"]
        found = [row for row in found if row in bench.exported] or found
    else:
        found = [row for row in own if pins.upstream_name(candidates[row], variables) == pin.name][:1]
    if len(found) > 1:
        raise LabError(
            f"{pin.unit}_0 may mean any of the candidates in rows {found}. "
            "Pass the row, or the export's folder."
        )
    site = next((site for site, units in bench.proposal.units.items() if pin.unit in units.values()), None)
    if not found and site and pin.name:
        part = site.subgraph
        inputs = {
            variables[part.names[v]]: (part.names[v], v) for v in part.inputs if part.names[v] in site.columns
        }
        change = Replacement(part, site.output, read_answer(pin.name, inputs, site.output.type))
        location = part.function.definition[site.output].location
        candidates.append(
            Candidate(pin.unit, "user", to_infix(change.expr), change, location, f"{pin.unit}_0")
        )
        return len(candidates) - 1
    if not found:
        item = f"{pin.unit}={pin.name}" if pin.name else f"{pin.unit}_{pin.ordinal}"
        raise LabError(f"This study has no candidate {item}. See the exportable rows of study.candidates.")
    return found[0]
