"""Translates each instruction that is neither a phi nor a branch."""

import functools
from collections.abc import Callable

from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import CASTS, Statement, TypedValue
from poseidon_lab.packages.translation import casts, floats, integers, lanes, libm, masks, memory, shuffles
from poseidon_lab.packages.translation.calls import translate_call
from poseidon_lab.packages.translation.frame import Frame, leaf_types
from poseidon_lab.packages.translation.intrinsics import translate_intrinsic
from poseidon_lab.packages.translation.prelude import Prelude
from poseidon_lab.packages.translation.reading import Instruction, constant_lanes, is_mask, is_zero
from poseidon_lab.packages.translation.registers import (
    BOOL,
    CHAR_POINTER,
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
        case "select" if operands[0].type.name != "vector":
            return _select_whole(frame, *operands)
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
            return _compare(frame, statement)
        case "load" if statement.type.name in ("struct", "array"):
            raise Unsupported("a load of a whole struct or array is not supported")
    register = frame.register(statement.type, name)
    match opcode:
        case "load":
            return memory.load(frame, statement, register)
        case "insertelement":
            return shuffles.insert_element(frame, statement, register)
        case "select":
            return _select_lanes(frame, register, *operands)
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


def _compare(frame: Frame, statement: Statement) -> Value:
    prelude = frame.prelude
    (predicate,) = statement.keywords & masks.PREDICATES
    left, right = statement.operands
    if test := _test_of_mask(frame, predicate, left, right):
        return Value(BOOL, (test,))
    register = frame.register(left.type)
    if register.kind == MASK:
        register = BOOL
    operation = functools.partial(masks.compared, prelude, predicate, register)
    return lanes.mapped(prelude, register, register.mask, operation, frame.value(left), frame.value(right))


def _test_of_mask(frame: Frame, predicate: str, left: TypedValue, right: TypedValue) -> str | None:
    """Translate a comparison that asks whether a mask, read as an integer, has no lane or all of them."""
    source = frame.function.source_of(left)
    if not source or source.opcode != "bitcast" or not is_mask(source.operands[0].type):
        return None
    if predicate not in ("eq", "ne") or not left.type.is_integer or right.value not in (0, -1):
        return None
    all_lanes = right.value == -1
    holds = masks.holds_in(frame.prelude, frame.value(source.operands[0]), all_lanes=all_lanes)
    return holds if all_lanes == (predicate == "eq") else f"(!{holds})"


def _select_whole(
    frame: Frame, condition: TypedValue, if_true: TypedValue, if_false: TypedValue
) -> list[Value]:
    """Choose between two values of any type by one truth value."""
    test = frame.text(condition)
    results = []
    for first, second in zip(frame.leaves(if_true), frame.leaves(if_false), strict=True):
        register = second.register if first.scalars else first.register
        rows = zip(*(lanes.regrouped(frame.prelude, value, register).parts for value in (first, second)))
        results.append(Value(register, tuple(_chosen(frame.prelude, register, test, *row) for row in rows)))
    return results


def _chosen(prelude: Prelude, register: Register, test: str, if_true: str, if_false: str) -> str:
    if register == BOOL and if_false == "0":
        return f"({test} & {if_true})"
    if register == BOOL and if_true == "1":
        return f"({test} | {if_false})"
    chosen = f"({test} ? {if_true} : {if_false})"
    # clang would choose anew between the addresses of each register that lies there.
    return prelude.hidden(register, chosen) if register == CHAR_POINTER else chosen


def _select_lanes(
    frame: Frame, register: Register, condition: TypedValue, if_true: TypedValue, if_false: TypedValue
) -> Value:
    prelude = frame.prelude

    def on_register(mask: str, first: str, second: str) -> str:
        if register.kind == MASK:
            if is_zero(if_false):
                return f"({mask} & {first})"
            if constant_lanes(if_true) == [1] * if_true.type.count:
                return f"({mask} | {second})"
            return f"(({mask} & {first}) | ({masks.negated(prelude, register, mask)} & {second}))"
        if is_zero(if_false):
            return masks.kept(prelude, register, mask, first, where=True)
        if is_zero(if_true):
            return masks.kept(prelude, register, mask, second, where=False)
        return masks.selected(prelude, register, mask, first, second)

    values = [frame.value(operand) for operand in (condition, if_true, if_false)]
    return lanes.mapped(prelude, register, register, on_register, *values)
