"""Stores the outcomes of complete searches on disk, under a digest of everything that decides them."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from poseidon_lab.candidates.algebra.problem import Outcome, Problem, Rewrite
from poseidon_lab.errors import LabError
from poseidon_lab.files import cache_folder, code_digest, read_text, write_text
from poseidon_lab.ir.expr import Expr, Flat, flatten, unflatten
from poseidon_lab.ir.types import Type


def cached(problem: Problem, options: object, search: Callable[[], Outcome]) -> Outcome:
    """Return the stored outcome for `problem`, or else call `search` and store its outcome if that is complete.

    The repr of `options` must hold whatever else `search` depends on.
    """
    if problem.where:
        # What a Python predicate accepts cannot be put into a key.
        return search()
    path = cache_folder() / "searches" / f"{_digest(problem, options)}.json"
    # A file that is missing or damaged is made anew.
    with suppress(LabError, ValueError, LookupError, TypeError):
        return _decode_outcome(json.loads(read_text(path)))
    outcome = search()
    if outcome.complete:
        # A cache that cannot be written only costs time.
        with suppress(LabError):
            write_text(path, json.dumps(_encode_outcome(outcome)))
    return outcome


def _digest(problem: Problem, options: object) -> str:
    """Return a hash of the problem, its points and prices, the options, and the lab's own code."""
    exprs = [
        _encode_expr(expr) for expr in (problem.expr, problem.written, problem.path, problem.precondition)
    ]
    lacks_vector_prices = problem.costs.without_calls is None
    prices = (sorted(problem.costs.rows.items()), lacks_vector_prices)
    key = (code_digest(), exprs, problem.box, prices, sorted(problem.exclude), options)
    digest = hashlib.sha256(repr(key).encode())
    for name, column in problem.columns.items():
        digest.update(name.encode() + column.tobytes())
    return digest.hexdigest()


def _encode_expr(expr: Expr | None) -> Flat | None:
    return flatten(expr) if expr else None


def _encode_rewrite(rewrite: Rewrite) -> dict[str, Any]:
    return vars(rewrite) | {"expr": flatten(rewrite.expr), "guard": _encode_expr(rewrite.guard)}


def _decode_rewrite(data: dict[str, Any]) -> Rewrite:
    fields = {**data}
    fields["expr"] = unflatten(data["expr"])
    fields["steps"] = tuple(data["steps"])
    fields["guard"] = unflatten(data["guard"]) if data["guard"] else None
    return Rewrite(**fields)


def _encode_outcome(outcome: Outcome) -> dict[str, Any]:
    encoded = {type_: list(map(_encode_rewrite, rewrites)) for type_, rewrites in outcome.rewrites.items()}
    return vars(outcome) | {"rewrites": encoded}


def _decode_outcome(data: dict[str, Any]) -> Outcome:
    """Return the outcome that `_encode_outcome` stored. Only complete outcomes are ever stored."""
    rewrites = {Type(type_): tuple(map(_decode_rewrite, rows)) for type_, rows in data["rewrites"].items()}
    dropped = tuple((text, reason) for text, reason in data["dropped"])
    return Outcome(rewrites, data["stopped"], complete=True, dropped=dropped)
