"""A function compiled for the CPU, as scalar code or as SIMD code."""

import ctypes
import functools
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.emit.llvm.emitter import routine_pointer
from poseidon_lab.emit.llvm.point_loop import loop_module
from poseidon_lab.errors import LabError
from poseidon_lab.forks import ProcessLock
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function, calls
from poseidon_lab.ir.instructions import Expect, Tick
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Const
from poseidon_lab.targets import simd
from poseidon_lab.targets.clock import work_clock
from poseidon_lab.targets.cpu import callbacks
from poseidon_lab.targets.cpu.interrupts import in_slices, interruptibly
from poseidon_lab.targets.cpu.jit import NativeModule, device_name, vector_bits
from poseidon_lab.targets.cpu.loops.gate import LoopEmitter
from poseidon_lab.targets.cpu.nests.product_kernel import TiledProduct
from poseidon_lab.targets.cpu.nests.scheduling import scheduled
from poseidon_lab.targets.cpu.threads import in_threads, work_of
from poseidon_lab.targets.cpu.vectorizer import handover
from poseidon_lab.targets.cpu.vectorizer.module import simd_module
from poseidon_lab.targets.misses import MissWarning
from poseidon_lab.targets.points import MAX_STEPS, Points, stop_error

# ctypes passes at most 1,024 arguments to a function.
_MAX_NATIVE_ARGUMENTS = 1000
# A point with at most this many passes of loops takes about as long as one without loops.
_SHORT_LOOP_STEPS = 64
# A point that may take more steps than this runs in another thread, so that an interrupt need not wait for it.
_BRIEF_STEPS = 2**18
# A warning about missed points describes the arguments at this many of them.
_DESCRIBED_POINTS = 64
# Handing points to Python's threads takes about as long as a tenth of this much work does.
_LEAST_WORK_FOR_THREADS = 2**21
_NONE_UNIFORM: frozenset[str] = frozenset()


class Variant(NamedTuple):
    """One compilation of a program: its entry point, and the module that must stay alive while that is used."""

    module: NativeModule
    run: Callable[..., int]


@dataclass(slots=True)
class _Launch:
    """A launch's arguments. It holds the arrays, so that they outlive native code that is still using them."""

    points: Points
    results: Sequence[Array]
    steps: int
    # These scalar arguments have one value for all points.
    uniform: frozenset[str]
    # These are the addresses, strides and extents that the native code takes.
    words: Sequence[int]


class CpuProgram:
    """A `Program` for the CPU. It compiles a variant for each set of scalar arguments that all points share.

    `optimize=False` compiles several times sooner, and computes the same bits. Optimized code ignores the `steps`
    of a launch, unless `obeys_steps` is set.

    `speculative` is the same function with an `expect` in place of each range guard. If it suits SIMD, it runs
    first, and `function` reruns only the points at which an `expect` fails. So a guard costs just its comparisons.
    Where many points fail, `function` runs as SIMD code too.
    """

    xp: Any = np

    def __init__(
        self,
        function: Function,
        optimize: bool = True,
        vectorize: bool = True,
        speculative: Function | None = None,
        obeys_steps: bool = False,
    ) -> None:
        self.function = function
        self.device = device_name()
        self.is_simd = optimize and vectorize and simd.suits(speculative or function)
        self.is_optimized = optimize
        # A program that obeys `steps` serves the lab's own measurements, and runs too seldom to repay longer compiling.
        self.has_simd_loops = optimize and vectorize and not self.is_simd and not obeys_steps
        self._vectorize = vectorize
        self._speculative = speculative
        self._obeys_steps = obeys_steps
        # Against a constant limit, the counting of a loop with a constant trip count folds away.
        self._fixed_steps = MAX_STEPS if optimize and not obeys_steps else None
        self.may_run_long = may_run_long(function)
        self._word_count = _word_count(function)
        if self._word_count > _MAX_NATIVE_ARGUMENTS:
            raise LabError(f"A kernel may have {_MAX_NATIVE_ARGUMENTS} arguments and results. Use arrays.")
        # A variant's key is its uniform arguments, and whether it is SIMD code.
        self._variants: dict[tuple[frozenset[str], bool], Variant] = {}
        self._rerun_codes: dict[frozenset[str], ctypes.c_int64] = {}
        self._guarded_variants: dict[frozenset[str], Variant] = {}
        self._miss_warning: MissWarning | None = None
        # This holds the warning once it has been given. All copies of the program share the list.
        self._given_warnings: list[MissWarning] = []
        self._compiling = ProcessLock()
        self._callbacks = {routine_pointer(call): callbacks.callback(call) for call in calls(function)}

    @functools.cached_property
    def scheduled_function(self) -> Function:
        """The function whose loops the scalar code runs."""
        return self.schedule(for_threads=False)

    def schedule(self, *, for_threads: bool) -> Function:
        """Return the function with its loops rearranged, if it is an array kernel."""
        is_for_speed = self.is_optimized and self._vectorize and not self._obeys_steps
        if is_for_speed and not simd.has_elementwise_shape(self.function):
            return scheduled(self.function, for_threads=for_threads)
        return self.function

    @functools.cached_property
    def stops(self) -> Stops:
        """What the statuses of the native code mean."""
        return Stops(self.scheduled_function)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.function, self.is_optimized, self._vectorize, self._speculative, self._obeys_steps
        return CpuProgram, arguments, {"_miss_warning": self._miss_warning}

    def with_warning(self, warning: MissWarning | None) -> "CpuProgram":
        """Return a program with the same compiled code, which warns once if most points of a call miss the guards."""
        program = object.__new__(CpuProgram)
        vars(program).update(vars(self), _miss_warning=warning)
        return program

    @functools.cached_property
    def least_points_for_threads(self) -> int:
        """The fewest points that are worth dividing among threads."""
        if self.may_run_long:
            return 2
        return _LEAST_WORK_FOR_THREADS // work_of(self.function.instructions())

    def native(self, uniform: frozenset[str] = _NONE_UNIFORM, *, scalar: bool = False) -> Variant:
        """Return the code for calls in which the `uniform` scalars are the same at every point.

        It is compiled at first use. `scalar` asks for scalar code even if the program has SIMD code.
        """
        is_simd = self.is_simd and not scalar
        with self._compiling:
            if (uniform, is_simd) not in self._variants:
                variant = self._compile_simd(uniform) if is_simd else self._compile_scalar(uniform)
                self._variants[uniform, is_simd] = variant
            return self._variants[uniform, is_simd]

    def simd_text(self, uniform: frozenset[str], bits: int, *, is_guarded: bool = False) -> str:
        """Print the SIMD code that runs first, or with `is_guarded` the code that it hands over to."""
        if is_guarded:
            return simd_module(self.function, uniform, bits)
        function = self._speculative or self.function
        can_miss = any(isinstance(instr, Expect) for instr in function.instructions())
        return simd_module(function, uniform, bits, hands_over=can_miss and simd.suits(self.function))

    def scalar_text(self, uniform: frozenset[str], bits: int) -> str:
        """Print the code that runs one point after another."""
        emitter = LoopEmitter(self.scheduled_function, bits) if self.has_simd_loops else None
        return loop_module(self.scheduled_function, uniform, self._fixed_steps, emitter)

    @property
    def lets_llvm_vectorize(self) -> bool:
        """In a SIMD program, the scalar code only reruns single points, so there is nothing for LLVM to vectorize."""
        return self._vectorize and not self.is_simd

    def _compile_simd(self, uniform: frozenset[str], *, is_guarded: bool = False) -> Variant:
        text = self.simd_text(uniform, vector_bits(), is_guarded=is_guarded)
        module = NativeModule(text, optimize=True, vectorize=False)
        # The further argument is the address of the scalar code.
        return Variant(module, module.function("run", self._word_count + 1))

    def _compile_scalar(self, uniform: frozenset[str]) -> Variant:
        text = self.scalar_text(uniform, vector_bits())
        module = NativeModule(text, optimize=self.is_optimized, vectorize=self.lets_llvm_vectorize)
        for name, callback in self._callbacks.items():
            module.set_pointer(name, callback)
        for call in calls(self.scheduled_function):
            if isinstance(call.routine, TiledProduct):
                module.set_pointer(routine_pointer(call), call.routine.native)
        return Variant(module, module.function("run", self._word_count))

    def run_words(
        self, uniform: frozenset[str], start: int, stop: int, steps: int, words: Sequence[int]
    ) -> int:
        """Run the points from `start` to `stop`, and return 0 or the status with which one of them stopped."""
        # `native` takes a lock, which a call can skip once its variant is compiled.
        variant = self._variants.get((uniform, self.is_simd)) or self.native(uniform)
        if not self.is_simd:
            return variant.run(start, stop, steps, *words)
        rerun_code = self.rerun_code(uniform)
        status = variant.run(start, stop, steps, *words, rerun_code.value)
        resumed = start
        while status < 0:
            # The code for the points that fail is compiled only when one does.
            reason, point = handover.decoded(status)
            if reason is handover.Pause.NEEDS_SCALAR_CODE:
                rerun_code.value = self.native(uniform, scalar=True).module.address("run")
            elif reason is handover.Pause.NEEDS_GUARDED_CODE:
                variant.module.set_pointer(handover.GUARDED_RUN, self._guarded(uniform).run)
            elif stop - resumed > resumed - start:
                # The code has counted only from where it resumed, and that was most of the call.
                described = range(max(resumed, point - _DESCRIBED_POINTS), point)
                self._report_misses(variant, _scalar_arguments(self.function, uniform, words, described))
            resumed = point
            status = variant.run(point, stop, steps, *words, rerun_code.value) if point < stop else 0
        return status

    def _guarded(self, uniform: frozenset[str]) -> Variant:
        """Return the SIMD code of the whole function, with both arms of its guards."""
        with self._compiling:
            if uniform not in self._guarded_variants:
                self._guarded_variants[uniform] = self._compile_simd(uniform, is_guarded=True)
            return self._guarded_variants[uniform]

    def _report_misses(self, variant: Variant, arguments: dict[str, Array]) -> None:
        if self._miss_warning is None:
            return
        variant.module.set_pointer(handover.IS_QUIET, ctypes.c_void_p(1))
        with self._compiling:
            is_first = not self._given_warnings
            self._given_warnings.append(self._miss_warning)
        if is_first:
            self._miss_warning.issue(arguments)

    def rerun_code(self, uniform: frozenset[str]) -> ctypes.c_int64:
        """Return the variable that has the SIMD code's last argument, which is 0 until a lane needs the scalar code.

        Native entries call the SIMD code too. They read this variable, and leave any status but 0 to `run_words`.
        """
        return self._rerun_codes.setdefault(uniform, ctypes.c_int64(0))

    def bind(self, points: Points, results: Sequence[Array], steps: int) -> Callable[[int, int], None]:
        """Compile for these arguments, and return a function that runs the points from `start` to `stop`."""
        words = []
        uniform = []
        for param in self.function.params:
            array = points.arrays[param.name]
            assert array.dtype == param.type.dtype
            assert array.flags.c_contiguous and array.ndim == 1 + param.rank
            words.append(array.ctypes.data)
            # An argument with a single row is shared by all points: an array by a stride of 0, a scalar as uniform.
            if param.rank:
                extents = array.shape[1:]
                stride = math.prod(extents) if len(array) > 1 else 0
                words += [stride, *extents]
            elif len(array) < points.count:
                uniform.append(param.name)
        words += [array.ctypes.data for array in results]
        launch = _Launch(points, results, steps, frozenset(uniform), words)
        self.native(launch.uniform)
        return functools.partial(self._run_range, launch)

    def _run_range(self, launch: _Launch, start: int, stop: int) -> None:
        """Run the launch's points from `start` to `stop`. Raise KernelStopped, or a routine's error, on a stop."""
        # The native loop tests its bound only after a point, so it must not be given an empty range.
        if start >= stop:
            return
        status = self.run_words(launch.uniform, start, stop, launch.steps, launch.words)
        if status:
            # A routine that raised an exception has stopped the kernel, and its exception is the true cause.
            callbacks.raise_pending()
            raise stop_error(self.stops, status, launch.points, self._fixed_steps or launch.steps)

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        """Run all the points. A kernel that may take long runs in slices, so that the user can interrupt it."""
        run = self.bind(points, results, steps)
        if threads > 1 and points.count < self.least_points_for_threads:
            threads = 1
        if not self.may_run_long:
            in_threads(run, 0, points.count, threads)
            return
        work = functools.partial(in_slices, run, points.count, threads)
        points_are_brief = (self._fixed_steps or steps) <= _BRIEF_STEPS
        # A routine calls back into Python, which answers an interrupt and needs the caller's thread.
        if self._callbacks or points_are_brief:
            never_abandoned = threading.Event()
            work(never_abandoned)
        else:
            interruptibly(work)

    def seconds(self, points: Points, results: Sequence[Array]) -> float:
        run = self.bind(points, results, MAX_STEPS)
        # A routine may hand its work to other threads, which only the wall clock sees.
        clock = time.perf_counter if self._callbacks else work_clock()
        began = clock()
        run(0, points.count)
        return clock() - began

    def to_host(self, array: Array) -> Array:
        return array


def _scalar_arguments(
    function: Function, uniform: frozenset[str], words: Sequence[int], points: range
) -> dict[str, Array]:
    """Read the scalar arguments of a running call at some of its points."""
    arguments = {}
    position = 0
    for param in function.params:
        if not param.rank:
            rows = range(1) if param.name in uniform else points
            size = param.type.dtype.itemsize
            data = ctypes.string_at(words[position] + rows.start * size, len(rows) * size)
            arguments[param.name] = np.frombuffer(data, param.type.dtype)
        position += 2 + param.rank if param.rank else 1
    return arguments


def _word_count(function: Function) -> int:
    """Count the scalar code's arguments, each a 64-bit word, as `point_loop.run_parameters` lists them."""
    start_stop_and_steps = 3
    for_arguments = sum(2 + param.rank if param.rank else 1 for param in function.params)
    return start_stop_and_steps + for_arguments + len(function.results)


def may_run_long(function: Function) -> bool:
    """Tell whether a single point may take long.

    It may if a loop is nested or has no constant trip count, or if the trip counts add up to more than
    `_SHORT_LOOP_STEPS`.
    """
    # A loop with a trip count spends all its steps in front of its header, and any other spends some in each pass.
    in_loops = {label for body in cfg.loops(function).values() for label in body}
    total_steps = 0.0
    for block in function.blocks:
        for instr in block.instrs:
            if not isinstance(instr, Tick):
                continue
            if block.label in in_loops or not isinstance(instr.steps, Const):
                return True
            total_steps += instr.steps.value
    return total_steps > _SHORT_LOOP_STEPS
