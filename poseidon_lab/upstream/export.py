"""Writes the folder that makes a Poseidon compile apply exactly the lab's picks.

A compile is one run of clang with Poseidon, and the string is the value of -poseidon-apply-rewrites. The stand-in is
a script that answers Poseidon in place of Herbie. The package's docstring defines the other terms.
"""

import hashlib
import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypedDict

from poseidon_lab.candidates.candidate import ordinal_of
from poseidon_lab.files import read_text, write_text
from poseidon_lab.frontends import llvm
from poseidon_lab.options import Options
from poseidon_lab.upstream import check_selection, pins, replay
from poseidon_lab.upstream.compile import Compile, Question
from poseidon_lab.upstream.cost_files import cost_model_text
from poseidon_lab.upstream.dialects import Dialect
from poseidon_lab.upstream.flags import generation_flags, herbie_flags, option_flags
from poseidon_lab.upstream.manifest import MANIFEST, STRING_FILE, Manifest
from poseidon_lab.upstream.profiles import write_profile

_COST_MODEL = "cost-model.csv"
_PROFILES = "poseidon.profile"
_STAND_IN = "herbie-stand-in"
_HEADER = "include/poseidon/poseidon.h"
# The start of the command line, as shell text. The user's environment says where clang and the plugin are.
_COMPILER = (
    '"${CLANG:-clang}" -fpass-plugin="$POSEIDON_PLUGIN" -Xclang -load -Xclang "$POSEIDON_PLUGIN" '
    '${POSEIDON_INCLUDE:+"-I$POSEIDON_INCLUDE"}'
)
# The name of the cache has this many hexadecimal digits of a digest, so two exports practically never share one.
_DIGEST_DIGITS = 12


@dataclass(frozen=True)
class Export:
    """What `choice.export` wrote. It can be used as the path of its folder.

    >>> choice = study.apply("PT0_0")
    >>> export = choice.export("for-poseidon", dialect="G3")
    >>> export.apply_rewrites
    'quadratic_root:PT0=All FP64(0%) + FP32(100%)'
    >>> (export.folder / "compile.sh").exists()
    True
    >>> study.apply(export) == choice
    True

    Attributes:
        folder: Where the files are.
        apply_rewrites: The string that selects the picks, in the dialect of the export.
        flags: Poseidon's flags, the first of which holds that string.
        command: The whole command line of the compile.
        numbering: Whether the numbers of the units are only predicted, or else what confirms them.
    """

    folder: Path
    apply_rewrites: str
    flags: tuple[str, ...]
    command: str
    numbering: str

    def __fspath__(self) -> str:
        return str(self.folder)


class _StandInEntry(TypedDict):
    """An entry of rewrites.json: a question that Poseidon will ask, and what the stand-in answers."""

    units: list[str]
    precision: str
    # The format of the output as written.
    source_precision: str
    question: str
    # The rewrites, each at the position of its ordinal.
    answers: list[str]


@dataclass(frozen=True, eq=False)
class ExportWriter:
    """Writes the files of one export. They serve any choice of the study, since only the string names the picks."""

    folder: Path
    compile_: Compile
    dialect: Dialect
    options: Options

    def write(self, rows: Iterable[int], manifest: Manifest) -> Export:
        """Write the export that picks these rows, and return its description.

        If the dialect lacks a flag that the export needs, this raises before it writes anything.
        """
        string = self.compile_.string(rows, self.dialect)
        string_flag = self.dialect.flag("apply-rewrites", string)
        inputs = self._inputs_of_poseidon(string)
        other_flags = self._other_flags(_cache_name(inputs))
        arguments = self._compiler_arguments(other_flags)
        flags = (string_flag, *other_flags)
        files = {
            **inputs,
            "flags.txt": "".join(f"{flag}\n" for flag in flags),
            "compile.sh": self._script(arguments),
            "check-selection": read_text(Path(check_selection.__file__)),
            _HEADER: read_text(Path(llvm.__file__).parent / _HEADER),
        }
        if self.compile_.source is None:
            files[self.compile_.printed_name] = self.compile_.printed
        files[MANIFEST] = json.dumps(manifest, indent=2)

        write_profile(self.compile_.profile, self.folder / _PROFILES, self.dialect)
        for name, contents in files.items():
            write_text(self.folder / name, contents)
            if contents.startswith("#!"):
                (self.folder / name).chmod(0o755)
        command = f"{_COMPILER} -mllvm {shlex.quote(string_flag)} {arguments}"
        return Export(self.folder, string, flags, command, manifest["numbering"])

    def _inputs_of_poseidon(self, string: str) -> dict[str, str]:
        """Return the text of each file that gives Poseidon its prices, its picks or its rewrites, by file name."""
        files = {_COST_MODEL: cost_model_text(self.compile_.costs, self.dialect), STRING_FILE: string + "\n"}
        if self._stand_in_entries:
            files[_STAND_IN] = read_text(Path(replay.__file__))
            files["rewrites.json"] = json.dumps(self._stand_in_entries, indent=2)
        return files

    @cached_property
    def _stand_in_entries(self) -> list[_StandInEntry]:
        """The contents of rewrites.json: every rewrite that the compile offers, grouped by the question it answers."""
        entries: dict[Question, _StandInEntry] = {}
        for candidate in sorted(self.compile_.offered.values(), key=ordinal_of):
            if candidate.replacement is None:
                continue
            question = self.compile_.questions[candidate.unit]
            if question not in entries:
                entries[question] = _StandInEntry(
                    units=[],
                    precision=question.precision,
                    source_precision=candidate.replacement.output.type.format.name,
                    question=question.expression,
                    answers=[],
                )
            entry = entries[question]
            if candidate.unit not in entry["units"]:
                entry["units"].append(candidate.unit)
            # Candidates come in the order of their ordinals. Equal rewrites share an ordinal, and are listed once.
            is_next_answer = ordinal_of(candidate) == len(entry["answers"])
            if is_next_answer:
                entry["answers"].append(pins.upstream_name(candidate, self.compile_.variables))
        return list(entries.values())

    def _other_flags(self, cache_name: str) -> list[str]:
        """Return all of Poseidon's flags but the one that holds the string."""
        stand_in = self.folder / _STAND_IN if self._stand_in_entries else None
        values = {
            "profile-use": self.folder / _PROFILES,
            "cost-model": self.folder / _COST_MODEL,
            **herbie_flags(self.compile_, stand_in),
            **generation_flags(self.compile_, self.dialect),
            "cache": self.folder / cache_name,
            **option_flags(self.options),
        }
        return [self.dialect.flag(name, value) for name, value in values.items()]

    def _compiler_arguments(self, poseidon_flags: Sequence[str]) -> str:
        """Return the end of clang's command line as shell text: clang's flags, Poseidon's flags and the source."""
        words = [*self.compile_.compiler_flags, "-idirafter", str(self.folder / "include")]
        for flag in poseidon_flags:
            words += ["-mllvm", flag]
        source = self.compile_.source or self.folder / self.compile_.printed_name
        return shlex.join([*words, "-c", str(source)])

    def _script(self, arguments: str) -> str:
        """Return compile.sh's text, which reads the string from its file and runs clang through check-selection."""
        string_flag = self.dialect.flag("apply-rewrites", "$pick")
        lines = [
            "#!/bin/sh",
            f"# Compiles the pick that {STRING_FILE} holds. For another pick, put its string there.",
            ': "${POSEIDON_PLUGIN:?set it to the path of the Poseidon plugin for clang}"',
            'here=$(dirname "$0")',
            f"pick=$(tr -d '\\r\\n' < \"$here/{STRING_FILE}\") || exit",
            f'exec "${{PYTHON:-python3}}" "$here/check-selection" {_COMPILER} \\',
            f'    -mllvm "{string_flag}" {arguments} "$@"',
        ]
        return "\n".join(lines) + "\n"


def _cache_name(inputs: Mapping[str, str]) -> str:
    """Return a name for Poseidon's cache folder that depends on the contents of the files in `inputs`.

    The keys within Poseidon's cache do not tell two exports apart, so exports that differ must not share a folder.
    """
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
    return f"cache-{digest[:_DIGEST_DIGITS]}"
