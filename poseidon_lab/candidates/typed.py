"""Turns a rewrite that the user typed, for `study.add_rewrite`, into a candidate.

The rewrite is read at the output that it is for, and compared with that output's exact values. If the study has an
equal candidate already, that one is used, so a name that is pasted from `study.candidates` finds its own row.
"""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from poseidon_lab.candidates.algebra.problem import Rewrite
from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.guards.replacements import matched_roundings
from poseidon_lab.candidates.rewrites import as_candidate
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.source_names import input_meant
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.formula import formula, is_infix
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import BY_FORMAT_NAME, Array, Type
from poseidon_lab.ir.values import Value
from poseidon_lab.reference import metrics
from poseidon_lab.reference.exact import exact_values

# A candidate that computes in other formats than its result's has a name that ends like "[binary32 and binary64]".
_FORMAT = "|".join(BY_FORMAT_NAME)
_FORMATS_SUFFIX = re.compile(rf"\[((?:{_FORMAT})(?:\s+and\s+(?:{_FORMAT}))*)\]\s*$")
# Two exact values of one real function may be rounded to neighbouring floats, but no further apart.
_SAME_FUNCTION_ULPS = 1


@dataclass(frozen=True)
class _ParsedRewrite:
    """A rewrite as a real expression over one site's inputs, with the formats that it is to compute in."""

    site: Site
    expr: Expr
    formats: frozenset[Type]

    @property
    def widest_format(self) -> Type:
        """The format that it is computed in. Text does not say which operation has which of several formats."""
        return max(self.formats, key=lambda type_: type_.format.bits)

    def differing_points(self) -> Array:
        """Return the positions of the site's points at which its exact value is not the output's."""
        values = exact_values(self.expr, self.site.columns, self.site.output.type)
        return np.flatnonzero(metrics.ulps(values, self.site.exact) > _SAME_FUNCTION_ULPS)

    def is_same_function(self) -> bool:
        """Whether the site has points, and the rewrite has the output's exact value at all of them."""
        return len(self.site.exact) > 0 and not self.differing_points().size

    def describe_difference(self) -> str:
        """Return a sentence that shows where it differs from the output, or nothing if it does not."""
        differing = self.differing_points()
        if not differing.size:
            return ""
        example = ", ".join(
            f"{name}={column[differing[0]].item()!r}" for name, column in self.site.columns.items()
        )
        return (
            f"This is not the same real function: it differs at {differing.size} of {len(self.site.exact)} points, "
            f"such as {example}."
        )

    def is_name_of(self, candidate: Candidate) -> bool:
        """Whether the candidate's name, read as a formula, is this rewrite."""
        try:
            return _parse(candidate.name, self.site, self.site.output.type) == self
        except LabError:
            # An approximation's name is a description, and no formula.
            return False


def _parse(rewrite: Any, site: Site, default_format: Type) -> _ParsedRewrite:
    """Read a rewrite over the site's inputs. It computes in `default_format`, unless its text ends with formats."""
    formats = frozenset([default_format])
    suffix = _FORMATS_SUFFIX.search(rewrite) if is_infix(rewrite) else None
    if suffix:
        formats = frozenset(BY_FORMAT_NAME[name] for name in re.findall(_FORMAT, suffix[1]))
        rewrite = rewrite[: suffix.start()]
    return _ParsedRewrite(site, formula(rewrite, list(site.columns), partial(input_meant, site)), formats)


@dataclass(frozen=True)
class KnownRewrites:
    """The rewrite units and the candidates that a study has, among which a typed rewrite must find its place."""

    # The unit of each site's rewrites, by the format that they compute in.
    site_units: Mapping[Site, Mapping[Type, str]]
    candidates: Sequence[Candidate]

    def locate(self, rewrite: Any, unit: str | None) -> _ParsedRewrite:
        """Read a rewrite at the site that it is for. This raises unless there is exactly one such site.

        Where `unit` leaves several, the site is the one whose function the rewrite is, or else the one that has it
        among its candidates.
        """
        sites = self._sites_meant(unit)
        parsed = []
        refusals = set()
        for site, default_format in sites.items():
            try:
                parsed.append(_parse(rewrite, site, default_format))
            except LabError as error:
                refusals.add(str(error))
        if not parsed and len(refusals) == 1:
            # The fault is the same at every site, so naming a unit would not help.
            raise LabError(refusals.pop())
        if len(sites) > 1:
            fitting = [each for each in parsed if each.is_same_function()]
            if not fitting:
                fitting = [each for each in parsed if self.equal_candidate(each, unit)]
            parsed = fitting
        if len(parsed) != 1:
            all_units = dict.fromkeys(name for units in self.site_units.values() for name in units.values())
            raise LabError(
                "Say which unit the rewrite replaces, with unit=. "
                f"This study's rewrite units are: {', '.join(all_units) or 'none'}."
            )
        return parsed[0]

    def _sites_meant(self, unit: str | None) -> dict[Site, Type]:
        """Return the sites that `unit` may mean, each with the format for a rewrite there. No unit means all."""
        # A unit of approximations is not in `site_units`. It is known by the outputs that its candidates replace.
        replacements = [candidate.replacement for candidate in self.candidates if candidate.unit == unit]
        replaced = {(each.subgraph, each.output) for each in replacements if each}
        sites = {}
        for site, units in self.site_units.items():
            # Where one unit serves both formats, the output's own is meant.
            formats = [type_ for type_ in (site.output.type, *units) if units[type_] == unit]
            if formats:
                sites[site] = formats[0]
            elif not unit or (site.subgraph, site.output) in replaced:
                sites[site] = site.output.type
        return sites

    def equal_candidate(self, rewrite: _ParsedRewrite, unit: str | None) -> Candidate | None:
        """Return a candidate that computes the rewrite, or has it as its name. One of `unit` is preferred."""
        has_one_format = len(rewrite.formats) == 1
        wanted = self.new_candidate(rewrite).replacement
        assert wanted
        equal = []
        for candidate in self.candidates:
            replacement = candidate.replacement
            if (
                not replacement
                or replacement.subgraph is not wanted.subgraph
                or replacement.output != wanted.output
            ):
                continue
            computes_the_same = has_one_format and replacement.expr is wanted.expr
            if computes_the_same or rewrite.is_name_of(candidate):
                equal.append(candidate)
        if equal:
            return next((candidate for candidate in equal if candidate.unit == unit), equal[0])
        if has_one_format:
            return None
        # It would be added in its widest format, and may have been so before.
        return self.equal_candidate(replace(rewrite, formats=frozenset([rewrite.widest_format])), unit)

    def new_candidate(self, rewrite: _ParsedRewrite, difference: str = "") -> Candidate:
        """Make a candidate of the rewrite. Its derivation shows the `difference` from the output, if there is one."""
        steps = ["given by the user"]
        if difference:
            steps.append(difference)
        type_ = rewrite.widest_format
        unit = self.site_units[rewrite.site][type_]
        return as_candidate(rewrite.site, unit, Rewrite(rewrite.expr, tuple(steps)), type_, "user")


def typed_candidate(
    known: KnownRewrites, rewrite: Any, unit: str | None, roundings: Container[Value]
) -> tuple[Candidate, str]:
    """Return the candidate that equals the rewrite, or else a new one; and a warning, which may be empty.

    `roundings` are the values, such as a `floor`, that guards keep as written.
    """
    parsed = known.locate(rewrite, unit)
    warnings = []
    if difference := parsed.describe_difference():
        warnings.append(difference)
    candidate = known.equal_candidate(parsed, unit)
    if candidate is None:
        candidate = known.new_candidate(parsed, difference)
        if len(parsed.formats) > 1:
            warnings.append(f"It is computed in {parsed.widest_format.format.name} throughout.")
    assert candidate.replacement
    if matched_roundings(candidate.replacement, parsed.site, roundings) is None:
        warnings.append("It does not keep the roundings as they are written, so it may round the other way.")
    return candidate, " ".join(warnings)
