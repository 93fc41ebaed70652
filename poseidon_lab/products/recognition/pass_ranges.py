"""Lets one pass of a loop, which was run with a counter for its number, stand for a whole range of passes.

A pass is one iteration of the loop. Time is counted in stores.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from poseidon_lab.ir.values import Value
from poseidon_lab.products.recognition import sums
from poseidon_lab.products.recognition.failure import NotAProduct
from poseidon_lab.products.recognition.stores import SymbolicStore, with_store
from poseidon_lab.products.recognition.sums import Sum, Term


@dataclass(frozen=True)
class PassRange:
    """`extent` consecutive passes that all take the same path, with `counter` running from 0."""

    counter: int
    extent: int
    # For each float that the loop carries: what it held before the first pass, and what one pass adds to it.
    initial: Mapping[Value, Sum]
    increments: Mapping[Value, Sum]
    # The time at which the range starts, and how many stores one pass makes.
    start_time: int
    period: int

    @property
    def last(self) -> int:
        """The counter's value in the last pass."""
        return self.extent - 1

    def running_sum(self, phi: Value, passes: int) -> Sum:
        """Return what a float that the loop carries holds after so many passes."""
        if not passes:
            return self.initial[phi]

        def summed_over_passes(term: Term) -> Sum:
            return (replace(term, over=(*term.over, (self.counter, passes))),)

        return sums.add(self.initial[phi], sums.substituted(self.increments[phi], summed_over_passes))

    def in_last_pass(self, value: Sum) -> Sum:
        """Return what a float of the symbolic pass holds in the range's last pass.

        The counter gets its last value, and each float that the loop carries gets its sum over the passes before.
        """

        def resolved(term: Term) -> Sum:
            if term.carried and term.carried in self.initial:
                return sums.scaled(self.running_sum(term.carried, self.last), term.scale)
            return (term.at(self.counter, self.last),)

        return sums.substituted(value, resolved)

    def with_stores(
        self, earlier: Sequence[SymbolicStore], of_pass: Sequence[SymbolicStore]
    ) -> list[SymbolicStore]:
        """Return the stores from before the range, followed by those that all its passes make.

        `of_pass` are the stores of the symbolic pass. If each pass overwrites them all, only the last pass's are
        kept.
        """
        stores = list(earlier)
        only_last_counts = self.extent == 1 or all(map(self._is_overwritten_by_next_pass, of_pass))
        for store in of_pass:
            timed = replace(store, time=store.time.advancing(self.counter, self.period))
            if only_last_counts:
                stores = with_store(stores, self._store_of_last_pass(timed))
            else:
                stores.append(self._store_of_every_pass(timed))
        return stores

    def _is_overwritten_by_next_pass(self, store: SymbolicStore) -> bool:
        """Say whether every pass makes this store to the same place, without reading what the previous pass stored."""
        moves = bool(store.over or store.index.step(self.counter))
        reads_within_range = store.read_time is not None and store.read_time >= self.start_time
        return not moves and not reads_within_range

    def _store_of_last_pass(self, store: SymbolicStore) -> SymbolicStore:
        return replace(
            store,
            terms=sums.terms_of(self.in_last_pass(store.terms)),
            index=store.index.at(self.counter, self.last),
            time=store.time.at(self.counter, self.last),
        )

    def _store_of_every_pass(self, store: SymbolicStore) -> SymbolicStore:
        """Return the store repeated over all the range's passes.

        Raise `NotAProduct` if it stores a sum that the loop carries, or updates a value that was loaded before the
        range.
        """
        read_before_range = store.read_time is not None and store.read_time < self.start_time
        if store.holds_running_sum or read_before_range:
            raise NotAProduct("it stores a sum that runs on from one element to the next", store.location)
        return replace(store, over=(*store.over, (self.counter, self.extent)))


def increment(phi: Value, after_pass: Sum, loop_phis: Container[Value | None]) -> Sum:
    """Return what one pass adds to the float `phi`, which the loop carries and which is `after_pass` afterwards.

    Return a `NotAProduct` unless the pass only adds terms to `phi`, none of which is itself carried by a loop.
    """
    if isinstance(after_pass, NotAProduct):
        return after_pass
    carried_by_loop = [term for term in after_pass if term.carried in loop_phis]
    if carried_by_loop != [Term(carried=phi)]:
        return NotAProduct("a value is handed from one pass to the next, and is no plain sum")
    added = tuple(term for term in after_pass if term.carried != phi)
    if any(term.carried for term in added):
        return NotAProduct("it sums up running sums")
    return added
