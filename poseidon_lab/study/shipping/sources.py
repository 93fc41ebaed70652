"""Chooses who prints a choice in a language: one of the printers, or the user's own text with the changes in it."""

from dataclasses import replace

from poseidon_lab import emit
from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.candidates.change import Stage
from poseidon_lab.frontends.partial.specializing import LEFT_TO_THE_ORIGINAL
from poseidon_lab.study.shipping import c_sources
from poseidon_lab.study.shipping.background import background_for
from poseidon_lab.study.shipping.notes import notes_for
from poseidon_lab.study.shipping.numba_source import numba_module
from poseidon_lab.study.shipping.numpy_source import numpy_source
from poseidon_lab.study.shipping.own_source import own_source
from poseidon_lab.study.state import StudyState


def source(state: StudyState, picks: Picks, language: str, *, guard: bool, own_signature: bool) -> str:
    if own := c_sources.printed(state, picks, language, guard, own_signature):
        return own
    if language == "numpy":
        return numpy_source(state, picks, guard)
    if calls := [pick.change for pick in picks if pick.change.stage is Stage.CALLS]:
        return calls[0].callee_source(language, is_only_call=len(calls) == 1)
    if language == "numba":
        return numba_module(state, picks, guard)
    notes = notes_for(state, picks, guard)
    notes = replace(notes, outside=" ".join([notes.outside, *_on_missing_paths(state)]))
    header = "\n".join([*notes.lines(), *c_sources.hint(state, language)])
    if language == "python" and guard and (own := own_source(state, picks, header)):
        return own
    function = state.versions.function(picks, guard=guard)
    return emit.source(function, language, header, background_for(state, picks))


def _on_missing_paths(state: StudyState) -> list[str]:
    """Return sentences on the original's paths that were not compiled. Source without checks cannot stop at them."""
    messages = [remark.message for remark in state.findings.remarks if remark.kind == "original"]
    missing = [
        message.replace(LEFT_TO_THE_ORIGINAL, "is missing")
        for message in messages
        if LEFT_TO_THE_ORIGINAL in message
    ]
    if not missing:
        return []
    return [*missing, "An input that would take such a path gets no error, and its result may be wrong."]
