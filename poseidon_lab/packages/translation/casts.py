"""Conversions between types."""

import re

from poseidon_lab.frontends.llvm.llvm_types import LLVMType
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.packages.translation import masks
from poseidon_lab.packages.translation.integers import wrapped
from poseidon_lab.packages.translation.lanes import converted, mapped, regrouped, scalars_of, splat
from poseidon_lab.packages.translation.prelude import Prelude, call
from poseidon_lab.packages.translation.reading import is_mask, lane_count
from poseidon_lab.packages.translation.registers import (
    ADDRESS,
    FLOAT,
    MASK,
    SIGNED,
    UNSIGNED,
    Register,
    Value,
    literal,
)

_VECTOR_CAST = re.compile(r"^\(\w+x\d+\)(?=v_)")
_READS_A_SIGN = ("sext", "sitofp")


def cast(prelude: Prelude, opcode: str, value: Value, target: Register) -> Value:
    """Convert each lane by one of LLVM's casts other than bitcast."""
    source = value.register
    if opcode in ("fptosi", "fptoui") or not source.is_vector or not target.is_vector:
        scalars = scalars_of(prelude, value)
        parts = tuple(_scalar_cast(prelude, opcode, source.scalar, target.scalar, each) for each in scalars)
        return Value(target.scalar, parts)
    if source.kind == MASK:
        return _from_mask(prelude, opcode, value, target)
    if target.kind == MASK:
        one = splat(prelude, source, literal(source.scalar, 1))
        parts = tuple(masks.compared(prelude, "eq", source, f"({part} & {one})", one) for part in value.parts)
        return Value(source.mask, parts)
    if ADDRESS in (source.kind, target.kind) and source.bits == target.bits:
        return Value(target, value.parts)
    if source.kind != FLOAT:
        value = Value(source.with_kind(SIGNED if opcode in _READS_A_SIGN else UNSIGNED), value.parts)
    plain = target if target.kind == FLOAT else target.with_kind(UNSIGNED)
    return Value(target, converted(prelude, value, plain).parts)


def _from_mask(prelude: Prelude, opcode: str, mask: Value, target: Register) -> Value:
    if opcode == "sext":
        return mapped(prelude, target, target, lambda part: masks.as_lanes(prelude, target.mask, part), mask)
    if_true = splat(prelude, target, literal(target.scalar, -1 if opcode == "sitofp" else 1))
    return mapped(
        prelude, target, target, lambda part: masks.kept(prelude, target, part, if_true, where=True), mask
    )


def _scalar_cast(prelude: Prelude, opcode: str, source: Register, target: Register, operand: str) -> str:
    if opcode in ("fptosi", "fptoui"):
        return _saturated(prelude, source, target, operand, is_signed=opcode == "fptosi")
    if opcode in _READS_A_SIGN:
        operand = masks.signed(prelude, source, operand)
    if ADDRESS in (source.kind, target.kind):
        operand = f"(uintptr_t){operand}"
    if target.kind == UNSIGNED and opcode != "zext":
        return wrapped(prelude, target, operand)
    return f"({prelude.type(target)}){operand}"


def _saturated(prelude: Prelude, source: Register, target: Register, operand: str, *, is_signed: bool) -> str:
    """Convert a float to the nearest integer of the type towards zero, and NaN to 0. C's cast would be undefined."""
    end = 2 ** (target.bits - 1) if is_signed else 2**target.bits
    least = -end if is_signed else 0
    plain = wrapped(prelude, target, f"({SIGNED if is_signed else UNSIGNED}{target.stored_bits})a")
    beyond = literal(source, end) if end < 2**128 else literal(source, float("inf"))
    if is_signed:
        is_within = f"__builtin_fabs{'f' if source.bits == 32 else ''}(a) < {beyond}"
    else:
        is_within = f"a >= 0 && a < {beyond}"
    body = [
        f"if (__builtin_expect({is_within}, 1)) return {plain};",
        f"return a > 0 ? {literal(target, end - 1)} : a < 0 ? {literal(target, least)} : 0;",
    ]
    name = f"{target.with_kind(SIGNED) if is_signed else target}_from_{source}"
    return call(prelude.helper(name, target, {"a": source}, body), operand)


def bitcast(
    prelude: Prelude, value: Value, source_type: LLVMType, type_: LLVMType, target: Register
) -> Value:
    """Read the bits of a value as another type, whose registers are to be like `target`."""
    if source_type == type_:
        return value
    if is_mask(source_type):
        value = Value(Register(UNSIGNED, value.count), (masks.as_integer(prelude, value),))
    if not is_mask(type_):
        return reinterpreted(prelude, value, target)
    count = lane_count(type_)
    return masks.from_integer(
        prelude, target, count, reinterpreted(prelude, value, Register(UNSIGNED, count)).text
    )


def reinterpreted(prelude: Prelude, value: Value, target: Register) -> Value:
    source = value.register
    if source.scalar == target.scalar:
        return value
    if source.bits != source.stored_bits or target.bits != target.stored_bits:
        return _repacked(prelude, value, target)
    size = max(min(source.total_bits, target.total_bits), source.bits, target.bits)
    source = source.with_lanes(size // source.bits)
    target = target.with_lanes(size // target.bits)
    parts = regrouped(prelude, value, source).parts
    if source.is_vector and target.is_vector:
        return Value(target, tuple(f"({prelude.type(target)}){_VECTOR_CAST.sub('', part)}" for part in parts))
    body = [f"{prelude.declaration(target, 'r')};", "__builtin_memcpy(&r, &a, sizeof r);", "return r;"]
    name = prelude.helper(f"{source}_as_{target}", target, {"a": source}, body)
    return Value(target, tuple(call(name, part) for part in parts))


def _repacked(prelude: Prelude, value: Value, target: Register) -> Value:
    """Reinterpret by shifting, where lanes have a width that no C type has."""
    source = value.register.scalar
    total = source.bits * value.count
    if total > 128:
        raise Unsupported(f"a bitcast of {total} bits with lanes of an odd width is not supported")
    type_ = "u64" if total <= 64 else "u128"
    pieces = scalars_of(prelude, reinterpreted(prelude, value, source.with_kind(UNSIGNED)))
    whole = " | ".join(f"({type_}){piece} << {index * source.bits}" for index, piece in enumerate(pieces))
    lane = target.scalar.with_kind(UNSIGNED)
    parts = tuple(wrapped(prelude, lane, f"(({whole}) >> {shift})") for shift in range(0, total, lane.bits))
    return reinterpreted(prelude, Value(lane, parts), target.scalar)
