"""Lets C that uses AVX-512 run on a processor with AVX2 alone: each such intrinsic becomes a loop over its lanes."""

import re

_LANE_TYPES = {
    "pd": "double",
    "ps": "float",
    "epi32": "int32_t",
    "epi64": "int64_t",
    "epu32": "uint32_t",
    "epu64": "uint64_t",
}
_RELATIONS = {"eq": "==", "neq": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INTRINSIC = re.compile(r"\b_mm(256|512|)_(\w+)")


def _of_floats(name, *arguments):
    """Apply one of SSE's intrinsics to a single lane. A `*` stands for pd or ps."""
    calls = []
    for suffix in ("pd", "ps"):
        lanes = [f"_mm_set1_{suffix}({each})" if "[" in each else each for each in arguments]
        calls.append(f"_mm_{name.replace('*', suffix)}({', '.join(lanes)})[0]")
    return f"__builtin_choose_expr(sizeof(T) == 8, {calls[0]}, {calls[1]})"


# Each operation has its parameters, and its value in lane i. A and B are the parameters a and b with lanes of type T.
_BY_LANE = {
    **{
        name: ("a, b, c", _of_floats(f"{name}_*", "a[i]", "b[i]", "c[i]"))
        for name in ("fmadd", "fmsub", "fnmadd", "fnmsub")
    },
    "sqrt": ("a", _of_floats("sqrt_*", "a[i]")),
    "roundscale": ("a, how", "__builtin_choose_expr(sizeof(T) == 8, _mm_round_pd(_mm_set1_pd(a[i]), how), "
                   "_mm_round_ps(_mm_set1_ps(a[i]), how))[0]"),
    "and": ("a, b", _of_floats("and_*", "(a)[i]", "(b)[i]")),
    "andnot": ("a, b", _of_floats("andnot_*", "(a)[i]", "(b)[i]")),
    "or": ("a, b", _of_floats("or_*", "(a)[i]", "(b)[i]")),
    "min": ("a, b", "((V)a)[i] < ((V)b)[i] ? ((V)a)[i] : ((V)b)[i]"),
    "max": ("a, b", "((V)a)[i] > ((V)b)[i] ? ((V)a)[i] : ((V)b)[i]"),
    "mask_blend": ("m, a, b", "m >> i & 1 ? ((V)b)[i] : ((V)a)[i]"),
    "movm": ("m", "m >> i & 1 ? -1 : 0"),
    "maskz_loadu": ("m, p", "m >> i & 1 ? ((const T *)p)[i] : 0"),
}  # fmt: skip
_WHOLE = {
    "castpd512_pd256": "(a) __builtin_shufflevector(a, a, 0, 1, 2, 3)",
    "castpd256_pd512": "(a) __builtin_shufflevector(a, a, 0, 1, 2, 3, 0, 1, 2, 3)",
    "extractf64x4_pd": "(a, h) __builtin_shufflevector(a, a, 4 * h, 4 * h + 1, 4 * h + 2, 4 * h + 3)",
    "insertf64x4": "(a, b, h) ({ __m512d r = a; for (int i = 0; i < 4; i++) r[4 * h + i] = (b)[i]; r; })",
}


def _macro(parameters, lane, count, statements):
    types = f"typedef {lane} T; typedef T V __attribute__((vector_size({count} * sizeof(T)), unused));"
    return (
        f"({parameters}) ({{ {types} {statements.replace('EACH', f'for (int i = 0; i < {count}; i++)')}; }})"
    )


def _size(lane):
    return 64 if lane in ("double", "int64_t", "uint64_t") else 32


def _definition(bits, name):
    """Return the parameters and the body of a macro for an intrinsic, or None if AVX2 has the intrinsic."""
    if bits < 512 and not re.search(r"mask|movm|(min|max)_ep.64", name):
        return None
    if name in _WHOLE:
        return _WHOLE[name]
    operation, suffix = name.removesuffix("_mask").rsplit("_", 1)
    lane = _LANE_TYPES[suffix]
    count = bits // _size(lane)
    if operation in _BY_LANE:
        parameters, value = _BY_LANE[operation]
        return _macro(parameters, lane, count, f"V v; EACH v[i] = {value}; v")
    if operation == "cmp":
        holds = _of_floats("cmp_*", "a[i]", "b[i]", "how")
        return _macro("a, b, how", lane, count, f"unsigned r = 0; EACH r |= ({holds} != 0) << i; r")
    if operation.startswith("cmp"):
        holds = f"((V)a)[i] {_RELATIONS[operation[3:]]} ((V)b)[i]"
        return _macro("a, b", lane, count, f"unsigned r = 0; EACH r |= ({holds}) << i; r")
    if operation == "mask_storeu":
        return _macro("p, m, a", lane, count, "EACH if (m >> i & 1) ((T *)p)[i] = (a)[i]")
    if operation.endswith("mask_i64gather"):
        value = "m >> i & 1 ? *(const T *)((uintptr_t)base + (at)[i] * scale) : (old)[i]"
        return _macro("old, m, at, base, scale", lane, bits // 64, f"V v; EACH v[i] = {value}; v")
    source = _LANE_TYPES[operation.removeprefix("cvt")]
    count = bits // max(_size(source), _size(lane))
    typedef = f"typedef {source} S __attribute__((vector_size({count} * sizeof({source}))));"
    return _macro("a", lane, count, f"{typedef} __builtin_convertvector((S)a, V)")


def for_avx2(source):
    macros = ["#include <immintrin.h>", "#include <stdint.h>"]
    for bits, name in sorted(set(_INTRINSIC.findall(source))):
        if definition := _definition(int(bits or 128), name):
            macros += [f"#undef _mm{bits}_{name}", f"#define _mm{bits}_{name}{definition}"]
    return "\n".join([*macros, re.sub(r",avx512\w+", "", source)])
