"""Sums of exponentials and long products in the log domain, where they can neither overflow nor underflow.

Each part of a term is written as factor * exp(exponent). A sum of exponentials gives its largest exponent up, and a
product the sum of its logarithms. Arithmetic carries the exponent outwards, until a logarithm, a root or a quotient
absorbs it. For log-sum-exp and softmax this gives the shifted formulas that Blanchard, Higham and Higham analyse in
"Accurately Computing the Log-Sum-Exp and Softmax Functions", 2021.
"""

import math
from typing import NamedTuple

from poseidon_lab.candidates.reductions import terms
from poseidon_lab.candidates.reductions.terms import ONE, ZERO
from poseidon_lab.ir.expr import Expr, call, minus, num, plus

_BASES = {"log2": 2, "log10": 10}
# Two products that are 0 both have the exponent -inf, and are scaled by this one instead. It fits in binary32.
_LOWEST_EXPONENT = -(2.0**127)


class _Split(NamedTuple):
    """The number factor * exp(exponent)."""

    factor: Expr
    exponent: Expr = ZERO

    def joined(self) -> Expr:
        if self.exponent is ZERO:
            return self.factor
        power = call("exp", self.exponent)
        if self.factor.op == "div":
            dividend, divisor = self.factor.args
            return terms.times(dividend, power) / divisor
        return terms.times(self.factor, power)


def in_log_domain(term: Expr) -> Expr:
    """Return the term in the log domain, or as it is if nothing in it would absorb a reduction's exponent."""
    splitter = _Splitter()
    result = splitter.plain(term)
    return result if splitter.has_absorbed else term


class _Splitter:
    def __init__(self) -> None:
        self.has_absorbed = False
        self._splits: dict[Expr, _Split] = {}

    def plain(self, node: Expr) -> Expr:
        return self.split(node).joined() if terms.height(node) else node

    def split(self, node: Expr) -> _Split:
        if node not in self._splits:
            self._splits[node] = self._split(node)
        return self._splits[node]

    def _split(self, node: Expr) -> _Split:
        match node.op, node.args:
            case "exp", [exponent]:
                return _Split(ONE, self.plain(exponent))
            case "sum", _:
                return self._sum(node)
            case "product", _:
                return self._product(node)
            case "neg" | "fabs", [operand]:
                factor, exponent = self.split(operand)
                return _Split(call(node.op, factor), exponent)
            case "mul", [left, right]:
                a, b = self.split(left), self.split(right)
                return _Split(terms.times(a.factor, b.factor), plus(a.exponent, b.exponent))
            case "div", [left, right]:
                a, b = self.split(left), self.split(right)
                if a.exponent is not ZERO:
                    self._absorb(b)
                return _Split(terms.over(a.factor, b.factor), minus(a.exponent, b.exponent))
            case "add" | "sub", [left, right]:
                return self._addition(node, self.split(left), self.split(right))
            case "sqrt", [operand]:
                return self._power(node, self.split(operand), num(0.5))
            case "pow", [base, power]:
                return self._power(node, self.split(base), self.plain(power))
            case "log" | "log2" | "log10", [operand] if self.split(operand).exponent is not ZERO:
                self._absorb(self.split(operand))
                natural = _logarithm(self.split(operand))
                return _Split(natural / call("log", _BASES[node.op]) if node.op in _BASES else natural)
        return _Split(terms.with_children(node, self.plain))

    def _absorb(self, operand: _Split) -> None:
        if terms.height(operand.exponent):
            self.has_absorbed = True

    def _sum(self, node: Expr) -> _Split:
        count = node.args[0]
        index = terms.fresh_index(node)
        mask, body = terms.without_mask(terms.body_at(node, index))
        factor, exponent = self.split(body)
        if exponent is ZERO:
            return _Split(terms.reduction("sum", index, count, _masked(mask, factor, ZERO)))
        # An element that adds nothing must not set the scale, or all the others might underflow.
        has_weights = terms.depends_on(factor, index)
        lowest = num(-math.inf)
        counted = _masked(call("ne", factor, ZERO) if has_weights else None, exponent, lowest)
        largest = terms.reduction("maximum", index, count, _masked(mask, counted, lowest))
        rest = exponent - largest
        if has_weights:
            # An element of weight 0 may exceed the largest, and must not overflow. Unlike fmin, this keeps a NaN.
            rest = call("if", call("gt", rest, ZERO), ZERO, rest)
        total = terms.reduction("sum", index, count, _masked(mask, _Split(factor, rest).joined(), ZERO))
        return _Split(total, largest)

    def _product(self, node: Expr) -> _Split:
        count = node.args[0]
        index = terms.fresh_index(node)
        factor, exponent = self.split(terms.body_at(node, index))
        logarithms = terms.reduction("sum", index, count, plus(_log_of_size(factor), exponent))
        if factor is ONE:
            return _Split(ONE, logarithms)
        return _Split(terms.reduction("product", index, count, call("copysign", ONE, factor)), logarithms)

    def _addition(self, node: Expr, a: _Split, b: _Split) -> _Split:
        is_plain = [a.exponent is ZERO, b.exponent is ZERO]
        if any(is_plain) and not terms.height(node):
            return _Split(node)
        if a.exponent is b.exponent:
            return _Split(call(node.op, a.factor, b.factor), a.exponent)
        if node.op == "sub" and _Split(ONE) in (a, b) and "product" in (a.factor.op, b.factor.op):
            product = a if b == _Split(ONE) else b
            self._absorb(product)
            excess = product.factor * call("expm1", product.exponent) + (product.factor - ONE)
            return _Split(excess if product is a else -excess)
        larger = call("fmax", a.exponent, b.exponent)
        if not any(is_plain):
            larger = call("fmax", larger, _LOWEST_EXPONENT)
        left, right = (_Split(each.factor, minus(each.exponent, larger)).joined() for each in (a, b))
        return _Split(call(node.op, left, right), larger)

    def _power(self, node: Expr, base: _Split, power: Expr) -> _Split:
        self._absorb(base)
        if base.factor is ONE:
            factor = ONE
        else:
            factor = call("sqrt", base.factor) if node.op == "sqrt" else call("pow", base.factor, power)
        if base.exponent is ZERO:
            return _Split(factor)
        if power.op == "div" and power.args[0] is ONE:
            return _Split(factor, base.exponent / power.args[1])
        return _Split(factor, base.exponent * power)


def _masked(condition: Expr | None, body: Expr, otherwise: Expr) -> Expr:
    return call("if", condition, body, otherwise) if condition else body


def _logarithm(operand: _Split) -> Expr:
    factor, exponent = operand
    if factor is ONE:
        return exponent
    if factor.op == "div" and factor.args[0] is ONE:
        return exponent - _logarithm(_Split(factor.args[1]))
    is_sum_of_powers = factor.op == "sum" and factor.args[1].op == "exp"
    # The largest of those powers is exactly 1. A compensated sum keeps the others beside it, however small they are.
    logarithm = call("log1p", factor - ONE) if is_sum_of_powers else call("log", factor)
    return plus(logarithm, exponent)


def _log_of_size(factor: Expr) -> Expr:
    """Return log|factor|. For a factor such as 1 + rate, the digits of a small rate are kept."""
    if factor is ONE:
        return ZERO
    in_general = call("log", call("fabs", factor))
    match factor.op, factor.args:
        case "add", [left, right] if ONE in (left, right):
            excess = right if left is ONE else left
        case "sub", [one, rate] if one is ONE:
            excess = -rate
        case _:
            return in_general
    return call("if", call("gt", excess, -1), call("log1p", excess), in_general)
