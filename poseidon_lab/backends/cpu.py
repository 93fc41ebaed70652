"""The CPU JIT, through llvmlite."""

import ctypes
import functools
import math
import platform
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from poseidon_lab.backends.llvm import UNEXPECTED, loop_module
from poseidon_lab.backends.points import MAX_STEPS, Points, Stops
from poseidon_lab.errors import LabError
from poseidon_lab.ir import cfg, libm
from poseidon_lab.ir.function import Const, Function
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import FORMATS, Array

# ctypes passes at most 1,024.
_MAX_NATIVE_ARGUMENTS = 1000
# Native code cannot be interrupted, so a kernel with loops comes back about this often, in seconds.
_SLICE = 0.05
_SHORT_LOOP = 64
_SPECULATED = 2**16


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # A call to a symbol that the JIT cannot find would crash the process.
    for row in OPERATORS.values():
        for type_ in FORMATS if not row.symbol else ():
            llvm.add_symbol(libm.symbol(row.name, type_), libm.address(row.name, type_))
    return llvm


@functools.cache
def host() -> tuple[str, str]:
    """LLVM's name for this CPU, and its features."""
    return _llvm().get_host_cpu_name(), _llvm().get_host_cpu_features().flatten()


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

    `fallback` reruns a block of points in which an `expect` failed. A range guard then costs
    vectorised code only its comparisons, and not the code that it guards against.
    """

    xp: Any = np

    def __init__(
        self,
        function: Function,
        optimize: bool = True,
        vectorize: bool = True,
        fallback: "CpuProgram | None" = None,
    ) -> None:
        self._fallback = fallback
        self.function, self.device = function, device_name()
        self._options = optimize, vectorize
        # Against a constant limit, the counting of a loop with a constant trip count folds away.
        self._fixed_steps = MAX_STEPS if optimize else None
        self._stops = Stops(function)
        self._may_run_long = _may_run_long(function)
        self._words = 3 + len(function.results) + sum(2 + p.rank if p.rank else 1 for p in function.params)
        if self._words > _MAX_NATIVE_ARGUMENTS:
            raise LabError(f"A kernel may have {_MAX_NATIVE_ARGUMENTS} arguments and results. Use arrays.")
        self._variants: dict[frozenset[str], tuple[NativeModule, Callable[..., int]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return CpuProgram, (self.function, *self._options, self._fallback)

    def native(self, uniform: frozenset[str] = frozenset()) -> tuple[NativeModule, Callable[..., int]]:
        """The code for calls in which the `uniform` scalars are the same at every point."""
        if uniform not in self._variants:
            module = NativeModule(loop_module(self.function, uniform, self._fixed_steps), *self._options)
            self._variants[uniform] = module, module.function("run", self._words)
        return self._variants[uniform]

    def bind(self, points: Points, results: Sequence[Array], steps: int) -> Callable[[int, int], None]:
        """A function that runs the points from `start` to `stop`. The arrays must outlive it."""
        words, uniform = [], set()
        for param in self.function.params:
            array = points.arrays[param.name]
            assert (
                array.dtype == param.type.dtype and array.flags.c_contiguous and array.ndim == 1 + param.rank
            )
            words.append(array.ctypes.data)
            if param.rank:
                words += [math.prod(array.shape[1:]) * (len(array) > 1), *array.shape[1:]]
            elif len(array) < points.count:
                uniform.add(param.name)
        words += [array.ctypes.data for array in results]
        _, run = self.native(frozenset(uniform))

        def run_range(start: int, stop: int) -> None:
            size = _SPECULATED if self._fallback else max(1, stop - start)
            for first in range(start, stop, size):
                status = run(first, min(first + size, stop), steps, *words)
                if status == UNEXPECTED and self._fallback:
                    self._fallback.bind(points, results, steps)(first, min(first + size, stop))
                elif status:
                    raise self._stops.error(status, points, self._fixed_steps or steps)

        return run_range

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        run = self.bind(points, results, steps)
        start, size = 0, threads if self._may_run_long else points.count
        if threads == 1 and size == points.count:
            return run(0, size)
        with ThreadPoolExecutor(threads) as pool:
            while start < points.count:
                began, size = time.perf_counter(), min(size, points.count - start)
                shares = list(pairwise(start + size * i // threads for i in range(threads + 1)))
                others = [pool.submit(run, *share) for share in shares[1:]]
                run(*shares[0])
                for other in others:
                    other.result()
                start += size
                size = max(threads, int(size * min(32, _SLICE / max(time.perf_counter() - began, 1e-9))))

    def flat_call(self) -> Callable[[Sequence[Any], Any], Any] | None:
        """A short cut for the usual call: one result, and arguments that are plain vectors of one length.

        The function returns None for any other call, and for one that does not simply succeed.
        """
        params, results = self.function.params, self.function.results
        if len(results) != 1 or not params or any(param.rank for param in params) or self._may_run_long:
            return None
        dtypes = [*(param.type.dtype for param in params), results[0].dtype]

        def call(args: Sequence[Any], out: Any) -> Any:
            if len(args) != len(params) or type(args[0]) is not np.ndarray or args[0].ndim != 1:
                return None
            shape, addresses = args[0].shape, []
            out = np.empty(shape, dtypes[-1]) if out is None else out
            for array, dtype in zip((*args, out), dtypes):
                if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
                    return None
                try:  # This refuses an array that is empty, strided or read-only.
                    addresses.append(ctypes.addressof(ctypes.c_char.from_buffer(array)))  # type: ignore[arg-type]
                except (TypeError, ValueError):
                    return None
            if any(abs(address - addresses[-1]) < 8 * shape[0] for address in addresses[:-1]):
                return None
            return None if self.native()[1](0, shape[0], MAX_STEPS, *addresses) else out

        return call

    def to_host(self, array: Array) -> Array:
        return array
