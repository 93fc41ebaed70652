"""What printed numba functions call: routines of LLVM and of the C library, and a few helpers.

Every name begins with an underscore, so it hides none of the user's when the text is pasted into a module.
"""

from collections.abc import Hashable

from poseidon_lab.emit.file_scope import FileScope
from poseidon_lab.ir import libm
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import exponent_shift
from poseidon_lab.ir.types import Type

COMPILED = "@_compiled"
# LLVM vectorizes a loop only if the functions that it calls are inlined.
INLINED = "@_inlined"
_DECORATORS = {
    COMPILED: '_compiled = numba.njit(error_model="numpy", nogil=True)',
    INLINED: '_inlined = numba.njit(error_model="numpy", forceinline=True)',
}
_NO_FASTMATH = "# A division by zero follows IEEE 754. Do not add fastmath, which would change the roundings."
_NATIVE = '''def _native(name, real, arity):
    """A routine of LLVM or of the C library. numba has no fma, and rounds some functions in its own way."""
    return numba.types.ExternalFunction(name, real(*[real] * arity))'''
_TO_INT64 = """# Unlike int(), this is defined for every float: it saturates, and gives 0 for a NaN.
_to_int64 = numba.types.ExternalFunction("llvm.fptosi.sat.i64.f64", numba.int64(numba.float64))"""
_POWER = '''def {name}(x, y):
    """The C library's power. The fences keep LLVM from putting x * x or the like in its place."""
    return {routine}({fence}(x), {fence}(y))'''
_PRIMITIVES = {
    "pow2": '''def {name}(n):
    """Return 2**n for a whole number n, by moving it into the exponent's field."""
    biased = np.{real}(n + np.{real}({shift})).view(np.{word})
    return np.{word}(biased << {fraction_bits}).view(np.{real})''',
    "logb": '''def {name}(x):
    """Return the exponent of a positive, normal number, by moving it out of the exponent's field."""
    field = np.{real}(x).view(np.{word}) >> {fraction_bits}
    return np.{word}(field | {power_bits:#x}).view(np.{real}) - np.{real}({shift})''',
}
_WRAPPING = '''def _wrapping_{word}(a, b):
    """Compute modulo 2**64. numba assumes that signed integers do not overflow."""
    return np.int64(np.uint64(a) {symbol} np.uint64(b))'''
_CHECKED = '''@numba.extending.intrinsic
def _checked_{word}(typing_context, a, b):
    """Compute a {symbol} b, or raise ValueError if that overflows 64 bits."""

    def generate(context, builder, signature, operands):
        pair = builder.s{word}_with_overflow(*operands)
        with builder.if_then(builder.extract_value(pair, 1), likely=False):
            context.call_conv.return_user_exc(builder, ValueError, ("an integer overflows 64 bits",))
        return builder.extract_value(pair, 0)

    return numba.int64(numba.int64, numba.int64), generate'''


class Support(FileScope):
    """Gathers the definitions that a module's functions need. A method that adds one returns its name."""

    def __init__(self) -> None:
        super().__init__([])
        self._decorators: set[str] = set()
        self._bindings: dict[str, str] = {}

    def name_for(self, key: Hashable, stem: str) -> str:
        return super().name_for(key, f"_{stem.lstrip('_')}")

    def parts(self) -> list[str]:
        """Return the texts that must stand before the functions."""
        parts = ["\n".join([_NO_FASTMATH, *(_DECORATORS[name] for name in sorted(self._decorators))])]
        if self._bindings:
            parts += [_NATIVE, "\n".join(self._bindings.values())]
        if self.constants:
            parts.append("\n".join(self.constants))
        return [*parts, *self.helpers]

    def decorator(self, decorator: str) -> str:
        self._decorators.add(decorator)
        return decorator

    def _inlined(self, name: str, text: str) -> str:
        self.helpers[f"{self.decorator(INLINED)}\n{text}"] = None
        return name

    def _native(self, name: str, symbol: str, type_: Type, arity: int) -> str:
        self._bindings[name] = f'{name} = _native("{symbol}", numba.{type_.dtype}, {arity})'
        return name

    def operator(self, op: str, type_: Type) -> str:
        """Add an operator as the JIT has it: one of LLVM's intrinsics, or the C library's routine."""
        row = OPERATORS[op]
        symbol = libm.symbol(op, type_)
        suffix = f"f{type_.format.bits}"
        if op != "pow":
            return self._native(
                f"_{symbol}", f"{row.llvm}.{suffix}" if row.llvm else symbol, type_, row.arity
            )
        routine = self._native(f"_libm_{symbol}", symbol, type_, row.arity)
        fence = self._native(f"_{libm.symbol('fence', type_)}", f"llvm.arithmetic.fence.{suffix}", type_, 1)
        return self._inlined(f"_{symbol}", _POWER.format(name=f"_{symbol}", routine=routine, fence=fence))

    def primitive(self, op: str, type_: Type) -> str:
        name = f"_{libm.symbol(op, type_)}"
        fraction_bits = type_.format.precision - 1
        text = _PRIMITIVES[op].format(
            name=name,
            real=type_.dtype,
            word=f"uint{type_.format.bits}",
            shift=exponent_shift(type_),
            fraction_bits=fraction_bits,
            power_bits=(fraction_bits + type_.format.emax) << fraction_bits,
        )
        return self._inlined(name, text)

    def to_int64(self) -> str:
        self.helpers[_TO_INT64] = None
        return "_to_int64"

    def wrapping(self, word: str, symbol: str) -> str:
        return self._inlined(f"_wrapping_{word}", _WRAPPING.format(word=word, symbol=symbol))

    def checked(self, word: str, symbol: str) -> str:
        self.helpers[_CHECKED.format(word=word, symbol=symbol)] = None
        return f"_checked_{word}"
