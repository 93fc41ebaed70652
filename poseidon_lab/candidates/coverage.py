"""The operations that upstream leaves out of its subgraphs, because of what the profile says of them."""

from poseidon_lab.ir.canonical import slots
from poseidon_lab.ir.function import Function, Operand, Value
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.subgraphs import subgraphs
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, total


def never_run(function: Function, profile: Profile) -> set[Value]:
    return {instr.value for instr in slots(function) if not total(profile, instr.value, sweep.EXEC)}


def deleted_by_dce(function: Function, profile: Profile) -> set[Value]:
    """Upstream's aggressive DCE deletes an operation without a gradient, unless it feeds a comparison."""
    members = {value for subgraph in subgraphs(function) for value in subgraph.members}
    return {value for value in members - _compared(function) if not _has_gradient(profile, value)}


def _has_gradient(profile: Profile, value: Value) -> bool:
    # A profile from a CPU has no sum of magnitudes, which then reads as NaN.
    return total(profile, value, sweep.SUM_GRAD) != 0 or total(profile, value, sweep.SUM_ABS_GRAD) > 0


def _compared(function: Function) -> set[Operand]:
    """The floats that reach a comparison: through any instruction, and through memory."""
    pending = [arg for instr in function.instructions() if instr.op in COMPARISONS for arg in instr.args]
    found: set[Operand] = set()
    while pending:
        value = pending.pop()
        if not isinstance(value, Value) or not value.type.is_float or value in found:
            continue
        found.add(value)
        source = function.definition.get(value)
        if source is None:
            continue
        pending += source.args
        if source.op == "load" and isinstance(buffer := source.args[0], Value):
            pending += [user.args[2] for user in function.users[buffer] if user.op == "store"]
    return found
