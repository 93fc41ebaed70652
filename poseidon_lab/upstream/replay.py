#!/usr/bin/env python3
"""Stands in for Herbie: answers Poseidon with the rewrites in rewrites.json, in their order.

Poseidon sends one FPCore for each expression. The compiler may number variables, and order commuting operands,
otherwise than the lab predicted. So each is matched against the lab's questions up to those differences, and
the answers are renamed to fit.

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
# The first two operands of these may be swapped.
_COMMUTATIVE = ("+", "*", "fma", "fmax", "fmin", "hypot")
# A symmetric expression matches under exponentially many renamings. Keeping only so many bounds the time,
# at the risk of missing a match.
_MAX_RENAMINGS = 64
# The compiler may print a double with fewer digits than it takes to identify it.
_RELATIVE_TOLERANCE = 1e-15
# Expressions nest as deeply as the kernel is long, and the matching is recursive.
_RECURSION_LIMIT = 20_000
# This is Herbie's answer where it has no rewrite.
_NO_ANSWER = "#f"


def parse(text: str) -> list[Any]:
    """Return the S-expressions in `text` as nested lists of strings."""
    open_lists: list[list[Any]] = [[]]
    for token in re.findall(r'"[^"]*"|[()\[\]]|[^\s()\[\]]+', text):
        if token in ("(", "["):
            open_lists.append([])
        elif token in (")", "]"):
            closed = open_lists.pop()
            open_lists[-1].append(closed)
        else:
            open_lists[-1].append(token)
    return open_lists[0]


def _same_constant(a: str, b: str, single: bool) -> bool:
    """Say whether two atoms are the same number, in binary32 if `single`, or else the same word."""
    try:
        x = float(Fraction(a))
        y = float(Fraction(b))
        if single:
            return struct.pack("f", x) == struct.pack("f", y)
        return abs(x - y) <= _RELATIVE_TOLERANCE * abs(x)
    except (ValueError, OverflowError):
        return a == b


def bindings(pattern: Any, expr: Any, bound: dict[str, str], single: bool) -> Iterator[dict[str, str]]:
    """Yield each one-to-one renaming of variables that extends `bound` and turns `pattern` into `expr`.

    With `single`, constants need to agree only in binary32.
    """
    if isinstance(pattern, list) and isinstance(expr, list):
        if pattern[0] == expr[0] and len(pattern) == len(expr):
            for operands in _operand_orders(expr):
                yield from _operand_bindings(pattern[1:], operands, bound, single)
    elif isinstance(pattern, str) and isinstance(expr, str):
        if not _VARIABLE.fullmatch(pattern):
            if _same_constant(pattern, expr, single):
                yield bound
        elif _can_bind(pattern, expr, bound):
            yield {**bound, pattern: expr}


def _can_bind(variable: str, atom: str, bound: dict[str, str]) -> bool:
    """Say whether the renaming `bound` stays one-to-one if it takes `variable` to `atom`."""
    if variable in bound:
        return bound[variable] == atom
    return bool(_VARIABLE.fullmatch(atom)) and atom not in bound.values()


def _operand_orders(expr: list[Any]) -> list[list[Any]]:
    """Return the operands of an operation, and if it commutes, also those with the first two swapped."""
    operator, *operands = expr
    if operator not in _COMMUTATIVE or operands[0] == operands[1]:
        return [operands]
    first, second, *others = operands
    return [operands, [second, first, *others]]


def _operand_bindings(
    patterns: list[Any], operands: list[Any], bound: dict[str, str], single: bool
) -> list[dict[str, str]]:
    """Return the renamings that extend `bound` and turn each pattern into the operand at its place."""
    renamings = [bound]
    for pattern, operand in zip(patterns, operands):
        distinct = {}
        for renaming in renamings:
            for extended in bindings(pattern, operand, renaming, single):
                distinct[frozenset(extended.items())] = extended
        renamings = list(distinct.values())[:_MAX_RENAMINGS]
    return renamings


def renamed(text: str, names: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda variable: names[variable[0]], text)


def _answers(expr: Any, precision: str, units: list[dict[str, Any]]) -> list[str]:
    """Return the rewrites of the unit whose question is `expr`, in the compiler's variables."""
    matches = []
    for unit in units:
        if unit["precision"] != precision:
            continue
        question = parse(unit["question"])[0]
        for names in bindings(question, expr, {}, single=unit["source_precision"] == "binary32"):
            changed_names = [old for old, new in names.items() if old != new]
            matches.append((len(changed_names), [renamed(answer, names) for answer in unit["answers"]]))
    if not matches:
        return [_NO_ANSWER]
    # Where one shape occurs twice, the match that renames the fewest variables tells the two apart.
    _, answers = min(matches)
    return answers


def reply(core: list[Any], units: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the entry of Herbie's results.json for one parsed FPCore."""
    _fpcore, _variables, *keys_and_values, expr = core
    properties = dict(zip(keys_and_values[::2], keys_and_values[1::2]))
    precision = properties.get(":precision", "binary64")
    output, *alternatives = _answers(expr, precision, units)
    # Poseidon numbers the output first, and then the alternatives. It only displays their costs and errors.
    cost_and_error = [1, 0]
    return {
        "name": properties.get(":name", "").strip('"'),
        "output": output,
        "bits": int(precision[len("binary") :]),
        "status": "imp-start",
        "cost-accuracy": [cost_and_error, cost_and_error, [[*cost_and_error, text] for text in alternatives]],
    }


def main(args: list[str]) -> None:
    """Answer a command line that is meant for Herbie. Only its last two words matter."""
    if len(args) < 2:
        sys.exit(
            "Pass this to Poseidon as -poseidon-herbie-binary. It takes an input file and an output folder."
        )
    input_file, output_folder = map(Path, args[-2:])
    units = json.loads(Path(__file__).with_name("rewrites.json").read_text(encoding="utf-8"))
    cores = parse(input_file.read_text(encoding="utf-8"))
    output_folder.mkdir(parents=True, exist_ok=True)
    results = {"tests": [reply(core, units) for core in cores]}
    (output_folder / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    sys.setrecursionlimit(_RECURSION_LIMIT)
    main(sys.argv[1:])
