"""Extents and indices as polynomials, so that `(n - 2) + 1` is known to equal `n - 1` before the kernel runs.

A `Size` is a plain int, or a polynomial with integer coefficients over *atoms*: the extents of the arguments, integer
arguments, integers that the kernel computes, and quotients, minima and maxima of other sizes.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from poseidon_lab.ir.values import Value


@dataclass(frozen=True)
class Given:
    """An extent of an array argument, or the value of an integer argument if `axis` is None."""

    name: str
    axis: int | None


@dataclass(frozen=True)
class Computed:
    """An integer that the kernel computes, such as a loop's counter, with the bounds that are known for it."""

    value: Value
    least: "Size | None" = field(default=None, compare=False)
    most: "Size | None" = field(default=None, compare=False)


@dataclass(frozen=True)
class Applied:
    """One of `_FUNCTIONS` of two sizes. A divisor is never zero."""

    op: str
    left: "Size"
    right: "Size"

    @cached_property
    def age(self) -> tuple[int, int, str]:
        newest, depth, _ = max(_age(part) for part in atoms(self.left) | atoms(self.right))
        return newest, depth + 1, f"{self.op}({self.left}, {self.right})"


Atom: TypeAlias = Given | Computed | Applied
# A monomial lists its atoms in the order of `_age`, each as often as its power says.
Monomial: TypeAlias = tuple[Atom, ...]
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"//": operator.floordiv, "min": min, "max": max}


@dataclass(frozen=True)
class Polynomial:
    """A sum of monomials, each with its coefficient, of which at least one has an atom."""

    terms: tuple[tuple[Monomial, int], ...]

    @cached_property
    def atoms(self) -> frozenset[Atom]:
        return frozenset(atom for monomial, _ in self.terms for atom in monomial)

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    def __hash__(self) -> int:
        # Sizes are nested, and are looked up at every index.
        return self._hash

    def __str__(self) -> str:
        return str([([_age(atom) for atom in monomial], coefficient) for monomial, coefficient in self.terms])

    def __add__(self, other: "Size") -> "Size":
        if other == 0:
            return self
        return _collected([*self.terms, *_terms(other)])

    def __mul__(self, other: "Size") -> "Size":
        if isinstance(other, int):
            terms = tuple((monomial, coefficient * other) for monomial, coefficient in self.terms)
            return Polynomial(terms) if other else 0
        products = [
            (tuple(sorted(left + right, key=_age)), a * b)
            for left, a in self.terms
            for right, b in _terms(other)
        ]
        return _collected(products)

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: "Size") -> "Size":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


Size: TypeAlias = int | Polynomial
Shape: TypeAlias = tuple[Size, ...]
Index: TypeAlias = tuple[Size, ...]


def of(atom: Atom) -> Polynomial:
    return Polynomial((((atom,), 1),))


def _terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),)


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Size:
    """Add up like terms, and put them in a fixed order so that equal polynomials compare equal."""
    coefficients: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        coefficients[monomial] = coefficients.get(monomial, 0) + coefficient
    kept = [(monomial, coefficient) for monomial, coefficient in coefficients.items() if coefficient]
    if not any(monomial for monomial, _ in kept):
        return coefficients.get((), 0)
    # The oldest terms come first, so that the part of an address which a loop does not change is one value.
    return Polynomial(tuple(sorted(kept, key=lambda term: [_age(atom) for atom in reversed(term[0])])))


def _age(atom: Atom) -> tuple[int, int, str]:
    """A sort key under which an atom comes after all those that its bounds can mention."""
    if isinstance(atom, Given):
        return -1, 0, f"{atom.name} {atom.axis}"
    if isinstance(atom, Computed):
        return atom.value.id, 0, ""
    return atom.age


def atoms(size: Size) -> frozenset[Atom]:
    return size.atoms if isinstance(size, Polynomial) else frozenset()


def leaves(*sizes: Size) -> set[Given | Computed]:
    """Return the atoms that the sizes depend on, looking inside quotients, minima and maxima."""
    found: set[Given | Computed] = set()
    for size in sizes:
        for atom in atoms(size):
            if isinstance(atom, Applied):
                found |= leaves(atom.left, atom.right)
            else:
                found.add(atom)
    return found


def is_given(*sizes: Size) -> bool:
    """Whether the sizes follow from the arguments' shapes and integers, and so are known before the kernel runs."""
    return all(isinstance(leaf, Given) for leaf in leaves(*sizes))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def quotient(dividend: Size, divisor: Size) -> Size:
    """Return `dividend // divisor`, for a divisor that is not zero. Terms that it divides are taken out."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor
    whole, rest = divided(dividend, divisor)
    if rest == 0 or (is_nonnegative(rest) and is_nonnegative(divisor - 1 - rest)):
        return whole
    if isinstance(rest, int) and isinstance(divisor, int):
        return whole + rest // divisor
    return whole + of(Applied("//", rest, divisor))


def divided(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """Return `whole` and `rest` such that the dividend is `whole * divisor + rest`."""
    if dividend == divisor:
        return 1, 0
    if len(_terms(divisor)) > 1:
        return 0, dividend
    ((factors, scale),) = _terms(divisor)
    whole = []
    rest = []
    for monomial, coefficient in _terms(dividend):
        if coefficient % scale or any(monomial.count(atom) < factors.count(atom) for atom in factors):
            rest.append((monomial, coefficient))
            continue
        remaining = list(monomial)
        for atom in factors:
            remaining.remove(atom)
        whole.append((tuple(remaining), coefficient // scale))
    return _collected(whole), _collected(rest)


def minimum(left: Size, right: Size) -> Size:
    if is_nonnegative(right - left):
        return left
    if is_nonnegative(left - right):
        return right
    return of(Applied("min", left, right))


def maximum(left: Size, right: Size) -> Size:
    if is_nonnegative(left - right):
        return left
    if is_nonnegative(right - left):
        return right
    return of(Applied("max", left, right))


def is_nonnegative(size: Size) -> bool:
    """Whether the size is certain not to be negative. False means only that no proof was found.

    The newest atom is replaced by its bound on the unfavourable side, until a constant is left.
    """
    if isinstance(size, int):
        return size >= 0
    atom = max(size.atoms, key=_age)
    slope, rest = divided(size, of(atom))
    if atom in atoms(slope):
        return all(_is_nonnegative_term(*term) for term in size.terms)
    if is_nonnegative(slope):
        needs_least = True
    elif is_nonnegative(-slope):
        needs_least = False
    else:
        return False
    if isinstance(atom, Applied) and atom.op != "//":
        cases = (is_nonnegative(slope * side + rest) for side in (atom.left, atom.right))
        # Either operand is a lower bound of a maximum, and an upper bound of a minimum. Otherwise both must do.
        one_is_enough = needs_least == (atom.op == "max")
        return any(cases) if one_is_enough else all(cases)
    bound = _least(atom) if needs_least else _most(atom)
    return bound is not None and is_nonnegative(slope * bound + rest)


def _is_nonnegative_term(monomial: Monomial, coefficient: int) -> bool:
    return coefficient > 0 and all(is_nonnegative(of(atom)) for atom in monomial)


def _least(atom: Atom) -> Size | None:
    match atom:
        case Given():
            return None if atom.axis is None else 0
        case Computed():
            return atom.least
    return 0 if is_nonnegative(atom.left) and is_nonnegative(atom.right) else None


def _most(atom: Atom) -> Size | None:
    match atom:
        case Given():
            return None
        case Computed():
            return atom.most
    return atom.left if is_nonnegative(atom.left) and is_nonnegative(atom.right) else None


def given_bound(size: Size, *, upper: bool = True) -> Size | None:
    """Return an upper or a lower bound of the size that is known before the kernel runs, if one can be found."""
    if is_given(size):
        return size
    atom = max((atom for atom in atoms(size) if not is_given(of(atom))), key=_age)
    slope, rest = divided(size, of(atom))
    if atom in atoms(slope) or not (is_nonnegative(slope) or is_nonnegative(-slope)):
        return None
    # A negative slope turns the atom's upper bound into the size's lower one.
    needs_upper = upper if is_nonnegative(slope) else not upper
    bound = _bound_of_atom(atom, upper=needs_upper)
    return None if bound is None else given_bound(slope * bound + rest, upper=upper)


def _bound_of_atom(atom: Atom, *, upper: bool) -> Size | None:
    if not isinstance(atom, Applied) or atom.op == "//":
        return _most(atom) if upper else _least(atom)
    left = given_bound(atom.left, upper=upper)
    right = given_bound(atom.right, upper=upper)
    if left is not None and right is not None:
        return maximum(left, right) if atom.op == "max" else minimum(left, right)
    one_is_enough = upper == (atom.op == "min")
    if not one_is_enough:
        return None
    return right if left is None else left


def evaluate(size: Size, values: Mapping[Given, int]) -> int | None:
    """Return the size for these extents and integers, or None if it depends on what the kernel computes."""
    if not is_given(size):
        return None
    try:
        return _evaluate(size, values)
    except ZeroDivisionError:
        return None


def _evaluate(size: Size, values: Mapping[Given, int]) -> int:
    def value_of(atom: Atom) -> int:
        if isinstance(atom, Applied):
            return _FUNCTIONS[atom.op](_evaluate(atom.left, values), _evaluate(atom.right, values))
        assert isinstance(atom, Given)
        return values[atom]

    return sum(coefficient * math.prod(map(value_of, monomial)) for monomial, coefficient in _terms(size))


def as_tree(size: Size) -> Any:
    """Return a size that `is_given` in the form that `Param.made` holds."""
    if isinstance(size, int):
        return size
    total = None
    for monomial, coefficient in size.terms:
        factors = [_atom_as_tree(atom) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(coefficient)
        term = factors[0]
        for factor in factors[1:]:
            term = ("*", term, factor)
        total = term if total is None else ("+", total, term)
    return total


def _atom_as_tree(atom: Atom) -> Any:
    if isinstance(atom, Applied):
        return atom.op, as_tree(atom.left), as_tree(atom.right)
    assert isinstance(atom, Given)
    return atom.name, atom.axis
