"""Cheaper forms of arithmetic: fusing, reciprocals, Newton's steps, and a GPU's approximate instructions."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from poseidon_lab.candidates.fitting.routines import Span
from poseidon_lab.ir.edits import converted
from poseidon_lab.ir.expr import Expr, call, num, stamped, transform, walk
from poseidon_lab.ir.types import F32, F64, Type

# Operands whose reciprocal and square are normal binary32 numbers.
_ESTIMABLE = 2.0**60


def with_reciprocals(roots: Sequence[Expr]) -> list[Expr]:
    """Of untyped expressions. A constant divisor, or one that is used again, is inverted once."""
    divisors = Counter(node.args[1] for node in walk(*roots) if node.op == "div")
    done: dict[Expr, Expr] = {}
    for node in walk(*roots):
        done[node] = node.with_args(done[arg] for arg in node.args)
        if node.op == "div" and node.args[0] is not num(1):
            above, below = done[node].args
            if below.op == "num" and 1 / _ESTIMABLE < abs(below.value) < _ESTIMABLE:
                done[node] = above * (1 / below.value)
            elif divisors[node.args[1]] > 1:
                done[node] = above * (num(1) / below)
    return [done[root] for root in roots]


def with_products(expr: Expr) -> Expr:
    """Small whole and half powers, without pow."""

    def power(base: Expr, count: int) -> Expr:
        half = power(base, count // 2) if count > 1 else base
        return base if count == 1 else half * half * base if count % 2 else half * half

    def change(node: Expr) -> Expr:
        if node.op != "pow" or node.args[1].op != "num" or not 0 < abs(node.args[1].value) <= 16:
            return node
        base, (whole, part) = node.args[0], divmod(abs(node.args[1].value), 1)
        if part not in (0, 0.5):
            return node
        result = (
            power(base, whole)
            if not part
            else call("sqrt", base) * power(base, whole)
            if whole
            else call("sqrt", base)
        )
        return result if node.args[1].value > 0 else num(1) / result

    return transform(expr, change)


def fused(roots: Sequence[Expr], tests: Sequence[Expr]) -> dict[Expr, Expr]:
    """Each typed node, with the products that only sums read fused into those sums."""
    read = {arg for node in walk(*roots) if node.op not in ("add", "sub") for arg in node.args} | set(roots)
    done: dict[Expr, Expr] = {}

    def negated(node: Expr) -> Expr:
        return (
            num(-node.value, node.type)
            if node.op == "num" and node.value
            else Expr("neg", (node,), type_=node.type)
        )

    for node in walk(*roots, *tests):
        done[node] = node.with_args(done[arg] for arg in node.args)
        # Fusing one of two equal products would leave its rounding error where there should be 0.
        products = [i for i, arg in enumerate(node.args) if arg.op == "mul" and arg not in read]
        if node.op in ("add", "sub") and products and node.args[0] is not node.args[1]:
            (a, b), other = done[node.args[products[0]]].args, done[node.args[1 - products[0]]]
            if node.op == "sub":
                a, other = (negated(a), other) if products[0] else (a, negated(other))
            done[node] = Expr("fma", (a, b, other), type_=node.type)
    return done


def _estimable(span: Span) -> bool:
    return span[0] * span[1] > 0 and all(1 / _ESTIMABLE < abs(end) < _ESTIMABLE for end in span)


def _estimate(x: Expr, root: bool, on_gpu: bool) -> Expr:
    x = converted(x, F32)
    exact = num(1) / (call("sqrt", x) if root else x)
    return stamped([call("approx_rsqrt" if root else "approx_rcp", x) if on_gpu else exact], F32)[0]


def inverses(x: Expr, span: Span, root: bool, on_gpu: bool) -> Iterator[tuple[Expr, str]]:
    """1 / x or 1 / sqrt(x), from a binary32 estimate. Each of Newton's steps doubles its digits."""
    if not _estimable(span) or (x.type is F32 and not on_gpu):
        return
    assert x.type
    y, source = (
        converted(_estimate(x, root, on_gpu), x.type),
        "the GPU's estimate" if on_gpu else "a binary32 estimate",
    )
    for steps in range(3 if x.type is F64 else 1):
        yield y, source + ["", " and a Newton step", " and two Newton steps"][steps]
        y = (
            call("fma", y * 0.5, call("fma", -(x * y), y, 1), y)
            if root
            else call("fma", y, call("fma", -x, y, 1), y)
        )


def on_hardware(op: str, operands: Sequence[Expr], type_: Type) -> Expr | None:
    """By a GPU's approximate instructions."""
    x, log2e = operands[0], math.log2(math.e)
    forms = {
        "exp": call("approx_exp2", x * log2e),
        "log": call("approx_log2", x) * math.log(2),
        "log10": call("approx_log2", x) * math.log10(2),
        "pow": call("approx_exp2", operands[1] * call("approx_log2", x)),
        "tan": call("approx_sin", x) * call("approx_rcp", call("approx_cos", x)),
        "tanh": call("fma", call("approx_rcp", call("approx_exp2", x * (2 * log2e)) + 1), -2, 1),
        **{name: call(f"approx_{name}", x) for name in ("exp2", "log2", "sin", "cos")},
    }
    return forms.get(op) if type_ is F32 else None
