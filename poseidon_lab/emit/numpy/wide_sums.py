"""Turns a loop's sum in two words into a compensated sum, which NumPy can compute on whole arrays.

After each addition, wide code moves what it can of the low word into the high one. Each word then depends on the
other, and the loop must run pass by pass. If that step is left to the end, the high word is a plain running sum, and
the low one a sum of its rounding errors. That is Sum2 of Ogita, Rump and Oishi, "Accurate Sum and Dot Product", 2005.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

from poseidon_lab.emit.numpy.folds import SUM, chain_from
from poseidon_lab.emit.numpy.operations import ERRORS_OF_SUMS
from poseidon_lab.emit.numpy.tree import Carried, Loop, Node, Values, pruned, read_in
from poseidon_lab.emit.tidying.transformations import transformation_helpers
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Comparison, Instr, Operation, Select
from poseidon_lab.ir.values import TRUE, Const, Operand, Value


def errors_of_sums(function: Function) -> dict[Value | None, Instr]:
    """Return an operation of its own for each value that is the exact rounding error of a sum or a difference."""
    errors: dict[Value | None, Instr] = {}
    for value, (helper, operands) in transformation_helpers(function).items():
        op = helper.function.name.removesuffix("_f")
        rounded = operands[-1]
        if (
            op in ERRORS_OF_SUMS
            and isinstance(rounded, Value)
            and function.home[rounded] == function.home[value]
        ):
            errors[value] = Operation(
                op, tuple(operands), value, location=function.definition[value].location
            )
    return errors


def with_late_carries(loop: Loop, definitions: Mapping[Operand, Instr], values: Values) -> list[Node]:
    """Return the loop with each wide sum changed, and then the nodes that put the words of those sums in order."""
    carried = list(loop.carried)
    after: list[Node] = []
    for high, low in itertools.permutations(loop.carried, 2):
        parts = _before_carry(high, low, definitions)
        if parts is None or not _is_compensated_sum(loop, high, low, *parts):
            continue
        total = values.new(high.final)
        lost = values.new(low.final)
        carried[carried.index(high)] = replace(high, following=parts[0], final=total)
        carried[carried.index(low)] = replace(low, following=parts[1], final=lost)
        after += _carry(total, lost, high.final, low.final, values)
    return [replace(loop, carried=carried), *after]


def _before_carry(
    high: Carried, low: Carried, definitions: Mapping[Operand, Instr]
) -> tuple[Operand, Operand] | None:
    """Return s and e, if the variables become r = s + e and e - (r - s), unless r is not finite."""

    def operands(operand: Operand | None, op: str) -> tuple[Operand, ...]:
        instr = definitions.get(operand) if operand else None
        return instr.args if instr and instr.op == op else ()

    match operands(high.following, "select"), operands(low.following, "select"):
        case (condition, rounded, _), (same_condition, rest, Const()) if condition == same_condition:
            words = operands(rounded, "add")
            match operands(rest, "sub"):
                case (lost, moved) if words[1:] == (lost,) and operands(moved, "sub") == (rounded, words[0]):
                    return words[0], lost
    return None


def _is_compensated_sum(loop: Loop, high: Carried, low: Carried, total: Operand, lost: Operand) -> bool:
    """Whether each word only has terms added to it, and those of the high one do not depend on the low one."""
    for word, following in ((high, total), (low, lost)):
        chain = chain_from(pruned(loop.body, [following], keep_effects=False), word.value)
        if not chain or chain.fold is not SUM or following not in chain.carriers:
            return False
    return low.value not in read_in(pruned(loop.body, [total], keep_effects=False))


def _carry(total: Value, lost: Value, high: Value, low: Value, values: Values) -> list[Node]:
    zero = Const(0.0, total.type)
    rounded, size, moved, rest = (values.new(zero) for _ in range(4))
    is_finite = values.new(TRUE)
    return [
        Operation("add", (total, lost), rounded),
        Operation("fabs", (rounded,), size),
        Comparison("lt", (size, Const(math.inf, total.type)), is_finite),
        Operation("sub", (rounded, total), moved),
        Operation("sub", (lost, moved), rest),
        Select((is_finite, rounded, total), high),
        Select((is_finite, rest, zero), low),
    ]
