#!/usr/bin/env python3
"""Runs a Poseidon compile, and fails unless the compiler says that it selected what the string stands for.

An export holds a copy of this file, which reads the export.json beside it. It needs nothing but Python 3.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_FLAGS = ("-poseidon-apply-rewrites=", "-poseidon-pin=")
_ECHO = "[poseidon] Selecting "
# A rewrite can be as long as a page.
_SHOWN_CHARACTERS = 300


def with_variables_renumbered(text: str) -> str:
    """The stand-in renames a rewrite's variables where the compiler numbers them otherwise than the lab."""
    names: dict[str, str] = {}
    return re.sub(r"\bv\d+\b", lambda found: names.setdefault(found[0], f"v{len(names)}"), text)


def faults(items: list[str], meanings: dict[str, str], log: list[str]) -> Iterator[str]:
    for item in items:
        start = f"{_ECHO}{item}: "
        echoes = [line[len(start) :].rpartition(" -> ")[2].strip() for line in log if line.startswith(start)]
        if not echoes:
            yield (
                f"The compiler did not select {item[:_SHOWN_CHARACTERS]}. "
                "Is the plugin loaded, and the kernel marked in a way that this generation of Poseidon sees?"
            )
        for echo in echoes:
            if with_variables_renumbered(echo) != with_variables_renumbered(meanings[item]):
                yield (
                    f"{item[:_SHOWN_CHARACTERS]} stands for {meanings[item][:_SHOWN_CHARACTERS]}, "
                    f"but the compiler selected {echo[:_SHOWN_CHARACTERS]}."
                )


def remove_output(command: list[str]) -> None:
    """So that no build takes the wrong object for a finished one."""
    for option, value in zip(command, command[1:]):  # noqa: RUF007 (older Pythons have no pairwise)
        if option == "-o" and Path(value).is_file():
            Path(value).unlink()


def main(command: list[str]) -> int | str:
    """The exit status, or the message to fail with."""
    manifest = json.loads(Path(__file__).with_name("export.json").read_text(encoding="utf-8"))
    meanings = {item: entry["selects"] for entry in manifest["candidates"] for item in entry["items"]}
    strings = [word.partition("=")[2] for word in command if word.startswith(_FLAGS)]
    items = [item.strip() for string in strings for item in string.split(",") if item.strip()]
    if not items:
        return "error: the string is empty. To Poseidon that means 'solve', not 'change nothing'."
    for item in items:
        if item not in meanings:
            return f"error: {item[:_SHOWN_CHARACTERS]} is none of the candidates that export.json lists."
    try:
        run = subprocess.run(command, stderr=subprocess.PIPE, encoding="utf-8", errors="replace")
    except OSError as error:
        return f"error: {command[0]} cannot be run ({error.strerror}). Set CLANG to the compiler."
    sys.stderr.write(run.stderr)
    if run.returncode:
        return run.returncode
    found = list(faults(items, meanings, run.stderr.splitlines()))
    if not found:
        return 0
    remove_output(command)
    return "\n".join(["error: this compile is not what was picked. Do not use its output.", *found])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
