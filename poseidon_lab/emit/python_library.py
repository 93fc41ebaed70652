"""The definitions by which printed Python computes the bits of the C library, and follows IEEE 754 without raising.

In binary64, most functions of `math` call that library, so they only need their exceptions turned into results. What
is exact can be computed in any way. Only the rest needs ctypes: the binary32 functions, for which `math` has no
routines, and the gamma functions, for which it has its own.
"""

from poseidon_lab.ir import libm
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import exponent_shift
from poseidon_lab.ir.types import F32, F64, Type

# NumPy computes these exactly, or in the case of hypot by calling the C library.
IN_NUMPY = frozenset({"hypot", "fmod"} | {row.name for row in OPERATORS.values() if row.numpy and row.llvm})
_WITH_OWN_ALGORITHMS = ("lgamma", "tgamma")
# These functions of `math` take every float.
_NEVER_RAISING = ("atan", "atan2", "tanh", "asinh", "cbrt", "erf", "erfc")

_FROM_MATH = '''def {name}({operands}):
    """Call the C library, as `math` does. NumPy may round otherwise."""
    return np.float64(math.{math}({operands}))'''
_FROM_MATH_OR_NUMPY = '''def {name}({operands}):
    """Call the C library, but give an infinity or NaN where `math` would raise."""
    try:
        return np.float64(math.{math}({operands}))
    except (OverflowError, ValueError):
        return np.{numpy}({operands})'''
_FMA = '''def {name}(a, b, c):
    """Return a * b + c with one rounding."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return np.float64(a) * b + c
    if not math.isfinite(c):
        return np.float64(c)
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if exact == 0:
        # Nothing is rounded, and floats give the zero its sign.
        return np.float64(a) * b + c
    try:
        return np.float64(float(exact))
    except OverflowError:
        return np.float64(math.inf if exact > 0 else -math.inf)'''
_FMAF = '''def {name}(a, b, c):
    """Return a * b + c in binary32 with one rounding."""
    # The product of two binary32 numbers is exact in binary64.
    product = float(np.float32(a)) * float(np.float32(b))
    addend = float(np.float32(c))
    total = product + addend
    lost = math.fsum([product, addend, -total]) if math.isfinite(total) else 0.0
    # An inexact sum gets an odd last bit, so that the second rounding cannot meet a false tie.
    if lost and total / math.ulp(total) % 2 == 0:
        total = math.nextafter(total, math.copysign(math.inf, lost))
    return np.float32(total)'''
_EXACT = {
    "fdim": '''def {name}(x, y):
    """Return x - y if that is positive, and otherwise 0."""
    return np.{real}(0.0) if np.{real}(x) <= y else np.{real}(x) - y''',
    "round": '''def {name}(x):
    """Round to the nearest whole number, and a half away from 0."""
    whole = np.trunc(np.{real}(x))
    return whole + np.copysign(np.{real}(1.0), whole) if np.fabs(x - whole) >= 0.5 else whole''',
    "remainder": '''def {name}(x, y):
    """Return the remainder of IEEE 754, which is exact, or NaN where `math` would raise."""
    try:
        return np.{real}(math.remainder(np.{real}(x), np.{real}(y)))
    except ValueError:
        return np.{real}(np.nan)''',
    "pow2": '''def {name}(n):
    """Return 2**n for a whole number n, by shifting it into the exponent's bits."""
    bits = np.{real}(n + {shift}).view(np.{word})
    return (bits << np.{word}({fraction_bits})).view(np.{real})''',
    "logb": '''def {name}(x):
    """Return the exponent of a positive normal number."""
    return np.{real}((int(np.{real}(x).view(np.{word})) >> {fraction_bits}) - {bias})''',
}
_THROUGH_CTYPES = '{name} = {loader}("{symbol}", np.{real}, {arity})'
LOADER = '''def {name}(name, real, arity):
    """Return a routine of the C library whose bits neither `math` nor NumPy gives."""
    if sys.platform == "win32":
        library = ctypes.CDLL("ucrtbase")
    else:
        library = ctypes.CDLL(ctypes.util.find_library("m"))
    c_real = np.ctypeslib.as_ctypes_type(real)
    routine = ctypes.CFUNCTYPE(c_real, *[c_real] * arity)((name, library))
    return lambda *operands: real(routine(*operands))'''
# A definition that has one of these words needs that import.
IMPORTS = {
    "ctypes.": "import ctypes.util",
    "math.": "import math",
    "sys.": "import sys",
    "Fraction(": "from fractions import Fraction",
}


def usual_name(op: str, type_: Type) -> str:
    """Return the name for a definition. It is the C library's, where that hides nothing of Python's own."""
    name = libm.symbol("exponent_of" if op == "logb" else op, type_)
    return {"pow": "power", "round": "round_half_away"}.get(name, name)


def needs_ctypes(op: str, type_: Type) -> bool:
    return op != "fma" and op not in _EXACT and (type_ is F32 or op in _WITH_OWN_ALGORITHMS)


def definition(op: str, type_: Type, name: str, loader: str = "") -> str:
    """Return the definition of an operator or a primitive. If it `needs_ctypes`, `loader` is the name of `LOADER`."""
    fmt = type_.format
    if op == "fma":
        return (_FMA if type_ is F64 else _FMAF).format(name=name)
    if op in _EXACT:
        bits = {"word": f"uint{fmt.bits}", "fraction_bits": fmt.precision - 1, "bias": fmt.emax}
        return _EXACT[op].format(name=name, real=type_.dtype, shift=exponent_shift(type_), **bits)
    row = OPERATORS[op]
    if needs_ctypes(op, type_):
        symbol = libm.symbol(op, type_)
        return _THROUGH_CTYPES.format(
            name=name, loader=loader, symbol=symbol, real=type_.dtype, arity=row.arity
        )
    text = _FROM_MATH if op in _NEVER_RAISING else _FROM_MATH_OR_NUMPY
    operands = "y, x" if op == "atan2" else ", ".join("xy"[: row.arity])
    return text.format(name=name, operands=operands, math=row.math, numpy=row.numpy)
