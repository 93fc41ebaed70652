import ctypes
import math

import numpy as np
import pytest
from support import assert_same_bits, c_library, compiled, python_function, three_results

import poseidon_lab as lab
from poseidon_lab.emit import PRINTERS, source


def smooth(samples, weight, result):
    for i in range(1, len(samples)):
        result[i] = result[i - 1] * (1 - weight) + math.exp(samples[i]) ** weight
    return result[-1], weight


def test_source_keeps_the_users_names_and_control_flow():
    for language in ("python", "c", "cuda"):
        text = source(lab.kernel(three_results).body, language, "test")
        assert all(
            word in text for word in ("three_results", "total", "product", "moment", "for", "if", "else")
        )
        assert "goto" not in text


def test_arrays_and_several_results(tmp_path):
    function, samples = lab.kernel(smooth).body, np.linspace(-1, 1, 5)
    *expected, filled = compiled(smooth, result=(5,))(samples, 0.3)
    buffer = np.zeros(5)
    assert_same_bits(
        python_function(source(function, "python", "test"), "smooth")(samples, 0.3, buffer), expected
    )
    assert_same_bits(buffer, filled)
    buffer, results, length = np.zeros(5), np.zeros(2), ctypes.c_longlong(5)
    c_library(source(function, "c", "test"), tmp_path).smooth(
        samples.ctypes,
        length,
        ctypes.c_double(0.3),
        buffer.ctypes,
        length,
        results.ctypes,
        results[1:].ctypes,
    )
    assert_same_bits([*results, *buffer], [*expected, *filled])
    with pytest.raises(lab.LabError, match="FPCore"):
        source(function, "fpcore", "test")


def test_a_users_text_stays_text(tmp_path):
    function = lab.kernel(
        '(FPCore (int a-b* lambda) :name "*/ x\\"; exit(1)\n" (* int (+ a-b* lambda)))'
    ).body
    texts = {language: source(function, language, "test") for language in PRINTERS}
    assert not any("exit(1)" in text for language, text in texts.items() if language != "fpcore")
    assert python_function(texts["python"], "x_exit_1")(2, 3, 4) == compiled(texts["fpcore"])(2, 3, 4) == 14
    assert (
        ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("x_exit_1", c_library(texts["c"], tmp_path)))(2, 3, 4) == 14
    )
