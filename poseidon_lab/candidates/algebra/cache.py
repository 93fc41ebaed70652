"""Finished searches on disk, under a digest of everything that decides their answer."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from poseidon_lab.candidates.algebra.problem import Outcome, Problem, Rewrite
from poseidon_lab.errors import LabError
from poseidon_lab.files import cache_folder, code_digest, read_text, write_text
from poseidon_lab.ir.expr import flatten, unflatten
from poseidon_lab.ir.types import Type


def cached(problem: Problem, options: object, search: Callable[[], Outcome]) -> Outcome:
    """`options` must have a repr that holds whatever else `search` depends on."""
    if problem.where:  # What a Python predicate accepts cannot be put into a key.
        return search()
    exprs = [
        expr and flatten(expr) for expr in (problem.expr, problem.written, problem.path, problem.precondition)
    ]
    prices = sorted(problem.costs.rows.items()), problem.costs.without_calls is None
    digest = hashlib.sha256(
        repr((code_digest(), exprs, problem.box, prices, sorted(problem.exclude), options)).encode()
    )
    for name, column in problem.columns.items():
        digest.update(name.encode() + column.tobytes())
    path = cache_folder() / "searches" / f"{digest.hexdigest()}.json"
    with suppress(LabError, ValueError, LookupError, TypeError):
        return _decode(json.loads(read_text(path)))
    outcome = search()
    if outcome.complete:
        with suppress(LabError):  # A cache that cannot be written only costs time.
            write_text(path, json.dumps(_encode(outcome)))
    return outcome


def _encode(outcome: Outcome) -> dict[str, Any]:
    def encoded(rewrite: Rewrite) -> dict[str, Any]:
        return vars(rewrite) | {
            "expr": flatten(rewrite.expr),
            "guard": rewrite.guard and flatten(rewrite.guard),
        }

    rewrites = {type_: [encoded(rewrite) for rewrite in found] for type_, found in outcome.rewrites.items()}
    return vars(outcome) | {"rewrites": rewrites}


def _decode(data: dict[str, Any]) -> Outcome:
    def decoded(row: dict[str, Any]) -> Rewrite:
        exprs = {key: row[key] and unflatten(row[key]) for key in ("expr", "guard")}
        fields: dict[str, Any] = {**row, **exprs, "steps": tuple(row["steps"])}
        return Rewrite(**fields)

    rewrites = {Type(type_): tuple(map(decoded, rows)) for type_, rows in data["rewrites"].items()}
    return Outcome(rewrites, data["stopped"], True, tuple(map(tuple, data["dropped"])))
