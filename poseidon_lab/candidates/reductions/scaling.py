"""Homogeneity: a term that is multiplied by s**d when its data are multiplied by s.

Such a term is computed on data that are scaled to about 1, so that no square or sum overflows or underflows, and is
scaled back at the end. This gives the usual scaled norm. The scale is a power of two, and so adds no rounding.
"""

from fractions import Fraction
from functools import reduce

from poseidon_lab.candidates.algebra import polynomials
from poseidon_lab.candidates.algebra.polynomials import Poly, TooLarge
from poseidon_lab.candidates.algebra.ring import Ring
from poseidon_lab.candidates.reductions import terms
from poseidon_lab.candidates.reductions.streams import Family, families, with_family, with_streams
from poseidon_lab.ir.expr import Expr, call, var, walk

_ANY_SCALE = var("scale")
# With a higher degree, the result itself overflows where the sums in it do.
_DEGREES = (-1, 0, 1, 2)
_ROOTS = {"sqrt": Fraction(1, 2), "cbrt": Fraction(1, 3)}


def scaled(term: Expr) -> Expr:
    """Return the term with each largest homogeneous part computed on scaled data."""
    return terms.with_largest_parts(term, _scaled_part)


def _scaled_part(term: Expr) -> Expr | None:
    exponents: dict[Expr, Expr] = {}
    restoring: list[Expr] = []
    for family in families(term):
        # An exponential overflows before it can be scaled. The log domain is the cure for that.
        has_exponential = any(stream.atom.op == "exp" for stream in family.leaders)
        if has_exponential or not family.members.keys().isdisjoint(exponents):
            continue
        degree = _degree(term, family)
        if degree is not None:
            exponent = call("exponent", _largest(family))
            exponents |= dict.fromkeys(family.members, exponent)
            restoring += [call("pow2", exponent if degree > 0 else -exponent)] * abs(degree)
    if not exponents:
        return None
    factors = {key: call("pow2", -exponent) for key, exponent in exponents.items()}
    result = with_streams(term, lambda stream: terms.times(stream.atom, factors.get(stream.key, terms.ONE)))
    return reduce(terms.times, restoring, result)


def _largest(family: Family) -> Expr:
    sizes = [stream.largest() for stream in family.members.values()]
    return reduce(lambda a, b: call("fmax", a, b), sizes)


def _degree(term: Expr, family: Family) -> int | None:
    """Return the term's degree in the family, if that is one of `_DEGREES`.

    The degrees of its parts may be symbolic, as in the p-th root of a sum of p-th powers.
    """
    marked = with_family(term, family, lambda atom: atom * _ANY_SCALE)
    ring = Ring()
    degrees: dict[Expr, Poly] = {}
    try:
        for node in walk(marked):
            degree = _degree_of_node(node, [degrees[arg] for arg in node.args], ring)
            if degree is None:
                return None
            degrees[node] = degree
        for number in _DEGREES:
            excess, _ = ring.over_one_denominator(
                polynomials.add(degrees[marked], polynomials.constant(-number))
            )
            if not excess:
                return number
    except TooLarge:
        pass
    return None


def _degree_of_node(node: Expr, operands: list[Poly], ring: Ring) -> Poly | None:
    if node is _ANY_SCALE:
        return polynomials.ONE
    if not any(operands):
        return polynomials.ZERO
    match node.op, operands:
        case "neg" | "fabs", [a]:
            return a
        case "add" | "sub" | "hypot" | "fmax" | "fmin", [a, b]:
            # Zero has every degree.
            if terms.ZERO in node.args:
                return a or b
            return a if a == b else None
        case "mul", [a, b]:
            return polynomials.add(a, b)
        case "div", [a, b]:
            return polynomials.add(a, polynomials.scale(b, -1))
        case "sqrt" | "cbrt", [a]:
            return polynomials.scale(a, _ROOTS[node.op])
        case "pow", [a, _]:
            return ring.mul(a, ring.poly(node.args[1]))
        case "sum", [_, a]:
            # A power of the scale comes out of a sum only if all the elements have the same.
            return None if terms.depends_on(ring.expr(a), terms.bound_index(node)) else a
        case "if", [_, a, _]:
            return a
    return None
