"""Writes the file for a whole module, with the pragmas that make a C compiler keep its bits and its speed."""

from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.packages.translation.functions import FunctionWriter
from poseidon_lab.packages.translation.prelude import Prelude, declared
from poseidon_lab.packages.translation.reading import Function, OptimizedModule, Untranslatable, refusal
from poseidon_lab.packages.translation.symbols import Symbols

_AVX2 = "avx2,fma,bmi,bmi2,popcnt"
_FEATURES = {128: "", 256: _AVX2, 512: f"{_AVX2},avx512f,avx512vl,avx512dq,avx512bw,avx512cd"}
# LLVM has vectorized what gains by it, and gcc's vectorizer fuses some products whatever it is told.
# The other options make gcc keep the order of sums and masks, and interleave the registers of a value as LLVM does.
_GCC_OPTIONS = (
    "O2",
    "fp-contract=off",
    "no-tree-vectorize",
    "no-tree-ter",
    "no-tree-reassoc",
    "no-strict-aliasing",
    "schedule-insns",
    "sched-pressure",
)
# The compilers cannot tell which paths never run, or which lanes are never read.
_WARNINGS = ("unused-parameter", "array-bounds", "psabi")
_GCC_WARNINGS = (
    "maybe-uninitialized",
    "uninitialized",
    "stringop-overflow",
    "stringop-overread",
    "alloc-size-larger-than=",
    "free-nonheap-object",
    "type-limits",
    "restrict",
)
_CLANG_WARNINGS = (
    "bitwise-instead-of-logical",
    "null-pointer-arithmetic",
    "tautological-compare",
    "tautological-pointer-compare",
)
_OPENING = """\
/* Translated from optimized LLVM code, an instruction to a statement.
   f64x4 is a vector of four doubles, and f64x4_mem is one at any address. A wider value is an array of such vectors,
   and EACH4 repeats a statement for k from 0 to 3. ODDS tells the compiler how likely a branch is. */
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "This code relies on IEEE 754 arithmetic. Compile it without -ffast-math, -Ofast and -ffinite-math-only."
#endif
#if __SIZEOF_POINTER__ != 8 || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "This code needs gcc or clang, and a 64-bit, little-endian processor."
#endif
#include <stdint.h>
#include <stdlib.h>
#include <string.h>"""


def translate(text: str, *, prefix: str, vector_bits: int) -> str:
    """Translate the text of an optimized LLVM module into C, for a file to include.

    `vector_bits` is 512 for AVX-512, 256 for AVX2 with FMA, or 128 for any 64-bit processor. All that the module
    defines becomes static, and its name gets the prefix, with underscores for dots. A pointer is a `char *`, and an
    integer that is passed or returned is an `int64_t` or an `int32_t`. The including file must declare beforehand
    each function whose name starts with `lab_host_`.
    """
    if vector_bits not in _FEATURES:
        raise Untranslatable(f"Vectors have 128, 256 or 512 bits, not {vector_bits}.")
    module = OptimizedModule(text)
    prelude = Prelude(prefix, vector_bits)
    symbols = Symbols(module, prelude)
    prototypes = []
    functions = []
    for definition in module.functions.values():
        try:
            writer = FunctionWriter(Function(definition, module), symbols)
            functions.append(f"static {writer.signature} {{\n{writer.body()}\n}}\n")
        except Unsupported as error:
            raise refusal(error, definition.symbol) from None
        # LLVM has already inlined what gains by it.
        prototypes.append(f"static __attribute__((noinline, unused)) {writer.signature};")
    structs = [
        f"{name} {{ {' '.join(declared(type_, f'm{index};') for index, type_ in enumerate(members))} }};"
        for members, name in symbols.result_structs.items()
    ]
    code = "\n".join([*structs, *prototypes, *symbols.global_definitions(), "", *functions])
    features = _FEATURES[vector_bits]
    declarations, definitions = prelude.around(code)
    return "\n".join([_OPENING, declarations, *_opening(features), definitions, *_closing(features), ""])


def _opening(features: str) -> list[str]:
    lines = []
    if features:
        lines.append("#include <immintrin.h>")
    lines += ["#pragma GCC diagnostic push", "#ifdef __clang__"]
    lines += _ignoring(("unknown-warning-option", *_CLANG_WARNINGS))
    lines.append("#pragma STDC FP_CONTRACT OFF")
    if features:
        lines.append(
            f'#pragma clang attribute push(__attribute__((target("{features}"))), apply_to = function)'
        )
    lines += ["#else", *_ignoring(("pragmas", *_GCC_WARNINGS)), "#pragma GCC push_options"]
    lines.append(f'#pragma GCC optimize("{",".join(_GCC_OPTIONS)}")')
    if features:
        lines.append(f'#pragma GCC target("{features}")')
    lines += ["#endif", *_ignoring(_WARNINGS)]
    lines += ["#define HELPER static inline __attribute__((always_inline, unused))", ""]
    return lines


def _ignoring(warnings: tuple[str, ...]) -> list[str]:
    return [f'#pragma GCC diagnostic ignored "-W{warning}"' for warning in warnings]


def _closing(features: str) -> list[str]:
    lines = ["#undef HELPER", "#ifndef __clang__", "#pragma GCC pop_options"]
    if features:
        lines += ["#else", "#pragma clang attribute pop"]
    return [*lines, "#endif", "#pragma GCC diagnostic pop"]
