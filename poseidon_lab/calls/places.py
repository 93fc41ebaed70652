"""Finds, in what the original returned and changed, the value that each of a kernel's outputs stands for."""

import reprlib
from typing import Any

import numpy as np

from poseidon_lab.calls.interface import Interface, Stacked
from poseidon_lab.calls.running import Outcome
from poseidon_lab.frontends.partial import structures
from poseidon_lab.frontends.partial.leaves import is_same
from poseidon_lab.frontends.partial.nodes import path_text
from poseidon_lab.frontends.partial.patterns import Held
from poseidon_lab.ir.convention import Output

# A fixed result was computed by Python on both sides, but perhaps by way of other routines.
_FIXED_TOLERANCE = 1e-12


class OtherStructure(Exception):
    """Raised with a sentence that says how the original's result is built otherwise than the kernel's."""


class _Pairing:
    """Walks the kernel's result beside the original's. A closure would keep the call's arrays alive in a cycle."""

    def __init__(self, outcome: Outcome) -> None:
        self.found: dict[Output, Any] = {}
        self._outcome = outcome
        self._visited: set[int] = set()

    def pair(self, ours: Any, theirs: Any, where: str) -> None:
        if isinstance(ours, Output):
            self.found[ours] = theirs
        elif isinstance(ours, Stacked):
            self.pair(ours.rows, tuple(theirs), where)
        elif isinstance(ours, Held):
            if theirs is not self._outcome.built.holders[ours.path]:
                raise OtherStructure(f"In the original, {where} is not {path_text(ours.path)}.")
        elif ours is theirs or id(ours) in self._visited:
            return
        elif structures.is_structure(ours) and type(ours) is type(theirs):
            if not structures.is_frozen(type(ours)):
                self._visited.add(id(ours))
            our_entries = structures.entries(ours)
            their_entries = structures.entries(theirs)
            if our_entries.keys() != their_entries.keys():
                theirs_text = reprlib.repr(list(their_entries))
                ours_text = reprlib.repr(list(our_entries))
                raise OtherStructure(
                    f"In the original, {where} has the entries {theirs_text}, and not {ours_text}."
                )
            for key, entry in our_entries.items():
                self.pair(entry, their_entries[key], f"{where}[{key!r}]")
        elif not _is_same_constant(ours, theirs):
            expected = f"a {type(ours).__name__}" if structures.is_structure(ours) else reprlib.repr(ours)
            raise OtherStructure(f"In the original, {where} is {reprlib.repr(theirs)}, and not {expected}.")


def values_of_outputs(interface: Interface, outcome: Outcome) -> dict[Output, Any]:
    """Return the original's value for each output. Raise OtherStructure if anything else differs."""
    pairing = _Pairing(outcome)
    pairing.pair(interface.result, outcome.result, "the result")
    updated = {update.path for update in interface.updates}
    for change in outcome.built.changes():
        if change.path not in updated:
            raise OtherStructure(f"The original changes {path_text(change.path)}, and the kernel does not.")
    for update in interface.updates:
        entries = structures.entries(outcome.built.holders[update.path[:-1]])
        is_removed = update.path[-1] not in entries
        if is_removed != update.is_removal:
            raise OtherStructure(f"The kernel changes {path_text(update.path)}, and the original does not.")
        if not update.is_removal:
            pairing.pair(update.value, entries[update.path[-1]], path_text(update.path))
    return pairing.found


def _is_same_constant(ours: Any, theirs: Any) -> bool:
    if is_same(ours, theirs):
        return True
    numeric = np.ndarray | np.number | float | int | complex
    if not isinstance(ours, numeric) or not isinstance(theirs, numeric) or np.shape(ours) != np.shape(theirs):
        return False
    if not all(np.asarray(value).dtype.kind in "fciub" for value in (ours, theirs)):
        return bool(np.array_equal(ours, theirs))
    return bool(np.allclose(ours, theirs, rtol=_FIXED_TOLERANCE, atol=0, equal_nan=True))
