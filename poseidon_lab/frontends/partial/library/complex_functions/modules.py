"""The functions of `cmath` and `numpy.emath`, in terms of NumPy's ufuncs on complex numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.complex_functions.parts import Number
from poseidon_lab.frontends.partial.library.table import Unsupported, defines


def _define_in_cmath(name: str, ufunc: np.ufunc, result_type: type) -> None:
    @defines(f"cmath.{name}")
    def definition(z: Number, /) -> Number:
        return result_type(ufunc(np.complex128(z)))


for _name in ("sqrt", "exp", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _define_in_cmath(_name, getattr(np, _name), complex)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _define_in_cmath(f"a{_name}", getattr(np, f"arc{_name}"), complex)
for _name in ("isnan", "isinf", "isfinite"):
    _define_in_cmath(_name, getattr(np, _name), bool)


@defines("cmath.log")
def log(z: Number, base: Number = None, /) -> Number:
    natural = np.log(np.complex128(z))
    if base is None:
        return complex(natural)
    return complex(natural / np.log(np.complex128(base)))


@defines("cmath.phase")
def phase(z: Number, /) -> Number:
    number = np.complex128(z)
    return float(np.arctan2(number.imag, number.real))


@defines("cmath.polar")
def polar(z: Number, /) -> tuple[Number, Number]:
    return float(np.abs(np.complex128(z))), phase(z)


@defines("cmath.rect")
def rect(modulus: Number, angle: Number, /) -> Number:
    return complex(float(modulus) * np.cos(float(angle)), float(modulus) * np.sin(float(angle)))


@defines("cmath.isclose")
def isclose(a: Number, b: Number, *, rel_tol: Number = 1e-9, abs_tol: Number = 0.0) -> Number:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("A tolerance is negative.")
    first = np.complex128(a)
    second = np.complex128(b)
    if np.isinf(first) or np.isinf(second):
        return bool(first == second)
    distance = np.abs(first - second)
    return bool(distance <= abs_tol or distance <= rel_tol * np.maximum(np.abs(first), np.abs(second)))


def _is_negative(x: Any) -> Any:
    return x < 0


def _is_beyond_one(x: Any) -> Any:
    return np.abs(x) > 1


def _define_in_emath(ufunc: np.ufunc, is_outside_domain: Callable[[Any], Any]) -> None:
    """Define a function whose whole result is complex if any element is outside the real function's domain.

    A kernel's result has one type, so such a call on real numbers is left to the original.
    """

    @defines(f"numpy.emath.{ufunc.__name__}")
    def definition(x: Any) -> Any:
        x = np.asarray(x)
        if x.dtype.kind != "c" and np.any(is_outside_domain(x)):
            raise Unsupported("numpy.emath makes a real operand complex here; add 0j to the operand")
        return ufunc(x)


for _name in ("sqrt", "log", "log2", "log10"):
    _define_in_emath(getattr(np, _name), _is_negative)
for _name in ("arcsin", "arccos", "arctanh"):
    _define_in_emath(getattr(np, _name), _is_beyond_one)
