"""The -poseidon-apply-rewrites string."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from poseidon_lab.candidates.units import Candidate
from poseidon_lab.errors import LabError, LabWarning
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.upstream.herbie_syntax import answer

_ITEM = re.compile(r"(?:(.+?):)??((?:R|M|PT)\d+)(?:_(\d+)|=(.+))")
_STEP_ORDER = ("R", "M", "P")


class Pins(str):
    """The string by ordinals, which also remembers it by names: `R0_0` alone does not say which rewrite."""

    by_name: str


@dataclass(frozen=True)
class Pin:
    unit: str
    # One of the two is given.
    ordinal: int | None
    name: str | None


def in_step_order(picks: Sequence[Candidate]) -> list[Candidate]:
    for pick in picks:
        if not pick.item:
            raise LabError(f"{pick.unit} cannot be exported: {pick.why_not_exportable}.")
    return sorted(picks, key=lambda pick: (_STEP_ORDER.index(pick.unit[0]), len(pick.unit), pick.unit))


def upstream_name(candidate: Candidate, variables: Mapping[str, str]) -> str:
    change = candidate.change
    return answer(change.expr, variables) if isinstance(change, Replacement) else candidate.name


def by_names(picks: Sequence[Candidate], variables: Mapping[str, str], site: str | None = None) -> str:
    prefix = f"{site}:" if site else ""
    return ",".join(f"{prefix}{pick.unit}={upstream_name(pick, variables)}" for pick in in_step_order(picks))


def by_ordinals(picks: Sequence[Candidate], variables: Mapping[str, str]) -> Pins:
    pins = Pins(",".join(str(pick.item) for pick in in_step_order(picks)))
    pins.by_name = by_names(picks, variables)
    return pins


def warn_of_conditions(picks: Sequence[Candidate], has_stand_in: bool) -> None:
    """Whatever upstream needs besides the string to apply the same picks."""
    notes, rewrites = [], [str(pick.item) for pick in picks if pick.unit.startswith("R")]
    if not picks:
        notes.append(
            "To Poseidon an empty string means 'solve', not 'change nothing'. Leave this kernel unmarked."
        )
    if rewrites and not has_stand_in:
        notes.append(
            f"{', '.join(rewrites)} selects the lab's rewrite only with the -poseidon-herbie-binary that "
            "choice.export(folder) writes. With Herbie itself it selects another."
        )
    notes += [
        f"{pick.item} counts on Poseidon offering the same products. In G3, {pick.unit}={pick.name} is safer."
        for pick in picks
        if pick.unit.startswith("M")
    ]
    notes += [
        f"Poseidon applies no guard, and {p.unit} holds only where {p.holds_on}." for p in picks if p.holds_on
    ]
    if notes:
        warnings.warn(" ".join(notes), LabWarning, stacklevel=3 + has_stand_in)


def read_pins(text: str, sites: Collection[str]) -> list[Pin]:
    """The items that apply at the site that has these names."""
    items = (
        getattr(text, "by_name", text).strip().lstrip("-").removeprefix("poseidon-apply-rewrites=").split(",")
    )
    pins, others = [], []
    for item in filter(None, map(str.strip, items)):
        if not (parts := _ITEM.fullmatch(item)):
            raise LabError(f"{item!r} is no item of -poseidon-apply-rewrites. Items look like R0_0 or PT1_2.")
        site, unit, ordinal, name = parts.groups()
        if site is None or site in sites:
            pins.append(Pin(unit, None if ordinal is None else int(ordinal), name))
        else:
            others.append(site)
    if others and not pins:
        raise LabError(f"This string is for the site {others[0]}, not for {next(iter(sites))}.")
    return pins
