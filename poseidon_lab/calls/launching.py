"""Runs a kernel once on the arguments of a call, with as little overhead as the target allows."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poseidon_lab.calls.passing import Arguments, Passing, Shape, Unfit
from poseidon_lab.ir import cfg
from poseidon_lab.ir.early_checks import with_early_checks
from poseidon_lab.ir.function import Function, calls
from poseidon_lab.ir.instructions import WHILE_TICKS, Alloca, Call, Instr, Store, Tick
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import integer
from poseidon_lab.targets.cpu import callbacks
from poseidon_lab.targets.cpu.interrupts import LONG_SECONDS, Pace, interruptibly
from poseidon_lab.targets.cpu.parallel.program import with_threads
from poseidon_lab.targets.cpu.program import CpuProgram, may_run_long
from poseidon_lab.targets.cpu.target import CpuTarget
from poseidon_lab.targets.cpu.threads import in_threads
from poseidon_lab.targets.misses import MissWarning
from poseidon_lab.targets.points import MAX_STEPS, KernelStopped, Points, stop_error
from poseidon_lab.targets.target import Target


@dataclass(frozen=True, eq=False)
class Version:
    """One version of a kernel, with all that `Target.compile` takes, its warning for missed guards, and its threads."""

    function: Function
    target: Target
    speculative: Function | None = None
    has_product: bool = False
    miss_warning: MissWarning | None = None
    threads: int = 1


class NoMemory(MemoryError):
    """There was no room for a kernel's local array."""


def _without_counted_ticks(function: Function) -> Function:
    """Let loops with a trip count run as long as they need. They end, and the original would only take longer."""

    def kept(instr: Instr) -> list[Instr]:
        is_counted = isinstance(instr, Tick) and instr.steps != integer(WHILE_TICKS)
        return [] if is_counted else [instr]

    return function.map_instructions(kept)


def _may_stop_after_a_write(function: Function) -> bool:
    """Whether a check can fail once an array of the caller's has been written."""
    stops = {id(instr) for instr in Stops(function).instrs}
    made = {param.value for param in function.params if param.made}

    def writes(instr: Instr) -> bool:
        if not isinstance(instr, Store):
            return isinstance(instr, Call)
        return instr.pointer not in made and not isinstance(function.definition_of(instr.pointer), Alloca)

    entered_after_a_write: set[int] = set()
    pending = list(function.blocks)
    while pending:
        block = pending.pop()
        has_written = block.label in entered_after_a_write
        for instr in block.instrs:
            if has_written and id(instr) in stops:
                return True
            has_written = has_written or writes(instr)
        if has_written:
            pending += [function.block[label] for label in set(block.successors) - entered_after_a_write]
            entered_after_a_write.update(block.successors)
    return False


def _address(array: Array) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        # The array is read-only or empty. This way takes three times as long.
        return array.ctypes.data


def _exception_for(stop: KernelStopped) -> Exception:
    """Return Unfit, which hands the call to the original, unless the kernel ran out of memory."""
    if stop.instr is None:
        return NoMemory(str(stop))
    # The reason goes into the middle of a sentence, so the source line that follows it is left out.
    reason = str(stop).partition("\n")[0]
    return Unfit(f"the kernel stopped: {reason.rstrip('.')}")


def program_for_calls(version: Version, *, is_one_point: bool) -> tuple[CpuProgram, bool]:
    """Return the program that runs on a caller's own arrays, and whether it may stop after it has written one."""
    function = _without_counted_ticks(version.function)
    speculative = _without_counted_ticks(version.speculative) if version.speculative else None
    may_stop_late = _may_stop_after_a_write(function)
    if may_stop_late and is_one_point and any(not buffer.made for buffer in function.buffers):
        early = with_early_checks(function)
        if not _may_stop_after_a_write(early.remainder):
            function = early.function
            speculative = None
            may_stop_late = False
    program = CpuProgram(function, speculative=speculative).with_warning(version.miss_warning)
    # Only the ticks tell how long the loops are.
    program.may_run_long = may_run_long(version.function)
    return program, may_stop_late


class CpuLauncher:
    """Calls native code on the caller's own memory."""

    def __init__(self, version: Version, passing: Passing) -> None:
        if not passing.column_names:
            version = replace(version, speculative=None)
        self.program, may_stop_late = program_for_calls(version, is_one_point=not passing.column_names)
        self.needs_backup = bool(passing.written) and may_stop_late
        function = self.program.function
        # A single point would leave all lanes but one idle.
        self.program.is_simd &= bool(passing.column_names)
        self.threads = version.threads
        if not passing.column_names:
            self.program = with_threads(self.program, version.threads)
        self._passing = passing
        self._uniform = frozenset(passing.number_names)
        # This compiles the kernel now, so that the first call need not.
        self.program.native(self._uniform)
        # A kernel that went on after an interrupt must not write to the caller's arrays, and a routine needs the
        # caller's thread.
        may_be_abandoned = cfg.loops(function) and not passing.written and not calls(function)
        self._may_be_abandoned = bool(may_be_abandoned)
        self.pace = Pace()

        self._lay_out_frame(function)

    def _lay_out_frame(self, function: Function) -> None:
        """Make the numbers that go in and come out the fields of one C struct, which is quick to make."""
        self._result_dtypes = [type_.dtype for type_ in function.results]
        dtypes = [param.type.dtype for param in function.params if param.name in self._uniform]
        types = [np.ctypeslib.as_ctypes_type(dtype) for dtype in [*dtypes, *self._result_dtypes]]
        fields = [(f"field{position}", type_) for position, type_ in enumerate(types)]
        self._frame_type = type("Frame", (ctypes.Structure,), {"_fields_": fields})
        offsets = [getattr(self._frame_type, name).offset for name, _ in fields]
        self._numbers = [param.name for param in function.params if param.name in self._uniform]
        offset_of = dict(zip(self._numbers, offsets))
        self._params = [(param.name, param.rank, offset_of.get(param.name)) for param in function.params]
        self._result_offsets = offsets[len(dtypes) :]
        self._result_fields = [name for name, _ in fields[len(dtypes) :]]

    def run(self, arguments: Arguments, shape: Shape) -> Sequence[Any]:
        """Return the results, as numbers if the shape is (). Raise Unfit if the kernel stops."""
        frame = self._frame_type(*[arguments[name] for name in self._numbers])
        base = ctypes.addressof(frame)
        words = []
        for name, rank, offset in self._params:
            if offset is not None:
                words.append(base + offset)
            elif rank:
                # The stride from one point to the next is 0, since all points share the array.
                words += (_address(arguments[name]), 0, *arguments[name].shape)
            else:
                words.append(_address(arguments[name]))
        results = []
        if shape:
            results = [np.empty(shape, dtype) for dtype in self._result_dtypes]
            words += map(_address, results)
        else:
            words += [base + offset for offset in self._result_offsets]
        count = math.prod(shape)
        memory = frame, arguments, results
        if self.program.may_run_long:
            status = self._run_timed(count, words, memory)
        else:
            status = self._run_points(count, words, memory)
        if status:
            callbacks.raise_pending()
            points = self._passing.points(arguments, shape)
            raise _exception_for(stop_error(self.program.stops, status, points, MAX_STEPS))
        return results if shape else [getattr(frame, name) for name in self._result_fields]

    def _run_points(self, count: int, words: Sequence[int], memory: object) -> int:
        """Run the kernel, and return the status of the first point that stops, or 0."""
        program = self.program
        if self.threads == 1 or count < program.least_points_for_threads or calls(program.function):
            return program.run_words(self._uniform, 0, count, MAX_STEPS, words)
        statuses = []

        def run(start: int, stop: int, kept_alive: object = memory) -> None:
            statuses.append(program.run_words(self._uniform, start, stop, MAX_STEPS, words))

        in_threads(run, 0, count, self.threads)
        return min(filter(None, statuses), default=0)

    def _run_timed(self, count: int, words: Sequence[int], memory: object) -> int:
        """Run the kernel, and return its status. `memory` stays alive until it ends, even after an interrupt."""
        statuses = []

        def work(_: object) -> None:
            statuses.append(self._run_points(count, words, memory))

        was_long = self.pace.seconds >= LONG_SECONDS
        with self.pace.timing():
            if was_long and self._may_be_abandoned:
                interruptibly(work)
            else:
                work(None)
        return statuses[0]


class DeviceLauncher:
    """Copies the arrays to a device and back. The caller's arrays change only if the kernel ends."""

    needs_backup = False

    def __init__(self, version: Version, passing: Passing) -> None:
        self._program = version.target.compile(
            version.function, speculative=version.speculative, has_product=version.has_product
        )
        self._passing = passing

    def run(self, arguments: Arguments, shape: Shape) -> Sequence[Any]:
        program = self._program
        points = self._passing.points(arguments, shape)
        numbers = self._passing.number_names
        arrays = {name: a if name in numbers else program.xp.array(a) for name, a in points.arrays.items()}
        results = [program.xp.empty(points.count, type_.dtype) for type_ in program.function.results]
        try:
            program.launch(Points(points.count, arrays), results)
        except KernelStopped as stop:
            raise _exception_for(stop) from None
        for buffer in program.function.buffers:
            arguments[buffer.name][...] = program.to_host(arrays[buffer.name])[0]
        return [program.to_host(result).reshape(shape)[()] for result in results]


def launcher_for(version: Version, passing: Passing) -> CpuLauncher | DeviceLauncher:
    if isinstance(version.target, CpuTarget):
        return CpuLauncher(version, passing)
    return DeviceLauncher(version, passing)
