"""Makes a function write a tape of its floating-point operations.

Every float value has a shadow: the tape row that produced it, or 0 if none did. Shadows follow their
values through phis, selects, casts and memory, which carries adjoints through branches, loops and arrays.
"""

from dataclasses import replace

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import partial_derivative, var
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value, integer
from poseidon_lab.ir.instructions import Alloca, IntegerOperation, Load
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64, I64, PTR

# A row holds the operation's index and its result, then three columns for each of these.
OPERATION, RESULT, OPERANDS, PARENTS, PARTIALS, WIDTH = 0, 1, 2, 5, 8, 11
TAPE, CURSOR, VISITS = "(tape)", "(cursor)", "(visits)"
TAPE_FULL = "the tape is full"


def shadow_name(buffer: str) -> str:
    return f"(shadow of {buffer})"


def operations(function: Function) -> list[Instr]:
    return [instr for instr in function.instructions() if instr.op in OPERATORS]


def instrument(function: Function) -> Function:
    """Takes these arrays too: the tape, the next free row, visits per block, and each buffer's shadow.

    Returns the shadow of each return value, then the next free row.
    """
    builder = Builder.extending(function)
    tape = builder.param(TAPE, F64, rank=2, written=True)
    cursor = builder.param(CURSOR, I64, rank=1, written=True).value
    visits = builder.param(VISITS, I64, rank=1, written=True).value
    shadows: dict[Operand, Value] = {}
    for buffer in function.buffers:
        shadows[buffer.value] = builder.param(shadow_name(buffer.name), I64, rank=1, written=True).value
    index = {instr.value: position for position, instr in enumerate(operations(function))}
    for instr in function.instructions():  # A phi may name a value that is defined further on.
        unwritten = instr.op == "load" and instr.args[0] not in shadows
        if instr.result and (instr.result.type.is_float or instr.op == "alloca") and not unwritten:
            shadows[instr.result] = builder.value(PTR if instr.op == "alloca" else I64)
    first = {id(next(i for i in b.instrs if i.op != "phi")): (n, b) for n, b in enumerate(function.blocks)}

    def shadow(operand: Operand) -> Operand:
        return shadows.get(operand, integer(0))

    def add(a: Operand, b: int) -> Value:
        return builder.emit("iadd", I64, a, integer(b))

    def bump(pointer: Value, position: int, amount: int) -> Value:
        old = builder.load(I64, pointer, integer(position))
        builder.store(pointer, integer(position), add(old, amount))
        return old

    def record(instr: Instr) -> None:
        row = shadows[instr.value]
        builder.append(Load((cursor, integer(0)), row))
        builder.store(cursor, integer(0), add(row, 1))
        *operands, result = (builder.cast(operand, F64) for operand in (*instr.args, instr.value))
        cells: dict[int, Operand] = {OPERATION: Const(float(index[instr.value]), F64), RESULT: result}
        bindings = dict(zip("abc", operands)) | {"r": result}
        for position, arg in enumerate(instr.args):
            cells[OPERANDS + position] = operands[position]
            cells[PARENTS + position] = builder.cast(shadow(arg), F64)
            if arg in shadows:
                derivative = partial_derivative(instr.op, position, map(var, "abc"), var("r"))
                cells[PARTIALS + position] = lower(builder, derivative, bindings, F64)
        start = builder.emit("imul", I64, row, integer(WIDTH))
        for column, cell in cells.items():
            builder.store(tape.value, add(start, column), cell)

    def visit(instr: Instr) -> None:
        if id(instr) in first:
            position, block = first[id(instr)]
            bump(visits, position, 1)
            if rows := sum(i.op in OPERATORS for i in block.instrs):
                end = add(builder.load(I64, cursor, integer(0)), rows)
                builder.check(builder.operation("le", end, tape.shape[0]), TAPE_FULL)
        if instr.op == "ret":
            builder.ret(*map(shadow, instr.args), builder.load(I64, cursor, integer(0)))
            return
        if instr.op == "product":
            builder.append(instr.with_args([*instr.args, *map(shadow, instr.args), cursor]))
            end = builder.load(I64, cursor, integer(0))
            builder.check(builder.operation("le", end, tape.shape[0]), TAPE_FULL)
            return
        builder.append(instr)
        twin = replace(instr, result=shadows.get(instr.result) if instr.result else None)
        if instr.op in OPERATORS:
            record(instr)
        elif instr.op == "store":
            builder.append(twin.with_args([shadows[instr.args[0]], instr.args[1], shadow(instr.args[2])]))
        elif twin.result and isinstance(twin, Alloca):
            builder.append(replace(twin, element_type=I64))
        elif twin.result and instr.op == "cast":
            builder.append(IntegerOperation("iadd", (shadow(instr.args[0]), integer(0)), twin.result))
        elif twin.result:
            kept = {"load": 1, "select": 0}.get(instr.op)
            builder.append(twin.with_args(a if i == kept else shadow(a) for i, a in enumerate(instr.args)))

    builder.copy(function, visit)
    return builder.finish(function.name, [I64] * (len(function.results) + 1))
