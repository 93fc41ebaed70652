"""Emits the test, in front of a loop, that its passes are independent and enough work for threads."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from poseidon_lab.ir import cfg
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.counted_loops import CountedLoop, counted_loop
from poseidon_lab.ir.instructions import Load, Store
from poseidon_lab.ir.nests import LoopNest
from poseidon_lab.ir.types import F64, I64
from poseidon_lab.ir.values import Const, Operand
from poseidon_lab.targets.cpu.parallel.indices import ONE, ZERO, Band, Bounder, Unbounded
from poseidon_lab.targets.cpu.threads import work_of
from poseidon_lab.targets.simd_loops.dependences import is_flag

# This much work takes some 20 microseconds, which is about what it takes to wake a thread.
LEAST_WORK = 2**17
# An inner loop whose count depends on data is taken to have this many passes.
_ASSUMED_PASSES = Const(16.0, F64)
# Each store is held against each other access of its array. More pairs than this take too long to compile.
_MOST_PAIRS = 256


class Access(NamedTuple):
    label: int
    instr: Load | Store


class Division(NamedTuple):
    """Whether to divide a loop among threads, and its number of passes."""

    is_worthwhile: Operand
    passes: Operand


def written_arrays(nest: LoopNest) -> dict[Operand, list[Access]]:
    """Return the accesses of each array that the loop writes. One that a pass makes is that pass's own."""
    accesses: dict[Operand, list[Access]] = {}
    for block in nest.function.blocks:
        for instr in block.instrs if block.label in nest.blocks else ():
            if isinstance(instr, Load | Store) and instr.pointer not in nest.values:
                accesses.setdefault(instr.pointer, []).append(Access(block.label, instr))
    written = {instr.pointer for instr in nest.instrs if isinstance(instr, Store)}
    return {array: of_array for array, of_array in accesses.items() if array in written}


def flags_of(nest: LoopNest) -> dict[Operand, Operand]:
    """Return the arrays in which the loop only ever sets a bit, as a guard that fails does, each with its index."""
    flags = {}
    for array, accesses in written_arrays(nest).items():
        if is_flag(nest.function, [access.instr for access in accesses]):
            flags[array] = accesses[0].instr.index
    return flags


def emit_test(builder: Builder, nest: LoopNest, loop: CountedLoop) -> Division | None:
    """Emit the test into the current block. Return None if it could never pass, and then the code is of no use."""
    bounder = Bounder(builder, nest, loop)
    flags = flags_of(nest)
    arrays = {array: accesses for array, accesses in written_arrays(nest).items() if array not in flags}
    try:
        tests = _separations(bounder, arrays)
    except Unbounded:
        return None
    if not arrays or tests is None:
        return None
    tests.append(bounder.emit("gt", bounder.count, ONE))
    tests.append(bounder.emit("ge", _work(bounder, nest), Const(float(LEAST_WORK), F64)))
    passed, *others = dict.fromkeys([*tests, *bounder.conditions])
    for test in others:
        passed = builder.operation("and", passed, test)
    return Division(passed, builder.cast(bounder.emit("select", passed, bounder.count, ZERO), I64))


def _separations(bounder: Bounder, arrays: Mapping[Operand, list[Access]]) -> list[Operand] | None:
    """Return tests that no two passes meet in these arrays, or None if they surely do or need too many."""
    pairs: dict[tuple[Band, Band], None] = {}
    for accesses in arrays.values():
        bands = [bounder.band(access.instr.index, access.label) for access in accesses]
        for access, stored in zip(accesses, bands):
            if not isinstance(access.instr, Store):
                continue
            if stored.stride == ZERO:
                return None
            pairs |= {(stored, other): None for other in bands if (other, stored) not in pairs}
    if len(pairs) > _MOST_PAIRS:
        return None
    return [_stay_apart(bounder, *pair) for pair in pairs]


def _stay_apart(bounder: Bounder, stored: Band, other: Band) -> Operand:
    """Test that two accesses keep to a window that moves on by more than its width, or to separate stretches."""
    emit = bounder.emit
    window = bounder.union(stored, other)
    moves_on = emit("lt", emit("sub", window.high, window.low), emit("fabs", window.stride))
    if stored == other:
        return moves_on
    first, second = bounder.with_stride(stored, ZERO), bounder.with_stride(other, ZERO)
    are_separate = emit("or", emit("lt", first.high, second.low), emit("lt", second.high, first.low))
    return emit("or", moves_on, are_separate)


def _work(bounder: Bounder, nest: LoopNest) -> Operand:
    """Estimate the work of the whole loop, in the units of `work_of`."""
    function = nest.function
    bodies = {header: body for header, body in cfg.loops(function).items() if header in nest.blocks}
    # A test that only the estimate needs must not keep the loop from being divided.
    conditions = list(bounder.conditions)
    passes = dict.fromkeys(bodies, _ASSUMED_PASSES) | {nest.header: bounder.count}
    for header in sorted(bodies.keys() - {nest.header}):
        if inner := counted_loop(function, header, may_carry=True):
            with suppress(Unbounded):
                passes[header] = bounder.emit("add", bounder.last_pass(inner, inner.blocks.latch), ONE)
    bounder.conditions = conditions
    total: Operand = ZERO
    for label in sorted(nest.blocks):
        work: Operand = Const(work_of(function.block[label].instrs) - 1.0, F64)
        for header, body in bodies.items():
            if label in body:
                work = bounder.emit("mul", work, passes[header])
        total = bounder.emit("add", total, work)
    return total
