from fractions import Fraction

import numpy as np
import pytest

import poseidon_lab as lab

A, B, C, D = 0.1, 0.3, 0.7, 3 / 70
EXACT_LEFT = Fraction(A) * Fraction(B)
EXACT_RIGHT = Fraction(C) * Fraction(D)
ROUNDED_LEFT = Fraction(A * B)
ROUNDED_RIGHT = Fraction(C * D)


@pytest.mark.parametrize(
    ("kernel", "fuse", "wanted"),
    [
        (lambda a, b, c, d: a * b - c * d, None, ROUNDED_LEFT - ROUNDED_RIGHT),
        (lambda a, b, c, d: a * b - c * d, "left", EXACT_LEFT - ROUNDED_RIGHT),
        (lambda a, b, c, d: a * b - c * d, "right", ROUNDED_LEFT - EXACT_RIGHT),
        (lambda a, b, c, d: -(a * b) + c * d, "left", ROUNDED_RIGHT - EXACT_LEFT),
        (lambda a, b, c, d: lab.strict(a * b) - c * d, "left", ROUNDED_LEFT - EXACT_RIGHT),
        (lambda a, b, c, d: lab.strict(a * b - c * d), "left", ROUNDED_LEFT - ROUNDED_RIGHT),
    ],
)
def test_fusing_leaves_out_the_rounding_of_one_free_product(kernel, fuse, wanted):
    assert lab.disassemble(kernel).jit(fuse=fuse)(A, B, C, D) == float(wanted)


def test_the_operations_are_those_that_were_written():
    source = "import math\nimport poseidon_lab as lab\ndef f(x, y):\n    return lab.strict(x * y) + math.exp(2.0) * y"
    operations = lab.disassemble(source, {"x": np.float32(1), "y": np.float32(1)}).operations
    assert operations["op"].tolist() == ["mul", "exp", "mul", "add"]
    assert operations["format"][0] == "binary32"
    assert set(operations["line"]) == {4}
    assert operations["strict"].tolist() == [True, False, False, False]
    assert operations["depends_on"].tolist() == [("x", "y"), (), ("y",), ("x", "y")]
    assert lab.disassemble(source).operations["constant_operands"][2] == (True, False)


def test_a_kernel_without_operations_has_an_empty_table():
    operations = lab.disassemble("def f(x): return x").operations
    assert operations[operations["strict"]].columns.tolist() == operations.columns.tolist()


def test_written_arrays_are_results_and_a_precondition_stands_in_for_inputs():
    code = lab.disassemble("def f(x, y):\n    y[0, 0] = x\n    return 2 * x")
    assert code.result_ranks == (0, 2)
    assert code.arguments["written"].tolist() == [False, True]
    assert not lab.disassemble("(FPCore (x) :pre (< 0 x 1) (* x x))").arguments["required"].any()


@pytest.mark.parametrize("example", [[1.0], {"y": 1.0}, {"x": [[1.0], []]}])
def test_a_bad_example_is_refused(example):
    with pytest.raises(lab.LabError):
        lab.disassemble("def f(x): return 2 * x", example)


def test_an_unknown_side_is_refused():
    with pytest.raises(lab.LabError, match="fuse="):
        lab.disassemble("def f(x): return 2 * x").jit(fuse=True)
