"""Cuts a loop out as a function that runs a range of its passes, and writes the code through which it is called."""

from collections.abc import Sequence
from dataclasses import dataclass

from poseidon_lab.emit.llvm.writer import Typed, Writer, listed
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.counted_loops import counted_loop, deal_out
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Load, Phi, Store
from poseidon_lab.ir.nests import LoopNest
from poseidon_lab.ir.stages import loop_stage
from poseidon_lab.ir.types import F32, I64
from poseidon_lab.ir.values import Const, Operand, integer
from poseidon_lab.targets.cpu.parallel.independence import flags_of
from poseidon_lab.targets.points import MAX_STEPS


@dataclass(frozen=True, eq=False)
class Piece:
    """A function whose last two arguments are the first pass to run, and the pass to stop at."""

    function: Function
    # These are the whole kernel's operands for its other arguments.
    inputs: Sequence[Operand]


def piece_of(nest: LoopNest) -> Piece:
    """Cut out a counted loop that has no obstacle. The instructions that can stop it stay the objects that they are."""
    stage = loop_stage(nest)
    assert stage and nest.header is not None
    loop = counted_loop(stage.function, nest.header)
    assert loop
    starts: dict[Operand, Phi] = {phi.value: phi for phi in nest.function.block[nest.header].phis}
    inputs = [
        starts[each].operand_from(nest.entry.source) if each in starts else each for each in stage.inputs
    ]
    builder = Builder.editing(stage.function)
    for flag, index in flags_of(nest).items():
        _raise_privately(builder, flag, index, loop.blocks.after)
    first, stop = (builder.param(name, I64).value for name in ("first", "stop"))
    deal_out(builder, loop, first, integer(1), stop)
    return Piece(builder.finish(stage.function.name, ()), inputs)


def _raise_privately(builder: Builder, flag: Operand, index: Operand, after: int) -> None:
    """Give the piece a flag of its own, and raise the shared one at the end if that is raised.

    A pass that wrote back an unraised flag could undo another thread's. Threads that all raise it cannot.
    """
    assert isinstance(index, Const)
    jump = builder.blocks[builder.entry].pop()
    builder.current = builder.entry
    private = builder.alloca(I64, int(index.value) + 1)
    builder.append(jump)
    for instrs in builder.blocks.values():
        for position, instr in enumerate(instrs):
            if isinstance(instr, Load | Store) and instr.pointer == flag:
                instrs[position] = instr.with_args([private, *instr.args[1:]])
    rest = builder.blocks[after]
    builder.blocks[after] = []
    builder.current = after
    bit = builder.load(I64, private, index)
    raising, end = builder.branch(builder.operation("ne", bit, integer(0)))
    builder.current = raising
    builder.store(flag, index, builder.operation("ior", builder.load(I64, flag, index), bit))
    builder.jump(end)
    builder.blocks[end] = rest


def glue_text(piece: Function, code: str, share: str, threads: int) -> str:
    """Print the module whose function `divide` a kernel calls with the piece's inputs and then the number of passes.

    `code` is an LLVM operand for the compiled piece, and `share` one for the pool's function.
    """
    out = Writer()
    *params, _first, _stop = piece.params
    arguments = [Typed("i64", "0"), Typed("i64", "1"), Typed("i64", str(MAX_STEPS))]
    for position, param in enumerate(params):
        address = out.temporary(f"getelementptr i64, ptr %words, i64 {position}")
        if param.rank:
            # A piece reads neither an array's stride between points nor its length.
            unread = Typed("i64", "0")
            arguments += [Typed("ptr", out.temporary(f"load ptr, ptr {address}")), unread, unread]
        elif param.type is F32:
            wide = out.temporary(f"load double, ptr {address}")
            arguments.append(_spilled(out, Typed(F32, out.temporary(f"fptrunc double {wide} to float"))))
        else:
            arguments.append(Typed("ptr", address))
    arguments += [_spilled(out, Typed(I64, name)) for name in ("%first", "%stop")]
    status = out.temporary(f"call i64 {code}({listed(arguments)})")
    out.write(f"ret i64 {status}")
    return out.module("i64 @piece(ptr %words, i64 %first, i64 %stop)", []) + _DIVIDE.format(
        position=len(params), share=share, threads=threads
    )


_DIVIDE = """
define i64 @divide(ptr %words) {{
  %address = getelementptr i64, ptr %words, i64 {position}
  %count = load i64, ptr %address
  %code = call i64 {share}(ptr @piece, ptr %words, i64 %count, i64 {threads})
  ret i64 %code
}}
"""


def _spilled(out: Writer, number: Typed) -> Typed:
    address = out.temporary(f"alloca {number.type}")
    out.write(f"store {number}, ptr {address}")
    return Typed("ptr", address)
