"""Floats as sums of products of array elements, and the stores that put them into memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from poseidon_lab.ir.function import Const, Location, Operand, Value
from poseidon_lab.products.recognition.affine import Affine, Miss

# Counters that have been closed, each with how many values it takes.
Ranges: TypeAlias = tuple[tuple[int, int], ...]
_MAX_TERMS = 1024


@dataclass(frozen=True)
class Scale:
    """A product of numbers that do not change while the nest runs."""

    factors: tuple[Operand, ...] = ()
    negative: bool = False

    def times(self, other: "Scale") -> "Scale":
        return Scale(tuple(sorted(self.factors + other.factors, key=repr)), self.negative != other.negative)


UNIT = Scale()


@dataclass(frozen=True)
class Element:
    pointer: Value
    index: Affine
    # How many stores came before the load.
    time: int


@dataclass(frozen=True)
class Term:
    """Summed over the counters in `over`."""

    scale: Scale = UNIT
    elements: tuple[Element, ...] = ()
    over: Ranges = ()
    # In place of elements: what a loop's phi held as the pass began.
    carried: Value | None = None
    location: Location | None = field(default=None, compare=False)

    def at(self, counter: int, value: int) -> "Term":
        return replace(
            self, elements=tuple(replace(e, index=e.index.at(counter, value)) for e in self.elements)
        )


# A value that is no such sum stands for the reason, which matters only if the value is stored.
Sum: TypeAlias = tuple[Term, ...] | Miss


def scalar(operand: Operand) -> Sum:
    if isinstance(operand, Const) and not operand.exact and operand.value in (0, 1, -1):
        return (Term(Scale(negative=operand.value < 0)),) if operand.value else ()
    return (Term(Scale((operand,))),)


def add(a: Sum, b: Sum) -> Sum:
    if isinstance(a, Miss) or isinstance(b, Miss):
        return a if isinstance(a, Miss) else b
    return a + b if len(a + b) <= _MAX_TERMS else Miss("its sum has too many different terms")


def scaled(value: Sum, scale: Scale) -> Sum:
    return value if isinstance(value, Miss) else tuple(replace(t, scale=t.scale.times(scale)) for t in value)


def multiply(a: Sum, b: Sum, location: Location | None) -> Sum:
    if isinstance(a, Miss) or isinstance(b, Miss):
        return a if isinstance(a, Miss) else b
    if not a or not b:
        return Miss("it multiplies by a constant 0", location)
    for one, other in ((a, b), (b, a)):
        if len(one) == 1 and not (one[0].elements or one[0].over or one[0].carried):
            return scaled(other, one[0].scale)
    if len(a + b) > 2 or any(term.over or term.carried for term in a + b):
        return Miss("a factor is a sum, not an element of an array", location)
    if len(elements := a[0].elements + b[0].elements) > 2:
        return Miss("a term multiplies three elements of arrays, not two", location)
    return (Term(a[0].scale.times(b[0].scale), elements, location=location),)


def substituted(value: Sum, change: Callable[[Term], Sum]) -> Sum:
    if isinstance(value, Miss):
        return value
    result: Sum = ()
    for term in value:
        result = add(result, change(term))
    return result


@dataclass(frozen=True)
class Store:
    """Made once for each value of the counters in `over`."""

    pointer: Value
    index: Affine
    terms: tuple[Term, ...]
    time: Affine
    # The time of the earliest load or dead store that it stands for.
    begun: int
    location: Location | None
    over: Ranges = ()

    @property
    def kept(self) -> Iterator[Term]:
        """The terms that are what the same place held before."""
        place = [(self.pointer, self.index)]
        return (t for t in self.terms if not t.over and [(e.pointer, e.index) for e in t.elements] == place)

    @property
    def read(self) -> int | None:
        return min((term.elements[0].time for term in self.kept), default=None)

    @property
    def waits(self) -> bool:
        """Whether it holds a running sum, of a loop that has not been summed up yet."""
        return any(term.carried for term in self.terms)


def after(stores: Sequence[Store], new: Store) -> list[Store]:
    """The stores of one pass with one more, less those that it makes dead.

    A store that updates its place must be one step: nothing that might be the same place is written
    between its load and itself. Then only the order of the stores matters.
    """
    if new.over or new.waits:
        return [*stores, new]
    read, cut = new.read, len(stores)
    while cut and (read is None or stores[cut - 1].time.start >= read):
        old = stores[cut - 1]
        is_known = not old.over and old.index.steps == new.index.steps
        if read is None and not is_known:
            break
        if read is not None and (not is_known or (old.index == new.index and old.begun < read)):
            raise Miss("it may write an element between reading and updating it", new.location)
        cut -= 1
    dead = [old.begun for old in stores[cut:] if old.index == new.index]
    begun = min([new.begun, *dead, *([] if read is None else [read])])
    return [*stores[:cut], *(s for s in stores[cut:] if s.index != new.index), replace(new, begun=begun)]
