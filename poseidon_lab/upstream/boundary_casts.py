"""How often upstream counts the conversions into and out of a retyped subgraph."""

import math
from collections.abc import Iterator, Mapping

from poseidon_lab.ir import cfg
from poseidon_lab.ir.edits import converted
from poseidon_lab.ir.expr import Expr, var
from poseidon_lab.ir.function import FOREIGN, Const, Function, Instr, Operand, Value
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F32, F64, Type, round_to
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, total

_GEOMETRY = ("MaxBlockDims", "MaxGridDims", "LaunchCount")


def cast_shares(
    part: Subgraph, formats: Mapping[Value, Type], exprs: Mapping[Value, Expr], profile: Profile
) -> dict[Expr, float]:
    """The casts that run less often than the subgraph does, each with its share of the subgraph's runs.

    A phi that carries only binary32 values is narrowed with them, and needs no cast. On a GPU, a cast that
    lies in no loop runs once for each thread.
    """
    if not formats:
        return {}
    function = part.function
    narrowed = _narrowed_phis(function, formats)
    per_thread = _share_per_thread(profile, total(profile, part.outputs[0], sweep.EXEC))
    looping = _blocks_in_loops(part)
    shares = {}
    for value in part.inputs:
        for type_ in set(formats.values()) - {value.type}:
            cast = converted(var(part.names[value], value.type), type_)
            if value in narrowed and type_ is F32:
                shares[cast] = 0.0
            elif function.home[value] not in looping:
                shares[cast] = per_thread
    block_of = {id(instr): block.label for block in function.blocks for instr in block.instrs}
    for value in formats.keys() & set(part.outputs):
        wide_users = (user for user in _users(function, value, narrowed) if user.result not in formats)
        if not any(block_of[id(user)] in looping for user in wide_users):
            shares[converted(exprs[value], value.type)] = per_thread
    return shares


def _share_per_thread(profile: Profile, runs: float) -> float:
    header = dict(profile.header)
    if not runs or not all(key in header for key in _GEOMETRY):
        return 1.0
    threads = math.prod(int(count) for key in _GEOMETRY for count in header[key].split())
    return min(1.0, threads / runs)


def _blocks_in_loops(part: Subgraph) -> set[int]:
    """An imported GPU kernel stands inside the lab's own loop over its threads, which upstream does not see."""
    loops = cfg.loops(part.function).values()
    own_loops = 1 if FOREIGN in part.operations[0].flags else 0
    return {label for label in part.function.block if sum(label in body for body in loops) > own_loops}


def _narrowed_phis(function: Function, formats: Mapping[Value, Type]) -> set[Value]:
    phis = {phi.value: phi for block in function.blocks for phi in block.phis if phi.value.type is F64}

    def is_narrow(operand: Operand) -> bool:
        if isinstance(operand, Const):
            return round_to(operand.value, F32) == operand.value
        return operand in phis or formats.get(operand) is F32

    while wide := [value for value, phi in phis.items() if not all(map(is_narrow, phi.args))]:
        for value in wide:
            del phis[value]
    return set(phis)


def _users(function: Function, value: Value, through: set[Value]) -> Iterator[Instr]:
    """The instructions that use the value, directly or by way of the phis in `through`."""
    reached = {value}
    pending = [value]
    while pending:
        for user in function.users[pending.pop()]:
            if user.result not in through:
                yield user
            elif user.value not in reached:
                reached.add(user.value)
                pending.append(user.value)
