"""What is too slow for the stand-in, or needs a real GPU: whole programs, large arrays and other libraries."""

import numpy as np
import pytest
from support import as_written, assert_same_bits, explore

import poseidon_lab as lab
from benchmarks.array_programs.catalog import PROGRAMS
from benchmarks.array_programs.running import fault, load
from benchmarks.array_programs.stencils import poisson_2d, poisson_inputs
from poseidon_lab.targets.cuda import staged

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_array_program_matches_numpy_in_one_thread_and_in_stages(name, monkeypatch):
    program = PROGRAMS[name]
    drop_in = load(program, "cuda")
    assert fault(program, drop_in, "small") is None
    monkeypatch.setattr(staged, "MIN_ELEMENTS", 16)
    assert fault(program, drop_in, "other") is None


@pytest.mark.filterwarnings("ignore:The calls give only:poseidon_lab.LabWarning")
def test_a_large_stencil_has_numpys_bits():
    arguments = poisson_inputs(np.random.default_rng(0), 1000, 1000, 10)
    study = explore(poisson_2d, lab.call(*arguments), target="cuda")
    expected = poisson_2d(*arguments)
    baseline = study.baseline.drop_in()
    pick = study.pick(tau=1e-6).drop_in()
    assert_same_bits(baseline(*arguments), expected)
    np.testing.assert_allclose(pick(*arguments), expected, rtol=1e-5)
    assert baseline.fallbacks == pick.fallbacks == 0


def doubling():
    return as_written(lambda x: x + x, {"x": (1, 2)}).baseline.jit("cuda")


def test_a_pytorch_tensor_is_waited_for_and_written_in_place():
    torch = pytest.importorskip("torch")
    double = doubling()
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(2**24, dtype=torch.float64, device="cuda")
        out = torch.empty_like(x)
        # The first call compiles, which would give PyTorch's stream the time to end.
        double(x, out=out)
        for _ in range(1000):
            x += 1
        assert double(x, out=out) is out
        assert (out == 2000).all()
    with pytest.raises(lab.LabError, match="requires a gradient"):
        double(x.requires_grad_())


def test_a_jax_array_stays_on_the_device(monkeypatch):
    # JAX would otherwise take three quarters of the card's memory.
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX's CUDA plugin")
    assert doubling()(jax.numpy.arange(4.0)).get().tolist() == [0, 2, 4, 6]
