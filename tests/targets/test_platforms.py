"""What compiled code asks of the platform: symbols of its C library, and stack."""

import ctypes
import re
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import pytest
from support import compiled, python_function

import poseidon_lab as lab
from poseidon_lab.emit import source
from poseidon_lab.emit.llvm import arithmetic
from poseidon_lab.emit.llvm.point_loop import loop_module
from poseidon_lab.ir import libm
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, FORMATS

# The platform's name in Python, its triple, a baseline processor, and what it has besides libm's routines.
PLATFORMS = [
    ("win32", "x86_64-pc-windows-msvc-elf", "x86-64", {"__chkstk", "memset"}),
    ("darwin", "arm64-apple-darwin", "apple-m1", {"bzero", "memset"}),
    ("linux", "aarch64-unknown-linux-gnu", "generic", {"memset", "sincos", "sincosf"}),
]


def every_routine(type_):
    body = "(fabs a)"
    for op in sorted(libm.ROUTINES):
        operands = " ".join("abc"[: OPERATORS[op].arity])
        body = f"(+ {body} ({op} {operands}))"
    return lab.kernel(f"(FPCore (a b c) :precision {type_.format.name} {body})").body


def many_arrays(count):
    """Each takes 32 KiB. The result is `count * x` where n is below 7."""
    lines = ["def f(x, n: int):", "    total = 0.0"]
    for i in range(count):
        lines += [f"    t{i} = np.zeros(4096)", f"    t{i}[n] = x", f"    total += t{i}[n % 7]"]
    return "\n".join([*lines, "    return total"])


def called_symbols(text, triple, cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # In the small code model each call names its target.
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, codemodel="small")
    module = llvm.parse_assembly(text)
    module.triple = triple
    names = re.findall(r"^\s+(?:callq|bl)\s+([\w.]+)", machine.emit_assembly(module), re.MULTILINE)
    if "apple" in triple:
        names = [name.removeprefix("_") for name in names]
    return set(names) - {function.name for function in module.functions if not function.is_declaration}


@pytest.mark.parametrize(("platform", "triple", "cpu", "provided"), PLATFORMS)
def test_code_calls_only_what_the_platform_has(monkeypatch, platform, triple, cpu, provided):
    """A call to a symbol that the JIT cannot find would crash the process."""
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        intrinsics = runpy.run_path(arithmetic.__file__)["_LIBM_INTRINSICS"]
    monkeypatch.setattr(arithmetic, "_LIBM_INTRINSICS", intrinsics)
    called = set()
    for function in [*map(every_routine, FORMATS), lab.kernel(many_arrays(5)).body]:
        called |= called_symbols(loop_module(function, frozenset()), triple, cpu)
    registered = {libm.symbol(op, type_) for op in libm.ROUTINES for type_ in FORMATS}
    assert {"hypotf", "erf", "malloc"} <= called
    assert called <= registered | provided | {"malloc", "free"}


def test_local_arrays_may_exceed_a_small_stack():
    function = compiled(many_arrays(64))
    usual = threading.stack_size(2**20)
    try:
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(function, 0.5, 3).result() == 32
    finally:
        threading.stack_size(usual)
    with pytest.raises(lab.LabError, match="4096"):
        function(0.5, 4096)


def test_the_lab_and_printed_python_use_the_names_of_windows(monkeypatch):
    text = source(lab.kernel("(FPCore (a b) :precision binary32 (atan2 a b))").body, "python", "test")
    asked = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(ctypes, "CDLL", str)
        patch.setattr(ctypes, "CFUNCTYPE", lambda *types: asked.append)
        runpy.run_path(libm.__file__)["routine"]("hypot", F32)
        python_function(text, "libm")
    assert asked == [("_hypotf", "ucrtbase"), ("atan2f", "ucrtbase")]
