"""Carries each value as mantissa * exp(exponent), with an exponent that is symbolic.

tgamma(x) is exp(lgamma(x)), and erfc(x) is erfcx(x) * exp(-x**2). A product adds the exponents, where they can
cancel. A sum takes out the largest, and a logarithm returns it. So nothing overflows or underflows on the way.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.polynomials import TooLarge
from poseidon_lab.candidates.algebra.special.sample import Sample
from poseidon_lab.ir.expr import Expr, call, num, walk

_ZERO = num(0)
_ONE = num(1)
_SPLIT = ("tgamma", "erfc")
# An exponent may be taken out of a sum if the other term's exceeds it by at most this, which cannot overflow.
_MAX_EXCESS = 16


class _Split(NamedTuple):
    mantissa: Expr
    exponent: Expr = _ZERO

    @property
    def value(self) -> Expr:
        return simplified(self.mantissa * call("exp", self.exponent))

    @property
    def logarithm(self) -> Expr:
        return simplified(call("log", self.mantissa) + self.exponent)


def in_tails(expr: Expr, signs: Mapping[Expr, int], sample: Sample) -> Expr:
    """Return `expr` with each erf and erfc as a constant and an erfc of a positive operand, and the constants summed.

    `signs` has the sign of each such call's operand.
    """
    changed: dict[Expr, Expr] = {}
    for node in walk(expr):
        result = node.with_args(changed[arg] for arg in node.args)
        if node in signs:
            result = _as_tail(result, signs[node])
        elif node.op in ("add", "sub") and result is not node:
            result = _without_cancelling_terms(result, sample)
        changed[node] = result
    return simplified(changed[expr])


def _as_tail(node: Expr, sign: int) -> Expr:
    (x,) = node.args
    if sign > 0:
        return node if node.op == "erfc" else _ONE - call("erfc", x)
    tail = call("erfc", -x)
    return num(2) - tail if node.op == "erfc" else tail - 1


def _without_cancelling_terms(node: Expr, sample: Sample) -> Expr:
    """Return a sum multiplied out if its operands have a term in common, and otherwise as it is."""
    try:
        first, second = map(sample.poly, node.args)
        return sample.ring.expr(sample.poly(node)) if first.keys() & second.keys() else node
    except TooLarge:
        return node


def with_exponents_apart(expr: Expr, sample: Sample, erfcx: Callable[[Expr], Expr]) -> Expr:
    """Return `expr` with the exponents of tgamma and erfc carried apart, and those of the factors that meet them.

    The operands of erfc must be positive. `erfcx` builds that function of an operand.
    """
    splitter = _Splitter(sample, erfcx)
    splits: dict[Expr, _Split] = {}
    # This has the new form of each node that depends on tgamma or erfc. Any other node stays as it is.
    changed: dict[Expr, Expr] = {}
    for node in walk(expr):
        whole = node.with_args(changed.get(arg, arg) for arg in node.args)
        split = splitter.apply(whole, [splits[arg] for arg in node.args])
        if node.op in _SPLIT or any(arg in changed for arg in node.args):
            changed[node] = split.value
        elif split.exponent is _ZERO:
            split = _Split(node)
        splits[node] = split
    return changed.get(expr, expr)


class _Splitter:
    def __init__(self, sample: Sample, erfcx: Callable[[Expr], Expr]) -> None:
        self._sample = sample
        self._erfcx = erfcx

    def apply(self, node: Expr, operands: list[_Split]) -> _Split:
        """Return the split form of `node`, whose own operands are whole, and whose `operands` are split."""
        match node.op, node.args:
            case "exp", (x,):
                return _Split(_ONE, x)
            case "tgamma", (x,) if self._sample.is_positive(x):
                return _Split(_ONE, call("lgamma", x))
            case "erfc", (x,):
                return _Split(self._erfcx(x), self._sample.collected(-(x * x)))
            case "pow", (base, power) if self._sample.is_positive(base) or operands[0].exponent is not _ZERO:
                return _Split(_ONE, power * operands[0].logarithm)
        if all(operand.exponent is _ZERO for operand in operands):
            return _Split(node)
        match node.op, operands:
            case "neg" | "fabs", [a]:
                return _Split(call(node.op, a.mantissa), a.exponent)
            case "sqrt", [a]:
                return _Split(call("sqrt", a.mantissa), a.exponent / 2)
            case "mul", [a, b]:
                return _Split(a.mantissa * b.mantissa, self._sample.collected(a.exponent + b.exponent))
            case "div", [a, b]:
                return _Split(a.mantissa / b.mantissa, self._sample.collected(a.exponent - b.exponent))
            case "add" | "sub", [a, b]:
                return self._sum(node.op, a, b)
            case "log", [a]:
                return _Split(a.logarithm)
            case "log2" | "log10", [a]:
                return _Split(a.logarithm / call("log", int(node.op.removeprefix("log"))))
        return _Split(node)

    def _sum(self, op: str, a: _Split, b: _Split) -> _Split:
        """Return a + b or a - b, with the larger exponent taken out."""
        gap = self._sample.collected(b.exponent - a.exponent)
        gaps = self._sample.values(gap)
        if (gaps > _MAX_EXCESS).sum() > (gaps < -_MAX_EXCESS).sum():
            swapped = self._sum_from_first(op, b, a, simplified(-gap))
            return swapped if op == "add" else _Split(-swapped.mantissa, swapped.exponent)
        return self._sum_from_first(op, a, b, gap)

    def _sum_from_first(self, op: str, a: _Split, b: _Split, gap: Expr) -> _Split:
        """Return a + b or a - b, where the exponent of b exceeds that of a by `gap`, which is seldom large."""
        if (self._sample.values(gap) > _MAX_EXCESS).any():
            # Either exponent may be far the larger, so that is decided at run time.
            first = a.mantissa * call("exp", call("fmin", -gap, 0))
            second = b.mantissa * call("exp", call("fmin", gap, 0))
            return _Split(call(op, first, second), call("fmax", a.exponent, b.exponent))
        if op == "sub" and simplified(a.mantissa) is simplified(b.mantissa):
            return _Split(-a.mantissa * call("expm1", gap), a.exponent)
        return _Split(call(op, a.mantissa, b.mantissa * call("exp", gap)), a.exponent)
