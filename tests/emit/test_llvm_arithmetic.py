"""The instructions that take several steps in LLVM compute what Python does, in scalar and in SIMD code."""

import functools
import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.types import F32, F64, I64
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute

INTEGERS = st.integers(-(2**63), 2**63 - 1)
both_kinds_of_code = pytest.mark.parametrize("simd", [False, True])


@functools.cache
def program_for(op, type_, arity, simd):
    builder = Builder()
    operands = [builder.param(f"x{position}", type_).value for position in range(arity)]
    builder.ret(builder.emit(op, type_, *operands))
    program = CpuProgram(builder.finish(op, [type_]), optimize=simd)
    assert program.is_simd == simd
    return program


def apply(op, type_, *operands, simd):
    arrays = {f"x{position}": np.array(values, type_.dtype) for position, values in enumerate(operands)}
    (result,) = execute(program_for(op, type_, len(operands), simd), Points(len(operands[0]), arrays))
    return result.ravel().tolist()


@both_kinds_of_code
@settings(max_examples=50, deadline=None)
@given(dividend=INTEGERS, divisor=(INTEGERS | st.integers(-9, 9)).filter(bool))
@example(dividend=-(2**63), divisor=-1)
def test_integer_division_rounds_down_and_never_traps(dividend, divisor, simd):
    quotient, remainder = divmod(dividend, divisor)
    wrapped_quotient = (quotient + 2**63) % 2**64 - 2**63
    assert apply("idiv", I64, [dividend], [divisor], simd=simd) == [wrapped_quotient]
    assert apply("imod", I64, [dividend], [divisor], simd=simd) == [remainder]


@both_kinds_of_code
@pytest.mark.parametrize("type_", [F64, F32])
def test_every_normal_exponent_is_moved_exactly(type_, simd):
    exponents = list(range(type_.format.emin, type_.format.emax + 1))
    assert apply("pow2", type_, exponents, simd=simd) == [math.ldexp(1, e) for e in exponents]
    assert apply("logb", type_, [math.ldexp(1.75, e) for e in exponents], simd=simd) == exponents
