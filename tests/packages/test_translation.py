"""Translated C gives the bits and the stops of the JIT's code."""

import numpy as np
import pytest
from support import assert_same_bits, compiled
from translated import TranslatedModule

from poseidon_lab.targets.cpu import program


@pytest.mark.parametrize("vector_bits", [128, 256])
def test_a_formula_has_the_bits_of_the_jit(vector_bits, monkeypatch):
    source = "def f(x):\n    return math.sqrt(x) * x + math.sin(x) / x"
    x = np.random.default_rng(0).normal(size=203)
    expected = compiled(source)(x)
    monkeypatch.setattr(TranslatedModule, "vector_bits", vector_bits)
    monkeypatch.setattr(program, "NativeModule", TranslatedModule)
    assert_same_bits(compiled(source)(x), expected)
