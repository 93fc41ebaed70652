"""Matrix products over the reals, by a matrix library in place of the interpreter's loops."""

from collections.abc import Sequence
from typing import Any

from poseidon_lab.ir.function import Const
from poseidon_lab.ir.routines import DECLINED, DONE, ExactArithmetic, ExactRun
from poseidon_lab.products.recognition.fit import Matrix
from poseidon_lab.products.recognition.nests import FEW_MULTIPLY_ADDS, Nest, Plan
from poseidon_lab.products.recognition.sums import Scale
from poseidon_lab.reference.arithmetic import UNDEFINED

# Work is counted in instructions. Multiply-adds take little time here, but they do in the runs that are scored.
_PER_ELEMENT, _MULTIPLY_ADDS_PER_UNIT = 12, 4


def run_product(nest: Nest, arithmetic: ExactArithmetic, arguments: Sequence[Any]) -> ExactRun:
    """As the instruction `product`. A pointer is a flat list."""
    plan = nest.plan(nest.integers(arguments))
    if not isinstance(plan, Plan) or plan.gemm.multiply_adds <= FEW_MULTIPLY_ADDS:
        return ExactRun(DECLINED, work=0)
    gemm, inputs, op = plan.gemm, dict(zip(nest.inputs, arguments)), arithmetic.functions

    def rows(matrix: Matrix) -> list[list[Any]]:
        memory = inputs[matrix.pointer]
        return [[memory[index] for index in row] for row in matrix.indices.tolist()]

    def scaled(values: Sequence[Any], scale: Scale) -> Sequence[Any]:
        for own in scale.factors:
            factor = arithmetic.constant(own.meaning) if isinstance(own, Const) else inputs[own]
            values = [op["mul"](value, factor) for value in values]
        return list(map(op["neg"], values)) if scale.negative else values

    a, b = rows(gemm.a), rows(gemm.b)
    if any(value is UNDEFINED for row in a + b for value in row):
        result: Sequence[Any] = [UNDEFINED] * (len(a) * len(b[0]))
    else:
        result = scaled(arithmetic.matrix_product(a, b), gemm.alpha)
    if gemm.beta is not None:
        result = list(map(op["add"], result, scaled([x for row in rows(gemm.c) for x in row], gemm.beta)))
    memory = inputs[gemm.c.pointer]
    for index, value in zip(gemm.c.indices.ravel().tolist(), result):
        memory[index] = value
    m, n, k = gemm.shape
    work = _PER_ELEMENT * (m * n + m * k + k * n) + gemm.multiply_adds // _MULTIPLY_ADDS_PER_UNIT
    return ExactRun(DONE, work)
