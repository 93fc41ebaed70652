"""Expansions and 16-bit formats, computed with binary32 and binary64 operations.

A value of an emulated format is held in one or more parts, which are floats of its carrier format. `EMULATED` says
how many and which. `emulated` rewrites a function in terms of those parts, and `emulated_expr` an expression.
"""

import functools
import math
from collections.abc import Container, Sequence
from dataclasses import replace
from fractions import Fraction

from poseidon_lab.ir import expansions, passes
from poseidon_lab.ir.expansions import Parts
from poseidon_lab.ir.expr import Expr, call, converted, num, partial_derivative, stamped, var, walk
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import STRICT, Alloca, Instr, Load, Phi, Select, Store
from poseidon_lab.ir.lowering import lower_all
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import EMULATED, F32, F64, HALVES, PTR, Type, round_to
from poseidon_lab.ir.values import Const, Operand, Value

# A GPU does each of these in one 16-bit instruction. The rest are computed in binary32 and rounded.
HALF_OPERATIONS = frozenset({"neg", "add", "sub", "mul", "fma"})
# This is pi to twice the precision of binary64: the sine of the float nearest to pi is what that float lacks.
_PI = Fraction(math.pi) + Fraction(math.sin(math.pi))
# The parts of a named value are named with these.
_PART_SUFFIXES = ("", "_lo", "_lo2", "_lo3")


def _layout(type_: Type) -> tuple[Type, int]:
    """The carrier format of a type, and its number of parts. A type that is not emulated carries itself."""
    return EMULATED.get(type_, (type_, 1))


def _rounded_to_half(value: Expr, type_: Type) -> Expr:
    """An expression that rounds `value` to the nearest float of a 16-bit format, and holds that in binary32.

    It adds and subtracts, in binary64, a number so large that its last bit is worth the 16-bit format's spacing at
    `value`. The addition rounds away all the bits below that spacing.
    """
    fmt = type_.format
    wide = converted(value, F64)
    magnitude = call("fabs", wide)
    # The spacing stays the same among the subnormals, and does not matter beyond the largest number.
    clamped = call("fmin", call("fmax", magnitude, fmt.smallest_normal), 2 * fmt.largest)
    shift = call("pow2", call("logb", clamped)) * 2.0 ** (F64.format.precision - fmt.precision)
    rounded = (magnitude + shift) - shift
    with_overflow = call("select", call("gt", rounded, fmt.largest), math.inf, rounded)
    return converted(_in_binary64(call("copysign", with_overflow, wide)), F32)


def _in_binary64(expr: Expr) -> Expr:
    """The expression with binary64 as the type of its untyped nodes."""
    return stamped([expr], F64)[0]


def _converted_parts(parts: Parts, target: Type) -> Parts:
    """Convert a number that is given by its parts to the format `target`, and return the new parts."""
    carrier, count = _layout(target)
    has_binary32_parts = parts[0].type is F32 and len(parts) > 1
    if has_binary32_parts and (carrier is F64 or target in HALVES):
        parts = [_sum_in_binary64(parts)]
    if target in HALVES:
        return [_rounded_to_half(parts[0], target)]
    if parts[0].type is F64 and carrier is F32:
        return _split_into_binary32(parts[0], count)
    kept = [converted(part, carrier) for part in parts[:count]]
    return kept + [num(0, carrier)] * (count - len(kept))


def _sum_in_binary64(parts: Parts) -> Expr:
    """The sum of the parts, from the smallest up."""
    total = converted(parts[-1], F64)
    for part in reversed(parts[:-1]):
        total = _in_binary64(converted(part, F64) + total)
    return total


def _split_into_binary32(value: Expr, count: int) -> Parts:
    """The expansion of a binary64 value: each part is the rounding of what the parts before it leave over."""
    parts = []
    rest = value
    for _ in range(count):
        part = converted(rest, F32)
        parts.append(part)
        rest = _in_binary64(rest - converted(part, F64))
    return parts


def _constant_parts(constant: Const) -> list[Const]:
    """The parts of a constant, which together hold as much of the number that was meant as they can."""
    carrier, count = _layout(constant.type)
    if count == 1 or not math.isfinite(constant.value):
        return [Const(constant.value, carrier)] + [Const(0.0, carrier)] * (count - 1)
    parts = []
    rest = _best_fraction(constant)
    for _ in range(count):
        part = round_to(rest, carrier)
        parts.append(Const(part, carrier))
        rest = rest - Fraction(part) if math.isfinite(part) else Fraction(0)
    return parts


def _best_fraction(constant: Const) -> Fraction:
    """The number that a finite constant means, if that is rational or pi, and otherwise its float."""
    meaning = constant.meaning
    if meaning.op == "PI":
        return _PI
    if meaning.op == "num":
        return meaning.value
    return Fraction(constant.value)


def _operation_parts(op: str, type_: Type, operands: Sequence[Parts]) -> Parts:
    """The parts of the result of an operation or a cast in `type_`, as typed expressions of its operands' parts."""
    if op == "cast":
        return _converted_parts(operands[0], type_)
    if type_ in HALVES:
        # Binary64 imitates a GPU's 16-bit instruction, which rounds only once.
        wide = F64 if op in HALF_OPERATIONS else F32
        args = tuple(converted(parts[0], wide) for parts in operands)
        return [_rounded_to_half(Expr(op, args, type_=wide), type_)]
    carrier, _ = _layout(type_)
    if op in expansions.SUPPORTED:
        return stamped(expansions.operate(op, *operands), carrier)
    return stamped(_corrected_library_call(op, operands, carrier), carrier)


def _corrected_library_call(op: str, operands: Sequence[Parts], carrier: Type) -> Parts:
    """The parts of a libm function's result on operands of two parts.

    The library is called on the high parts. Each low part then adds a first-order correction, unless the
    corrections' sum is not finite.
    """
    highs = [high for high, _ in operands]
    result = call(op, *highs)
    correction = num(0)
    for position, (_, low) in enumerate(operands):
        # Equal expressions are one object, so this tests for the constant 0.
        if low is not num(0, carrier):
            correction = call("fma", partial_derivative(op, position, highs, result), low, correction)
    is_finite = call("lt", call("fabs", correction), math.inf)
    return expansions.two_sum(result, call("select", is_finite, correction, 0))


@functools.cache
def steps(op: str, type_: Type, source: Type, arity: int) -> list[Expr]:
    """The native operations that stand for one operation in `type_`, on operands of the type `source`."""
    carrier, count = _layout(source)
    operands = [[var(f"{position}.{part}", carrier) for part in range(count)] for position in range(arity)]
    return [node for node in walk(*_operation_parts(op, type_, operands)) if node.args]


def emulated_expr(expr: Expr) -> Expr:
    """Rewrite a typed expression so that it has no emulated formats.

    If the root has an emulated format, the result is its value in binary64.
    """
    if expr.type in EMULATED:
        expr = converted(expr, F64)
    parts: dict[Expr, Parts] = {}
    for node in walk(expr):
        parts[node] = _node_parts(node, [parts[arg] for arg in node.args])
    return parts[expr][0]


def _node_parts(node: Expr, operands: Sequence[Parts]) -> Parts:
    """The parts of a typed node, given those of its operands. A variable of an emulated format comes in binary64."""
    assert node.type
    if node.type not in EMULATED and not any(arg.type in EMULATED for arg in node.args):
        return [node.with_args(parts[0] for parts in operands)]
    if node.args:
        return _operation_parts(node.op, node.type, operands)
    if node.op == "var":
        return _converted_parts([var(node.value, F64)], node.type)
    # The only named constants left in a typed expression are INFINITY and NAN, which `float` can read.
    value = float(node.value if node.op == "num" else node.op)
    return [part.literal(part.type) for part in _constant_parts(Const(value, node.type))]


def emulated(function: Function, native: Container[Type] = ()) -> Function:
    """Rewrite each value of an emulated format in terms of its parts, except in the target's `native` formats."""
    formats = {type_ for type_ in EMULATED if type_ not in native}
    if not any(_held_type(instr) in formats for instr in function.definition.values()):
        return function
    return passes.simplify(_Emulation(function, formats).run())


def _held_type(instr: Instr) -> Type:
    """The type of the instruction's result, or the type of the elements if it makes a local array."""
    return instr.element_type if isinstance(instr, Alloca) else instr.value.type


class _Emulation(Rewriter):
    """Splits each value of one of the `formats` into its parts, and each local array into an array for each part."""

    def __init__(self, function: Function, formats: Container[Type]) -> None:
        super().__init__(function)
        self._formats = formats
        # The error-free transformations are wrong as soon as anything fuses or reorders them.
        self.builder.flags = frozenset([STRICT])
        # All parts are reserved here, since a phi may name a value that is defined further on.
        self._parts: dict[Operand, list[Value]] = {
            value: self._reserve_parts(instr)
            for value, instr in function.definition.items()
            if _held_type(instr) in formats
        }

    def _reserve_parts(self, instr: Instr) -> list[Value]:
        """Make and name a new value for each part of the instruction's result. An array's parts are pointers."""
        carrier, count = _layout(_held_type(instr))
        part_type = PTR if isinstance(instr, Alloca) else carrier
        parts = [self.builder.value(part_type) for _ in range(count)]
        if instr.value.id in self.function.names:
            for part, suffix in zip(parts, _PART_SUFFIXES):
                self.builder.name(part, self.function.names[instr.value.id] + suffix)
        return parts

    def _is_emulated(self, operand: Operand | None) -> bool:
        if isinstance(operand, Const):
            return operand.type in self._formats
        return operand in self._parts

    def _parts_of(self, operand: Operand) -> Sequence[Operand]:
        """The operand's parts. An operand that is not emulated is its own only part."""
        if isinstance(operand, Const) and operand.type in self._formats:
            return _constant_parts(operand)
        return self._parts.get(operand, [operand])

    def visit(self, instr: Instr) -> None:
        """Emit an instruction on emulated values in terms of parts. One that only moves data is copied per part."""
        if not any(map(self._is_emulated, (instr.result, *instr.args))):
            self.builder.append(instr)
            return
        match instr:
            case Alloca():
                carrier, _ = _layout(instr.element_type)
                for part in self._parts[instr.value]:
                    self.builder.append(replace(instr, result=part, element_type=carrier))
            case Store():
                for position in range(len(self._parts_of(instr.pointer))):
                    self.builder.append(instr.with_args(self._args_for_part(instr, position)))
            case Phi() | Select() | Load():
                for position, part in enumerate(self._parts[instr.value]):
                    self.builder.append(
                        replace(instr, args=self._args_for_part(instr, position), result=part)
                    )
            case _:
                self._emit_operation(instr)

    def _args_for_part(self, instr: Instr, position: int) -> tuple[Operand, ...]:
        """The operands for the copy of `instr` that moves the part at `position`.

        An operand that is not emulated, such as an index or a condition, is the same in every copy.
        """
        return tuple(self._parts_of(arg)[position] if self._is_emulated(arg) else arg for arg in instr.args)

    def _emit_operation(self, instr: Instr) -> None:
        """Emit the native operations that stand for an operation or a cast."""
        bindings: dict[str, Operand] = {}

        def leaf(part: Operand) -> Expr:
            """Return the expression for a part. A value becomes a variable, which is entered in `bindings`."""
            if isinstance(part, Const):
                return part.literal(part.type)
            bindings[str(part.id)] = part
            return var(str(part.id), part.type)

        operands = [[leaf(part) for part in self._parts_of(arg)] for arg in instr.args]
        exprs = _operation_parts(instr.op, instr.value.type, operands)
        results = self._parts.get(instr.value, [instr.value])
        self.replacements.update(zip(results, lower_all(self.builder, exprs, bindings, F64)))
