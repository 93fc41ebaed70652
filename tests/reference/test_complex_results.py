"""The errors of results that are the two parts of a complex number."""

from dataclasses import replace

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.ir import stored
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import ComplexResults
from poseidon_lab.ir.types import F64
from poseidon_lab.original.agreement import disagreement
from poseidon_lab.original.answers import Answers
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.targets.points import Points

POINT = Points(1, {"x": np.array([3.0]), "y": np.array([0.0]), "out": np.zeros((1, 1, 2))})


def real_then_complex():
    """Return a function whose results are x, x + iy, and an array of one complex number."""
    builder = Builder()
    x = builder.param("x", F64).value
    y = builder.param("y", F64).value
    builder.param("out", F64, rank=2, written=True)
    builder.ret(x, x, y)
    return replace(builder.finish("f", [F64] * 3), complex_results=ComplexResults((1,), ("out",)))


def test_a_complex_number_is_one_result_with_two_labels():
    metric = metric_for(real_then_complex(), POINT, weights=[2, 1, 1])
    assert metric.labels == ("result[0]", "result[1].real", "result[1].imag", "out[0].real", "out[0].imag")
    assert metric.weights.tolist() == [0.5, 0.125, 0.125, 0.125, 0.125]
    with pytest.raises(lab.LabError, match="needs 3 number"):
        metric_for(real_then_complex(), POINT, weights=[1, 1, 1, 1])


def test_the_relative_error_is_normwise_and_the_ulps_are_by_part():
    outputs = [np.array([[2.0]]), np.array([[3.0]]), np.array([[3e-9]]), np.array([[3.3, 4.4]])]
    errors = metric_for(real_then_complex(), POINT).errors(outputs, np.array([[4.0, 3.0, 0.0, 3.0, 4.0]]))
    assert errors["relative"][0] == pytest.approx([0.5, 1e-9, 1e-9, 0.1, 0.1])
    assert errors["ulps"][0, 1] == 0
    assert errors["bits"][0, 2] > 60


def test_a_part_may_differ_from_the_original_by_a_rounding_of_the_whole_number():
    results = np.array([[3.0, 3.0, 0.0, 0.0, 0.0]])

    def difference(function, imaginary_part):
        answers = Answers(np.array([0]), np.array([[3.0, 3.0, imaginary_part, 0.0, 0.0]]))
        return disagreement(function, POINT, results, answers, steps=100)

    function = real_then_complex()
    assert difference(function, 4e-16) is None
    assert "result[1].imag = 1e-10" in difference(function, 1e-10)
    assert difference(replace(function, complex_results=ComplexResults()), 4e-16)


def test_a_stored_function_keeps_its_complex_results():
    function = real_then_complex()
    assert stored.read_function(stored.write_function(function)).complex_results == function.complex_results
