"""The LLVM code for each arithmetic instruction, on scalars and on vectors alike.

Each function writes whatever steps it needs, and returns the expression for the last of them.
"""

import sys
from collections.abc import Sequence

from poseidon_lab.emit.llvm.writer import Typed, Writer, listed, under_one_type
from poseidon_lab.ir import libm
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import exponent_shift
from poseidon_lab.ir.types import BOOL, F64, I64, Type
from poseidon_lab.ir.values import TRUE, Const

INTEGER_OPCODES = {"iadd": "add", "isub": "sub", "imul": "mul", "iand": "and", "ior": "or", "ixor": "xor"}
# As intrinsics these are still calls to libm, with its bits, but do not keep a loop from being vectorised.
_LIBM_INTRINSICS: tuple[str, ...] = ("exp", "log", "log2", "log10")
# On macOS, LLVM would merge these two into __sincos_stret, which need not round as they do.
if sys.platform != "darwin":
    _LIBM_INTRINSICS += ("sin", "cos")
# Without nobuiltin, LLVM would turn pow(x, 2) into x * x, which libm does not always give.
_LIBM_ATTRIBUTES = " nobuiltin nounwind willreturn memory(none)"
# Upstream hashes a float with this multiplier and this shift, which come from MurmurHash3's finalizer.
_HASH_MULTIPLIER = 0xFF51AFD7ED558CCD
_HASH_SHIFT = 33


def operation(out: Writer, op: str, type_: Type, operands: Sequence[Typed]) -> str:
    """Apply a floating-point operator: as an instruction, as an intrinsic, or as a call to libm."""
    operator = OPERATORS[op]
    if operator.symbol:
        return f"{operator.llvm} {under_one_type(operands)}"
    if operator.llvm:
        return out.call(out.type(type_), f"{operator.llvm}.{out.suffix(type_)}", operands)
    if op in _LIBM_INTRINSICS:
        return out.call(out.type(type_), f"llvm.{op}.{out.suffix(type_)}", operands)
    return out.call(type_, libm.symbol(op, type_), operands, _LIBM_ATTRIBUTES)


def comparison(op: str, operand_type: Type, operands: Sequence[Typed]) -> str:
    """Compare as Python does: integers have a sign, and of the comparisons with NaN only `ne` holds."""
    if operand_type.is_float:
        predicate = "une" if op == "ne" else f"o{op}"
        return f"fcmp {predicate} {under_one_type(operands)}"
    predicate = op if op in ("eq", "ne") else f"s{op}"
    return f"icmp {predicate} {under_one_type(operands)}"


def logic(out: Writer, op: str, operands: Sequence[Typed]) -> str:
    if op == "not":
        return f"xor {operands[0]}, {out.constant(TRUE)}"
    return f"{op} {under_one_type(operands)}"


def cast(out: Writer, operand: Typed, source: Type, result: Type) -> str:
    """Convert between two types. A float outside the integers' range saturates."""
    if source.is_float and result is I64:
        # A plain fptosi is undefined for a float outside the integers' range.
        return out.call(out.type(I64), f"llvm.fptosi.sat.{out.suffix(I64)}.{out.suffix(source)}", [operand])
    if source is F64 and out.lanes > 1:
        # LLVM would test the wide value wherever the narrow one is compared, which takes twice the registers.
        narrow = out.temporary(f"fptrunc {operand} to {out.type(result)}")
        return fence(out, Typed(out.type(result), narrow), result)
    if source.is_float:
        opcode = "fpext" if result is F64 else "fptrunc"
    elif source is BOOL:
        opcode = "uitofp" if result.is_float else "zext"
    else:
        opcode = "sitofp"
    return f"{opcode} {operand} to {out.type(result)}"


def fence(out: Writer, operand: Typed, type_: Type) -> str:
    """Give the operand itself, in a way that hides from LLVM how it was computed. It costs no instruction."""
    return out.call(operand.type, f"llvm.arithmetic.fence.{out.suffix(type_)}", [operand])


def floor_division(out: Writer, op: str, dividend: str, divisor: str) -> str:
    """Give the quotient ("idiv") or the remainder ("imod") of a division that rounds towards minus infinity.

    LLVM's division rounds towards zero. The two differ where the remainder is not 0 and has the other sign than
    the divisor.
    """
    ints = out.type(I64)
    bools = out.type(BOOL)
    zero = out.literal(I64, 0)
    one = out.literal(I64, 1)
    # A divisor of -1 may trap, and so does the 0 of an idle lane. Both are replaced by 1, and -1 is handled last.
    successor = out.temporary(f"add {ints} {divisor}, {one}")
    may_trap = out.temporary(f"icmp ule {ints} {successor}, {one}")
    safe_divisor = out.temporary(f"select {bools} {may_trap}, {ints} {one}, {ints} {divisor}")

    remainder = out.temporary(f"srem {ints} {dividend}, {safe_divisor}")
    sign_bits = out.temporary(f"xor {ints} {remainder}, {divisor}")
    signs_differ = out.temporary(f"icmp slt {ints} {sign_bits}, {zero}")
    is_inexact = out.temporary(f"icmp ne {ints} {remainder}, {zero}")
    rounded_up = out.temporary(f"and {bools} {signs_differ}, {is_inexact}")
    if op == "imod":
        correction = out.temporary(f"select {bools} {rounded_up}, {ints} {divisor}, {ints} {zero}")
        return f"add {ints} {remainder}, {correction}"

    truncated = out.temporary(f"sdiv {ints} {dividend}, {safe_divisor}")
    correction = out.temporary(f"zext {bools} {rounded_up} to {ints}")
    floor = out.temporary(f"sub {ints} {truncated}, {correction}")
    negated = out.temporary(f"mul {ints} {dividend}, {out.literal(I64, -1)}")
    return f"select {bools} {may_trap}, {ints} {negated}, {ints} {floor}"


def power_of_two(out: Writer, exponent: Typed, type_: Type) -> str:
    """Give 2**exponent for a float that is a whole number."""
    biased = out.temporary(f"fadd {exponent}, {out.constant(Const(exponent_shift(type_), type_))}")
    return power_from_shifted(out, Typed(exponent.type, biased), type_)


def power_from_shifted(out: Writer, shifted: Typed, type_: Type) -> str:
    """Give 2**n from n + `exponent_shift`, by moving that float's low bits into the exponent's field."""
    word = f"i{type_.format.bits}"
    words = out.type(word)
    fraction_bits = type_.format.precision - 1
    bits = out.temporary(f"bitcast {shifted} to {words}")
    moved = out.temporary(f"shl {words} {bits}, {out.literal(word, fraction_bits)}")
    return f"bitcast {words} {moved} to {shifted.type}"


def exponent_of(out: Writer, operand: Typed, type_: Type) -> str:
    """Give the exponent of a positive, normal float as a float, by shifting it out of the exponent's field."""
    word = f"i{type_.format.bits}"
    words = out.type(word)
    fraction_bits = type_.format.precision - 1
    bits = out.temporary(f"bitcast {operand} to {words}")
    field = out.temporary(f"lshr {words} {bits}, {out.literal(word, fraction_bits)}")
    # Or-ing the field into the bits of the float 2**fraction_bits gives that float plus the field's value.
    power_bits = (fraction_bits + type_.format.emax) << fraction_bits
    biased_bits = out.temporary(f"or {words} {field}, {out.literal(word, power_bits)}")
    biased = out.temporary(f"bitcast {words} {biased_bits} to {operand.type}")
    return f"fsub {operand.type} {biased}, {out.constant(Const(exponent_shift(type_), type_))}"


def perturbation(out: Writer, operand: Typed, size: float) -> str:
    """Multiply a scalar by 1 + size or by 1 - size in binary64, as the last bit of its hash decides."""
    is_wide = operand.type == F64
    wide = operand.text if is_wide else out.temporary(f"fpext {operand} to double")
    bits = out.temporary(f"bitcast double {wide} to i64")
    mixed = _xor_shift(out, bits)
    # LLVM reads an i64 constant as signed.
    scrambled = out.temporary(f"mul i64 {mixed}, {_HASH_MULTIPLIER - 2**64}")
    hashed = _xor_shift(out, scrambled)
    is_odd = out.temporary(f"trunc i64 {hashed} to i1")
    factors = [Typed(F64, out.constant(Const(factor, F64))) for factor in (1 + size, 1 - size)]
    factor = out.temporary(f"select i1 {is_odd}, {listed(factors)}")
    product = f"fmul double {wide}, {factor}"
    if is_wide:
        return product
    return f"fptrunc double {out.temporary(product)} to float"


def _xor_shift(out: Writer, word: str) -> str:
    high_bits = out.temporary(f"lshr i64 {word}, {_HASH_SHIFT}")
    return out.temporary(f"xor i64 {word}, {high_bits}")
