"""Assembles a `Function` one instruction at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fractions import Fraction

from poseidon_lab.errors import LabError
from poseidon_lab.ir import cfg
from poseidon_lab.ir.expr import CONDITIONS, Expr, num
from poseidon_lab.ir.function import Block, Const, Function, Instr, Location, Operand, Param, Value
from poseidon_lab.ir.instructions import (
    Alloca,
    Branch,
    Call,
    Check,
    Expect,
    Jump,
    Load,
    Operation,
    Phi,
    Placeholder,
    Return,
    Slot,
    Store,
    Table,
    Terminator,
    Tick,
    computation,
)
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.routines import Routine
from poseidon_lab.ir.types import BOOL, I64, PTR, Type, round_to

MAX_INSTRUCTIONS = 50_000


def real_constant(value: Fraction, type_: Type) -> Const:
    rounded = round_to(value, type_)
    return Const(rounded, type_, None if rounded == value else num(value))


class Builder:
    def __init__(self, first_id: int = 0, first_label: int = 0) -> None:
        self._next_id = first_id
        self._next_label = first_label
        self._emitted = 0
        self.blocks: dict[int, list[Instr]] = {}
        self.params: list[Param] = []
        self.names: dict[int, str] = {}
        self.definition: dict[Value, Instr] = {}
        self.location: Location | None = None
        # These go on every floating-point operation that is emitted.
        self.flags: frozenset[str] = frozenset()
        self.entry = self.current = self.new_block()

    @classmethod
    def extending(cls, function: Function) -> "Builder":
        """A builder whose new values and blocks do not clash with those of `function`."""
        builder = cls(function.next_id, max(function.block) + 1)
        builder.params, builder.names = list(function.params), dict(function.names)
        return builder

    @classmethod
    def editing(cls, function: Function) -> "Builder":
        """A builder that holds the blocks of `function`. Its current block is a new one, which nothing enters."""
        builder = cls.extending(function)
        builder.blocks |= {block.label: list(block.instrs) for block in function.blocks}
        builder.entry = function.blocks[0].label
        return builder

    def value(self, type_: Type) -> Value:
        self._next_id += 1
        return Value(self._next_id - 1, type_)

    def param(self, name: str, type_: Type, rank: int = 0, written: bool = False) -> Param:
        shape = tuple(self.value(I64) for _ in range(rank))
        param = Param(name, type_, self.value(PTR if rank else type_), shape, written)
        self.params.append(param)
        self.name(param.value, name)
        for axis, extent in enumerate(shape):
            self.name(extent, f"{name}_len" if rank == 1 else f"{name}_len{axis}")
        return param

    def name(self, operand: Operand, name: str) -> None:
        if isinstance(operand, Value):
            self.names.setdefault(operand.id, name)

    def new_block(self) -> int:
        self.blocks[self._next_label] = []
        self._next_label += 1
        return self._next_label - 1

    def append(self, instr: Instr) -> None:
        self._emitted += 1
        self.blocks[self.current].append(instr)
        if instr.result:
            self.definition[instr.result] = instr

    def _define(self, instr: Instr) -> Value:
        self.append(instr)
        return instr.value

    def emit(self, op: str, type_: Type, *args: Operand, flags: Iterable[str] = ()) -> Value:
        """Emit the computation with this mnemonic, with a result of the given type."""
        all_flags = self.flags.union(flags) if op in OPERATORS else frozenset(flags)
        return self._define(computation(op, args, self.value(type_), self.location, all_flags))

    def imported_operation(self, op: str, args: Sequence[Operand], slot: Slot | None) -> Value:
        """Emit a floating-point operation that upstream knows by `slot`."""
        result = self.value(args[0].type)
        return self._define(
            Operation(op, tuple(args), result, slot=slot, location=self.location, flags=self.flags)
        )

    def alloca(self, element_type: Type, count: int) -> Value:
        return self._define(
            Alloca(result=self.value(PTR), element_type=element_type, count=count, location=self.location)
        )

    def table(self, element_type: Type, values: Iterable[float]) -> Value:
        return self._define(
            Table(
                result=self.value(PTR),
                element_type=element_type,
                values=tuple(values),
                location=self.location,
            )
        )

    def load(self, type_: Type, pointer: Operand, index: Operand) -> Value:
        return self._define(Load((pointer, index), self.value(type_), location=self.location))

    def store(self, pointer: Operand, index: Operand, stored: Operand) -> None:
        self.append(Store((pointer, index, stored), location=self.location))

    def check(self, condition: Operand, message: str) -> None:
        self.append(Check((condition,), message=message, location=self.location))

    def expect(self, condition: Operand) -> None:
        self.append(Expect((condition,), location=self.location))

    def tick(self, steps: Operand) -> None:
        self.append(Tick((steps,), location=self.location))

    def call(self, routine: Routine, *args: Operand) -> Value:
        return self._define(Call(args, self.value(I64), routine=routine, location=self.location))

    def placeholder(self, reason: str, type_: Type) -> Value:
        return self._define(Placeholder(reason, (), self.value(type_), location=self.location))

    def ret(self, *results: Operand) -> None:
        self.append(Return(results, location=self.location))

    def operation(self, op: str, *args: Operand) -> Value:
        """Emit an instruction whose type follows from its operands."""
        return self.emit(op, BOOL if op in CONDITIONS else args[-1].type, *args)

    def check_size(self) -> None:
        if self._emitted > MAX_INSTRUCTIONS:
            raise LabError(f"The kernel has more than {MAX_INSTRUCTIONS:,} instructions, which is the limit.")

    def cast(self, operand: Operand, type_: Type) -> Operand:
        if operand.type is type_:
            return operand
        if isinstance(operand, Const) and type_.is_float:
            value = operand.value if operand.type.is_float else Fraction(operand.value)
            rounded = round_to(value, type_)
            unchanged = rounded == value or rounded != rounded
            return Const(rounded, type_, operand.exact if unchanged else operand.meaning)
        if isinstance(operand, Const) and operand.type is BOOL:
            return Const(int(operand.value), type_)
        return self.emit("cast", type_, operand)

    def jump(self, target: int) -> None:
        self.append(Jump(target=target, location=self.location))

    def branch_to(self, condition: Operand, if_true: int, if_false: int) -> None:
        self.append(Branch((condition,), if_true=if_true, if_false=if_false, location=self.location))

    def branch(self, condition: Operand) -> tuple[int, int]:
        """End the current block with a branch to two new ones."""
        targets = self.new_block(), self.new_block()
        self.branch_to(condition, *targets)
        return targets

    def phi(self, incoming: Mapping[int, Operand]) -> Value:
        operands = tuple(incoming.values())
        result = self.value(operands[0].type)
        return self._define(Phi(operands, result, sources=tuple(incoming), location=self.location))

    def rename_predecessor(self, label: int, old: int, new: int) -> None:
        """The phis of block `label` take from `new` what they took from `old`."""
        instrs = self.blocks[label]
        for position, instr in enumerate(instrs):
            if isinstance(instr, Phi):
                instrs[position] = instr.relabelled({old: new})

    def extend_phi(self, header: int, phi: Operand, operand: Operand) -> None:
        """Give a loop's phi its operand for the edge from the current block."""
        instrs = self.blocks[header]
        index = next(i for i, instr in enumerate(instrs) if instr.result == phi)
        old = instrs[index]
        assert isinstance(old, Phi)
        instrs[index] = old.with_incoming(self.current, operand)
        self.definition[old.value] = instrs[index]

    def choose(self, condition: Operand, *arms: Callable[[], Sequence[Operand]]) -> list[Value]:
        """Branch to the first or second arm and merge their values, each in the wider of its types."""
        ends = {}
        for label, arm in zip(self.branch(condition), arms):
            self.current = label
            values = arm()
            ends[self.current] = values
        types = [widest(column) for column in zip(*ends.values())]
        merge = self.new_block()
        for self.current, values in ends.items():
            ends[self.current] = [self.cast(value, type_) for value, type_ in zip(values, types)]
            self.jump(merge)
        self.current = merge
        return [self.phi({label: values[i] for label, values in ends.items()}) for i in range(len(types))]

    @contextmanager
    def flagged(self, flag: str) -> Iterator[None]:
        before, self.flags = self.flags, self.flags | {flag}
        try:
            yield
        finally:
            self.flags = before

    @contextmanager
    def counting(self, count: Operand) -> Iterator[Operand]:
        """What is emitted inside runs for each number from 0 up to `count`."""
        self.tick(count)
        before, header = self.current, self.new_block()
        self.jump(header)
        self.current = header
        index = self.phi({before: Const(0, I64)})
        self.current, after = self.branch(self.operation("lt", index, count))
        yield index
        self.extend_phi(header, index, self.operation("iadd", index, Const(1, I64)))
        self.jump(header)
        self.current = after

    def finish(self, name: str, results: Sequence[Type]) -> Function:
        successors = {
            label: instrs[-1].targets if isinstance(instrs[-1], Terminator) else ()
            for label, instrs in self.blocks.items()
            if instrs
        }
        order = cfg.reverse_postorder(self.entry, successors)
        order.sort(key=lambda label: self.blocks[label][-1].op == "ret")
        blocks = tuple(Block(label, tuple(self.blocks[label])) for label in order)
        return Function(name, tuple(self.params), tuple(results), blocks, self.names)

    def copy(self, function: Function, visit: Callable[[Instr], None]) -> None:
        """Lay out `function`'s blocks again, with `visit` emitting what stands for each instruction.

        `visit` may split a block; the phis that name it are pointed at its last part.
        """
        del self.blocks[self.entry]
        self.entry = function.blocks[0].label
        last_part = {}
        for block in function.blocks:
            self.blocks[block.label] = []
            self.current = block.label
            for instr in block.instrs:
                self.location = instr.location
                visit(instr)
            last_part[block.label] = self.current
        for label in last_part:
            self.blocks[label] = [
                i.relabelled(last_part) if isinstance(i, Phi) else i for i in self.blocks[label]
            ]


_WIDTH = [BOOL, I64, Type.F32, Type.F64]


def widest(operands: Iterable[Operand]) -> Type:
    return max((operand.type for operand in operands), key=_WIDTH.index)


def named_constant(name: str, type_: Type) -> Const:
    value = {"PI": math.pi, "E": math.e, "INFINITY": math.inf, "NAN": math.nan}
    return Const(round_to(value[name], type_), type_, Expr(name))
