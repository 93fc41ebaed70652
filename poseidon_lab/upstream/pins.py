"""The grammar of the -poseidon-apply-rewrites string, which G4 calls -poseidon-pin.

The string is a list of items with commas between them. An item is `[site:]unit_ordinal` or `[site:]unit=name`.
Here a site has Poseidon's meaning, a whole function, and a `Pin` is an item that has been parsed.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.errors import LabError
from poseidon_lab.upstream.dialects import G2, Dialect, in_g2
from poseidon_lab.upstream.herbie_syntax import answer

# A site and a name may both hold colons. So an item is first tried without a site, and then with the shortest one.
_ITEM = re.compile(r"(?:(?P<site>.+?):)??(?P<unit>(?:R|A|M|PT|P)\d+)(?:_(?P<ordinal>\d+)|=(?P<name>.+))")
# What is often copied along with the string: its flag, or the start of the line that a compile prints.
_PASTED_PREFIX = re.compile(r"-*poseidon-(apply-rewrites|pin)=|\[poseidon\] pin:")
# The first letters of the units, in the order in which Poseidon's own solver applies them.
_STEP_ORDER = ("R", "M", "P")
# A message quotes at most this many characters of an item, since a rewrite can have thousands.
QUOTED_LENGTH = 200


@dataclass(frozen=True)
class Pin:
    """An item of a string, without its site."""

    # The unit, as G2 spells it.
    unit: str
    # Exactly one of these two is given.
    ordinal: int | None
    name: str | None
    # Whether G2 could have read the item as it was written.
    is_g2: bool

    @property
    def is_rewrite(self) -> bool:
        return self.unit.startswith("R")

    def __str__(self) -> str:
        return f"{self.unit}={self.name}" if self.name else f"{self.unit}_{self.ordinal}"


def in_step_order(picks: Iterable[Candidate]) -> list[Candidate]:
    """Sort picks into the order in which Poseidon's own solver applies them.

    The order matters, since Poseidon applies a string's items as they are written. Rewrites come first, then
    products, then precision changes, each by the number of its unit.
    """
    # Comparing lengths before texts puts R2 before R10.
    return sorted(picks, key=lambda pick: (_STEP_ORDER.index(pick.unit[0]), len(pick.unit), pick.unit))


def upstream_name(candidate: Candidate, variables: Mapping[str, str]) -> str:
    """Return what Poseidon calls a candidate. A rewrite's name is its text in Herbie's syntax.

    `variables` has Poseidon's variable for each of the lab's names.
    """
    if candidate.replacement:
        return answer(candidate.replacement.expr, variables)
    return candidate.name


def by_name(pick: Candidate, variables: Mapping[str, str], dialect: Dialect = G2) -> str:
    """Return the item `unit=name` for a candidate."""
    return f"{dialect.unit(pick.unit)}={upstream_name(pick, variables)}"


def split_items(text: str) -> list[str]:
    """Return the items of a string. Poseidon trims each, and ignores those that are empty."""
    return [item.strip() for item in text.split(",") if item.strip()]


def read_pins(text: str, site_names: Sequence[str]) -> list[Pin]:
    """Parse a string, and return the items that apply to the function that goes by any of `site_names`.

    An item that names no site applies to every function. This raises if an item is malformed, or if every item is for
    another site.
    """
    unquoted = _PASTED_PREFIX.sub("", text).strip().strip("'\"")
    pins = []
    other_sites = []
    for item in split_items(unquoted):
        match = _ITEM.fullmatch(item)
        if not match:
            raise LabError(f"{item!r} is no item of -poseidon-apply-rewrites. Items look like R0_0 or PT1_2.")
        if match["site"] is None or match["site"] in site_names:
            pins.append(_pin_of(match))
        else:
            other_sites.append(match["site"])
    if other_sites and not pins:
        raise LabError(f"This string is for the site {other_sites[0]}, not for {site_names[0]}.")
    return pins


def _pin_of(item: re.Match[str]) -> Pin:
    """Return the pin for a match of `_ITEM`. G2 can read only an ordinal, with its own units and without a site."""
    unit = in_g2(item["unit"])
    if item["name"] is not None:
        return Pin(unit, ordinal=None, name=item["name"], is_g2=False)
    is_g2 = item["site"] is None and item["unit"] == unit
    return Pin(unit, ordinal=int(item["ordinal"]), name=None, is_g2=is_g2)
