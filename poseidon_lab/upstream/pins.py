"""The grammar of the -poseidon-apply-rewrites string, which G4 calls -poseidon-pin."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from poseidon_lab.candidates.units import Candidate
from poseidon_lab.errors import LabError
from poseidon_lab.upstream.dialects import G2, Dialect, in_g2
from poseidon_lab.upstream.herbie_syntax import answer

_ITEM = re.compile(r"(?:(.+?):)??((?:R|A|M|PT|P)\d+)(?:_(\d+)|=(.+))")
# What is often copied along with the string: its flag, or the start of the line that a compile prints.
_LEAD = re.compile(r"-*poseidon-(apply-rewrites|pin)=|\[poseidon\] pin:")
_STEP_ORDER = ("R", "M", "P")


@dataclass(frozen=True)
class Pin:
    # In G2's letters.
    unit: str
    # One of the two is given.
    ordinal: int | None
    name: str | None
    # Whether G2 could have read it as it was written.
    is_g2: bool

    def __str__(self) -> str:
        return f"{self.unit}={self.name}" if self.name else f"{self.unit}_{self.ordinal}"


def in_step_order(picks: Iterable[Candidate]) -> list[Candidate]:
    return sorted(picks, key=lambda pick: (_STEP_ORDER.index(pick.unit[0]), len(pick.unit), pick.unit))


def upstream_name(candidate: Candidate, variables: Mapping[str, str]) -> str:
    change = candidate.replacement
    return answer(change.expr, variables) if change else candidate.name


def by_name(pick: Candidate, variables: Mapping[str, str], site: str = "", dialect: Dialect = G2) -> str:
    item = f"{dialect.unit(pick.unit)}={upstream_name(pick, variables)}"
    return f"{dialect.site(site)}:{item}" if site else item


def read_pins(text: str, sites: Collection[str]) -> list[Pin]:
    """The items that apply at the site that has these names."""
    items = [item.strip() for item in _LEAD.sub("", text).strip().strip("'\"").split(",")]
    pins, others = [], []
    for item in filter(None, items):
        if not (parts := _ITEM.fullmatch(item)):
            raise LabError(f"{item!r} is no item of -poseidon-apply-rewrites. Items look like R0_0 or PT1_2.")
        site, unit, ordinal, name = parts.groups()
        if site is None or site in sites:
            is_g2 = site is None and name is None and unit == in_g2(unit)
            pins.append(Pin(in_g2(unit), None if ordinal is None else int(ordinal), name, is_g2))
        else:
            others.append(site)
    if others and not pins:
        raise LabError(f"This string is for the site {others[0]}, not for {next(iter(sites))}.")
    return pins
