"""Loop fission: a loop that fills a product and writes something else too becomes two loops.

The first fills the product, and can then be raised. The second does the rest. Every result keeps its bits.
"""

from collections.abc import Iterable
from dataclasses import replace

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.canonical import with_fixed_slots
from poseidon_lab.ir.function import Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Jump
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.products.recognition.nests import Nest, multiply_adds, skip, suspects


def fissioned(function: Function) -> Function:
    """The function itself, if no loop can be divided so."""
    for nest in suspects(function):
        if nest.header is None or nest.obstacle:
            continue
        for output in dict.fromkeys(instr.args[0] for instr in nest.instrs if instr.op == "store"):
            if _can_divide(nest, output):
                return fissioned(_divided(Nest(with_fixed_slots(function), nest.header), output))
    return function


def _needed_by(nest: Nest, effects: Iterable[Instr]) -> list[Instr]:
    """These instructions, and those of the nest that compute their operands."""
    found = list(effects)
    reached: set[Operand | None] = {instr.result for instr in found}
    for instr in found:
        for operand in instr.args:
            if operand in nest.values and operand not in reached:
                assert isinstance(operand, Value)
                reached.add(operand)
                found.append(nest.function.definition[operand])
    return found


def _halves(nest: Nest, output: Operand) -> tuple[list[Instr], list[Instr]]:
    """What each of the two loops holds.

    Both take the same branches. The first makes every check, so the second is never reached if one fails.
    """
    effects = [instr for instr in nest.instrs if instr.has_effect]
    other_stores = [instr for instr in effects if instr.op == "store" and instr.args[0] != output]
    first = [instr for instr in effects if instr.op != "store" or instr.args[0] == output]
    second = [*other_stores, *(instr for instr in effects if instr.op in ("jump", "branch"))]
    return _needed_by(nest, first), _needed_by(nest, second)


def _buffers(instrs: Iterable[Instr], *ops: str) -> set[Operand]:
    return {instr.args[0] for instr in instrs if instr.op in ops}


def _can_divide(nest: Nest, output: Operand) -> bool:
    first, second = _halves(nest, output)
    if not _buffers(second, "store") or any(instr.op == "alloca" for instr in nest.instrs):
        return False
    if output in _buffers(second, "load") or _buffers(second, "store") & _buffers(first, "load"):
        return False
    # An operation that both loops needed would have to take one slot twice.
    in_first = {instr.result for instr in first if instr.op in OPERATORS}
    if any(instr.result in in_first for instr in second if instr.op in OPERATORS):
        return False
    return any(multiply_adds(nest.function, first))


def _divided(nest: Nest, output: Operand) -> Function:
    function = nest.function
    first, second = ({id(instr) for instr in half} for half in _halves(nest, output))
    ((before, header),), ((last, after),) = nest.edges
    builder = Builder.editing(function)
    between = builder.new_block()
    labels = {label: builder.new_block() for label in sorted(nest.blocks)}
    values: dict[Operand | None, Value] = {
        instr.value: builder.value(instr.value.type)
        for instr in nest.instrs
        if instr.result and id(instr) in first and id(instr) in second
    }

    def copied(instr: Instr) -> Instr:
        copy = instr.with_args(values.get(arg, arg) for arg in instr.args)
        copy = replace(copy, result=values.get(instr.result, instr.result))
        return copy.relabelled({**labels, before: between} if instr.op == "phi" else labels)

    for label in labels:
        instrs = function.block[label].instrs
        kept = (instr for instr in instrs if id(instr) in first)
        builder.blocks[label] = [i if i.op == "phi" else i.relabelled({after: between}) for i in kept]
        builder.blocks[labels[label]] = [copied(instr) for instr in instrs if id(instr) in second]
    builder.blocks[between] = [Jump(target=labels[header])]
    builder.rename_predecessor(after, last, labels[last])
    divided = builder.finish(function.name, function.results)
    return passes.tidy(_without_idle_loops(divided, set(labels.values())))


def _without_idle_loops(function: Function, among: set[int]) -> Function:
    """The second loop would still count through each dot product, with nothing left to do there."""
    for header in among & cfg.loops(function).keys():
        nest = Nest(function, header)
        if nest.obstacle or any(instr.op == "store" for instr in nest.instrs):
            continue
        builder = Builder.editing(function)
        skip(builder, nest)
        return _without_idle_loops(builder.finish(function.name, function.results), among)
    return function
