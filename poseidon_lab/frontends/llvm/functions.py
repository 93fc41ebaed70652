"""Calls to libm, libdevice and LLVM's intrinsics, on scalars."""

import re
from collections.abc import Sequence

from poseidon_lab.frontends.llvm import exponents
from poseidon_lab.frontends.llvm.integers import Integers
from poseidon_lab.frontends.llvm.syntax import LType, Unsupported
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import Expr, call, template, var
from poseidon_lab.ir.function import Operand, Slot, integer
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import I64

_ALIASES = {"fmuladd": "fma", "maxnum": "fmax", "minnum": "fmin", "powi": "pow", "frem": "fmod"}
_ALIASES |= {f"f{op}": op for op in ("add", "sub", "mul", "div", "neg")}
ROUNDED = re.compile(r"__nv_(?:[df](add|sub|mul|div|sqrt)|fmaf?)_rn")
_SCALING = ("ldexp", "scalbn", "scalbln")
# Upstream gives these no slot.
_FORMULAS = {
    "rsqrt": "(/ 1 (sqrt a))",
    "rcbrt": "(/ 1 (cbrt a))",
    "exp10": "(pow 10 a)",
    "fdividef": "(/ a b)",
    "canonicalize": "a",
    **dict.fromkeys(["nearbyint", "roundeven", "lrint", "llrint"], "(rint a)"),
    **dict.fromkeys(["lround", "llround"], "(round a)"),
    "maximumnum": "(fmax a b)",
    "minimumnum": "(fmin a b)",
    "maximum": "(if (or (> a b) (!= a a)) a b)",
    "minimum": "(if (or (< a b) (!= a a)) a b)",
}
_NO_SLOT_AS_INTRINSIC = {"asinh", "acosh", "atanh", "expm1", "log1p", "cbrt", "hypot", "erf"}
_INTEGER_EXTREMA = {"smax": "sgt", "smin": "slt", "umax": "ugt", "umin": "ult"}
_ORDERED = {"oeq": "eq", "ogt": "gt", "oge": "ge", "olt": "lt", "ole": "le", "une": "ne"}
_UNORDERED = {"ugt": "le", "uge": "lt", "ult": "ge", "ule": "gt"}
_COMPARISONS = {
    **{name: call(op, var("a"), var("b")) for name, op in _ORDERED.items()},
    **{name: call("not", call(op, var("a"), var("b"))) for name, op in _UNORDERED.items()},
    "one": template("(or (< a b) (> a b))"),
    "ueq": template("(not (or (< a b) (> a b)))"),
    "ord": template("(and (== a a) (== b b))"),
    "uno": template("(or (!= a a) (!= b b))"),
    "true": template("(== 0 0)"),
    "false": template("(!= 0 0)"),
}


def base_name(callee: str) -> str:
    """`@llvm.sqrt.f64`, `@sqrtf` and `@__nv_sqrt` are all sqrt."""
    name = callee.strip('@"')
    if name.startswith("llvm."):
        return re.sub(r"^llvm\.(experimental\.constrained\.)?|(\.(v\d+)?[fip]\d+)+$", "", name)
    if rounded := ROUNDED.fullmatch(name):
        return rounded[1] or "fma"
    name = re.sub(r"^__(nv_fast_|nv_|ocml_)?|_(finite|f32|f64)$", "", name)
    known = {*OPERATORS, *_FORMULAS, *_ALIASES, *_SCALING, *exponents.SPLITTING, "sincos"}
    return name[:-1] if name not in known and name.removesuffix("f") in known else name


def float_comparison(builder: Builder, words: frozenset[str], a: Operand, b: Operand) -> Operand:
    return lower(
        builder, next(e for name, e in _COMPARISONS.items() if name in words), {"a": a, "b": b}, a.type
    )


def float_operation(
    builder: Builder, name: str, args: Sequence[Operand], slot: Slot | None
) -> Operand | None:
    """None if `name` is no function of floats. The builder's flags go on whatever gets no slot."""
    op = _ALIASES.get(name, name)
    if op in _SCALING:
        return exponents.ldexp(builder, *args)
    if not args or not args[0].type.is_float or (op not in OPERATORS and op not in _FORMULAS):
        return None
    args = [builder.cast(arg, args[0].type) for arg in args]
    if op in _FORMULAS:
        return lower(builder, template(_FORMULAS[op]), dict(zip("ab", args)), args[0].type)
    if len(args) != OPERATORS[op].arity:
        raise Unsupported(f"{name} is called with {len(args)} arguments")
    return builder.imported_operation(op, args, slot if OPERATORS[op].optimizable else None)


def takes_a_slot(callee: str) -> bool:
    name, symbol = base_name(callee), callee.strip('@"')
    if symbol.startswith("llvm."):
        return name not in _NO_SLOT_AS_INTRINSIC and "constrained" not in symbol
    if symbol.startswith(("__nv_", "__ocml_")):
        return not symbol.startswith("__nv_fast_") and not ROUNDED.fullmatch(symbol)
    return name not in ("fmin", "fmax", "powi") and not symbol.startswith("__")


def other_function(builder: Builder, name: str, args: Sequence[Operand], type_: LType) -> Operand | None:
    ints = Integers(builder)
    if name in _INTEGER_EXTREMA:
        return ints.select(ints.compare(_INTEGER_EXTREMA[name], args[0], args[1], type_.bits), *args)
    if name in ("abs", "labs", "llabs") and args[0].type is I64:
        return ints.magnitude(args[0])
    if name == "ctlz":
        return ints.leading_zeros(args[0], type_.bits)
    if name in ("fshl", "fshr"):
        return ints.funnel_shift(name, args[0], args[1], args[2], type_.bits)
    if name in ("bswap", "bitreverse"):
        return ints.reversed_fields(args[0], type_.bits, 8 if name == "bswap" else 1)
    if name == "uadd.sat":
        total = ints.binary("add", args[0], args[1], type_.bits)
        return ints.select(ints.compare("ult", total, args[0], type_.bits), integer(-1), total)
    if name == "usub.sat":
        above = ints.compare("ugt", args[0], args[1], type_.bits)
        return ints.select(above, ints.binary("sub", args[0], args[1], type_.bits), ints.op("iadd", 0, 0))
    if name == "is.fpclass":
        return lower(
            builder, _class_test(int(getattr(args[1], "value", 0)), args[0]), {"a": args[0]}, args[0].type
        )
    return args[0] if name in ("expect", "expect.with.probability") else None


def _class_test(mask: int, operand: Operand) -> Expr:
    a, normal = var("a"), operand.type.format.smallest_normal
    size, negative = call("fabs", a), call("lt", call("copysign", 1, a), 0)
    finite_from = call("and", call("ge", size, normal), call("lt", size, float("inf")))
    sizes = [
        call("eq", size, float("inf")),
        finite_from,
        call("and", call("gt", size, 0), call("lt", size, normal)),
        call("eq", a, 0),
    ]
    tests = [call("ne", a, a)] * 2 + [call("and", negative, test) for test in sizes]
    tests += [call("and", call("not", negative), test) for test in reversed(sizes)]
    result = template("(!= 0 0)")
    for bit, test in enumerate(tests):
        result = call("or", result, test) if mask >> bit & 1 else result
    return result
