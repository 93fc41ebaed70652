"""Matrix products over the reals, by a matrix library in place of the interpreter's loops."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from poseidon_lab.ir.routines import ExactArithmetic
from poseidon_lab.ir.values import Const, Operand
from poseidon_lab.products.recognition.gemm import Gemm, Matrix
from poseidon_lab.products.recognition.sums import Scale
from poseidon_lab.reference.arithmetic import UNDEFINED

# Work is counted in the interpreter's instructions, and limits the size of a sample. Moving an element into the
# library or out of it counts as several.
_WORK_PER_ELEMENT = 12
# Multiply-adds take little time here. They still count, since they do take time in the runs that are scored.
_MULTIPLY_ADDS_PER_WORK = 4


def exact_work(gemm: Gemm) -> int:
    """Return the work of `compute_exactly`, as a number of the interpreter's instructions."""
    m, n, k = gemm.shape
    elements = m * n + m * k + k * n
    return _WORK_PER_ELEMENT * elements + gemm.multiply_adds // _MULTIPLY_ADDS_PER_WORK


def compute_exactly(gemm: Gemm, inputs: Mapping[Operand, Any], arithmetic: ExactArithmetic) -> None:
    """Store alpha A B + beta C into C. Among the nest's `inputs`, each array is a flat list of numbers.

    If any element of A or B is undefined, so is every element of the result.
    """
    a = _rows(gemm.a, inputs)
    b = _rows(gemm.b, inputs)
    if any(value is UNDEFINED for value in itertools.chain(*a, *b)):
        result: Sequence[Any] = [UNDEFINED] * gemm.c.indices.size
    else:
        result = _scaled(arithmetic.matrix_product(a, b), gemm.alpha, inputs, arithmetic)
    if gemm.beta is not None:
        old = list(itertools.chain(*_rows(gemm.c, inputs)))
        result = list(map(arithmetic.functions["add"], result, _scaled(old, gemm.beta, inputs, arithmetic)))
    memory = inputs[gemm.c.pointer]
    for index, value in zip(gemm.c.indices.ravel().tolist(), result):
        memory[index] = value


def _rows(matrix: Matrix, inputs: Mapping[Operand, Any]) -> list[list[Any]]:
    """Return a matrix's elements as a list of rows."""
    memory = inputs[matrix.pointer]
    return [[memory[index] for index in row] for row in matrix.indices.tolist()]


def _scaled(
    values: Sequence[Any], scale: Scale, inputs: Mapping[Operand, Any], arithmetic: ExactArithmetic
) -> Sequence[Any]:
    """Multiply every value by each of the scale's factors, and by its sign."""
    multiply = arithmetic.functions["mul"]
    for factor in scale.factors:
        number = arithmetic.constant(factor.meaning) if isinstance(factor, Const) else inputs[factor]
        values = [multiply(value, number) for value in values]
    if scale.negative:
        return list(map(arithmetic.functions["neg"], values))
    return values
