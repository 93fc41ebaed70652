"""Loads and stores in SIMD code.

A table is shared by all lanes, and a local array has a vector for each element. An array argument has a row for
each point. Stores to it are held back in variables until the vector is done, so that a lane that fails, and is
run again, has changed nothing.
"""

from typing import NamedTuple

from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.instructions import Table
from poseidon_lab.ir.types import I64, Type
from poseidon_lab.ir.values import Const
from poseidon_lab.targets.cpu.vectorizer.failures import FailedLanes
from poseidon_lab.targets.cpu.vectorizer.writer import VectorWriter

# Up to this size, selecting an entry of a table takes less time than a gather.
MAX_SELECTED_ENTRIES = 8


class ArgumentElement(NamedTuple):
    """An element of an array argument. SIMD code reaches such arrays only at constant positions."""

    array: str
    position: int
    type: Type
    # This says whether the kernel writes to the array at all.
    is_in_buffer: bool

    @property
    def held_values(self) -> str:
        """The variable that has what each lane last stored in this element."""
        return f"{self.array}.{self.position}.new"

    @property
    def held_mask(self) -> str:
        """The variable that has the mask of the lanes that have stored in this element."""
        return f"{self.array}.{self.position}.set"


class ArgumentMemory:
    """Writes the accesses to array arguments."""

    def __init__(self, out: VectorWriter, failed: FailedLanes) -> None:
        self._out = out
        self._failed = failed
        # The keys are the elements that have been stored to, in the order of their first stores.
        self._held_back: dict[ArgumentElement, None] = {}

    def load(self, element: ArgumentElement, mask: str) -> str:
        """Return an expression for the element. A lane whose store is being held back sees what it stored."""
        out = self._out
        gather = out.gather(element.type, self._addresses(element), mask)
        if not element.is_in_buffer:
            return gather
        vector = out.type(element.type)
        has_stored = out.read_mask(element.held_mask)
        stored = out.read(element.held_values, vector)
        in_memory = out.temporary(gather)
        return f"select {out.mask_type} {has_stored}, {vector} {stored}, {vector} {in_memory}"

    def store(self, element: ArgumentElement, values: Typed, mask: str) -> None:
        """Hold a store back until `commit`."""
        self._held_back[element] = None
        self._out.assign(element.held_values, values, mask)
        self._out.add_lanes(element.held_mask, mask)

    def commit(self) -> None:
        """Make the stores that were held back, in the lanes that have not failed."""
        out = self._out
        for element in self._held_back:
            mask = self._failed.removed_from(out.read_mask(element.held_mask))
            values = out.read(element.held_values, out.type(element.type))
            out.scatter(element.type, values, self._addresses(element), mask)

    def _addresses(self, element: ArgumentElement) -> Typed:
        """Return the element's address in each lane's own row of the argument."""
        out = self._out
        base = f"%{element.array}.base"
        in_first_row = out.temporary(f"getelementptr {element.type}, ptr {base}, i64 {element.position}")
        strides = out.splat(I64, f"%{element.array}.stride")
        offsets = out.temporary(f"mul {out.type(I64)} %lanes.point, {strides}")
        return out.addresses(element.type, in_first_row, offsets)


def selected_entry(out: VectorWriter, table: Table, indices: str) -> str:
    """Return an expression for each lane's entry of a small table. Each bit of the index halves the candidates."""
    ints = out.type(I64)
    vector = out.type(table.element_type)
    entries = [out.constant(Const(value, table.element_type)) for value in table.values]
    bit = 1
    while len(entries) > 1:
        masked = out.temporary(f"and {ints} {indices}, {out.literal(I64, bit)}")
        is_set = out.temporary(f"icmp ne {ints} {masked}, zeroinitializer")
        chosen = [
            out.temporary(f"select {out.mask_type} {is_set}, {vector} {odd}, {vector} {even}")
            for even, odd in zip(entries[::2], entries[1::2])
        ]
        entries = chosen + entries[2 * len(chosen) :]
        bit *= 2
    return f"bitcast {vector} {entries[0]} to {vector}"


def define_local_array(out: VectorWriter, name: str, element_type: Type, count: int) -> None:
    """Define a local array of zeros as an array of vectors: element i of every lane, then element i + 1."""
    array_type = f"[{count} x {out.type(element_type)}]"
    out.prologue.append(f"  {name} = alloca {array_type}")
    out.write(f"store {array_type} zeroinitializer, ptr {name}")


def interleaved_indices(out: VectorWriter, indices: str) -> str:
    """Return where each lane's element `indices[lane]` of a local array lies, counted in scalars."""
    vector_starts = out.temporary(f"mul {out.type(I64)} {indices}, {out.literal(I64, out.width)}")
    return out.temporary(f"add {out.type(I64)} {vector_starts}, %lanes.number")
