"""Arithmetic on integers, and on vectors of them. Nothing here is undefined in C where LLVM only gives poison."""

from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.packages.translation.lanes import each_lane, splat
from poseidon_lab.packages.translation.masks import compared, selected, signed
from poseidon_lab.packages.translation.prelude import Prelude, call, intrinsic, native
from poseidon_lab.packages.translation.registers import BOOL, MASK, Register, literal

_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_WRAPPING = {"add": "+", "sub": "-", "mul": "*"}
_SHIFTS = {"shl": "<<", "lshr": ">>", "ashr": ">>"}
_DIVISIONS = {"udiv": "/", "urem": "%", "sdiv": "/", "srem": "%"}
_EXTREMA = {"smin": "slt", "smax": "sgt", "umin": "ult", "umax": "ugt"}
OPCODES = {*_BITWISE, *_WRAPPING, *_SHIFTS, *_DIVISIONS}
# These intrinsics take this many operands. Any further one only says what is poison.
INTRINSICS = {
    **dict.fromkeys(["abs", "ctpop", "cttz", "ctlz", "bswap", "bitreverse"], 1),
    **dict.fromkeys([*_EXTREMA, "uadd.sat", "usub.sat", "sadd.sat", "ssub.sat"], 2),
    **dict.fromkeys(["fshl", "fshr"], 3),
}


def wrapped(prelude: Prelude, register: Register, expression: str) -> str:
    """Cut a scalar of any C type of integers down to the register's bits."""
    if register.bits == register.stored_bits:
        return f"({prelude.type(register)}){expression}"
    low_bits = literal(register, -1)
    return f"({prelude.type(register)})((u{register.stored_bits}){expression} & {low_bits})"


def _constant(prelude: Prelude, register: Register, number: int) -> str:
    return splat(prelude, register, literal(register.scalar, number))


def binary(prelude: Prelude, opcode: str, register: Register, left: str, right: str) -> str:
    if opcode in _BITWISE:
        return f"({left} {_BITWISE[opcode]} {right})"
    if register.kind == MASK:
        raise Unsupported(f"{opcode} is not supported on a vector of truth values")
    if opcode in _SHIFTS:
        # A shift by the width or more gives poison, which may be any value.
        amount = (
            f"({right} & {_constant(prelude, register, min(register.stored_bits, 2**register.bits) - 1)})"
        )
        return shifted(prelude, opcode, register, left, amount)
    symbol = {**_WRAPPING, **_DIVISIONS}[opcode]
    if opcode in ("sdiv", "srem"):
        quotient = f"({signed(prelude, register, left)} {symbol} {signed(prelude, register, right)})"
        return wrapped(prelude, register, quotient)
    if register.is_vector or register.bits in (32, 64, 128):
        return f"({left} {symbol} {right})"
    # C would compute a narrower integer as an int, whose overflow is undefined.
    return wrapped(prelude, register, f"((u{max(32, register.stored_bits)}){left} {symbol} {right})")


def shifted(prelude: Prelude, opcode: str, register: Register, operand: str, amount: str) -> str:
    """Shift by an amount that is less than the width of the C type. For a vector it may be one scalar."""
    if opcode == "ashr":
        if register.is_vector and not amount.isdigit():
            amount = signed(prelude, register, amount)
        return wrapped(prelude, register, f"({signed(prelude, register, operand)} >> {amount})")
    if register.is_vector or register.bits in (32, 64, 128):
        return f"({operand} {_SHIFTS[opcode]} {amount})"
    return wrapped(
        prelude, register, f"((u{max(32, register.stored_bits)}){operand} {_SHIFTS[opcode]} {amount})"
    )


def applied(prelude: Prelude, name: str, register: Register, *operands: str) -> str:
    """Apply one of the `INTRINSICS`."""
    if register.kind == MASK:
        raise Unsupported(f"{name} is not supported on a vector of truth values")
    body = _by_comparing(prelude, name, register)
    if body is None and register.is_vector:

        def on_lane(*lanes: str) -> str:
            return applied(prelude, name, register.scalar, *lanes)

        body = each_lane(prelude, register, on_lane, *"abc"[: len(operands)])
    return prelude.apply(
        name.replace(".", "_"), register, body or _on_bits(prelude, name, register), *operands
    )


def _by_comparing(prelude: Prelude, name: str, register: Register) -> str | None:
    """Return the expression in a and b for an intrinsic that is written alike for scalars and vectors."""
    zero = _constant(prelude, register, 0)
    if name in _EXTREMA:
        if prelude.has_intrinsics(register) and (register.bits == 32 or prelude.has_bit_masks):
            operation = intrinsic(register, f"{name[1:]}_ep{'i' if name[0] == 's' else 'u'}{register.bits}")
            return f"({register}){call(operation, native(register, 'a'), native(register, 'b'))}"
        return selected(prelude, register, compared(prelude, _EXTREMA[name], register, "a", "b"), "a", "b")
    if name == "abs":
        is_negative = compared(prelude, "slt", register, "a", zero)
        return selected(prelude, register, is_negative, binary(prelude, "sub", register, zero, "a"), "a")
    if not name.endswith(".sat"):
        return None
    operation = name.removesuffix(".sat")
    if name.startswith("u"):
        limit = _constant(prelude, register, -1 if operation == "uadd" else 0)
    else:
        greatest = 2 ** (register.bits - 1) - 1
        limits = [_constant(prelude, register, number) for number in (~greatest, greatest)]
        limit = selected(prelude, register, compared(prelude, "slt", register, "a", zero), *limits)
    result = binary(prelude, operation[1:], register, "a", "b")
    return selected(prelude, register, overflows(prelude, operation, register, "a", "b"), limit, result)


def _on_bits(prelude: Prelude, name: str, register: Register) -> str | list[str]:
    """Return the body of a helper for an intrinsic that counts or moves the bits of scalars."""
    bits = register.bits
    if bits > 64:
        high = "(u64)(a >> 64)"
        if name == "ctpop":
            return f"__builtin_popcountll(a) + __builtin_popcountll({high})"
        if name == "cttz":
            return f"(u64)a ? __builtin_ctzll(a) : a ? 64 + __builtin_ctzll({high}) : {bits}"
        if name == "ctlz":
            return f"({high} ? __builtin_clzll({high}) : a ? 64 + __builtin_clzll(a) : 128) - {128 - bits}"
        if name in ("bswap", "bitreverse"):
            raise Unsupported(f"{name} is not supported on {bits} bits")
    match name:
        case "ctpop":
            return "__builtin_popcountll(a)"
        case "cttz":
            return f"a ? __builtin_ctzll(a) : {bits}"
        case "ctlz":
            return f"a ? __builtin_clzll(a) - {64 - bits} : {bits}"
        case "bswap":
            return f"__builtin_bswap64(a) >> {64 - bits}"
        case "bitreverse":
            return ["u64 r = 0;", f"for (int i = 0; i < {bits}; i++) r = r << 1 | (a >> i & 1);", "return r;"]
    left, right = ("c", f"({bits} - c)") if name == "fshl" else (f"({bits} - c)", "c")
    high_part = shifted(prelude, "shl", register, "a", left)
    low_part = shifted(prelude, "lshr", register, "b", right)
    return [f"c %= {bits};", f"return c ? {high_part} | {low_part} : {'a' if name == 'fshl' else 'b'};"]


def overflows(prelude: Prelude, operation: str, register: Register, left: str, right: str) -> str:
    """Tell whether an operation such as sadd or umul overflows, in each lane."""
    opcode = operation[1:]
    is_signed = operation.startswith("s")
    body: str | list[str]
    if not register.is_vector and (opcode == "mul" or register.bits == register.stored_bits):
        operands = [signed(prelude, register, name) if is_signed else name for name in "ab"]
        test = f"__builtin_{opcode}_overflow({', '.join(operands)}, &r)"
        if register.bits != register.stored_bits:
            cut = wrapped(prelude, register, "r")
            test += f" || r != {signed(prelude, register, cut) if is_signed else cut}"
        body = [f"{'i' if is_signed else 'u'}{register.stored_bits} r;", f"return {test};"]
    elif opcode == "mul":

        def on_lane(*lanes: str) -> str:
            return overflows(prelude, operation, register.scalar, *lanes)

        body = each_lane(prelude, register.mask, on_lane, "a", "b")
    elif is_signed:
        result = binary(prelude, opcode, register, "a", "b")
        signs = f"(({result} ^ a) & ({result if opcode == 'add' else 'a'} ^ b))"
        body = compared(prelude, "slt", register, signs, _constant(prelude, register, 0))
    elif opcode == "add":
        body = compared(prelude, "ult", register, binary(prelude, "add", register, "a", "b"), "a")
    else:
        body = compared(prelude, "ult", register, "a", "b")
    result_type = register.mask if register.is_vector else BOOL
    name = prelude.helper(
        f"{operation}_overflows_{register}", result_type, {"a": register, "b": register}, body
    )
    return call(name, left, right)
