"""Unsigned 64-bit arithmetic, held to gcc in every form in which a kernel runs."""

import ctypes
import itertools
import subprocess

import numpy as np
import pytest
from support import assert_same_bits, c_library, loaded, python_function

import poseidon_lab as lab
from poseidon_lab import emit
from poseidon_lab.reference.exact import Reference
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points

# Each leaves its result in s.
BODIES = {
    "lcg": "for (int i = 0; i < (t & 7); i++) s = s * 6364136223846793005u + 1442695040888963407u;",
    "xorshift": "s ^= s >> 12; s ^= s << 25; s ^= s >> 27; s *= 0x2545F4914F6CDD1Du;",
    "splitmix": "s += 0x9e3779b97f4a7c15u; s = (s ^ s >> 30) * 0xbf58476d1ce4e5b9u; s ^= s >> 31;",
    "pcg": "uint32_t x = (s >> 18 ^ s) >> 27, r = s >> 59; s = x >> r | x << (-r & 31);",
    "sums": "s = (s + 1 < t) + 2 * (s - t > 5) + 4 * (s + t < s) + (s > t ? s - 1 : -t) / 8;",
    "division": "s = t ? s / t ^ s % t * 3 : s / 10 + s % 1000003;",
    "huge divisor": "s = s / 0xF000000000000001u + s % 0x8000000000000005u;",
    "signed division": "s = (int64_t)s / 7 + (t + 1 > 1 ? (uint64_t)((int64_t)s % (int64_t)t) : 0);",
    "shifts": "s = s >> (t & 63) ^ s << (t & 63) ^ (uint64_t)((int64_t)s >> (t & 63)) * 3;",
    "narrow shift": "s = (int32_t)((uint32_t)s >> (t & 31)) + (uint64_t)(uint16_t)t;",
    "rotations": "s = (s << 17 | s >> 47) + (s << (t & 63) | s >> (-t & 63)) * 5 + (s << 3 | t >> 61);",
    "bytes": "s = __builtin_bswap64(s) + __builtin_bswap32(t) + (s ? __builtin_clzll(s) : 0);",
    "to double": "s = (double)s * 0.75;",
    "to float": "s = (float)(s | 0x8000000000u) * 0.5f;",
}
VALUES = [
    0,
    1,
    31,
    63,
    2**32 - 1,
    2**63 - 1,
    2**63,
    2**63 + 1025,
    2**64 - 1,
    0x9E3779B97F4A7C15,
    88172645463325252,
]
S, T = np.array(list(itertools.product(VALUES, VALUES)), np.uint64).T.copy().view(np.int64)


def results(library, name="kernel"):
    function = getattr(library, name)
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_int64] * 2
    return [function(s, t) for s, t in zip(S.tolist(), T.tolist())]


def source(body):
    # The remainder by a prime depends on every bit, and a double holds it exactly.
    return f"#include <stdint.h>\ndouble kernel(uint64_t s, uint64_t t) {{ {body} return s % 4503599627370449u; }}"


@pytest.mark.parametrize("name", BODIES)
def test_unsigned_arithmetic_wraps_as_in_c(tmp_path, name):
    text = source(BODIES[name])
    expected = results(c_library(text, tmp_path))
    body = loaded(tmp_path, text).body
    for vectorize in (False, True):
        program = CpuProgram(body, optimize=vectorize, vectorize=vectorize)
        assert program.is_simd == vectorize
        assert_same_bits(CompiledKernel(program, {})(S, T), expected)
    printed = python_function(emit.source(body, "python", "test"), "kernel")
    assert_same_bits(list(map(printed, S.tolist(), T.tolist())), expected)
    if not name.startswith("to "):
        assert_same_bits(Reference(body).certify(Points(len(S), {"s": S, "t": T})).values[:, 0], expected)
    assert_same_bits(results_without_overflow(emit.source(body, "c", "test"), tmp_path), expected)


def results_without_overflow(text, folder):
    """Runs the C in a process of its own, which stops at a signed overflow."""
    calls = "".join(
        f'printf("%a\\n", kernel({s % 2**64}u, {t % 2**64}u));' for s, t in zip(S.tolist(), T.tolist())
    )
    (folder / "main.c").write_text(f"#include <stdio.h>\n{text}\nint main(void) {{ {calls} }}")
    subprocess.run(
        ["gcc", "-ftrapv", "-ffp-contract=off", "main.c", "-o", "main", "-lm"], cwd=folder, check=True
    )
    output = subprocess.run([folder / "main"], check=True, capture_output=True, text=True).stdout
    return list(map(float.fromhex, output.split()))


def test_the_exact_value_of_a_huge_unsigned_integer_is_that_integer(tmp_path):
    text = "double kernel(unsigned long long s) { return (double)s - 0x1p63; }"
    exact = Reference(loaded(tmp_path, text).body).certify(Points(len(S), {"s": S}))
    assert_same_bits(exact.values[:, 0], [float(s % 2**64 - 2**63) for s in S.tolist()])


def test_cuda_wraps_in_unsigned_arithmetic_and_fpcore_refuses(tmp_path):
    text = "double kernel(unsigned long long s) { return s * 6364136223846793005u + 1; }"
    body = loaded(tmp_path, text).body
    assert "(unsigned long long)a * (unsigned long long)b" in emit.source(body, "cuda", "test")
    with pytest.raises(lab.LabError, match="wrap"):
        emit.source(body, "fpcore", "test")
