"""Wires a choice into a package."""

import functools
import inspect
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from poseidon_lab.calls.launching import Version
from poseidon_lab.calls.origin import origin_of
from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.emit.notes import Notes
from poseidon_lab.errors import warn
from poseidon_lab.files import user_path
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.packages.assembly import Contents, package_files
from poseidon_lab.packages.calling import calling_for
from poseidon_lab.packages.folder import require_room, write_package
from poseidon_lab.packages.names import names_for, namesake_of
from poseidon_lab.packages.stored_points import StoredPoints, stored_points
from poseidon_lab.solve.scoring import score
from poseidon_lab.study.shipping.notes import error_text, evidence_text, notes_for
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.cpu.target import CpuTarget
from poseidon_lab.targets.points import Program


def package(state: StudyState, picks: Picks, folder: str | PathLike[str], name: str | None) -> Path:
    """Write the package, and return its folder."""
    kernel = state.request.kernel
    domain = state.request.domain
    path = user_path(folder)
    names = names_for(kernel.name, name)
    require_room(path)
    scoring = state.runs.needed_scoring()
    target = CpuTarget()
    speculative = state.versions.speculative(picks) if picks else None
    version = Version(state.versions.function(picks), target, speculative, state.runs.programs.has_product)
    # Code that is quick to compile has the same bits as the fastest.
    program = target.compile_for_scoring(version.function, has_product=version.has_product)
    notes = notes_for(state, picks)
    contents = Contents(
        names,
        version,
        calling_for(kernel, version, scoring.sample.points, domain.output_shapes),
        _docstring(kernel.python),
        _notes_on_the_cpu(state, notes, program),
        state.runs.best_score(picks),
        _stored_points(state, picks, program),
        _constant_scalars(domain),
        on_gpu=None if state.request.target == target else replace(version, target=state.request.target),
        launch=kernel.imported.launch if kernel.imported else None,
        gpu_notes=notes,
    )
    write_package(path, package_files(contents))
    if name is None and names.module != names.function:
        message = (
            f"A package called {names.function} would hide another, so this one is called {names.module}."
        )
        warn(f"{message} Give name= for a name of your own.", stacklevel=3)
    if namesake := namesake_of(names.module):
        warn(
            f"`import {names.module}` already finds {namesake}. That module and the package would hide each other, "
            f'and pip may replace one by the other. Give the package another name, such as name="fast_{names.module}".',
            stacklevel=3,
        )
    if (origin := origin_of(kernel)) and origin.why_lost:
        warn(
            f"A saved study keeps only plain data of its calls, and {origin.why_lost}. So the package's function is "
            "called as choice.jit() is. For one that is called as the original is, explore the function again.",
            stacklevel=3,
        )
    return path


def _notes_on_the_cpu(state: StudyState, notes: Notes, program: Program) -> Notes:
    """Return the study's notes, with the CPU's own figures if a GPU, whose library differs, has scored the choice."""
    if state.runs.programs.scoring_target == CpuTarget():
        return notes
    scoring = state.runs.needed_scoring()
    figures, _ = score(program, scoring.sample, scoring.metric)
    evidence = (
        f"{evidence_text(state, figures.points)} Those figures are the CPU's. The GPU's are: {notes.error}."
    )
    return replace(notes, error=error_text(figures.score), evidence=evidence)


def _stored_points(state: StudyState, picks: Picks, program: Program) -> StoredPoints:
    runs = state.runs
    scoring = runs.needed_scoring()
    sampler = runs.make_sampler(runs.domain)
    return stored_points(
        program, scoring.sample, scoring.metric, sampler, runs.figures(picks), runs.errors_by_point(picks)
    )


def _docstring(original: Any) -> str:
    while isinstance(original, functools.partial):
        original = original.func
    return (inspect.getdoc(original) or "") if original else ""


def _constant_scalars(domain: Domain) -> frozenset[str]:
    scalars = [param for param in domain.kernel.body.params if not param.rank]
    ranges = {param.name: domain.range_of(param) for param in scalars}
    return frozenset(name for name, (lo, hi) in ranges.items() if lo == hi)
