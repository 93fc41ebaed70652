"""The CPU JIT, through llvmlite."""

import ctypes
import functools
import math
import platform
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poseidon_lab.emit.llvm import loop_module, product_slot
from poseidon_lab.errors import LabError
from poseidon_lab.forks import ProcessLock
from poseidon_lab.ir import cfg, libm
from poseidon_lab.ir.function import Const, Function, calls
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import FORMATS, Array
from poseidon_lab.targets.cpu import callbacks, simd
from poseidon_lab.targets.cpu.interrupts import interruptibly
from poseidon_lab.targets.cpu.threads import in_threads
from poseidon_lab.targets.points import MAX_STEPS, Points, stop_error

# ctypes passes at most 1,024.
_MAX_NATIVE_ARGUMENTS = 1000
# Native code cannot be interrupted, so a kernel with loops comes back about this often, in seconds.
_SLICE = 0.05
_SHORT_LOOP = 64
# A point that may take more steps than this runs in another thread, so that an interrupt need not wait for it.
_BRIEF_STEPS = 2**18


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # A call to a symbol that the JIT cannot find would crash the process.
    for op in libm.ROUTINES:
        for type_ in FORMATS:
            llvm.add_symbol(libm.symbol(op, type_), libm.address(op, type_))
    return llvm


@functools.cache
def host() -> tuple[str, str]:
    """LLVM's name for this CPU, and its features."""
    return _llvm().get_host_cpu_name(), _llvm().get_host_cpu_features().flatten()


def vector_bits() -> int:
    features = host()[1].split(",")
    return 512 if "+avx512f" in features else 256 if "+avx" in features else 128


def device_name() -> str:
    return f"CPU ({platform.machine()}, {host()[0]})"


class NativeModule:
    """LLVM text, compiled. The code lives as long as this object."""

    def __init__(self, text: str, optimize: bool, vectorize: bool = True) -> None:
        llvm, (cpu, features) = _llvm(), host()
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=cpu, features=features, opt=2 if optimize else 0, jit=True
        )
        # In a context of its own, a module's constants are freed with it.
        self._context = llvm.create_context()
        self.module = llvm.parse_assembly(text, self._context)
        self.module.triple, self.module.data_layout = machine.triple, str(machine.target_data)
        self.module.verify()
        if optimize:
            tuning = llvm.create_pipeline_tuning_options(speed_level=3)
            tuning.loop_vectorization = tuning.slp_vectorization = vectorize
            with (
                llvm.create_pass_builder(machine, tuning) as passes,
                passes.getModulePassManager() as manager,
            ):
                manager.run(self.module, passes)
        self._engine = llvm.create_mcjit_compiler(self.module, machine)
        self._engine.finalize_object()

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # The engine owns the module, and both must go before their context. At exit LLVM may be gone.
        for name in () if exiting() else ("_engine", "module", "_context"):
            if hasattr(self, name):
                getattr(self, name).close()

    def set_pointer(self, name: str, function: Any) -> None:
        address = ctypes.cast(function, ctypes.c_void_p).value
        ctypes.c_void_p.from_address(self._engine.get_global_value_address(name)).value = address

    def function(self, name: str, words: int) -> Callable[..., int]:
        """A function that takes `words` pointers or 64-bit integers, and returns such an integer."""
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * words)
        return prototype(self._engine.get_function_address(name))


def _may_run_long(function: Function) -> bool:
    """False where every loop has a small, constant trip count, and none lies in another."""
    looping = {label for body in cfg.loops(function).values() for label in body}
    ticks = [(block.label, i.args[0]) for block in function.blocks for i in block.instrs if i.op == "tick"]
    if any(label in looping or not isinstance(count, Const) for label, count in ticks):
        return True
    return sum(count.value for _, count in ticks if isinstance(count, Const)) > _SHORT_LOOP


class CpuProgram:
    """`optimize=False` compiles several times sooner, and computes the same bits.

    `speculative` is the same function with an `expect` in place of each range guard. If it suits SIMD it runs,
    and `function` runs only the points at which an `expect` fails. So a guard costs just its comparisons.

    Optimized code ignores the `steps` of a launch, unless `obeys_steps` is set.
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
        self.function, self.device = function, device_name()
        self._options, self._speculative = (optimize, vectorize), speculative
        self.is_simd = optimize and vectorize and simd.suits(speculative or function)
        # Against a constant limit, the counting of a loop with a constant trip count folds away.
        self._fixed_steps = MAX_STEPS if optimize and not obeys_steps else None
        self._stops = Stops(function)
        self._may_run_long = _may_run_long(function)
        self._words = 3 + len(function.results) + sum(2 + p.rank if p.rank else 1 for p in function.params)
        if self._words > _MAX_NATIVE_ARGUMENTS:
            raise LabError(f"A kernel may have {_MAX_NATIVE_ARGUMENTS} arguments and results. Use arrays.")
        self._variants: dict[tuple[frozenset[str], bool], tuple[NativeModule, Callable[..., int]]] = {}
        self._compiling = ProcessLock()
        self._callbacks = {product_slot(i): callbacks.callback(i) for i in calls(function)}

    def __reduce__(self) -> tuple[Any, ...]:
        return CpuProgram, (self.function, *self._options, self._speculative, self._fixed_steps is None)

    def native(
        self, uniform: frozenset[str] = frozenset(), scalar: bool = False
    ) -> tuple[NativeModule, Callable[..., int]]:
        """The code for calls in which the `uniform` scalars are the same at every point."""
        key = uniform, (vectors := self.is_simd and not scalar)
        with self._compiling:
            if key not in self._variants:
                if vectors:
                    text = simd.simd_module(self._speculative or self.function, uniform, vector_bits())
                else:
                    text = loop_module(self.function, uniform, self._fixed_steps)
                module = NativeModule(text, self._options[0], self._options[1] and not self.is_simd)
                for name, callback in self._callbacks.items():
                    module.set_pointer(name, callback)
                self._variants[key] = module, module.function("run", self._words + vectors)
            return self._variants[key]

    def _run(self, uniform: frozenset[str], start: int, stop: int, steps: int, words: Sequence[int]) -> int:
        run = (self._variants.get((uniform, self.is_simd)) or self.native(uniform))[1]
        if not self.is_simd:
            return run(start, stop, steps, *words)
        # The scalar code is compiled only once a point needs it.
        if (status := run(start, stop, steps, *words, 0)) < 0:
            scalar = ctypes.cast(self.native(uniform, scalar=True)[1], ctypes.c_void_p).value  # type: ignore[arg-type]
            return run(~status, stop, steps, *words, scalar)
        return status

    def bind(self, points: Points, results: Sequence[Array], steps: int) -> Callable[[int, int], None]:
        """A function that runs the points from `start` to `stop`. The arrays must outlive it."""
        words, shared = [], set()
        for param in self.function.params:
            array = points.arrays[param.name]
            assert (
                array.dtype == param.type.dtype and array.flags.c_contiguous and array.ndim == 1 + param.rank
            )
            words.append(array.ctypes.data)
            if param.rank:
                words += [math.prod(array.shape[1:]) * (len(array) > 1), *array.shape[1:]]
            elif len(array) < points.count:
                shared.add(param.name)
        words += [array.ctypes.data for array in results]
        self.native(uniform := frozenset(shared))

        def run_range(start: int, stop: int) -> None:
            if start < stop and (status := self._run(uniform, start, stop, steps, words)):
                callbacks.raise_pending()
                raise stop_error(self._stops, status, points, self._fixed_steps or steps)

        return run_range

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        run = self.bind(points, results, steps)
        if not self._may_run_long:
            return in_threads(run, 0, points.count, threads) if points.count else None

        def in_slices(abandoned: threading.Event) -> None:
            # The arrays must outlive a point that is still running when its caller has gone.
            _alive = points, results
            start, size = 0, threads
            while start < points.count and not abandoned.is_set():
                began, size = time.perf_counter(), min(size, points.count - start)
                in_threads(run, start, start + size, threads)
                start += size
                size = max(threads, int(size * min(32, _SLICE / max(time.perf_counter() - began, 1e-9))))

        # A product calls back into Python, which answers an interrupt and needs the caller's thread.
        if self._callbacks or (self._fixed_steps or steps) <= _BRIEF_STEPS:
            return in_slices(threading.Event())
        return interruptibly(in_slices)

    def seconds(self, points: Points, results: Sequence[Array]) -> float:
        run, began = self.bind(points, results, MAX_STEPS), time.perf_counter()
        run(0, points.count)
        return time.perf_counter() - began

    def flat_call(self) -> Callable[[Sequence[Any], Any], Any] | None:
        """A short cut for the usual call, in which all arguments are plain vectors of one length.

        The function returns None for any other call, and for one that does not simply succeed.
        """
        params, results = self.function.params, self.function.results
        if not params or any(param.rank for param in params) or self._may_run_long:
            return None
        dtypes, first = [own.dtype for own in (*(param.type for param in params), *results)], len(params)

        def call(args: Sequence[Any], out: Any) -> Any:
            if len(args) != first or type(args[0]) is not np.ndarray or args[0].ndim != 1:
                return None
            shape, addresses = args[0].shape, list[int]()
            if out is None:
                out = tuple([np.empty(shape, dtype) for dtype in dtypes[first:]])
            arrays = (*args, *out) if type(out) is tuple else (*args, out)
            if len(arrays) != len(dtypes):
                return None
            for array, dtype in zip(arrays, dtypes):
                if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
                    return None
                try:  # This refuses an array that is empty, strided or read-only.
                    address = ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
                except (TypeError, ValueError):
                    return None
                for other in addresses if len(addresses) >= first else ():
                    if abs(address - other) < 8 * shape[0]:
                        return None
                addresses.append(address)
            if self._run(frozenset(), 0, shape[0], MAX_STEPS, addresses):
                return None
            return arrays[first:] if len(results) > 1 else arrays[-1]

        return call

    def to_host(self, array: Array) -> Array:
        return array
