"""Runs CUDA text on the processor, through g++."""

import ctypes
import functools
import hashlib
import itertools
import re
import subprocess
from pathlib import Path

import numpy as np

from poseidon_lab.emit.cuda import ENTRY
from stand_in_gpu.arrays import DeviceArray

HERE = Path(__file__).parent
# A block may ask for this many bytes of shared memory.
SHARED_LIMIT = 99 * 1024
# shim.cpp calls every kernel with this many words.
_SHIM_WORDS = 9
# This matches an asm statement, with its instruction and its list of operands.
_ASM = re.compile(r'asm(?: volatile)?\("([^"]*);"([^;]*)\);')
# This matches one operand, such as "=f"(r), with the mark of an output and the expression.
_OPERAND = re.compile(r'"([+=]?)\w"\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)')
_SCALARS = {"long long": np.int64, "double": np.float64, "float": np.float32}


@functools.cache
def runner(source, name, folder):
    """Compile a kernel, and return a function that runs it on a grid, a block, arguments and shared bytes."""
    text = _ASM.sub(_as_call, source)
    types = _parameter_types(source, name)
    if name == ENTRY:
        return _independent_threads(text, types, folder)
    return _cooperating_threads(text, name, types, folder)


def _parameter_types(source, name):
    declared = re.search(rf"\b{name}\((.*?)\) {{", source, re.S)[1].split(",")
    return [re.sub(r"(__restrict__ )?\w+$", "", parameter.strip()).strip() for parameter in declared]


def compiled_threads(source, name, folder):
    """Compile a kernel whose threads are independent. The library's `run_grid` takes a pointer to each argument."""
    types = _parameter_types(source, name)
    arguments = ", ".join(f"*({type_} *)args[{index}]" for index, type_ in enumerate(types))
    call = f"void run_thread(void **args) {{ {name}({arguments}); }}"
    return _build(f'#include "threads.h"\n{_ASM.sub(_as_call, source)}\n{call}', folder)


def _independent_threads(text, types, folder):
    """Return the runner for one of the JIT's kernels, whose threads threads.h runs one after another."""
    library = compiled_threads(text, ENTRY, folder)
    bound = re.search(r"__launch_bounds__\((\d+)\)", text)

    def run(grid, block, args, shared_bytes):
        assert not bound or np.prod(block) <= int(bound[1])
        words = [_word(type_, arg) for type_, arg in zip(types, args, strict=True)]
        pointers = np.array([word.ctypes.data for word in words])
        library.run_grid(*grid, *block, pointers.ctypes)

    return run


def _cooperating_threads(text, name, types, folder):
    """Return the runner for a kernel that needs warps, barriers and tensor cores, which shim.cpp simulates."""
    runtime = _build((HERE / "shim.cpp").read_text(), folder, "-O2", mode=ctypes.RTLD_GLOBAL)
    runtime.launch.restype = ctypes.c_char_p
    entry = getattr(_build('#include "shim.h"\n' + text.replace("extern __shared__", "extern"), folder), name)

    def run(grid, block, args, shared_bytes):
        assert grid[1:] == block[1:] == (1, 1)
        words, sizes = np.zeros((2, _SHIM_WORDS), np.int64)
        for index, (type_, arg) in enumerate(zip(types, args, strict=True)):
            (words[index],) = _word(type_, arg)
            sizes[index] = arg.nbytes if isinstance(arg, DeviceArray) else 0
        fault = runtime.launch(entry, grid[0], block[0], shared_bytes, words.ctypes, sizes.ctypes)
        assert not fault, fault

    return run


def _word(type_, arg):
    """Return an argument as an array of one number. CuPy passes its bytes as they are, so the types must agree."""
    if "*" not in type_:
        assert type(arg) is _SCALARS[type_], f"a {type(arg)} was passed for a {type_}"
        return np.array([arg])
    if type(arg) is np.uint64 and arg == 0:
        return np.array([0])
    assert type(arg) is DeviceArray, "host memory was passed to a kernel"
    return np.array([arg.data.ptr])


def _as_call(statement):
    """Rewrite an asm statement as a call to the header's function for that instruction."""
    instruction, _, template = statement[1].partition(" ")
    operands = _OPERAND.findall(statement[2])
    # An instruction names its outputs first, and those are passed by address. One may come again as an input.
    output_count = sum(1 for mark, _ in operands if mark)
    positions = itertools.count()

    def argument(placeholder):
        _, expression = operands[int(placeholder[1])]
        return f"&({expression})" if next(positions) < output_count else f"({expression})"

    without_brackets = re.sub(r"[\[\]]", "", template)
    arguments = re.sub(r"%(\d+)", argument, without_brackets)
    return f"{instruction.replace('.', '_')}({arguments});"


@functools.cache
def _build(text, folder, *options, mode=ctypes.RTLD_LOCAL):
    """Compile C++ into a shared library in `folder`, and load it."""
    path = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.so"
    command = ["g++", "-xc++", "-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-pipe", f"-I{HERE}"]
    # Without this macro, math.h brings in templates that take longer to read than a kernel does.
    command += ["-D_GLIBCXX_INCLUDE_NEXT_C_HEADERS"]
    # What g++ only warns of, NVRTC may read in another way.
    command += ["-Werror", *options, "-o", path, "-"]
    subprocess.run(command, input=text, text=True, check=True)
    return ctypes.CDLL(path, mode)
