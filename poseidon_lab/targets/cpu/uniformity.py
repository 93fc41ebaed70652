"""What is the same in every active lane of SIMD code, and so needs neither a vector nor a mask."""

from collections.abc import Set

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Const, Function, Operand, Value
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.types import I64

_COUNTING = {"phi", "iadd", "isub", "imul", *COMPARISONS}


def uniform_integers(function: Function, escaping: Set[Value]) -> set[Operand]:
    """Extents, and what loops count with. An `escaping` value is read after its loop, so lanes may differ."""
    headers = cfg.loops(function)
    found: set[Operand] = {
        value
        for value, instr in function.definition.items()
        if instr.op in _COUNTING and instr.args[0].type is I64 and not instr.flags and value not in escaping
        if instr.op != "phi" or (function.home[value] in headers and len(instr.args) == 2)
    }
    found |= {extent for param in function.params for extent in param.shape}
    while varying := {
        value
        for value, instr in function.definition.items()
        if value in found and not all(isinstance(arg, Const) or arg in found for arg in instr.args)
    }:
        found -= varying
    return found


def counted_loops(function: Function, uniform: Set[Operand]) -> set[int]:
    """The headers of loops that all lanes leave together: only at the header, by a uniform test."""
    return {
        header
        for header, body in cfg.loops(function).items()
        if {label for label in body if set(function.block[label].successors) - body} == {header}
        if (last := function.block[header].instrs[-1]).op == "branch" and last.args[0] in uniform
    }
