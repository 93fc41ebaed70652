"""The instructions that compute nothing: select, and those that take apart and build vectors and structs."""

from collections.abc import Sequence

from poseidon_lab.frontends.llvm.addresses import Address, union_of_targets
from poseidon_lab.frontends.llvm.memory import Memory
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import Statement
from poseidon_lab.frontends.llvm.values import Lowered
from poseidon_lab.ir.values import FALSE, Operand


def require_same_type(a: Operand, b: Operand) -> None:
    """Refuse a choice between two values that the lab holds in different types.

    LLVM gives both the same type, so this happens only if one is an integer and the other is the bits of a float.
    """
    if a.type is not b.type:
        raise Unsupported("a choice between an integer and the bits of a float is not supported")


def select(memory: Memory, condition: Operand, if_true: Lowered, if_false: Lowered) -> Lowered:
    """Emit a choice between two numbers or two pointers. Pointers are chosen as integers from a common base."""
    if not isinstance(if_true, Address):
        require_same_type(if_true, if_false)
        return memory.integers.select(condition, if_true, if_false)
    targets = union_of_targets(if_true.targets, if_false.targets)
    number_if_true = memory.as_integer(memory.rebased(if_true, targets))
    number_if_false = memory.as_integer(memory.rebased(if_false, targets))
    return Address(targets).plus(memory.integers.select(condition, number_if_true, number_if_false))


def rearrange(memory: Memory, statement: Statement, args: Sequence[Lowered]) -> Lowered:
    """Translate extractvalue, insertvalue, extractelement, insertelement or shufflevector."""
    match statement.opcode:
        case "extractvalue":
            member = args[0]
            for index in statement.indices:
                member = member[index]
            return member
        case "insertvalue":
            aggregate, member = args
            return _with_member(aggregate, statement.indices, member)
        case "extractelement":
            return _extract_lane(memory, *args)
        case "insertelement":
            return _insert_lane(memory, *args)
    # What remains is shufflevector, whose mask indexes the lanes of both vectors.
    first, second, mask = args
    lanes = [*first, *second]
    return [lanes[index.value] for index in mask]


def _with_member(aggregate: Lowered, path: Sequence[int], member: Lowered) -> Lowered:
    """Return a copy of nested lists in which `member` stands at `path`."""
    if not path:
        return member
    copy = list(aggregate)
    copy[path[0]] = _with_member(aggregate[path[0]], path[1:], member)
    return copy


def _extract_lane(memory: Memory, vector: Sequence[Lowered], index: Operand) -> Lowered:
    """Pick a lane by a chain of selects, which folds away if the index is constant."""
    result = vector[0]
    for position, lane in enumerate(vector):
        result = select(memory, memory.integers.test("eq", index, position), lane, result)
    return result


def _insert_lane(memory: Memory, vector: Sequence[Lowered], value: Lowered, index: Operand) -> list[Lowered]:
    """Return the vector with `value` in lane `index`. Each lane gets a select, unless the index is constant."""
    lanes = []
    for position, lane in enumerate(vector):
        is_replaced = memory.integers.test("eq", index, position)
        if is_replaced == FALSE:
            lanes.append(lane)
        else:
            lanes.append(select(memory, is_replaced, value, lane))
    return lanes
