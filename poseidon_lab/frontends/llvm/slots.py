"""Which instructions upstream optimizes. Each of them has a slot, by which its profile records it."""

from poseidon_lab.frontends.llvm.frame import Frame
from poseidon_lab.frontends.llvm.functions import base_name, is_explicitly_rounded
from poseidon_lab.frontends.llvm.module import Definition, Line
from poseidon_lab.frontends.llvm.syntax import Statement, TypedValue
from poseidon_lab.ir.instructions import Slot

# Upstream knows these only as calls to a math library, and not as intrinsics.
_NO_SLOT_AS_INTRINSIC = {"asinh", "acosh", "atanh", "expm1", "log1p", "cbrt", "hypot", "erf"}
# It knows these as intrinsics and on a GPU, but not as calls to the host's libm.
_NO_SLOT_IN_LIBM = {"fmin", "fmax", "powi"}


def slot_of(frame: Frame, line: Line) -> Slot | None:
    """Return the slot of a floating-point instruction or call, or None if upstream gives it none.

    Upstream sees only the scalar operations of the kernel itself, and not those of the functions that the kernel
    calls. It also skips a call that it does not know, and an operation with an operand that it cannot sample. The
    slot's signature is the instruction's line in the text from which a profile's CanonicalHash is computed.
    """
    statement = line.statement
    is_in_a_callee = bool(frame.call_path)
    if is_in_a_callee or statement.type.is_compound:
        return None
    if statement.callee and not _is_known_callee(statement.callee):
        return None
    can_sample = all(_can_be_sampled(operand, frame.function) for operand in statement.operands)
    if not can_sample and not frame.module.slots_as_in_format_1:
        return None
    fields = [statement.opcode, statement.type.name]
    fields += [operand.type.name for operand in statement.operands]
    if statement.callee:
        fields.append(statement.callee.strip('@"'))
    return Slot(line.rank, "|".join(fields))


def _is_known_callee(callee: str) -> bool:
    """Say whether upstream recognises a math function under this spelling of its name."""
    symbol = callee.strip('@"')
    name = base_name(callee)
    if is_explicitly_rounded(symbol):
        return False
    if symbol.startswith("llvm."):
        return name not in _NO_SLOT_AS_INTRINSIC
    # These are the math libraries of NVIDIA and AMD.
    if symbol.startswith(("__nv_", "__ocml_")):
        return not symbol.startswith("__nv_fast_")
    # Upstream does not know libm's internal spellings, such as __exp_finite.
    return name not in _NO_SLOT_IN_LIBM and not symbol.startswith("__")


def _can_be_sampled(operand: TypedValue, function: Definition) -> bool:
    """Say whether upstream can draw samples for an operand.

    It cannot for undef, for a constant expression, or for an integer parameter of the function, such as powi's
    exponent.
    """
    if operand.value is None or isinstance(operand.value, Statement):
        return False
    is_argument = any(operand.value == param.value for param in function.params)
    return not is_argument or operand.type.name in ("float", "double")
