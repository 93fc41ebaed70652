"""A stand-in for the JIT's `NativeModule` that translates the optimized module into C, and compiles that.

With it in the JIT's place, any kernel runs as translated code.
"""

import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from stand_in_avx512 import for_avx2

from poseidon_lab.emit.llvm import library
from poseidon_lab.packages.translation import translate
from poseidon_lab.targets.cpu import jit

GCC = ("gcc",)
ZIG = (sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline", "-g0")
STRICT = ("-Wall", "-Wextra", "-Werror", "-Wno-psabi")
PROCESSORS = {128: "x86-64", 256: "x86-64-v3", 512: "x86-64-v4"}
needs_avx2 = pytest.mark.skipif("+avx2" not in jit.host().features, reason="needs AVX2")


def optimized(text, vector_bits, vectorize=True):
    """Return the text of a module after LLVM's O3, with the shared functions that it calls."""
    llvm = jit.llvm_bindings()
    target = llvm.Target.from_default_triple()
    is_x86 = target.triple.startswith("x86_64")
    machine = target.create_target_machine(cpu=PROCESSORS[vector_bits] if is_x86 else "", opt=2)
    context = llvm.create_context()
    modules = []
    for each in [text, *map(library.shared_module, library.shared_names(text))]:
        module = llvm.parse_assembly(each, context)
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        jit.run_optimizer(module, machine, vectorize=vectorize and not modules)
        modules.append(module)
    for module in modules[1:]:
        modules[0].link_in(module)
    return str(modules[0])


def printed(text):
    """Return a module as LLVM prints it, without optimizing it."""
    module = jit.llvm_bindings().parse_assembly(text)
    module.verify()
    return str(module)


def runnable(source):
    """Return C source that this processor can run, even if it lacks AVX-512."""
    return for_avx2(source) if "avx512" in source and jit.vector_bits() < 512 else source


def with_addresses(text, vector_bits):
    """Return C source in which a variable holds the address of each function and global that a module exports."""
    names = re.findall(r"^define (?!internal|private)[^@]*@([\w.]+)\(", text, re.MULTILINE)
    names += re.findall(r"^@([\w.]+) = (?!internal|private|external)", text, re.MULTILINE)
    names = [name.replace(".", "_") for name in names]
    addresses = [f"void *const address_{name} = (void *)&t_{name};\n" for name in names]
    return translate(text, prefix="t_", vector_bits=vector_bits) + "".join(addresses)


def shared_library(source, compiler=GCC, flags=("-O2",)):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.c")
        path.write_text(source)
        output = path.with_suffix(".so")
        command = [*compiler, *flags, *STRICT, "-shared", "-fPIC", path, "-o", output, "-lm"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:4000]
        return ctypes.CDLL(str(output))


class TranslatedModule:
    vector_bits = 256
    compiler = GCC
    flags = ("-O2",)

    def __init__(self, text, optimize=True, vectorize=True):
        self._library = self.compiled(optimized(text, self.vector_bits, vectorize))

    @classmethod
    def of(cls, library):
        module = object.__new__(cls)
        module._library = library
        return module

    @classmethod
    def compiled(cls, text):
        return shared_library(runnable(with_addresses(text, cls.vector_bits)), cls.compiler, cls.flags)

    def address(self, name):
        return ctypes.c_void_p.in_dll(self._library, f"address_{name.replace('.', '_')}").value

    def set_pointer(self, name, function):
        ctypes.c_void_p.from_address(self.address(name)).value = ctypes.cast(function, ctypes.c_void_p).value

    function = jit.NativeModule.function
