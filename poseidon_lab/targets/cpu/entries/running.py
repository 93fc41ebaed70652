"""Writes an entry's call of the kernel's code."""

import ctypes
import time
from collections.abc import Iterable, Mapping, Sequence

from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.function import calls
from poseidon_lab.ir.types import F64, I64
from poseidon_lab.ir.values import Const
from poseidon_lab.targets.cpu.entries.arrays import NativeArray
from poseidon_lab.targets.cpu.entries.writer import NULL, EntryWriter, Unsupported, pointer, word
from poseidon_lab.targets.cpu.interrupts import LONG_SECONDS, Pace
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import MAX_STEPS

# From this many points on, other Python threads run meanwhile. NumPy's ufuncs draw the same line.
_POINTS_WORTH_UNLOCKING = 500
# A call is taken to be brief if it is at most this many times as large as a brief one.
_GROWTH = Typed("double", "2.0")
_ZERO = Typed("double", "0.0")

# By parameter, this has a number in the parameter's type, or an array.
NativeArguments = Mapping[str, Typed | NativeArray]


def run_kernel(
    out: EntryWriter,
    program: CpuProgram,
    arguments: NativeArguments,
    results: Sequence[Typed],
    count: Typed | None,
    pace: Pace,
    threads: int,
) -> Typed:
    """Run `count` points, or with None a single one, and return the status. `results` are addresses.

    A kernel that may run long is run only while its `pace` says that it will not, since Ctrl-C must wait for it.
    Points that are worth dividing among `threads` miss.
    """
    function = program.function
    if calls(function):
        raise Unsupported
    out.keep(program)
    words = []
    for param in function.params:
        argument = arguments[param.name]
        if not isinstance(argument, NativeArray):
            words.append(out.spilled(argument))
        elif param.rank:
            # The stride from one point to the next is 0, since all points share the array.
            words += [argument.data, word(0), *argument.shape]
        else:
            words.append(argument.data)
    words += results
    uniform = frozenset(name for name, each in arguments.items() if not isinstance(each, NativeArray))
    # A single point would leave all lanes but one idle.
    code = pointer(program.native(uniform, scalar=count is None).module.address("run"))
    if count is not None and program.is_simd:
        words.append(out.load("ptr", pointer(ctypes.addressof(program.rerun_code(uniform)))))
    words = [word(0), count or word(1), word(MAX_STEPS), *words]

    if count is not None:
        # The kernel's loop tests its bound only after a point.
        out.require(out.compare("sgt", count, word(0)))
        if threads > 1:
            out.require(out.compare("slt", count, word(program.least_points_for_threads)))
    if program.may_run_long:
        return _run_if_brief(out, code, words, _size(out, arguments.values()), pace)
    if count is None:
        return out.call_address(I64, code, *words)
    return _run_unlocked_if_many(out, code, words, count)


def _run_unlocked_if_many(out: EntryWriter, code: Typed, words: Sequence[Typed], count: Typed) -> Typed:
    thread = out.spilled(NULL)
    is_many = out.compare("sge", count, word(_POINTS_WORTH_UNLOCKING))
    with out.only_if(is_many):
        out.store(out.api("ptr", "PyEval_SaveThread"), thread)
    status = out.call_address(I64, code, *words)
    with out.only_if(is_many):
        out.api("void", "PyEval_RestoreThread", out.load("ptr", thread))
    return status


def _size(out: EntryWriter, arguments: Iterable[Typed | NativeArray]) -> Typed:
    """Return a measure that grows with the trip counts: the arrays' total size, times each integer's magnitude."""
    one = Typed(F64, "1.0")
    elements = one
    factor = one
    for argument in arguments:
        if isinstance(argument, NativeArray):
            elements = out.operation("fadd", elements, out.cast("sitofp", argument.size, F64))
        elif argument.type == I64:
            magnitude = out.intrinsic(F64, "llvm.fabs.f64", out.cast("sitofp", argument, F64))
            factor = out.operation("fmul", factor, out.operation("fadd", magnitude, one))
    return out.operation("fmul", elements, factor)


def _run_if_brief(out: EntryWriter, code: Typed, words: Sequence[Typed], size: Typed, pace: Pace) -> Typed:
    """Miss unless the last call was brief, and a call of about this size has been since the last long one."""
    out.keep(pace)
    seconds = pointer(ctypes.addressof(pace) + vars(Pace)["seconds"].offset)
    largest = pointer(ctypes.addressof(pace) + vars(Pace)["largest_size"].offset)
    limit = Typed(F64, out.constant(Const(LONG_SECONDS, F64)))
    was_brief = out.compare("olt", out.load("double", seconds), limit)
    known = out.value("double", f"select {was_brief}, {out.load('double', largest)}, {_ZERO}")
    out.store(out.intrinsic("double", "llvm.maxnum.f64", known, size), largest)
    out.require(out.compare("ole", size, out.operation("fmul", known, _GROWTH)))

    began = _now(out)
    thread = out.api("ptr", "PyEval_SaveThread")
    status = out.call_address(I64, code, *words)
    out.api("void", "PyEval_RestoreThread", thread)
    out.store(out.operation("fsub", _now(out), began), seconds)
    return status


def _now(out: EntryWriter) -> Typed:
    return out.api("double", "PyFloat_AsDouble", out.call_python(time.perf_counter))
