"""JAX's arrays at the two ends of a kernel. JAX is never imported here unless a value or a study needs it."""

import importlib
import sys
from typing import Any


def is_jax_array(value: Any) -> bool:
    """Whether it is one of JAX's arrays that has elements, unlike a tracer inside `jax.jit` or `jax.grad`."""
    return type(value).__name__ == "ArrayImpl" and type(value).__module__.startswith("jaxlib")


def has_64_bits() -> bool:
    """Whether JAX has been told to allow 64-bit numbers. By default it converts each to 32 bits."""
    return bool(sys.modules["jax"].config.jax_enable_x64)


def to_jax(value: Any) -> Any:
    # `jax.numpy.asarray` does the same, and takes longer to find out that it has nothing else to do.
    return importlib.import_module("jax").device_put(value)


def wait_for(result: Any) -> None:
    """Wait until JAX has computed the arrays in a result, which it does in the background."""
    for part in result if isinstance(result, tuple) else [result]:
        if is_jax_array(part):
            part.block_until_ready()
