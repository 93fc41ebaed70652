#!/usr/bin/env python3
"""Runs a Poseidon compile, and fails unless the compiler says that it selected what the string stands for.

An export holds a copy of this file, which reads the other files beside it. It needs nothing but Python 3.
"""

from __future__ import annotations

import json
import runpy
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parent
_FLAGS = ("-poseidon-apply-rewrites=", "-poseidon-pin=")
_ECHO = "[poseidon] Selecting "
# A rewrite can be as long as a page.
_SHOWN_CHARACTERS = 300


def shown(text: str, limit: int = _SHOWN_CHARACTERS) -> str:
    """Long text is cut between two words, and marked."""
    if len(text) <= limit:
        return text
    return f"{text[: limit + 1].rsplit(' ', 1)[0]} [...]"


def is_the_rewrite(entry: dict[str, Any], asked: str, selected: str) -> bool:
    """The stand-in renames a rewrite's variables where the compiler numbers them otherwise than the lab."""
    stand_in = runpy.run_path(str(_FOLDER / "herbie-stand-in"))
    units = json.loads((_FOLDER / "rewrites.json").read_text(encoding="utf-8"))
    unit = next(unit for unit in units if entry["unit"] in unit["units"])
    own, theirs = (stand_in["parse"](text)[0] for text in (unit["question"], asked))
    renamings = stand_in["bindings"](own, theirs, {}, unit["source_precision"] == "binary32")
    return any(stand_in["renamed"](entry["selects"], names) == selected for names in renamings)


def agrees(entry: dict[str, Any], echo: str) -> bool:
    asked, _, selected = echo.rpartition(" -> ")
    if entry["unit"].startswith("R"):
        return bool(asked) and is_the_rewrite(entry, asked, selected)
    return selected == entry["selects"]


def faults(items: list[str], entries: dict[str, dict[str, Any]], log: list[str]) -> Iterator[str]:
    for item in items:
        start = f"{_ECHO}{item}: "
        echoes = [line[len(start) :].strip() for line in log if line.startswith(start)]
        if not echoes:
            yield (
                f"The compiler did not select {shown(item)}. "
                "Is the plugin loaded, and the kernel marked in a way that this generation of Poseidon sees?"
            )
        for echo in echoes:
            if not agrees(entries[item], echo):
                yield (
                    f"{shown(item)} stands for {shown(entries[item]['selects'])}, "
                    f"but the compiler selected {shown(echo, 2 * _SHOWN_CHARACTERS)}."
                )


def output_of(command: list[str]) -> Path:
    """The last -o wins. Without one, the object is named after the source."""
    output = Path(Path(command[command.index("-c") + 1]).stem + ".o")
    for position, word in enumerate(command):
        if word == "-o":
            output = Path(command[position + 1])
        elif word.startswith("-o"):
            output = Path(word[2:])
    return output


def main(command: list[str]) -> int | str:
    """The exit status, or the message to fail with."""
    manifest = json.loads((_FOLDER / "export.json").read_text(encoding="utf-8"))
    entries = {item: entry for entry in manifest["candidates"] for item in entry["items"]}
    strings = [word.partition("=")[2] for word in command if word.startswith(_FLAGS)]
    items = [item.strip() for string in strings for item in string.split(",") if item.strip()]
    if not items:
        return "error: the string is empty. To Poseidon that means 'solve', not 'change nothing'."
    for item in items:
        if item not in entries:
            return f"error: {shown(item)} is none of the candidates that export.json lists."
    try:
        run = subprocess.run(command, stderr=subprocess.PIPE, encoding="utf-8", errors="replace")
    except OSError as error:
        return f"error: {command[0]} cannot be run ({error.strerror}). Set CLANG to the compiler."
    sys.stderr.write(run.stderr)
    if run.returncode:
        return run.returncode
    found = list(faults(items, entries, run.stderr.splitlines()))
    if not found:
        return 0
    # No build may take the wrong object for a finished one.
    if output_of(command).is_file():
        output_of(command).unlink()
    return "\n".join(["error: this compile is not what was picked. Do not use its output.", *found])


if __name__ == "__main__":
    sys.setrecursionlimit(20_000)
    sys.exit(main(sys.argv[1:]))
