"""LLVM's conversions between floats, integers and pointers."""

from collections.abc import Sequence
from functools import partial

from poseidon_lab.frontends.llvm.addresses import Address
from poseidon_lab.frontends.llvm.frame import Frame
from poseidon_lab.frontends.llvm.integer_instructions import logical_shift_right
from poseidon_lab.frontends.llvm.integers import SIGN_BIT, Integers
from poseidon_lab.frontends.llvm.llvm_types import LLVMType, lab_type
from poseidon_lab.frontends.llvm.memory import Memory
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import Statement
from poseidon_lab.frontends.llvm.values import FloatBits, Lowered, from_leaves, lanewise, leaves
from poseidon_lab.ir.instructions import STRICT
from poseidon_lab.ir.types import F64, I64, Type
from poseidon_lab.ir.values import Const, Operand, integer


def as_number(memory: Memory, value: Operand | Address) -> Operand:
    """Return the absolute address of a pointer, and any other scalar as it is."""
    return memory.absolute(value) if isinstance(value, Address) else value


def cast(frame: Frame, statement: Statement, value: Lowered) -> Lowered:
    """Translate a cast instruction, given the value of its operand."""
    if statement.opcode == "bitcast":
        return _bitcast(frame.memory.integers, value, statement.operands[0].type, statement.type)
    return lanewise(partial(_cast_scalar, frame, statement), value)


def _cast_scalar(frame: Frame, statement: Statement, value: Lowered) -> Lowered:
    """Translate one lane of any cast but a bitcast. An integer that becomes a pointer is an absolute address."""
    memory = frame.memory
    (operand,) = statement.operands
    match statement.opcode:
        case "addrspacecast":
            return value
        case "inttoptr":
            return memory.rebased(Address(targets=None).plus(value), frame.targets_of(operand))
        case "ptrtoint" | "ptrtoaddr" | "trunc":
            is_known_to_fit = "nsw" in statement.keywords or "nuw" in statement.keywords
            may_be_huge = operand.type.lane.bits > 32 and not is_known_to_fit
            number = as_number(memory, value)
            return memory.integers.wrapped(number, statement.type.lane.bits, may_be_huge=may_be_huge)
    return _convert_number(memory.integers, statement, value)


def _convert_number(ints: Integers, statement: Statement, value: Operand) -> Operand:
    """Translate an extension of an integer, or a conversion that has a float on either side.

    The lab's own cast takes every integer for a signed 64-bit one. So an integer operand is extended to 64 bits
    before that cast, and an integer result may have to be brought into its own width after it.
    """
    opcode = statement.opcode
    source = statement.operands[0].type.lane
    target = statement.type.lane
    # The flag nneg promises that the top bit is clear, so the signed value is also the unsigned one.
    may_have_top_bit = "nneg" not in statement.keywords
    # An unsigned 64-bit integer may not fit into a signed one, so its conversions have routines of their own.
    if opcode == "uitofp" and source.bits == 64 and may_have_top_bit:
        return _uint64_to_float(ints, value, lab_type(target.name))
    if opcode == "fptoui" and target.bits == 64:
        return _float_to_uint64(ints, value)

    # A truth value is not held as an integer, so it needs the extension even with nneg.
    needs_zero_extension = may_have_top_bit or source.is_truth_value
    if opcode in ("zext", "uitofp") and needs_zero_extension:
        value = ints.unsigned(value, source.bits)
    elif opcode in ("sext", "sitofp"):
        value = ints.signed(value, source.bits)
    value = ints.builder.cast(value, lab_type(target.name))
    # The lab holds even an unsigned result sign-extended, and holds an i1 as a truth value.
    if opcode == "fptoui" or target.is_truth_value:
        return ints.wrapped(value, target.bits)
    return value


def _uint64_to_float(ints: Integers, x: Operand, type_: Type) -> Operand:
    """Convert an unsigned 64-bit integer to a float of `type_` in one rounding.

    An integer from 2**63 up is huge: the lab holds it as a negative one, so a plain cast would be wrong.
    """
    builder = ints.builder

    def huge_to_double() -> Operand:
        # Both halves and the product are exact, so only the sum rounds.
        high = builder.cast(ints.op("iadd", ints.op("idiv", x, 2**32), 2**32), F64)
        low = builder.cast(ints.op("imod", x, 2**32), F64)
        return builder.operation("add", builder.operation("mul", high, Const(2.0**32, F64)), low)

    def huge_to_single() -> Operand:
        # Half of x is converted and doubled. The bit that halving drops is ORed back in, so that it still breaks a tie.
        half = ints.op("ior", logical_shift_right(ints, x, 1), ints.op("iand", x, 1))
        return builder.operation("mul", builder.cast(half, type_), Const(2.0, type_))

    def huge() -> Operand:
        with builder.flagged(STRICT):
            return huge_to_double() if type_ is F64 else huge_to_single()

    return ints.branch(ints.test("ge", x, 0), lambda: builder.cast(x, type_), huge)


def _float_to_uint64(ints: Integers, x: Operand) -> Operand:
    """Convert a float to an unsigned 64-bit integer. From 2**63 up, the top bit is taken off and put back."""
    builder = ints.builder
    top_bit = Const(2.0**63, x.type)

    def huge() -> Operand:
        with builder.flagged(STRICT):
            low_bits = builder.cast(builder.operation("sub", x, top_bit), I64)
            return ints.op("ixor", low_bits, SIGN_BIT)

    return ints.branch(ints.test("ge", x, top_bit), huge, lambda: builder.cast(x, I64))


def _bitcast(ints: Integers, value: Lowered, source: LLVMType, target: LLVMType) -> Lowered:
    """Translate a bitcast that does not reinterpret the bits of a number, and refuse any other.

    A vector of truth values is packed into an integer. Floats that are cast to an integer stay floats, as
    `FloatBits`, and can be cast back to the same floats.
    """
    if source.name == target.name == "ptr":
        return value
    scalars = list(leaves(value))
    if target.is_integer and source.lane.is_truth_value:
        return ints.wrapped(_bit_mask(ints, scalars), target.bits)
    if target.is_integer and all(scalar.type.is_float for scalar in scalars):
        return FloatBits(scalars)
    if [scalar.type for scalar in scalars] != [lab_type(leaf.name) for _, leaf in target.leaves()]:
        raise Unsupported("reading a value's bits as another type is not supported")
    return from_leaves(target, iter(scalars))


def _bit_mask(ints: Integers, conditions: Sequence[Operand]) -> Operand:
    """Pack truth values into an integer, the first in its lowest bit."""
    mask: Operand = integer(0)
    for place, condition in enumerate(conditions):
        bit = ints.op("imul", ints.unsigned(condition, bits=1), 2**place)
        mask = ints.op("iadd", mask, bit)
    return mask
