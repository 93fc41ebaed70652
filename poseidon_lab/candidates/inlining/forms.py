"""Simpler forms of an unfolded expression, for the search to start from.

Putting functions together by their parts gives large quotients that collapse once the squares of sines and cosines,
circular or hyperbolic, are related. The e-graph is too small to find that, so these forms are computed directly.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from poseidon_lab.candidates.algebra import polynomials
from poseidon_lab.candidates.algebra.factoring import factored_quotient
from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.polynomials import ONE, Poly, TooLarge
from poseidon_lab.candidates.algebra.problem import Step
from poseidon_lab.candidates.algebra.ring import Relation, Ring
from poseidon_lab.ir.expr import Expr, call, num, substitute, template, var, walk

# For each function, this is its square in terms of its partner's, over their operand `a`.
_SQUARES = {
    "sin": template("(- 1 (* (cos a) (cos a)))"),
    "cos": template("(- 1 (* (sin a) (sin a)))"),
    "sinh": template("(- (* (cosh a) (cosh a)) 1)"),
    "cosh": template("(+ 1 (* (sinh a) (sinh a)))"),
}
_PARTNERS = (("sin", "cos"), ("sinh", "cosh"))


class _Fraction(NamedTuple):
    numerator: Poly
    denominator: Poly


def simpler_forms(expr: Expr) -> Iterator[Step]:
    """Yield the expression as one quotient in lowest terms, in each way of writing the squares that it has."""
    present = {node.op for node in walk(expr)}
    pairs = [pair for pair in _PARTNERS if present.issuperset(pair)]
    for eliminated in itertools.product(*pairs):
        how = "write it as one quotient in lowest terms"
        if eliminated:
            how += f", without squares of {' and '.join(eliminated)}"
        with suppress(TooLarge):
            quotient = _in_lowest_terms(expr, eliminated)
            yield Step(quotient, how)
            if present.issuperset(("sinh", "cosh")):
                yield Step(_without_growth(quotient), f"{how}, and divide through by cosh")


def _without_growth(expr: Expr) -> Expr:
    """Return the expression in terms of tanh and 1 / cosh, which cannot overflow."""
    operands = dict.fromkeys(node.args[0] for node in walk(expr) if node.op in ("sinh", "cosh"))
    replacements = {}
    secants = {}
    for number, operand in enumerate(operands):
        # The secant is a variable for the time being, so that it is not turned back into a power of cosh.
        secant = var(f"[secant {number}]")
        secants[secant] = num(1) / call("cosh", operand)
        replacements[call("cosh", operand)] = num(1) / secant
        replacements[call("sinh", operand)] = call("tanh", operand) / secant
    return substitute(_in_lowest_terms(substitute(expr, replacements), ()), secants)


def _in_lowest_terms(expr: Expr, eliminated: Sequence[str]) -> Expr:
    """Return the expression as a quotient of factors, in which none of the `eliminated` functions is squared."""
    ring = Ring()
    for node in walk(expr):
        if node.op in eliminated and not polynomials.is_constant(ring.poly(node)):
            (atom,) = polynomials.atoms_of(ring.poly(node))
            square = substitute(_SQUARES[node.op], {var("a"): node.args[0]})
            ring.relations[atom] = Relation(2, ring.poly(square))
    fractions: dict[Expr, _Fraction] = {}
    for node in walk(expr):
        fractions[node] = _fraction(ring, node, fractions)
    numerator, denominator = fractions[expr]
    quotient = ring.mul(numerator, ring.inverse(denominator))
    return simplified(factored_quotient(ring, *ring.over_one_denominator(quotient)))


def _fraction(ring: Ring, node: Expr, fractions: Mapping[Expr, _Fraction]) -> _Fraction:
    """Return a node as a quotient of polynomials, given those of its operands."""
    match node.op, [fractions[arg] for arg in node.args]:
        case "neg", [a]:
            return _Fraction(polynomials.scale(a.numerator, -1), a.denominator)
        case "mul", [a, b]:
            return _Fraction(ring.mul(a.numerator, b.numerator), ring.mul(a.denominator, b.denominator))
        case "div", [a, b]:
            return _Fraction(ring.mul(a.numerator, b.denominator), ring.mul(a.denominator, b.numerator))
        case "add" | "sub", [a, b]:
            added = polynomials.scale(b.numerator, 1 if node.op == "add" else -1)
            if a.denominator == b.denominator:
                return _Fraction(polynomials.add(a.numerator, added), a.denominator)
            numerator = polynomials.add(ring.mul(a.numerator, b.denominator), ring.mul(added, a.denominator))
            return _Fraction(numerator, ring.mul(a.denominator, b.denominator))
    return _Fraction(ring.poly(node), ONE)
