"""The folder that makes a Poseidon compile apply exactly the lab's picks."""

import hashlib
import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from poseidon_lab.backends.costs import CostModel
from poseidon_lab.candidates.units import Candidate, Raising, Retyping
from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text, write_text
from poseidon_lab.ir.edits import Replacement, typed_operations
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, total
from poseidon_lab.solve.drop_rules import Judge
from poseidon_lab.upstream import pins, replay
from poseidon_lab.upstream.cost_files import cost_model_text
from poseidon_lab.upstream.herbie_syntax import answer, question, variable_names
from poseidon_lab.upstream.profiles import write_profile
from poseidon_lab.upstream.reports import Report, read_json

FORMAT = 1
MANIFEST = "export.json"
_SAMPLES = 1024


@dataclass(frozen=True, eq=False)
class Compile:
    """A kernel as the compiler will see it, and the picks in its numbering."""

    source: Path
    compiler_flags: tuple[str, ...]
    processor: str
    subgraphs: Sequence[Subgraph]
    profile: Profile
    picks: Sequence[Candidate]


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


def flags_against_drop_rules(job: Compile) -> list[str]:
    """Raises if upstream would drop a pick whatever the flags."""
    flags = []
    for pick in job.picks:
        if not isinstance(pick.change, Replacement | Retyping):
            continue
        judge = Judge(pick.change.subgraph, job.profile, _SAMPLES)
        unpriced = [] if judge.is_priced else [("an input's profiled range is empty or unbounded", None)]
        for reason, flag in (
            judge.verdict(pick.change).objections if isinstance(pick.change, Replacement) else unpriced
        ):
            if flag is None:
                raise LabError(f"Poseidon would drop {pick.unit}: {reason}.")
            flags.append(flag)
    return list(dict.fromkeys(flags))


def confirm(job: Compile, report: Report) -> None:
    """Raises unless the report has the same subgraphs, in the same order, and the same sweeps."""
    theirs = [row for row in report.subgraphs.to_dict("records") if row["id"].startswith("S")]
    if len(theirs) != len(job.subgraphs):
        raise LabError(f"The report has {len(theirs)} subgraphs, and the lab finds {len(job.subgraphs)}.")
    names = variable_names(job.subgraphs)
    for row, subgraph in zip(sorted(theirs, key=lambda row: int(row["id"][1:])), job.subgraphs):
        exprs, single = typed_operations(subgraph, {}), subgraph.type.format.bits == 32
        own = [replay.parse(question(exprs[output], names))[0] for output in subgraph.outputs]
        given = [replay.parse(text or "?")[0] for text in row["outputs"]]
        if len(own) != len(given) or not all(
            any(True for _ in replay.bindings(a, b, {}, single)) for a, b in zip(own, given)
        ):
            raise LabError(
                f"The report's subgraph {row['id']} is not the lab's, so the units' numbers would differ."
            )
    summaries = {row["id"]: row["name"] or "" for row in report.candidates.to_dict("records")}
    for pick in job.picks:
        if isinstance(pick.change, Retyping | Raising) and not summaries.get(pick.item, pick.name).startswith(
            pick.name
        ):
            raise LabError(
                f"In the report {pick.item} is {summaries[pick.item]!r}, not {pick.name!r}. "
                "Use its cost model."
            )


def write_export(
    folder: Path,
    job: Compile,
    dialect: str,
    costs: CostModel,
    flags: Sequence[str],
    manifest: Mapping[str, str],
) -> Export:
    variables, profile = variable_names(job.subgraphs), job.profile
    text = (
        pins.by_names(job.picks, variables, profile.name)
        if dialect == "G3"
        else str(pins.by_ordinals(job.picks, variables))
    )
    rewrites = [
        {
            "unit": pick.unit,
            "precision": "binary32" if int(pick.unit[1:]) % 2 else "binary64",
            "source_precision": change.output.type.format.name,
            "question": question(typed_operations(change.subgraph, {})[change.output], variables),
            "answer": answer(change.expr, variables),
        }
        for pick in job.picks
        if isinstance(change := pick.change, Replacement)
    ]
    files = {
        "cost-model.csv": cost_model_text(costs, dialect, job.processor),
        "apply-rewrites.txt": text + "\n",
    }
    # Poseidon's cache is keyed on too little to be shared between exports.
    cache = hashlib.sha256(repr((files, rewrites)).encode()).hexdigest()[:12]
    own = {
        "apply-rewrites": text,
        "profile-use": folder / "poseidon.profile",
        "cost-model": folder / "cost-model.csv",
    }
    own |= {"cache": folder / f"cache-{cache}"}
    own |= {"herbie-binary": folder / "herbie-stand-in"} if rewrites else {"enable-herbie": "false"}
    own |= {"herbie-platform": "default"} if rewrites and job.processor.startswith("sm_") else {}
    never_ran = any(
        not total(profile, value, sweep.EXEC) for subgraph in job.subgraphs for value in subgraph.members
    )
    listed = (
        *(f"-poseidon-{name}={value}" for name, value in own.items()),
        *flags,
        *["-poseidon-loose-coverage"] * never_ran,
    )
    words = [
        *job.compiler_flags,
        *(word for flag in listed for word in ("-mllvm", flag)),
        "-c",
        str(job.source),
    ]
    plugin = '-fpass-plugin="$POSEIDON_PLUGIN" -Xclang -load -Xclang "$POSEIDON_PLUGIN"'
    command = f'"${{CLANG:-clang}}" {plugin} {shlex.join(words)}'
    files["flags.txt"] = "".join(f"{flag}\n" for flag in listed)
    check = ': "${POSEIDON_PLUGIN:?set it to the path of the Poseidon plugin for clang}"'
    files["compile.sh"] = f'#!/bin/sh\n{check}\nexec {command} "$@"\n'
    if rewrites:
        files |= {
            "herbie-stand-in": read_text(Path(replay.__file__)),
            "rewrites.json": json.dumps(rewrites, indent=2),
        }
    files[MANIFEST] = json.dumps(
        {"format": FORMAT, "dialect": dialect, "apply_rewrites": text, **manifest}, indent=2
    )
    write_profile(profile, folder / "poseidon.profile", dialect)
    for name, contents in files.items():
        write_text(folder / name, contents)
        if contents.startswith("#!"):
            (folder / name).chmod(0o755)
    return Export(folder, text, listed, command, manifest["numbering"])


def exported_picks(folder: Path, canonical_hash: str) -> str:
    """The picks of an export, by names."""
    data = read_json(folder / MANIFEST)
    if (
        not isinstance(data, dict)
        or not isinstance(data.get("picks"), str)
        or not isinstance(data.get("format"), int)
    ):
        raise LabError(f"{folder / MANIFEST} is damaged, or is not from poseidon-lab.")
    if data["format"] > FORMAT:
        raise LabError(
            f"{folder} was exported by a newer poseidon-lab (format {data['format']}). Upgrade to read it."
        )
    if data.get("canonical_hash") != canonical_hash:
        raise LabError(
            f"{folder} was exported from another kernel, {data.get('kernel')!r}, "
            "or from another version of this one."
        )
    return str(data["picks"])
