"""A user's own rewrite, as a candidate."""

from contextlib import suppress
from typing import Any

import numpy as np

from poseidon_lab.candidates.algebra.problem import Rewrite
from poseidon_lab.candidates.guards.replacements import matched_roundings
from poseidon_lab.candidates.rewrites import as_candidate
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import Candidate, ordinal_of
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.formula import formula
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import Type
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.solve.drop_rules import numbered
from poseidon_lab.study.bench import Bench


def own_candidate(bench: Bench, rewrite: Any, unit: str | None) -> tuple[Candidate, str]:
    """And a warning, if it is not the same real function or may round otherwise."""
    site, type_, expr = _place(bench, rewrite, unit)
    warning = ""
    if (wrong := _differing_rows(site, expr)).size:
        point = ", ".join(f"{name}={column[wrong[0]].item()!r}" for name, column in site.columns.items())
        warning = (
            f"This is not the same real function: it differs at {wrong.size} of {len(site.exact)} points"
        )
        warning += f", such as {point}."
    own = Rewrite(expr, ("given by the user", *filter(None, [warning])))
    candidate = as_candidate(site, bench.proposal.units[site][type_], own, type_, "user")
    assert isinstance(candidate.change, Replacement)
    if bench.guarding and matched_roundings(candidate.change, site, bench.guarding.roundings) is None:
        warning += " It does not keep the roundings as they are written, so it may round the other way."
    return candidate, warning.strip()


def add_candidate(bench: Bench, candidate: Candidate) -> int:
    """Its row. Its ordinal comes after those of its unit's other rewrites, which keep theirs."""
    candidates = bench.proposal.candidates
    earlier = sorted((c for c in candidates if c.unit == candidate.unit and c.item), key=ordinal_of)
    candidates.append(numbered([*earlier, candidate], bench.pricer.profile)[-1])
    return len(candidates) - 1


def _differing_rows(site: Site, expr: Expr) -> Any:
    return np.flatnonzero(metrics.ulps(exact_values(expr, site.columns, site.output.type), site.exact) > 1)


def _place(bench: Bench, rewrite: Any, unit: str | None) -> tuple[Site, Type, Expr]:
    """The site that `unit` names; without one, the only site, or the only one that the rewrite equals."""
    units = bench.proposal.units
    names = ", ".join(dict.fromkeys(name for own in units.values() for name in own.values())) or "none"
    # A unit of approximations stands for the same value as a rewrite unit does.
    changes = [
        c.change for c in bench.proposal.candidates if c.unit == unit and isinstance(c.change, Replacement)
    ]
    replaced = {(change.subgraph, change.output) for change in changes}
    places = [
        (s, t)
        for s, own in units.items()
        for t in (s.output.type, *own)
        if own[t] == (unit or own[s.output.type])
        or ((s.subgraph, s.output) in replaced and unit not in own.values())
    ]
    places = list({site: (site, type_) for site, type_ in reversed(places)}.values())
    if len(places) == 1:
        return *places[0], formula(rewrite, list(places[0][0].columns))
    equal = []
    for site, type_ in places:
        with suppress(LabError):
            expr = formula(rewrite, list(site.columns))
            equal += [(site, type_, expr)] * bool(len(site.exact) and not _differing_rows(site, expr).size)
    if len(equal) != 1:
        raise LabError(
            f"Say which unit the rewrite replaces, with unit=. This study's rewrite units are: {names}."
        )
    return equal[0]
