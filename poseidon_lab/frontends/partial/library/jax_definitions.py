"""Those of JAX's functions that NumPy and SciPy do not have, in plain NumPy."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.special_functions import softmax as special
from poseidon_lab.frontends.partial.library.special_functions.gamma_functions import scipy_special
from poseidon_lab.frontends.partial.library.table import Unsupported, defines

# This is the cubic coefficient in the approximation of GELU by tanh, from the paper that `gelu` cites.
_GELU_CUBIC = 0.044715


class At:
    """This is `x.at`, and with a key it is `x.at[key]`. Each update is made on a copy."""

    def __init__(self, array: Any, key: Any = None) -> None:
        self._array = array
        self._key = key

    def __getitem__(self, key: Any) -> "At":
        return At(self._array, key)

    def get(self) -> Any:
        return self._array[self._key]

    def set(self, values: Any) -> Any:
        updated = np.array(self._array)
        updated[self._key] = values
        return updated

    def add(self, values: Any) -> Any:
        return self._combined(np.add, values)

    def subtract(self, values: Any) -> Any:
        return self._combined(np.subtract, values)

    def multiply(self, values: Any) -> Any:
        return self._combined(np.multiply, values)

    def min(self, values: Any) -> Any:
        return self._combined(np.minimum, values)

    def max(self, values: Any) -> Any:
        return self._combined(np.maximum, values)

    def _combined(self, ufunc: np.ufunc, values: Any) -> Any:
        indices = self._key if isinstance(self._key, tuple) else (self._key,)
        if not any(isinstance(index, np.ndarray) and index.dtype != bool for index in indices):
            return self.set(ufunc(self.get(), values))
        # An array may name one element several times, and each time counts.
        updated = np.array(self._array)
        ufunc.at(updated, self._key, values)
        return updated


@defines("jax.jit", "jax.checkpoint", "jax.lax.stop_gradient", "jax.block_until_ready")
def unchanged(value: Any, /, **options: Any) -> Any:
    return value


@defines("jax.lax.rsqrt")
def rsqrt(x: Any) -> Any:
    return 1 / np.sqrt(x)


@defines("jax.lax.clamp")
def clamp(min: Any, x: Any, max: Any) -> Any:
    return np.minimum(np.maximum(x, min), max)


@defines("jax.lax.div")
def div(x: Any, y: Any) -> Any:
    if np.result_type(x, y).kind not in "fc":
        raise Unsupported("jax.lax.div is not supported on integers")
    return np.divide(x, y)


@defines("jax.lax.cond")
def cond(pred: Any, true_fun: Any, false_fun: Any, *operands: Any) -> Any:
    if pred:
        return true_fun(*operands)
    return false_fun(*operands)


@defines("jax.lax.fori_loop")
def fori_loop(lower: Any, upper: Any, body_fun: Any, init_val: Any, *, unroll: Any = None) -> Any:
    state = init_val
    for step in range(lower, upper):
        state = body_fun(step, state)
    return state


@defines("jax.lax.while_loop")
def while_loop(cond_fun: Any, body_fun: Any, init_val: Any) -> Any:
    state = init_val
    while cond_fun(state):
        state = body_fun(state)
    return state


@defines("jax.nn.relu")
def relu(x: Any) -> Any:
    return np.maximum(x, 0)


@defines("jax.nn.leaky_relu")
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    return np.where(x < 0, negative_slope * x, x)


@defines("jax.nn.elu")
def elu(x: Any, alpha: Any = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


@defines("jax.nn.sigmoid")
def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


@defines("jax.nn.softplus")
def softplus(x: Any) -> Any:
    return np.logaddexp(x, 0)


@defines("jax.nn.log_sigmoid")
def log_sigmoid(x: Any) -> Any:
    return -softplus(-x)


@defines("jax.nn.silu")
def silu(x: Any) -> Any:
    return x * sigmoid(x)


@defines("jax.nn.gelu")
def gelu(x: Any, approximate: bool = True) -> Any:
    """Weight x by the normal distribution, as in Hendrycks and Gimpel, "Gaussian Error Linear Units" (2016)."""
    if approximate:
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + _GELU_CUBIC * (x * x * x)))) / 2
    return x * scipy_special().ndtr(x)


@defines("jax.nn.softmax")
def softmax(x: Any, axis: Any = -1) -> Any:
    return special.softmax(x, axis)


@defines("jax.nn.log_softmax")
def log_softmax(x: Any, axis: Any = -1) -> Any:
    return special.log_softmax(x, axis)
