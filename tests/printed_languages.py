"""Runs printed source in each of its languages, and compares it with the JIT.

Each runner takes the text, the function and one point's arguments, and returns the results and then the buffers.
"""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from stand_in_gpu.kernels import compiled_threads
from support import assert_same_bits, python_function

import poseidon_lab as lab
from poseidon_lab.emit import PRINTERS, source
from poseidon_lab.ir import naming
from poseidon_lab.ir.types import I64
from poseidon_lab.targets.cpu.jit import NativeModule
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, execute

SAME_BITS = ["-ffp-contract=off", "-fno-builtin-pow"]
NO_WARNING = ["-Wall", "-Wextra", "-pedantic", "-Werror"]


def c_type(type_):
    return np.ctypeslib.as_ctypes_type(type_.dtype)


def c_arguments(function, arguments):
    """Return the arguments as printed C and LLVM take them, with its extents after each array."""
    passed = []
    for param, argument in zip(function.params, arguments):
        if param.rank:
            passed += [argument.ctypes.data_as(ctypes.c_void_p), *map(ctypes.c_int64, argument.shape)]
        else:
            passed.append(c_type(param.type)(argument.item()))
    return passed


def buffers(function, arguments):
    return [argument for param, argument in zip(function.params, arguments) if param.written]


def in_python(text, function, folder):
    printed = python_function(text, naming.function_name(function.name))

    def run(arguments):
        results = printed(
            *(each if param.rank else each.item() for param, each in zip(function.params, arguments))
        )
        results = [results] if len(function.results) == 1 else list(results or ())
        return results + buffers(function, arguments)

    return run


def in_c(text, function, folder):
    """Compile it as C99, and see that it is also C++. Neither may give a warning."""
    path = folder / f"printed{len(list(folder.iterdir()))}.so"
    build = [
        "gcc",
        "-xc",
        "-std=c99",
        "-O1",
        *SAME_BITS,
        *NO_WARNING,
        "-shared",
        "-fPIC",
        "-o",
        path,
        "-",
        "-lm",
    ]
    # The macro keeps out the templates of <cmath>, which take longer to read than all the rest.
    check = [
        "g++",
        "-xc++",
        "-std=c++11",
        "-D_GLIBCXX_INCLUDE_NEXT_C_HEADERS",
        *NO_WARNING,
        "-fsyntax-only",
        "-",
    ]
    for command in (build, check):
        subprocess.run(command, input=text, text=True, check=True)
    printed = getattr(ctypes.CDLL(str(path)), naming.function_name(function.name))
    printed.restype = c_type(function.results[0]) if len(function.results) == 1 else None

    def run(arguments):
        if printed.restype:
            return [printed(*c_arguments(function, arguments)), *buffers(function, arguments)]
        results = [np.zeros(1, type_.dtype) for type_ in function.results]
        printed(*c_arguments(function, arguments), *(result.ctypes for result in results))
        return results + buffers(function, arguments)

    return run


def in_cuda(text, function, folder):
    """Launch the printed kernel on the stand-in for a GPU, with one point."""
    library = compiled_threads(text, f"{naming.function_name(function.name)}_points", folder)

    def run(arguments):
        results = [np.zeros(1, type_.dtype) for type_ in function.results]
        words = [1]
        for argument in arguments:
            words += [argument.ctypes.data, 0, *argument.shape]
        words = np.array([*words, *(result.ctypes.data for result in results)], np.int64)
        pointers = words.ctypes.data + words.itemsize * np.arange(len(words))
        library.run_grid(1, 1, 1, 2, 1, 1, pointers.ctypes)
        return results + buffers(function, arguments)

    return run


def in_llvm(text, function, folder):
    """Call it through a function that stores what it returns, since ctypes does not know LLVM's structs."""
    parameters = [f"{value.type} %a{i}" for i, value in enumerate(function.argument_values)]
    types = function.results
    returned = types[0] if len(types) == 1 else f"{{ {', '.join(types)} }}" if types else "void"
    call = f"call {returned} @{naming.function_name(function.name)}({', '.join(parameters)})"
    body = f"%r = {call}\nstore {returned} %r, ptr %out" if types else call
    driver = f"define void @lab_driver({', '.join([*parameters, 'ptr %out'])}) {{\n{body}\nret void\n}}"
    module = NativeModule(f"{text}\n{driver}", optimize=False)
    address = ctypes.cast(module.function("lab_driver", 0), ctypes.c_void_p).value

    def run(arguments):
        results = np.zeros(1, np.dtype([(f"r{i}", type_.dtype) for i, type_ in enumerate(types)], align=True))
        passed = [*c_arguments(function, arguments), results.ctypes.data_as(ctypes.c_void_p)]
        ctypes.CFUNCTYPE(None, *map(type, passed))(address)(*passed)
        return [*results[0], *buffers(function, arguments)]

    run.module = module
    return run


def in_fpcore(text, function, folder):
    """Read it back, and compile that."""
    program = CpuProgram(lab.kernel(text).body, optimize=False)
    return lambda arguments: in_jit(program, arguments)


def in_jit(program, arguments):
    params = program.function.params
    arrays = {
        param.name: np.array([each], param.type.dtype) for param, each in zip(params, arguments, strict=True)
    }
    return execute(program, Points(1, arrays))


RUNNERS = {"python": in_python, "c": in_c, "cuda": in_cuda, "fpcore": in_fpcore, "llvm": in_llvm}
assert RUNNERS.keys() == PRINTERS.keys()


def assert_all_languages_agree(function, calls, folder, print_in=None):
    """`calls` has dicts of arguments. Those on which the JIT stops are left out. Return the languages that ran."""
    if not shutil.which("gcc") or not shutil.which("g++"):
        pytest.skip("needs gcc and g++")
    jit = CpuProgram(function, optimize=False)

    def arguments_of(call):
        return [np.array(call[param.name], param.type.dtype) for param in function.params]

    cases = []
    for call in calls:
        try:
            cases.append((call, in_jit(jit, arguments_of(call))))
        except KernelStopped:
            continue
    ran = []
    for language, runner in RUNNERS.items() if cases else ():
        try:
            text = print_in(language) if print_in else source(function, language, "test")
        except lab.LabError:
            assert language == "fpcore"
            continue
        run = runner(text, function, folder)
        for call, expected in cases:
            for got, wanted in zip(run(arguments_of(call)), expected, strict=True):
                try:
                    assert_same_bits(np.ravel(got), np.ravel(wanted))
                except AssertionError as difference:
                    raise AssertionError(f"at {call}:\n{text}") from difference
        ran.append(language)
    return ran


def assert_a_choice_agrees(choice, calls, folder):
    function = choice._state.versions.function(choice._picks)
    return assert_all_languages_agree(function, calls, folder, choice.source)


def scoring_calls(study, count):
    """Return some of the study's points, and the same with floats far outside its ranges, where guards fail."""
    points = study._state.runs.scoring.sample.points
    calls = [points.at(index) for index in range(min(count, points.count))]
    floats = {param.name for param in study._state.request.kernel.body.params if param.type is not I64}
    factors = [-40.0, 1e150, 1e-170, 1e305, np.nan]
    with np.errstate(all="ignore"):
        scaled = [
            call | {name: np.multiply(call[name], factor) for name in floats}
            for call, factor in zip(calls, factors)
        ]
    return calls + scaled
