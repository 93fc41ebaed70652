"""A normal form in which terms cancel symbolically: Laurent polynomials over opaque subexpressions."""

import functools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from fractions import Fraction
from typing import TypeAlias

from poseidon_lab.candidates.algebra.constants import fold_node, is_rounded, shortened, total
from poseidon_lab.ir.expr import Expr, call, num, walk

# Pairs of an atom's number in its ring and an exponent, in ascending order.
Monomial: TypeAlias = tuple[tuple[int, int], ...]
Poly: TypeAlias = dict[Monomial, Fraction]

ONE: Poly = {(): Fraction(1)}
MAX_TERMS = 96
_MAX_POWER = 16
# The power at which each root gives way to what stands under it.
ROOTS = {"sqrt": 2, "cbrt": 3, "fabs": 2, "hypot": 2}


class TooLarge(Exception):
    """The normal form has too many terms, or divides by zero."""


def constant(value: Fraction | int) -> Poly:
    return {(): Fraction(value)} if value else {}


def add(a: Poly, b: Poly) -> Poly:
    result = dict(a)
    for monomial, coefficient in b.items():
        if monomial not in result:
            result[monomial] = coefficient
        elif merged := total(result[monomial], coefficient):
            result[monomial] = merged
        else:
            del result[monomial]
    if len(result) > MAX_TERMS:
        raise TooLarge
    return result


def scale(a: Poly, factor: Fraction | int) -> Poly:
    return {monomial: shortened(c * factor) for monomial, c in a.items()} if factor else {}


def times(a: Monomial, b: Iterable[tuple[int, int]]) -> Monomial:
    powers = dict(a)
    for atom, power in b:
        powers[atom] = powers.get(atom, 0) + power
    return tuple(sorted(item for item in powers.items() if item[1]))


def inverted(monomial: Monomial) -> Monomial:
    return tuple((atom, -power) for atom, power in monomial)


def common_factor(monomials: Iterable[Monomial]) -> Monomial:
    first, *others = map(dict, monomials)
    powers = {atom: [power, *(other.get(atom, 0) for other in others)] for atom, power in first.items()}
    return tuple((atom, min(p, key=abs)) for atom, p in powers.items() if min(p) > 0 or max(p) < 0)


def product(factors: Iterable[Expr]) -> Expr:
    first, *others = [*factors] or [num(1)]
    return functools.reduce(Expr.__mul__, others, first)


def integer_power(base: Expr, power: int) -> Expr:
    """By repeated squaring, for a power from 1 up."""
    if power == 1:
        return base
    half = integer_power(base, power // 2)
    return half * half * base if power % 2 else half * half


class Ring:
    """Numbers the atoms: variables, function calls, and sums that stand in a denominator."""

    def __init__(self) -> None:
        self.atoms: list[Expr] = []
        self._numbers: dict[Hashable, int] = {}
        # For a root or a sum: the power at which it is multiplied out, and the result.
        self._relations: dict[int, tuple[int, Poly]] = {}
        self._polys: dict[Expr, Poly | None] = {}

    def poly(self, expr: Expr) -> Poly:
        for node in walk(expr, known=self._polys):
            try:
                self._polys[node] = self._convert(node)
            except TooLarge:
                self._polys[node] = None
        if (found := self._polys[expr]) is None:
            raise TooLarge
        return found

    def _convert(self, expr: Expr) -> Poly:
        op = expr.op
        if op == "num":
            return constant(expr.value)
        if op == "div":
            return self.mul(self.poly(expr.args[0]), self._reciprocal(expr.args[1]))
        if op == "pow" and (n := expr.args[1]).op == "num" and abs(n.value) <= _MAX_POWER:
            if n.value.denominator == 1:
                base = self.poly(expr.args[0]) if n.value >= 0 else self._reciprocal(expr.args[0])
                return self.power(base, abs(int(n.value)))
            if n.value.denominator == 2:
                return self.poly(call("pow", call("sqrt", expr.args[0]), 2 * n.value))
        if op not in ("neg", "add", "sub", "mul", "fma"):
            return self._call(expr)
        a, *rest = map(self.poly, expr.args)
        if op in ("mul", "fma"):
            return add(self.mul(a, rest[0]), rest[1] if op == "fma" else {})
        return scale(a, -1) if op == "neg" else add(a, scale(rest[0], 1 if op == "add" else -1))

    def _call(self, expr: Expr) -> Poly:
        try:
            args = [self.poly(arg) for arg in expr.args]
        except TooLarge:
            return self._atom(expr, expr)
        if all(set(arg) <= {()} for arg in args):
            folded = fold_node(expr.with_args(num(arg.get((), 0)) for arg in args))
            if folded.op == "num":
                return constant(folded.value)
        if expr.op == "exp" and len(args[0]) == 1:
            # So that exp(2x) and exp(-x) are powers of exp(x).
            ((monomial, n),) = args[0].items()
            if n != 1 and n.denominator == 1 and abs(n) <= _MAX_POWER:
                (((atom, _),),) = self._call(call("exp", self.expr({monomial: Fraction(1)})))
                return {((atom, int(n)),): Fraction(1)}
        relation = None
        if expr.op in ROOTS:
            squares = functools.reduce(add, (self.mul(a, a) for a in args)) if expr.op[0] in "fh" else None
            relation = ROOTS[expr.op], args[0] if squares is None else squares
        return self._atom((expr.op, expr.value, *(frozenset(a.items()) for a in args)), expr, relation)

    def _atom(self, key: Hashable, expr: Expr, relation: tuple[int, Poly] | None = None) -> Poly:
        if key not in self._numbers:
            self._numbers[key] = len(self.atoms)
            if relation:
                self._relations[len(self.atoms)] = relation
            self.atoms.append(expr)
        return {((self._numbers[key], 1),): Fraction(1)}

    def _reciprocal(self, expr: Expr) -> Poly:
        if expr.op == "mul":
            return self.mul(*map(self._reciprocal, expr.args))
        return self.inverse(self.poly(expr), expr)

    def inverse(self, a: Poly, spelling: Expr | None = None) -> Poly:
        if not a:
            raise TooLarge
        if len(a) > 1:
            a = self._atom(frozenset(a.items()), spelling or self.expr(a), (1, a))
        ((monomial, coefficient),) = a.items()
        return self._reduced(inverted(monomial), 1 / coefficient)

    def _reduced(self, monomial: Monomial, coefficient: Fraction) -> Poly:
        for atom, power in monomial:
            if atom in self._relations and power >= self._relations[atom][0]:
                degree, replacement = self._relations[atom]
                return self.mul({times(monomial, [(atom, -degree)]): coefficient}, replacement)
        return {monomial: coefficient}

    def mul(self, a: Poly, b: Poly) -> Poly:
        if len(a) * len(b) > 8 * MAX_TERMS:
            raise TooLarge
        result: Poly = {}
        for left, c in a.items():
            for right, d in b.items():
                term = self._reduced(times(left, right) if right else left, shortened(c * d))
                result = add(result, term) if result else term
        return result

    def power(self, a: Poly, n: int) -> Poly:
        return functools.reduce(self.mul, [a] * n, ONE)

    def over_one_denominator(self, a: Poly) -> tuple[Poly, Monomial]:
        """A numerator without negative powers, and the denominator."""
        denominator: Monomial = ()
        while True:
            lowest: dict[int, int] = {}
            for atom, power in (item for monomial in a for item in monomial if item[1] < 0):
                lowest[atom] = max(lowest.get(atom, 0), -power)
            if not lowest:
                return a, denominator
            factor = tuple(sorted(lowest.items()))
            a, denominator = self.mul(a, {factor: Fraction(1)}), times(denominator, factor)

    def factors(self, a: Poly) -> tuple[Fraction, list[tuple[Poly, int]]]:
        """The irreducible factors of a polynomial without negative powers."""
        import flint

        atoms = sorted({atom for monomial in a for atom, _ in monomial})
        if len(a) < 2 or any(map(is_rounded, a.values())):
            return Fraction(1), [(a, 1)]
        terms = {
            tuple(dict(monomial).get(atom, 0) for atom in atoms): flint.fmpq(c.numerator, c.denominator)
            for monomial, c in a.items()
        }
        content, found = flint.fmpq_mpoly_ctx.get(("x", len(atoms))).from_dict(terms).factor()
        return Fraction(str(content)), [
            ({times((), zip(atoms, map(int, p))): Fraction(str(c)) for p, c in f.to_dict().items()}, int(n))
            for f, n in found
        ]

    def term(self, monomial: Monomial, coefficient: Fraction, more: Iterable[Expr] = ()) -> Expr:
        """The monomial with its coefficient, times the `more` factors."""
        above, below = list(more), list[Expr]()
        for number, power in monomial:
            atom = self.atoms[number]
            if atom.op == "exp" and power != 1:
                above.append(call("exp", -atom.args[0] if power == -1 else num(power) * atom.args[0]))
            else:
                (above if power > 0 else below).append(integer_power(atom, abs(power)))
        if abs(coefficient) != 1 or not above:
            above.insert(0, num(coefficient))
        elif coefficient < 0:
            above[0] = -above[0]
        return product(above) / product(below) if below else product(above)

    def expr(self, a: Mapping[Monomial, Fraction]) -> Expr:
        """A multivariate Horner form: the factor that most terms share is taken out first."""
        if len(a) < 2:
            return self.term(*next(iter(a.items()))) if a else num(0)
        sizes = {abs(c) for c in a.values()}
        shared, size = common_factor(a), sizes.pop() if len(sizes) == 1 else Fraction(1)
        size *= -1 if max(a.values()) < 0 else 1
        if shared or size != 1:
            rest = self.expr({times(m, inverted(shared)): c / size for m, c in a.items()})
            return self.term(shared, size, [rest])
        counts = Counter((atom, power > 0) for monomial in a for atom, power in monomial)
        (atom, sign), _ = counts.most_common(1)[0]
        inside = {m: c for m, c in a.items() if any((x, p > 0) == (atom, sign) for x, p in m)}
        parts = [inside, {m: c for m, c in a.items() if m not in inside}]
        first, second = sorted(parts, key=lambda part: max(part.values()) < 0)
        if max(second.values()) < 0:
            return self.expr(first) - self.expr(scale(second, -1))
        return self.expr(first) + self.expr(second)

    def quotient(self, numerator: Poly, denominator: Monomial) -> Expr:
        """Both sides in factors, without those that they share."""
        if not numerator:
            return num(0)
        size, above = self.factors(numerator)
        powers: dict[frozenset[tuple[Monomial, Fraction]], tuple[Poly, int]] = {}
        parts = list(above)
        for atom, power in denominator:
            degree, inner = self._relations.get(atom, (0, ONE))
            if degree == 1 and all(p > 0 for monomial in inner for _, p in monomial):
                content, below = self.factors(inner)
                size /= content**power
                parts += [(factor, -n * power) for factor, n in below]
            else:
                parts.append(({((atom, 1),): Fraction(1)}, -power))
        for factor, n in parts:
            key = frozenset(factor.items())
            powers[key] = factor, powers.get(key, (factor, 0))[1] + n
        monomial: Monomial = ()
        sums: list[tuple[Expr, int]] = []
        for factor, n in powers.values():
            if len(factor) == 1:
                ((single, coefficient),) = factor.items()
                monomial, size = times(monomial, [(x, p * n) for x, p in single]), size * coefficient**n
            elif n:
                # Factoring clears denominators, which would turn x - 0.1 into two huge integers.
                lead = max(map(abs, factor.values()))
                lead = abs(next(iter(factor.values()))) if math.log2(lead or 1) > 20 else Fraction(1)
                sums.append((self.expr(scale(factor, 1 / lead)), n))
                size *= lead**n
        result = self.term(monomial, size, [integer_power(part, n) for part, n in sums if n > 0])
        below_ = [integer_power(part, -n) for part, n in sums if n < 0]
        return result / product(below_) if below_ else result
