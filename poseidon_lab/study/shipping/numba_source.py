"""Wires a choice to the printer of numba modules."""

from poseidon_lab.calls.launching import Version
from poseidon_lab.calls.origin import origin_of
from poseidon_lab.calls.printing.numba_source import numba_source
from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.packages.calling import learned_interface
from poseidon_lab.study.shipping.background import background_for
from poseidon_lab.study.shipping.notes import notes_for
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.cpu.target import CpuTarget


def numba_module(state: StudyState, picks: Picks, guard: bool) -> str:
    kernel = state.request.kernel
    function = state.versions.function(picks, guard=guard)
    speculative = state.versions.speculative(picks, guard=guard) if picks else function
    notes = notes_for(state, picks, guard)
    background = background_for(state, picks)
    if origin := origin_of(kernel):
        return numba_source(function, speculative, origin.needed_interface(), notes, background)
    interface = None
    if kernel.python and state.runs.scoring:
        interface = learned_interface(
            kernel, Version(function, CpuTarget()), state.runs.scoring.sample.points
        )
    return numba_source(function, speculative, interface, notes, background, converts=True)
