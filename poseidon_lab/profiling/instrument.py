"""Makes a function write a tape of its floating-point operations.

Every float value has a shadow: the tape row that produced it, or 0 if none did. Shadows follow their
values through phis, selects, casts and memory, which carries adjoints through branches, loops and arrays.
"""

from dataclasses import replace

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import partial_derivative, var
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import (
    Alloca,
    Call,
    Cast,
    Instr,
    IntegerOperation,
    Load,
    Operation,
    Phi,
    Return,
    Select,
    Store,
)
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.types import F64, I64, PTR
from poseidon_lab.ir.values import Const, Operand, Value, integer

# These are the columns of a tape. A row starts with the operation's index in `operations`, and its result.
OPERATION = 0
RESULT = 1
# Each of these is the first of three columns, one for each operand: its value, its shadow, and the partial
# derivative of the result by it.
OPERANDS = 2
PARENTS = 5
PARTIALS = 8
WIDTH = 11
# Row 0 is never written, since a shadow of 0 means that no row produced the value.
FIRST_ROW = 1

# These name the added parameters. The brackets keep them apart from a user's names.
TAPE = "(tape)"
CURSOR = "(cursor)"
VISITS = "(visits)"
# The instrumented function stops with this message before it would write past the tape's end.
TAPE_FULL = "the tape is full"


def shadow_name(buffer: str) -> str:
    """Return the name of the parameter that holds the shadows of a buffer's elements."""
    return f"(shadow of {buffer})"


def operations(function: Function) -> list[Instr]:
    """List the instructions that are taped, in the order by which the tape refers to them."""
    return [instr for instr in function.instructions() if isinstance(instr, Operation)]


def instrument(function: Function) -> Function:
    """Return the function with code added that writes the tape.

    It takes these further arrays: the tape, the next free row, a count of visits for each block, and each
    buffer's shadows. It returns the shadow of each of the function's results, and then the next free row.
    """
    instrumenter = _Instrumenter(function)
    instrumenter.builder.copy(function, instrumenter.visit)
    return instrumenter.builder.finish(function.name, [I64] * (len(function.results) + 1))


class _Instrumenter:
    """Emits each instruction of a function, together with the code that tapes it or moves its shadow."""

    def __init__(self, function: Function) -> None:
        self.builder = Builder.extending(function)
        self._blocks = function.blocks
        self._tape = self.builder.param(TAPE, F64, rank=2, written=True)
        self._cursor = self._integer_array(CURSOR)
        self._visits = self._integer_array(VISITS)
        self._shadows: dict[Operand, Value] = {}
        self._declare_shadows(function)
        self._operation_index = {instr.value: index for index, instr in enumerate(operations(function))}
        # Code at the start of a block must follow its phis. Equal instructions recur, so the key is the id.
        self._starts_block = {
            id(_first_after_phis(block)): index for index, block in enumerate(function.blocks)
        }

    def _integer_array(self, name: str) -> Value:
        """Add a writable array of integers to the function's parameters, and return its pointer."""
        return self.builder.param(name, I64, rank=1, written=True).value

    def _declare_shadows(self, function: Function) -> None:
        """Make every shadow before any code, since a phi may name a value that is defined further on.

        A writable array's shadow is an array of integers. What is loaded from any other array has no shadow.
        """
        for buffer in function.buffers:
            self._shadows[buffer.value] = self._integer_array(shadow_name(buffer.name))
        for instr in function.instructions():
            if isinstance(instr, Load) and instr.pointer not in self._shadows:
                continue
            if isinstance(instr, Alloca):
                self._shadows[instr.value] = self.builder.value(PTR)
            elif instr.result and instr.result.type.is_float:
                self._shadows[instr.result] = self.builder.value(I64)

    def _shadow(self, operand: Operand) -> Operand:
        """Return the operand's shadow, or the constant 0 if it has none."""
        return self._shadows.get(operand, integer(0))

    def visit(self, instr: Instr) -> None:
        """Emit one of the function's instructions, with the code that tapes it or moves its shadow.

        A return gives the shadows of its values instead. Before a block's first instruction, the visit is counted.
        """
        if id(instr) in self._starts_block:
            self._enter_block(self._starts_block[id(instr)])
        builder = self.builder
        match instr:
            case Return():
                builder.ret(*map(self._shadow, instr.args), self._next_row())
            case Call():
                # The routine writes its own rows, so it also takes its operands' shadows and the cursor.
                builder.append(instr.with_args([*instr.args, *map(self._shadow, instr.args), self._cursor]))
                self._check_room(self._next_row())
            case Operation():
                builder.append(instr)
                self._write_row(instr)
            case Store():
                builder.append(instr)
                builder.store(self._shadows[instr.pointer], instr.index, self._shadow(instr.stored))
            case _:
                builder.append(instr)
                if instr.result in self._shadows:
                    builder.append(self._shadow_instruction(instr))

    def _shadow_instruction(self, instr: Instr) -> Instr:
        """Return an instruction that allocates, copies or selects shadows, just as `instr` does with values."""
        result = self._shadows[instr.value]
        match instr:
            case Alloca():
                return replace(instr, result=result, element_type=I64, zeroed=True)
            case Cast():
                # The IR has no instruction that only copies.
                return IntegerOperation("iadd", (self._shadow(instr.operand), integer(0)), result)
            case Load():
                args = [self._shadow(instr.pointer), instr.index]
            case Select():
                args = [instr.condition, self._shadow(instr.if_true), self._shadow(instr.if_false)]
            case _:
                args = [self._shadow(arg) for arg in instr.args]
        return replace(instr, result=result).with_args(args)

    def _enter_block(self, index: int) -> None:
        """Count a visit to the block, and check once that the tape has room for all its operations."""
        builder = self.builder
        visits = builder.load(I64, self._visits, integer(index))
        builder.store(self._visits, integer(index), self._plus(visits, 1))
        if rows := sum(isinstance(instr, Operation) for instr in self._blocks[index].instrs):
            self._check_room(self._plus(self._next_row(), rows))

    def _write_row(self, instr: Operation) -> None:
        """Take the tape's next row, whose number becomes the result's shadow, and fill it."""
        builder = self.builder
        row = self._shadows[instr.value]
        builder.append(Load((self._cursor, integer(0)), row))
        builder.store(self._cursor, integer(0), self._plus(row, 1))
        cells = self._cells(instr)
        row_start = builder.emit("imul", I64, row, integer(WIDTH))
        for column, cell in cells.items():
            builder.store(self._tape.value, self._plus(row_start, column), cell)

    def _cells(self, instr: Operation) -> dict[int, Operand]:
        """Emit the code that computes an operation's row of the tape, and return the cells by column.

        An operand with no shadow gets no partial derivative, since no adjoint is passed to it.
        """
        builder = self.builder
        operands = [builder.cast(arg, F64) for arg in instr.args]
        result = builder.cast(instr.value, F64)
        cells = {OPERATION: Const(float(self._operation_index[instr.value]), F64), RESULT: result}
        # A derivative is an expression in the operands a, b and c, and the result r.
        bindings = dict(zip("abc", operands)) | {"r": result}
        for position, arg in enumerate(instr.args):
            cells[OPERANDS + position] = operands[position]
            cells[PARENTS + position] = builder.cast(self._shadow(arg), F64)
            if arg in self._shadows:
                derivative = partial_derivative(instr.op, position, map(var, "abc"), var("r"))
                cells[PARTIALS + position] = lower(builder, derivative, bindings, F64)
        return cells

    def _next_row(self) -> Value:
        """Emit a load of the number of the tape's next free row."""
        return self.builder.load(I64, self._cursor, integer(0))

    def _check_room(self, end: Operand) -> None:
        """Emit a check that stops the kernel unless the tape has at least `end` rows."""
        self.builder.check(self.builder.operation("le", end, self._tape.shape[0]), TAPE_FULL)

    def _plus(self, operand: Operand, amount: int) -> Value:
        return self.builder.emit("iadd", I64, operand, integer(amount))


def _first_after_phis(block: Block) -> Instr:
    return next(instr for instr in block.instrs if not isinstance(instr, Phi))
