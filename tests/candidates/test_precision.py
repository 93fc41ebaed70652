import math

import numpy as np
from support import assert_same_bits, explore


def wave(x):
    h = x * -0.5
    q = x * h
    e = math.exp(q)
    f = x * 4
    c = math.cos(f)
    return e * c


def test_descriptions_and_ordinals_are_upstreams():
    study = explore(wave, {"x": (-2, 2)}, enable_rewrites=False)
    shares = [("All", p) for p in (0, 20, 40, 50, 70, 90)] + [("Funcs", 0), ("Funcs", 50)]
    assert study.candidates.name.tolist() == [f"{list_} FP64({p}%) + FP32({100 - p}%)" for list_, p in shares]
    assert [study.apply(row).apply_rewrites for row in range(8)] == [f"PT0_{i}" for i in range(8)]


def test_the_least_sensitive_operation_is_narrowed_first():
    def kernel(x):
        small = x * 1e-9
        return (x + 1) * x + small

    study, x = explore(kernel, {"x": (1, 2)}, enable_rewrites=False), np.linspace(1, 2, 99)
    assert_same_bits(study.apply("PT0_3").jit()(x), (x + 1) * x + x.astype(np.float32) * np.float32(1e-9))
    assert_same_bits(study.apply("PT0_0").jit()(x), kernel(x.astype(np.float32)))


def test_in_binary32_the_wide_tier_is_a_promotion():
    x = np.linspace(1, 2, 99, dtype=np.float32)
    study = explore(lambda x: (x + 1) * x, {"x": x}, enable_rewrites=False)
    assert study.candidates.name.tolist() == ["All FP64(50%) + FP32(50%)"]
