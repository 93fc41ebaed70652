"""Expansions and 16-bit formats, computed with binary32 and binary64 operations."""

import functools
import math
from collections.abc import Container, Sequence
from dataclasses import replace
from fractions import Fraction

from poseidon_lab.ir import expansions, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expansions import Parts
from poseidon_lab.ir.expr import Expr, call, num, partial_derivative, stamped, var, walk
from poseidon_lab.ir.function import STRICT, Const, Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Alloca
from poseidon_lab.ir.lowering import lower_all
from poseidon_lab.ir.types import EMULATED, F32, F64, HALVES, PTR, Type, round_to

# What a GPU does in one 16-bit instruction. The rest is computed in binary32 and rounded.
HALF_OPERATIONS = frozenset({"neg", "add", "sub", "mul", "fma"})
# The sine of the float nearest to pi is what that float lacks.
_PI = Fraction(math.pi) + Fraction(math.sin(math.pi))


def _layout(type_: Type) -> tuple[Type, int]:
    return EMULATED.get(type_, (type_, 1))


def _cast(node: Expr, type_: Type) -> Expr:
    return node if node.type is type_ else Expr("cast", (node,), type_=type_)


def _rounded(value: Expr, type_: Type) -> Expr:
    """To the nearest 16-bit float, held in binary32: adding a large enough number drops the other bits."""
    fmt, wide = type_.format, _cast(value, F64)
    size = call("fmin", call("fmax", call("fabs", wide), fmt.smallest_normal), 2 * fmt.largest)
    shift = call("pow2", call("logb", size)) * 2.0 ** (53 - fmt.precision)
    kept = (call("fabs", wide) + shift) - shift
    limited = call("select", call("gt", kept, fmt.largest), math.inf, kept)
    return _cast(stamped([call("copysign", limited, wide)], F64)[0], F32)


def _converted(parts: Parts, target: Type) -> Parts:
    (carrier, count), source = _layout(target), parts[0].type
    if source is F32 and (carrier is F64 or target in HALVES) and parts[1:]:
        total = _cast(parts[-1], F64)
        for part in parts[-2::-1]:
            (total,) = stamped([_cast(part, F64) + total], F64)
        parts, source = [total], F64
    if target in HALVES:
        return [_rounded(parts[0], target)]
    if source is F64 and carrier is F32:
        rest, parts = parts[0], []
        for _ in range(count):
            parts.append(_cast(rest, F32))
            (rest,) = stamped([rest - _cast(parts[-1], F64)], F64)
    return [*(_cast(part, carrier) for part in parts), *[num(0, carrier)] * count][:count]


def _constant(constant: Const) -> list[Const]:
    (carrier, count), meaning, parts = _layout(constant.type), constant.meaning, []
    if count == 1 or not math.isfinite(constant.value):
        return [Const(constant.value, carrier), *[Const(0.0, carrier)] * (count - 1)]
    rest = _PI if meaning.op == "PI" else meaning.value if meaning.op == "num" else Fraction(constant.value)
    for _ in range(count):
        parts.append(Const(round_to(rest, carrier), carrier))
        rest = rest - Fraction(parts[-1].value) if math.isfinite(parts[-1].value) else Fraction(0)
    return parts


def _operation(op: str, type_: Type, operands: Sequence[Parts]) -> Parts:
    if op == "cast":
        return _converted(operands[0], type_)
    heads, (carrier, _) = [parts[0] for parts in operands], _layout(type_)
    if type_ in HALVES:
        wide = F64 if op in HALF_OPERATIONS else F32
        return [_rounded(Expr(op, tuple(_cast(head, wide) for head in heads), type_=wide), type_)]
    if op in expansions.SUPPORTED:
        return stamped(expansions.operate(op, *operands), carrier)
    # A function of a double-double is the library's, corrected to first order for the low parts.
    result, correction = call(op, *heads), num(0)
    for position, (_, low) in enumerate(operands):
        if low is not num(0, carrier):
            correction = call("fma", partial_derivative(op, position, heads, result), low, correction)
    usable = call("lt", call("fabs", correction), math.inf)
    return stamped(expansions.two_sum(result, call("select", usable, correction, 0)), carrier)


@functools.cache
def steps(op: str, type_: Type, source: Type, arity: int) -> list[Expr]:
    """The operations that stand for one on operands of type `source`."""
    carrier, count = _layout(source)
    operands = [[var(f"{i}.{j}", carrier) for j in range(count)] for i in range(arity)]
    return [node for node in walk(*_operation(op, type_, operands)) if node.args]


def emulated_expr(expr: Expr) -> Expr:
    """`expr` is typed. A root in an emulated format gives the sum of all its components, in binary64."""
    if expr.type in EMULATED:
        expr = _cast(expr, F64)
    done: dict[Expr, Parts] = {}
    for node in walk(expr):
        assert node.type
        if not any(part.type in EMULATED for part in (node, *node.args)):
            done[node] = [node.with_args(done[arg][0] for arg in node.args)]
        elif node.op == "var":
            done[node] = _converted([var(node.value, F64)], node.type)
        elif not node.args:
            value = float(node.op[:3] if node.value is None else node.value)
            done[node] = [part.literal(part.type) for part in _constant(Const(value, node.type))]
        else:
            done[node] = _operation(node.op, node.type, [done[arg] for arg in node.args])
    return done[expr][0]


def emulated(function: Function, native: Container[Type] = ()) -> Function:
    """Without any value of an emulated format, but for the `native` ones."""

    def is_foreign(type_: Type) -> bool:
        return type_ in EMULATED and type_ not in native

    builder, new = Builder.extending(function), dict[Value, Operand]()
    builder.flags, held = frozenset([STRICT]), dict[Operand, list[Value]]()
    for value, instr in function.definition.items():  # A phi may name a value that is defined further on.
        if is_foreign(type_ := instr.element_type if isinstance(instr, Alloca) else value.type):
            carrier, count = _layout(type_)
            held[value] = [builder.value(PTR if instr.op == "alloca" else carrier) for _ in range(count)]
            for part, suffix in zip(held[value], ["", "_lo", "_lo2", "_lo3"] * (value.id in function.names)):
                builder.name(part, function.names[value.id] + suffix)

    def parts(operand: Operand) -> Sequence[Operand]:
        if isinstance(operand, Const) and is_foreign(operand.type):
            return _constant(operand)
        return held.get(operand, [operand])

    def visit(instr: Instr) -> None:
        operands, results = list(map(parts, instr.args)), held.get(instr.result) if instr.result else None
        if not results and all(own[0] == arg for own, arg in zip(operands, instr.args)):
            builder.append(instr)
        elif instr.op in ("phi", "select", "load", "store", "alloca"):
            if isinstance(instr, Alloca):
                instr = replace(instr, element_type=_layout(instr.element_type)[0])
            for i in range(len(results or operands[0])):
                args = tuple(own[i % len(own)] for own in operands)
                builder.append(replace(instr, args=args, result=results[i] if results else None))
        else:
            flat = {f"{part}": part for own in operands for part in own}
            leaves = [
                [p.literal(p.type) if isinstance(p, Const) else var(f"{p}", p.type) for p in own]
                for own in operands
            ]
            exprs = _operation(instr.op, instr.value.type, leaves)
            new.update(zip(results or [instr.value], lower_all(builder, exprs, flat, F64)))

    if not held:
        return function
    builder.copy(function, visit)
    lowered = passes.replace_values(builder.finish(function.name, function.results), new)
    return passes.tidy(passes.share_common_values(lowered))
