"""The loads and stores of one vector of passes.

Stores are held back in variables until `commit`, so that a vector that is dropped has changed nothing.
"""

from dataclasses import dataclass

from poseidon_lab.emit.llvm.emitter import Emitter
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.instructions import Load, Store
from poseidon_lab.ir.types import I64, PTR, Type
from poseidon_lab.ir.values import Operand
from poseidon_lab.targets.cpu.loops.guards import Guards
from poseidon_lab.targets.cpu.loops.values import Values
from poseidon_lab.targets.cpu.loops.writer import USUALLY, LoopWriter
from poseidon_lab.targets.cpu.vectorizer.writer import ALL_LANES
from poseidon_lab.targets.simd_loops.dependences import raised_flag
from poseidon_lab.targets.simd_loops.linear import ZERO, Progression
from poseidon_lab.targets.simd_loops.planning import SimdLoop

# Up to this stride, whole vectors and shuffles are quicker than one access for each lane.
_LONGEST_INTERLEAVED = 4
# A lane that is masked off reads or writes here in place of its own element, which may not exist. That needs no branch.
_NOWHERE = "@lab.nowhere"


@dataclass(frozen=True)
class _Cell:
    """The element of an array that each lane stores to. Its variables hold the values and the lanes that have."""

    name: str
    store: Store
    # This is the index as a progression, unless it goes round a local array.
    place: Progression | None
    # Every active lane stores to it.
    is_always_stored: bool

    @property
    def type(self) -> Type:
        return self.store.stored.type


class Memory:
    """Writes the accesses of a vector whose lanes are `active`. `is_full` is a scalar that says whether all are."""

    def __init__(
        self,
        host: Emitter,
        out: LoopWriter,
        loop: SimdLoop,
        values: Values,
        active: str,
        is_full: str,
        guards: Guards | None,
    ) -> None:
        self._host = host
        self._out = out
        self._loop = loop
        self._values = values
        self._active = active
        self._is_full = is_full
        self._guards = guards
        self._assigned: set[str] = set()
        self._flags: dict[Operand, Store] = {}
        self._cells: dict[tuple[Operand, object], _Cell] = {}
        stores = [(label, each) for label, each in loop.body.instructions() if isinstance(each, Store)]
        always = {self._key(store) for label, store in stores if label in loop.body.always}
        for _, store in stores:
            if loop.is_in_order(store):
                continue
            if store.pointer in loop.dependences.flags:
                self._flags[store.pointer] = store
            elif (key := self._key(store)) not in self._cells:
                place = loop.progressions.of(store.index)
                self._cells[key] = _Cell(f"cell{len(self._cells)}", store, place, key in always)

    def _key(self, access: Load | Store) -> tuple[Operand, object]:
        return access.pointer, self._loop.progressions.of(access.index) or access.index

    def load(self, instr: Load, mask: str) -> str:
        """Return what is loaded. A lane whose store is being held back sees what it stored."""
        out = self._out
        type_ = instr.value.type
        if self._values.is_scalar(instr.value):
            address = self._first_address(instr, type_)
            if mask != self._active:
                address = self._or_nowhere(out.any_lane(mask), address)
            return out.temporary(f"load {type_}, ptr {address}")
        loaded = self._load_vector(instr, type_, mask)
        cell = self._cells.get(self._key(instr))
        if not cell:
            return loaded
        vector = out.vector(type_)
        has_stored = out.read_mask(f"{cell.name}.set")
        stored = out.read(cell.name, vector)
        return out.temporary(f"select {out.mask_type} {has_stored}, {vector} {stored}, {vector} {loaded}")

    def store(self, instr: Store, mask: str) -> None:
        """Hold a store back until `commit`."""
        out = self._out
        if instr.pointer in self._flags:
            raised = raised_flag(self._loop.body.function, instr)
            assert raised
            if self._guards:
                self._guards.expect(raised, False, mask)
            else:
                out.add_lanes(self._flag_name(instr), out.intersection(mask, self._values.vector(raised)))
            return
        cell = self._cells[self._key(instr)]
        stored = Typed(out.vector(cell.type), self._values.vector(instr.stored))
        is_first = cell.name not in self._assigned and not self._loop.body.inner_loops
        self._assigned.add(cell.name)
        for_all = mask == self._active
        out.assign(cell.name, stored, None if is_first or for_all else mask)
        out.add_lanes(f"{cell.name}.set", ALL_LANES if for_all else mask)

    def _flag_name(self, store: Store) -> str:
        return f"flag{list(self._flags).index(store.pointer)}"

    def commit(self) -> None:
        """Make the stores that were held back."""
        out = self._out
        for store in self._flags.values():
            # The flag's index has been checked only if some lane has come to its store.
            with out.only_if(out.any_lane(out.read_mask(self._flag_name(store)))):
                address = self._first_address(store, I64)
                union = out.integer("or", out.temporary(f"load i64, ptr {address}"), 1)
                out.write(f"store i64 {union}, ptr {address}")
        pending = list(self._cells.values())
        while pending:
            group = self._interleaved_with(pending[0])
            if group:
                self._store_interleaved(group)
            else:
                self._store_cell(pending[0])
            pending = [cell for cell in pending[1:] if cell not in group]

    def _constant_stride(self, access: Load | Store) -> int | None:
        stride = self._loop.strides.stride(access.index)
        return stride.constant if stride is not None and stride.is_constant else None

    def _first_address(self, access: Load | Store, type_: Type, offset: int = 0) -> str:
        """Return the address of the first lane's element, or of the one that lies `offset` after it."""
        index = self._out.integer("add", self._values.natural(access.index), offset)
        return self._out.element_address(type_, self._host.reference(access.pointer), index)

    def _or_nowhere(self, is_active: str, address: str) -> str:
        self._out.declare(f"{_NOWHERE} = internal global i64 0")
        return self._out.temporary(f"select i1 {is_active}, ptr {address}, ptr {_NOWHERE}")

    def _reversed(self, scalar: str, vector: str) -> str:
        if vector == ALL_LANES:
            return vector
        out = self._out
        return out.shuffle(Typed(out.vector(scalar), vector), "poison", reversed(range(out.width)))

    def _load_vector(self, instr: Load, type_: Type, mask: str) -> str:
        out = self._out
        stride = self._constant_stride(instr)
        if instr.pointer in self._loop.dependences.cyclic_arrays:
            # The whole vector lies within the local array.
            mask = ALL_LANES
        if stride == 1:
            return self._load_run(self._first_address(instr, type_), type_, out.width, mask)
        if stride == -1:
            lowest = self._first_address(instr, type_, 1 - out.width)
            return self._reversed(type_, self._load_run(lowest, type_, out.width, self._reversed("i1", mask)))
        if stride and 0 < stride <= _LONGEST_INTERLEAVED and mask == ALL_LANES:
            return self._load_interleaved(instr, type_, stride)
        if not self._values.is_scalar(instr.index):
            return self._gather(instr, type_, mask)
        vector = "poison"
        for lane in range(out.width):
            element = out.temporary(f"load {type_}, ptr {self._lane_address(instr, type_, lane, mask)}")
            vector = out.temporary(
                f"insertelement {out.vector(type_)} {vector}, {type_} {element}, i64 {lane}"
            )
        return vector

    def _load_run(self, address: str, type_: Type, count: int, mask: str) -> str:
        """Load `count` neighbouring elements. Those that are masked off are not read, and count as zeros."""
        out = self._out
        vector = f"<{count} x {type_}>"
        if mask == ALL_LANES:
            return out.temporary(f"load {vector}, ptr {address}, align 1")
        operands = [Typed(PTR, address), Typed(f"<{count} x i1>", mask), Typed(vector, "zeroinitializer")]
        with out.using_lanes(count):
            return out.temporary(out.call(vector, f"llvm.masked.load.{out.suffix(type_)}.p0", operands))

    def _load_interleaved(self, instr: Load, type_: Type, stride: int) -> str:
        """Load all the elements from the first lane's to the last one's, and pick each lane's own.

        The loads of neighbouring fields cover the same run, so that LLVM makes only one.
        """
        offsets = self._neighbours(instr, stride)
        lowest, highest = min(offsets), max(offsets)
        count = self._out.width * stride
        needed = count - stride + highest - lowest + 1
        mask = ALL_LANES
        if needed < count:
            mask = "<" + ", ".join(f"i1 {int(position < needed)}" for position in range(count)) + ">"
        run = self._load_run(self._first_address(instr, type_, lowest), type_, count, mask)
        return self._out.shuffle(Typed(f"<{count} x {type_}>", run), "poison", range(-lowest, count, stride))

    def _neighbours(self, instr: Load, stride: int) -> list[int]:
        """Return how far from this load lie those of the same record that every pass makes, itself included."""
        body = self._loop.body
        place = self._loop.progressions.of(instr.index)
        offsets = [0]
        for label, other in body.instructions():
            if not isinstance(other, Load) or other.pointer != instr.pointer or label not in body.always:
                continue
            other_place = self._loop.progressions.of(other.index)
            if place and other_place:
                gap = other_place.minus(place)
                if gap.stride == ZERO and gap.first.is_constant:
                    offsets.append(gap.first.constant)
        record_start = -(-min(offsets) % stride)
        return [offset for offset in offsets if record_start <= offset < record_start + stride]

    def _gather(self, instr: Load, type_: Type, mask: str) -> str:
        out = self._out
        if self._guards:
            # An index may be right only where the guards hold, as that of a fit's table is.
            self._guards.test()
        addresses = out.addresses(
            type_, self._host.reference(instr.pointer), self._values.vector(instr.index)
        )
        if mask != ALL_LANES:
            nowhere = out.splat(PTR, self._or_nowhere("false", "null"))
            chosen = out.temporary(f"select {out.mask_type} {mask}, {addresses}, {addresses.type} {nowhere}")
            addresses = Typed(addresses.type, chosen)
        return out.temporary(out.gather(type_, addresses, ALL_LANES))

    def _lane_address(self, access: Load | Store, type_: Type, lane: int, mask: str) -> str:
        out = self._out
        index = self._values.in_lane(access.index, lane)
        address = out.element_address(type_, self._host.reference(access.pointer), index)
        if mask == ALL_LANES:
            return address
        return self._or_nowhere(out.temporary(f"extractelement {out.mask_type} {mask}, i64 {lane}"), address)

    def _store_cell(self, cell: _Cell) -> None:
        out = self._out
        type_ = cell.type
        vector = out.vector(type_)
        stored = out.read(cell.name, vector)
        mask = self._active
        if not cell.is_always_stored:
            mask = out.intersection(mask, out.read_mask(f"{cell.name}.set"))
        stride = self._constant_stride(cell.store)
        if cell.place is None:
            # No one else sees a local array, so the idle lanes may store what it holds already.
            address = self._first_address(cell.store, type_)
            old = self._load_run(address, type_, out.width, ALL_LANES)
            merged = out.temporary(f"select {out.mask_type} {mask}, {vector} {stored}, {vector} {old}")
            self._store_run(address, Typed(vector, merged), type_, ALL_LANES)
        elif stride == 1:
            self._store_run(self._first_address(cell.store, type_), Typed(vector, stored), type_, mask)
        elif stride == -1:
            lowest = self._first_address(cell.store, type_, 1 - out.width)
            self._store_run(
                lowest, Typed(vector, self._reversed(type_, stored)), type_, self._reversed("i1", mask)
            )
        else:
            for lane in range(out.width):
                element = out.temporary(f"extractelement {vector} {stored}, i64 {lane}")
                out.write(f"store {type_} {element}, ptr {self._lane_address(cell.store, type_, lane, mask)}")

    def _store_run(self, address: str, stored: Typed, type_: Type, mask: str) -> None:
        """Store neighbouring elements. Some processors are slow at masked stores, so a full vector avoids one."""
        out = self._out
        plain = f"store {stored}, ptr {address}, align 1"
        if mask == ALL_LANES:
            out.write(plain)
            return
        operands = [stored, Typed(PTR, address), Typed(out.mask_type, mask)]
        masked = out.call("void", f"llvm.masked.store.{out.suffix(type_)}.p0", operands)
        if mask != self._active:
            out.write(masked)
            return
        with out.only_if(self._is_full, USUALLY):
            out.write(plain)
        with out.only_if(out.negation(self._is_full)):
            out.write(masked)

    def _interleaved_with(self, cell: _Cell) -> list[_Cell]:
        """Return the cells that together with this one fill a run of memory, in their order there, if there are any."""
        stride = self._constant_stride(cell.store)
        if (
            not cell.place
            or not stride
            or not 1 < stride <= _LONGEST_INTERLEAVED
            or self._active != ALL_LANES
        ):
            return []
        for start in range(0, -stride, -1):
            keys = [(cell.store.pointer, cell.place.shifted(start + field)) for field in range(stride)]
            if all(key in self._cells and self._cells[key].is_always_stored for key in keys):
                return [self._cells[key] for key in keys]
        return []

    def _store_interleaved(self, group: list[_Cell]) -> None:
        out = self._out
        type_ = group[0].type
        width = out.width
        fields = [out.read(cell.name, out.vector(type_)) for cell in group]
        fields += ["poison"] * (_LONGEST_INTERLEAVED - len(group))
        low, high = (
            out.shuffle(Typed(out.vector(type_), first), second, range(2 * width))
            for first, second in (fields[:2], fields[2:])
        )
        positions = [field * width + lane for lane in range(width) for field in range(len(group))]
        run = out.shuffle(Typed(f"<{2 * width} x {type_}>", low), high, positions)
        address = self._first_address(group[0].store, type_)
        self._store_run(address, Typed(f"<{len(positions)} x {type_}>", run), type_, ALL_LANES)
