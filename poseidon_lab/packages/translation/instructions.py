"""Translates each instruction that is neither a phi nor a branch."""

import functools
from collections.abc import Callable

from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import CASTS, Statement
from poseidon_lab.packages.translation import (
    casts,
    floats,
    integers,
    lanes,
    libm,
    memory,
    selects,
    shuffles,
)
from poseidon_lab.packages.translation.calls import translate_call
from poseidon_lab.packages.translation.frame import Frame, leaf_types
from poseidon_lab.packages.translation.intrinsics import translate_intrinsic
from poseidon_lab.packages.translation.reading import Instruction, constant_lanes
from poseidon_lab.packages.translation.registers import (
    BOOL,
    MASK,
    Register,
    Value,
    widest_register,
)


def translate_instruction(frame: Frame, instruction: Instruction) -> None:
    """Write the statements of an instruction, and record the value of its result."""
    name = instruction.result
    values = _results(frame, instruction)
    users = frame.function.users.get(name, [])
    # A vector that is filled lane by lane is built once, when it is complete.
    is_unfinished = all(user.opcode in ("insertelement", "shufflevector") for user in users)
    if instruction.opcode == "insertelement" and is_unfinished and values[0].scalars:
        frame.values[name] = values
        return
    has_effect = instruction.opcode == "atomicrmw" or "volatile" in instruction.statement.keywords
    frame.values[name] = [
        frame.stored(name, _in_widest_registers(frame, value, name), has_effect=has_effect)
        for value in values
    ]


def _in_widest_registers(frame: Frame, value: Value, name: str) -> Value:
    if value.register.kind == MASK:
        return value
    lane = Register(MASK, frame.mask_width(name)) if value.register == BOOL else value.register
    return lanes.regrouped(
        frame.prelude, value, widest_register(lane, value.count, frame.prelude.vector_bits)
    )


def _results(frame: Frame, instruction: Instruction) -> list[Value]:
    statement = instruction.statement
    operands = statement.operands
    match statement.opcode:
        case "call" if statement.callee.startswith("@llvm."):
            return translate_intrinsic(frame, instruction)
        case "call":
            return translate_call(frame, instruction)
        case "store":
            memory.store(frame, statement)
            return []
        case "fence":
            frame.write("__atomic_thread_fence(__ATOMIC_SEQ_CST);")
            return []
        case "alloca":
            return [memory.allocate(frame, instruction)]
        case "cmpxchg":
            return memory.compare_exchange(frame, instruction)
        case "freeze":
            return frame.leaves(operands[0])
        case "extractvalue":
            return frame.leaves(operands[0])[_member(statement)]
        case "insertvalue":
            leaves = list(frame.leaves(operands[0]))
            leaves[_member(statement)] = frame.leaves(operands[1])
            return leaves
        case "select":
            return selects.select(frame, statement, instruction.result)
    return [evaluate(frame, statement, instruction.result)]


def _member(statement: Statement) -> slice:
    """Return which of a struct's scalars and vectors make up the member that an instruction names."""
    type_ = statement.operands[0].type
    start = 0
    for index in statement.indices:
        members = [member for _, member in type_.parts()]
        start += sum(len(leaf_types(member)) for member in members[:index])
        type_ = members[index]
    return slice(start, start + len(leaf_types(type_)))


def evaluate(frame: Frame, statement: Statement, name: str = "") -> Value:
    """Return the expressions for an instruction, or a constant expression, that gives a scalar or a vector."""
    prelude = frame.prelude
    opcode = statement.opcode
    operands = statement.operands
    match opcode:
        case "getelementptr":
            return memory.element_address(frame, statement)
        case "atomicrmw":
            return memory.atomic_update(frame, statement)
        case "extractelement":
            return shuffles.extract_element(frame, statement)
        case "shufflevector":
            return shuffles.shuffle_vector(frame, statement, name)
        case "frem":
            return libm.for_each_lane(prelude, "fmod", [frame.value(operand) for operand in operands])
        case "icmp" | "fcmp":
            return selects.compare(frame, statement)
        case "load" if statement.type.name in ("struct", "array"):
            raise Unsupported("a load of a whole struct or array is not supported")
    register = frame.register(statement.type, name)
    match opcode:
        case "load":
            return memory.load(frame, statement, register)
        case "insertelement":
            return shuffles.insert_element(frame, statement, register)
        case "bitcast":
            return casts.bitcast(
                prelude, frame.value(operands[0]), operands[0].type, statement.type, register
            )
    if opcode in CASTS:
        return casts.cast(prelude, opcode, frame.value(operands[0]), register)
    values = [frame.value(operand) for operand in operands]
    return lanes.mapped(prelude, register, register, _arithmetic(frame, statement, register), *values)


def _arithmetic(frame: Frame, statement: Statement, register: Register) -> Callable[..., str]:
    opcode = statement.opcode
    if opcode == "fneg":
        return lambda operand: f"(- {operand})" if operand.startswith("-") else f"(-{operand})"
    if opcode in floats.SYMBOLS:
        return lambda left, right: f"({left} {floats.SYMBOLS[opcode]} {right})"
    if opcode not in integers.OPCODES:
        raise Unsupported(f"the instruction {opcode} is not supported")
    amounts = constant_lanes(statement.operands[1])
    if opcode in ("shl", "lshr", "ashr") and amounts and len(set(amounts)) == 1:
        amount = str(amounts[0] % register.stored_bits)
        return lambda left, _: integers.shifted(frame.prelude, opcode, register, left, amount)
    return functools.partial(integers.binary, frame.prelude, opcode, register)
