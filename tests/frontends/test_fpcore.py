import math

import numpy as np
import pytest
from support import as_written, compiled

import poseidon_lab as lab


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("(let ([x y] [y x]) (- x y))", 1),
        ("(let* ([x y] [y x]) (- x y))", 0),
        ("(while (< i 3) ([i 0 (+ i 1)] [s 0 (+ s i)]) s)", 3),
        ("(while* (< i 3) ([i 0 (+ i 1)] [s 0 (+ s i)]) s)", 6),
        ("(if (and (< 1 x y) (not (== x 7))) 1/4 0x1.8p1)", 0.25),
        ("(array (+ x y) (* x y))", (5, 6)),
        ("(! :precision binary32 (/ x y))", float(np.float32(2) / np.float32(3))),
        ("(* PI (digits 1 -1 2))", np.pi / 2),
    ],
)
def test_each_form(body, expected):
    assert compiled(f'(FPCore (x y) :name "a (b)" {body}) ; comment')(2, 3) == expected


def test_a_file_may_hold_several_cores_that_call_each_other(tmp_path):
    path = tmp_path / "cores.fpcore"
    path.write_text('(FPCore square (x) (* x x))\n(FPCore (x) :name "plus one" (+ (square x) 1))')
    assert compiled(lab.load(path, name="plus one"))(3) == 10
    with pytest.raises(lab.LabError, match="2 kernels.*'square', 'plus one'"):
        lab.load(path)


def test_points_meet_the_precondition():
    study = as_written("(FPCore (x y) :pre (and (< 1 x 2) (< 0 y x)) (/ y x))")
    frame = study.baseline.compare().to_frame()
    assert ((frame.x > 1) & (frame.x < 2) & (frame.y > 0) & (frame.y < frame.x)).all()


@pytest.mark.parametrize(
    ("condition", "bounds", "needs_test"),
    [
        ("(<= 1 x 2)", (1, 2), False),
        ("(< 1 x 2)", (math.nextafter(1, 2), math.nextafter(2, 1)), False),
        ("(and (>= 3 (fabs x)) (<= x 2))", (-3, 2), False),
        # The float 0.1 is above the real number.
        ("(<= x 0.1)", (-math.inf, math.nextafter(0.1, 0)), False),
        ("(and (>= x 0) (< (* x x) 2))", (0, math.inf), True),
        ("(or (< x 0) (> x 1))", (-math.inf, math.inf), True),
    ],
)
def test_a_precondition_is_split_into_a_box_and_a_test(condition, bounds, needs_test):
    precondition = lab.kernel(f"(FPCore (x) :pre {condition} x)").precondition
    assert precondition.bounds == {"x": bounds}
    assert (precondition.test is not None) == needs_test


def test_a_loop_variable_is_as_wide_as_its_updates():
    loop = "(while (< i 3) ([i 0 (+ i 1)] [s 0 (! :precision binary64 (+ s 0.1))]) s)"
    assert compiled(f"(FPCore (x) :precision binary32 {loop})")(0) == 0.1 + 0.1 + 0.1


def test_a_number_means_the_real_number_where_pythons_means_its_float():
    exact = [
        as_written(source, {"x": 0.1}).baseline.compare().to_frame().exact[0]
        for source in ("(FPCore (x) (- x 0.1))", lambda x: x - 0.1)
    ]
    assert exact == [5.551115123125783e-18, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(FPCore (x)\n (+ x 1)", "line 1.*never closed"),
        ("(FPCore (x)\n (+ x z))", "line 2.*z is not"),
        ("(FPCore (x) (frob x))", "operator frob"),
        ("(FPCore (x) (sqrt x x))", "takes 1"),
        ("(FPCore (x) (if x 1 2))", "truth value"),
        ("(FPCore (x) :precision binary80 x)", "binary80"),
        ("(FPCore (x) 1e99999999)", "limit"),
        ("(FPCore (x) " + "(- " * 5000 + "x" + ")" * 5001, "nested deeper"),
    ],
    ids=lambda text: text[:30],
)
def test_broken_cores_are_refused_by_cause(text, message):
    with pytest.raises(lab.LabError, match=message):
        lab.kernel(text)
