"""The instructions that compare and select, with the patterns among them for which x86 has something shorter."""

import functools

from poseidon_lab.frontends.llvm.syntax import Statement, TypedValue
from poseidon_lab.packages.translation import floats, lanes, masks
from poseidon_lab.packages.translation.frame import Frame
from poseidon_lab.packages.translation.prelude import Prelude, call
from poseidon_lab.packages.translation.reading import Function, constant_lanes, is_all_true, is_mask, is_zero
from poseidon_lab.packages.translation.registers import (
    BOOL,
    CHAR_POINTER,
    FLOAT,
    MASK,
    UNSIGNED,
    Register,
    Value,
    literal,
)


def compare(frame: Frame, statement: Statement) -> Value:
    prelude = frame.prelude
    predicate = _predicate(statement)
    left, right = statement.operands
    if test := _test_of_mask(frame, predicate, left, right):
        return Value(BOOL, (test,))
    register = frame.register(left.type)
    if register.kind == MASK:
        register = BOOL
    if register.is_vector and not prelude.has_bit_masks and _is_spread_mask(frame.function, left):
        parts = frame.value(left).parts
        if predicate == "slt" and is_zero(right):
            return Value(register.mask, parts)
        if predicate == "sgt" and constant_lanes(right) == [-1] * right.type.count:
            return Value(register.mask, tuple(f"~{part}" for part in parts))
    operation = functools.partial(masks.compared, prelude, predicate, register)
    return lanes.mapped(prelude, register, register.mask, operation, frame.value(left), frame.value(right))


def _predicate(comparison: Statement) -> str:
    (predicate,) = comparison.keywords & masks.PREDICATES
    return predicate


def _test_of_mask(frame: Frame, predicate: str, left: TypedValue, right: TypedValue) -> str | None:
    """Translate a comparison that asks whether a mask, read as an integer, has no lane or all of them."""
    source = frame.function.source_of(left)
    if not source or source.opcode != "bitcast" or not is_mask(source.operands[0].type):
        return None
    if predicate not in ("eq", "ne") or not left.type.is_integer or right.value not in (0, -1):
        return None
    all_lanes = right.value == -1
    holds = masks.holds_in(frame.prelude, frame.value(source.operands[0]), all_lanes=all_lanes)
    return holds if all_lanes == (predicate == "eq") else f"(!{holds})"


def _is_spread_mask(function: Function, vector: TypedValue) -> bool:
    """Tell whether each lane of a vector is known to be all ones or all zeros."""
    waiting = [vector]
    seen = set()
    while waiting:
        operand = waiting.pop()
        source = function.source_of(operand)
        if not source or operand.type.name != "vector" or operand.type.count != vector.type.count:
            return False
        if operand.value in seen or (source.opcode == "sext" and is_mask(source.operands[0].type)):
            continue
        seen.add(operand.value)
        is_fence = source.callee.startswith("@llvm.arithmetic.fence.")
        if not is_fence and source.opcode not in ("and", "or", "xor", "bitcast"):
            return False
        waiting += source.operands
    return True


def select(frame: Frame, statement: Statement, name: str) -> list[Value]:
    condition, if_true, if_false = statement.operands
    if on_floats := _select_by_own_comparison(frame, statement):
        return [on_floats]
    if condition.type.name == "vector":
        return [_select_lanes(frame, frame.register(statement.type, name), condition, if_true, if_false)]
    test = frame.text(condition)
    results = []
    for first, second in zip(frame.leaves(if_true), frame.leaves(if_false), strict=True):
        register = second.register if first.scalars else first.register
        rows = zip(*(lanes.regrouped(frame.prelude, value, register).parts for value in (first, second)))
        results.append(Value(register, tuple(_chosen(frame.prelude, register, test, *row) for row in rows)))
    return results


def _select_by_own_comparison(frame: Frame, statement: Statement) -> Value | None:
    """Translate a choice between floats by a comparison of such floats, if it is a minimum, a maximum or scalar."""
    prelude = frame.prelude
    condition, *choices = statement.operands
    comparison = frame.function.source_of(condition)
    if not comparison or comparison.opcode != "fcmp" or comparison.type != statement.type:
        return None
    register = frame.register(statement.type)
    predicate = _predicate(comparison)
    compared = [frame.value(operand) for operand in comparison.operands]
    chosen = [frame.value(operand) for operand in choices]
    if predicate in ("olt", "ogt") and chosen in (compared, compared[::-1]):
        extremum = "min" if (predicate == "olt") == (chosen == compared) else "max"
        operation = functools.partial(floats.first_if_beyond, prelude, extremum, register)
        return lanes.mapped(prelude, register, register, operation, *chosen)
    if register.kind == FLOAT and statement.type.name != "vector":
        operands = [value.text for value in (*compared, *chosen)]
        return Value(register, (masks.selected_by(prelude, predicate, register, *operands),))
    return None


def _chosen(prelude: Prelude, register: Register, test: str, if_true: str, if_false: str) -> str:
    if register == BOOL and if_false == "0":
        return f"({test} & {if_true})"
    if register == BOOL and if_true == "1":
        return f"({test} | {if_false})"
    chosen = f"({test} ? {if_true} : {if_false})"
    # clang would choose anew between the addresses of each register that lies there.
    return prelude.hidden(register, chosen) if register == CHAR_POINTER else chosen


def _select_lanes(
    frame: Frame, register: Register, condition: TypedValue, if_true: TypedValue, if_false: TypedValue
) -> Value:
    prelude = frame.prelude
    if register.is_vector and not prelude.has_bit_masks:
        for plain, other, where in [(if_false, if_true, True), (if_true, if_false, False)]:
            negation = frame.function.source_of(other)
            if negation and negation.opcode == "fneg" and negation.operands[0].value == plain.value:
                flip = functools.partial(_flipped, prelude, register, where=where)
                return lanes.mapped(
                    prelude, register, register, flip, frame.value(condition), frame.value(plain)
                )

    def on_register(mask: str, first: str, second: str) -> str:
        if register.kind == MASK:
            if is_zero(if_false):
                return f"({mask} & {first})"
            if is_all_true(if_true):
                return f"({mask} | {second})"
            return f"(({mask} & {first}) | ({masks.negated(prelude, register, mask)} & {second}))"
        if is_zero(if_false):
            return masks.kept(prelude, register, mask, first, where=True)
        if is_zero(if_true):
            return masks.kept(prelude, register, mask, second, where=False)
        return masks.selected(prelude, register, mask, first, second)

    values = [frame.value(operand) for operand in (condition, if_true, if_false)]
    return lanes.mapped(prelude, register, register, on_register, *values)


def _flipped(prelude: Prelude, register: Register, mask: str, vector: str, *, where: bool) -> str:
    """Change the sign of the lanes in which the mask is `where`. It takes a register less than a select does."""
    integers = register.with_kind(UNSIGNED)
    signs = lanes.splat(prelude, register, literal(register.scalar, -0.0))
    body = f"({register})(({integers})a ^ ({'' if where else '~'}m & ({integers}){signs}))"
    name = f"negated_{'where' if where else 'unless'}_{register}"
    return call(prelude.helper(name, register, {"m": register.mask, "a": register}, body), mask, vector)
