"""Long polynomials as a reader would write them: the highest term, an ellipsis, and the lowest two."""

from poseidon_lab.ir.expr import Expr, call, num, substitute, var, walk

# With fewer terms, leaving some out would save no room.
_LEAST_TERMS = 5
# The coefficients are there to be recognised. The code notation has all of their digits.
_DIGITS = 6
_ELLIPSIS = var("\u22ef")


def abridged(expr: Expr) -> Expr:
    """For display only. Each long polynomial in Horner's form, fused or not, becomes a short sum."""
    shown: dict[Expr, Expr] = {}
    for node in walk(expr):
        argument, coefficients = _horner(node)
        if argument is not None and len(coefficients) >= _LEAST_TERMS:
            shown[node] = _sum(substitute(argument, shown), coefficients)
    return substitute(expr, shown)


def _horner(node: Expr) -> tuple[Expr | None, list[float]]:
    """The argument and the coefficients, lowest first. There are none if the node is no such polynomial."""
    for argument in _step(node)[:2]:
        coefficients = []
        rest = node
        while (step := _step(rest)) and argument in step[:2]:
            first, second, constant = step
            coefficients.append(_value(constant))
            rest = second if first is argument else first
        if _is_number(rest):
            return argument, [*coefficients, _value(rest)]
    return None, []


def _step(node: Expr) -> tuple[Expr, ...]:
    """The two factors and the constant of a product plus a constant. It is empty for any other node."""
    if node.op == "fma" and _is_number(node.args[2]):
        return node.args
    if node.op == "add":
        for product, constant in (node.args, node.args[::-1]):
            if product.op == "mul" and _is_number(constant):
                return *product.args, constant
    return ()


def _is_number(node: Expr) -> bool:
    return node.op == "num" or (node.op == "neg" and node.args[0].op == "num")


def _value(number: Expr) -> float:
    return -_value(number.args[0]) if number.args else float(number.value)


def _sum(argument: Expr, coefficients: list[float]) -> Expr:
    """The highest term comes first. Otherwise two series that begin alike would seem to share terms."""
    rounded = [float(f"{coefficient:.{_DIGITS}g}") for coefficient in coefficients]
    highest = call("mul", num(rounded[-1]), call("pow", argument, num(len(rounded) - 1)))
    total = call("add", highest, _ELLIPSIS)
    total = call(_sign(rounded[1]), total, call("mul", num(abs(rounded[1])), argument))
    return call(_sign(rounded[0]), total, num(abs(rounded[0])))


def _sign(coefficient: float) -> str:
    return "sub" if coefficient < 0 else "add"
