"""The rules that every function obeys, which the passes and the back ends rely on.

The tests run `verify` on what each front end and each pass returns. The lab itself does not spend the time.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn, assert_never

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import (
    Alloca,
    Branch,
    Call,
    Cast,
    Check,
    Comparison,
    Expect,
    Instr,
    IntegerOperation,
    Jump,
    Load,
    Logic,
    Operation,
    Perturb,
    Phi,
    Placeholder,
    Primitive,
    Return,
    Select,
    Store,
    Table,
    Terminator,
    Tick,
    Touch,
)
from poseidon_lab.ir.operators import COMPARISONS, INTEGER_OPS, LOGIC_OPS, OPERATORS, PRIMITIVE_OPS
from poseidon_lab.ir.types import BOOL, I64, PTR, Type
from poseidon_lab.ir.values import Operand, Value


class InvalidFunction(Exception):
    """A function breaks a rule of the IR. That is a bug in the code that made it, and never the user's mistake."""


def verify(function: Function) -> None:
    """Raise InvalidFunction, with the place and the rule, unless the function is well formed."""
    _check_blocks(function)
    predecessors = cfg.predecessors(function)
    _check_order(function, predecessors)
    dominance = _Dominance(function)
    _check_loops(function, dominance)
    _check_phis(function, predecessors)
    _check_single_definitions(function)
    _check_uses(function, dominance)
    _check_types(function)


def _fail(function: Function, block: Block, instr: Instr | None, problem: str) -> NoReturn:
    """Raise InvalidFunction for a problem in this block, and at this instruction if one is given."""
    place = f"In {function.name}, block {block.label}"
    if instr:
        place += f", `{_text(instr)}`"
    if instr and instr.location:
        place += f" (from {instr.location})"
    raise InvalidFunction(f"{place}: {problem}.")


def _text(instr: Instr) -> str:
    text = f"{instr.op} {', '.join(map(_operand_text, instr.args))}".rstrip()
    return f"{_operand_text(instr.result)} = {text}" if instr.result else text


def _operand_text(operand: Operand) -> str:
    return (
        f"{operand.type} %{operand.id}" if isinstance(operand, Value) else f"{operand.type} {operand.value}"
    )


def _check_blocks(function: Function) -> None:
    """Check that each block has a unique label and ends in its only terminator, whose targets exist.

    Only the last block may return.
    """
    if not function.blocks:
        raise InvalidFunction(f"{function.name} has no blocks.")
    for block in function.blocks:
        if function.block[block.label] is not block:
            _fail(function, block, None, "another block has the same label")
        if not block.instrs or not isinstance(block.instrs[-1], Terminator):
            _fail(function, block, None, "it does not end in a terminator")
        for instr in block.instrs[:-1]:
            if isinstance(instr, Terminator):
                _fail(function, block, instr, "a terminator stands before the end of its block")
        if isinstance(block.terminator, Return) and block is not function.exit_block:
            _fail(function, block, block.terminator, "only the last block may return")
        for target in block.successors:
            if target not in function.block:
                _fail(function, block, block.terminator, f"there is no block {target}")


def _check_order(function: Function, predecessors: Mapping[int, Sequence[int]]) -> None:
    """Check that nothing leads to the entry, and an earlier block leads to every other, so all are reachable."""
    entry, *later_blocks = function.blocks
    if predecessors[entry.label]:
        _fail(function, entry, None, "the entry has a predecessor")
    earlier = {entry.label}
    for block in later_blocks:
        if earlier.isdisjoint(predecessors[block.label]):
            _fail(function, block, None, "no earlier block leads to it")
        earlier.add(block.label)


class _Dominance:
    def __init__(self, function: Function) -> None:
        self.rank = cfg.ranks(function)
        self._dominator = cfg.immediate_dominators(function)

    def dominates(self, upper: int, lower: int) -> bool:
        """Whether every path from the entry to the end of the block `lower` passes through the block `upper`."""
        is_entry = self.rank[upper] == 0
        if upper == lower or is_entry:
            return True
        while self.rank[lower] > self.rank[upper]:
            lower = self._dominator[lower]
        return lower == upper


def _check_loops(function: Function, dominance: _Dominance) -> None:
    """Check that each backward edge leads to a block that dominates its source, so that the graph is reducible."""
    for block in function.blocks:
        for target in block.successors:
            leads_backwards = dominance.rank[target] <= dominance.rank[block.label]
            if leads_backwards and not dominance.dominates(target, block.label):
                _fail(
                    function,
                    block,
                    block.terminator,
                    f"it leads back to block {target}, which does not dominate it",
                )


def _check_phis(function: Function, predecessors: Mapping[int, Sequence[int]]) -> None:
    """Check that a block's phis come first, and that each has one operand for each predecessor."""
    for block in function.blocks:
        expected = sorted(predecessors[block.label])
        for position, phi in enumerate(block.phis):
            if block.instrs[position] is not phi:
                _fail(function, block, phi, "a phi stands after another kind of instruction")
            if sorted(phi.sources) != expected:
                _fail(
                    function,
                    block,
                    phi,
                    f"its sources are {list(phi.sources)}, but the predecessors are {expected}",
                )
            if len(phi.args) != len(phi.sources):
                _fail(function, block, phi, f"it has {len(phi.args)} operands for {len(phi.sources)} sources")


def _check_single_definitions(function: Function) -> None:
    """Check that no two values have the same id, whatever their types."""
    arguments = Counter(value.id for value in function.argument_values)
    for number, count in arguments.items():
        if count > 1:
            raise InvalidFunction(f"In {function.name}, %{number} stands for {count} arguments.")
    defined = set(arguments)
    for block in function.blocks:
        for instr in block.instrs:
            if instr.result is None:
                continue
            if instr.result.id in defined:
                _fail(function, block, instr, f"%{instr.result.id} is defined twice")
            defined.add(instr.result.id)


def _check_uses(function: Function, dominance: _Dominance) -> None:
    """Check that each value is defined on every path to each of its uses.

    A phi counts as using an operand at the end of the block that the operand comes from.
    """
    defined_so_far = {value.id for value in function.argument_values}
    for block in function.blocks:
        for instr in block.instrs:
            for position, arg in enumerate(instr.args):
                if not isinstance(arg, Value):
                    continue
                home = function.home.get(arg)
                if home is None:
                    _fail(function, block, instr, f"nothing defines {_operand_text(arg)}")
                if isinstance(instr, Phi):
                    is_available = dominance.dominates(home, instr.sources[position])
                else:
                    is_available = arg.id in defined_so_far and dominance.dominates(home, block.label)
                if not is_available:
                    _fail(function, block, instr, f"the definition of %{arg.id} does not dominate this use")
            if instr.result:
                defined_so_far.add(instr.result.id)


class _Signature(NamedTuple):
    operands: Sequence[Type]
    result: Type | None

    def __str__(self) -> str:
        return f"({', '.join(self.operands)}) -> {self.result or 'nothing'}"


def _check_types(function: Function) -> None:
    """Check that each instruction has the operand types and the result type that its kind takes and gives."""
    element_types: dict[Operand, Type] = {param.value: param.type for param in function.params if param.rank}
    # Most instructions have the kind and the types of an earlier one, and skipping them halves the time.
    accepted: set[tuple[object, ...]] = set()
    for block in function.blocks:
        for instr in block.instrs:
            operands = [arg.type for arg in instr.args]
            result = instr.result.type if instr.result else None
            shape = (type(instr), instr.op, result, *operands)
            if shape in accepted:
                continue
            actual = _Signature(operands, result)
            expected = _expected_signature(instr, actual, function.results, element_types)
            if expected is None:
                _fail(
                    function, block, instr, f"no {type(instr).__name__} `{instr.op}` has the types {actual}"
                )
            if actual != expected:
                _fail(function, block, instr, f"its types are {actual}, but should be {expected}")
            if isinstance(instr, Alloca | Table):
                element_types[instr.value] = instr.element_type
            elif PTR not in operands:  # The type of a pointer does not say what it points to.
                accepted.add(shape)


def _expected_signature(
    instr: Instr, actual: _Signature, returned: Sequence[Type], element_types: Mapping[Operand, Type]
) -> _Signature | None:
    """The types that the instruction should have, or None if no instruction of its kind and mnemonic is like it.

    Where a kind works on several types, the `actual` ones say which is meant.
    """
    match instr:
        case Operation() | Primitive() | Perturb():
            return _floating_point_signature(instr, actual.result)
        case Comparison() | IntegerOperation() | Logic() | Cast() | Select() | Phi():
            return _scalar_signature(instr, actual)
        case Load() | Store() | Touch():
            return _access_signature(instr, element_types)
        case Alloca(count=None):
            return _Signature([I64], PTR)
        case Alloca() | Table():
            return _Signature([], PTR)
        case Check() | Expect() | Branch():
            return _Signature([BOOL], None)
        case Tick():
            return _Signature([I64], None)
        case Jump():
            return _Signature([], None)
        case Return():
            return _Signature(list(returned), None)
        case Call():
            return _Signature(actual.operands, I64)
        case Placeholder():
            return actual if actual.result else None
        case _:
            assert_never(instr)


def _floating_point_signature(
    instr: Operation | Primitive | Perturb, result: Type | None
) -> _Signature | None:
    """The signature in which every operand has the result's format, or None for a bad result type or mnemonic."""
    if result is None or not result.is_float:
        return None
    match instr:
        case Operation() if instr.op in OPERATORS:
            return _Signature([result] * OPERATORS[instr.op].arity, result)
        case Primitive() if instr.op in PRIMITIVE_OPS:
            return _Signature([result], result)
        case Perturb():
            return _Signature([result], result)
    return None


def _scalar_signature(
    instr: Comparison | IntegerOperation | Logic | Cast | Select | Phi, actual: _Signature
) -> _Signature | None:
    """The signature of an instruction on numbers or truth values, or None if it can have none like `actual`.

    Pointers are refused, even in a phi or a select, since each access must name its array directly.
    """
    operands, result = actual
    if not operands or result is None or PTR in (*operands, result):
        return None
    match instr:
        case Comparison() if instr.op in COMPARISONS:
            return _Signature([operands[0], operands[0]], BOOL)
        case IntegerOperation() if instr.op in INTEGER_OPS:
            return _Signature([I64, I64], I64)
        case Logic(op="not"):
            return _Signature([BOOL], BOOL)
        case Logic() if instr.op in LOGIC_OPS:
            return _Signature([BOOL, BOOL], BOOL)
        case Cast() if result not in (operands[0], BOOL):
            return _Signature([operands[0]], result)
        case Select():
            return _Signature([BOOL, result, result], result)
        case Phi():
            return _Signature([result] * len(operands), result)
    return None


def _access_signature(
    instr: Load | Store | Touch, element_types: Mapping[Operand, Type]
) -> _Signature | None:
    """The signature of a load, a store or a touch, or None if its pointer is no known array.

    What is loaded or stored has the type of the array's elements.
    """
    if not instr.args or instr.pointer not in element_types:
        return None
    element = element_types[instr.pointer]
    match instr:
        case Load():
            return _Signature([PTR, I64], element)
        case Store():
            return _Signature([PTR, I64, element], None)
        case Touch():
            return _Signature([PTR, I64, I64, PTR], None)
