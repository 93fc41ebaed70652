"""Functions that are written with JAX, against JAX itself. The lab does not depend on it, so these may be skipped."""

import functools

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.study.calls import baseline_drop_in

jax = pytest.importorskip("jax")
jnp = pytest.importorskip("jax.numpy")
special = pytest.importorskip("jax.scipy.special")
pytestmark = pytest.mark.slow

OFFSETS = jnp.array([0.5, -1.0, 2.0])


@jax.jit
def softened(x, scale=2.0):
    return jnp.log1p(jnp.exp(-jnp.abs(x) * scale)) + jax.lax.max(x, 0.0)


@jax.custom_jvp
def safe_root(x):
    return jnp.sqrt(jnp.where(x > 0, x, 0.0))


safe_root.defjvps(lambda tangent, result, x: tangent / (2 * result))


@functools.partial(jax.jit, static_argnames="steps")
def diffuse(u, steps=3):
    def step(_, u):
        return u.at[1:-1].add(0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])).at[0].set(1.0)

    return jax.lax.fori_loop(0, steps, step, u)


def layer(x):
    hidden = jax.nn.gelu(x @ OFFSETS) + jax.nn.relu(x).sum(axis=1) - jax.nn.gelu(x, False)[:, 0]
    return jax.nn.softmax(hidden), special.logsumexp(x, axis=0), jnp.linalg.norm(x)


def activations(x):
    functions = (jax.nn.leaky_relu, jax.nn.elu, jax.nn.softplus, jax.nn.log_sigmoid, jax.nn.silu, jax.lax.erf)
    return [function(x) for function in functions], jax.nn.log_softmax(x), jax.lax.clamp(-1.0, x, 1.0)


def rebinding(x):
    y = jnp.asarray(x)
    z = y
    z += 1
    return y * z


def mixed_dtypes(x):
    ramp = jnp.arange(x.shape[0]) / 2 + jnp.ones(1, dtype=jnp.float32)
    return jnp.sin(x) * ramp[:, None] * np.sqrt(2.0), jnp.argmax(x, axis=1), jnp.exp(1j * x)


def scattered(x):
    return jnp.zeros(4).at[jnp.array([0, 2, 2])].add(x[0])


def halved(x):
    total = jax.lax.while_loop(lambda t: t > 1, lambda t: t / 2, jnp.sum(jnp.square(x)))
    return jax.lax.cond(total > 0.7, jax.lax.rsqrt, jnp.cos, total)


def assert_same(got, expected):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected)):
        assert isinstance(ours, jax.Array)
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-6, strict=True)


FUNCTIONS = [softened, safe_root, diffuse, layer, activations, rebinding, mixed_dtypes, scattered, halved]


@pytest.mark.parametrize("as_array", [jnp.asarray, np.asarray], ids=["jax", "numpy"])
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_the_drop_in_gives_what_jax_gives(function, as_array):
    rng = np.random.default_rng(0)
    drop_in = baseline_drop_in(function, as_array(rng.normal(size=(20, 3))))
    x = as_array(rng.normal(size=(31, 3)))
    before = np.array(x)
    assert_same(drop_in(x), function(x))
    assert np.array_equal(x, before)
    assert drop_in.fallbacks == 0


def test_a_kernel_holds_only_for_the_width_that_jax_had():
    x = np.linspace(-1, 1, 5)
    with jax.enable_x64(True):
        drop_in = baseline_drop_in(softened, x)
        assert drop_in(x).dtype == np.float64
    with pytest.warns(UserWarning, match="jax_enable_x64"):
        assert drop_in(x).dtype == np.float32


def test_differentiating_a_drop_in_goes_to_the_original():
    drop_in = baseline_drop_in(safe_root, jnp.array(4.0))
    assert drop_in(jnp.array(9.0)) == 3
    with pytest.warns(UserWarning, match="original"):
        assert jax.grad(drop_in)(jnp.array(4.0)) == 0.25


def test_other_transformations_are_refused():
    with pytest.raises(lab.LabError, match="no definition of jax.*vmap"):
        baseline_drop_in(lambda x: jax.vmap(safe_root)(x), jnp.ones(3))
    with pytest.raises(lab.LabError, match="JAX has transformed"):
        baseline_drop_in(jax.grad(safe_root), jnp.array(1.0))


def test_a_function_that_also_returns_an_ndarray_is_refused():
    with pytest.raises(lab.LabError, match="separately"):
        lab.explore(lambda x: (jnp.sin(x), np.cos(x)), lab.call(np.ones(3)), progress=False)


def test_a_study_improves_a_function_in_binary32(tmp_path):
    x = jnp.geomspace(1e-7, 1e-2, 200)
    study = lab.explore(jax.jit(lambda x: jnp.exp(x) - 1), lab.call(x), progress=False)
    study.save(tmp_path / "jax.study")
    better = lab.read_study(tmp_path / "jax.study").most_accurate().drop_in()
    np.testing.assert_allclose(better(x), jnp.expm1(x), rtol=3e-7, strict=True)
    assert isinstance(better(x), jax.Array)
