"""The symbolic stores of a nest, each of which stands for one store in every pass of some loops.

A store's place is the element that it writes. An update is a store that adds to, or scales, what its place held.
A store is dead once a later one overwrites its place.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from poseidon_lab.ir.values import Location, Value
from poseidon_lab.products.recognition.affine import Affine
from poseidon_lab.products.recognition.failure import NotAProduct
from poseidon_lab.products.recognition.sums import Ranges, Term


@dataclass(frozen=True)
class SymbolicStore:
    """Puts the sum of `terms` into `pointer[index]`, once for each value of the counters in `over`."""

    pointer: Value
    index: Affine
    terms: tuple[Term, ...]
    # Time is counted in stores: this many come before it.
    time: Affine
    # The time at which work on its place began: its own time, or that of the first load or dead store it absorbed.
    begun: int
    location: Location | None
    over: Ranges = ()

    @property
    def old_value(self) -> Term | None:
        """The first term that is a multiple of what the same place held before, if the store is an update."""
        return next(filter(self._is_old_value, self.terms), None)

    @property
    def read_time(self) -> int | None:
        """The time at which an update first loads its place. It is None for a store that only overwrites."""
        return min((term.elements[0].time for term in self.terms if self._is_old_value(term)), default=None)

    @property
    def holds_running_sum(self) -> bool:
        """Whether it stores what a loop carries from pass to pass, before that loop has been summed up."""
        return any(term.carried for term in self.terms)

    def _is_old_value(self, term: Term) -> bool:
        if term.over or len(term.elements) != 1:
            return False
        (element,) = term.elements
        return element.pointer == self.pointer and element.index == self.index


def with_store(stores: Sequence[SymbolicStore], new: SymbolicStore) -> list[SymbolicStore]:
    """Return the stores of one pass with `new` appended, and without the earlier ones that `new` makes dead.

    A store that is repeated over a loop, or holds a running sum, is only appended. Raise `NotAProduct` if another
    store may come between the load and the store of an update.
    """
    if new.over or new.holds_running_sum:
        return [*stores, new]
    read_time = new.read_time
    if read_time is None:
        first_recent = _start_of_comparable(stores, new)
        begun = new.begun
    else:
        first_recent = _start_of_update(stores, new, read_time)
        begun = min(new.begun, read_time)
    live = list(stores[:first_recent])
    for old in stores[first_recent:]:
        if old.index == new.index:
            begun = min(begun, old.begun)
        else:
            live.append(old)
    return [*live, replace(new, begun=begun)]


def _is_comparable(old: SymbolicStore, new: SymbolicStore) -> bool:
    """Say whether two stores are a constant distance apart, so that they meet either always or never."""
    return not old.over and old.index.steps == new.index.steps


def _start_of_comparable(stores: Sequence[SymbolicStore], new: SymbolicStore) -> int:
    """Return the first position in `stores` from which every store is a constant distance from `new`."""
    position = len(stores)
    while position and _is_comparable(stores[position - 1], new):
        position -= 1
    return position


def _start_of_update(stores: Sequence[SymbolicStore], update: SymbolicStore, read_time: int) -> int:
    """Return the position of the first store that comes after the update's load.

    An update must act as one step, so that only the order of the stores matters. A store after its load may
    therefore write its place only if the update repeats all that store's work, as in an unrolled sum. Otherwise,
    and if it cannot be told whether a store writes that place, raise `NotAProduct`.
    """
    position = len(stores)
    while position and stores[position - 1].time.start >= read_time:
        old = stores[position - 1]
        if not _is_comparable(old, update) or (old.index == update.index and old.begun < read_time):
            raise NotAProduct("it may write an element between reading and updating it", update.location)
        position -= 1
    return position
