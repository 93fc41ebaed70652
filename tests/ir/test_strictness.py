import numpy as np
import pytest
from support import as_written, assert_same_bits, explore, loaded

import poseidon_lab as lab
from poseidon_lab.targets.cuda.runtime import compile_cuda

XS = np.random.default_rng(0).uniform(1, 1e4, 500)


def cubic(x):
    t = x / 10304
    t2 = t * t
    return lab.strict(t2 * t + t2)


def shared(x):
    t = x / 10304
    t2 = t * t
    return lab.strict(t2 * t + t2), (t2 + 1) * (t2 + 1) - 1 + x / 10304


def kahan(values):
    total = lost = 0.0
    for value in values:
        term = lab.strict(value * value / 3 - lost)
        added = lab.strict(total + term)
        lost = lab.strict((added - total) - term)
        total = added
    return total * 0.1 + total * 0.2, total


def every_choice(study):
    return [*study.frontier, *map(study.apply, study.candidates.index)]


def test_a_wholly_strict_kernel_has_no_candidate():
    study = explore(cubic, {"x": (1, 1e4)})
    assert study.candidates.empty
    assert_same_bits(study.most_accurate().jit()(XS), cubic(XS))


def test_a_shared_term_stays_strict_and_the_rest_is_free():
    results = [choice.jit()(XS) for choice in every_choice(explore(shared, {"x": (1, 1e4)}))]
    for strict, _ in results:
        assert_same_bits(strict, cubic(XS))
    assert any((free != shared(XS)[1]).any() for _, free in results)


def test_a_kahan_sum_survives_exploration():
    choices = every_choice(explore(kahan, {"values": lab.uniform(0, 1, shape=50)}))
    assert len(choices) > 3
    for choice in choices:
        assert_same_bits(choice.jit()(XS.reshape(10, 50))[1], [kahan(row)[1] for row in XS.reshape(10, 50)])


def test_cuda_keeps_each_rounding_whatever_the_options(monkeypatch):
    pytest.importorskip("cuda.bindings")
    monkeypatch.setattr("poseidon_lab.targets.cuda.runtime.EXACT_OPTIONS", ("--use_fast_math",))
    free = as_written(lambda x: x * x * x + x * x, {"x": (1, 2)}).baseline.source("cuda")
    assert "fma.rn" in compile_cuda(free, "sm_90")[1]
    assert "fma.rn" not in compile_cuda(as_written(cubic, {"x": (1, 2)}).baseline.source("cuda"), "sm_90")[1]


def test_constrained_intrinsics_are_strict(tmp_path):
    source = "double f(double x) { return (x + 1e16) - 1e16; }"
    assert explore(loaded(tmp_path, source), {"x": (0, 1)}).most_accurate().jit()(0.25) == 0.25
    kernel = loaded(tmp_path, source, flags="-ffp-model=strict")
    assert explore(kernel, {"x": (0, 1)}).most_accurate().jit()(0.25) == 0
