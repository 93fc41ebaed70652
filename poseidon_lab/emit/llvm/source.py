"""LLVM IR for a reader: the function for one point, without its checks."""

from collections.abc import Sequence

from poseidon_lab.emit.llvm.scalar import ScalarEmitter
from poseidon_lab.emit.llvm.writer import Typed, Writer, listed
from poseidon_lab.emit.notes import commented
from poseidon_lab.emit.tidying.preparing import NO_BACKGROUND, Background
from poseidon_lab.ir import naming, passes
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Type


def llvm_source(function: Function, header: str, background: Background = NO_BACKGROUND) -> str:
    """Print one point's function. An array is a pointer and its extents, and several results are a struct."""
    emitter = ScalarEmitter(passes.without_checks(function), is_for_jit=False)
    emitter.write_blocks()
    result_type = _result_type(function.results)
    if emitter.returned is not None:
        emitter.heap.give_back()
        _write_return(emitter.out, result_type, [emitter.typed(operand) for operand in emitter.returned])
    if emitter.stop_edges:
        # Without checks, only a lack of memory stops the function.
        emitter.out.label("stop.here")
        emitter.out.write(emitter.out.call("void", "llvm.trap", []))
        emitter.out.write("unreachable")
    parameters = [emitter.typed(value) for value in function.argument_values]
    signature = f"{result_type} @{naming.function_name(function.name)}({listed(parameters)})"
    module = emitter.out.module(signature, [f"  br label %block.{function.entry_block.label}"])
    return "\n".join([*commented(";", header), *commented(";", background.description), module])


def _result_type(results: Sequence[Type]) -> str:
    if not results:
        return "void"
    if len(results) == 1:
        return results[0]
    return f"{{ {', '.join(results)} }}"


def _write_return(out: Writer, result_type: str, results: Sequence[Typed]) -> None:
    if not results:
        out.write("ret void")
    elif len(results) == 1:
        out.write(f"ret {results[0]}")
    else:
        struct = "poison"
        for position, result in enumerate(results):
            struct = out.temporary(f"insertvalue {result_type} {struct}, {result}, {position}")
        out.write(f"ret {result_type} {struct}")
