"""The folder that makes a Poseidon compile apply exactly the lab's picks."""

import hashlib
import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from poseidon_lab.candidates.coverage import never_run
from poseidon_lab.candidates.units import ordinal_of
from poseidon_lab.errors import LabError
from poseidon_lab.excerpts import excerpt
from poseidon_lab.files import read_text, write_text
from poseidon_lab.frontends import llvm
from poseidon_lab.upstream import check_selection, pins, replay
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.cost_files import cost_model_text
from poseidon_lab.upstream.dialects import Dialect
from poseidon_lab.upstream.profiles import write_profile
from poseidon_lab.upstream.reports import read_json

FORMAT = 2
MANIFEST = "export.json"
_STRING = "apply-rewrites.txt"
_HEADER = "include/poseidon/poseidon.h"
_COMPILER = (
    '"${CLANG:-clang}" -fpass-plugin="$POSEIDON_PLUGIN" -Xclang -load -Xclang "$POSEIDON_PLUGIN" '
    '${POSEIDON_INCLUDE:+"-I$POSEIDON_INCLUDE"}'
)


@dataclass(frozen=True)
class Export:
    """What `choice.export` wrote."""

    folder: Path
    apply_rewrites: str
    # Poseidon's flags, and the whole command line.
    flags: tuple[str, ...]
    command: str
    # Whether the units' numbers are confirmed, and by what, or only predicted.
    numbering: str

    def __fspath__(self) -> str:
        return str(self.folder)


def write_export(
    folder: Path,
    job: Compile,
    rows: Iterable[int],
    dialect: Dialect,
    options: Mapping[str, object],
    manifest: Mapping[str, Any],
) -> Export:
    """`options` are further flags, by G2's names. Nothing is written if the dialect lacks one of them."""
    text = job.string(rows, dialect)
    files = {"cost-model.csv": cost_model_text(job.costs, dialect), _STRING: text + "\n"}
    if rewrites := _rewrites(job):
        files["herbie-stand-in"] = read_text(Path(replay.__file__))
        files["rewrites.json"] = json.dumps(rewrites, indent=2)
    # Poseidon's cache is keyed on too little to be shared between exports.
    digest = hashlib.sha256(repr(files).encode()).hexdigest()[:12]
    settings = {
        **_settings(folder, job, dialect, bool(rewrites)),
        "cache": folder / f"cache-{digest}",
        **options,
    }
    others = [dialect.flag(name, value) for name, value in settings.items()]
    pin = dialect.flag("apply-rewrites", text)

    source = job.source or folder / job.printed_name
    words = [*job.compiler_flags, "-idirafter", str(folder / "include")]
    words += [word for flag in others for word in ("-mllvm", flag)]
    rest = shlex.join([*words, "-c", str(source)])
    files["flags.txt"] = "".join(f"{flag}\n" for flag in (pin, *others))
    files["compile.sh"] = _script(dialect, rest)
    files["check-selection"] = read_text(Path(check_selection.__file__))
    files[_HEADER] = read_text(Path(llvm.__file__).parent / _HEADER)
    if job.source is None:
        files[job.printed_name] = job.printed
    files[MANIFEST] = json.dumps({"format": FORMAT, "dialect": dialect.name, **manifest}, indent=2)

    write_profile(job.profile, folder / "poseidon.profile", dialect)
    for name, contents in files.items():
        write_text(folder / name, contents)
        if contents.startswith("#!"):
            (folder / name).chmod(0o755)
    command = f"{_COMPILER} -mllvm {shlex.quote(pin)} {rest}"
    return Export(folder, text, (pin, *others), command, manifest["numbering"])


def _settings(folder: Path, job: Compile, dialect: Dialect, has_rewrites: bool) -> dict[str, object]:
    settings: dict[str, object] = {
        "profile-use": folder / "poseidon.profile",
        "cost-model": folder / "cost-model.csv",
        # Array cores would take the first numbers of a subgraph with several outputs.
        "herbie-arrays": "false",
    }
    if has_rewrites:
        settings["herbie-binary"] = folder / "herbie-stand-in"
        # These two rules judge on upstream's own samples. A rewrite that they dropped would shift the
        # ordinals of those after it.
        settings["min-arm-samples"] = 0
        settings["max-broken-share"] = -1
        if job.costs.is_gpu:
            settings["herbie-platform"] = "default"
    else:
        settings["enable-herbie"] = "false"
    if dialect.names_sites:
        # Without this flag, later revisions do not say what they select.
        settings["print"] = None
    elif never_run(job.function, job.profile):
        settings["loose-coverage"] = None
    return settings


def _script(dialect: Dialect, rest: str) -> str:
    lines = [
        "#!/bin/sh",
        f"# Compiles the pick that {_STRING} holds. For another pick, put its string there.",
        ': "${POSEIDON_PLUGIN:?set it to the path of the Poseidon plugin for clang}"',
        'here=$(dirname "$0")',
        f"pick=$(tr -d '\\r\\n' < \"$here/{_STRING}\") || exit",
        f'exec "${{PYTHON:-python3}}" "$here/check-selection" {_COMPILER} \\',
        f'    -mllvm "{dialect.flag("apply-rewrites", "$pick")}" {rest} "$@"',
    ]
    return "\n".join(lines) + "\n"


def _rewrites(job: Compile) -> list[dict[str, Any]]:
    """What the stand-in answers to each question, in the order of the ordinals."""
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    for candidate in sorted(job.offered.values(), key=ordinal_of):
        change = candidate.replacement
        if change is None:
            continue
        precision, question = job.questions[candidate.unit]
        if (precision, question) not in entries:
            entries[precision, question] = {
                "units": [],
                "precision": precision,
                "source_precision": change.output.type.format.name,
                "question": question,
                "answers": [],
            }
        entry = entries[precision, question]
        if candidate.unit not in entry["units"]:
            entry["units"].append(candidate.unit)
        if ordinal_of(candidate) == len(entry["answers"]):
            entry["answers"].append(pins.upstream_name(candidate, job.variables))
    return list(entries.values())


@dataclass(frozen=True)
class Exported:
    """An export's picks by names, as the study that made it numbered its units."""

    picks: str
    # The lab's name for each of upstream's variables. Format 1 does not record them.
    variables: Mapping[str, str] | None


def hash_of_format_1(folder: Path) -> str | None:
    """The kernel's hash, if the folder is an export of format 1."""
    data = read_json(folder / MANIFEST)
    if isinstance(data, dict) and data.get("format") == 1:
        return data.get("canonical_hash")
    return None


def read_export(folder: Path, canonical_hash: str) -> Exported:
    data = read_json(folder / MANIFEST)
    try:
        if data["format"] > FORMAT:
            raise LabError(
                f"{folder} was exported by a newer poseidon-lab (format {data['format']}). Upgrade to read it."
            )
        if data["canonical_hash"] != canonical_hash:
            raise LabError(
                f"{folder} was exported from another kernel, {data.get('kernel')!r}, "
                "or from another version of this one."
            )
        if data["format"] == 1:
            return Exported(data["picks"].strip(), None)
        picks = {item: entry["pick"] for entry in data["candidates"] for item in entry["items"]}
        # Even the baseline's string ends with a newline.
        if not (text := read_text(folder / _STRING)):
            raise LabError(f"{folder / _STRING} is empty. Put a pick's string there, or export again.")
        items = [item.strip() for item in text.split(",") if item.strip()]
        for item in items:
            if item not in picks:
                raise LabError(
                    f"{folder / _STRING} holds {excerpt(item, 200)}, which {MANIFEST} does not list."
                )
        return Exported(",".join(picks[item] for item in items), dict(data["variables"]))
    except (LookupError, TypeError, ValueError, AttributeError):
        raise LabError(f"{folder / MANIFEST} is damaged, or is not from poseidon-lab.") from None
