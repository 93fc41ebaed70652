"""An export's manifest, export.json, which says what each item stands for.

The export's check-selection script compares it with what the compiler selected, and `study.apply` reads the picks
back from it. Format 2 lists every candidate, so that the user may put another string in the folder. Format 1 held
only the picks that were exported.

A compile is one run of clang with Poseidon, and the string is the value of -poseidon-apply-rewrites. The package's
docstring defines the other terms.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypedDict

from poseidon_lab.errors import LabError
from poseidon_lab.excerpts import excerpt
from poseidon_lab.files import read_text, user_path
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.solve.findings import Findings
from poseidon_lab.upstream import pins
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.dialects import Dialect
from poseidon_lab.upstream.herbie_syntax import variable_names
from poseidon_lab.upstream.reports import read_json

FORMAT = 2
MANIFEST = "export.json"
# The file beside the manifest that holds the string.
STRING_FILE = "apply-rewrites.txt"


class _Entry(TypedDict):
    """One candidate that the compile offers."""

    # The items that select the candidate in the compile, and its unit in the compile.
    items: list[str]
    unit: str
    # Its name in `study.candidates`.
    name: str
    # What Poseidon prints on selecting the candidate.
    selects: str
    # Its item `unit=name` in the study's own units and variables, which may differ from the compile's.
    pick: str


class Manifest(TypedDict):
    format: int
    dialect: str
    kernel: str
    canonical_hash: str
    # The lab's name for each variable of the entries' `pick`.
    variables: dict[str, str]
    candidates: list[_Entry]
    # See `Export.numbering`.
    numbering: str


def manifest_of(
    kernel: Kernel, findings: Findings, compile_: Compile, dialect: Dialect, evidence: str
) -> Manifest:
    """Return the manifest of an export of this study. `evidence` says what its numbering rests on."""
    study_variables = variable_names(findings.partition.subgraphs)
    entries = []
    for row, compiled in sorted(compile_.offered.items()):
        studied = findings.candidates[row]
        items = [dialect.unit(str(compiled.item))]
        if dialect.names_sites:
            items.append(compile_.named_item(compiled, dialect))
        entry = _Entry(
            items=items,
            unit=compiled.unit,
            name=studied.name,
            selects=pins.upstream_name(compiled, compile_.variables),
            pick=pins.by_name(studied, study_variables),
        )
        entries.append(entry)
    return Manifest(
        format=FORMAT,
        dialect=dialect.name,
        kernel=kernel.name,
        canonical_hash=kernel.canonical_hash,
        variables={variable: name for name, variable in study_variables.items()},
        candidates=entries,
        numbering=evidence,
    )


def is_folder(given: str | PathLike[str]) -> bool:
    """Whether what the user passed to `study.apply` stands for an export's folder, and not for a string of items."""
    if not isinstance(given, str):
        return True
    # The empty string is the baseline's, although as a path it would be the current folder.
    return given != "" and os.path.isdir(user_path(given))


@dataclass(frozen=True)
class ExportedPicks:
    """The picks of an export, in the units and variables of the study that made it."""

    # A string whose items all select by name.
    string: str
    # The lab's name for each of Poseidon's variables. Format 1 does not record them.
    variables: Mapping[str, str] | None


def read_exported_picks(folder: Path, canonical_hash: str) -> ExportedPicks:
    """Read the picks from an export's folder.

    This raises if the export is damaged, is from a newer release, or is of a kernel with another `canonical_hash`.
    """
    manifest = read_json(folder / MANIFEST)
    try:
        if manifest["format"] > FORMAT:
            raise LabError(
                f"{folder} was exported by a newer poseidon-lab (format {manifest['format']}). Upgrade to read it."
            )
        if manifest["canonical_hash"] != canonical_hash:
            raise LabError(
                f"{folder} was exported from another kernel, {manifest.get('kernel')!r}, "
                "or from another version of this one."
            )
        if manifest["format"] == 1:
            return ExportedPicks(manifest["picks"].strip(), variables=None)
        return ExportedPicks(_string_by_names(folder, manifest), dict(manifest["variables"]))
    except (LookupError, TypeError, ValueError, AttributeError):
        raise LabError(f"{folder / MANIFEST} is damaged, or is not from poseidon-lab.") from None


def _string_by_names(folder: Path, manifest: Manifest) -> str:
    """Return the folder's string with each item replaced by the `pick` that the manifest lists for the item.

    This raises if the string's file is empty, or has an item that the manifest lacks.
    """
    pick_by_item = {item: entry["pick"] for entry in manifest["candidates"] for item in entry["items"]}
    path = folder / STRING_FILE
    text = read_text(path)
    # Even the baseline's file, which has no items, holds a newline.
    if not text:
        raise LabError(f"{path} is empty. Put a pick's string there, or export again.")
    picks = []
    for item in pins.split_items(text):
        if item not in pick_by_item:
            raise LabError(
                f"{path} holds {excerpt(item, pins.QUOTED_LENGTH)}, which {MANIFEST} does not list."
            )
        picks.append(pick_by_item[item])
    return ",".join(picks)
