"""Raises loads. An element that a nest of loops has written becomes the term that was written there.

So NumPy's temporary arrays vanish from a term, and an array that accumulates along an axis becomes a reduction.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from poseidon_lab.candidates.algebra import polynomials
from poseidon_lab.candidates.algebra.polynomials import Poly, TooLarge
from poseidon_lab.candidates.guards.decisions import stores_into
from poseidon_lab.candidates.reductions import terms
from poseidon_lab.candidates.reductions.loops import Loops, Place
from poseidon_lab.candidates.reductions.raising import NotRaised, Pass, Raiser, combined, contribution_to
from poseidon_lab.ir.expr import Expr, substitute, var
from poseidon_lab.ir.instructions import Alloca, Call, Load, Store
from poseidon_lab.ir.types import BOOL
from poseidon_lab.ir.values import Value


class MemoryRaiser(Raiser):
    def __init__(self, loops: Loops, place: Place) -> None:
        super().__init__(loops, place)
        # Every element that these stores write is later written again.
        self.overwritten: list[Store] = []

    def element(self, load: Load, within: Pass) -> Expr:
        array = load.pointer
        assert isinstance(array, Value)
        if load.value.type is BOOL or any(isinstance(user, Call) for user in self.function.users[array]):
            raise NotRaised
        index = self.index(load.index, within)
        read_at = self.loops.place_of(load)
        if load.value.type.is_float:
            with suppress(NotRaised, TooLarge):
                return self._content(array, index, read_at, within)
        if not self._is_still_there(array, read_at):
            raise NotRaised
        return terms.load(array, index)

    def _is_still_there(self, array: Value, read_at: Place) -> bool:
        """Whether the array holds at the raiser's place what it held where it was read."""
        if not self.loops.dominates(self.function.home[array], self.place.block):
            return False
        # The next pass of such a loop would read the element again.
        shared = [header for header in self.open if header in self.loops.around(read_at.block)]
        allocation = self.function.definition.get(array)
        writers = [*stores_into(array, self.function), *([allocation] if allocation else [])]
        return not any(
            self.loops.leads_to(read_at, written_at, shared)
            and self.loops.leads_to(written_at, self.place, shared)
            for written_at in map(self.loops.place_of, writers)
        )

    def _content(self, array: Value, index: Expr, read_at: Place, within: Pass) -> Expr:
        """Return the term that the element holds when it is read."""
        allocation = self.function.definition.get(array)
        # Each time that the allocation runs, it gives a new array.
        cleared = [self.function.home[array]] if allocation else []
        stores = stores_into(array, self.function)
        earlier = [
            store for store in stores if self.loops.leads_to(self.loops.place_of(store), read_at, cleared)
        ]
        if (
            not earlier
            and isinstance(allocation, Alloca)
            and allocation.zeroed
            and read_at.block not in cleared
        ):
            return terms.ZERO
        for store in reversed(earlier):
            others = [other for other in stores if other is not store]
            if self._is_last_writer(store, others, index, read_at, within):
                content = self._written(store, index, read_at, within)
                if any(self._overwrites(other, store, index, read_at, within) for other in others):
                    self.overwritten.append(store)
                return content
        raise NotRaised

    def _nest_of(self, store: Store, read_at: Place) -> list[int]:
        """Return the loops round the store that have ended when the element is read, the outermost first."""
        around_read = self.loops.around(read_at.block)
        return [
            header
            for header in self.loops.around(self.loops.place_of(store).block)
            if header not in around_read
        ]

    def _is_last_writer(
        self, store: Store, others: Sequence[Store], index: Expr, read_at: Place, within: Pass
    ) -> bool:
        """Whether the store always runs before the read, and none of the others can change the element after it."""
        written_at = self.loops.place_of(store)
        places = [self.loops.place_of(other) for other in others]
        nest = self._nest_of(store, read_at)
        if not nest:
            is_just_before = written_at.block == read_at.block and written_at < read_at
            return is_just_before and not any(written_at < place < read_at for place in places)
        inner_blocks = [*nest[1:], written_at.block]
        if not all(map(self.loops.runs_in_every_pass, inner_blocks, nest)) or written_at.block in nest:
            return False
        if not self.loops.dominates(nest[0], read_at.block):
            return False
        if not self.is_sure_to_run(self.loops.counted[nest[0]], within):
            return False
        for other, place in zip(others, places):
            if place.block in self.loops.bodies[nest[0]]:
                return False
            comes_between = self.loops.leads_to(place, read_at, avoiding=[nest[0]])
            if comes_between and not self._updates_in_place(other, index, read_at, nest[0], within):
                return False
        return True

    def _updates_in_place(self, store: Store, index: Expr, read_at: Place, writer: int, within: Pass) -> bool:
        """Whether the store overwrites only the element that has just been read, which no later pass reads again."""
        place = self.loops.place_of(store)
        if place.block != read_at.block or place < read_at:
            return False
        if self._poly(self.index(store.index, within)) != self._poly(index):
            return False
        repeated = [
            header for header in self.loops.around(place.block) if header not in self.loops.around(writer)
        ]
        kept = terms.values_in(index)
        if not all(self.loops.is_invariant(value, header) for value in kept for header in repeated):
            return False
        return self._is_dense(index, self._ranges(repeated, within))

    def _overwrites(self, update: Store, store: Store, index: Expr, read_at: Place, within: Pass) -> bool:
        """Whether the update, which follows the read, goes over all of the store's elements whenever that has run."""
        nest = self._nest_of(store, read_at)
        if not nest or not self._updates_in_place(update, index, read_at, nest[0], within):
            return False
        shared = self.loops.around(nest[0])[:-1]
        own = self.loops.around(read_at.block)[len(shared) :]
        if not own or not all(map(self.loops.runs_in_every_pass, [*own[1:], read_at.block], own)):
            return False
        if shared:
            always_runs = self.loops.runs_in_every_pass(own[0], shared[-1])
        else:
            always_runs = self.loops.dominates(own[0], self.function.exit_block.label)
        counts = [list(map(self._poly, self._ranges(headers, within).values())) for headers in (nest, own)]
        return always_runs and counts[0] == counts[1]

    def _written(self, store: Store, index: Expr, read_at: Place, within: Pass) -> Expr:
        """Return what the store, in all the passes of its nest, leaves in the element."""
        nest = self._nest_of(store, read_at)
        if not nest:
            if self._poly(self.index(store.index, within)) != self._poly(index):
                raise NotRaised
            return self.term(store.stored, within)

        array = store.pointer
        assert isinstance(array, Value)
        before = var(f"before{array.id}.{nest[0]}")
        numbers = {header: self.new_index() for header in nest}
        in_nest = within.extended(numbers, dict.fromkeys(self._reads_before(store), before))
        ranges = self._ranges(nest, in_nest)
        written_index = self.index(store.index, in_nest)
        axes = {number: count for number, count in ranges.items() if terms.depends_on(written_index, number)}
        reduced = {number: count for number, count in ranges.items() if number not in axes}

        content = self.term(store.stored, in_nest)
        initial = before
        if terms.depends_on(content, before):
            preheader = self.loops.counted[nest[0]].preheader
            start = Place(preheader, len(self.function.block[preheader].instrs) - 1)
            initial = self._content(array, index, start, within)
        if reduced:
            op, content = contribution_to(content, before)
            for number, count in reversed(reduced.items()):
                content = terms.reduction(op, number, count, content)
        solution = self._solved(written_index, axes, index, within)
        if solution is None:
            solution = self._solved_for_whole_array(array, written_index, axes, index, content, within)
        self.closed.update(nest)
        if reduced:
            return combined(op, initial, substitute(content, solution))
        return substitute(content, {**solution, before: initial})

    def _reads_before(self, store: Store) -> list[Value]:
        """Return the loads of the store's own element that come before it in its block."""
        place = self.loops.place_of(store)
        earlier = self.function.block[place.block].instrs[: place.position]
        return [instr.value for instr in earlier if isinstance(instr, Load) and instr.args == store.args[:2]]

    def _ranges(self, headers: Sequence[int], within: Pass) -> dict[Expr, Expr]:
        """Return the count of each loop by the number of its pass. Raise NotRaised if one is not counted."""
        if not all(header in self.loops.counted for header in headers):
            raise NotRaised
        ranges = {}
        for header in headers:
            number = within.numbers.get(header) or terms.pass_number(header)
            ranges[number] = self.count(self.loops.counted[header], within)
        return ranges

    def _solved(
        self, written: Expr, axes: Mapping[Expr, Expr], wanted: Expr, within: Pass
    ) -> dict[Expr, Expr] | None:
        """Return the pass along each axis that writes the wanted index, if a running loop goes along each of them."""
        if not self._is_dense(written, axes):
            return None
        running = [header for header in (*self.open, *within.numbers) if header in self.loops.counted]
        candidates = self._ranges(running, within)
        solution = {}
        for axis, count in axes.items():
            for number, other_count in candidates.items():
                has_same_stride = self._stride(wanted, number) == self._stride(written, axis)
                if has_same_stride and self._poly(other_count) == self._poly(count):
                    solution[axis] = number
        if len(solution) < len(axes) or self._poly(substitute(written, solution)) != self._poly(wanted):
            return None
        return solution

    def _solved_for_whole_array(
        self,
        array: Value,
        written: Expr,
        axes: Mapping[Expr, Expr],
        wanted: Expr,
        content: Expr,
        within: Pass,
    ) -> dict[Expr, Expr]:
        """Return the pass that writes any index in bounds, if one loop fills the whole of a local array in order.

        A reduction that depends on such an index could not be moved ahead of the index's check, so it is refused.
        """
        allocation = self.function.definition.get(array)
        if not isinstance(allocation, Alloca) or list(axes) != [written]:
            raise NotRaised
        fills_the_array = self._poly(axes[written]) == self._poly(self.index(allocation.length, within))
        if not fills_the_array or any(
            terms.depends_on(node, written) for node in terms.reductions_in(content)
        ):
            raise NotRaised
        return {written: wanted}

    def _is_dense(self, index: Expr, axes: Mapping[Expr, Expr]) -> bool:
        """Whether the index walks along the axes as in a row-major array, so that it meets no element twice."""
        if any(terms.depends_on(count, axis) for axis in axes for count in axes.values()):
            return False
        remaining = dict(axes)
        stride = polynomials.ONE
        while remaining:
            axis = next((axis for axis in remaining if self._stride(index, axis) == stride), None)
            if axis is None:
                return False
            stride = self.ring.mul(stride, self._poly(remaining.pop(axis)))
        return True

    def _stride(self, index: Expr, number: Expr) -> Poly:
        """Return how much the index grows from one pass to the next."""
        return self._poly(substitute(index, {number: number + 1}) - index)

    def _poly(self, index: Expr) -> Poly:
        return self.ring.poly(index)
