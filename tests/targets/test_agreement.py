"""Generated kernels compute the same bits in every back end and every printed language."""

import ctypes
import random

import numpy as np
import pytest
from support import assert_same_bits, c_library, compiled, python_function

import poseidon_lab as lab
from poseidon_lab.emit import source
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.jit import NativeModule
from poseidon_lab.targets.cpu.program import CpuProgram

LEAVES = ["0.1", "2.0", "3.5", "1e-3"]


def expression(rng, names, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(names)
    a, b = (expression(rng, names, depth - 1) for _ in range(2))
    shapes = [f"({a} {op} {rng.choice([b, b, *LEAVES])})" for op in "++--**/"]
    return rng.choice(
        [*shapes, f"np.sqrt(np.fabs({a}))", f"(-{a})", f"({a} if {condition(rng, names)} else {b})"]
    )


def condition(rng, names):
    test = f"{rng.choice(names)} {rng.choice(['<', '>=', '>'])} {rng.choice(names + LEAVES)}"
    return f"({test} {rng.choice(['and', 'or'])} {condition(rng, names)})" if rng.random() < 0.2 else test


def statements(rng, names, depth, in_loop):
    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.random() if depth else 0
        if kind < 0.45:
            lines.append(f"{rng.choice(names)} = {expression(rng, names, 2)}")
        elif kind < 0.55:
            lines.append("{0}, {1} = {1}, {0}".format(*rng.sample(names, 2)))
        elif kind < 0.65:
            leave = rng.choice([f"return {rng.choice(names)}", *["break", "continue"] * in_loop])
            lines += [f"if {condition(rng, names)}:", f"    {leave}"]
        else:
            loop = kind > 0.85
            heads = (
                [f"for i in range({rng.randint(1, 4)}):"]
                if loop
                else [f"if {condition(rng, names)}:", "else:"]
            )
            for head in heads[: rng.randint(1, 2)]:
                lines += [
                    head,
                    *(f"    {line}" for line in statements(rng, names, depth - 1, in_loop or loop)),
                ]
    return lines


def generated(seed):
    rng, names = random.Random(seed), ["x", "y", "z"]
    body = [*statements(rng, names, 3, False), f"return {expression(rng, names, 3)}"]
    return "import numpy as np\ndef kernel(x, y, z):\n" + "".join(f"    {line}\n" for line in body)


@pytest.mark.parametrize("seed", range(60))
def test_the_jit_and_all_printed_code_equal_numpy(seed, tmp_path):
    text, (name, real) = generated(seed), [("binary64", np.float64), ("binary32", np.float32)][seed % 4 == 3]
    function = lab.kernel(text, precision=name).body
    points = np.random.default_rng(seed).normal(0, 3, (3, 40)).astype(real)
    points[:, :6] = np.random.default_rng(seed).choice([0.0, -0.0, np.inf, np.nan, 1e-40, 1e30], (3, 6))
    with np.errstate(all="ignore"):
        expected = [python_function(text, "kernel")(*point) for point in points.T]
    for optimize in (True, False):
        assert_same_bits(CompiledKernel(CpuProgram(function, optimize), {})(*points), expected)
    assert_same_bits(compiled(source(function, "fpcore", "test"))(*points), expected)
    c_real = np.ctypeslib.as_ctypes_type(real)
    prototype = ctypes.CFUNCTYPE(*[c_real] * 4)
    module = NativeModule(source(function, "llvm", "test"), optimize=False)
    as_host_code = "#define __device__\n" + source(function, "cuda", "test").partition('extern "C"')[0]
    for printed in [
        python_function(source(function, "python", "test"), "kernel"),
        prototype(("kernel", c_library(source(function, "c", "test"), tmp_path))),
        prototype(("kernel", c_library(f"#include <math.h>\n{as_host_code}", tmp_path))),
        prototype(ctypes.cast(module.function("kernel", 0), ctypes.c_void_p).value),
    ]:
        assert_same_bits([printed(*point) for point in points.T], expected)
