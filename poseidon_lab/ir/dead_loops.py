"""Removes the local arrays that nothing reads, and the loops that then do nothing."""

from collections.abc import Iterable

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Instr, Jump, Store, Terminator, Tick
from poseidon_lab.ir.nests import LoopNest, skip
from poseidon_lab.ir.values import Operand


def without_dead_loops(function: Function) -> Function:
    """Return the function without the work that no result needs. Loops that may be endless or make a check stay."""
    while True:
        local = [instr.value for instr in function.instructions() if isinstance(instr, Alloca)]
        function = without_unread_stores(function, local)
        nests = (LoopNest(function, header) for header in cfg.loops(function))
        idle = next((nest for nest in nests if _is_idle(nest)), None)
        if idle is None:
            return function
        builder = Builder.editing(function)
        skip(builder, idle)
        preheader = builder.blocks[idle.entry.source]
        del preheader[-2]
        function = builder.finish(function.name, function.results)


def _is_idle(nest: LoopNest) -> bool:
    """Whether the nest has no effect and is known to end, since its passes are counted just before it begins."""
    if any(instr.has_effect and not isinstance(instr, Tick | Terminator) for instr in nest.instrs):
        return False
    if nest.obstacle:
        return False
    function = nest.function
    return all(_is_counted(LoopNest(function, header)) for header in nest.blocks & cfg.loops(function).keys())


def _is_counted(nest: LoopNest) -> bool:
    if len(nest.entries) != 1:
        return False
    match nest.function.block[nest.entry.source].instrs:
        case [*_, Tick(), Jump()]:
            return True
    return False


def without_unread_stores(function: Function, arrays: Iterable[Operand]) -> Function:
    """Remove dead code. A store into one of the arrays is live only if something live reads that array."""
    stores: dict[Operand, list[Instr]] = {array: [] for array in arrays}
    pending: list[Operand] = []
    for instr in function.instructions():
        if isinstance(instr, Store) and instr.pointer in stores:
            stores[instr.pointer].append(instr)
        elif instr.has_effect:
            pending += instr.args
    live: set[Operand] = set()
    while pending:
        operand = pending.pop()
        if operand not in live:
            live.add(operand)
            definition = function.definition_of(operand)
            pending += definition.args if definition else ()
            pending += [arg for store in stores.get(operand, ()) for arg in store.args]

    def kept(instr: Instr) -> list[Instr]:
        is_unread = isinstance(instr, Store) and instr.pointer in stores and instr.pointer not in live
        return [] if is_unread else [instr]

    return passes.tidy(function.map_instructions(kept))
