"""Finds the output that a rewrite from a real run of Poseidon is meant for.

The number of the rewrite's unit does not always say. By default (-poseidon-herbie-arrays), Poseidon asks Herbie about
several outputs at once, as an array, and the numbers of the units then depend on which arrays got an answer. So the
rewrite is also evaluated at each output that has its variables, and compared with that output's exact values.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.numbering import unit_number
from poseidon_lab.candidates.sites import Site
from poseidon_lab.errors import LabError
from poseidon_lab.excerpts import excerpt
from poseidon_lab.ir.expr import Expr, variables
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F64
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import total
from poseidon_lab.solve.findings import Findings
from poseidon_lab.targets.arrays import evaluate
from poseidon_lab.upstream.herbie_syntax import read_answer
from poseidon_lab.upstream.pins import QUOTED_LENGTH, Pin

# A rewrite goes to an output that its unit does not name only if its median relative error there is below
# _CLOSE_ERROR, and _CLEARLY_CLOSER times smaller than at the output that its unit does name. Laxer limits would let a
# chance likeness move a rewrite, and stricter ones would leave a rough approximation at the wrong output.
_CLOSE_ERROR = 0.01
_CLEARLY_CLOSER = 10


@dataclass(frozen=True, eq=False)
class PlacedRewrite:
    """A rewrite as an expression over the inputs of one output."""

    site: Site
    expr: Expr
    # Its median relative error against that output's exact values, which is at most 1.
    median_error: float


def place_rewrite(
    findings: Findings, pin: Pin, names: Mapping[str, str], *, trust_unit: bool
) -> PlacedRewrite:
    """Return the rewrite that a pin spells out, placed at the output that it is meant for, or raise if none fits.

    `names` has the study's name for each of Poseidon's variables v0, v1, ... With `trust_unit`, the rewrite goes to
    the output of the pin's unit, unless its error is clearly smaller at another output. Without `trust_unit`, it goes
    to the output where its error is smallest, provided that this error is small.
    """
    placings = list(_possible_placings(findings, str(pin.name), names))
    by_unit = None
    if trust_unit:
        by_unit = next(
            (each for each in placings if pin.unit in findings.site_units[each.site].values()), None
        )
    error_to_beat = _CLOSE_ERROR
    if by_unit:
        error_to_beat = min(error_to_beat, by_unit.median_error / _CLEARLY_CLOSER)
    closest = min(placings, key=lambda placing: placing.median_error, default=None)
    if closest and closest.median_error < error_to_beat:
        return closest
    if by_unit:
        return by_unit
    raise LabError(
        f"{excerpt(str(pin), QUOTED_LENGTH)} is no rewrite in Herbie's syntax of any of this study's outputs, "
        f"whose variables are {', '.join(names)}."
    )


def _possible_placings(findings: Findings, text: str, names: Mapping[str, str]) -> Iterator[PlacedRewrite]:
    """Yield the rewrite `text`, in Herbie's syntax, placed at each output whose inputs include all its variables."""
    for site in _first_unit_numbers(findings):
        value_named = {site.subgraph.names[value]: value for value in site.subgraph.inputs}
        inputs = {
            variable: (name, value_named[name]) for variable, name in names.items() if name in site.columns
        }
        try:
            expr = read_answer(text, inputs, site.output.type)
        except LabError:
            continue
        yield PlacedRewrite(site, expr, _median_error(site, expr))


def _median_error(site: Site, expr: Expr) -> float:
    """Return the median relative error of an expression at the site's points, or 1 if the site has no points.

    An error that is above 1 or NaN counts as 1.
    """
    if not len(site.exact):
        return 1.0
    with np.errstate(all="ignore"):
        values = evaluate(expr, site.columns, site.output.type)
        errors = np.where(values == site.exact, 0, np.abs(values / site.exact - 1))
    return float(np.median(np.fmin(errors, 1)))


class _ArrayGroup(NamedTuple):
    """What outputs must have in common for Poseidon to put them into one array."""

    subgraph: Subgraph
    inputs: frozenset[str]
    executions: float


def _array_group(findings: Findings, site: Site) -> _ArrayGroup:
    executions = total(findings.profile, site.output, sweep.EXEC)
    return _ArrayGroup(site.subgraph, frozenset(variables(site.expr)), executions)


def first_unit_shifted_by_arrays(findings: Findings) -> int | None:
    """Return the number of the first R unit that Poseidon numbers differently if it uses arrays, or None.

    An array changes the numbers of all the units of its subgraph, and so also of the units of all later subgraphs.
    """
    numbers = _first_unit_numbers(findings)
    group_sizes = Counter(_array_group(findings, site) for site in numbers)
    with_arrays = {group.subgraph for group, size in group_sizes.items() if size > 1}
    return min((number for site, number in numbers.items() if site.subgraph in with_arrays), default=None)


def _first_unit_numbers(findings: Findings) -> dict[Site, int]:
    """Map each site that has R units to the number of the first of its two, which is the one for binary64."""
    first_units = {site: units[F64] for site, units in findings.site_units.items()}
    return {site: unit_number(unit) for site, unit in first_units.items() if unit.startswith("R")}
