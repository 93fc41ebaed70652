"""Small powers written as products."""

from fractions import Fraction

from poseidon_lab.ir.expr import Expr, call, num, transform

# A higher power stays a call of pow, since the rounding error of a product grows with the exponent.
MAX_EXPANDED_POWER = 16


def integer_power(base: Expr, exponent: int) -> Expr:
    """Return base**exponent by repeated squaring. The exponent is at least 1."""
    if exponent == 1:
        return base
    half = integer_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def constant_exponent(node: Expr) -> Fraction | None:
    """Return n if `node` is pow(x, n) with a number n, and otherwise None."""
    if node.op == "pow" and node.args[1].op == "num":
        return node.args[1].value
    return None


def small_exponent(node: Expr) -> Fraction | None:
    """Return n if `node` is pow(x, n) with a small whole or half number n, and otherwise None."""
    exponent = constant_exponent(node)
    if exponent is not None and abs(exponent) <= MAX_EXPANDED_POWER and exponent.denominator <= 2:
        return exponent
    return None


def as_arithmetic(expr: Expr) -> Expr:
    """Write small powers as products and each fma as two operations, for passes that know only arithmetic."""
    return transform(expr, _node_as_arithmetic)


def _node_as_arithmetic(node: Expr) -> Expr:
    """Return an fma or a small power in plain operations, and any other node as it is."""
    if node.op == "fma":
        a, b, c = node.args
        return a * b + c
    exponent = small_exponent(node)
    if exponent is None or exponent == 0:
        return node
    base = node.args[0]
    if exponent.denominator == 2:
        base = call("sqrt", base)
    power = integer_power(base, abs(exponent.numerator))
    return power if exponent > 0 else num(1) / power
