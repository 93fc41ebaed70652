"""Translates operands, and every instruction that is not a call, a phi or a terminator."""

from collections.abc import Sequence
from functools import partial

from poseidon_lab.frontends.llvm import casts, exponents, functions, loads_and_stores, rearranging
from poseidon_lab.frontends.llvm.addresses import NULL, Address
from poseidon_lab.frontends.llvm.frame import Frame
from poseidon_lab.frontends.llvm.integer_instructions import binary_operation, compare
from poseidon_lab.frontends.llvm.llvm_types import LLVMType, lab_type
from poseidon_lab.frontends.llvm.module import Line
from poseidon_lab.frontends.llvm.overflow import cannot_overflow
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.slots import slot_of
from poseidon_lab.frontends.llvm.syntax import BINARY, CASTS, Statement, TypedValue
from poseidon_lab.frontends.llvm.values import FloatBits, Lowered, lanewise
from poseidon_lab.ir.naming import identifier
from poseidon_lab.ir.types import BOOL, I64
from poseidon_lab.ir.values import Const, Operand, integer

_FLOAT_ARITHMETIC = ("fadd", "fsub", "fmul", "fdiv", "frem", "fneg")
_INTEGER_PREDICATES = {"eq", "ne", "sgt", "sge", "slt", "sle", "ugt", "uge", "ult", "ule"}


def lower_operand(frame: Frame, operand: TypedValue) -> Lowered:
    """Return the value of a name or a constant. A constant expression is computed where it is used."""
    type_ = operand.type
    value = operand.value
    if isinstance(value, str):
        return frame.lookup(value)
    if isinstance(value, Statement):
        return lower_expression(frame, value)
    # What remains is a literal. Its value is None for null, undef, poison and zeroinitializer, which read as zeros.
    if type_.is_compound:
        members = value or [TypedValue(part, None) for _, part in type_.parts()]
        return [lower_operand(frame, member) for member in members]
    if type_.name == "ptr":
        return NULL
    if type_.is_truth_value:
        return Const(bool(value), BOOL)
    scalar = lab_type(type_.name)
    if scalar.is_float:
        return Const(float(value or 0), scalar)
    return integer(int(value or 0))


def lower_expression(frame: Frame, statement: Statement) -> Lowered:
    """Translate a cast, integer arithmetic or getelementptr, which are all that a constant expression can be."""
    args = [lower_operand(frame, operand) for operand in statement.operands]
    if statement.opcode in CASTS:
        return casts.cast(frame, statement, args[0])
    if statement.opcode == "getelementptr":
        return lanewise(partial(_element_address, statement.type), *args)
    return _integer_arithmetic(frame, statement, args)


def lower_instruction(frame: Frame, line: Line) -> Lowered:
    """Emit the code for an instruction, and return its result. A store returns None."""
    statement = line.statement
    opcode = statement.opcode
    is_integer_arithmetic = opcode in BINARY and opcode not in _FLOAT_ARITHMETIC
    if is_integer_arithmetic or opcode in CASTS or opcode == "getelementptr":
        return lower_expression(frame, statement)
    memory = frame.memory
    builder = memory.builder
    args = [lower_operand(frame, operand) for operand in statement.operands]
    if opcode in _FLOAT_ARITHMETIC:
        slot = slot_of(frame, line)
        return lanewise(lambda *lane: functions.float_operation(builder, opcode, lane, slot), *args)
    match opcode:
        case "fcmp":
            return lanewise(partial(functions.float_comparison, builder, statement.keywords), *args)
        case "icmp":
            return _integer_comparison(frame, statement, args)
        case "select":
            return lanewise(partial(rearranging.select, memory), *args)
        case "freeze":
            return args[0]
        case "alloca":
            return _allocate(frame, line, args)
        case "load":
            return loads_and_stores.load(memory, args[0], statement.type, frame.function.users(line.result))
        case "store":
            value, address = args
            loads_and_stores.store(memory, address, statement.type, value)
            return None
        case "atomicrmw":
            return loads_and_stores.atomic_update(memory, statement, *args)
    return rearranging.rearrange(memory, statement, args)


def _integer_arithmetic(frame: Frame, statement: Statement, args: Sequence[Lowered]) -> Lowered:
    """Translate a binary instruction on integers. One that provably cannot overflow is emitted without wrapping."""
    left, right = _integer_operands(frame, statement, args)
    flags = statement.keywords
    if cannot_overflow(statement, frame.function):
        flags |= {"nsw"}
    ints = frame.memory.integers
    bits = statement.type.lane.bits
    return lanewise(lambda a, b: binary_operation(ints, statement.opcode, a, b, bits, flags), left, right)


def _integer_comparison(frame: Frame, statement: Statement, args: Sequence[Lowered]) -> Lowered:
    """Translate icmp. It compares pointers as their absolute addresses, which have 64 bits."""
    memory = frame.memory
    (predicate,) = statement.keywords & _INTEGER_PREDICATES
    bits = statement.type.lane.bits or 64

    def compare_lane(a: Operand | Address, b: Operand | Address) -> Operand:
        return compare(
            memory.integers, predicate, casts.as_number(memory, a), casts.as_number(memory, b), bits
        )

    return lanewise(compare_lane, *_integer_operands(frame, statement, args))


def _integer_operands(frame: Frame, statement: Statement, args: Sequence[Lowered]) -> tuple[Lowered, Lowered]:
    """Return the two operands of an integer instruction, and refuse operands that are the bits of a float.

    The exception is an instruction that reads only a float's sign bit. The float is then replaced by 1 or -1, which
    has the same sign bit.
    """
    left, right = args
    if isinstance(left, FloatBits) and len(left) == 1 and _reads_only_the_sign(statement, right):
        left = exponents.sign(frame.memory.builder, left[0])
    uses_float_bits = isinstance(left, FloatBits) or isinstance(right, FloatBits)
    if uses_float_bits or lab_type(statement.type.lane.name) is not I64:
        raise Unsupported("arithmetic on the bits of a float is not supported")
    return left, right


def _reads_only_the_sign(statement: Statement, right: Lowered) -> bool:
    """Say whether the instruction is one of the forms that signbit compiles to, given its right operand."""
    top_bit = statement.type.bits - 1
    if "slt" in statement.keywords:
        return right == integer(0)
    if "sgt" in statement.keywords:
        return right == integer(-1)
    if statement.opcode in ("lshr", "ashr"):
        return right == integer(top_bit)
    return statement.opcode == "and" and right == integer(-(2**top_bit))


def _element_address(type_: LLVMType, base: Address, first: Operand, *indices: Operand) -> Address:
    """Translate getelementptr. `first` counts whole values of `type_`, and each further index selects a member."""
    address = base.plus(first, type_.size)
    for index in indices:
        if type_.name == "struct":
            assert isinstance(index, Const)
            offset, type_ = type_.fields[int(index.value)]
            address = address.plus(offset)
        else:
            type_ = type_.element
            address = address.plus(index, type_.size)
    return address


def _allocate(frame: Frame, line: Line, args: Sequence[Operand]) -> Address:
    """Translate alloca, whose optional operand is a number of elements."""
    count = args[0] if args else integer(1)
    if not isinstance(count, Const):
        raise Unsupported("an array of variable length is not supported")
    assert line.result
    size = line.statement.type.size * int(count.value)
    return frame.memory.allocate(frame.local_key(line.result), identifier(line.result), size)
