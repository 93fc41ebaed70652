"""Compiles LLVM text for this machine's processor, through llvmlite."""

import ctypes
import functools
import platform
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from poseidon_lab.emit.llvm import library
from poseidon_lab.emit.llvm.heap import RELEASE
from poseidon_lab.forks import ProcessLock
from poseidon_lab.ir import libm
from poseidon_lab.ir.types import FORMATS

_linking = ProcessLock()


@functools.cache
def llvm_bindings() -> Any:
    """Return llvmlite's bindings, ready to compile for this machine."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # A call to a symbol that the JIT cannot find would crash the process.
    for op in libm.ROUTINES:
        for type_ in FORMATS:
            llvm.add_symbol(libm.symbol(op, type_), libm.address(op, type_))
    return llvm


class Processor(NamedTuple):
    """A CPU as LLVM describes it: a name such as "znver3", and a list such as "+avx2,-avx512f"."""

    name: str
    features: str


@functools.cache
def host() -> Processor:
    return Processor(llvm_bindings().get_host_cpu_name(), llvm_bindings().get_host_cpu_features().flatten())


def vector_bits() -> int:
    """Return the width of this CPU's vector registers. SSE and NEON both have 128 bits."""
    features = host().features.split(",")
    if "+avx512f" in features:
        return 512
    if "+avx" in features:
        return 256
    return 128


def device_name() -> str:
    return f"CPU ({platform.machine()}, {host().name})"


class NativeModule:
    """A module of LLVM text that has been compiled to native code. The code lives as long as this object.

    `vectorize` says whether the optimizer may run LLVM's own vectorizers.
    """

    def __init__(self, text: str, optimize: bool, vectorize: bool = True) -> None:
        llvm = llvm_bindings()
        for name in library.shared_names(text):
            with _linking:
                _shared_function(name)
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=host().name, features=host().features, opt=2 if optimize else 0, jit=True
        )
        # In a context of its own, a module's constants are freed with it.
        self._context = llvm.create_context()
        self.module = llvm.parse_assembly(text, self._context)
        self.module.triple = machine.triple
        self.module.data_layout = str(machine.target_data)
        self.module.verify()
        if optimize:
            run_optimizer(self.module, machine, vectorize=vectorize)
        self._engine = llvm.create_mcjit_compiler(self.module, machine)
        self._engine.finalize_object()
        self._keeps_buffers = bool(self.address(RELEASE))

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit LLVM may be gone, and so may this module's globals, which is why the test is a default argument.
        if is_exiting():
            return
        if getattr(self, "_keeps_buffers", False):
            self.function(RELEASE, 0)()
        # The engine owns the module, and both must go before their context. If __init__ failed, some are unset.
        for name in ("_engine", "module", "_context"):
            if hasattr(self, name):
                getattr(self, name).close()

    def set_pointer(self, name: str, function: Any) -> None:
        """Put the address of a ctypes function into one of the module's globals."""
        pointer = ctypes.c_void_p.from_address(self._engine.get_global_value_address(name))
        pointer.value = ctypes.cast(function, ctypes.c_void_p).value

    def address(self, name: str) -> int:
        """Return the address of one of the module's functions."""
        return self._engine.get_function_address(name)

    def function(self, name: str, words: int) -> Callable[..., int]:
        """Return a function of the module that takes `words` pointers or 64-bit integers, and returns an integer."""
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * words)
        return prototype(self.address(name))


@functools.cache
def _shared_function(name: str) -> NativeModule:
    """Compile a function that all modules share, and let them link to it. The cache keeps its code alive."""
    module = NativeModule(library.shared_module(name), optimize=True, vectorize=False)
    llvm_bindings().add_symbol(name, module.address(name))
    return module


def run_optimizer(module: Any, machine: Any, *, vectorize: bool) -> None:
    """Run LLVM's -O3 pipeline on the module."""
    llvm = llvm_bindings()
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = vectorize
    tuning.slp_vectorization = vectorize
    with llvm.create_pass_builder(machine, tuning) as passes, passes.getModulePassManager() as manager:
        manager.run(module, passes)
