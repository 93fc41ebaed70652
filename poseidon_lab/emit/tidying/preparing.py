"""Runs the passes of this package in their order."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from poseidon_lab.emit.tidying.arrays import with_fill_loops, without_unread_arrays
from poseidon_lab.emit.tidying.conditions import (
    with_merged_blocks,
    with_merged_conditions,
    with_whole_conditions,
)
from poseidon_lab.emit.tidying.constants import with_named_constants
from poseidon_lab.emit.tidying.counters import with_plain_counters
from poseidon_lab.emit.tidying.helpers import Outlined, with_calls
from poseidon_lab.emit.tidying.integers import (
    narrowing_helpers,
    with_constants_last,
    with_signed_comparisons,
    with_small_operations_at_uses,
    without_neutral_operations,
)
from poseidon_lab.emit.tidying.names import with_names
from poseidon_lab.emit.tidying.pointers import with_element_counters
from poseidon_lab.emit.tidying.polynomials import fitted_helpers, with_tables
from poseidon_lab.emit.tidying.rotation import with_first_tests
from poseidon_lab.emit.tidying.sampling import Fitted
from poseidon_lab.emit.tidying.transformations import transformation_helpers
from poseidon_lab.ir import passes
from poseidon_lab.ir.commentary import Commentary
from poseidon_lab.ir.dead_branches import without_dead_branches
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Tick
from poseidon_lab.ir.scalar_replacement import without_small_arrays


@dataclass(frozen=True)
class Background:
    """What a printer is told about a function, beyond its instructions."""

    commentary: Commentary = field(default_factory=Commentary)
    # These are the magnitudes of the constants in the kernel as written.
    own_numbers: frozenset[float] = frozenset()
    # The choice has fitted these functions.
    fits: Sequence[Fitted] = ()

    @property
    def description(self) -> str:
        """The user's docstring after an empty line, for a language in which it is part of the opening comment."""
        return self.commentary.docstring and f"\n{self.commentary.docstring}"


NO_BACKGROUND = Background()
_STEPS = (
    without_small_arrays,
    with_fill_loops,
    passes.without_checks,
    without_unread_arrays,
    without_dead_branches,
    without_neutral_operations,
    with_element_counters,
    with_merged_blocks,
    with_merged_conditions,
    with_first_tests,
    with_plain_counters,
    with_constants_last,
    with_signed_comparisons,
    with_small_operations_at_uses,
    with_whole_conditions,
)


def with_plain_flow(function: Function, *, keeps_checks: bool = False) -> Function:
    """Return a function without its checks, and with its loops and conditions as a person would write them.

    With `keeps_checks`, it loses only the limit on its loops' passes.
    """
    for step in _STEPS:
        if keeps_checks and step is passes.without_checks:
            step = _without_ticks
        function = step(function)
    return function


def _without_ticks(function: Function) -> Function:
    return passes.tidy(function.map_instructions(lambda instr: [] if isinstance(instr, Tick) else [instr]))


def for_reader(function: Function, background: Background, *, keeps_checks: bool = False) -> Outlined:
    """Return a kernel with plain control flow, with calls of helpers, and with names for its values and constants."""
    function = with_plain_flow(function, keeps_checks=keeps_checks)
    function = with_named_constants(function, background.commentary.constants)
    fitted = fitted_helpers(function, background.fits, background.own_numbers)
    return with_names(
        with_calls(function, narrowing_helpers(function) | transformation_helpers(function) | fitted)
    )


def helper_for_reader(function: Function) -> Outlined:
    """Return a helper or a routine with tables for its coefficients, and with names for its values and constants."""
    function = with_named_constants(with_tables(with_plain_flow(function)), {})
    return with_names(with_calls(function, transformation_helpers(function)))
