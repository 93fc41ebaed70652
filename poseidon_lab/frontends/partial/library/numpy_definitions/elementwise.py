"""Functions of single elements that are not ufuncs, or that are made of other ufuncs."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import deliver, inexact, operand
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines, defines_real_element, fixed


@defines("numpy.clip")
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    low = a_min if min is None else min
    high = a_max if max is None else max
    result = np.asarray(a)
    if low is None and high is None:
        result = result.copy()[()]
    if low is not None:
        result = np.maximum(result, low)
    if high is not None:
        result = np.minimum(result, high)
    return deliver(result, out)


@defines("numpy.round", "numpy.around")
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a = np.asarray(a)
    decimals = fixed(decimals)
    scale = 10.0 ** abs(decimals)
    if a.dtype.kind == "c":
        result = round_(a.real, decimals) + 1j * round_(a.imag, decimals)
    elif decimals < 0:
        result = (np.rint(a / scale) * scale).astype(a.dtype)
    elif a.dtype.kind in "iu":
        result = a.copy()[()]
    elif decimals == 0:
        result = np.rint(a)
    else:
        result = np.rint(a * scale) / scale
    return deliver(result, out)


@defines("numpy.fix")
def fix(x: Any, out: Any = None) -> Any:
    return deliver(np.trunc(x), out)


@defines("numpy.modf")
def modf(x: Any, /) -> Any:
    x = inexact(x)
    whole = np.trunc(x)
    return np.copysign(np.where(np.isinf(x), 0, x - whole), x), whole


@defines("numpy.nan_to_num")
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = np.asarray(x)
    if x.dtype.kind == "c":
        result = _finite(x.real, nan, posinf, neginf) + 1j * _finite(x.imag, nan, posinf, neginf)
    elif x.dtype.kind == "f":
        result = _finite(x, nan, posinf, neginf)
    else:
        result = x.copy()
    if not copy:
        result = deliver(result, x)
    return result[()] if x.ndim == 0 else result


def _finite(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    largest = np.finfo(x.dtype).max
    result = np.where(np.isnan(x), nan, x)
    result = np.where(x == np.inf, largest if posinf is None else posinf, result)
    result = np.where(x == -np.inf, -largest if neginf is None else neginf, result)
    return result.astype(x.dtype, copy=False)


@defines("numpy.isposinf")
def isposinf(x: Any, out: Any = None) -> Any:
    return deliver(np.isinf(x) & ~np.signbit(x), out)


@defines("numpy.isneginf")
def isneginf(x: Any, out: Any = None) -> Any:
    return deliver(np.isinf(x) & np.signbit(x), out)


@defines("numpy.isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    a = operand(a)
    b = operand(b)
    if np.result_type(b).kind not in "fc":
        b = b * 1.0
    is_close = (np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)) | np.equal(a, b)
    if equal_nan:
        return is_close | (np.isnan(a) & np.isnan(b))
    return is_close


@defines("numpy.allclose")
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@defines("numpy.array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    a1 = np.asarray(a1)
    a2 = np.asarray(a2)
    if a1.ndim != a2.ndim:
        return False
    for left, right in zip(a1.shape, a2.shape):
        if left != right:
            return False
    is_equal = a1 == a2
    if equal_nan:
        is_equal = is_equal | (np.isnan(a1) & np.isnan(a2))
    return bool(np.all(is_equal))


@defines("numpy.sinc")
def sinc(x: Any) -> Any:
    angle = math.pi * np.asarray(x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)[()]


def _with_parts(val: Any) -> Any:
    return np.asarray(val) if isinstance(val, (list, tuple)) else val


@defines("numpy.real")
def real(val: Any) -> Any:
    return _with_parts(val).real


@defines("numpy.imag")
def imag(val: Any) -> Any:
    return _with_parts(val).imag


@defines("numpy.angle")
def angle(z: Any, deg: Any = False) -> Any:
    z = np.asarray(z)
    radians = np.arctan2(z.imag, z.real)
    return np.degrees(radians) if deg else radians


@defines("numpy.iscomplex")
def iscomplex(x: Any) -> Any:
    return np.asarray(x).imag != 0


@defines("numpy.isreal")
def isreal(x: Any) -> Any:
    return imag(x) == 0


@defines("numpy.real_if_close")
def real_if_close(a: Any, tol: Any = 100) -> Any:
    a = np.asarray(a)
    if a.dtype.kind != "c":
        return a
    bound = tol * float(np.finfo(a.dtype).eps) if tol > 1 else float(tol)
    if not np.all(abs(a.imag) < bound):
        raise UnsupportedCase(
            "a result that stays complex, since a kernel's dtypes cannot depend on its data"
        )
    return a.real


@defines_real_element("numpy.logaddexp2")
def logaddexp2(a: Any, b: Any) -> Any:
    if a == b:
        return a + 1
    return np.maximum(a, b) + np.log1p(np.exp2(-abs(a - b))) / math.log(2)


@defines_real_element("numpy.gcd")
def gcd(a: Any, b: Any) -> Any:
    while b != 0:
        a, b = b, a % b
    return abs(a)


@defines_real_element("numpy.lcm")
def lcm(a: Any, b: Any) -> Any:
    if a == 0:
        return a
    return abs(a // gcd(a, b) * b)
