"""Calls of helper functions, which only the printers of C and Python know."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from poseidon_lab.emit.variables import IN_PLACE
from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Operation
from poseidon_lab.ir.values import Const, Operand, Value


@dataclass(frozen=True, eq=False)
class Helper:
    """A small function that printed source defines in front of the kernel."""

    function: Function
    # This is one sentence on what it returns.
    purpose: str
    # This is a name for a variable that holds what it returns.
    result_name: str

    @property
    def key(self) -> object:
        """What two helpers share if one can stand for the other."""
        return self.function.name, self.function.params, self.function.blocks


# This has the helper that computes a value, with its operands.
Calls: TypeAlias = dict[Value, tuple[Helper, list[Operand]]]


@dataclass(frozen=True, kw_only=True)
class HelperCall(Operation):
    helper: Helper = field(compare=False)


class Outlined(NamedTuple):
    """A function that may have helper calls, which no pass of the IR knows and which the verifier refuses."""

    function: Function


def extracted(function: Function, result: Value, operands: Mapping[str, Operand], name: str) -> Function:
    """Return a function of the named operands, which computes `result` by the same operations as `function` does."""
    builder = Builder()
    copies: dict[Operand, Operand] = {}
    for parameter, operand in operands.items():
        copies[operand] = builder.param(parameter, operand.type).value

    def copied(operand: Operand) -> Operand:
        if isinstance(operand, Const):
            # A name that the kernel has for a constant may mean something else in the helper.
            return Const(operand.value, operand.type)
        if operand not in copies:
            instr = function.definition[operand]
            args = tuple(map(copied, instr.args))
            copies[operand] = builder.emit(instr.op, operand.type, *args, flags=instr.flags - {IN_PLACE})
        return copies[operand]

    builder.ret(copied(result))
    return builder.finish(name, [result.type])


def with_calls(function: Function, calls: Calls) -> Outlined:
    """Return the function with these calls in the place of the instructions that computed their values."""

    def change(instr: Instr) -> list[Instr]:
        if instr.result not in calls:
            return [instr]
        helper, operands = calls[instr.value]
        plain = HelperCall("helper", tuple(operands), instr.result, helper=helper)
        return [replace(plain, location=instr.location, flags=instr.flags & {IN_PLACE})]

    return Outlined(passes.remove_dead_code(function.map_instructions(change)))
