"""The LLVM module that the CPU's JIT compiles for SIMD code: a loop that runs one vector of points at a time.

The last vector may be partial. Its lanes past the last point repeat that point, so they need no mask until the
results are stored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from poseidon_lab.emit.llvm.point_loop import LOOP_HEAD, run_parameters
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import I64, Type
from poseidon_lab.targets.cpu.vectorizer.emitter import SimdEmitter
from poseidon_lab.targets.cpu.vectorizer.writer import FAILED_LANES, VectorWriter

# A branch marked !0 is nearly always taken, and one marked !1 nearly never. The loop marked !2 is not unrolled.
_METADATA = """\
!0 = !{!"branch_weights", i32 999, i32 1}
!1 = !{!"branch_weights", i32 1, i32 999}
!2 = distinct !{!2, !3}
!3 = !{!"llvm.loop.unroll.disable"}
"""
# This calls the scalar code for each lane that failed. The mask is taken as a word, and the loop finds and
# clears its lowest bit until none is left.
_RERUN_FAILED_LANES = """\
rerun.first:
  %rerun.all = bitcast {failed} to {word}
  br label %rerun.head
rerun.head:
  %rerun.lanes = phi {word} [ %rerun.all, %rerun.first ], [ %rerun.rest, %rerun.next ]
  %rerun.lane = call {word} @llvm.cttz.{word}({word} %rerun.lanes, i1 true)
  %rerun.wide = {widen} {word} %rerun.lane to i64
  %rerun.start = add i64 %point.i, %rerun.wide
  %rerun.stop = add i64 %rerun.start, 1
  %rerun.real = icmp ult i64 %rerun.start, %point.stop
  br i1 %rerun.real, label %rerun.call, label %point.tail
rerun.call:
  %rerun.status = call i64 %scalar.run(i64 %rerun.start, i64 %rerun.stop, {arguments}) cold
  %rerun.fine = icmp eq i64 %rerun.status, 0
  br i1 %rerun.fine, label %rerun.next, label %rerun.stopped
rerun.stopped:
  ret i64 %rerun.status
rerun.next:
  %rerun.less = sub {word} %rerun.lanes, 1
  %rerun.rest = and {word} %rerun.lanes, %rerun.less
  %rerun.more = icmp ne {word} %rerun.rest, 0
  br i1 %rerun.more, label %rerun.head, label %point.tail"""
_LOOP_TAIL = """\
point.tail:
  %point.next = add nuw nsw i64 %point.i, {width}
  %point.more = icmp ult i64 %point.next, %point.stop
  br i1 %point.more, label %point.head, label %point.done, !llvm.loop !2
point.done:
  ret i64 0"""


@dataclass(frozen=True)
class _ScalarArgument:
    """An argument that is a number at each point. `first` is its value in the first lane, loaded from `address`."""

    name: str
    type: Type
    is_uniform: bool
    address: str
    first: str


def simd_module(function: Function, uniform: frozenset[str], vector_bits: int) -> str:
    """Print an LLVM module whose function `run` runs a range of points as SIMD code.

    `run` takes the parameters of `loop_module`'s scalar `run`, and then the address of that scalar code, which
    reruns the lanes that fail. The address may be 0, so that the scalar code is compiled only when needed. If a
    lane then fails, `run` returns the bitwise complement of the point at which to resume, which is negative.
    """
    emitter = SimdEmitter(function, vector_bits)
    out = emitter.out
    parameters = run_parameters(emitter)
    _number_lanes(out)
    _load_arguments(emitter, uniform)
    emitter.write_blocks()
    _store_results(emitter)
    _finish_vector(emitter, parameters)
    out.lines.append(_LOOP_TAIL.format(width=out.width))

    opening = [f"  %{name} = alloca {type_}" for name, type_ in out.variables.items()]
    opening += LOOP_HEAD
    opening += [f"  store {type_} zeroinitializer, ptr %{name}" for name, type_ in out.variables.items()]
    attributes = f'nounwind "min-legal-vector-width"="{vector_bits}"'
    return out.module(f"i64 @run({', '.join(parameters)}, ptr %scalar.run) {attributes}", opening) + _METADATA


def _number_lanes(out: VectorWriter) -> None:
    """Define each lane's number and its point's index, and which lanes are real: not past the last point."""
    ints = out.type(I64)
    numbers = ", ".join(f"i64 {lane}" for lane in range(out.width))
    out.write("%lanes.left = sub i64 %point.stop, %point.i")
    out.write("%lanes.last = sub i64 %lanes.left, 1")
    out.write(f"%lanes.full = icmp uge i64 %lanes.left, {out.width}")
    out.write(f"%lanes.number = add {ints} zeroinitializer, <{numbers}>")
    last_lane = out.splat(I64, "%lanes.last")
    first_point = out.splat(I64, "%point.i")
    out.write(f"%lanes.real = icmp ule {ints} %lanes.number, {last_lane}")
    offsets = out.temporary(f"select {out.mask_type} %lanes.real, {ints} %lanes.number, {ints} {last_lane}")
    out.write(f"%lanes.point = add {ints} {first_point}, {offsets}")


def _for_full_and_partial(out: VectorWriter, name: str, write_arm: Callable[[bool], None]) -> None:
    """Write a branch on whether the vector is full, whose arms are `write_arm(True)` and `write_arm(False)`."""
    out.write(f"br i1 %lanes.full, label %{name}.whole, label %{name}.part, !prof !0")
    for label, is_full in ((f"{name}.whole", True), (f"{name}.part", False)):
        out.label(label)
        write_arm(is_full)
        out.write(f"br label %{name}.done")
    out.label(f"{name}.done")


def _load_arguments(emitter: SimdEmitter, uniform: frozenset[str]) -> None:
    """Define a vector for each argument that is not an array."""
    out = emitter.out
    arguments = []
    for param in emitter.function.params:
        if param.rank:
            continue
        name = emitter.names[param.value]
        is_uniform = param.name in uniform
        index = "0" if is_uniform else "%point.i"
        address = out.temporary(f"getelementptr {param.type}, ptr %{name}.base, i64 {index}")
        first = out.temporary(f"load {param.type}, ptr {address}")
        arguments.append(_ScalarArgument(name, param.type, is_uniform, address, first))

    def load_all(is_full: bool) -> None:
        for argument in arguments:
            vector = _load_vector(out, argument, is_full=is_full)
            out.assign(f"{argument.name}.given", Typed(out.type(argument.type), vector))

    _for_full_and_partial(out, "fetch", load_all)
    for argument in arguments:
        out.write(f"%{argument.name} = load {out.type(argument.type)}, ptr %{argument.name}.given")


def _load_vector(out: VectorWriter, argument: _ScalarArgument, *, is_full: bool) -> str:
    """Load an argument's values for all lanes, without reading past the last point."""
    type_ = argument.type
    vector = out.type(type_)
    if argument.is_uniform:
        return out.splat(type_, argument.first)
    if is_full:
        return out.temporary(f"load {vector}, ptr {argument.address}, align 1")
    last_address = out.temporary(f"getelementptr {type_}, ptr {argument.address}, i64 %lanes.last")
    last = out.temporary(f"load {type_}, ptr {last_address}")
    padding = out.splat(type_, last)
    operands = [Typed("ptr", argument.address), Typed(out.mask_type, "%lanes.real"), Typed(vector, padding)]
    return out.temporary(out.call(vector, f"llvm.masked.load.{out.suffix(type_)}.p0", operands))


def _store_results(emitter: SimdEmitter) -> None:
    """Store what the real lanes return. The scalar code later overwrites the results of failed lanes."""
    out = emitter.out
    returned = emitter.function.returned
    vectors = [emitter.typed(operand) for operand in returned]

    def store_all(is_full: bool) -> None:
        for position, (operand, vector) in enumerate(zip(returned, vectors)):
            address = out.temporary(f"getelementptr {operand.type}, ptr %result.{position}, i64 %point.i")
            if is_full:
                out.write(f"store {vector}, ptr {address}, align 1")
            else:
                operands = [vector, Typed("ptr", address), Typed(out.mask_type, "%lanes.real")]
                out.write(out.call("void", f"llvm.masked.store.{out.suffix(operand.type)}.p0", operands))

    _for_full_and_partial(out, "deliver", store_all)


def _finish_vector(emitter: SimdEmitter, parameters: Sequence[str]) -> None:
    """Commit the stores of the lanes that did not fail, and have the scalar code rerun the failed lanes.

    If a lane failed and there is no scalar code yet, `run` returns before it commits any store, so that the whole
    vector can be run again.
    """
    out = emitter.out
    failed = out.read_mask(FAILED_LANES)
    any_failed = out.any_lane(failed)
    out.write(f"br i1 {any_failed}, label %lanes.unready, label %lanes.commit, !prof !1")
    out.label("lanes.unready")
    out.write("%lanes.alone = icmp eq ptr %scalar.run, null")
    out.write("br i1 %lanes.alone, label %lanes.resume, label %lanes.commit")
    out.label("lanes.commit")
    emitter.argument_memory.commit()
    out.write(f"br i1 {any_failed}, label %rerun.first, label %point.tail, !prof !1")
    out.label("lanes.resume")
    out.write("%resume.at = xor i64 %point.i, -1")
    out.write("ret i64 %resume.at")
    _rerun_lanes(out, failed, parameters)


def _rerun_lanes(out: VectorWriter, mask: str, parameters: Sequence[str]) -> None:
    """Write the loop that calls the scalar code for each lane of the mask."""
    word = f"i{out.width}"
    out.declare(f"declare {word} @llvm.cttz.{word}({word}, i1)")
    # The scalar code gets a range of one point, and all the other parameters as they are.
    _start, _stop, *others = parameters
    arguments = ", ".join(others).replace(" noalias", "")
    # LLVM cannot extend an i64 to an i64, and a bitcast leaves it as it is.
    widen = "zext" if out.width < 64 else "bitcast"
    failed = Typed(out.mask_type, mask)
    out.lines.append(_RERUN_FAILED_LANES.format(failed=failed, word=word, widen=widen, arguments=arguments))
