"""For `study.apply`: from a string or an export's folder to rows of a study."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from poseidon_lab.candidates.numbering import format_of
from poseidon_lab.candidates.rewriting import Rewriting
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import Candidate
from poseidon_lab.errors import LabError, warn
from poseidon_lab.excerpts import excerpt
from poseidon_lab.files import user_path
from poseidon_lab.frontends.llvm import readings_of_format_1
from poseidon_lab.frontends.llvm.module import plain_names
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.expr import variables as variables_in
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.subgraphs import inputs_of, subgraphs
from poseidon_lab.ir.types import F64
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import total
from poseidon_lab.solve.findings import Findings
from poseidon_lab.targets.arrays import evaluate
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.dialects import G2, G3
from poseidon_lab.upstream.export import hash_of_format_1, read_export
from poseidon_lab.upstream.herbie_syntax import array_elements, read_answer, variable_names
from poseidon_lab.upstream.numbering import Numbering, with_rewrite
from poseidon_lab.upstream.pins import Pin, read_pins, upstream_name

# A rewrite is taken for an output that its number does not name if its median error there is below the
# first figure, and this many times smaller than on the output that its number does name.
_CLOSE_ERROR = 0.01
_CLEARLY_CLOSER = 10
# With a median error above this, a rewrite has not even one bit right.
_UNRELATED_ERROR = 0.5


@dataclass
class _Reader:
    kernel: Kernel
    # They grow as the picks are read.
    findings: Findings


def rows_for(numbering: Numbering, given: str | PathLike[str]) -> tuple[list[int], Findings]:
    """Return the rows of a string or an export's folder, and the findings with any rewrite that they lacked."""
    reader = _Reader(numbering.kernel, numbering.findings)
    if _is_folder(given):
        rows = _rows_of_export(reader, user_path(given))
        return rows, reader.findings
    kernel, site = reader.kernel, reader.findings.profile.name
    symbol = kernel.imported.symbol if kernel.imported else site
    pins = read_pins(str(given), [G3.site(site), site, kernel.name, *plain_names(symbol)])
    jobs = [numbering.compile(G2 if pin.is_g2 else G3) for pin in pins]
    rows = [row for pin, job in zip(pins, jobs) for row in _rows_of_pin(reader, job, pin)]
    if notes := list(_doubts(reader, [pin for pin in pins if pin.unit.startswith("R") and not pin.name])):
        warn(" ".join(notes), stacklevel=3)
    return rows, reader.findings


def _is_folder(given: str | PathLike[str]) -> bool:
    return not isinstance(given, str) or os.path.isdir(user_path(given))


def kernel_of_format_1(kernel: Kernel, given: str | PathLike[str]) -> Kernel | None:
    """For an export of format 1 that read the study's file otherwise than the study does: that reading."""
    if not _is_folder(given) or not kernel.imported or not kernel.imported.file.exists():
        return None
    wanted = hash_of_format_1(user_path(given))
    if wanted in (None, kernel.canonical_hash):
        return None
    return next((old for old in readings_of_format_1(kernel.imported) if old.canonical_hash == wanted), None)


def _rows_of_pin(reader: _Reader, job: Compile, pin: Pin) -> list[int]:
    if pin.name is None:
        found = [row for row, candidate in job.candidates.items() if candidate.item == str(pin)]
        if not found:
            raise _missing(pin)
        return found[:1]
    for row, candidate in job.offered.items():
        if candidate.unit == pin.unit and upstream_name(candidate, job.variables) == pin.name:
            # The pin spells its rewrite out, so one that was removed comes back.
            reader.findings = reader.findings.with_restored_row(row)
            return [row]
    # What the study calls each of the compile's variables.
    by_value = {value: job.variables[part.names[value]] for part in job.subgraphs for value in part.inputs}
    variables = {}
    for part in reader.findings.partition.subgraphs:
        for value in part.inputs:
            if (counterpart := job.counterpart(value)) and counterpart in by_value:
                variables[by_value[counterpart]] = part.names[value]
    return _rows_by_name(reader, pin, variables)


def _rows_of_export(reader: _Reader, folder: Path) -> list[int]:
    exported = read_export(folder, reader.kernel.canonical_hash)
    variables = _variables_of_format_1(reader) if exported.variables is None else exported.variables
    return [row for pin in read_pins(exported.picks, ()) for row in _rows_by_name(reader, pin, variables)]


def _variables_of_format_1(reader: _Reader) -> dict[str, str]:
    """Format 1 took a split-off subgraph's inputs in the order of the flood fill."""
    flooded = [instr for part in subgraphs(reader.kernel.canonical) for instr in part.operations]
    parts = []
    for part in reader.findings.partition.subgraphs:
        operations = [instr for instr in flooded if instr.value in part.members]
        parts.append(replace(part, inputs=inputs_of(operations)))
    return {variable: name for name, variable in variable_names(parts).items()}


def _rows_by_name(reader: _Reader, pin: Pin, variables: Mapping[str, str]) -> list[int]:
    if pin.name and pin.unit.startswith("R"):
        if elements := array_elements(pin.name):
            return [_row_of_rewrite(reader, replace(pin, name=text), variables, False) for text in elements]
        return [_row_of_rewrite(reader, pin, variables, True)]
    for row, candidate in enumerate(reader.findings.candidates):
        if (candidate.unit, candidate.name) == (pin.unit, pin.name):
            return [row]
    raise _missing(pin)


def _row_of_rewrite(reader: _Reader, pin: Pin, variables: Mapping[str, str], trust_number: bool) -> int:
    site, expr = _output_of(reader, pin, variables, trust_number)
    unit = reader.findings.site_units[site][format_of(pin.unit)]
    for row, candidate in enumerate(reader.findings.candidates):
        if candidate.unit == unit and candidate.replacement and candidate.replacement.expr is expr:
            reader.findings = reader.findings.with_restored_row(row)
            return row
    if _median_error(site, expr) > _UNRELATED_ERROR:
        message = f"The rewrite for {pin.unit} is far off at most of this study's points. Is it from another kernel?"
        warn(message, stacklevel=2)
    location = site.subgraph.function.definition[site.output].location
    change = Rewriting(site.subgraph, site.output, expr)
    candidate = Candidate(unit, "user", to_infix(expr), change, location, f"{unit}_0")
    reader.findings = with_rewrite(reader.findings, candidate)
    return len(reader.findings.candidates) - 1


def _output_of(
    reader: _Reader, pin: Pin, variables: Mapping[str, str], trust_number: bool
) -> tuple[Site, Expr]:
    """Under herbie-arrays, upstream's numbers depend on Herbie's answers. So a rewrite is known by its values."""
    readings = _readings(reader, str(pin.name), variables)
    errors = {site: _median_error(site, expr) for site, expr in readings.items()}
    chosen = None
    if trust_number:
        chosen = next(
            (site for site in readings if pin.unit in reader.findings.site_units[site].values()), None
        )
    # Another output takes the rewrite only if it fits well there, and clearly better.
    error_to_beat = _CLOSE_ERROR
    if chosen:
        error_to_beat = min(error_to_beat, errors[chosen] / _CLEARLY_CLOSER)
    closest = min(errors, key=errors.__getitem__, default=None)
    if closest and errors[closest] < error_to_beat:
        chosen = closest
    if chosen is None:
        raise LabError(
            f"{excerpt(str(pin), 200)} is no rewrite in Herbie's syntax of any of this study's outputs, "
            f"whose variables are {', '.join(variables)}."
        )
    return chosen, readings[chosen]


def _readings(reader: _Reader, text: str, variables: Mapping[str, str]) -> dict[Site, Expr]:
    """The rewrite as an expression, for each output that has all of its variables."""
    readings = {}
    for site in _sites_with_units(reader):
        values = {site.subgraph.names[value]: value for value in site.subgraph.inputs}
        inputs = {
            variable: (name, values[name]) for variable, name in variables.items() if name in site.columns
        }
        with suppress(LabError):
            readings[site] = read_answer(text, inputs, site.output.type)
    return readings


def _sites_with_units(reader: _Reader) -> list[Site]:
    return [site for site, units in reader.findings.site_units.items() if units[F64].startswith("R")]


def _median_error(site: Site, expr: Expr) -> float:
    """Relative, and at most 1."""
    if not len(site.exact):
        return 1.0
    with np.errstate(all="ignore"):
        values = evaluate(expr, site.columns, site.output.type)
        errors = np.where(values == site.exact, 0, np.abs(values / site.exact - 1))
    return float(np.median(np.fmin(errors, 1)))


def _missing(pin: Pin) -> LabError:
    message = (
        f"This study has no candidate {excerpt(str(pin), 200)}. See the exportable rows of study.candidates."
    )
    if pin.unit.startswith("R"):
        message += " A typed rewrite, or one from a search that was cut short, needs the export's folder."
    return LabError(message)


def _doubts(reader: _Reader, rewrites: list[Pin]) -> Iterator[str]:
    """Why these ordinals may not mean here what they meant where they were written."""
    if not rewrites:
        return
    if reader.findings.is_incomplete:
        yield "This study's search was cut short, so its ordinals may differ from another's. Pass the export's folder."
    if ambiguous := [str(pin) for pin in rewrites if str(pin) in reader.findings.ambiguous_items]:
        yield (
            f"When this study was saved, {', '.join(ambiguous)} had been given out for several rewrites. "
            "It now means the first of them. For another, pass its row or its export's folder."
        )
    first = _first_unit_under_arrays(reader)
    if shifted := [str(pin) for pin in rewrites if first is not None and int(pin.unit[1:]) >= first]:
        yield (
            f"{', '.join(shifted)} is read as an export numbers it. A compile with -poseidon-herbie-arrays, "
            "the default, numbers these outputs otherwise: for its picks, pass its pin line or a report's row."
        )


def _first_unit_under_arrays(reader: _Reader) -> int | None:
    """The first number that array cores shift. Outputs with the same inputs and executions form one."""
    sites = _sites_with_units(reader)
    groups = Counter(
        (
            site.subgraph,
            frozenset(variables_in(site.expr)),
            total(reader.findings.profile, site.output, sweep.EXEC),
        )
        for site in sites
    )
    grouped = {subgraph for (subgraph, _, _), size in groups.items() if size > 1}
    numbers = (int(reader.findings.site_units[site][F64][1:]) for site in sites if site.subgraph in grouped)
    return min(numbers, default=None)
