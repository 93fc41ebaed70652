"""The loop that runs one vector of passes after another."""

from collections.abc import Mapping
from dataclasses import dataclass

from poseidon_lab.emit.llvm.arithmetic import INTEGER_OPCODES
from poseidon_lab.emit.llvm.emitter import Emitter
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Value
from poseidon_lab.targets.cpu.loops.flow import Flow
from poseidon_lab.targets.cpu.loops.in_order import InOrder
from poseidon_lab.targets.cpu.loops.instructions import STEPS_LEFT, Instructions
from poseidon_lab.targets.cpu.loops.memory import Memory
from poseidon_lab.targets.cpu.loops.setup import Setup
from poseidon_lab.targets.cpu.loops.values import Values
from poseidon_lab.targets.cpu.loops.writer import AS_WRITTEN, LoopWriter
from poseidon_lab.targets.cpu.vectorizer.writer import ALL_LANES
from poseidon_lab.targets.simd_loops.carried import IDENTITIES
from poseidon_lab.targets.simd_loops.planning import SimdLoop


@dataclass(frozen=True)
class Stretch:
    """A run of passes that SIMD code may make, and where that code leaves its progress."""

    host: Emitter
    loop: SimdLoop
    setup: Setup
    count: str
    # These point to the variables that hold the number of passes that are done, and each of the header's phis.
    done: str
    state: Mapping[Value, str]
    # A vector in which a lane would stop branches to this label, and has changed nothing.
    dropped: str


def write_vectors(stretch: Stretch, out: LoopWriter, *, is_masked: bool) -> None:
    """Run whole vectors of the writer's width while they fit. If `is_masked`, a partial one then runs the rest."""
    head, end = f"{out.prefix}.head", f"{out.prefix}.end"
    least = 1 if is_masked else out.width
    is_too_short = out.test("ult", _passes_left(stretch, out), least)
    out.write(f"br i1 {is_too_short}, label %{end}, label %{head}")
    out.label(head)
    clearing_line = len(out.lines)
    out.lines.append("")

    done = out.temporary(f"load i64, {stretch.done}")
    lane_count = str(out.width)
    active = ALL_LANES
    if is_masked:
        lane_count = out.extreme("umin", _passes_left(stretch, out), out.width)
        counts = out.splat("i32", out.temporary(f"trunc i64 {lane_count} to i32"))
        active = out.temporary(f"icmp slt {out.vector('i32')} {out.lane_numbers('i32')}, {counts}")
    _write_vector(stretch, out, done, lane_count, active)
    out.write(f"store i64 {out.integer('add nuw nsw', done, lane_count)}, {stretch.done}")

    has_more = out.test("uge", _passes_left(stretch, out), least)
    out.write(f"br i1 {has_more}, label %{head}, label %{end}, {AS_WRITTEN}")
    out.label(end)
    # Every variable is zero at the start of a vector. Only now is it known which there are.
    clearings = [f"  store {type_} zeroinitializer, ptr %{name}" for name, type_ in out.variables.items()]
    out.lines[clearing_line] = "\n".join(clearings)


def _passes_left(stretch: Stretch, out: LoopWriter) -> str:
    return out.integer("sub", stretch.count, out.temporary(f"load i64, {stretch.done}"))


def _write_vector(stretch: Stretch, out: LoopWriter, done: str, lane_count: str, active: str) -> None:
    host = stretch.host
    loop = stretch.loop
    values = Values(out, loop, stretch.setup, done)
    memory = Memory(host, out, loop, values, active, is_full=out.test("eq", lane_count, out.width))
    instructions = Instructions(host, out, loop, values, memory, stretch.dropped)
    out.assign(STEPS_LEFT, Typed(I64, out.temporary("load i64, ptr %steps.left")))
    # Each lane of a reduction starts from nothing, and so ends with what its own pass adds.
    for value, op in loop.carried.reductions.items():
        values.define(value, out.constant(IDENTITIES[op]), active)
    Flow(out, loop, values, active, instructions.write).write_pass()

    # No lane can stop from here on.
    values.start_block()
    out.write(f"store i64 {out.read(STEPS_LEFT, I64)}, ptr %steps.left")
    memory.commit()
    for phi in loop.body.phis:
        if phi.value in loop.carried.reductions:
            op = loop.carried.reductions[phi.value]
            type_ = phi.value.type
            opcode = INTEGER_OPCODES.get(op, op)
            part = instructions.reduced(opcode, phi.operand_from(loop.body.latch), active, IDENTITIES[op])
            before = out.temporary(f"load {type_}, {stretch.state[phi.value]}")
            total = out.temporary(f"{opcode} {type_} {before}, {part}")
            out.write(f"store {type_} {total}, {stretch.state[phi.value]}")
    InOrder(host, out, loop, values, stretch.state).write(lane_count)
