"""The -poseidon-apply-rewrites string."""

import re
import warnings
from collections.abc import Sequence

from poseidon_lab.candidates.units import Candidate
from poseidon_lab.errors import LabError, LabWarning

_ITEM = re.compile(r"(R|M|PT)\d+_\d+")
_STEP_ORDER = ("R", "M", "P")


class Pins(str):
    """The string, which also remembers the names of its candidates: `R0_0` alone does not say which."""

    names: frozenset[tuple[str, str]] = frozenset()


def write_pins(picks: Sequence[Candidate]) -> Pins:
    """Warns of whatever upstream needs besides the string to apply the same picks."""
    for pick in picks:
        if not pick.item:
            raise LabError(f"{pick.unit} cannot be exported: {pick.why_not_exportable}.")
    ordered = sorted(picks, key=lambda pick: (_STEP_ORDER.index(pick.unit[0]), len(pick.unit), pick.unit))
    rewrites = [pick for pick in ordered if pick.unit.startswith("R")]
    notes = []
    if not picks:
        notes.append(
            "To Poseidon an empty string means 'solve', not 'change nothing'. Leave this kernel unmarked."
        )
    if rewrites:
        notes.append(
            f"{', '.join(str(pick.item) for pick in rewrites)} selects the lab's rewrite only if Poseidon's "
            "-poseidon-herbie-binary answers with that rewrite alone. With Herbie itself it selects another."
        )
    notes += [
        f"Poseidon applies no guard, and {p.unit} holds only where {p.holds_on}."
        for p in ordered
        if p.holds_on
    ]
    if notes:
        warnings.warn(" ".join(notes), LabWarning, stacklevel=3)
    pins = Pins(",".join(str(pick.item) for pick in ordered))
    pins.names = frozenset((pick.unit, pick.name) for pick in picks)
    return pins


def read_pins(text: str, candidates: Sequence[Candidate]) -> list[int]:
    """The positions among `candidates` of the string's items."""
    rows = []
    for item in filter(
        None, map(str.strip, text.strip().lstrip("-").removeprefix("poseidon-apply-rewrites=").split(","))
    ):
        if not _ITEM.fullmatch(item):
            raise LabError(f"{item!r} is no item of -poseidon-apply-rewrites. Items look like R0_0 or PT1_2.")
        found = [row for row, candidate in enumerate(candidates) if candidate.item == item]
        if isinstance(text, Pins):
            found = [row for row in found if (candidates[row].unit, candidates[row].name) in text.names]
        if not found:
            raise LabError(
                f"This study has no candidate {item}. See the exportable rows of study.candidates."
            )
        if len(found) > 1:
            raise LabError(f"{item} may mean any of the candidates in rows {found}. Pass the row instead.")
        rows += found
    return rows
