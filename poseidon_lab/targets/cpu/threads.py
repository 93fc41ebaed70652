"""Divides a range of points among threads."""

import functools
import numbers
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise

from poseidon_lab.errors import LabError
from poseidon_lab.ir.instructions import Instr, Load, Operation, Primitive, Store
from poseidon_lab.ir.operators import OPERATORS

# With several pieces for each thread, a slow thread takes fewer pieces, and the rest do not wait long for it.
_PIECES_PER_THREAD = 8
# The pool starts a thread only when it needs one, so this bound just has to exceed any machine's cores.
_MAX_THREADS = 1024
# A division or a root takes about as long as this many additions, and a call of the library as this many.
_WORK_OF_DIVISION = 6
_WORK_OF_CALL = 50


def checked_threads(threads: object) -> int:
    """Return the value of a `threads=`, or raise a LabError if it is none."""
    if not isinstance(threads, numbers.Integral) or threads < 1:
        raise LabError(f"threads= must be a whole number from 1 up, not {threads!r}.")
    return min(int(threads), _MAX_THREADS)


def work_of(instrs: Iterable[Instr]) -> int:
    """Estimate the time of the instructions, in additions of SIMD code. It only decides whether threads pay."""
    work = 1
    for instr in instrs:
        if isinstance(instr, Operation) and OPERATORS[instr.op].is_libm_call:
            work += _WORK_OF_CALL
        elif instr.op in ("div", "sqrt"):
            work += _WORK_OF_DIVISION
        elif isinstance(instr, Operation | Primitive | Load | Store):
            work += 1
    return work


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Return a process's pool. A fork copies no threads, so a child must not use its parent's pool."""
    return ThreadPoolExecutor(_MAX_THREADS, "poseidon-lab")


def in_threads(run: Callable[[int, int], None], start: int, stop: int, threads: int) -> None:
    """Call `run` on pieces that together cover the range, in this thread and up to `threads - 1` others.

    If several pieces fail, this raises the error of the earliest in the range, as a single thread would.
    """
    if start == stop:
        return
    if threads == 1:
        run(start, stop)
        return
    piece_count = min(stop - start, threads * _PIECES_PER_THREAD)
    bounds = [start + (stop - start) * i // piece_count for i in range(piece_count + 1)]
    # Threads can safely share a list's iterator, which hands each piece to one of them.
    pieces = iter(list(pairwise(bounds)))
    failures: dict[int, Exception] = {}

    def run_pieces() -> None:
        for piece_start, piece_stop in pieces:
            try:
                run(piece_start, piece_stop)
            except Exception as error:
                failures[piece_start] = error
                return

    helpers = [_pool(os.getpid()).submit(run_pieces) for _ in range(min(threads, piece_count) - 1)]
    try:
        run_pieces()
    finally:
        wait(helpers)
    if failures:
        raise failures[min(failures)]
