"""Floats as symbolic sums of products of array elements.

A pass is one iteration of a loop, and a counter is a symbol for the number of a pass, known by an integer id.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from poseidon_lab.ir.values import Const, Location, Operand, Value
from poseidon_lab.products.recognition.affine import Affine
from poseidon_lab.products.recognition.failure import NotAProduct

# These are pairs of a counter whose loop has been summed up, and how many values it takes.
Ranges: TypeAlias = tuple[tuple[int, int], ...]
# A product has a term for each unrolled step. Sums are copied as they grow, so a longer one is given up.
_MAX_TERMS = 1024


@dataclass(frozen=True)
class Scale:
    """A product of numbers that do not change while the nest runs, and a sign."""

    factors: tuple[Operand, ...] = ()
    negative: bool = False

    def times(self, other: "Scale") -> "Scale":
        # The factors are sorted so that equal products compare equal.
        factors = tuple(sorted(self.factors + other.factors, key=repr))
        return Scale(factors, negative=self.negative != other.negative)


# This is the scale 1.
UNIT = Scale()


@dataclass(frozen=True)
class Element:
    """An element of an array, as it was when it was loaded."""

    pointer: Value
    index: Affine
    # Time is counted in stores: this many came before the load.
    time: int


@dataclass(frozen=True)
class Term:
    """A scale times at most two elements, summed over the counters in `over`."""

    scale: Scale = UNIT
    elements: tuple[Element, ...] = ()
    over: Ranges = ()
    # A term may have this in place of elements: whatever this phi of a loop held as the pass began.
    carried: Value | None = None
    location: Location | None = field(default=None, compare=False)

    @property
    def is_scale(self) -> bool:
        """Whether the term is its scale and nothing else."""
        return not (self.elements or self.over or self.carried)

    def at(self, counter: int, value: int) -> "Term":
        """Return the term with `value` in place of this counter."""
        elements = tuple(
            replace(element, index=element.index.at(counter, value)) for element in self.elements
        )
        return replace(self, elements=elements)


# A float that is no such sum is represented by the reason, which matters only if that float is stored.
Sum: TypeAlias = tuple[Term, ...] | NotAProduct


def scalar(operand: Operand) -> Sum:
    """Return the sum for a constant, or for a float that is computed before the nest.

    Zero has no terms, and 1 and -1 have no factors, unless the constant is only the rounding of another real
    number.
    """
    if isinstance(operand, Const) and not operand.exact:
        if operand.value == 0:
            return ()
        if abs(operand.value) == 1:
            return (Term(Scale(negative=operand.value < 0)),)
    return (Term(Scale((operand,))),)


def add(a: Sum, b: Sum) -> Sum:
    """Return the terms of both sums together, or a `NotAProduct` if either is one or the terms are too many."""
    if isinstance(a, NotAProduct):
        return a
    if isinstance(b, NotAProduct):
        return b
    if len(a) + len(b) > _MAX_TERMS:
        return NotAProduct("its sum has too many different terms")
    return a + b


def scaled(value: Sum, scale: Scale) -> Sum:
    if isinstance(value, NotAProduct):
        return value
    return tuple(replace(term, scale=term.scale.times(scale)) for term in value)


def negated(value: Sum) -> Sum:
    return scaled(value, Scale(negative=True))


def multiply(a: Sum, b: Sum, location: Location | None) -> Sum:
    """Return the product of a sum and a scale, or of two single elements.

    Any other product has no place in a matrix product, and gives a `NotAProduct`, which is returned and not raised.
    """
    if isinstance(a, NotAProduct):
        return a
    if isinstance(b, NotAProduct):
        return b
    if not a or not b:
        return NotAProduct("it multiplies by a constant 0", location)
    if len(a) == 1 and a[0].is_scale:
        return scaled(b, a[0].scale)
    if len(b) == 1 and b[0].is_scale:
        return scaled(a, b[0].scale)
    if len(a) > 1 or len(b) > 1 or any(term.over or term.carried for term in a + b):
        return NotAProduct("a factor is a sum, not an element of an array", location)
    elements = a[0].elements + b[0].elements
    if len(elements) > 2:
        return NotAProduct("a term multiplies three elements of arrays, not two", location)
    return (Term(a[0].scale.times(b[0].scale), elements, location=location),)


def substituted(value: Sum, replacement: Callable[[Term], Sum]) -> Sum:
    """Return the sum of what `replacement` gives for each term."""
    if isinstance(value, NotAProduct):
        return value
    result: Sum = ()
    for term in value:
        result = add(result, replacement(term))
    return result


def terms_of(value: Sum) -> tuple[Term, ...]:
    """Return the terms of a sum. If it is a `NotAProduct` instead, raise that reason."""
    if isinstance(value, NotAProduct):
        raise NotAProduct(value.reason, value.location)
    return value
