"""The array programs of the benchmarks load unchanged, and their drop-ins match them at two sizes."""

import pytest

from benchmarks.array_programs.catalog import PROGRAMS
from benchmarks.array_programs.running import fault, load


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_program_loads_and_matches(name):
    program = PROGRAMS[name]
    drop_in = load(program)
    assert fault(program, drop_in, "small") is None
    assert fault(program, drop_in, "other") is None
    assert drop_in.fallbacks == 0
