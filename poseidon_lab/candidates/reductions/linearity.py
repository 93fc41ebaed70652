"""The linearity of sums, in both directions: to prove two terms equal, and to merge sums that cancel into one."""

from collections import defaultdict
from contextlib import suppress
from fractions import Fraction

from poseidon_lab.candidates.algebra import polynomials
from poseidon_lab.candidates.algebra.factoring import factored_quotient
from poseidon_lab.candidates.algebra.polynomials import Monomial, Poly, TooLarge
from poseidon_lab.candidates.algebra.ring import Ring
from poseidon_lab.candidates.reductions import terms
from poseidon_lab.candidates.reductions.terms import ZERO
from poseidon_lab.ir.expr import Expr, call, plus, transform, walk


def are_equal(a: Expr, b: Expr) -> bool:
    """Whether the terms can be proved equal by the linearity of sums and the laws of fractions.

    The proof takes it that no count is negative, except one that changes with the index of an outer reduction.
    """
    ring = Ring()
    try:
        difference = transform(a - b, lambda node: _distributed(node, ring) if node.op == "sum" else node)
        numerator, _ = ring.over_one_denominator(ring.poly(difference))
    except TooLarge:
        return False
    return not numerator


def _distributed(total: Expr, ring: Ring) -> Expr:
    """Return the sum as a combination of sums of monomials, with every constant factor outside of them."""
    count, body = total.args
    index = terms.bound_index(total)
    mask, counted = terms.without_mask(body)
    result = ZERO
    for monomial, coefficient in ring.poly(counted).items():
        varying = tuple(power for power in monomial if terms.depends_on(ring.atoms[power[0]], index))
        constant = ring.term(polynomials.monomial_quotient(monomial, varying), coefficient)
        summand = ring.term(varying, Fraction(1))
        if mask:
            part = terms.reduction("sum", index, count, call("if", mask, summand, ZERO))
        elif varying or terms.depends_on_a_bound_index(count):
            part = terms.reduction("sum", index, count, summand)
        else:
            part = count
        result = plus(result, constant * part)
    return result


def merged(term: Expr) -> Expr:
    """Return the term with sums over one range that are subtracted from each other made into one sum.

    The differences are then taken element by element, before the sums have grown, and in factors if they have any.
    """
    return terms.with_largest_parts(term, _merged_part)


def _merged_part(part: Expr) -> Expr | None:
    if part.op in ("add", "sub"):
        with suppress(TooLarge):
            return _merged_difference(part)
    return None


def _merged_difference(term: Expr) -> Expr | None:
    ring = Ring()
    whole = ring.poly(term)
    index = terms.fresh_index(term)
    by_count: dict[Expr, Poly] = defaultdict(dict)
    for monomial, coefficient in whole.items():
        if total := _only_sum(monomial, ring):
            by_count[total.args[0]][monomial] = coefficient

    result = ZERO
    for count, group in by_count.items():
        if min(group.values()) > 0 or max(group.values()) < 0:
            continue
        body = polynomials.ZERO
        for monomial, coefficient in group.items():
            total = _only_sum(monomial, ring)
            assert total
            factor = ring.mul({monomial: coefficient}, ring.inverse(ring.poly(total)))
            body = polynomials.add(body, ring.mul(factor, ring.poly(terms.body_at(total, index))))
        result = plus(
            result, _sum_of(factored_quotient(ring, *ring.over_one_denominator(body)), index, count)
        )
        whole = polynomials.add(whole, polynomials.scale(group, -1))
    if result is ZERO:
        return None
    return plus(result, ring.expr(whole))


def _only_sum(monomial: Monomial, ring: Ring) -> Expr | None:
    """Return the sum that the monomial is a multiple of, if it has no other reduction."""
    reductions = [
        (ring.atoms[atom], exponent) for atom, exponent in monomial if terms.height(ring.atoms[atom])
    ]
    match reductions:
        case [(total, 1)] if total.op == "sum":
            return total
    return None


def _sum_of(body: Expr, index: Expr, count: Expr) -> Expr:
    """Return the sum of the body, with the factors and divisors that do not vary taken out of it.

    A load stays inside, since it may be out of bounds if the range is empty.
    """
    stays = [
        terms.depends_on(arg, index) or any(node.op == "load" for node in walk(arg)) for arg in body.args
    ]
    if body.op in ("mul", "div") and stays == [True, False]:
        return call(body.op, _sum_of(body.args[0], index, count), body.args[1])
    if body.op == "mul" and stays == [False, True]:
        return terms.times(body.args[0], _sum_of(body.args[1], index, count))
    return terms.reduction("sum", index, count, body)
