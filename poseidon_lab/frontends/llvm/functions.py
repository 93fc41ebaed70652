"""Floating-point operations on scalars: LLVM's own, its intrinsics, and the functions of libm and libdevice."""

import math
import re
from collections.abc import Collection, Sequence

from poseidon_lab.frontends.llvm import exponents
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import call, template, var
from poseidon_lab.ir.instructions import Slot
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.values import Operand

# These are LLVM's names for the lab's operators, where the two differ.
_ALIASES = {
    "fadd": "add",
    "fsub": "sub",
    "fmul": "mul",
    "fdiv": "div",
    "fneg": "neg",
    "frem": "fmod",
    "fmuladd": "fma",
    "maxnum": "fmax",
    "minnum": "fmin",
    "powi": "pow",
}
# These are libdevice's operations that round to nearest on their own, such as __dmul_rn.
_ROUNDED_TO_NEAREST = re.compile(r"__nv_(?:[df](?P<operator>add|sub|mul|div|sqrt)|fmaf?)_rn")
_SCALING = ("ldexp", "scalbn", "scalbln")
# The lab has no operator for these functions of a and b, and upstream gives them no slot.
_FORMULAS = {
    "rsqrt": "(/ 1 (sqrt a))",
    "rcbrt": "(/ 1 (cbrt a))",
    "exp10": "(pow 10 a)",
    "fdividef": "(/ a b)",
    "canonicalize": "a",
    "nearbyint": "(rint a)",
    "roundeven": "(rint a)",
    "lrint": "(rint a)",
    "llrint": "(rint a)",
    "lround": "(round a)",
    "llround": "(round a)",
    "maximumnum": "(fmax a b)",
    "minimumnum": "(fmin a b)",
    "maximum": "(if (or (> a b) (!= a a)) a b)",
    "minimum": "(if (or (< a b) (!= a a)) a b)",
}
# These are the functions of C's and CUDA's libraries that the lab knows, by their `base_name`.
_IN_LIBRARIES = {
    *(name for name, operator in OPERATORS.items() if not operator.symbol),
    *("rsqrt", "rcbrt", "exp10", "fdividef", "powi", "sincos"),
    *("nearbyint", "roundeven", "lrint", "llrint", "lround", "llround"),
    *("abs", "labs", "llabs"),
    *_SCALING,
    *exponents.SPLITTING,
}
# These are the predicates of fcmp. Where an operand is NaN, the ordered ones fail and the unordered ones hold.
_COMPARISONS = {
    "oeq": "(== a b)",
    "ogt": "(> a b)",
    "oge": "(>= a b)",
    "olt": "(< a b)",
    "ole": "(<= a b)",
    "one": "(or (< a b) (> a b))",
    "ord": "(and (== a a) (== b b))",
    "ueq": "(not (or (< a b) (> a b)))",
    "ugt": "(not (<= a b))",
    "uge": "(not (< a b))",
    "ult": "(not (>= a b))",
    "ule": "(not (> a b))",
    "une": "(!= a b)",
    "uno": "(or (!= a a) (!= b b))",
    "true": "(== 0 0)",
    "false": "(!= 0 0)",
}


def base_name(callee: str) -> str:
    """Return a function's name without library or type: "sqrt" for `@llvm.sqrt.f64`, `@sqrtf` and `@__nv_sqrt`."""
    name = callee.strip('@"')
    if name.startswith("llvm."):
        name = name.removeprefix("llvm.").removeprefix("experimental.constrained.")
        return re.sub(r"(\.(v\d+)?[fip]\d+)+$", "", name)
    if rounded := _ROUNDED_TO_NEAREST.fullmatch(name):
        return rounded["operator"] or "fma"
    name = re.sub(r"^__(nv_fast_|nv_|ocml_)?|_(finite|f32|f64)$", "", name)
    known = {*OPERATORS, *_FORMULAS, *_ALIASES, *_SCALING, *exponents.SPLITTING, "sincos"}
    # The final f of sinf names the type, but that of erf or modf does not.
    if name not in known and name.removesuffix("f") in known:
        return name.removesuffix("f")
    return name


def has_standard_meaning(callee: str) -> bool:
    """Say whether a function's name alone tells what it computes.

    That is so for an intrinsic, for a name that C reserves, and for a known function of a library. A function that is
    only declared as `add` or `maximum` is the user's own, although the lab or LLVM has an operation of that name.
    """
    return callee.strip('@"').startswith(("llvm.", "__")) or base_name(callee) in _IN_LIBRARIES


def is_explicitly_rounded(symbol: str) -> bool:
    """Say whether the function promises a rounding of its own, which no optimizer may move or fuse away."""
    return "constrained" in symbol or bool(_ROUNDED_TO_NEAREST.fullmatch(symbol))


def float_comparison(builder: Builder, keywords: Collection[str], a: Operand, b: Operand) -> Operand:
    """Emit fcmp, whose predicate, such as "olt", is one of the instruction's `keywords`."""
    predicate = next(keyword for keyword in keywords if keyword in _COMPARISONS)
    return exponents.emit_formula(builder, _COMPARISONS[predicate], a, b)


def float_operation(
    builder: Builder, name: str, args: Sequence[Operand], slot: Slot | None
) -> Operand | None:
    """Emit the instruction or function whose `base_name` is `name`, or return None if the lab knows no such one.

    The operation gets `slot` only if it is a single operator of the lab that can be optimized.
    """
    op = _ALIASES.get(name, name)
    if op in _SCALING:
        return exponents.ldexp(builder, *args)
    is_known = op in OPERATORS or op in _FORMULAS
    if not is_known or not args or not args[0].type.is_float:
        return None
    # The exponent of powi is an integer.
    args = [builder.cast(arg, args[0].type) for arg in args]
    if op in _FORMULAS:
        return exponents.emit_formula(builder, _FORMULAS[op], *args)
    if len(args) != OPERATORS[op].arity:
        raise Unsupported(f"{name} is called with {len(args)} arguments")
    return builder.imported_operation(op, args, slot if OPERATORS[op].optimizable else None)


def class_test(builder: Builder, x: Operand, mask: int) -> Operand:
    """Emit llvm.is.fpclass, which says whether `x` is in one of the classes that the bits of `mask` select."""
    a = var("a")
    size = call("fabs", a)
    smallest_normal = x.type.format.smallest_normal
    is_nan = call("ne", a, a)
    is_negative = call("lt", call("copysign", 1, a), 0)
    is_infinite = call("eq", size, math.inf)
    is_normal = call("and", call("ge", size, smallest_normal), call("lt", size, math.inf))
    is_subnormal = call("and", call("gt", size, 0), call("lt", size, smallest_normal))
    is_zero = call("eq", a, 0)
    magnitudes = [is_infinite, is_normal, is_subnormal, is_zero]
    # The bits stand for signalling NaN, quiet NaN, and then the classes from -infinity up to +infinity.
    classes = [is_nan, is_nan]
    classes += [call("and", is_negative, test) for test in magnitudes]
    classes += [call("and", call("not", is_negative), test) for test in reversed(magnitudes)]
    condition = template(_COMPARISONS["false"])
    for bit, test in enumerate(classes):
        if mask & (1 << bit):
            condition = call("or", condition, test)
    return lower(builder, condition, {"a": x}, x.type)
