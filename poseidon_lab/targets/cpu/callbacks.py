"""Lets compiled code call a routine in Python, and carries the routine's exception back out."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from poseidon_lab.ir.instructions import Call
from poseidon_lab.ir.routines import FAILED, ExactArithmetic, ExactRun

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))
# In each thread, `_pending.error` is what a routine raised, until `raise_pending` takes it.
_pending = threading.local()


@dataclass(frozen=True, eq=False)
class NativeRoutine:
    """A routine that is native code itself. It is only ever in a function that is about to be compiled."""

    address: int

    def run(self, arguments: Sequence[Any]) -> int:
        raise AssertionError("Only compiled code calls it.")

    def run_exactly(self, arithmetic: ExactArithmetic, arguments: Sequence[Any]) -> ExactRun:
        raise AssertionError("Only compiled code calls it.")


def callback(call: Call) -> Any:
    """Return a native function that runs the call's routine on an array of its operands, as 64-bit words.

    The caller must keep the native function alive for as long as compiled code may call it.
    """
    if isinstance(call.routine, NativeRoutine):
        return ctypes.c_void_p(call.routine.address)
    layout = struct.Struct("".join("d" if operand.type.is_float else "q" for operand in call.args))

    def run(words: Any) -> int:
        try:
            return call.routine.run(layout.unpack(ctypes.string_at(words, layout.size)))
        except BaseException as error:
            # An exception cannot pass through native code, so it waits for the kernel to stop.
            _pending.error = error
            return FAILED

    return _CALLBACK(run)


def raise_pending() -> None:
    """Raise the exception that a routine left in this thread, if there is one, and forget it."""
    if error := vars(_pending).pop("error", None):
        raise error
