"""The operations that Poseidon leaves out of its subgraphs, because of what the profile says of them."""

from poseidon_lab.ir.canonical import slots
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Comparison, Load, Store
from poseidon_lab.ir.subgraphs import subgraphs
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, total


def never_run(function: Function, profile: Profile) -> set[Value]:
    """Return the operations that Poseidon could optimize, but that no profiled call executed."""
    return {instr.value for instr in slots(function) if not total(profile, instr.value, sweep.EXEC)}


def deleted_by_dce(function: Function, profile: Profile) -> set[Value]:
    """Return the operations that Poseidon's aggressive dead-code elimination deletes.

    It takes an operation without a gradient for dead. One that feeds a comparison stays, since a gradient does not
    show what a value does to a branch.
    """
    in_subgraphs = {value for subgraph in subgraphs(function) for value in subgraph.members}
    deletable = in_subgraphs - _feeding_comparisons(function)
    return {value for value in deletable if not _has_gradient(profile, value)}


def _has_gradient(profile: Profile, value: Value) -> bool:
    # Poseidon's profiles from a CPU have no sum of magnitudes. It then reads as NaN, which is not above 0.
    return total(profile, value, sweep.SUM_GRAD) != 0 or total(profile, value, sweep.SUM_ABS_GRAD) > 0


def _feeding_comparisons(function: Function) -> set[Value]:
    """Return the floats that reach a comparison, through any instructions and through memory."""
    comparisons = [instr for instr in function.instructions() if isinstance(instr, Comparison)]
    pending = [arg for comparison in comparisons for arg in comparison.args]
    feeding: set[Value] = set()
    while pending:
        value = pending.pop()
        if not isinstance(value, Value) or not value.type.is_float or value in feeding:
            continue
        feeding.add(value)
        definition = function.definition_of(value)
        if definition is None:
            continue
        pending += definition.args
        if isinstance(definition, Load) and isinstance(definition.pointer, Value):
            # The load may read whatever is stored anywhere in its array.
            pending += [user.stored for user in function.users[definition.pointer] if isinstance(user, Store)]
    return feeding
