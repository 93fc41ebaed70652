"""Builds expressions, and lines up the axes of their operands as NumPy's broadcasting needs them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from poseidon_lab.emit.infix import Precedence
from poseidon_lab.emit.numpy.code import ALIGNED, VIEW, Axes, Axis, Code, Global, Literal
from poseidon_lab.ir.types import BOOL, I64, Type
from poseidon_lab.ir.values import Const, integer

_PRECEDENCES = {
    "or": Precedence.OR,
    "and": Precedence.AND,
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], Precedence.COMPARISON),
    **dict.fromkeys(["&", "|", "^"], Precedence.BITWISE),
    **dict.fromkeys(["+", "-"], Precedence.SUM),
    **dict.fromkeys(["*", "/", "//", "%", "@"], Precedence.PRODUCT),
}


def numpy_type(type_: Type) -> str:
    return "np.bool_" if type_ is BOOL else f"np.{type_.dtype}"


def literal(constant: Const) -> Literal:
    """Return a constant. Where no array is near, Python's own integers and truth values do as well as NumPy's."""
    return Literal(type=constant.type, constant=constant, is_bare=not constant.type.is_float)


def number(value: int) -> Literal:
    return literal(integer(value))


def bare(code: Code) -> Code:
    return replace(code, is_bare=True) if isinstance(code, Literal) else code


def placeholders(count: int, start: int = 0) -> str:
    return ", ".join(f"{{{position}}}" for position in range(start, start + count))


def call(function: str, args: Sequence[Code], type_: Type = I64, axes: Axes = (), keywords: str = "") -> Code:
    """Return a call of a function of NumPy, a helper or a builtin, whose arguments are taken as they are."""
    rest = f", {keywords}" if keywords else ""
    if function.startswith("np."):
        return Code(f"{function}({placeholders(len(args))}{rest})", tuple(args), type_, axes)
    return Code(f"{{0}}({placeholders(len(args), 1)}{rest})", (Global(function), *args), type_, axes)


def suffixed(
    code: Code, suffix: str, type_: Type, axes: Axes, op: str = "", args: Sequence[Code] = ()
) -> Code:
    """Return code with a subscript, an attribute or a method's call behind it. `args` count from {1} there."""
    return Code("{0}" + suffix, (code, *args), type_, axes, needs=(Precedence.ATOM,), op=op, spans=code.spans)


def tuple_of(items: Sequence[Code]) -> Code:
    """Return a shape, which is a plain number for one axis."""
    return items[0] if len(items) == 1 else Code(f"({placeholders(len(items))})", tuple(items))


def shape_of(axes: Axes) -> Code:
    return tuple_of([axis.length for axis in axes if axis.length])


def are_points(axes: Axes) -> bool:
    return any(axis.length is None for axis in axes)


def in_depth_order(axes: Iterable[Axis]) -> Axes:
    return tuple(sorted(set(axes), key=lambda axis: axis.depth))


def joint_axes(codes: Iterable[Code]) -> Axes:
    """Return all the axes of the expressions: in the order of one that has them all, or else in that of the loops."""
    orders = [code.axes for code in codes]
    axes = in_depth_order(axis for order in orders for axis in order)
    complete = [order for order in orders if len(order) == len(axes)]
    return complete[0] if complete and axes not in complete else axes


def aligned(code: Code, axes: Axes) -> Code:
    """Return the expression so that it broadcasts against an array with these axes, which include its own."""
    if not code.axes or code.axes == axes:
        return code
    order = tuple(axis for axis in axes if axis in code.axes)
    if order != code.axes:
        permutation = ", ".join(str(code.axes.index(axis)) for axis in order)
        code = suffixed(
            code, ".T" if len(order) == 2 else f".transpose({permutation})", code.type, order, ALIGNED
        )
    trailing = axes[axes.index(order[0]) :]
    if trailing == order:
        return code
    subscripts = ", ".join(":" if axis in order else "None" for axis in trailing)
    return suffixed(code, f"[{subscripts}]", code.type, order, ALIGNED)


def expanded(code: Code, axes: Axes) -> Code:
    """Return the expression as an array with exactly these axes."""
    if are_points(axes) and not code.axes:
        return replace(as_numpy(code), axes=axes)
    code = aligned(code, axes)
    if len(code.axes) == len(axes):
        return code
    return Code("np.broadcast_to({0}, {1})", (code, shape_of(axes)), code.type, axes, op=VIEW)


def as_numpy(code: Code) -> Code:
    """Return a scalar as one of NumPy's, which has the methods and the operators of an array."""
    if isinstance(code, Literal):
        return replace(code, is_bare=False)
    return call(numpy_type(code.type), [code], code.type)


def lined_up(args: Sequence[Code]) -> tuple[tuple[Code, ...], Axes, frozenset[str]]:
    """Return the operands of an elementwise operation, and the axes and the spans of its result."""
    axes = joint_axes(args)
    typed = {arg.type for arg in args if not isinstance(arg, Literal)}
    operands = tuple(bare(arg) if arg.type in typed else arg for arg in args)
    spans = frozenset[str]().union(*(arg.spans for arg in args))
    return tuple(aligned(arg, axes) for arg in operands), axes, spans


def mapped(function: str, args: Sequence[Code], type_: Type, op: str = "", keywords: str = "") -> Code:
    """Return a call of a function that works element by element."""
    operands, axes, spans = lined_up(args)
    if function.startswith("np."):
        # NumPy takes Python's floats for binary64.
        operands = tuple(bare(arg) if arg.type is Type.F64 else arg for arg in operands)
    return replace(call(function, operands, type_, axes, keywords), op=op or function, spans=spans)


def infix(symbol: str, left: Code, right: Code, type_: Type, op: str = "") -> Code:
    operands, axes, spans = lined_up([left, right])
    if isinstance(left, Literal):
        # One typed operand is enough.
        operands = (operands[0], bare(operands[1]))
    precedence = _PRECEDENCES[symbol]
    # Rounded arithmetic is not associative, so a right operand of the same precedence keeps its parentheses.
    needs = (precedence, precedence + 1)
    if precedence is Precedence.COMPARISON:
        needs = (Precedence.SUM, Precedence.SUM)
    elif precedence is Precedence.BITWISE:
        needs = (Precedence.UNARY, Precedence.UNARY)
    elif precedence <= Precedence.AND:
        needs = (Precedence.NOT, Precedence.NOT)
    return Code(f"{{0}} {symbol} {{1}}", operands, type_, axes, precedence, needs, op or symbol, spans)


def prefixed(symbol: str, operand: Code, op: str) -> Code:
    precedence = Precedence.NOT if symbol == "not " else Precedence.UNARY
    form = symbol + "{0}"
    return Code(
        form, (operand,), operand.type, operand.axes, precedence, (Precedence.ATOM,), op, operand.spans
    )


def unaligned(code: Code) -> Code:
    """Undo `aligned`."""
    while code.op == ALIGNED:
        code = code.args[0]
    return code
