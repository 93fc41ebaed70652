"""Comparisons, and the masks that they give: as the condition of a select, as an integer, and as lanes of integers."""

from poseidon_lab.packages.translation.lanes import built, groups, regrouped, splat
from poseidon_lab.packages.translation.prelude import (
    Prelude,
    call,
    intrinsic,
    native,
    precision_letter,
    with_assembly,
)
from poseidon_lab.packages.translation.registers import (
    ADDRESS,
    BOOL,
    FLOAT,
    SIGNED,
    UNSIGNED,
    Register,
    Value,
    literal,
)

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# Each of LLVM's comparisons of floats has a C expression, in which `~` negates, and a predicate of AVX.
_FLOAT_PREDICATES = {
    "oeq": ("({a} == {b})", "EQ_OQ"),
    "ogt": ("({a} > {b})", "GT_OQ"),
    "oge": ("({a} >= {b})", "GE_OQ"),
    "olt": ("({a} < {b})", "LT_OQ"),
    "ole": ("({a} <= {b})", "LE_OQ"),
    "one": ("(({a} < {b}) | ({a} > {b}))", "NEQ_OQ"),
    "ord": ("(({a} == {a}) & ({b} == {b}))", "ORD_Q"),
    "ueq": ("(~(({a} < {b}) | ({a} > {b})))", "EQ_UQ"),
    "ugt": ("(~({a} <= {b}))", "NLE_UQ"),
    "uge": ("(~({a} < {b}))", "NLT_UQ"),
    "ult": ("(~({a} >= {b}))", "NGE_UQ"),
    "ule": ("(~({a} > {b}))", "NGT_UQ"),
    "une": ("({a} != {b})", "NEQ_UQ"),
    "uno": ("(({a} != {a}) | ({b} != {b}))", "UNORD_Q"),
    "true": ("(({a} == {a}) | ({a} != {a}))", "TRUE_UQ"),
    "false": ("(({a} == {a}) & ({a} != {a}))", "FALSE_OQ"),
}
_SCALAR_PREDICATES = {
    "one": "__builtin_islessgreater({a}, {b})",
    "ueq": "(!__builtin_islessgreater({a}, {b}))",
    "ord": "(!__builtin_isunordered({a}, {b}))",
    "uno": "__builtin_isunordered({a}, {b})",
}
PREDICATES = {*_FLOAT_PREDICATES, "eq", "ne", "slt", "sle", "sgt", "sge"}


def signed(prelude: Prelude, register: Register, operand: str) -> str:
    """Return an integer, or a vector of them, as the signed C type that holds it."""
    type_ = prelude.type(register.with_kind(SIGNED))
    spare_bits = register.stored_bits - register.bits
    if not spare_bits:
        return f"({type_}){operand}"
    return f"(({type_})((u{register.stored_bits}){operand} << {spare_bits}) >> {spare_bits})"


def compared(prelude: Prelude, predicate: str, register: Register, left: str, right: str) -> str:
    """Compare two registers by one of LLVM's predicates."""
    if register.kind == ADDRESS:
        if not register.is_vector and predicate not in ("eq", "ne"):
            left = f"(u64){left}"
            right = f"(u64){right}"
        register = register.with_kind(UNSIGNED)
    if not register.is_vector:
        return _comparison(prelude, predicate, register, left, right)
    if prelude.has_intrinsics(register) and register.kind == FLOAT:
        operation = intrinsic(register, "cmp_*_mask" if prelude.has_bit_masks else "cmp_*")
        body = f"({prelude.type(register.mask)}){operation}(a, b, _CMP_{_FLOAT_PREDICATES[predicate][1]})"
    elif prelude.has_intrinsics(register) and prelude.has_bit_masks:
        relation = "neq" if predicate == "ne" else predicate[-2:]
        lanes = f"ep{'u' if predicate.startswith('u') else 'i'}{register.bits}"
        operation = intrinsic(register, f"cmp{relation}_{lanes}_mask")
        body = call(operation, native(register, "a"), native(register, "b"))
    elif prelude.has_bit_masks:
        truths = [
            _comparison(prelude, predicate, register.scalar, f"a[{index}]", f"b[{index}]")
            for index in range(register.lanes)
        ]
        body = built(prelude, register.mask, truths)
    else:
        body = f"({prelude.type(register.mask)}){_comparison(prelude, predicate, register, 'a', 'b')}"
    if not prelude.has_bit_masks:
        # Otherwise clang would pack the lanes into narrower ones, and spread them out again for each use.
        body = prelude.hidden(register.with_kind(UNSIGNED), body)
    name = prelude.helper(f"{predicate}_{register}", register.mask, {"a": register, "b": register}, body)
    return call(name, left, right)


def _comparison(prelude: Prelude, predicate: str, register: Register, left: str, right: str) -> str:
    if register.kind == FLOAT:
        template, _ = _FLOAT_PREDICATES[predicate]
        if not register.is_vector:
            template = _SCALAR_PREDICATES.get(predicate, template.replace("~", "!"))
        return template.format(a=left, b=right)
    if predicate.startswith("s"):
        left = signed(prelude, register, left)
        right = signed(prelude, register, right)
    return f"({left} {_RELATIONS[predicate[-2:]]} {right})"


def selected(prelude: Prelude, register: Register, mask: str, if_true: str, if_false: str) -> str:
    """Choose each lane from one of two registers. The mask is of the type `register.mask`."""
    if not register.is_vector:
        return f"({mask} ? {if_true} : {if_false})"
    if register.kind == ADDRESS:
        register = register.with_kind(UNSIGNED)
    integers = register.with_kind(UNSIGNED)
    if prelude.has_intrinsics(register) and prelude.has_bit_masks:
        blend = call(intrinsic(register, "mask_blend_*"), "m", native(register, "b"), native(register, "a"))
    elif prelude.has_intrinsics(register):
        return call(_blend(prelude, register), mask, if_true, if_false)
    else:
        lanes = as_lanes(prelude, register.mask, "m")
        blend = f"(({lanes} & ({integers})a) | (~{lanes} & ({integers})b))"
    parameters = {"m": register.mask, "a": register, "b": register}
    name = prelude.helper(f"select_{register}", register, parameters, f"({register}){blend}")
    return call(name, mask, if_true, if_false)


def _blend(prelude: Prelude, register: Register) -> str:
    """Define AVX's select. For the intrinsic, gcc 12 would first compare the mask with zero."""
    floats = register.with_kind(FLOAT)
    blend = call(intrinsic(floats, "blendv_*"), *(native(floats, name) for name in "bam"))
    steps = [(f"vblendvp{precision_letter(register)}", "r", "b", "a", "m")]
    body = with_assembly(register, f"({register}){blend}", steps)
    return prelude.helper(
        f"select_{register}", register, {"m": register.mask, "a": register, "b": register}, body
    )


def selected_by(prelude: Prelude, predicate: str, register: Register, *operands: str) -> str:
    """Compare the first two operands, and choose the third or else the fourth, which are floats of the same type."""
    left, right, if_true, if_false = operands
    if register.is_vector or not prelude.is_x86:
        return selected(
            prelude, register, compared(prelude, predicate, register, left, right), if_true, if_false
        )
    # Between scalars gcc would branch, which is slow where the data decide.
    letter = precision_letter(register)
    steps = [
        (f"vcmp{_FLOAT_PREDICATES[predicate][1].lower()}s{letter}", "m", "x", "y"),
        (f"vblendvp{letter}", "r", "b", "a", "m"),
    ]
    body = with_assembly(register, f"{compared(prelude, predicate, register, 'x', 'y')} ? a : b", steps)
    return call(
        prelude.helper(f"if_{predicate}_{register}", register, dict.fromkeys("xyab", register), body),
        *operands,
    )


def kept(prelude: Prelude, register: Register, mask: str, vector: str, *, where: bool) -> str:
    """Keep the lanes of a vector in which the mask is `where`, and clear the others. It costs less than a select."""
    if prelude.has_bit_masks or not register.is_vector:
        zero = splat(prelude, register, literal(register.scalar, 0))
        return selected(prelude, register, mask, *((vector, zero) if where else (zero, vector)))
    integers = register.with_kind(UNSIGNED)
    body = f"({prelude.type(register)})({'' if where else '~'}m & ({integers})a)"
    name = f"{'where' if where else 'unless'}_{register}"
    return call(prelude.helper(name, register, {"m": register.mask, "a": register}, body), mask, vector)


def as_lanes(prelude: Prelude, register: Register, mask: str) -> str:
    """Return a mask as a vector of integers, each of which is all ones or all zeros."""
    if not prelude.has_bit_masks:
        return mask
    integers = register.with_kind(UNSIGNED)
    if prelude.has_intrinsics(integers):
        body = f"({integers}){intrinsic(integers, 'movm_*')}(m)"
    else:
        body = built(
            prelude, integers, [f"(u{register.bits})-(m >> {at} & 1)" for at in range(register.lanes)]
        )
    return call(prelude.helper(f"lanes_{register}", integers, {"m": register}, body), mask)


def _bits(prelude: Prelude, register: Register, mask: str) -> str:
    """Return an integer with a bit for each lane of one register."""
    if prelude.has_bit_masks or register == BOOL:
        return mask
    floats = register.with_kind(FLOAT)
    if prelude.has_intrinsics(floats):
        body = call(intrinsic(floats, "movemask_*"), native(floats, "m"))
    else:
        body = " | ".join(f"(u32)(m[{index}] & 1) << {index}" for index in range(register.lanes))
    return call(prelude.helper(f"bits_{register}", Register(UNSIGNED, 32), {"m": register}, body), mask)


def as_integer(prelude: Prelude, mask: Value) -> str:
    """Return the integer that has a bit for each lane of a mask."""
    type_ = f"u{Register(UNSIGNED, mask.count).stored_bits}"
    terms = [f"({type_}){_bits(prelude, mask.register, part)}" for part in mask.parts]
    shifted = [f"{term} << {index * mask.register.lanes}" for index, term in enumerate(terms)]
    return f"({' | '.join([terms[0], *shifted[1:]])})"


def from_integer(prelude: Prelude, register: Register, count: int, integer: str) -> Value:
    """Return the mask that has a lane for each of an integer's `count` bits."""
    low_bits = 2**register.lanes - 1
    pieces = [f"({integer} >> {shift} & {low_bits:#x})" for shift in range(0, count, register.lanes)]
    if prelude.has_bit_masks or register == BOOL:
        return Value(register, tuple(f"({prelude.type(register)}){piece}" for piece in pieces))
    integers = register.with_kind(UNSIGNED)
    if register.lanes <= register.bits:
        own_bits = built(
            prelude, integers, [literal(integers.scalar, 1 << at) for at in range(register.lanes)]
        )
        body = f"({integers})(({splat(prelude, integers, 'a')} & {own_bits}) == {own_bits})"
    else:
        body = built(prelude, register, [f"(a >> {at} & 1)" for at in range(register.lanes)])
    name = prelude.helper(f"mask_{register}", register, {"a": Register(UNSIGNED, 32)}, body)
    return Value(register, tuple(call(name, piece) for piece in pieces))


def holds_in(prelude: Prelude, mask: Value, *, all_lanes: bool) -> str:
    """Tell whether a mask holds in all its lanes, or else in any. Its registers are merged before they are tested."""
    parts = list(mask.parts)
    while len(parts) > 1:
        parts = [f"({(' & ' if all_lanes else ' | ').join(pair)})" for pair in groups(parts, 2)]
    bits = _bits(prelude, mask.register, parts[0])
    return f"({bits} == {2**mask.register.lanes - 1:#x}u)" if all_lanes else f"({bits} != 0)"


def negated(prelude: Prelude, register: Register, mask: str) -> str:
    return f"({mask} ^ {splat(prelude, register, '1')})"


def for_lanes_of(prelude: Prelude, mask: Value, register: Register) -> tuple[str, ...]:
    """Return the registers of a mask in the form that goes with registers of this type."""
    return regrouped(prelude, mask, register.mask).parts
