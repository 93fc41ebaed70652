"""JAX, read as NumPy: its arrays are ndarrays that cannot be written, and its functions are NumPy's of the same name.

Once a pass has met JAX, all its arrays count as JAX's. So `+=` makes a new array, and results have 32 bits unless JAX
allows 64. The check against the original refuses a function that mixes the two libraries so that this matters.
"""

import functools
import importlib
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import jax_arrays, numbers
from poseidon_lab.frontends.partial.arrays import memory
from poseidon_lab.frontends.partial.interpreter import natives
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.library import names
from poseidon_lab.frontends.partial.library.table import DEFINITIONS
from poseidon_lab.frontends.partial.obstacles import Obstacle
from poseidon_lab.frontends.partial.values import Array, Complex, dtype_of, is_numpy
from poseidon_lab.frontends.python.values import Scalar

# A function in one of these modules means what the function of its name in the other module does.
_TWIN_MODULES = {
    "jax.numpy": "numpy",
    "jax.numpy.linalg": "numpy.linalg",
    "jax.numpy.fft": "numpy.fft",
    "jax.scipy.special": "scipy.special",
}
# Other functions of `jax.lax` share only their name with NumPy's, as `max` and `round` do.
_LAX_TWINS = """
    abs acos acosh add asin asinh atan atan2 atanh cbrt ceil conj cos cosh exp exp2 expm1 floor imag log log1p pow real
    reciprocal sign sin sinh sqrt square tan tanh
"""
_RENAMED_IN_LAX = {
    "integer_pow": "numpy.power",
    "max": "numpy.maximum",
    "min": "numpy.minimum",
    "mul": "numpy.multiply",
    "neg": "numpy.negative",
    "select": "numpy.where",
    "sub": "numpy.subtract",
    "erf": "scipy.special.erf",
    "erfc": "scipy.special.erfc",
    "erf_inv": "scipy.special.erfinv",
    "digamma": "scipy.special.digamma",
    "lgamma": "scipy.special.gammaln",
    "logistic": "scipy.special.expit",
}
# These keywords choose how or where JAX computes, and not what.
_HINTS = ("precision", "device")
# Objects of these classes wrap a function without changing its results.
_WRAPPERS = ("PjitFunction", "custom_jvp", "custom_vjp")
_NARROWER = {"float64": "float32", "complex128": "complex64", "int64": "int32", "uint64": "uint32"}


def is_from_jax(value: Any) -> bool:
    """Whether JAX defines the function, or the value's class. `jax.vmap` gives its result the user's module name."""
    module = (
        value.__globals__.get("__name__") if type(value) is types.FunctionType else type(value).__module__
    )
    return str(module).partition(".")[0] in ("jax", "jaxlib")


def begin(context: Interpreter) -> None:
    """Note that the function uses JAX. The kernel holds only for JAX's present width of numbers."""
    if not context.uses_jax:
        context.uses_jax = True
        context.outside.watch(jax_arrays, "jax_enable_x64", jax_arrays.has_64_bits, is_installed=False)


def as_numpy(context: Interpreter, value: Any) -> Any:
    """Return NumPy's counterpart of a fixed array or a type of JAX's, and any other value as it is."""
    if jax_arrays.is_jax_array(value):
        begin(context)
        return np.asarray(value)
    if isinstance(value, type) and is_from_jax(value) and isinstance(getattr(value, "dtype", None), np.dtype):
        begin(context)
        return np.dtype(value).type
    if context.uses_jax and value is sys.modules["jax"].Array:
        return np.ndarray
    return value


def narrowed(context: Interpreter, value: Any) -> Any:
    """Return NumPy's numbers and arrays in the dtypes that JAX would give them, and any other value as it is."""
    if jax_arrays.has_64_bits():
        return value
    if type(value) is tuple:
        return tuple(narrowed(context, item) for item in value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.name in _NARROWER:
        return value.astype(_NARROWER[value.dtype.name])
    if isinstance(value, Array) and value.dtype.name in _NARROWER and not value.is_list:
        return context.call(np.ndarray.astype, value, _NARROWER[value.dtype.name])
    if isinstance(value, Scalar | Complex) and is_numpy(value) and dtype_of(value).name in _NARROWER:
        return numbers.convert(context, value, np.dtype(_NARROWER[dtype_of(value).name]))
    return value


def is_immutable(value: Any) -> bool:
    """Whether an operator such as `+=` must leave the array alone, as it does all but the caller's own ndarrays."""
    if isinstance(value, Array):
        return not value.is_list and not (value.buffer.argument and value.is_writable)
    return isinstance(value, np.ndarray)


def call(context: Interpreter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call one of JAX's functions, or a function that JAX has wrapped."""
    begin(context)
    twin = DEFINITIONS.get(names.name_of(function) or "") or _twins(len(sys.modules)).get(id(function))
    if twin:
        kwargs = {key: value for key, value in kwargs.items() if key not in _HINTS}
    elif type(function).__name__ in _WRAPPERS and not is_from_jax(function.__wrapped__):
        twin = function.__wrapped__
    elif context.heap.is_fixed(args, [*kwargs.values()]) and not any(map(_is_function, args)):
        return natives.run(function, *args, **kwargs)
    else:
        raise _unsupported(context, function)
    operands = [_operand(context, value) for value in args]
    keywords = {key: _operand(context, value) for key, value in kwargs.items()}
    return _result(context, context.call(twin, *operands, **keywords))


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _unsupported(context: Interpreter, function: Any) -> Obstacle:
    is_transformed = type(function) is types.FunctionType and not function.__module__.startswith("jax")
    if is_transformed:
        cause = f"JAX has transformed {function.__name__}, and only jax.jit and custom derivatives are looked through"
    else:
        cause = f"the lab has no definition of {names.title(function)}"
    return Obstacle(cause, context.calls, stands_alone=True)


def _operand(context: Interpreter, value: Any) -> Any:
    """Convert an argument as JAX does. Python's integers stay what they are, since they may be sizes or axes."""
    is_pythons = isinstance(value, Scalar | Complex) and not is_numpy(value)
    if is_pythons and dtype_of(value).kind in "fc" and not jax_arrays.has_64_bits():
        value = numbers.as_numpy(context, value)
    value = narrowed(context, value)
    # JAX copies the caller's own ndarray, so that a later write to that does not show in a result.
    if isinstance(value, Array) and not value.is_list and not is_immutable(value):
        return memory.copy(context, value)
    return value


def _result(context: Interpreter, value: Any) -> Any:
    if type(value) is tuple:
        return tuple(_result(context, item) for item in value)
    if isinstance(value, Scalar | Complex) and dtype_of(value).kind in "fc":
        value = numbers.as_numpy(context, value)
    return narrowed(context, value)


@functools.lru_cache(maxsize=1)
def _twins(module_count: int) -> dict[int, Any]:
    """Return NumPy's or SciPy's function for each of JAX's, by its id. JAX itself depends on both libraries."""
    pairs = {f"jax.lax.{name}": f"numpy.{name}" for name in _LAX_TWINS.split()}
    pairs |= {f"jax.lax.{name}": twin for name, twin in _RENAMED_IN_LAX.items()}
    for module, twin_module in _TWIN_MODULES.items():
        public = [name for name in dir(sys.modules.get(module)) if not name.startswith("_")]
        pairs |= {f"{module}.{name}": f"{twin_module}.{name}" for name in public}
    found = [(_named(name), _named(twin)) for name, twin in pairs.items()]
    return {id(function): twin for function, twin in found if callable(function) and callable(twin)}


def _named(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return vars(importlib.import_module(module)).get(attribute)
