"""Copies and fills of raw bytes.

The lab holds a buffer as one array, a view, for each type of scalar in it, and names the view by that LLVM type. A
copy or a fill cannot know which view holds the live value at an offset, so it acts on all the views.
"""

from collections.abc import Sequence

import numpy as np

from poseidon_lab.frontends.llvm.addresses import Address
from poseidon_lab.frontends.llvm.llvm_types import lab_type, scalar_type
from poseidon_lab.frontends.llvm.memory import Memory
from poseidon_lab.ir.values import Const, Operand

# Up to this size, which is 64 doubles, a copy is straight-line code. A loop keeps a larger one small.
_MAX_UNROLLED_BYTES = 512


def _cells(views: Sequence[str], size: int) -> list[tuple[str, int]]:
    """Return the type and the offset of each whole element of each view within `size` bytes."""
    cells = []
    for view in views:
        step = scalar_type(view).size
        cells += [(view, offset) for offset in range(0, size - step + 1, step)]
    return cells


def read_bytes(memory: Memory, address: Address, views: Sequence[str], size: int) -> list[Operand]:
    """Load the elements of each view that lie in the `size` bytes at `address`."""
    return [memory.load(address.plus(offset), view) for view, offset in _cells(views, size)]


def write_bytes(
    memory: Memory, address: Address, views: Sequence[str], size: int, values: Sequence[Operand]
) -> None:
    """Store what `read_bytes` or `decode_bytes` returned for the same views and size."""
    for (view, offset), value in zip(_cells(views, size), values):
        memory.store(address.plus(offset), view, value)


def decode_bytes(data: bytes, views: Sequence[str]) -> list[Operand]:
    """Return the constants that `read_bytes` would find in a little-endian memory that holds `data`."""
    values: list[Operand] = []
    for view, offset in _cells(views, len(data)):
        type_ = lab_type(view)
        kind = "f" if type_.is_float else "i"
        element = np.frombuffer(data, f"<{kind}{scalar_type(view).size}", count=1, offset=offset)
        values.append(Const(element.item(), type_))
    return values


def memset(memory: Memory, target: Address, byte: int, size: Operand) -> None:
    """Emit code that sets `size` bytes at `target` to `byte`: straight-line code if they are few, else loops."""

    def fill(start: Address, views: Sequence[str], length: int) -> None:
        write_bytes(memory, start, views, length, decode_bytes(bytes([byte]) * length, views))

    views = memory.unify_views([target])
    if isinstance(size, Const) and size.value <= _MAX_UNROLLED_BYTES:
        fill(target, views, int(size.value))
        return
    for view in views:
        step = scalar_type(view).size
        with memory.builder.counting(memory.integers.op("idiv", size, step)) as index:
            fill(target.plus(index, step), [view], step)


def memmove(memory: Memory, target: Address, source: Address, size: Operand) -> None:
    """Emit a copy of `size` bytes that is right even where the source and the target overlap."""
    views = memory.unify_views([target, source])
    if isinstance(size, Const) and size.value <= _MAX_UNROLLED_BYTES:
        values = read_bytes(memory, source, views, int(size.value))
        write_bytes(memory, target, views, int(size.value), values)
        return
    ints = memory.integers
    buffers_are_known = source.buffer is not None and target.buffer is not None
    may_overlap = not buffers_are_known or source.buffer is target.buffer
    for view in views:
        step = scalar_type(view).size
        count = ints.op("idiv", size, step)
        with memory.builder.counting(count) as index:
            if may_overlap:
                # A copy to a higher address runs backwards, so that it reads each element before overwriting it.
                runs_backwards = ints.test("gt", memory.absolute(target), memory.absolute(source))
                from_the_end = ints.op("isub", ints.op("isub", count, 1), index)
                index = ints.select(runs_backwards, from_the_end, index)
            value = memory.load(source.plus(index, step), view)
            memory.store(target.plus(index, step), view, value)
