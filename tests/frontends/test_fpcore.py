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
