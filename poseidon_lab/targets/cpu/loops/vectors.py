"""The loop that runs one vector of passes after another."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from poseidon_lab.emit.llvm.arithmetic import INTEGER_OPCODES
from poseidon_lab.emit.llvm.emitter import Emitter
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Value
from poseidon_lab.targets.cpu.loops.flow import Flow
from poseidon_lab.targets.cpu.loops.guards import Guards
from poseidon_lab.targets.cpu.loops.in_order import InOrder
from poseidon_lab.targets.cpu.loops.instructions import STEPS_LEFT, Instructions
from poseidon_lab.targets.cpu.loops.masks import WordMaskWriter
from poseidon_lab.targets.cpu.loops.memory import Memory
from poseidon_lab.targets.cpu.loops.setup import Setup
from poseidon_lab.targets.cpu.loops.values import Values
from poseidon_lab.targets.cpu.loops.writer import AS_WRITTEN, LoopWriter
from poseidon_lab.targets.cpu.vectorizer.writer import ALL_LANES
from poseidon_lab.targets.simd_loops.carried import IDENTITIES
from poseidon_lab.targets.simd_loops.planning import SimdLoop, Tail

# These variables hold how many passes single registers will run after the next miss, and the pass at which they stop.
_DETOUR = "detour"
_LIMIT = "limit"
# In a body of up to this many instructions a mask costs a good part of the time, so full registers get a copy without.
_LIGHT_INSTRUCTIONS = 60


class _Vector(NamedTuple):
    """The passes that are done before a vector, how many it runs, and the mask of those lanes."""

    done: str
    lane_count: str
    active: str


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


def write_stretch(stretch: Stretch, out: LoopWriter) -> None:
    """Run wide vectors while they fit, and then the rest in single registers."""
    loop = stretch.loop
    if loop.body.rare or loop.dependences.flags:
        _write_with_detours(stretch, out)
        return
    _write_vectors(stretch, _writer(stretch, out, "wide", loop.lanes), Tail.SCALAR)
    if loop.tail is Tail.MASKED and len(loop.body.usual_instructions()) <= _LIGHT_INSTRUCTIONS:
        _write_vectors(stretch, _writer(stretch, out, "whole", loop.register_lanes), Tail.SCALAR)
    _write_vectors(stretch, _writer(stretch, out, "narrow", loop.register_lanes), loop.tail)


def _write_with_detours(stretch: Stretch, out: LoopWriter) -> None:
    """Write a stretch whose wide vectors expect all guards to hold.

    Where one does not, single registers take over for a while, since they have the code for either outcome. That while
    doubles for as long as no wide vector succeeds.
    """
    loop = stretch.loop
    wide, missed, narrow = (f"{out.prefix}.{name}" for name in ("go.wide", "missed", "go.narrow"))
    out.assign(_DETOUR, Typed(I64, str(loop.lanes)))
    out.continue_at(wide)
    start = _done(stretch, out)
    writer = _writer(stretch, out, "wide", loop.lanes)
    _write_vectors(replace(stretch, dropped=missed), writer, Tail.SCALAR, expects_guards=True)
    out.assign(_LIMIT, Typed(I64, stretch.count))
    out.write(f"br label %{narrow}")

    out.label(missed)
    done = _done(stretch, out)
    is_stuck = out.test("eq", done, start)
    detour = out.temporary(f"select i1 {is_stuck}, i64 {out.read(_DETOUR, I64)}, i64 {loop.lanes}")
    out.assign(_LIMIT, Typed(I64, out.extreme("umin", out.integer("add", done, detour), stretch.count)))
    out.assign(_DETOUR, Typed(I64, out.integer("add", detour, detour)))

    out.continue_at(narrow)
    limit = out.read(_LIMIT, I64)
    _write_vectors(
        replace(stretch, count=limit), _writer(stretch, out, "narrow", loop.register_lanes), loop.tail
    )
    out.leave_if(out.test("ult", limit, stretch.count), wide)


def _writer(stretch: Stretch, out: LoopWriter, name: str, lanes: int) -> LoopWriter:
    loop = stretch.loop
    prefix = f"{out.prefix}.{name}"
    if loop.has_mask_registers:
        return LoopWriter(stretch.host.out, lanes, prefix)
    word_bits = loop.vector_bits // loop.register_lanes
    return WordMaskWriter(stretch.host.out, lanes, prefix, word_bits, loop.register_lanes)


def _write_vectors(stretch: Stretch, out: LoopWriter, tail: Tail, *, expects_guards: bool = False) -> None:
    """Loop over vectors of the writer's width, until the stretch has no passes left that the `tail` lets them run."""
    head, end = f"{out.prefix}.head", f"{out.prefix}.end"
    latest_start = out.integer("sub", stretch.count, out.width if tail is Tail.SCALAR else 1)
    out.write(f"br i1 {out.test('sle', _done(stretch, out), latest_start)}, label %{head}, label %{end}")
    out.label(head)
    clearing_line = len(out.lines)
    out.lines.append("")

    vector = _next_vector(stretch, out, tail)
    _write_vector(stretch, out, vector, expects_guards=expects_guards)
    done = out.integer("add nuw nsw", vector.done, vector.lane_count)
    out.write(f"store i64 {done}, {stretch.done}")
    out.write(f"br i1 {out.test('sle', done, latest_start)}, label %{head}, label %{end}, {AS_WRITTEN}")
    out.label(end)
    # Every variable is zero at the start of a vector. Only now is it known which there are.
    clearings = [f"  store {type_} zeroinitializer, ptr %{name}" for name, type_ in out.variables.items()]
    out.lines[clearing_line] = "\n".join(clearings)


def _next_vector(stretch: Stretch, out: LoopWriter, tail: Tail) -> _Vector:
    done = _done(stretch, out)
    if tail is Tail.OVERLAPPING:
        done = out.extreme("umin", done, out.integer("sub", stretch.count, out.width))
    if tail is not Tail.MASKED:
        return _Vector(done, str(out.width), ALL_LANES)
    lane_count = out.extreme("umin", out.integer("sub", stretch.count, done), out.width)
    counts = out.splat("i32", out.temporary(f"trunc i64 {lane_count} to i32"))
    active = out.temporary(f"icmp slt {out.vector('i32')} {out.lane_numbers('i32')}, {counts}")
    return _Vector(done, lane_count, out.as_mask(active))


def _done(stretch: Stretch, out: LoopWriter) -> str:
    return out.temporary(f"load i64, {stretch.done}")


def _write_vector(stretch: Stretch, out: LoopWriter, vector: _Vector, *, expects_guards: bool) -> None:
    done, lane_count, active = vector
    host = stretch.host
    loop = stretch.loop
    values = Values(out, loop, stretch.setup, done)
    guards = Guards(out, loop, values, stretch.dropped) if expects_guards else None
    is_full = out.test("eq", lane_count, out.width)
    memory = Memory(host, out, loop, values, active, is_full, guards)
    instructions = Instructions(host, out, loop, values, memory, stretch.dropped)
    out.assign(STEPS_LEFT, Typed(I64, out.temporary("load i64, ptr %steps.left")))
    # Each lane of a reduction starts from nothing, and so ends with what its own pass adds.
    for value, op in loop.carried.reductions.items():
        values.define(value, out.constant(IDENTITIES[op]), active)
    Flow(out, loop, values, active, instructions.write, guards).write_pass()
    if guards:
        guards.test()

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
