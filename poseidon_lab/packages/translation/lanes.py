"""Builds vectors from their lanes, takes them apart, and divides their lanes among registers of another size."""

from collections.abc import Callable, Sequence

from poseidon_lab.packages.translation.prelude import Prelude, bare, call, intrinsic, native
from poseidon_lab.packages.translation.registers import (
    ADDRESS,
    BOOL,
    FLOAT,
    MASK,
    SIGNED,
    UNSIGNED,
    Register,
    Value,
    widest_register,
)

_SHUFFLE = """\
#ifdef __clang__
#define SHUFFLE(indices, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(indices, a, b, ...) __builtin_shuffle(a, b, (indices){__VA_ARGS__})
#endif"""


def groups(items: Sequence[str], size: int) -> list[Sequence[str]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def lane(prelude: Prelude, register: Register, vector: str, index: int) -> str:
    """Return one lane of a register as a scalar."""
    if not register.is_vector:
        return vector
    if register.kind == MASK and prelude.has_bit_masks:
        return f"({vector} >> {index} & 1)"
    # The vector is passed by value, since gcc would keep an array in memory if its lanes were named in place.
    plain = register if register.kind == FLOAT else register.with_kind(UNSIGNED)
    name = prelude.helper(f"lane_{plain}", plain.scalar, {"a": plain, "i": Register(SIGNED, 32)}, "a[i]")
    element = call(name, vector, str(index))
    if register.kind == MASK:
        return f"({element} != 0)"
    return f"(char *){element}" if register.kind == ADDRESS else element


def stored_lane(register: Register, scalar: str) -> str:
    """Return a scalar in the form in which a lane of this register holds it."""
    if register.kind == MASK:
        return f"(u{register.bits})-{scalar}" if scalar != "0" else "0"
    return f"(u64){scalar}" if register.kind == ADDRESS else scalar


def built(prelude: Prelude, register: Register, scalars: Sequence[str]) -> str:
    """Return the register that has these lanes."""
    if not register.is_vector:
        return scalars[0]
    type_ = prelude.type(register)
    is_splat = len(set(scalars)) == 1
    if register.kind == MASK and prelude.has_bit_masks:
        if set(scalars) <= {"0", "1"}:
            return f"({type_}){int(''.join(reversed(scalars)), 2):#x}u"
        if is_splat:
            return f"({type_})({scalars[0]} ? {2**register.lanes - 1:#x}u : 0)"
        return f"({type_})({' | '.join(f'({type_}){bit} << {at}' for at, bit in enumerate(scalars))})"
    stored = [stored_lane(register, scalar) for scalar in scalars]
    if not is_splat:
        return f"(({type_}){{{', '.join(map(bare, stored))}}})"
    plain = register if register.kind == FLOAT else register.with_kind(UNSIGNED)
    body = f"({type_}){{{', '.join('a' * register.lanes)}}}"
    return call(prelude.helper(f"all_{plain}", plain, {"a": plain.scalar}, body), stored[0])


def splat(prelude: Prelude, register: Register, scalar: str) -> str:
    return built(prelude, register, [scalar] * register.lanes)


def from_scalars(prelude: Prelude, register: Register, scalars: Sequence[str]) -> Value:
    parts = tuple(built(prelude, register, group) for group in groups(scalars, register.lanes))
    return Value(register, parts, tuple(scalars))


def scalars_of(prelude: Prelude, value: Value) -> tuple[str, ...]:
    indices = range(value.register.lanes)
    return value.scalars or tuple(
        lane(prelude, value.register, part, index) for part in value.parts for index in indices
    )


def each_lane(prelude: Prelude, register: Register, operation: Callable[..., str], *vectors: str) -> str:
    """Return the register that has, in each lane, an operation on that lane of the vectors, which are plain names."""
    results = [operation(*(f"{vector}[{index}]" for vector in vectors)) for index in range(register.lanes)]
    return built(prelude, register, results)


def shuffled(prelude: Prelude, register: Register, first: str, second: str, indices: Sequence[int]) -> str:
    macro = prelude.macro("SHUFFLE", _SHUFFLE)
    # The operands keep their brackets, without which a macro would split a vector's literal at its commas.
    arguments = [prelude.type(register.with_kind(UNSIGNED)), first, second, *map(str, indices)]
    return f"{macro}({', '.join(arguments)})"


def regrouped(prelude: Prelude, value: Value, register: Register) -> Value:
    """Return the same lanes in other registers. Those of a mask may also be for lanes of another width."""
    if value.register == register:
        return value
    if value.scalars or not register.is_vector or not value.register.is_vector:
        result = from_scalars(prelude, register, scalars_of(prelude, value))
        return Value(register, result.parts, value.scalars)
    if register.kind == MASK and prelude.has_bit_masks:
        return _regrouped_bits(prelude, value, register)
    if register.kind == MASK and register.bits != value.register.bits:
        lanes = converted(
            prelude, Value(value.register.with_kind(SIGNED), value.parts), register.with_kind(SIGNED)
        )
        return Value(register, lanes.parts)
    while value.register.lanes > register.lanes:
        value = _halved(prelude, value)
    while value.register.lanes < register.lanes:
        value = _joined(prelude, value)
    return value


def _regrouped_bits(prelude: Prelude, value: Value, register: Register) -> Value:
    type_ = prelude.type(register)
    old_lanes = value.register.lanes
    if old_lanes == register.lanes:
        return Value(register, value.parts)
    if old_lanes > register.lanes:
        shifts = range(0, old_lanes, register.lanes)
        low_bits = 2**register.lanes - 1
        parts = [f"({type_})({part} >> {shift} & {low_bits:#x})" for part in value.parts for shift in shifts]
        return Value(register, tuple(parts))
    parts = []
    for group in groups(value.parts, register.lanes // old_lanes):
        shifted = [f"({type_}){part} << {index * old_lanes}" for index, part in enumerate(group)]
        parts.append(f"({type_})({' | '.join(shifted)})")
    return Value(register, tuple(parts))


def _plain(register: Register) -> Register:
    """Return the register of floats or of unsigned integers that has the same C type."""
    return register if register.kind == FLOAT else register.with_kind(UNSIGNED)


def _halved(prelude: Prelude, value: Value) -> Value:
    whole = _plain(value.register)
    half = whole.with_lanes(whole.lanes // 2)
    names = []
    for index, stem in enumerate(["low", "high"]):
        if prelude.is_x86 and whole.total_bits == 256:
            body = f"({half})_mm256_extractf128_pd((__m256d)a, {index})"
        elif whole.total_bits == 512:
            body = f"({half})_mm512_extractf64x4_pd((__m512d)a, {index})"
        else:
            body = built(prelude, half, [f"a[{index * half.lanes + at}]" for at in range(half.lanes)])
        if index == 0 and prelude.is_x86 and whole.total_bits >= 256:
            cast = intrinsic(whole, f"castpd{whole.total_bits}_pd{half.total_bits}")
            body = f"({half}){cast}((__m{whole.total_bits}d)a)"
        names.append(prelude.helper(f"{stem}_{whole}", half, {"a": whole}, body))
    parts = tuple(call(name, part) for part in value.parts for name in names)
    return Value(value.register.with_lanes(half.lanes), parts)


def _joined(prelude: Prelude, value: Value) -> Value:
    half = _plain(value.register)
    whole = half.with_lanes(2 * half.lanes)
    if prelude.is_x86 and whole.total_bits == 256:
        body = f"({whole})_mm256_insertf128_pd(_mm256_castpd128_pd256((__m128d)a), (__m128d)b, 1)"
    elif whole.total_bits == 512:
        body = f"({whole})_mm512_insertf64x4(_mm512_castpd256_pd512((__m256d)a), (__m256d)b, 1)"
    else:
        body = built(prelude, whole, [f"{name}[{at}]" for name in "ab" for at in range(half.lanes)])
    name = prelude.helper(f"join_{half}", whole, {"a": half, "b": half}, body)
    parts = tuple(call(name, *pair) for pair in groups(value.parts, 2))
    return Value(value.register.with_lanes(whole.lanes), parts)


def converted(prelude: Prelude, value: Value, register: Register) -> Value:
    """Convert each lane of a vector as a cast in C does. An integer's kind says whether it is read with a sign."""
    source = value.register
    are_integers = FLOAT not in (source.kind, register.kind)
    if are_integers and source.bits == 2 * register.bits and 2 * source.lanes == register.lanes:
        return Value(register, tuple(_narrowed(prelude, source, *pair) for pair in groups(value.parts, 2)))
    lanes = min(widest_register(each, value.count, prelude.vector_bits).lanes for each in (source, register))
    source = source.with_lanes(lanes)
    target = register.with_lanes(lanes)
    body = _conversion(prelude, source, target)
    name = prelude.helper(f"{target}_from_{source}", _plain(target), {"a": _plain(source)}, body)
    parts = tuple(call(name, part) for part in regrouped(prelude, value, source).parts)
    return regrouped(prelude, Value(target, parts), register)


def _narrowed(prelude: Prelude, source: Register, first: str, second: str) -> str:
    """Return one register with the low halves of the integers in two."""
    source = _plain(source)
    target = Register(UNSIGNED, source.bits // 2, 2 * source.lanes)
    if prelude.is_x86 and source == Register(UNSIGNED, 64, 4):
        evens = "_mm256_shuffle_ps((__m256)a, (__m256)b, 0x88)"
        body = f"({target})_mm256_permute4x64_pd((__m256d){evens}, 0xd8)"
    else:
        body = shuffled(prelude, target, f"({target})a", f"({target})b", range(0, 2 * target.lanes, 2))
    return call(prelude.helper(f"narrow_{source}", target, {"a": source, "b": source}, body), first, second)


def _conversion(prelude: Prelude, source: Register, target: Register) -> str:
    """Return the expression that converts the vector `a`. Left to itself, gcc converts half a register at a time."""
    wider = max(source, target, key=lambda register: register.bits)
    if prelude.has_intrinsics(source) and prelude.has_intrinsics(target):
        names = {"f64": "pd", "f32": "ps", "i32": "epi32", "u32": "epu32", "i64": "epi64", "u64": "epi64"}
        pair = f"{source.scalar} {target.scalar}"
        if pair in ("f32 f64", "f64 f32", "i32 f64", "i32 f32", "i32 i64", "i32 u64", "u32 u64"):
            operation = intrinsic(wider, f"cvt{names[str(source.scalar)]}_{names[str(target.scalar)]}")
            return f"({_plain(target)}){operation}({native(source, 'a')})"
    return f"({_plain(target)})__builtin_convertvector(({source})a, {target})"


def mapped(
    prelude: Prelude, operand: Register, result: Register, operation: Callable[..., str], *values: Value
) -> Value:
    """Apply an operation to each register of the values, once they have as many lanes in a register as `operand`."""
    columns = []
    for value in values:
        is_truth = value.register.kind == MASK or value.register == BOOL
        register = operand.mask if is_truth else value.register.with_lanes(operand.lanes)
        columns.append(regrouped(prelude, value, register).parts)
    return Value(result, tuple(operation(*parts) for parts in zip(*columns, strict=True)))
