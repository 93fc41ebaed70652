"""How often upstream counts the conversions into and out of a retyped subgraph."""

import math
from collections.abc import Iterator, Mapping

from poseidon_lab.ir import cfg
from poseidon_lab.ir.expr import Expr, converted, var
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import FOREIGN, Instr
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F32, F64, Type, round_to
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, total

# The product of all the numbers in these lines of a profile's header is the number of threads that ran.
_GEOMETRY = ("MaxBlockDims", "MaxGridDims", "LaunchCount")


def cast_shares(
    part: Subgraph, formats: Mapping[Value, Type], exprs: Mapping[Value, Expr], profile: Profile
) -> dict[Expr, float]:
    """Return the casts that may run less often than the subgraph `part`, each with its runs per run of `part`.

    `formats` has the new format of each retyped operation, and `exprs` has the operation's expression in that format.
    There are two such kinds of cast. A phi that carries only binary32 values becomes binary32 itself, so its cast
    never runs. On a GPU, a cast that lies in no loop runs once for each thread.
    """
    if not formats:
        return {}
    function = part.function
    narrowed = _narrowed_phis(function, formats)
    per_thread = _share_per_thread(profile, runs=total(profile, part.outputs[0], sweep.EXEC))
    looping = _blocks_in_loops(part)
    shares = {}
    # An input is cast where it is defined.
    for value in part.inputs:
        for type_ in set(formats.values()) - {value.type}:
            cast = converted(var(part.names[value], value.type), type_)
            if value in narrowed and type_ is F32:
                shares[cast] = 0.0
            elif function.home[value] not in looping:
                shares[cast] = per_thread
    # An output is cast back at each of its users that is not retyped.
    block_of = {id(instr): block.label for block in function.blocks for instr in block.instrs}
    for value in formats.keys() & set(part.outputs):
        untouched_users = [user for user in _users(function, value, narrowed) if user.result not in formats]
        if not any(block_of[id(user)] in looping for user in untouched_users):
            shares[converted(exprs[value], value.type)] = per_thread
    return shares


def _share_per_thread(profile: Profile, runs: float) -> float:
    """Return the number of GPU threads divided by `runs`, but at most 1.

    The result is 1 if `runs` is 0, or if the profile is not from a GPU.
    """
    header = dict(profile.header)
    if not runs or not all(key in header for key in _GEOMETRY):
        return 1.0
    threads = math.prod(int(count) for key in _GEOMETRY for count in header[key].split())
    return min(1.0, threads / runs)


def _blocks_in_loops(part: Subgraph) -> set[int]:
    """Return the labels of the blocks of the subgraph's function that lie in a loop that upstream sees.

    An imported GPU kernel stands inside the lab's own loop over its threads, so the outermost loop of an imported
    function does not count. On a CPU the result makes no difference, since the share per thread is 1.
    """
    loop_bodies = cfg.loops(part.function).values()
    is_imported = FOREIGN in part.operations[0].flags
    outermost_depth = 1 if is_imported else 0
    looping = set()
    for label in part.function.block:
        enclosing_loops = [body for body in loop_bodies if label in body]
        if len(enclosing_loops) > outermost_depth:
            looping.add(label)
    return looping


def _narrowed_phis(function: Function, formats: Mapping[Value, Type]) -> set[Value]:
    """Return the binary64 phis that carry only binary32 values once the operations have these formats.

    Phis may be each other's operands in a cycle. So all are assumed narrow at first, and those with a wide operand
    are removed until none is left to remove.
    """
    narrow = {phi.value: phi for block in function.blocks for phi in block.phis if phi.value.type is F64}

    def is_narrow(operand: Operand) -> bool:
        if isinstance(operand, Const):
            return round_to(operand.value, F32) == operand.value
        return operand in narrow or formats.get(operand) is F32

    while wide := [value for value, phi in narrow.items() if not all(map(is_narrow, phi.args))]:
        for value in wide:
            del narrow[value]
    return set(narrow)


def _users(function: Function, value: Value, through: set[Value]) -> Iterator[Instr]:
    """Yield the instructions that use the value, directly or by way of the phis in `through`."""
    reached = {value}
    pending = [value]
    while pending:
        for user in function.users[pending.pop()]:
            if user.result not in through:
                yield user
            elif user.value not in reached:
                reached.add(user.value)
                pending.append(user.value)
