"""Arithmetic on floats, and on vectors of them, with the bits that LLVM's code for x86 gives."""

import math

import numpy as np

from poseidon_lab.packages.translation.lanes import each_lane, splat
from poseidon_lab.packages.translation.masks import compared, selected, selected_by
from poseidon_lab.packages.translation.prelude import (
    Prelude,
    call,
    intrinsic,
    precision_letter,
    with_assembly,
)
from poseidon_lab.packages.translation.registers import UNSIGNED, Register, literal

SYMBOLS = {"fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/"}
_ROUNDINGS = {
    "floor": "_MM_FROUND_TO_NEG_INF",
    "ceil": "_MM_FROUND_TO_POS_INF",
    "trunc": "_MM_FROUND_TO_ZERO",
    "rint": "_MM_FROUND_CUR_DIRECTION",
}
_SYNONYMS = {"fmuladd": "fma", "nearbyint": "rint", "roundeven": "rint"}
# The result of each of these is exact or correctly rounded, so a C compiler may compute it as it likes.
EXACT = {"fabs", "copysign", "sqrt", "fma", "round", *_ROUNDINGS, *_SYNONYMS}
EXTREMA = {"minnum", "maxnum", "minimumnum", "maximumnum", "minimum", "maximum"}
# An x86 processor without AVX2 has libm do these for each lane, and to inline the calls would only slow the build.
_LIBM_HELPER = """\
#if defined(__x86_64__) && !defined(__AVX2__)
#define LIBM_HELPER static __attribute__((noinline, unused))
#else
#define LIBM_HELPER HELPER
#endif"""


def exact(prelude: Prelude, name: str, register: Register, *operands: str) -> str:
    """Apply one of the `EXACT` intrinsics."""
    name = _SYNONYMS.get(name, name)
    if register.is_vector and not prelude.is_x86 and name not in ("fabs", "copysign", "sqrt"):
        parameters = dict.fromkeys("abc"[: len(operands)], register)
        body = _on_vectors(prelude, name, register, len(operands))
        specifiers = prelude.macro("LIBM_HELPER", _LIBM_HELPER)
        return call(
            prelude.helper(f"{name}_{register}", register, parameters, body, specifiers=specifiers), *operands
        )
    if register.is_vector:
        return prelude.apply(name, register, _on_vectors(prelude, name, register, len(operands)), *operands)
    if prelude.is_x86 and name == "sqrt":
        # The builtin would test its result, so as to set errno.
        if register.bits == 64:
            body = "_mm_cvtsd_f64(_mm_sqrt_sd(_mm_set_sd(a), _mm_set_sd(a)))"
        else:
            body = "_mm_cvtss_f32(_mm_sqrt_ss(_mm_set_ss(a)))"
        return prelude.apply(name, register, body, *operands)
    if prelude.is_x86 and name == "round":
        return prelude.apply(name, register, _rounded_away(prelude, register), *operands)
    if prelude.is_x86 and name in _ROUNDINGS:
        # Unless it may ignore exceptions, gcc calls libm for these.
        lanes = register.with_lanes(128 // register.bits)
        body = f"{exact(prelude, name, lanes, splat(prelude, lanes, 'a'))}[0]"
        return prelude.apply(name, register, body, *operands)
    return call(f"__builtin_{name}{'f' if register.bits == 32 else ''}", *operands)


def fused(
    prelude: Prelude, register: Register, *operands: str, negates_product: bool, subtracts: bool
) -> str:
    """Apply one of x86's four fused instructions to vectors."""
    product = "fnm" if negates_product else "fm"
    name = product + ("sub" if subtracts else "add")
    return prelude.apply(name, register, call(intrinsic(register, f"{name}_*"), "a", "b", "c"), *operands)


def _on_vectors(prelude: Prelude, name: str, register: Register, arity: int) -> str:
    integers = register.with_kind(UNSIGNED)
    sign = literal(integers.scalar, 2 ** (register.bits - 1))
    if prelude.has_intrinsics(register):
        negative_zero = splat(prelude, register, literal(register.scalar, -0.0))
        if name in ("fabs", "copysign"):
            magnitude = call(intrinsic(register, "andnot_*"), negative_zero, "a")
            if name == "fabs":
                return magnitude
            return call(
                intrinsic(register, "or_*"), magnitude, call(intrinsic(register, "and_*"), negative_zero, "b")
            )
        if name == "sqrt":
            return call(intrinsic(register, "sqrt_*"), "a")
        if name == "round":
            return _rounded_away(prelude, register)
        operation = intrinsic(register, "roundscale_*" if register.total_bits == 512 else "round_*")
        return call(operation, "a", f"{_ROUNDINGS[name]} | _MM_FROUND_NO_EXC")
    if name == "fabs":
        return f"({register})(({integers})a & ~{sign})"
    if name == "copysign":
        return f"({register})((({integers})a & ~{sign}) | (({integers})b & {sign}))"
    return each_lane(
        prelude, register, lambda *lanes: exact(prelude, name, register.scalar, *lanes), *"abc"[:arity]
    )


def _rounded_away(prelude: Prelude, register: Register) -> str:
    """Round `a` with ties away from zero: add the float just below a half, with the sign of `a`, and truncate."""
    below_half = (
        math.nextafter(0.5, 0) if register.bits == 64 else np.nextafter(np.float32(0.5), np.float32(0))
    )
    nudge = exact(
        prelude,
        "copysign",
        register,
        splat(prelude, register, literal(register.scalar, float(below_half))),
        "a",
    )
    return exact(prelude, "trunc", register, f"(a + {nudge})")


def first_if_beyond(prelude: Prelude, extremum: str, register: Register, first: str, second: str) -> str:
    """Return x86's "min" or "max": the first operand if it is beyond the second, and otherwise the second."""
    body: str | list[str]
    if prelude.has_intrinsics(register):
        body = call(intrinsic(register, f"{extremum}_*"), "a", "b")
    elif prelude.is_x86 and not register.is_vector:
        steps = [(f"v{extremum}s{precision_letter(register)}", "r", "a", "b")]
        body = with_assembly(register, f"a {'<' if extremum == 'min' else '>'} b ? a : b", steps)
    else:
        is_beyond = compared(prelude, "olt" if extremum == "min" else "ogt", register, "a", "b")
        body = selected(prelude, register, is_beyond, "a", "b")
    return prelude.apply(extremum, register, body, first, second)


def extremum(prelude: Prelude, name: str, register: Register, left: str, right: str) -> str:
    """Apply one of the `EXTREMA`. Between zeros of two signs, minnum and maxnum give the left one, as on x86."""
    usual = first_if_beyond(prelude, name[:3], register, "b", "a")
    if name not in ("minnum", "maxnum"):
        # These put -0.0 below 0.0.
        one = splat(prelude, register, literal(register.scalar, 1))
        signs = [exact(prelude, "copysign", register, one, operand) for operand in "ab"]
        signed = exact(
            prelude, "copysign", register, "a", first_if_beyond(prelude, name[:3], register, *signs)
        )
        usual = selected_by(prelude, "oeq", register, "a", "b", signed, usual)
    if name.endswith("num"):
        body = selected_by(prelude, "uno", register, "a", "a", "b", usual)
    else:
        body = selected_by(prelude, "uno", register, "b", "b", "b", usual)
    return prelude.apply(name, register, body, left, right)
