"""A CUDA launch as a loop that runs its threads one after another."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from poseidon_lab.frontends.llvm.integers import Integers
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.ir.values import Operand, integer

# The intrinsic that reads a special register is named by this prefix and the register, such as "tid.x".
READ_REGISTER = "llvm.nvvm.read.ptx.sreg."
_WARP_SIZE = 32


class Thread(NamedTuple):
    """A thread's number within the whole launch, and its special registers by name."""

    number: Operand
    registers: dict[str, Operand]


@contextmanager
def each_thread(ints: Integers, launch: Launch) -> Iterator[Thread]:
    """Emit a loop over the threads of a launch around the code that the `with` block emits, and yield the thread.

    The threads run block by block, with the x index changing fastest.
    """
    thread_count = math.prod([*launch.grid, *launch.block])
    with ints.builder.counting(integer(thread_count)) as number:
        ints.builder.name(number, "thread")
        registers: dict[str, Operand] = {"warpsize": integer(_WARP_SIZE)}
        # The six indices are the digits of the thread's number, with the extents as radices.
        higher_digits = number
        for register, extents in (("tid", launch.block), ("ctaid", launch.grid)):
            for axis, extent in zip("xyz", extents):
                index = ints.op("imod", higher_digits, extent) if extent > 1 else integer(0)
                registers[f"{register}.{axis}"] = index
                registers[f"n{register}.{axis}"] = integer(extent)
                higher_digits = ints.op("idiv", higher_digits, extent)
        yield Thread(number, registers)
