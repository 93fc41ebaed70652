"""What each LLVM instruction computes, for one call of one function."""

import functools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from poseidon_lab.frontends.llvm import exponents, functions, provenance
from poseidon_lab.frontends.llvm.memory import Address, Buffer, Memory, constants, lab_type
from poseidon_lab.frontends.llvm.module import Definition, Line, Module, plain_names
from poseidon_lab.frontends.llvm.syntax import BINARY, CASTS, LType, Reader, Statement, Typed, Unsupported
from poseidon_lab.frontends.llvm.writes import may_be_written
from poseidon_lab.ir.function import Const, Operand, Slot, integer
from poseidon_lab.ir.naming import identifier
from poseidon_lab.ir.types import BOOL, I64

_PREDICATES = ("eq", "ne", "sgt", "sge", "slt", "sle", "ugt", "uge", "ult", "ule")
# An argument of up to this width may be unsigned and still use its top bit. Wider ones are mostly counts.
NARROW_BITS = 16
_ONLY_MOVING = ("store", "bitcast", "phi", "select")
# A call runs at most 2**32 passes of its loops, so a counter with steps of this size stays below 2**62.
_SMALL_CONSTANT = 2**29


class Bytes(list[Operand]):
    """An integer that only carries floats from one place in memory to another."""

    source: Address | None = None


@dataclass(eq=False)
class Frame:
    """A value is an operand, an address, or a list of values for a vector or an aggregate."""

    module: Module
    memory: Memory
    function: Definition
    # The calls that lead here from the kernel.
    path: tuple[tuple[str, int], ...]
    # CUDA's special registers, by name.
    registers: Mapping[str, Operand]
    values: dict[str, Any] = field(default_factory=dict)

    def get(self, typed: Typed) -> Any:
        type_, value = typed.type, typed.value
        if isinstance(value, str):
            return self.values[value] if value[0] == "%" else self._global(value)
        if isinstance(value, Statement):
            return compute(self, value, None)
        if type_.is_compound:
            return [self.get(part) for part in value or (Typed(part, None) for _, part in type_.parts())]
        if type_.name == "ptr":
            return Address(frozenset())
        own = lab_type(type_.name)
        return (
            Const(bool(value), BOOL)
            if type_.bits == 1
            else Const((float if own.is_float else int)(value or 0), own)
        )

    def _global(self, name: str) -> Address:
        if name not in self.module.globals:
            raise Unsupported("pointers to functions are not supported")
        if ("global", name) in self.memory.buffers:
            return self.memory.allocate(("global", name), "", None)
        reader, title = (
            Reader(self.module.globals[name], self.module.structs),
            identifier(plain_names(name)[0]),
        )
        words = reader.words()
        if words.get("addrspace") == ["3"]:
            raise Unsupported("shared memory is not supported")
        if name.startswith("@_ZGV"):
            raise Unsupported("a static local that is set at run time is not supported; drop the static")
        # What the host, another file or another function fills in becomes an argument.
        if "external" in words:
            return self.memory.allocate(("global", name), title, reader.type().size or None, is_argument=True)
        contents = reader.typed()
        may_change = "constant" not in words or "externally_initialized" in words
        if may_change and (not contents.value or may_be_written(self.module, name)):
            return self.memory.allocate(("global", name), title, contents.type.size, is_argument=True)
        return self.memory.allocate(("global", name), title, contents.type.size, contents=contents)

    def buffers_of(self, typed: Typed) -> frozenset[Buffer] | None:
        def known(name: str) -> frozenset[Buffer] | None:
            value = self._global(name) if name[0] == "@" else self.values.get(name)
            is_foreign_integer = (
                name not in self.function.lines and bool(self.path) and not isinstance(value, Address)
            )
            if is_foreign_integer or (isinstance(value, Address) and value.buffers is None):
                raise provenance.Unknown
            return value.buffers if isinstance(value, Address) else None

        return provenance.trace(typed, self.function, known)

    def is_small(self, typed: Typed) -> bool:
        """Whether a 64-bit integer is so far from overflow that a sum of two such needs no wrapping."""
        if isinstance(typed.value, int):
            return abs(typed.value) <= _SMALL_CONSTANT
        line = self.function.lines.get(typed.value) if isinstance(typed.value, str) else None
        if line is None:
            return False
        if line.statement.opcode in ("sext", "zext"):
            return 0 < line.statement.operands[0].type.bits <= 32
        return line.statement.opcode == "phi" and all(
            self._counts(line, own) for own in line.statement.operands
        )

    def _counts(self, phi: Line, incoming: Typed) -> bool:
        """Whether `incoming` is a small start of the loop's counter `phi`, or its next value."""
        line = self.function.lines.get(incoming.value) if isinstance(incoming.value, str) else None
        if line is None or line.statement.opcode in ("sext", "zext"):
            return self.is_small(incoming)
        if line.statement.opcode != "add":
            return False
        counter, step = line.statement.operands
        return counter.value == phi.result and isinstance(step.value, int) and self.is_small(step)

    def slot(self, line: Line | None, statement: Statement) -> Slot | None:
        """Upstream sees the scalar operations of the marked function itself."""
        if line is None or self.path or statement.type.is_compound:
            return None
        if statement.callee and not functions.takes_a_slot(statement.callee):
            return None
        if not all(map(self._is_modelled, statement.operands)) and not self.module.slots_as_in_format_1:
            return None
        types = (operand.type.name for operand in statement.operands)
        fields = [
            statement.opcode,
            statement.type.name,
            *types,
            *filter(None, [statement.callee.strip('@"')]),
        ]
        return Slot(line.rank, "|".join(fields))

    def _is_modelled(self, operand: Typed) -> bool:
        """Upstream cannot sample undef, a constant expression, or an integer argument such as powi's."""
        if operand.value is None or isinstance(operand.value, Statement):
            return False
        is_argument = any(operand.value == param.value for param in self.function.params)
        return not is_argument or operand.type.name in ("float", "double")


def leaves(value: Any) -> Iterator[Any]:
    yield from (leaf for part in value for leaf in leaves(part)) if isinstance(value, list) else [value]


def shaped(type_: LType, parts: Iterator[Any]) -> Any:
    return [shaped(part, parts) for _, part in type_.parts()] if type_.is_compound else next(parts)


def lanewise(act: Callable[..., Any], *values: Any) -> Any:
    """Apply `act` to each lane. A scalar among vectors goes to every lane."""
    if lists := [value for value in values if isinstance(value, list)]:
        lanes = zip(*(value if isinstance(value, list) else [value] * len(lists[0]) for value in values))
        return type(lists[0])(lanewise(act, *lane) for lane in lanes)
    return act(*values)


def lane_type(type_: LType) -> LType:
    return type_.fields[0][1] if type_.name == "vector" else type_


def compute(frame: Frame, statement: Statement, line: Line | None) -> Any:
    """For anything but a call, a phi or a terminator."""
    memory, opcode, type_ = frame.memory, statement.opcode, statement.type
    builder, ints, args = (
        memory.builder,
        memory.integers,
        [frame.get(operand) for operand in statement.operands],
    )
    if opcode in ("fadd", "fsub", "fmul", "fdiv", "frem", "fneg"):
        slot = frame.slot(line, statement)
        return lanewise(lambda *lane: functions.float_operation(builder, opcode, lane, slot), *args)
    if _reads_only_a_sign(statement, args):
        args[0] = exponents.sign(builder, args[0][0])
    if opcode in BINARY:
        bits = _integer_bits(type_, args)
        words = statement.words
        if bits == 64 and opcode in ("add", "sub") and all(map(frame.is_small, statement.operands)):
            words |= {"nsw"}
        return lanewise(lambda a, b: ints.binary(opcode, a, b, bits, words), *args)
    if opcode in CASTS:
        return (
            _bitcast(memory, statement, args[0])
            if opcode == "bitcast"
            else lanewise(lambda x: _cast(frame, statement, x), args[0])
        )
    match opcode:
        case "fcmp":
            return lanewise(functools.partial(functions.float_comparison, builder, statement.words), *args)
        case "icmp":
            predicate, bits = next(p for p in _PREDICATES if p in statement.words), _integer_bits(type_, args)
            return lanewise(
                lambda a, b: ints.compare(predicate, _whole(memory, a), _whole(memory, b), bits), *args
            )
        case "select":
            return lanewise(functools.partial(_select, memory), *args)
        case "freeze":
            return args[0]
        case "getelementptr":
            return lanewise(functools.partial(_element_address, type_), *args)
        case "alloca":
            if line is None or (args and not isinstance(args[0], Const)):
                raise Unsupported("an array of variable length is not supported")
            size = type_.size * (args[0].value if args else 1)
            return memory.allocate((*frame.path, line.result), identifier(line.result or ""), int(size))
        case "load":
            return _load(frame, args[0], type_, line)
        case "store":
            return _store(memory, args[1], type_, args[0])
        case "atomicrmw":
            return _atomic(frame, statement, *args)
    return _rearrange(memory, statement, args)


def _reads_only_a_sign(statement: Statement, args: Sequence[Any]) -> bool:
    """Whether it is one of the forms that signbit compiles to."""
    if len(args) != 2 or not isinstance(args[0], Bytes) or len(args[0]) != 1:
        return False
    top = statement.type.bits - 1
    forms = {"slt": 0, "sgt": -1, "lshr": top, "ashr": top, "and": -(2**top)}
    return any(
        args[1] == integer(forms[word]) for word in forms.keys() & {statement.opcode, *statement.words}
    )


def _integer_bits(type_: LType, args: Sequence[Any]) -> int:
    if any(isinstance(arg, Bytes) for arg in args) or lab_type(lane_type(type_).name) is not I64:
        raise Unsupported("arithmetic on the bits of a float is not supported")
    return lane_type(type_).bits or 64


def _whole(memory: Memory, value: Any) -> Any:
    return memory.number(memory.relative_to(value, None)) if isinstance(value, Address) else value


def _select(memory: Memory, condition: Operand, yes: Any, no: Any) -> Any:
    if not isinstance(yes, Address):
        if yes.type is not no.type:
            raise Unsupported("a choice between an integer and the bits of a float is not supported")
        return memory.integers.select(condition, yes, no)
    buffers = None if yes.buffers is None or no.buffers is None else yes.buffers | no.buffers
    arms = (memory.number(memory.relative_to(arm, buffers)) for arm in (yes, no))
    return Address(buffers).plus(memory.integers.select(condition, *arms))


def _cast(frame: Frame, statement: Statement, value: Any) -> Any:
    builder, ints, opcode = frame.memory.builder, frame.memory.integers, statement.opcode
    source, target = lane_type(statement.operands[0].type), lane_type(statement.type)
    match opcode:
        case "addrspacecast":
            return value
        case "inttoptr":
            return frame.memory.relative_to(
                Address(None).plus(value), frame.buffers_of(statement.operands[0])
            )
        case "ptrtoint" | "ptrtoaddr" | "trunc":
            may_be_huge = source.bits > 32 and not statement.words & {"nsw", "nuw"}
            return ints.wrapped(_whole(frame.memory, value), target.bits, may_be_huge)
        case "uitofp" if source.bits == 64 and "nneg" not in statement.words:
            return ints.unsigned_to_float(value, lab_type(target.name))
        case "fptoui" if target.bits == 64:
            return ints.float_to_unsigned(value)
        case "zext" | "uitofp" if "nneg" not in statement.words or source.bits == 1:
            value = ints.unsigned(value, source.bits)
        case "sext" | "sitofp":
            value = ints.signed(value, source.bits)
    value = builder.cast(value, lab_type(target.name))
    return ints.wrapped(value, target.bits) if opcode == "fptoui" or target.bits == 1 else value


def _bitcast(memory: Memory, statement: Statement, value: Any) -> Any:
    source, target = statement.operands[0].type, statement.type
    parts, wanted = list(leaves(value)), [part for _, part in target.leaves()]
    if source.name == target.name == "ptr":
        return value
    if lane_type(source).bits == 1 and target.bits:
        ints = memory.integers
        lanes = (ints.op("imul", ints.unsigned(part, 1), 2**i) for i, part in enumerate(parts))
        return ints.wrapped(functools.reduce(functools.partial(ints.op, "iadd"), lanes), target.bits)
    if target.bits and all(part.type.is_float for part in parts):
        return Bytes(parts)
    if [part.type for part in parts] != [lab_type(part.name) for part in wanted]:
        raise Unsupported("reading a value's bits as another type is not supported")
    return shaped(target, iter(parts))


def _element_address(type_: LType, address: Address, first: Operand, *indices: Operand) -> Address:
    address = address.plus(first, type_.size)
    for index in indices:
        offset, part = type_.fields[int(getattr(index, "value", 0)) if type_.name == "struct" else 0]
        address, type_ = (
            address.plus(offset) if type_.name == "struct" else address.plus(index, part.size),
            part,
        )
    return address


def _view(type_: LType) -> str:
    return "i8" if type_.bits == 1 else type_.name


def _load(frame: Frame, address: Address, type_: LType, line: Line | None) -> Any:
    memory = frame.memory
    users = frame.function.users.get(line.result or "", []) if line else []
    if type_.bits in (32, 64) and all(user.statement.opcode in _ONLY_MOVING for user in users):
        views = memory.shared_views([address], "double" if type_.bits == 64 else "float")
        if type_.name not in views:
            copied = Bytes(memory.read_bytes(address, views, type_.size))
            copied.source = address
            targets = [user.statement.type for user in users if user.statement.opcode == "bitcast"]
            return Bytes(leaves(_load(frame, address, targets[0], None))) if targets else copied

    def element(offset: int, part: LType) -> Any:
        value = memory.load(address.plus(offset), _view(part))
        if part.name == "ptr":
            return Address(None).plus(value)
        # An array of unsigned bytes comes with values from 128 up, which LLVM takes for negative ones.
        return memory.integers.wrapped(value, part.bits) if 0 < part.bits <= NARROW_BITS else value

    return shaped(type_, (element(*leaf) for leaf in type_.leaves()))


def _store(memory: Memory, address: Address, type_: LType, value: Any) -> None:
    if isinstance(value, Bytes) and value.source:
        return memory.write_bytes(address, memory.shared_views([address, value.source]), type_.size, value)
    if isinstance(value, Bytes):
        view = str(value[0].type) if value else "double"
        return memory.write_bytes(address, [view], type_.size, value)
    if isinstance(value, Const) and type_.bits in (32, 64):
        # A constant integer may be the bits of floats, as in zeroing them.
        views = memory.shared_views([address], type_.name)
        data = struct.pack("<q" if type_.bits == 64 else "<i", value.value)
        return memory.write_bytes(address, views, type_.size, constants(data, views))
    for (offset, part), leaf in zip(type_.leaves(), leaves(value)):
        memory.store(
            address.plus(offset), _view(part), memory.builder.cast(_whole(memory, leaf), lab_type(part.name))
        )


def _atomic(frame: Frame, statement: Statement, address: Address, value: Operand) -> Operand:
    """Threads run one after another, so nothing can come between the load and the store."""
    memory, old = frame.memory, frame.memory.load(address, statement.type.name)
    opcode = next(
        (word for word in ("fadd", "fsub", "fmax", "fmin", "add", "sub") if word in statement.words), None
    )
    if opcode is None:
        raise Unsupported("this atomic operation is not supported")
    new = functions.float_operation(memory.builder, opcode, [old, value], None)
    memory.store(
        address, statement.type.name, new or memory.integers.binary(opcode, old, value, statement.type.bits)
    )
    return old


def _rearrange(memory: Memory, statement: Statement, args: Sequence[Any]) -> Any:
    def inserted(whole: Any, indices: Sequence[int], part: Any) -> Any:
        return (
            [inserted(x, indices[1:], part) if i == indices[0] else x for i, x in enumerate(whole)]
            if indices
            else part
        )

    def at(index: Operand, position: int) -> Operand:
        return memory.integers.test("eq", index, integer(position))

    match statement.opcode:
        case "extractvalue":
            return functools.reduce(lambda whole, index: whole[int(index)], statement.labels, args[0])
        case "insertvalue":
            return inserted(args[0], list(map(int, statement.labels)), args[1])
        case "shufflevector":
            return [[*args[0], *args[1]][index.value] for index in args[2]]
        case "insertelement":
            return [
                lane
                if (here := at(args[2], i)) == Const(False, BOOL)
                else _select(memory, here, args[1], lane)
                for i, lane in enumerate(args[0])
            ]
    result = args[0][0]
    for position, lane in enumerate(args[0]):
        result = _select(memory, at(args[1], position), lane, result)
    return result
