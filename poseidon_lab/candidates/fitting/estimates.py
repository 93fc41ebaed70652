"""Functions from cheap estimates: a GPU's approximate instructions, and reciprocals refined by Newton's method."""

import math
from collections.abc import Iterator

from poseidon_lab.candidates.algebra.problem import Step
from poseidon_lab.candidates.fitting.spans import Span
from poseidon_lab.ir.expr import Expr, call, converted, num, stamped
from poseidon_lab.ir.types import F32, F64

# Between this and its reciprocal, an operand's reciprocal and square are normal binary32 numbers.
_MAX_ESTIMATED = 2.0**60


def reciprocals(x: Expr, span: Span, *, of_root: bool, on_gpu: bool) -> Iterator[Step]:
    """Yield ways to compute 1 / x, or 1 / sqrt(x), for a typed `x` within `span`, from a binary32 estimate.

    Each of Newton's steps doubles the digits, so binary64 needs at most two. Nothing is yielded if the span
    includes 0 or is too extreme for binary32.
    """
    assert x.type
    lo, hi = span
    is_in_range = lo * hi > 0 and all(1 / _MAX_ESTIMATED < abs(end) < _MAX_ESTIMATED for end in span)
    # A CPU's estimate is binary32's own division, which is no shortcut for a binary32 operand.
    if not is_in_range or (x.type is F32 and not on_gpu):
        return
    y = converted(_estimate(converted(x, F32), of_root=of_root, on_gpu=on_gpu), x.type)
    source = "the GPU's estimate" if on_gpu else "a binary32 estimate"
    yield Step(y, source)
    if x.type is F64:
        for steps in ("a Newton step", "two Newton steps"):
            y = _newton_step(x, y, of_root=of_root)
            yield Step(y, f"{source} and {steps}")


def _estimate(x: Expr, *, of_root: bool, on_gpu: bool) -> Expr:
    """Return 1 / x or 1 / sqrt(x) in binary32, which is the format of `x`."""
    if on_gpu:
        estimate = call("approx_rsqrt" if of_root else "approx_rcp", x)
    else:
        estimate = num(1) / (call("sqrt", x) if of_root else x)
    return stamped([estimate], F32)[0]


def _newton_step(x: Expr, y: Expr, *, of_root: bool) -> Expr:
    """Improve an estimate y of 1 / x to y + y * (1 - x * y), or of 1 / sqrt(x) to y + y / 2 * (1 - x * y**2)."""
    if of_root:
        return call("fma", y * 0.5, call("fma", -(x * y), y, 1), y)
    return call("fma", y, call("fma", -x, y, 1), y)


def by_gpu_instructions(op: str, x: Expr, y: Expr) -> Expr | None:
    """Return op(x), or pow(x, y), in a GPU's approximate binary32 instructions, or None if there are none for it."""
    log2_e = math.log2(math.e)
    match op:
        case "exp2" | "log2" | "sin" | "cos":
            return call(f"approx_{op}", x)
        case "exp":
            return call("approx_exp2", x * log2_e)
        case "log":
            return call("approx_log2", x) * math.log(2)
        case "log10":
            return call("approx_log2", x) * math.log10(2)
        case "pow":
            return call("approx_exp2", y * call("approx_log2", x))
        case "tan":
            return call("approx_sin", x) * call("approx_rcp", call("approx_cos", x))
        case "tanh":
            # tanh(x) is 1 - 2 / (exp(2x) + 1).
            return call("fma", call("approx_rcp", call("approx_exp2", x * (2 * log2_e)) + 1), -2, 1)
    return None
