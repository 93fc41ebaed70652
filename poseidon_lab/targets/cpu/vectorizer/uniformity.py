"""Finds what is the same in every active lane, and which values must outlive their block or their loop."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Branch, Comparison, Instr, IntegerOperation, Phi
from poseidon_lab.ir.types import I64, PTR
from poseidon_lab.ir.values import Const, Value


@dataclass(frozen=True)
class LaneAnalysis:
    """What the vectorizer needs to know of a function's values and loops."""

    # These values are read outside the block that defines them.
    cross_block: Set[Value]
    # These integers and truth values are the same in all active lanes, so they need no vector and no mask.
    uniform: Set[Value]
    # These are the headers of the loops that all lanes leave together.
    uniform_loops: Set[int]
    # These values are read after a loop that lanes leave at different times. Each lane must keep the value that
    # it left with, while the other lanes go on.
    live_out: Set[Value]
    # Every lane runs these blocks whenever one does, so they need no mask.
    full_blocks: Set[int]


def analyze(function: Function) -> LaneAnalysis:
    """Classify a function's values and loops. A value that is read after its loop never counts as uniform."""
    loops = cfg.loops(function)
    readers = _reading_blocks(function)
    numbers = [value for value in function.definition if value.type is not PTR]
    cross_block = {value for value in numbers if readers[value] - {function.home[value]}}
    read_after_loop = {
        header: {value for value in cross_block if function.home[value] in body and readers[value] - body}
        for header, body in loops.items()
    }
    uniform = _uniform_values(function, loops, excluded=set[Value]().union(*read_after_loop.values()))
    uniform_loops = {
        header for header, body in loops.items() if _is_uniform_loop(function, header, body, uniform)
    }
    live_out = {value for header in loops.keys() - uniform_loops for value in read_after_loop[header]}
    return LaneAnalysis(
        cross_block, uniform, uniform_loops, live_out, _full_blocks(function, loops, uniform_loops)
    )


def _full_blocks(function: Function, loops: Mapping[int, Set[int]], uniform_loops: Set[int]) -> set[int]:
    """Return the blocks that lie on every path to the exit, or on every path round a uniform loop among those."""
    dominator = cfg.immediate_dominators(function)

    def on_every_path_to(label: int) -> set[int]:
        labels = {label}
        while label in dominator:
            label = dominator[label]
            labels.add(label)
        return labels

    full = on_every_path_to(function.exit_block.label)
    # An outer loop comes before those inside it.
    for header, body in sorted(loops.items(), key=lambda loop: -len(loop[1])):
        if header in full and header in uniform_loops:
            latches = [label for label in body if header in function.block[label].successors]
            full |= set(body).intersection(*map(on_every_path_to, latches))
        else:
            full -= body
    return full


def _reading_blocks(function: Function) -> dict[Value, set[int]]:
    """Return the blocks in which each value is read. A phi reads an operand in the block that it comes from."""
    readers: dict[Value, set[int]] = {value: set() for value in function.home}
    for block in function.blocks:
        for instr in block.instrs:
            for position, operand in enumerate(instr.args):
                if isinstance(operand, Value):
                    readers[operand].add(instr.sources[position] if isinstance(instr, Phi) else block.label)
    return readers


def _uniform_values(function: Function, loops: Mapping[int, Set[int]], excluded: Set[Value]) -> set[Value]:
    """Return the values that are the same in all lanes, apart from the `excluded` ones.

    They are the arrays' extents, and the integers and comparisons that are computed from extents and constants
    alone.

    This starts from every value that could be uniform, and drops those with a varying operand until none is left,
    so that a loop's counter is found although it depends on itself.
    """
    candidates = {
        value: instr
        for value, instr in function.definition.items()
        if value not in excluded and _preserves_uniformity(instr, in_header=function.home[value] in loops)
    }
    extents = {extent for param in function.params for extent in param.shape}
    while True:
        uniform = extents | candidates.keys()
        varying = [value for value, instr in candidates.items() if _has_varying_operand(instr, uniform)]
        if not varying:
            return uniform
        for value in varying:
            del candidates[value]


def _preserves_uniformity(instr: Instr, *, in_header: bool) -> bool:
    """Tell whether the result is uniform if the operands are. Only instructions that loops count with qualify."""
    match instr:
        case Phi():
            # Except for a header's phi with one back edge, a phi merges paths that different lanes may have taken.
            is_counting = in_header and len(instr.args) == 2
        case IntegerOperation():
            is_counting = instr.op in ("iadd", "isub", "imul")
        case Comparison():
            is_counting = True
        case _:
            return False
    # An operation with a flag may stop some lanes, so it needs their mask.
    return is_counting and instr.args[0].type is I64 and not instr.flags


def _has_varying_operand(instr: Instr, uniform: Set[Value]) -> bool:
    return not all(isinstance(operand, Const) or operand in uniform for operand in instr.args)


def _is_uniform_loop(function: Function, header: int, body: Set[int], uniform: Set[Value]) -> bool:
    """Tell whether all lanes leave the loop together: only at its header, and by a uniform test."""
    exiting = {label for label in body if set(function.block[label].successors) - body}
    test = function.block[header].terminator
    return exiting == {header} and isinstance(test, Branch) and test.condition in uniform
