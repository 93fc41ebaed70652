"""Assembles a `Function` one instruction at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import Self, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.ir import cfg
from poseidon_lab.ir.expr import CONDITIONS, Expr, num
from poseidon_lab.ir.function import Block, Formula, Function, Param
from poseidon_lab.ir.instructions import (
    USUALLY_TRUE,
    Alloca,
    Branch,
    Call,
    Check,
    Expect,
    Instr,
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
from poseidon_lab.ir.types import BOOL, F32, F64, I64, PTR, Type, round_to
from poseidon_lab.ir.values import Const, Location, Operand, Value, integer

# Front ends unroll loops and inline calls, which can go on without end. This limit bounds the time and the memory
# that takes, at the price of refusing the very largest kernels.
MAX_INSTRUCTIONS = 50_000

_NARROWEST_FIRST = [BOOL, I64, F32, F64]
_NAMED_VALUES = {"PI": math.pi, "E": math.e, "INFINITY": math.inf, "NAN": math.nan}

# This emits one arm of a branch, and returns the values that the arm gives.
Arm: TypeAlias = Callable[[], Sequence[Operand]]


def real_constant(value: Fraction, type_: Type) -> Const:
    """The constant nearest to a real number. If rounding changes the number, `Const.exact` keeps the original."""
    rounded = round_to(value, type_)
    return Const(rounded, type_, None if rounded == value else num(value))


def named_constant(name: str, type_: Type) -> Const:
    """The constant for PI, E, INFINITY or NAN, with the name kept in `Const.exact`."""
    return Const(round_to(_NAMED_VALUES[name], type_), type_, Expr(name))


def widest(operands: Iterable[Operand]) -> Type:
    """The type to which the operands are promoted when they meet."""
    return max((operand.type for operand in operands), key=_NARROWEST_FIRST.index)


class Builder:
    """Appends instructions to the block `current`, each at the place `location` of the user's source.

    `blocks` holds the instructions of each block by its label, and may be edited directly until `finish`.
    """

    def __init__(self, first_id: int = 0, first_label: int = 0) -> None:
        self._next_id = first_id
        self._next_label = first_label
        self._emitted = 0
        self.blocks: dict[int, list[Instr]] = {}
        self.params: list[Param] = []
        self.names: dict[int, str] = {}
        self.formulas: dict[Value, Formula] = {}
        self.definition: dict[Value, Instr] = {}
        self.location: Location | None = None
        # These flags go on every floating-point operation that is emitted.
        self.flags: frozenset[str] = frozenset()
        self.entry = self.new_block()
        self.current = self.entry

    @classmethod
    def extending(cls, function: Function) -> Self:
        """A builder with the arguments and names of `function`, whose new ids and labels are unused in `function`."""
        builder = cls(first_id=function.next_id, first_label=max(function.block) + 1)
        builder.params = list(function.params)
        # A value that is gone may have left its name behind, under an id that a new value is about to get.
        builder.names = {number: name for number, name in function.names.items() if number < builder.next_id}
        builder.formulas = dict(function.formulas)
        return builder

    @classmethod
    def editing(cls, function: Function) -> Self:
        """A builder that holds the blocks of `function`. Its current block is a new one, which nothing enters."""
        builder = cls.extending(function)
        builder.blocks |= {block.label: list(block.instrs) for block in function.blocks}
        builder.entry = function.entry_block.label
        return builder

    @property
    def next_id(self) -> int:
        """The id of the next value, which is above those of all the values so far."""
        return self._next_id

    def value(self, type_: Type) -> Value:
        """A new value, which nothing defines yet."""
        value = Value(self._next_id, type_)
        self._next_id += 1
        return value

    def param(self, name: str, type_: Type, rank: int = 0, written: bool = False) -> Param:
        """Add an argument: a scalar, or an array with `rank` axes, whose extents are further values."""
        shape = tuple(self.value(I64) for _ in range(rank))
        param = Param(name, type_, self.value(PTR if rank else type_), shape, written)
        self.params.append(param)
        self.name(param.value, name)
        for axis, extent in enumerate(shape):
            self.name(extent, f"{name}_len" if rank == 1 else f"{name}_len{axis}")
        return param

    def name(self, operand: Operand, name: str) -> None:
        """Note what the user calls a value, unless it has a name already."""
        if isinstance(operand, Value):
            self.names.setdefault(operand.id, name)

    @contextmanager
    def flagged(self, flag: str) -> Iterator[None]:
        """Put a flag on each floating-point operation that is emitted inside."""
        outer_flags = self.flags
        self.flags = outer_flags | {flag}
        try:
            yield
        finally:
            self.flags = outer_flags

    def check_size(self) -> None:
        """Refuse the kernel if too many instructions have been emitted."""
        if self._emitted > MAX_INSTRUCTIONS:
            raise LabError(f"The kernel has more than {MAX_INSTRUCTIONS:,} instructions, which is the limit.")

    def append(self, instr: Instr) -> None:
        """Add a ready-made instruction to the current block, without giving it the builder's location or flags."""
        self._emitted += 1
        self.blocks[self.current].append(instr)
        if instr.result:
            self.definition[instr.result] = instr

    def _define(self, instr: Instr) -> Value:
        """Append the instruction, and return its result."""
        self.append(instr)
        return instr.value

    def emit(self, op: str, type_: Type, *args: Operand, flags: Iterable[str] = ()) -> Value:
        """Emit the computation with this mnemonic, with a result of the given type."""
        all_flags = self.flags.union(flags) if op in OPERATORS else frozenset(flags)
        return self._define(computation(op, args, self.value(type_), self.location, all_flags))

    def operation(self, op: str, *args: Operand) -> Value:
        """Emit a computation. A comparison or a logical one gives a truth value, any other its last operand's type."""
        return self.emit(op, BOOL if op in CONDITIONS else args[-1].type, *args)

    def imported_operation(self, op: str, args: Sequence[Operand], slot: Slot | None) -> Value:
        """Emit a floating-point operation that upstream knows by `slot`."""
        result = self.value(args[0].type)
        return self._define(
            Operation(op, tuple(args), result, slot=slot, location=self.location, flags=self.flags)
        )

    def cast(self, operand: Operand, type_: Type) -> Operand:
        """Return the operand converted to `type_`, emitting a cast if one is needed.

        A constant is converted at once if `type_` is a floating-point format, or if the constant is a truth value.
        """
        if operand.type is type_:
            return operand
        if isinstance(operand, Const) and type_.is_float:
            return _rounded_constant(operand, type_)
        if isinstance(operand, Const) and operand.type is BOOL:
            return Const(int(operand.value), type_)
        return self.emit("cast", type_, operand)

    def alloca(self, element_type: Type, count: int | Operand, *, zeroed: bool = True) -> Value:
        """Emit a local array. With `zeroed=False`, the caller promises to write each element before reading it."""
        if isinstance(count, Const):
            count = int(count.value)
        array = Alloca(
            result=self.value(PTR), element_type=element_type, zeroed=zeroed, location=self.location
        )
        if isinstance(count, Value):
            return self._define(array.with_args([count]))
        # C has no array of no elements.
        return self._define(replace(array, count=max(count, 1)))

    def table(self, element_type: Type, values: Iterable[float]) -> Value:
        pointer = self.value(PTR)
        return self._define(
            Table(result=pointer, element_type=element_type, values=tuple(values), location=self.location)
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

    def new_block(self) -> int:
        """Add an empty block, and return its label. The current block stays as it is."""
        label = self._next_label
        self._next_label += 1
        self.blocks[label] = []
        return label

    def enter_new_block(self) -> int:
        """End the current block with a jump to a new block, make the new block current, and return its label."""
        label = self.new_block()
        self.jump(label)
        self.current = label
        return label

    def jump(self, target: int) -> None:
        self.append(Jump(target=target, location=self.location))

    def branch_to(self, condition: Operand, if_true: int, if_false: int) -> None:
        self.append(Branch((condition,), if_true=if_true, if_false=if_false, location=self.location))

    def branch(self, condition: Operand) -> tuple[int, int]:
        """End the current block with a branch to two new blocks, and return their labels: (if true, if false)."""
        if_true = self.new_block()
        if_false = self.new_block()
        self.branch_to(condition, if_true, if_false)
        return if_true, if_false

    def phi(self, incoming: Mapping[int, Operand]) -> Value:
        """Emit a phi, given its operand for each predecessor."""
        operands = tuple(incoming.values())
        result = self.value(operands[0].type)
        return self._define(Phi(operands, result, sources=tuple(incoming), location=self.location))

    def extend_phi(self, header: int, phi: Operand, operand: Operand) -> None:
        """Give a phi in a loop's header its operand for the edge from the current block."""
        instrs = self.blocks[header]
        for position, instr in enumerate(instrs):
            if isinstance(instr, Phi) and instr.result == phi:
                instrs[position] = instr.with_incoming(self.current, operand)
                self.definition[instr.value] = instrs[position]
                return
        raise ValueError(f"Block {header} has no phi that defines {phi}.")

    def rename_predecessor(self, label: int, old: int, new: int) -> None:
        """Make the phis of block `label` take from the block `new` what they took from `old`."""
        self._relabel_phis(label, {old: new})

    def _relabel_phis(self, label: int, sources: Mapping[int, int]) -> None:
        instrs = self.blocks[label]
        for position, instr in enumerate(instrs):
            if isinstance(instr, Phi):
                instrs[position] = instr.relabelled(sources)

    def choose(self, condition: Operand, if_true: Arm, if_false: Arm) -> list[Value]:
        """Emit an if-else, and return a phi for each pair of values that its two arms give.

        Each phi has the wider of its pair's types. The block in which the arms meet becomes the current block.
        """
        # An arm may contain branches, so it need not end in the block that it starts in.
        values_at_end = {}
        for start, arm in zip(self.branch(condition), (if_true, if_false)):
            self.current = start
            values = arm()
            values_at_end[self.current] = values
        types = [widest(pair) for pair in zip(*values_at_end.values())]

        merge = self.new_block()
        incoming: list[dict[int, Operand]] = [{} for _ in types]
        for end, values in values_at_end.items():
            self.current = end
            for operands, value, type_ in zip(incoming, values, types):
                operands[end] = self.cast(value, type_)
            self.jump(merge)
        self.current = merge
        return [self.phi(operands) for operands in incoming]

    def guard(self, condition: Operand, usual: Arm, fallback: Arm) -> list[Value]:
        """Emit an if-else as `choose` does, and mark its second arm as rare."""
        testing = self.current
        merged = self.choose(condition, usual, fallback)
        self.blocks[testing][-1] = replace(self.blocks[testing][-1], flags=frozenset([USUALLY_TRUE]))
        return merged

    @contextmanager
    def counting(self, count: Operand) -> Iterator[Operand]:
        """Emit a loop round the body of the `with`, and yield its index, which runs from 0 up to `count` - 1."""
        self.tick(count)
        before = self.current
        header = self.enter_new_block()
        index = self.phi({before: integer(0)})
        body, after = self.branch(self.operation("lt", index, count))
        self.current = body
        yield index
        self.extend_phi(header, index, self.operation("iadd", index, integer(1)))
        self.jump(header)
        self.current = after

    def copy(self, function: Function, visit: Callable[[Instr], None]) -> None:
        """Lay out the blocks of `function` again, with `visit` emitting what stands for each instruction.

        `visit` may split a block. The phis that name that block are then pointed at its last part.
        """
        del self.blocks[self.entry]
        self.entry = function.entry_block.label
        last_part = {}
        for block in function.blocks:
            self.blocks[block.label] = []
            self.current = block.label
            for instr in block.instrs:
                self.location = instr.location
                visit(instr)
            last_part[block.label] = self.current
        for label in last_part:
            self._relabel_phis(label, last_part)

    def finish(self, name: str, results: Sequence[Type]) -> Function:
        """Return the function that has been built, without the blocks that the entry does not reach.

        The blocks are in reverse postorder, except that the block that returns comes last.
        """
        terminators = {
            label: instrs[-1]
            for label, instrs in self.blocks.items()
            if instrs and isinstance(instrs[-1], Terminator)
        }
        successors = {label: terminator.targets for label, terminator in terminators.items()}
        order = cfg.reverse_postorder(self.entry, successors)
        returning = [label for label in order if isinstance(terminators[label], Return)]
        continuing = [label for label in order if label not in returning]
        blocks = tuple(Block(label, tuple(self.blocks[label])) for label in continuing + returning)
        return Function(name, tuple(self.params), tuple(results), blocks, self.names, self.formulas)


def _rounded_constant(constant: Const, type_: Type) -> Const:
    """The constant converted to a floating-point format. Its `meaning` stays the same real number."""
    value = constant.value if constant.type.is_float else Fraction(constant.value)
    rounded = round_to(value, type_)
    is_unchanged = rounded == value or math.isnan(rounded)
    return Const(rounded, type_, constant.exact if is_unchanged else constant.meaning)
