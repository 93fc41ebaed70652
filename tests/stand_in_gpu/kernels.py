"""Runs CUDA text on the processor, through g++."""

import ctypes
import functools
import hashlib
import re
import subprocess
from pathlib import Path

import numpy as np

from poseidon_lab.emit.cuda import ENTRY
from stand_in_gpu.arrays import DeviceArray

HERE = Path(__file__).parent
SHARED_LIMIT = 99 * 1024
_ASM = re.compile(r'asm(?: volatile)?\("([^"]*);"([^;]*)\);')
_OPERAND = re.compile(r'"([+=]?)\w"\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)')
_SCALARS = {"long long": np.int64, "double": np.float64, "float": np.float32}


@functools.cache
def runner(source, name, folder):
    """A function of the grid, the block, the arguments and the bytes of shared memory."""
    text = _ASM.sub(_as_call, source)
    declared = re.search(rf"\b{name}\((.*?)\) {{", source, re.S)[1].split(",")
    types = [re.sub(r"(__restrict__ )?\w+$", "", parameter.strip()).strip() for parameter in declared]
    if name == ENTRY:
        return _independent_threads(text, types, folder)
    return _cooperating_threads(text, name, types, folder)


def _independent_threads(text, types, folder):
    arguments = ", ".join(f"*({type_} *)args[{index}]" for index, type_ in enumerate(types))
    call = f"void run_thread(void **args) {{ {ENTRY}({arguments}); }}"
    library = _build(f'#include "threads.h"\n{text}\n{call}', folder)
    bound = re.search(r"__launch_bounds__\((\d+)\)", text)

    def run(grid, block, args, shared_bytes):
        assert not bound or np.prod(block) <= int(bound[1])
        words = [_word(type_, arg) for type_, arg in zip(types, args, strict=True)]
        pointers = np.array([word.ctypes.data for word in words])
        library.run_grid(*grid, *block, pointers.ctypes)

    return run


def _cooperating_threads(text, name, types, folder):
    """shim.cpp has warps, barriers and tensor cores."""
    runtime = _build((HERE / "shim.cpp").read_text(), folder, "-O2", mode=ctypes.RTLD_GLOBAL)
    runtime.launch.restype = ctypes.c_char_p
    entry = getattr(_build('#include "shim.h"\n' + text.replace("extern __shared__", "extern"), folder), name)

    def run(grid, block, args, shared_bytes):
        assert grid[1:] == block[1:] == (1, 1)
        words, sizes = np.zeros((2, 9), np.int64)
        for index, (type_, arg) in enumerate(zip(types, args, strict=True)):
            (words[index],) = _word(type_, arg)
            sizes[index] = arg.nbytes if isinstance(arg, DeviceArray) else 0
        fault = runtime.launch(entry, grid[0], block[0], shared_bytes, words.ctypes, sizes.ctypes)
        assert not fault, fault

    return run


def _word(type_, arg):
    """CuPy passes an argument's bytes as they are, so its type must be the parameter's."""
    if "*" not in type_:
        assert type(arg) is _SCALARS[type_], f"a {type(arg)} was passed for a {type_}"
        return np.array([arg])
    if type(arg) is np.uint64 and arg == 0:
        return np.array([0])
    assert type(arg) is DeviceArray, "host memory was passed to a kernel"
    return np.array([arg.data.ptr])


def _as_call(statement):
    """An asm statement as a call to the header's function for that instruction."""
    name, _, text = statement[1].partition(" ")
    operands = _OPERAND.findall(statement[2])
    outputs = iter(range(sum(bool(mode) for mode, _ in operands)))

    def operand(number):
        prefix = "" if next(outputs, None) is None else "&"
        return f"{prefix}({operands[int(number[1])][1]})"

    text = re.sub(r"%(\d+)", operand, re.sub(r"[\[\]]", "", text))
    return f"{name.replace('.', '_')}({text});"


@functools.cache
def _build(text, folder, *options, mode=ctypes.RTLD_LOCAL):
    path = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.so"
    command = ["g++", "-xc++", "-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-pipe", f"-I{HERE}"]
    # Without this macro, math.h brings in templates that take longer to read than a kernel does.
    command += ["-D_GLIBCXX_INCLUDE_NEXT_C_HEADERS"]
    # What g++ only warns of, NVRTC may read in another way.
    command += ["-Werror", *options, "-o", path, "-"]
    subprocess.run(command, input=text, text=True, check=True)
    return ctypes.CDLL(path, mode)
