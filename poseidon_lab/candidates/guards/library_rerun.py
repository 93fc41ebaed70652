"""Runs a call again with the C library where the full-range routines have made a result NaN or infinite.

A routine and the library may differ in the last bit. That can take an operand over the edge of a domain, as when the
cosine of the angle between two equal directions comes out above 1 and goes to `acos`.
"""

from poseidon_lab.candidates.guards.deciding_calls import is_inexact_call, kept_with_library
from poseidon_lab.candidates.guards.decisions import affected
from poseidon_lab.candidates.guards.limits import CallLimits
from poseidon_lab.candidates.guards.ranges import UNBOUNDED
from poseidon_lab.candidates.guards.restart import with_restart
from poseidon_lab.ir import cfg
from poseidon_lab.ir.edits import Guards
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Operation
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.values import Operand


def needs_library_rerun(as_written: Function) -> bool:
    """Whether the result of a call reaches an operand that has a limited domain, in a kernel without loops.

    A kernel with loops is left out, since a further copy of its loops would keep them from being rearranged.
    """
    if cfg.loops(as_written):
        return False
    calls = [value for value, instr in as_written.definition.items() if is_inexact_call(instr)]
    reached = affected(as_written, calls)
    return any(not reached.isdisjoint(_limited_operands(instr)) for instr in as_written.instructions())


def _limited_operands(instr: Instr) -> tuple[Operand, ...]:
    if not isinstance(instr, Operation) or OPERATORS[instr.op].undefined is None:
        return ()
    # Any numerator will do.
    return instr.args[1:] if instr.op == "div" else instr.args


def with_library_rerun(function: Function, as_written: Function, guards: Guards) -> Function:
    """Return `function` with tests that its results are finite, and the library's `as_written` where one is not."""
    by_library = as_written.map_instructions(lambda instr: [kept_with_library(instr)])
    finite = CallLimits(
        arguments={},
        counts={},
        returned={position: UNBOUNDED for position, type_ in enumerate(function.results) if type_.is_float},
        stored={buffer.name: UNBOUNDED for buffer in function.buffers if buffer.type.is_float},
    )
    return with_restart(function, by_library, finite, guards, is_launch=False)
