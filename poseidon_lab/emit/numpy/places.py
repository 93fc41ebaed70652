"""Spells the elements that a load or a store touches: as slices if it can, and else as a view or by index arrays."""

from collections.abc import Sequence
from typing import NamedTuple

from poseidon_lab.emit.numpy.arrays import aligned, in_depth_order, joint_axes, placeholders, suffixed
from poseidon_lab.emit.numpy.code import VIEW, Axis, Code, Global
from poseidon_lab.emit.numpy.facts import Facts
from poseidon_lab.emit.numpy.layouts import subscripts
from poseidon_lab.emit.numpy.polynomials import ZERO, Atom, Polynomial, product
from poseidon_lab.emit.numpy.tree import Access
from poseidon_lab.emit.numpy.writer import Writer

_ALL = Code(":")


class Place(NamedTuple):
    code: Code
    # Whether it is made of slices and single numbers, so that it is the array's own memory, and has no element twice.
    is_slice: bool = False
    is_whole: bool = False


class _Slice(NamedTuple):
    axis: Axis
    # This is the subscript in the loop's first pass, and what each pass adds to it.
    start: Polynomial
    stride: int


class Places:
    """The ways to spell one access."""

    def __init__(self, writer: Writer, access: Access, facts: Facts | None = None) -> None:
        self._writer = writer
        self._facts = facts or writer.scope.safe or access.facts
        storage = writer.arrays[access.array]
        self.array = storage.variable
        self._extents = [self._facts.normal(extent) for extent in storage.shape]
        self._own = subscripts(access.index, self._extents, self._facts)
        self._index = self._facts.normal(access.index)
        self._counts = [counter.count for counter in storage.counters]
        # These pick a pass's own copy of an array that the loop makes.
        self._passes = [(Polynomial.of(each.index) - each.first) * each.step for each in storage.counters]

    def is_in_bounds(self) -> bool:
        return self._own is not None and self._facts.prove_within(self._own[0], self._extents[0])

    def best(self) -> Place:
        return self.sliced() or self._strided() or self._indexed()

    def sliced(self) -> Place | None:
        if self._own is None:
            return None
        parts = [*self._passes, *self._own]
        slices = self._slices(parts)
        if any(self._writer.varying(part) for part, cut in zip(parts, slices) if not cut):
            return None
        return self._subscripted(self.array, parts, slices, [*self._counts, *self._extents])

    def flat_index(self) -> Code:
        return self._writer.integer(self._flat())

    def flat_array(self) -> Code:
        if len(self._passes) + len(self._extents) == 1:
            return self.array
        self.array.must_be_contiguous = True
        return suffixed(self.array, ".ravel()", self.array.type, (), VIEW)

    def _flat(self) -> Polynomial:
        position = ZERO
        for number, count in zip(self._passes, self._counts):
            position = position * count + number
        return position * product(self._extents) + self._index

    def _slices(self, parts: Sequence[Polynomial]) -> list[_Slice | None]:
        """Return a slice for each subscript that follows one axis evenly, which no other subscript follows."""
        writer = self._writer
        varying = [writer.varying(part) for part in parts]
        followed = [
            axis for leaves in varying for axis in {each for leaf in leaves for each in self._axes(leaf)}
        ]
        slices: list[_Slice | None] = []
        for part, leaves in zip(parts, varying):
            axis = writer.axis_of(leaves[0]) if len(leaves) == 1 else None
            linear = part.linear_in(leaves[0]) if axis else None
            slope = linear[0].constant if linear else None
            if axis and axis.counter and linear and slope and followed.count(axis) == 1:
                slices.append(_Slice(axis, linear[1] + axis.counter.first * slope, slope * axis.counter.step))
            else:
                slices.append(None)
        return slices

    def _axes(self, leaf: Atom) -> tuple[Axis, ...]:
        return self._writer.integer(Polynomial.of(leaf)).axes

    def _subscripted(
        self,
        array: Code,
        parts: Sequence[Polynomial],
        slices: Sequence[_Slice | None],
        extents: Sequence[Polynomial],
    ) -> Place:
        """Spell slices and numbers, and at most one array of indices, whose axes take its place."""
        codes = [
            self._slice(cut, extent) if cut else self._subscript(part, extent)
            for part, cut, extent in zip(parts, slices, extents)
        ]
        axes = tuple(axis for code, cut in zip(codes, slices) for axis in ([cut.axis] if cut else code.axes))
        is_slice = not any(code.axes for code in codes)
        is_whole = all(code is _ALL for code in codes)
        form = "" if is_whole else f"[{placeholders(len(codes), 1)}]"
        code = suffixed(
            array, form, array.type, axes, VIEW if is_slice and axes else "", codes if form else ()
        )
        backwards = {cut.axis for cut in slices if cut and cut.stride < 0}
        if backwards:
            steps = ", ".join("::-1" if axis in backwards else ":" for axis in axes)
            return Place(suffixed(code, f"[{steps}]", code.type, axes, VIEW), is_slice)
        return Place(code, is_slice, is_whole)

    def _subscript(self, part: Polynomial, extent: Polynomial) -> Code:
        from_end = (part - extent).constant
        is_near_end = from_end is not None and from_end < 0 and part.constant is None
        return self._writer.integer(part - extent if is_near_end else part)

    def _slice(self, cut: _Slice, extent: Polynomial) -> Code:
        """Spell a slice that runs forwards. It is empty if the count is negative."""
        writer = self._writer
        assert cut.axis.counter and writer.scope.certain
        count = self._facts.normal(cut.axis.counter.count)
        stride = abs(cut.stride)
        start = self._facts.normal(cut.start if cut.stride > 0 else cut.start - (count - 1) * stride)
        gap = (self._facts.normal(extent) - start - count * stride).constant
        stop: Polynomial | None = start + writer.scope.certain.clamped(count) * stride
        if gap is not None and gap > -stride and (gap <= 0 or extent.constant is None):
            stop = Polynomial.of(-gap) if gap > 0 else None
        if start == 0 and stop is None and stride == 1:
            return _ALL
        ends = [
            Code() if end is None else writer.integer(end) for end in (None if start == 0 else start, stop)
        ]
        space = " " if any(end.args for end in ends) else ""
        form = "{0}" + space * (start != 0) + ":" + space * (stop is not None) + "{1}"
        return Code(form + (f"{space}:{space}{stride}" if stride > 1 else ""), tuple(ends))

    def _strided(self) -> Place | None:
        """Spell an access whose flat index follows each axis evenly."""
        writer = self._writer
        flat = self._flat()
        leaves = writer.varying(flat)
        if self._own is None or len(self._own) + len(self._passes) > 1:
            slices = self._slices([flat])
            if slices[0] or not leaves:
                size = product([*self._counts, *self._extents])
                return self._subscripted(self.flat_array(), [flat], slices, [size])._replace(is_whole=False)
        steps = {}
        for leaf in leaves:
            axis = writer.axis_of(leaf)
            linear = flat.linear_in(leaf)
            if not axis or not axis.counter or not linear or writer.varying(linear[0]):
                return None
            steps[axis] = linear[0] * axis.counter.step
            flat = linear[1] + linear[0] * axis.counter.first
        axes = in_depth_order(steps)
        lengths = _tuple([axis.length for axis in axes if axis.length])
        self.array.must_be_contiguous = True
        args = [
            self.array,
            writer.integer(flat),
            lengths,
            _tuple([writer.integer(steps[axis]) for axis in axes]),
        ]
        return Place(
            Code("{4}({0}, {1}, {2}, {3})", (*args, Global("_strided")), self.array.type, axes, op=VIEW)
        )

    def _indexed(self) -> Place:
        writer = self._writer
        array: Code = self.array
        if self._own is None:
            array = self.flat_array()
            parts = [self._flat()]
        else:
            parts = [*self._passes, *self._own]
            slices = self._slices(parts)
            others = [position for position, cut in enumerate(slices) if not cut]
            are_adjacent = others[-1] - others[0] + 1 == len(others)
            # NumPy moves the axes of several index arrays, or of one that a slice parts from a number, to the front.
            has_one_array = sum(bool(writer.varying(parts[position])) for position in others) == 1
            if are_adjacent and has_one_array and all(cut.stride > 0 for cut in slices if cut):
                return self._subscripted(array, parts, slices, [*self._counts, *self._extents])
        codes = [writer.integer(part) for part in parts]
        axes = joint_axes(codes)
        indices = [aligned(code, axes) for code in codes]
        return Place(suffixed(array, f"[{placeholders(len(codes), 1)}]", array.type, axes, args=indices))


def _tuple(items: Sequence[Code]) -> Code:
    return Code(f"({placeholders(len(items))}{',' if len(items) == 1 else ''})", tuple(items))
