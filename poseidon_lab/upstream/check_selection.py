#!/usr/bin/env python3
"""Runs a Poseidon compile, and fails unless the compiler says that it selected what the string stands for.

The string is the value of -poseidon-apply-rewrites: items such as R0_1, with commas between them. Poseidon
echoes the candidate that it takes each item for, and export.json lists the one that the lab meant.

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
# A rewrite can be as long as a page. A message quotes a few lines of it.
_SHOWN_CHARACTERS = 300
# Expressions nest as deeply as the kernel is long, and the stand-in matches them recursively.
_RECURSION_LIMIT = 20_000


def shown(text: str, limit: int = _SHOWN_CHARACTERS) -> str:
    """Return the text, cut between two words and marked as cut if it is longer than `limit`."""
    if len(text) <= limit:
        return text
    whole_words = text[: limit + 1].rsplit(" ", 1)[0]
    return f"{whole_words} [...]"


def _read_json(name: str) -> Any:
    return json.loads((_FOLDER / name).read_text(encoding="utf-8"))


def _is_the_rewrite(candidate: dict[str, Any], original: str, selected: str) -> bool:
    """Say whether the compiler's rewrite of `original` to `selected` is the lab's `candidate`.

    The compiler and the lab may number the variables differently. So this loads the export's script that stands in
    for Herbie, and renames the variables as that script does.
    """
    stand_in = runpy.run_path(str(_FOLDER / "herbie-stand-in"))
    unit = next(unit for unit in _read_json("rewrites.json") if candidate["unit"] in unit["units"])
    pattern = stand_in["parse"](unit["question"])[0]
    expr = stand_in["parse"](original)[0]
    renamings = stand_in["bindings"](pattern, expr, {}, single=unit["source_precision"] == "binary32")
    return any(stand_in["renamed"](candidate["selects"], names) == selected for names in renamings)


def _echo_agrees(candidate: dict[str, Any], echo: str) -> bool:
    """Say whether `echo`, the compiler's account of what it selected, names the candidate.

    The echo of a rewrite, whose unit starts with R, has the form `original -> selected`.
    """
    original, _, selected = echo.rpartition(" -> ")
    if candidate["unit"].startswith("R"):
        return bool(original) and _is_the_rewrite(candidate, original, selected)
    return selected == candidate["selects"]


def _faults(items: list[str], candidates: dict[str, dict[str, Any]], log: list[str]) -> Iterator[str]:
    """Yield a sentence for each item that the compiler's log does not echo, or echoes as another candidate."""
    for item in items:
        prefix = f"{_ECHO}{item}: "
        echoes = [line[len(prefix) :].strip() for line in log if line.startswith(prefix)]
        if not echoes:
            yield (
                f"The compiler did not select {shown(item)}. "
                "Is the plugin loaded, and the kernel marked in a way that this generation of Poseidon sees?"
            )
        for echo in echoes:
            if not _echo_agrees(candidates[item], echo):
                # An echo may hold two expressions, so it gets twice the room.
                yield (
                    f"{shown(item)} stands for {shown(candidates[item]['selects'])}, "
                    f"but the compiler selected {shown(echo, 2 * _SHOWN_CHARACTERS)}."
                )


def _items_in(command: list[str]) -> list[str]:
    """Return the items of every string that a command line passes to Poseidon."""
    items = []
    for word in command:
        if word.startswith(_FLAGS):
            string = word.partition("=")[2]
            items += [item.strip() for item in string.split(",") if item.strip()]
    return items


def output_of(command: list[str]) -> Path:
    """Return the file that a clang command writes: the argument of its last -o, or else the source's name with .o."""
    source = Path(command[command.index("-c") + 1])
    output = Path(source.stem + ".o")
    for position, word in enumerate(command):
        if word == "-o":
            output = Path(command[position + 1])
        elif word.startswith("-o"):
            output = Path(word[len("-o") :])
    return output


def main(command: list[str]) -> int | str:
    """Run a clang command and check what it selected. Return the exit status, or the message to fail with.

    If the check fails, the command's output file is deleted.
    """
    listed = _read_json("export.json")["candidates"]
    candidates = {item: candidate for candidate in listed for item in candidate["items"]}
    items = _items_in(command)
    if not items:
        return "error: the string is empty. To Poseidon that means 'solve', not 'change nothing'."
    for item in items:
        if item not in candidates:
            return f"error: {shown(item)} is none of the candidates that export.json lists."
    try:
        run = subprocess.run(command, stderr=subprocess.PIPE, encoding="utf-8", errors="replace")
    except OSError as error:
        return f"error: {command[0]} cannot be run ({error.strerror}). Set CLANG to the compiler."
    sys.stderr.write(run.stderr)
    if run.returncode:
        return run.returncode
    faults = list(_faults(items, candidates, run.stderr.splitlines()))
    if not faults:
        return 0
    # A build system must not find the wrong object file and take it to be up to date.
    output = output_of(command)
    if output.is_file():
        output.unlink()
    return "\n".join(["error: this compile is not what was picked. Do not use its output.", *faults])


if __name__ == "__main__":
    sys.setrecursionlimit(_RECURSION_LIMIT)
    sys.exit(main(sys.argv[1:]))
