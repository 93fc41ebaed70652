"""Poseidon's generations, and how each spells what the lab exchanges with it. The lab itself speaks G2.

G1 is the version of the CGO 2026 paper, and G2 to G4 are successive later ones.

In this module a site has Poseidon's meaning: a whole function that is marked for optimization.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from poseidon_lab.errors import LabError
from poseidon_lab.targets.costs import RENAMED_ROWS

# G2 moves the body of an annotated kernel into a function with this suffix.
ANNOTATED = "_poseidon_body"


@dataclass(frozen=True, eq=False)
class Dialect:
    """The ways in which one generation differs from G2."""

    name: str
    # This is true from G3 on, where an item may give a candidate's name and site, and a site goes by the user's own
    # symbol. The same generations leave operations that never ran out of subgraphs, and lay profiles out differently.
    names_sites: bool = False
    # These map G2's name of a flag, a kind of unit or a cost row to the new one. A flag that is gone maps to None.
    flags: Mapping[str, str | None] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    cost_rows: Mapping[str, str] = field(default_factory=dict)

    def flag(self, name: str, value: object = None) -> str:
        """Return this generation's spelling of G2's flag -poseidon-`name`, or raise if it has no such flag.

        A `value` other than None is appended after an equals sign.
        """
        spelling = self.flags.get(name, name)
        if spelling is None:
            raise LabError(f"{self.name} has no -poseidon-{name}. Explore without that option.")
        return f"-poseidon-{spelling}" if value is None else f"-poseidon-{spelling}={value}"

    def unit(self, text: str) -> str:
        """Return this generation's spelling of a G2 unit such as PT0, or of a G2 item such as PT0_1."""
        return _with_kind_renamed(text, self.units)

    def site(self, symbol: str) -> str:
        """Return this generation's name for the function that G2 knows as `symbol`."""
        return symbol.removesuffix(ANNOTATED) if self.names_sites else symbol


G1 = Dialect("G1")
G2 = Dialect("G2")
G3 = Dialect("G3", names_sites=True)
G4 = replace(
    G3,
    name="G4",
    flags={
        "apply-rewrites": "pin",
        "enable-herbie": "enable-algebraic",
        "enable-multifloat": "precision-expansions",
        "enable-three-tier": "precision-three-tier",
        "expansion-components": "precision-expansion-components",
        "two-tier-step": "precision-tier-step",
        "min-uses-split": "subgraph-split-uses",
        "min-ops-split": "subgraph-split-ops",
        "min-arm-samples": "algebraic-min-regime-samples",
        "max-broken-share": "algebraic-max-broken-share",
        "aggressive-dce": None,
    },
    units={"R": "A", "PT": "P"},
    cost_rows={old: new for new, old in RENAMED_ROWS.items()},
)
DIALECTS = {dialect.name: dialect for dialect in (G1, G2, G3, G4)}


def dialect_named(name: str) -> Dialect:
    """Return the generation that the user's `dialect=` names in upper or lower case, or raise if there is none."""
    if str(name).upper() not in DIALECTS:
        raise LabError(f"dialect= must be one of {', '.join(DIALECTS)}, not {name!r}.")
    return DIALECTS[name.upper()]


def in_g2(text: str) -> str:
    """Return a unit or an item of any generation as G2 spells it."""
    return _with_kind_renamed(text, {new: old for old, new in G4.units.items()})


def _with_kind_renamed(text: str, kinds: Mapping[str, str]) -> str:
    """Replace the letters that start a unit or an item by their entry in `kinds`, if they have one."""
    kind = text.rstrip("0123456789_")
    numbers = text.removeprefix(kind)
    return kinds.get(kind, kind) + numbers
