"""Random NumPy programs, of which the drop-in may refuse some or hand them over, but must get none wrong.

`POSEIDON_LAB_SEEDS=0:2000` tries other programs.
"""

import os

import pytest
from drop_ins import Pair, function_from
from generated_programs import Map, Program, with_copied_values
from support import seeds

from poseidon_lab.frontends.partial.obstacles import Refusal

SEEDS = range(*map(int, os.environ.get("POSEIDON_LAB_SEEDS", "0:60").split(":")))
BATCH = 15
# The programs write to arrays that may or may not share their memory far more often than real ones do.
LEAST_SHARE_SERVED = 0.6


def is_served(kind, seed):
    """Compare the program with its drop-in at several sizes. Return whether the kernel served the ordinary ones."""
    program = kind(seed)
    function = function_from(program.source, "program")
    reference = function_from(with_copied_values(program.source), "program")
    try:
        pair = Pair(
            function, *program.arguments(seed, program.length or 5), exact_types=False, reference=reference
        )
    except Refusal as refusal:
        assert "cannot follow" not in str(refusal)
        return False
    for offset, length in enumerate((0, 1, 2, 6)):
        pair.compare(*program.arguments(seed + offset, program.length or length))
    return pair.has_served_example and pair.compare(*program.arguments(seed, program.length or 7))


@pytest.mark.parametrize("first", seeds(SEEDS[::BATCH], quick=1))
@pytest.mark.parametrize("kind", [Program, Map])
def test_no_program_differs_and_most_are_served(kind, first):
    count = 0
    for seed in range(first, first + BATCH):
        try:
            count += is_served(kind, seed)
        except AssertionError as error:
            error.add_note(f"The program of seed {seed} is:\n{kind(seed).source}")
            raise
    assert count >= LEAST_SHARE_SERVED * BATCH
