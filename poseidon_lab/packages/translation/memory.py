"""Addresses, loads and stores: plain, atomic, under a mask, and at an address for each lane."""

import re

from poseidon_lab.frontends.llvm.llvm_types import LLVMType, scalar_type
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import Statement, TypedValue
from poseidon_lab.packages.translation import casts, lanes, masks
from poseidon_lab.packages.translation.frame import Frame
from poseidon_lab.packages.translation.integers import wrapped
from poseidon_lab.packages.translation.prelude import Prelude, bare, call, intrinsic, native
from poseidon_lab.packages.translation.reading import (
    Instruction,
    constant_lanes,
    is_all_true,
    is_mask,
    is_zero,
    lane_count,
)
from poseidon_lab.packages.translation.registers import (
    ADDRESS,
    BOOL,
    CHAR_POINTER,
    FLOAT,
    UNSIGNED,
    WORD,
    Register,
    Value,
    literal,
    scalar_register,
    widest_register,
)

_ORDER = "__ATOMIC_SEQ_CST"
_ATOMIC_UPDATES = {
    "xchg": "exchange_n",
    **{name: f"fetch_{name}" for name in "add sub and or xor nand".split()},
}
_ATOMIC_EXTREMA = {"min": "slt", "max": "sgt", "umin": "ult", "umax": "ugt"}


def allocate(frame: Frame, instruction: Instruction) -> Value:
    counts = [constant_lanes(operand) for operand in instruction.operands]
    if None in counts or instruction not in next(iter(frame.function.blocks.values())):
        raise Unsupported("memory on the stack must have a fixed size")
    type_ = instruction.statement.type
    size = type_.size * (instruction.operands[0].value if counts else 1)
    stated = re.search(r", align (\d+)", instruction.text)
    # No vector in it then straddles two cache lines.
    alignment = max(int(stated[1]) if stated else 1, min(type_.align, frame.prelude.vector_bits // 8))
    name = frame.fresh(instruction.result)
    frame.write(f"char {name}[{max(size, 1)}] __attribute__((aligned({alignment})));", name)
    return Value(CHAR_POINTER, (name,))


def element_address(frame: Frame, statement: Statement) -> Value:
    """Translate getelementptr. If any operand is a vector, so is the result."""
    base, *indices = statement.operands
    type_ = statement.type
    offset = 0
    scaled: list[tuple[TypedValue, int]] = []
    for depth, index in enumerate(indices):
        numbers = constant_lanes(index)
        if depth and type_.name == "struct":
            assert numbers
            field_offset, type_ = type_.fields[numbers[0]]
            offset += field_offset
            continue
        if depth:
            type_ = type_.element
        if numbers and len(set(numbers)) == 1:
            offset += numbers[0] * type_.size
        else:
            scaled.append((index, type_.size))
    count = max(lane_count(operand.type) for operand in statement.operands)
    words = widest_register(WORD, count, frame.prelude.vector_bits)
    terms = [_scaled(frame, index, size, words, count) for index, size in scaled]
    if count == 1:
        distances = [f" + (i64){term[0]}" for term in terms]
        if offset:
            distances.append(f" {'-' if offset < 0 else '+'} {abs(offset)}ull")
        address = frame.text(base)
        return Value(CHAR_POINTER, (f"({address}{''.join(distances)})" if distances else address,))
    terms.insert(0, _scaled(frame, base, 1, words, count))
    if offset:
        terms.append([literal(WORD, offset)] * len(terms[0]))
    sums = [f"({' + '.join(column)})" for column in zip(*terms)]
    return Value(
        words.with_kind(ADDRESS), tuple(each if words.is_vector else f"(char *){each}" for each in sums)
    )


def _scaled(frame: Frame, operand: TypedValue, size: int, words: Register, count: int) -> list[str]:
    """Return the registers of an index or an address as 64-bit integers, times a size."""
    prelude = frame.prelude
    value = frame.value(operand)
    if value.register.scalar != WORD:
        opcode = "ptrtoint" if value.register.kind == ADDRESS else "sext"
        value = casts.cast(prelude, opcode, value, words if value.count == count else WORD)
    if value.count != count:
        value = lanes.from_scalars(prelude, words, [value.text] * count)
    parts = lanes.regrouped(prelude, value, words).parts
    return [part if size == 1 else f"({part} * {size})" for part in parts]


def _places(frame: Frame, register: Register, count: int, address: str, qualifier: str = "") -> list[str]:
    """Return the consecutive registers at an address, as expressions that can be read or assigned."""
    pointer = f"({qualifier}{frame.prelude.memory_type(register)} *){address}"
    if count == 1:
        return [f"(*{pointer})"]
    return [f"({pointer})[{index}]" for index in range(count)]


def _in_memory(frame: Frame, type_: LLVMType) -> Register:
    """Return the type of the registers that are loaded or stored for a value. A mask lies there as an integer."""
    if type_.name in ("struct", "array"):
        raise Unsupported("a load or a store of a whole struct or array is not supported")
    register = Register(UNSIGNED, type_.count) if is_mask(type_) else frame.register(type_)
    if register.bits != register.stored_bits and type_.name == "vector" and not is_mask(type_):
        raise Unsupported("a vector in memory must have lanes of whole bytes")
    return register


def load(frame: Frame, statement: Statement, target: Register) -> Value:
    prelude = frame.prelude
    type_ = statement.type
    address = frame.text(statement.operands[0])
    register = _in_memory(frame, type_)
    if "atomic" in statement.keywords:
        return Value(register, (f"__atomic_load_n({_atomic(prelude, register, address)}, {_ORDER})",))
    if register.bits != register.stored_bits:
        body = [
            f"u{register.stored_bits} r = 0;",
            f"__builtin_memcpy(&r, p, {-(-register.bits // 8)});",
            f"return {wrapped(prelude, register, 'r')};",
        ]
        parts = [call(prelude.helper(f"load_{register}", register, {"p": CHAR_POINTER}, body), address)]
    else:
        count = 1 if is_mask(type_) else lane_count(type_) // register.lanes
        parts = _places(
            frame, register, count, address, "volatile " if "volatile" in statement.keywords else ""
        )
    if is_mask(type_):
        return masks.from_integer(prelude, target, type_.count, parts[0])
    return Value(register, tuple(parts))


def store(frame: Frame, statement: Statement) -> None:
    prelude = frame.prelude
    operand, pointer = statement.operands
    address = frame.text(pointer)
    register = _in_memory(frame, operand.type)
    value = frame.value(operand)
    if is_mask(operand.type):
        value = casts.bitcast(prelude, value, operand.type, scalar_type(f"i{value.count}"), register)
    if "atomic" in statement.keywords:
        frame.write(f"__atomic_store_n({_atomic(prelude, register, address)}, {value.text}, {_ORDER});")
    elif register.bits != register.stored_bits:
        body = f"__builtin_memcpy(p, &a, {-(-register.bits // 8)})"
        name = prelude.helper(f"store_{register}", None, {"p": CHAR_POINTER, "a": register}, body)
        frame.write(f"{call(name, address, value.text)};")
    else:
        qualifier = "volatile " if "volatile" in statement.keywords else ""
        places = _places(frame, register, len(value.parts), address, qualifier)
        frame.write_each([f"{bare(place)} = {bare(part)}" for place, part in zip(places, value.parts)])


def _atomic(prelude: Prelude, register: Register, address: str) -> str:
    if register.kind == FLOAT or register.is_vector or register.bits != register.stored_bits:
        raise Unsupported("only integers and pointers can be accessed atomically")
    return f"({prelude.declaration(register, '*')}){address}"


def atomic_update(frame: Frame, statement: Statement) -> Value:
    """Translate atomicrmw. Like every atomic access here, it gets the strongest ordering."""
    prelude = frame.prelude
    address, operand = map(frame.text, statement.operands)
    register = scalar_register(statement.type)
    for keyword in statement.keywords:
        if keyword in _ATOMIC_UPDATES:
            place = _atomic(prelude, register, address)
            return Value(register, (call(f"__atomic_{_ATOMIC_UPDATES[keyword]}", place, operand, _ORDER),))
        if keyword in _ATOMIC_EXTREMA:
            place = _atomic(prelude, register, "p")
            is_beyond = masks.compared(prelude, _ATOMIC_EXTREMA[keyword], register, "a", "old")
            exchange = (
                f"__atomic_compare_exchange_n({place}, &old, {is_beyond} ? a : old, 1, {_ORDER}, {_ORDER})"
            )
            body = [
                f"{register} old = __atomic_load_n({place}, {_ORDER});",
                f"while (!{exchange}) {{}}",
                "return old;",
            ]
            name = prelude.helper(
                f"atomic_{keyword}_{register}", register, {"p": CHAR_POINTER, "a": register}, body
            )
            return Value(register, (call(name, address, operand),))
    raise Unsupported("this atomic operation is not supported")


def compare_exchange(frame: Frame, instruction: Instruction) -> list[Value]:
    address, expected, new = map(frame.text, instruction.operands)
    register = scalar_register(instruction.operands[1].type)
    exchange = call("__sync_val_compare_and_swap", _atomic(frame.prelude, register, address), expected, new)
    found = frame.stored(instruction.result, Value(register, (exchange,)), has_effect=True)
    return [found, Value(BOOL, (f"({found.text} == {expected})",))]


def _register_addresses(frame: Frame, pointer: TypedValue, register: Register, count: int) -> list[str]:
    """Return the address of each of the consecutive registers of a vector in memory."""
    address = frame.text(pointer)
    return [
        f"(char *)&(({frame.prelude.memory_type(register)} *){address})[{index}]" for index in range(count)
    ]


def _masked_register(frame: Frame, type_: LLVMType, *, is_scattered: bool) -> Register:
    """Return the type of register that one step of a masked access moves. Its addresses must fit a register too."""
    register = frame.register(type_)
    if is_mask(type_) or register.bits != register.stored_bits:
        raise Unsupported("a masked access must have lanes of whole bytes")
    if is_scattered:
        return register.with_lanes(widest_register(WORD, type_.count, frame.prelude.vector_bits).lanes)
    return register


def _lane_place(prelude: Prelude, register: Register, index: int, *, is_scattered: bool) -> str:
    """Return where in memory a lane is, in a helper whose parameter p is the address or the vector of addresses."""
    stored = WORD if register.kind == ADDRESS and register.is_vector else register.scalar
    pointer = f"({prelude.memory_type(stored)} *)"
    return f"*{pointer}p[{index}]" if is_scattered and register.is_vector else f"({pointer}p)[{index}]"


def _masked_addresses(
    frame: Frame, pointer: TypedValue, register: Register, count: int, *, is_scattered: bool
) -> tuple[Register, list[str]]:
    """Return the type of a masked access's addresses, and the address or vector of them for each of its registers."""
    if is_scattered:
        address_type = CHAR_POINTER.with_lanes(register.lanes)
        return address_type, list(frame.value(pointer, address_type).parts)
    return CHAR_POINTER, _register_addresses(frame, pointer, register, count)


def masked_load(frame: Frame, statement: Statement, *, is_scattered: bool) -> Value:
    """Translate masked.load, or masked.gather if it `is_scattered`."""
    prelude = frame.prelude
    pointer, mask, others = statement.operands
    register = _masked_register(frame, statement.type, is_scattered=is_scattered)
    conditions = masks.for_lanes_of(prelude, frame.value(mask), register)
    address_type, addresses = _masked_addresses(
        frame, pointer, register, len(conditions), is_scattered=is_scattered
    )
    places = [_lane_place(prelude, register, at, is_scattered=is_scattered) for at in range(register.lanes)]
    if is_scattered and is_all_true(mask) and not prelude.has_bit_masks:
        body = f"({prelude.type(register)}){{{', '.join(places)}}}"
        name = prelude.helper(f"gather_all_{register}", register, {"p": address_type}, body)
        return Value(register, tuple(call(name, address) for address in addresses))
    if prelude.has_intrinsics(register):
        body = f"({prelude.type(register)}){_x86_load(prelude, register, is_scattered=is_scattered)}"
    else:
        chosen = [
            f"{lanes.lane(prelude, register.mask, 'm', at)} ? {place} : 0" for at, place in enumerate(places)
        ]
        body = f"({prelude.type(register)}){{{', '.join(chosen)}}}"
    stem = "gather" if is_scattered else "load_where"
    name = prelude.helper(f"{stem}_{register}", register, {"m": register.mask, "p": address_type}, body)
    parts = [call(name, condition, address) for condition, address in zip(conditions, addresses)]
    if not is_zero(others):
        rows = zip(conditions, parts, frame.value(others, register).parts)
        parts = [masks.selected(prelude, register, *row) for row in rows]
    return Value(register, tuple(parts))


def _x86_load(prelude: Prelude, register: Register, *, is_scattered: bool) -> str:
    """Load the lanes of the mask m from p, and clear the others. Integers are moved as floats."""
    floats = register.with_kind(FLOAT)
    pointer = f"(const {floats.scalar} *)"
    if not is_scattered:
        if prelude.has_bit_masks:
            return call(intrinsic(floats, "maskz_loadu_*"), "m", "p")
        return call(intrinsic(floats, "maskload_*"), f"{pointer}p", native(register.mask, "m"))
    words = WORD.with_lanes(register.lanes)
    zero = lanes.splat(prelude, floats, literal(floats.scalar, 0))
    suffix = "pd" if register.bits == 64 else "ps"
    if not prelude.has_bit_masks:
        operation = intrinsic(words, f"mask_i64gather_{suffix}")
        return call(operation, zero, f"{pointer}0", native(words, "p"), native(floats, "m"), "1")
    operation = intrinsic(words, f"{'mask' if words.total_bits == 512 else 'mmask'}_i64gather_{suffix}")
    return call(operation, zero, "m", native(words, "p"), f"{pointer}0", "1")


def masked_store(frame: Frame, statement: Statement, *, is_scattered: bool) -> None:
    """Translate masked.store, or masked.scatter if it `is_scattered`. Lanes are stored from the first to the last."""
    prelude = frame.prelude
    operand, pointer, mask = statement.operands
    register = _masked_register(frame, operand.type, is_scattered=is_scattered)
    conditions = masks.for_lanes_of(prelude, frame.value(mask), register)
    address_type, addresses = _masked_addresses(
        frame, pointer, register, len(conditions), is_scattered=is_scattered
    )
    floats = register.with_kind(FLOAT)
    body: str | list[str]
    if is_scattered or not prelude.has_intrinsics(register):
        body = []
        for at in range(register.lanes):
            place = _lane_place(prelude, register, at, is_scattered=is_scattered)
            condition = bare(lanes.lane(prelude, register.mask, "m", at))
            body.append(f"if ({condition}) {place} = {f'a[{at}]' if register.is_vector else 'a'};")
    elif prelude.has_bit_masks:
        body = call(intrinsic(floats, "mask_storeu_*"), "p", "m", native(floats, "a"))
    else:
        arguments = [f"({floats.scalar} *)p", native(register.mask, "m"), native(floats, "a")]
        body = call(intrinsic(floats, "maskstore_*"), *arguments)
    parameters = {"m": register.mask, "p": address_type, "a": register}
    name = prelude.helper(
        f"{'scatter' if is_scattered else 'store_where'}_{register}", None, parameters, body
    )
    rows = zip(conditions, addresses, frame.value(operand, register).parts)
    frame.write_each([call(name, *row) for row in rows])
