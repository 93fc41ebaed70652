import math

import numpy as np
import pytest
from sample_functions import body, ops, run
from support import assert_same_bits

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.edits import edit
from poseidon_lab.ir.instructions import Alloca, Cast, Operation, Phi
from poseidon_lab.ir.narrowing import keep_formats, stored_in
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.ir.values import Const

ARRAYS = np.random.default_rng(0).normal(size=(5, 6))


def in_binary32(source):
    function = body(source)
    operations = [instr.value for instr in function.instructions() if isinstance(instr, Operation)]
    return edit(function, [], dict.fromkeys(operations, F32))


def of_kind(function, kind):
    return [instr for instr in function.instructions() if isinstance(instr, kind)]


def test_a_sum_stays_narrow_round_its_loop():
    edited = in_binary32("def f(a):\n s = 0.0\n for i in range(len(a)):\n  s += a[i]\n return s")
    narrowed = keep_formats(edited)
    assert [phi.value.type for phi in of_kind(narrowed, Phi) if phi.value.type.is_float] == [F32]
    assert len(of_kind(narrowed, Cast)) == 2
    assert_same_bits(run(narrowed, a=ARRAYS), run(edited, a=ARRAYS))


def test_a_merge_that_would_lose_bits_stays_wide_for_those_who_need_it():
    edited = in_binary32("def f(x):\n y = x\n while y < 0:\n  y = y + 1.5\n return y")
    x = np.array([0.1, -0.1, -4.3])
    assert_same_bits(run(keep_formats(edited), x=x), run(edited, x=x))


def test_a_local_array_that_is_only_read_narrow_is_narrow():
    source = "def f(a):\n t = [0.0, 0.0]\n for i in range(len(a)):\n  t[i % 2] = t[i % 2] + a[i]\n return t[0] * t[1]"
    edited = in_binary32(source)
    narrowed = keep_formats(edited)
    assert [array.element_type for array in of_kind(narrowed, Alloca)] == [F32]
    assert_same_bits(run(narrowed, a=ARRAYS), run(edited, a=ARRAYS))


@pytest.mark.parametrize("op", ["lt", "le", "gt", "ge"])
@pytest.mark.parametrize("threshold", [0.1, 0.7, 0.5, 1e300])
def test_a_narrowed_comparison_decides_as_the_wide_one(op, threshold):
    builder = Builder()
    wide = builder.cast(builder.param("x", F32).value, F64)
    constant = Const(threshold, F64)
    on_left = builder.cast(builder.operation(op, wide, constant), F64)
    on_right = builder.cast(builder.operation(op, constant, wide), F64)
    builder.ret(builder.operation("fma", on_left, Const(2.0, F64), on_right))
    function = builder.finish("f", [F64])
    narrowed = keep_formats(function)
    assert ops(narrowed).count("cast") == 2

    near = np.float32(min(threshold, np.finfo(np.float32).max.item()))
    with np.errstate(over="ignore"):
        x = [near, np.nextafter(near, np.float32(0)), np.nextafter(near, np.float32(math.inf)), math.nan]
    assert_same_bits(run(narrowed, x=x), run(function, x=x))


def test_narrow_storage_still_computes_in_binary64():
    function = stored_in(body("def f(x, a):\n return x * a[0] + a[1]"), F32)
    x, a = ARRAYS[:, 0].astype(np.float32), ARRAYS.astype(np.float32)
    expected = (x.astype(float) * a[:, 0] + a[:, 1]).astype(np.float32)
    assert function.results == (F32,)
    assert_same_bits(run(function, x=x, a=a), expected)
