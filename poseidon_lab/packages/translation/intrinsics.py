"""Calls of LLVM's intrinsics."""

import functools
import math
import re
from collections.abc import Callable

from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import Statement, TypedValue
from poseidon_lab.packages.translation import casts, floats, integers, lanes, libm, masks, memory
from poseidon_lab.packages.translation.frame import Frame
from poseidon_lab.packages.translation.prelude import Prelude, call
from poseidon_lab.packages.translation.reading import Function, Instruction, constant_lanes, is_mask
from poseidon_lab.packages.translation.registers import BOOL, UNSIGNED, Register, Value, literal

# An intrinsic's name ends in the types that it is for.
_TYPE_SUFFIXES = re.compile(r"(\.(v\d+)?[fip]\d+)+$")
_HINTS = ("lifetime.", "assume", "experimental.noalias", "dbg.", "donothing", "sideeffect", "prefetch")
_IDENTITIES = ("expect", "expect.with.probability", "ssa.copy")
_COPIES = ("memcpy", "memmove", "memset", "memcpy.inline", "memset.inline")
_GIVE_NAN_ONLY_FOR_NAN = "fneg fabs copysign fpext fptrunc floor ceil trunc rint round exp".split()
# LLVM's code generator looks back through this many instructions.
_SEARCH_DEPTH = 6


def _name(statement: Statement) -> str:
    return _TYPE_SUFFIXES.sub("", statement.callee.removeprefix("@llvm."))


def translate_intrinsic(frame: Frame, instruction: Instruction) -> list[Value]:
    """Return the value that an intrinsic gives. One that gives none is written as a statement."""
    statement = instruction.statement
    name = _name(statement)
    if statement.type.name == "void":
        _write_effect(frame, name, statement)
        return []
    if name.endswith(".with.overflow"):
        return _with_overflow(frame, name.removesuffix(".with.overflow"), statement)
    if name in ("masked.load", "masked.gather"):
        return [memory.masked_load(frame, statement, is_scattered=name == "masked.gather")]
    if name in libm.INTRINSICS:
        return [libm.translate_libm(frame, name, instruction)]
    if name.startswith("vector.reduce."):
        return [_reduced(frame, name.removeprefix("vector.reduce."), instruction)]
    return [_elementwise(frame, name, instruction)]


def _write_effect(frame: Frame, name: str, statement: Statement) -> None:
    if name in ("masked.store", "masked.scatter"):
        memory.masked_store(frame, statement, is_scattered=name == "masked.scatter")
    elif name in _COPIES:
        target, source, size = map(frame.text, statement.operands[:3])
        copy = call(f"__builtin_{name.removesuffix('.inline')}", target, source, size)
        # In C the pointers must be valid even if there is nothing to copy.
        frame.write(f"{copy};" if constant_lanes(statement.operands[2]) else f"if ({size}) {copy};")
    elif name == "trap":
        frame.write("__builtin_trap();")
    elif not name.startswith(_HINTS):
        raise Unsupported(f"the intrinsic {name} is not supported")


def _elementwise(frame: Frame, name: str, instruction: Instruction) -> Value:
    statement = instruction.statement
    function = frame.function
    prelude = frame.prelude
    values = [frame.value(operand) for operand in statement.operands]
    register = frame.register(statement.type)
    if name in _IDENTITIES:
        return values[0]
    if name == "arithmetic.fence":
        source = function.source_of(statement.operands[0])
        # A fence on a bitcast hides a mask, and the result of each comparison is hidden already.
        if source and source.opcode == "bitcast":
            return values[0]
        return lanes.mapped(prelude, register, register, functools.partial(prelude.hidden, register), *values)
    if name in ("fptosi.sat", "fptoui.sat"):
        return casts.cast(prelude, name.removesuffix(".sat"), values[0], register)
    if name in ("scmp", "ucmp"):
        return _three_way(prelude, name[0], register.scalar, values)
    if name == "is.fpclass":
        return _in_classes(frame, statement, values[0])
    if name in ("fma", "fmuladd") and register.is_vector and prelude.has_intrinsics(register):
        return _fused(frame, instruction)
    operation: Callable[..., str]
    if name in integers.INTRINSICS:
        values = values[: integers.INTRINSICS[name]]
        operation = functools.partial(integers.applied, prelude, name, register)
    elif name in floats.EXACT:
        operation = functools.partial(floats.exact, prelude, name, register)
    elif name in ("minnum", "maxnum") and _is_never_nan(
        function, statement.operands[1], function.block_of[instruction]
    ):
        # LLVM then needs only x86's own instruction, which gives the right operand between zeros of two signs.
        operation = functools.partial(floats.first_if_beyond, prelude, name[:3], register)
    elif name in floats.EXTREMA:
        operation = functools.partial(floats.extremum, prelude, name, register)
    else:
        raise Unsupported(f"the intrinsic {name} is not supported")
    return lanes.mapped(prelude, register, register, operation, *values)


def _fused(frame: Frame, instruction: Instruction) -> Value:
    """Translate a vector's fma, with the negations of its operands in the instruction.

    gcc would compute a negation that has several uses, and so spend a register on it.
    """
    function = frame.function
    values = []
    is_negated = []
    for operand in instruction.statement.operands:
        source = function.definition_of(operand)
        # In another block, the variable that was negated may have been assigned again.
        is_near = source is not None and function.block_of[source] == function.block_of[instruction]
        if source and is_near and source.opcode == "fneg":
            values.append(frame.value(source.statement.operands[0]))
            is_negated.append(True)
        else:
            values.append(frame.value(operand))
            is_negated.append(False)
    left, right, addend = is_negated
    register = frame.register(instruction.statement.type)
    operation = functools.partial(
        floats.fused, frame.prelude, register, negates_product=left != right, subtracts=addend
    )
    return lanes.mapped(frame.prelude, register, register, operation, *values)


def _is_never_nan(function: Function, operand: TypedValue, block: str, depth: int = 0) -> bool:
    """Tell whether LLVM's code generator, which sees one block at a time, knows that a float is no NaN."""
    if numbers := constant_lanes(operand):
        return not any(map(math.isnan, numbers))
    source = function.definition_of(operand)
    if not source or function.block_of[source] != block or depth >= _SEARCH_DEPTH:
        return False
    name = _name(source.statement) or source.opcode

    def are_never_nan(*positions: int) -> list[bool]:
        return [_is_never_nan(function, source.operands[at], block, depth + 1) for at in positions]

    if name == "select":
        return all(are_never_nan(1, 2))
    if name in ("minnum", "maxnum"):
        return any(are_never_nan(0, 1))
    if name in _GIVE_NAN_ONLY_FOR_NAN:
        return all(are_never_nan(0))
    return name in ("sitofp", "uitofp")


def _three_way(prelude: Prelude, sign: str, result: Register, values: list[Value]) -> Value:
    scalar = values[0].register.scalar

    def on_lane(left: str, right: str) -> str:
        above, below = (masks.compared(prelude, sign + each, scalar, left, right) for each in ("gt", "lt"))
        return integers.wrapped(prelude, result, f"({above} - {below})")

    return lanes.mapped(prelude, scalar, result, on_lane, *values)


def _in_classes(frame: Frame, statement: Statement, value: Value) -> Value:
    """Translate is.fpclass. Each class of floats, such as the negative subnormals, is a range of their bits."""
    prelude = frame.prelude
    register = value.register.with_kind(UNSIGNED)
    fraction_bits = 52 if register.bits == 64 else 23
    sign = 2 ** (register.bits - 1)
    normal = 2**fraction_bits
    infinity = sign - normal
    quiet = infinity + normal // 2
    positive = [(0, 1), (1, normal), (normal, infinity), (infinity, infinity + 1)]
    nans = [
        [(start, end), (sign + start, sign + end)] for start, end in [(infinity + 1, quiet), (quiet, sign)]
    ]
    classes = [*nans, *([(sign + start, sign + end)] for start, end in reversed(positive))]
    classes += [[each] for each in positive]
    wanted = statement.operands[1].value
    ranges: list[tuple[int, int]] = []
    for start, end in sorted(
        each for bit, members in enumerate(classes) if wanted >> bit & 1 for each in members
    ):
        if ranges and ranges[-1][1] == start:
            start, _ = ranges.pop()
        ranges.append((start, end))

    def constant(number: int) -> str:
        return lanes.splat(prelude, register, literal(register.scalar, number))

    def on_register(bits: str) -> str:
        tests = [
            masks.compared(
                prelude, "ule", register, f"({bits} - {constant(start)})", constant(end - start - 1)
            )
            for start, end in ranges
        ]
        return f"({' | '.join(tests)})" if tests else lanes.splat(prelude, register.mask, "0")

    bits = casts.reinterpreted(prelude, value, register)
    return lanes.mapped(prelude, register, register.mask, on_register, bits)


def _with_overflow(frame: Frame, operation: str, statement: Statement) -> list[Value]:
    prelude = frame.prelude
    values = [frame.value(operand) for operand in statement.operands]
    register = values[0].register
    result = functools.partial(integers.binary, prelude, operation[1:], register)
    overflows = functools.partial(integers.overflows, prelude, operation, register)
    return [
        lanes.mapped(prelude, register, register, result, *values),
        lanes.mapped(prelude, register, register.mask, overflows, *values),
    ]


def _reduced(frame: Frame, name: str, instruction: Instruction) -> Value:
    """Combine the lanes of a vector. Floats are added and multiplied in order, after a first operand."""
    prelude = frame.prelude
    *start, vector = instruction.operands
    value = frame.value(vector)
    if is_mask(vector.type):
        if name in ("xor", "add"):
            return Value(BOOL, (f"({' ^ '.join(lanes.scalars_of(prelude, value))})",))
        return Value(
            BOOL, (masks.holds_in(prelude, value, all_lanes=name in ("and", "mul", "umin", "smax")),)
        )

    def combined(register: Register, left: str, right: str) -> str:
        if name in floats.SYMBOLS:
            return f"({left} {floats.SYMBOLS[name]} {right})"
        if name in integers.OPCODES:
            return integers.binary(prelude, name, register, left, right)
        if name in integers.INTRINSICS:
            return integers.applied(prelude, name, register, left, right)
        extremum = {"fmin": "minnum", "fmax": "maxnum", "fminimum": "minimum", "fmaximum": "maximum"}.get(
            name
        )
        if extremum is None:
            raise Unsupported(f"the reduction {name} is not supported")
        return floats.extremum(prelude, extremum, register, left, right)

    if not start:
        merged = functools.reduce(functools.partial(combined, value.register), value.parts)
        value = frame.stored(f"{instruction.result}.lanes", Value(value.register, (merged,)))
    scalar = value.register.scalar
    scalars = [*map(frame.text, start), *lanes.scalars_of(prelude, value)]
    return Value(scalar, (functools.reduce(functools.partial(combined, scalar), scalars),))
