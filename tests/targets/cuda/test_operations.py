"""Single operations on a GPU, beside the CPU's results."""

import numpy as np
import pytest
from support import assert_same_bits

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.emulation import HALF_OPERATIONS
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import PRIMITIVES
from poseidon_lab.ir.types import F32, F64, HALVES
from poseidon_lab.targets.points import Points, execute
from poseidon_lab.targets.registry import CPU, CUDA

POINTS = 4096
# CUDA documents its least accurate functions, such as erfc and tgamma, at about 10 ULPs.
LIBRARY_ULPS = 16


def on_both(op, type_, operands):
    """Return the GPU's results of one operation in a format, and the CPU's. Arrays hold no 16-bit format."""
    builder = Builder()
    stored = F32 if type_ in HALVES else type_
    arrays = {name: column.astype(stored.dtype) for name, column in zip("abc", operands)}
    values = [builder.cast(builder.param(name, stored).value, type_) for name in arrays]
    builder.ret(builder.cast(builder.operation(op, *values), stored))
    function = builder.finish(op, [stored])
    return [execute(target.compile(function), Points(POINTS, arrays))[0] for target in (CUDA, CPU)]


@pytest.mark.gpu
@pytest.mark.parametrize("type_", [F64, F32], ids=str)
def test_every_operator_agrees_with_the_cpu(type_):
    rng = np.random.default_rng(0)
    for op, operator in OPERATORS.items():
        operands = rng.uniform(0.05, 0.95, (operator.arity, POINTS)) + (op == "acosh")
        got, expected = on_both(op, type_, operands)
        tolerance = LIBRARY_ULPS * np.finfo(type_.dtype).eps if operator.is_libm_call else 0
        np.testing.assert_allclose(got, expected, rtol=tolerance, err_msg=op)


@pytest.mark.slow
@pytest.mark.parametrize("type_", HALVES, ids=str)
def test_16_bit_instructions_have_the_bits_of_their_emulation(xp, type_):
    rng = np.random.default_rng(0)
    for op in sorted(HALF_OPERATIONS):
        shape = (OPERATORS[op].arity, POINTS)
        # These exponents reach past both ends of binary16's range.
        operands = rng.normal(size=shape) * 2.0 ** rng.integers(-26, 18, shape)
        assert_same_bits(*on_both(op, type_, operands))


@pytest.mark.slow
@pytest.mark.parametrize("op", [op for op, primitive in PRIMITIVES.items() if primitive.ptx])
def test_a_hardware_estimate_is_near_the_formula_that_imitates_it(xp, op):
    got, expected = on_both(op, F32, [np.linspace(0.5, 3, POINTS)])
    np.testing.assert_allclose(got, expected, rtol=2**-21, atol=2**-19)
