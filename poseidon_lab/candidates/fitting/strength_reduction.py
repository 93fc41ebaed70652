"""Cheaper forms of arithmetic: products in place of powers and divisions, and fused multiply-adds."""

from collections import Counter
from collections.abc import Sequence

from poseidon_lab.candidates.algebra.powers import integer_power, small_exponent
from poseidon_lab.ir.expr import Expr, call, num, stamped, transform, walk
from poseidon_lab.ir.primitives import exponent_shift

# A constant divisor is inverted only between this and its reciprocal, where that is normal even in binary32.
_MAX_INVERTED = 2.0**60


def with_products(expr: Expr) -> Expr:
    """Return an untyped expression with its small whole and half powers written without pow."""
    return transform(expr, _power_as_product)


def _power_as_product(node: Expr) -> Expr:
    """Return x**2.5 as sqrt(x) * (x * x), and likewise other small powers. Any other node stays."""
    exponent = small_exponent(node)
    if exponent is None or exponent == 0:
        return node
    base = node.args[0]
    whole, half = divmod(abs(exponent), 1)
    if not half:
        power = integer_power(base, whole)
    elif not whole:
        power = call("sqrt", base)
    else:
        power = call("sqrt", base) * integer_power(base, whole)
    return power if exponent > 0 else num(1) / power


def with_reciprocals(roots: Sequence[Expr]) -> list[Expr]:
    """Return the untyped `roots` with divisions turned into products with the divisor's reciprocal.

    That is done where the divisor is a number, or is shared by several divisions.
    """
    nodes = walk(*roots)
    uses_as_divisor = Counter(node.args[1] for node in nodes if node.op == "div")
    rewritten: dict[Expr, Expr] = {}
    for node in nodes:
        rewritten[node] = node.with_args(rewritten[arg] for arg in node.args)
        if node.op != "div" or node.args[0] is num(1):
            continue
        dividend, divisor = rewritten[node].args
        if divisor.op == "num" and 1 / _MAX_INVERTED < abs(divisor.value) < _MAX_INVERTED:
            rewritten[node] = dividend * (1 / divisor.value)
        elif uses_as_divisor[node.args[1]] > 1:
            rewritten[node] = dividend * (num(1) / divisor)
    return [rewritten[root] for root in roots]


def rounded_by_addition(roots: Sequence[Expr]) -> dict[Expr, Expr]:
    """Map each node of the typed `roots` to a version in which the exponents of powers of two are rounded by a sum.

    Adding `exponent_shift` rounds a small number to a whole one, and can be fused with a product. That sum is also the
    first step of raising 2 to the number, so a back end has it already.
    """
    nodes = walk(*roots)
    exponents = {node.args[0] for node in nodes if node.op == "pow2"}
    rewritten: dict[Expr, Expr] = {}
    for node in nodes:
        rewritten[node] = node.with_args(rewritten[arg] for arg in node.args)
        if node.op == "rint" and node in exponents and node.type:
            shift = exponent_shift(node.type)
            (rewritten[node],) = stamped([rewritten[node].args[0] + shift - shift], node.type)
    return rewritten


def fused(roots: Sequence[Expr], tests: Sequence[Expr]) -> dict[Expr, Expr]:
    """Map each node of the typed `roots` and `tests` to a version in which products are fused into sums.

    A product is fused only if nothing in the roots but sums reads it. The `tests` of the guards are fused alike, so
    that they still share their nodes with the roots.
    """
    needed_unfused = set(roots)
    for node in walk(*roots):
        if node.op not in ("add", "sub"):
            needed_unfused.update(node.args)
    rewritten: dict[Expr, Expr] = {}
    for node in walk(*roots, *tests):
        rewritten[node] = node.with_args(rewritten[arg] for arg in node.args)
        # Fusing one of two equal products would leave its rounding error where there should be 0.
        if node.op not in ("add", "sub") or node.args[0] is node.args[1]:
            continue
        for position, arg in enumerate(node.args):
            if arg.op == "mul" and arg not in needed_unfused:
                rewritten[node] = _as_fma(rewritten[node], position)
                break
    return rewritten


def _as_fma(total: Expr, position: int) -> Expr:
    """Return a sum or difference as one fma, given the position of the operand that is a product."""
    a, b = total.args[position].args
    addend = total.args[1 - position]
    if total.op == "sub":
        if position == 0:
            addend = _negated(addend)
        else:
            a = _negated(a)
    return Expr("fma", (a, b, addend), type_=total.type)


def _negated(node: Expr) -> Expr:
    # A number has no negative zero, so 0 is negated by an operation.
    if node.op == "num" and node.value != 0:
        return num(-node.value, node.type)
    return Expr("neg", (node,), type_=node.type)
