"""Wiring for `study.apply`: from a string or an export's folder to rows of a study."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from poseidon_lab.candidates.numbering import format_of
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import Candidate
from poseidon_lab.errors import LabError, warn
from poseidon_lab.excerpts import excerpt
from poseidon_lab.files import user_path
from poseidon_lab.frontends.llvm import readings_of_format_1
from poseidon_lab.frontends.llvm.module import plain_names
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.expr import variables as variables_in
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.subgraphs import inputs_of, subgraphs
from poseidon_lab.ir.types import F64
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import total
from poseidon_lab.study.bench import Bench
from poseidon_lab.study.numbering import compile_of
from poseidon_lab.study.own_rewrites import add_candidate
from poseidon_lab.targets.arrays import evaluate
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.dialects import G2, G3
from poseidon_lab.upstream.export import hash_of_format_1, read_export
from poseidon_lab.upstream.herbie_syntax import array_elements, read_answer, variable_names
from poseidon_lab.upstream.pins import Pin, read_pins, upstream_name

# A rewrite is taken for an output that its number does not name if its median error there is below the
# first figure, and this many times smaller than on the output that its number does name.
_CLOSE_ERROR = 0.01
_CLEARLY_CLOSER = 10
# With a median error above this, a rewrite has not even one bit right.
_UNRELATED_ERROR = 0.5


def rows_for(bench: Bench, given: str | PathLike[str]) -> list[int]:
    """For a string or an export folder. A rewrite that the study lacks is added to its candidates."""
    if _is_folder(given):
        return _rows_of_export(bench, user_path(given))
    kernel, site = bench.domain.kernel, bench.pricer.profile.name
    symbol = kernel.imported.symbol if kernel.imported else site
    pins = read_pins(str(given), [G3.site(site), site, kernel.name, *plain_names(symbol)])
    jobs = [compile_of(bench, G2 if pin.is_g2 else G3) for pin in pins]
    rows = [row for pin, job in zip(pins, jobs) for row in _rows_of_pin(bench, job, pin)]
    if notes := list(_doubts(bench, [pin for pin in pins if pin.unit.startswith("R") and not pin.name])):
        warn(" ".join(notes), stacklevel=3)
    return rows


def _is_folder(given: str | PathLike[str]) -> bool:
    return not isinstance(given, str) or os.path.isdir(user_path(given))


def kernel_of_format_1(bench: Bench, given: str | PathLike[str]) -> Kernel | None:
    """For an export of format 1 that read the study's file otherwise than the study does: that reading."""
    kernel = bench.domain.kernel
    if not _is_folder(given) or not kernel.imported or not kernel.imported.file.exists():
        return None
    wanted = hash_of_format_1(user_path(given))
    if wanted in (None, kernel.canonical_hash):
        return None
    return next((old for old in readings_of_format_1(kernel.imported) if old.canonical_hash == wanted), None)


def _rows_of_pin(bench: Bench, job: Compile, pin: Pin) -> list[int]:
    if pin.name is None:
        found = [row for row, candidate in job.candidates.items() if candidate.item == str(pin)]
        if not found:
            raise _missing(pin)
        return found[:1]
    for row, candidate in job.offered.items():
        if candidate.unit == pin.unit and upstream_name(candidate, job.variables) == pin.name:
            # The pin spells its rewrite out, so one that was removed comes back.
            bench.removed -= {row}
            return [row]
    # What the study calls each of the compile's variables.
    by_value = {value: job.variables[part.names[value]] for part in job.subgraphs for value in part.inputs}
    variables = {}
    for part in bench.parts.subgraphs:
        for value in part.inputs:
            if (counterpart := job.counterpart(value)) and counterpart in by_value:
                variables[by_value[counterpart]] = part.names[value]
    return _rows_by_name(bench, pin, variables)


def _rows_of_export(bench: Bench, folder: Path) -> list[int]:
    exported = read_export(folder, bench.domain.kernel.canonical_hash)
    variables = _variables_of_format_1(bench) if exported.variables is None else exported.variables
    return [row for pin in read_pins(exported.picks, ()) for row in _rows_by_name(bench, pin, variables)]


def _variables_of_format_1(bench: Bench) -> dict[str, str]:
    """Format 1 took a split-off subgraph's inputs in the order of the flood fill."""
    flooded = [instr for part in subgraphs(bench.pricer.function) for instr in part.operations]
    parts = []
    for part in bench.parts.subgraphs:
        operations = [instr for instr in flooded if instr.value in part.members]
        parts.append(replace(part, inputs=inputs_of(operations)))
    return {variable: name for name, variable in variable_names(parts).items()}


def _rows_by_name(bench: Bench, pin: Pin, variables: Mapping[str, str]) -> list[int]:
    if pin.name and pin.unit.startswith("R"):
        if elements := array_elements(pin.name):
            return [_row_of_rewrite(bench, replace(pin, name=text), variables, False) for text in elements]
        return [_row_of_rewrite(bench, pin, variables, True)]
    for row, candidate in enumerate(bench.proposal.candidates):
        if (candidate.unit, candidate.name) == (pin.unit, pin.name):
            return [row]
    raise _missing(pin)


def _row_of_rewrite(bench: Bench, pin: Pin, variables: Mapping[str, str], trust_number: bool) -> int:
    site, expr = _output_of(bench, pin, variables, trust_number)
    unit = bench.proposal.units[site][format_of(pin.unit)]
    for row, candidate in enumerate(bench.proposal.candidates):
        if (
            candidate.unit == unit
            and isinstance(candidate.change, Replacement)
            and candidate.change.expr is expr
        ):
            bench.removed -= {row}
            return row
    if _median_error(site, expr) > _UNRELATED_ERROR:
        message = f"The rewrite for {pin.unit} is far off at most of this study's points. Is it from another kernel?"
        warn(message, stacklevel=2)
    location = site.subgraph.function.definition[site.output].location
    change = Replacement(site.subgraph, site.output, expr)
    return add_candidate(bench, Candidate(unit, "user", to_infix(expr), change, location, f"{unit}_0"))


def _output_of(bench: Bench, pin: Pin, variables: Mapping[str, str], trust_number: bool) -> tuple[Site, Expr]:
    """Under herbie-arrays, upstream's numbers depend on Herbie's answers. So a rewrite is known by its values."""
    readings = _readings(bench, str(pin.name), variables)
    errors = {site: _median_error(site, expr) for site, expr in readings.items()}
    chosen = None
    if trust_number:
        chosen = next((site for site in readings if pin.unit in bench.proposal.units[site].values()), None)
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


def _readings(bench: Bench, text: str, variables: Mapping[str, str]) -> dict[Site, Expr]:
    """The rewrite as an expression, for each output that has all of its variables."""
    readings = {}
    for site in _sites_with_units(bench):
        values = {site.subgraph.names[value]: value for value in site.subgraph.inputs}
        inputs = {
            variable: (name, values[name]) for variable, name in variables.items() if name in site.columns
        }
        with suppress(LabError):
            readings[site] = read_answer(text, inputs, site.output.type)
    return readings


def _sites_with_units(bench: Bench) -> list[Site]:
    return [site for site, units in bench.proposal.units.items() if units[F64].startswith("R")]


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


def _doubts(bench: Bench, rewrites: list[Pin]) -> Iterator[str]:
    """Why these ordinals may not mean here what they meant where they were written."""
    if not rewrites:
        return
    if any(remark.kind == "incomplete search" for remark in bench.proposal.remarks):
        yield "This study's search was cut short, so its ordinals may differ from another's. Pass the export's folder."
    if ambiguous := [str(pin) for pin in rewrites if str(pin) in bench.ambiguous_items]:
        yield (
            f"When this study was saved, {', '.join(ambiguous)} had been given out for several rewrites. "
            "It now means the first of them. For another, pass its row or its export's folder."
        )
    first = _first_unit_under_arrays(bench)
    if shifted := [str(pin) for pin in rewrites if first is not None and int(pin.unit[1:]) >= first]:
        yield (
            f"{', '.join(shifted)} is read as an export numbers it. A compile with -poseidon-herbie-arrays, "
            "the default, numbers these outputs otherwise: for its picks, pass its pin line or a report's row."
        )


def _first_unit_under_arrays(bench: Bench) -> int | None:
    """The first number that array cores shift. Outputs with the same inputs and executions form one."""
    sites = _sites_with_units(bench)
    groups = Counter(
        (
            site.subgraph,
            frozenset(variables_in(site.expr)),
            total(bench.pricer.profile, site.output, sweep.EXEC),
        )
        for site in sites
    )
    grouped = {subgraph for (subgraph, _, _), size in groups.items() if size > 1}
    numbers = (int(bench.proposal.units[site][F64][1:]) for site in sites if site.subgraph in grouped)
    return min(numbers, default=None)
