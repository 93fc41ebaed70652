#!/usr/bin/env python3
"""Stands in for Herbie: answers Poseidon with the rewrites in rewrites.json, in their order.

An export holds a copy of this file. It needs nothing but Python 3.
"""

from __future__ import annotations

import json
import re
import struct
import sys
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

_VARIABLE = re.compile(r"\bv\d+\b")


def parse(text: str) -> list[Any]:
    stack: list[list[Any]] = [[]]
    for token in re.findall(r'"[^"]*"|[()\[\]]|[^\s()\[\]]+', text):
        if token in "([":
            stack.append([])
        elif token in ")]":
            stack[-2].append(stack.pop())
        else:
            stack[-1].append(token)
    return stack[0]


def same_number(a: str, b: str, single: bool) -> bool:
    try:
        x, y = float(Fraction(a)), float(Fraction(b))
        return struct.pack("f", x) == struct.pack("f", y) if single else abs(x - y) <= 1e-15 * abs(x)
    except (ValueError, OverflowError):
        return a == b


def bindings(pattern: Any, expr: Any, bound: dict[str, str], single: bool) -> Iterator[dict[str, str]]:
    """Each one-to-one renaming of the pattern's variables under which it is `expr`."""
    if isinstance(pattern, list):
        if isinstance(expr, list) and (pattern[0], len(pattern)) == (expr[0], len(expr)):
            commutes = pattern[0] in ("+", "*", "fma", "fmax", "fmin", "hypot") and expr[1] != expr[2]
            for args in [expr[1:], [expr[2], expr[1], *expr[3:]]] if commutes else [expr[1:]]:
                found = [bound]
                for part, arg in zip(pattern[1:], args):
                    more = (new for old in found for new in bindings(part, arg, old, single))
                    found = list({tuple(sorted(new.items())): new for new in more}.values())[:64]
                yield from found
    elif isinstance(expr, list):
        return
    elif not _VARIABLE.fullmatch(pattern):
        yield from [bound] * same_number(pattern, expr, single)
    elif bound.get(pattern) == expr or (
        pattern not in bound and _VARIABLE.fullmatch(expr) and expr not in bound.values()
    ):
        yield {**bound, pattern: expr}


def renamed(text: str, names: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda found: names[found[0]], text)


def reply(core: list[Any], units: list[dict[str, Any]]) -> dict[str, Any]:
    properties = dict(zip(core[2:-1:2], core[3:-1:2]))
    precision = properties.get(":precision", "binary64")
    matches = []
    for unit in units:
        if unit["precision"] != precision:
            continue
        for names in bindings(
            parse(unit["question"])[0], core[-1], {}, unit["source_precision"] == "binary32"
        ):
            renamings = sum(old != new for old, new in names.items())
            matches.append((renamings, [renamed(answer, names) for answer in unit["answers"]]))
    # Where one shape occurs twice, the variables that the lab predicted tell the two apart.
    first, *others = min(matches)[1] if matches else ["#f"]
    # Poseidon numbers the output first, and then the alternatives. It only displays their figures.
    return {
        "name": properties.get(":name", "").strip('"'),
        "output": first,
        "bits": int(precision[-2:]),
        "status": "imp-start",
        "cost-accuracy": [[1, 0], [1, 0], [[1, 0, answer] for answer in others]],
    }


def main(args: list[str]) -> None:
    if len(args) < 2:
        sys.exit(
            "Pass this to Poseidon as -poseidon-herbie-binary. It takes an input file and an output folder."
        )
    rewrites = json.loads(Path(__file__).with_name("rewrites.json").read_text(encoding="utf-8"))
    cores, folder = parse(Path(args[-2]).read_text(encoding="utf-8")), Path(args[-1])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps({"tests": [reply(core, rewrites) for core in cores]}))


if __name__ == "__main__":
    sys.setrecursionlimit(20_000)
    main(sys.argv[1:])
