"""Operations that are equally sensitive, which Poseidon's generations rank in different orders.

A precision sweep cuts the ranked list, so a cut through a tie means something else to each generation.
"""

import itertools
from collections.abc import Sequence

from poseidon_lab.candidates.change import Edit
from poseidon_lab.candidates.precision import least_sensitive_first
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, sensitivity, total, with_sensitivities

# Sensitivities within this relative distance are a tie. G2 sorts equal ones in no fixed order. G4 takes two for equal
# if the rounding of their sums could explain the difference, which for up to 10**9 executions is less than this.
_TIE = 5e-7
# A sensitivity of 0 is raised to this, so that multiplying can separate several zeros. It is far below any real one.
_LEAST_SENSITIVITY = 1e-290


def without_ties(profile: Profile, subgraphs: Sequence[Subgraph]) -> Profile:
    """Return the profile with each subgraph's sensitivities moved just far enough apart to sort in one way only.

    Operations that never ran are left alone.
    """
    moved = {}
    for subgraph in subgraphs:
        least = _LEAST_SENSITIVITY
        for instr in least_sensitive_first(subgraph, profile):
            if total(profile, instr.value, sweep.EXEC):
                moved[instr.value] = max(sensitivity(profile, instr.value), least)
                least = moved[instr.value] * (1 + _TIE)
    return with_sensitivities(profile, moved)


def cuts_through_a_tie(retyping: Edit, profile: Profile) -> bool:
    """Whether the precision change gives different formats to two equally sensitive operations."""
    for lower, upper in itertools.pairwise(least_sensitive_first(retyping.subgraph, profile)):
        is_tie = sensitivity(profile, upper.value) <= sensitivity(profile, lower.value) * (1 + _TIE)
        if is_tie and retyping.formats.get(lower.value) is not retyping.formats.get(upper.value):
            return True
    return False
