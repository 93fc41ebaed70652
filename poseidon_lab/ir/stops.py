"""The numbers by which compiled code says where it stopped."""

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import CHECKED, Check, Instr, Tick


class Stops:
    """Numbers, from 1, the instructions that can stop a kernel.

    Compiled code returns the status `point << CODE_BITS | code`, or 0 if it did not stop.
    """

    # This leaves room for twenty times as many stops as a front end may emit instructions.
    CODE_BITS = 20
    # This code says that there was no room for a local array. All arrays share it, since lowering may split them.
    NO_MEMORY = 2**CODE_BITS - 1

    def __init__(self, function: Function) -> None:
        self.function = function
        self.instrs = [instr for instr in function.instructions() if _can_stop(instr)]
        # Two checks may be equal and yet stand in different places, so they are told apart by identity.
        self._codes = {id(instr): code for code, instr in enumerate(self.instrs, 1)}

    def code(self, instr: Instr) -> int:
        return self._codes[id(instr)]

    def decode(self, status: int) -> tuple[int, Instr | None]:
        """The index of the point at which the kernel stopped, and the instruction that did it, if that is known."""
        point, code = divmod(status, 1 << self.CODE_BITS)
        return point, None if code == self.NO_MEMORY else self.instrs[code - 1]


def _can_stop(instr: Instr) -> bool:
    return isinstance(instr, Check | Tick) or CHECKED in instr.flags
