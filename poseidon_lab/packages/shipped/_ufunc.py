"""Makes the ufunc, and adapts the calls that NumPy would not take as they are."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from . import _binding
from ._support import describe, refuse

_Casting = Literal["equiv", "safe", "same_kind"]

_PYTHON_NUMBERS = (bool, int, float, complex, list, tuple)
# With one of these keywords, the caller has said how NumPy is to convert the inputs.
_CASTING_KEYWORDS = frozenset({"casting", "dtype", "signature"})


def ufunc(dtypes: Sequence[type], casting: _Casting = "safe") -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that replaces a function by the ufunc, which takes its name, signature and docstring.

    The function returns the ufunc's inputs in order. `casting` says which arrays are converted to their `dtypes`.
    """

    def decorate(inputs_of: Callable[..., Any]) -> Any:
        signature = inspect.signature(inputs_of)
        names = list(signature.parameters)

        def adapt(*args: Any, **options: Any) -> Any:
            named = {name: options.pop(name) for name in names if name in options}
            inputs = args[: len(names)]
            if named or len(inputs) < len(names):
                inputs = inputs_of(*inputs, **named)
            if _CASTING_KEYWORDS.isdisjoint(options):
                inputs = tuple(_converted(*each, casting) for each in zip(names, inputs, dtypes))
            return _binding.call_ufunc(*inputs, *args[len(names) :], **options)

        made = _binding.make_ufunc(inputs_of.__name__, inputs_of.__doc__ or "", frozenset(names), adapt)
        # Before NumPy 2.2, a ufunc takes no attributes.
        with contextlib.suppress(AttributeError):
            made.__module__ = inputs_of.__module__
            made.__qualname__ = inputs_of.__qualname__
            made.__signature__ = signature
        return made

    return decorate


def _converted(name: str, value: Any, dtype: type, casting: _Casting) -> Any:
    """Return an input that NumPy takes for this dtype. Other libraries' arrays come back here as NumPy's."""
    kind = type(value)
    if kind is np.ndarray and value.dtype == dtype:
        return value
    if kind in (float, int) and issubclass(dtype, np.floating):
        return dtype(value)
    if kind in _PYTHON_NUMBERS:
        # Python's numbers have no precision of their own, and take the kernel's.
        found = np.asarray(value).dtype
        if np.can_cast(found, dtype, "same_kind") or (found.kind == "i" and np.dtype(dtype).kind == "u"):
            return np.asarray(value, dtype)[()]
    elif not isinstance(value, np.ndarray | np.generic):
        return value
    elif np.can_cast(value.dtype, dtype, casting):
        return value if np.can_cast(value.dtype, dtype) else value.astype(dtype)
    elif casting == "equiv":
        refuse(f"{name} is {describe(value)}, not of {np.dtype(dtype)}, and the original looks at dtypes")
    refuse(f"{name} is {describe(value)}, which cannot be taken as {np.dtype(dtype)} without a loss")
