"""The reductions that skip NaNs."""

from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import deliver
from poseidon_lab.frontends.partial.library.table import defines


def _replacing_nan(a: Any, value: Any) -> Any:
    a = np.asarray(a)
    if a.dtype.kind not in "fc":
        return a
    return np.where(np.isnan(a), value, a)


@defines("numpy.nansum")
def nansum(a: Any, *args: Any, **options: Any) -> Any:
    return np.sum(_replacing_nan(a, 0), *args, **options)


@defines("numpy.nanprod")
def nanprod(a: Any, *args: Any, **options: Any) -> Any:
    return np.prod(_replacing_nan(a, 1), *args, **options)


@defines("numpy.nancumsum")
def nancumsum(a: Any, *args: Any, **options: Any) -> Any:
    return np.cumsum(_replacing_nan(a, 0), *args, **options)


@defines("numpy.nancumprod")
def nancumprod(a: Any, *args: Any, **options: Any) -> Any:
    return np.cumprod(_replacing_nan(a, 1), *args, **options)


@defines("numpy.nanmin")
def nanmin(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, **options: Any) -> Any:
    return deliver(np.fmin.reduce(np.asarray(a), axis=axis, keepdims=keepdims, **options), out)


@defines("numpy.nanmax")
def nanmax(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, **options: Any) -> Any:
    return deliver(np.fmax.reduce(np.asarray(a), axis=axis, keepdims=keepdims, **options), out)


def _require_a_number(a: Any, axis: Any) -> None:
    if np.any(np.all(np.isnan(a), axis)):
        raise ValueError("a slice holds only NaNs")


@defines("numpy.nanargmin")
def nanargmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    _require_a_number(a, axis)
    return np.argmin(_replacing_nan(a, np.inf), axis, out, keepdims=keepdims)


@defines("numpy.nanargmax")
def nanargmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    _require_a_number(a, axis)
    return np.argmax(_replacing_nan(a, -np.inf), axis, out, keepdims=keepdims)


@defines("numpy.nanmean")
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    return np.mean(a, axis, dtype, out, keepdims, where=~np.isnan(a) & where)


@defines("numpy.nanvar")
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Any:
    a = np.asarray(a)
    if correction is not None:
        ddof = correction
    is_counted = ~np.isnan(a) & where
    variance = np.var(a, axis, dtype, None, ddof, keepdims, where=is_counted)
    if a.dtype.kind in "fc":
        variance = np.where(np.sum(is_counted, axis, keepdims=keepdims) > ddof, variance, np.nan)[()]
    return deliver(variance, out)


@defines("numpy.nanstd")
def nanstd(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    **options: Any,
) -> Any:
    return deliver(np.sqrt(nanvar(a, axis, dtype, None, ddof, keepdims, **options)), out)
