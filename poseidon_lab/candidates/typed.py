"""A user's own rewrite, as a candidate."""

import re
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from poseidon_lab.candidates.algebra.problem import Rewrite
from poseidon_lab.candidates.guards.replacements import matched_roundings
from poseidon_lab.candidates.rewrites import as_candidate
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.source_names import input_meant
from poseidon_lab.candidates.units import Candidate
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.formula import formula, is_infix
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import BY_FORMAT_NAME, Array, Type
from poseidon_lab.ir.values import Value
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import exact_values

# How a candidate's name ends if it computes in other formats than its result has.
_FORMAT = "|".join(BY_FORMAT_NAME)
_FORMATS = re.compile(rf"\[((?:{_FORMAT})(?:\s+and\s+(?:{_FORMAT}))*)\]\s*$")


@dataclass(frozen=True)
class _Reading:
    """A rewrite as an expression over one site's inputs."""

    site: Site
    expr: Expr
    formats: frozenset[Type]

    @property
    def type(self) -> Type:
        """Text does not say which operation has which of several formats, so all get the widest."""
        return max(self.formats, key=lambda type_: type_.format.bits)


@dataclass(frozen=True)
class Offers:
    """What a study has already."""

    site_units: Mapping[Site, Mapping[Type, str]]
    candidates: Sequence[Candidate]


def typed_candidate(
    offers: Offers, rewrite: Any, unit: str | None, roundings: Container[Value]
) -> tuple[Candidate, str]:
    """Return the candidate that equals the rewrite, or else a new one; and a warning, which may be empty.

    `roundings` are the values, such as a `floor`, that guards keep as written.
    """
    reading = _reading(offers, rewrite, unit)
    difference = _difference(reading)
    notes = [difference]
    row = _row_of(offers, reading, unit)
    if row is None:
        candidate = _candidate(offers, reading, difference)
        if len(reading.formats) > 1:
            notes.append(f"It is computed in {reading.type.format.name} throughout.")
    else:
        candidate = offers.candidates[row]
    assert candidate.replacement
    if matched_roundings(candidate.replacement, reading.site, roundings) is None:
        notes.append("It does not keep the roundings as they are written, so it may round the other way.")
    return candidate, " ".join(filter(None, notes))


def _candidate(offers: Offers, reading: _Reading, difference: str = "") -> Candidate:
    steps = ("given by the user", *filter(None, [difference]))
    unit = offers.site_units[reading.site][reading.type]
    return as_candidate(reading.site, unit, Rewrite(reading.expr, steps), reading.type, "user")


def _row_of(offers: Offers, reading: _Reading, unit: str | None) -> int | None:
    """A candidate that computes the same, or is printed the same. One of the named unit comes first."""
    site = reading.site
    wanted = _candidate(offers, reading)
    assert wanted.replacement
    equal = []
    for row, candidate in enumerate(offers.candidates):
        change = candidate.replacement
        if change is None:
            continue
        if change.subgraph is not site.subgraph or change.output != site.output:
            continue
        computes_the_same = len(reading.formats) == 1 and change.expr is wanted.replacement.expr
        if computes_the_same or _is_printed_as(candidate, reading):
            equal.append(row)
    if not equal and len(reading.formats) > 1:
        return _row_of(offers, _Reading(site, reading.expr, frozenset([reading.type])), unit)
    return min(equal, key=lambda row: offers.candidates[row].unit != unit, default=None)


def _is_printed_as(candidate: Candidate, reading: _Reading) -> bool:
    # An approximation's name is a description, which cannot be read as a formula.
    with suppress(LabError):
        return _read(candidate.name, reading.site, reading.site.output.type) == reading
    return False


def _differing_rows(reading: _Reading) -> Array:
    site = reading.site
    values = exact_values(reading.expr, site.columns, site.output.type)
    return np.flatnonzero(metrics.ulps(values, site.exact) > 1)


def _difference(reading: _Reading) -> str:
    """Where it is not the same real function, if it is not."""
    site = reading.site
    wrong = _differing_rows(reading)
    if not wrong.size:
        return ""
    point = ", ".join(f"{name}={column[wrong[0]].item()!r}" for name, column in site.columns.items())
    return (
        f"This is not the same real function: it differs at {wrong.size} of {len(site.exact)} points, "
        f"such as {point}."
    )


def _read(rewrite: Any, site: Site, type_: Type) -> _Reading:
    """It computes in `type_`, unless its text ends with formats."""
    formats = frozenset([type_])
    if is_infix(rewrite) and (suffix := _FORMATS.search(rewrite)):
        formats = frozenset(BY_FORMAT_NAME[name] for name in re.findall(_FORMAT, suffix[1]))
        rewrite = rewrite[: suffix.start()]
    return _Reading(site, formula(rewrite, list(site.columns), partial(input_meant, site)), formats)


def _reading(offers: Offers, rewrite: Any, unit: str | None) -> _Reading:
    """At the site that `unit` names. Without one: at the only site, or the only one that it fits."""
    places = _places(offers, unit)
    readings = []
    refusals = []
    for site, type_ in places.items():
        try:
            readings.append(_read(rewrite, site, type_))
        except LabError as error:
            refusals.append(str(error))
    if not readings and len(set(refusals)) == 1:
        raise LabError(refusals[0])
    if len(places) > 1:
        equal = [own for own in readings if len(own.site.exact) and not _differing_rows(own).size]
        readings = equal or [own for own in readings if _row_of(offers, own, unit) is not None]
    if len(readings) != 1:
        units = dict.fromkeys(name for own in offers.site_units.values() for name in own.values())
        raise LabError(
            "Say which unit the rewrite replaces, with unit=. "
            f"This study's rewrite units are: {', '.join(units) or 'none'}."
        )
    return readings[0]


def _places(offers: Offers, unit: str | None) -> Mapping[Site, Type]:
    """The sites that `unit` may mean, each with the format that a rewrite there computes in."""
    # A unit of approximations stands for the same value as a rewrite unit does.
    changes = [candidate.replacement for candidate in offers.candidates if candidate.unit == unit]
    replaced = {(change.subgraph, change.output) for change in changes if change}
    places = {}
    for site, units in offers.site_units.items():
        named = [type_ for type_ in (site.output.type, *units) if units[type_] == unit]
        if named:
            places[site] = named[0]
        elif not unit or (site.subgraph, site.output) in replaced:
            places[site] = site.output.type
    return places
