"""The LLVM module that the CPU's JIT compiles for scalar code: a loop that runs one point after another."""

from poseidon_lab.emit.llvm.emitter import Emitter
from poseidon_lab.emit.llvm.scalar import ScalarEmitter
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.stops import Stops

# These lines open the loop, in which %point.i counts the points.
LOOP_HEAD = (
    "  br label %point.head",
    "point.head:",
    "  %point.i = phi i64 [ %point.start, %entry.0 ], [ %point.next, %point.tail ]",
)
_LOOP_TAIL = (
    "point.tail:",
    "  %point.next = add nuw nsw i64 %point.i, 1",
    "  %point.more = icmp ult i64 %point.next, %point.stop",
    "  br i1 %point.more, label %point.head, label %point.done, !llvm.loop !0",
)
# Points are independent and the processor overlaps them by itself, so copies of the loop's body would only
# cost compile time.
_LOOP_HINTS = """\
!0 = distinct !{!0, !1, !2}
!1 = !{!"llvm.loop.unroll.disable"}
!2 = !{!"llvm.loop.interleave.count", i32 1}
"""


def loop_module(
    function: Function,
    uniform: frozenset[str],
    fixed_steps: int | None = None,
    emitter: ScalarEmitter | None = None,
) -> str:
    """Print `i64 run(start, stop, steps, arguments..., results...)`, which runs the points from start to stop.

    A scalar argument is a pointer to one value for each point, or to one for all if its name is in `uniform`.
    Each point may take `steps` steps, or `fixed_steps` if that is given. `run` returns 0, or else a status that
    `Stops` decodes. `emitter` is a new one for the function, if a plain `ScalarEmitter` will not do.
    """
    emitter = emitter or ScalarEmitter(function, is_for_jit=True)
    out = emitter.out
    steps = "%steps.limit" if fixed_steps is None else fixed_steps
    opening = ["  %steps.left = alloca i64", *LOOP_HEAD, f"  store i64 {steps}, ptr %steps.left"]
    for param in function.params:
        opening += _argument_lines(param, emitter.reference(param.value), is_uniform=param.name in uniform)
    opening.append(f"  br label %block.{function.entry_block.label}")

    emitter.write_blocks()
    _store_results(emitter)
    out.lines += _LOOP_TAIL
    out.label("point.done")
    emitter.heap.give_back()
    out.write("ret i64 0")
    if emitter.stop_edges:
        _write_stop_block(emitter)
    return out.module(f"i64 @run({', '.join(run_parameters(emitter))}) nounwind", opening) + _LOOP_HINTS


def run_parameters(emitter: Emitter) -> list[str]:
    """List the parameters of `run`. An array is a pointer, its stride between points, and its extents."""
    parameters = ["i64 %point.start", "i64 %point.stop", "i64 %steps.limit"]
    for param in emitter.function.params:
        name = emitter.names[param.value]
        parameters.append(f"ptr noalias %{name}.base")
        if param.rank:
            parameters.append(f"i64 %{name}.stride")
            parameters += [f"i64 %{emitter.names[extent]}" for extent in param.shape]
    parameters += [f"ptr noalias %result.{position}" for position in range(len(emitter.function.results))]
    return parameters


def _argument_lines(param: Param, name: str, *, is_uniform: bool) -> list[str]:
    """Return the lines that define `name` as the current point's scalar, or as a pointer to its array."""
    element_at = f"getelementptr inbounds {param.type}, ptr {name}.base, i64"
    if param.rank:
        return [
            f"  {name}.offset = mul i64 %point.i, {name}.stride",
            f"  {name} = {element_at} {name}.offset",
        ]
    index = "0" if is_uniform else "%point.i"
    return [f"  {name}.address = {element_at} {index}", f"  {name} = load {param.type}, ptr {name}.address"]


def _store_results(emitter: ScalarEmitter) -> None:
    """Finish the block that returns, if there is one: store the point's results, and go on to the next."""
    if emitter.returned is None:
        return
    out = emitter.out
    for position, operand in enumerate(emitter.returned):
        address = out.temporary(
            f"getelementptr inbounds {operand.type}, ptr %result.{position}, i64 %point.i"
        )
        out.write(f"store {emitter.typed(operand)}, ptr {address}")
    out.write("br label %point.tail")


def _write_stop_block(emitter: ScalarEmitter) -> None:
    """Write the block that every failed check goes to, which returns the point's index and the check's code."""
    out = emitter.out
    codes = ", ".join(f"[ {edge.code}, %{edge.source} ]" for edge in emitter.stop_edges)
    out.label("stop.here")
    out.write(f"%stop.code = phi i64 {codes}")
    out.write(f"%stop.point = shl i64 %point.i, {Stops.CODE_BITS}")
    out.write("%stop.status = or i64 %stop.point, %stop.code")
    emitter.heap.give_back()
    out.write("ret i64 %stop.status")
