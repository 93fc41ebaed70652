"""The LLVM module that the CPU's JIT compiles for SIMD code: a loop that runs one vector of points at a time.

A vector may be partial: the last one, and a first one that ends where the results are aligned. Its lanes past its
last point repeat that point, so they need no mask. Its arguments and results pass through buffers on the stack, so
that all vectors share one body without a branch in it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from poseidon_lab.emit.llvm.point_loop import LOOP_HEAD, run_parameters
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import I64, Type
from poseidon_lab.targets.cpu.vectorizer import handover
from poseidon_lab.targets.cpu.vectorizer.emitter import SimdEmitter
from poseidon_lab.targets.cpu.vectorizer.writer import VectorWriter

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
  %rerun.all = bitcast {failed} to {word}
  br label %rerun.head
rerun.head:
  %rerun.lanes = phi {word} [ %rerun.all, %rerun.first ], [ %rerun.rest, %rerun.next ]
  %rerun.lane = call {word} @llvm.cttz.{word}({word} %rerun.lanes, i1 true)
  %rerun.wide = {widen} {word} %rerun.lane to i64
  %rerun.start = add i64 %point.i, %rerun.wide
  %rerun.stop = add i64 %rerun.start, 1
  %rerun.real = icmp ult i64 %rerun.wide, %lanes.count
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
  %point.next = add nuw nsw i64 %point.i, %lanes.count
  %point.more = icmp ult i64 %point.next, %point.stop
  br i1 %point.more, label %point.head, label %point.done, !llvm.loop !2
point.done:
  ret i64 0"""
# This counts the points before the first one whose result is aligned. A short range starts with a full vector.
_FIRST_COUNT = """\
  %first.result = getelementptr {type}, ptr %result.0, i64 %point.start
  %first.address = ptrtoint ptr %first.result to i64
  %first.negated = sub i64 0, %first.address
  %first.bytes = and i64 %first.negated, {low_bits}
  %first.points = udiv i64 %first.bytes, {size}
  %first.unaligned = icmp ne i64 %first.points, 0
  %first.total = sub i64 %point.stop, %point.start
  %first.long = icmp uge i64 %first.total, {least}
  %first.partial = and i1 %first.unaligned, %first.long
  %first.count = select i1 %first.partial, i64 %first.points, i64 {width}"""
# A vector that straddles two cache lines costs two accesses. A range of at least this many points gains more from
# aligned results than a partial first vector costs.
_ALIGNED_FROM = 4096


def simd_module(
    function: Function, uniform: frozenset[str], vector_bits: int, *, hands_over: bool = False
) -> str:
    """Print an LLVM module whose function `run` runs a range of points as SIMD code.

    `run` takes the parameters of `loop_module`'s scalar `run`, and then the address of that scalar code, which
    reruns the lanes that fail. The address may be 0, so that the scalar code is compiled only when needed. If a
    lane then fails, `run` returns the bitwise complement of the point at which to resume, which is negative.
    With `hands_over`, a vector in which many lanes fail goes to other SIMD code, as `handover` explains.
    """
    emitter = SimdEmitter(function, vector_bits)
    out = emitter.out
    parameters = run_parameters(emitter)
    _count_lanes(emitter, vector_bits)
    _number_lanes(out)
    _load_arguments(emitter, uniform)
    emitter.write_blocks()
    _store_results(emitter)
    _finish_vector(emitter, parameters, hands_over=hands_over)
    out.lines.append(_LOOP_TAIL)

    opening = [f"  %{name} = alloca {type_}" for name, type_ in out.variables.items()]
    opening += LOOP_HEAD
    opening += [f"  store {type_} zeroinitializer, ptr %{name}" for name, type_ in out.variables.items()]
    # With a frame pointer, LLVM aligns the stack, so that no spilled vector straddles two cache lines.
    attributes = f'nounwind "frame-pointer"="all" "min-legal-vector-width"="{vector_bits}"'
    name = handover.SPECULATIVE_RUN if hands_over else "run"
    text = out.module(f"i64 @{name}({', '.join(parameters)}, ptr %scalar.run) {attributes}", opening)
    if hands_over:
        text += handover.handover_function(parameters, out.width)
    return text + _METADATA


def _count_lanes(emitter: SimdEmitter, vector_bits: int) -> None:
    """Define how many points the vector has, and whether that fills it."""
    out = emitter.out
    most = str(out.width)
    if emitter.function.results:
        type_ = emitter.function.results[0]
        out.prologue += _FIRST_COUNT.format(
            type=type_,
            size=type_.dtype.itemsize,
            low_bits=vector_bits // 8 - 1,
            least=_ALIGNED_FROM,
            width=out.width,
        ).splitlines()
        is_first = out.temporary("icmp eq i64 %point.i, %point.start")
        most = out.temporary(f"select i1 {is_first}, i64 %first.count, i64 {out.width}")
    left = out.temporary("sub i64 %point.stop, %point.i")
    out.write(f"%lanes.count = {out.call('i64', 'llvm.umin.i64', [Typed(I64, left), Typed(I64, most)])}")
    out.write("%lanes.last = sub i64 %lanes.count, 1")
    out.write(f"%lanes.full = icmp eq i64 %lanes.count, {out.width}")


def _number_lanes(out: VectorWriter) -> None:
    """Define each lane's number and its point's index."""
    ints = out.type(I64)
    numbers = ", ".join(f"i64 {lane}" for lane in range(out.width))
    out.write(f"%lanes.number = add {ints} zeroinitializer, <{numbers}>")
    limits = [Typed(ints, "%lanes.number"), Typed(ints, out.splat(I64, "%lanes.last"))]
    offsets = out.temporary(out.call(ints, f"llvm.umin.{out.suffix(I64)}", limits))
    out.write(f"%lanes.point = add {ints} {out.splat(I64, '%point.i')}, {offsets}")


@contextmanager
def _for_each_lane_if_partial(out: VectorWriter, name: str) -> Iterator[tuple[str, str]]:
    """Write a loop over the lanes that only a partial vector runs. It yields a lane, and the index of its point."""
    out.write(f"br label %{name}.test")
    out.label(f"{name}.test")
    out.write(f"br i1 %lanes.full, label %{name}.done, label %{name}.loop, !prof !0")
    out.label(f"{name}.loop")
    out.write(f"%{name}.lane = phi i64 [ 0, %{name}.test ], [ %{name}.next, %{name}.loop ]")
    limits = [Typed(I64, f"%{name}.lane"), Typed(I64, "%lanes.last")]
    offset = out.temporary(out.call("i64", "llvm.umin.i64", limits))
    yield f"%{name}.lane", out.temporary(f"add i64 %point.i, {offset}")
    out.write(f"%{name}.next = add i64 %{name}.lane, 1")
    is_last = out.temporary(f"icmp eq i64 %{name}.next, {out.width}")
    out.write(f"br i1 {is_last}, label %{name}.done, label %{name}.loop, !llvm.loop !2")
    out.label(f"{name}.done")


def _vector_address(out: VectorWriter, array: str, type_: Type) -> str:
    """Return where a full vector lies in the array, or for a partial one the array's buffer, which this defines."""
    out.prologue.append(f"  {array}.buffer = alloca {out.type(type_)}, align 64")
    in_place = out.temporary(f"getelementptr {type_}, ptr {array}, i64 %point.i")
    return out.temporary(f"select i1 %lanes.full, ptr {in_place}, ptr {array}.buffer")


def _copy_element(out: VectorWriter, type_: Type, source: tuple[str, str], target: tuple[str, str]) -> None:
    """Copy one element. The source and the target are each an array and an index."""
    read, written = (
        out.temporary(f"getelementptr {type_}, ptr {array}, i64 {index}") for array, index in (source, target)
    )
    element = out.temporary(f"load {type_}, ptr {read}")
    out.write(f"store {type_} {element}, ptr {written}")


def _load_arguments(emitter: SimdEmitter, uniform: frozenset[str]) -> None:
    """Define a vector for each argument that is not an array.

    A uniform one is loaded before the loop, so that LLVM moves all that depends only on such arguments there too.
    """
    out = emitter.out
    varying = {}
    for param in emitter.function.params:
        name = f"%{emitter.names[param.value]}"
        if param.rank:
            continue
        if param.name in uniform:
            out.prologue.append(f"  {name}.shared = load {param.type}, ptr {name}.base")
            vector = Typed(out.type(param.type), out.splat(param.type, f"{name}.shared"))
            out.write(f"{name} = bitcast {vector} to {vector.type}")
        else:
            varying[name] = param.type
    with _for_each_lane_if_partial(out, "fetch") as (lane, point):
        for name, type_ in varying.items():
            _copy_element(out, type_, source=(f"{name}.base", point), target=(f"{name}.base.buffer", lane))
    for name, type_ in varying.items():
        address = _vector_address(out, f"{name}.base", type_)
        out.write(f"{name} = load {out.type(type_)}, ptr {address}, align 1")


def _store_results(emitter: SimdEmitter) -> None:
    """Store what the lanes return. The scalar code later overwrites the results of failed lanes."""
    for position, operand in enumerate(emitter.function.returned):
        vector = emitter.typed(operand)
        address = _vector_address(emitter.out, f"%result.{position}", operand.type)
        emitter.out.write(f"store {vector}, ptr {address}, align 1")


def _deliver_partial_results(emitter: SimdEmitter) -> None:
    """Copy the results of a partial vector from their buffers."""
    with _for_each_lane_if_partial(emitter.out, "deliver") as (lane, point):
        for position, operand in enumerate(emitter.function.returned):
            array = f"%result.{position}"
            _copy_element(emitter.out, operand.type, source=(f"{array}.buffer", lane), target=(array, point))


def _finish_vector(emitter: SimdEmitter, parameters: Sequence[str], *, hands_over: bool) -> None:
    """Commit the stores of the lanes that did not fail, and have the scalar code rerun the failed lanes.

    If a lane failed and there is no scalar code yet, `run` returns before it commits any store, so that the whole
    vector can be run again. So it does if many lanes failed and it `hands_over`.
    """
    out = emitter.out
    any_failed = emitter.failed.any()
    out.write(f"br i1 {any_failed}, label %lanes.unready, label %lanes.commit, !prof !1")
    out.label("lanes.unready")
    out.write("%lanes.alone = icmp eq ptr %scalar.run, null")
    failures = handover.many_failures(out, emitter.failed.mask()) if hands_over else "0"
    out.write(f"%lanes.many = icmp ne i64 {failures}, 0")
    out.write("%lanes.leave = or i1 %lanes.alone, %lanes.many")
    out.write("br i1 %lanes.leave, label %lanes.resume, label %lanes.commit")
    out.label("lanes.commit")
    _deliver_partial_results(emitter)
    emitter.argument_memory.commit()
    out.write(f"br i1 {any_failed}, label %rerun.first, label %point.tail, !prof !1")
    out.label("lanes.resume")
    out.write(f"%resume.word = or i64 %point.i, {failures}")
    out.write("%resume.at = xor i64 %resume.word, -1")
    out.write("ret i64 %resume.at")
    out.label("rerun.first")
    _rerun_lanes(out, emitter.failed.mask(), parameters)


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
