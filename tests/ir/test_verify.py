"""The verifier is tested by breaking a valid function in one place, in each way that a rule forbids."""

from dataclasses import replace

import pytest
import verified
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_functions import LOOPS_AND_MEMORY, body

from poseidon_lab.ir import cfg
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.edits import edit
from poseidon_lab.ir.function import Block
from poseidon_lab.ir.instructions import Call, Cast, Jump, Logic, Operation, Phi, Select, Store, Terminator
from poseidon_lab.ir.narrowing import keep_formats
from poseidon_lab.ir.stored import read_function
from poseidon_lab.ir.types import BOOL, F32, F64
from poseidon_lab.ir.values import TRUE, Const, Value, integer
from poseidon_lab.ir.verify import InvalidFunction, verify

VALID = body(LOOPS_AND_MEMORY)
few = settings(max_examples=40)


def instructions(is_wanted):
    return st.sampled_from([instr for instr in VALID.instructions() if is_wanted(instr)])


def changed(old, *new):
    return VALID.map_instructions(lambda instr: new if instr is old else [instr])


def refuses(function, problem):
    with pytest.raises(InvalidFunction, match=problem):
        verify(function)


def test_the_sample_is_valid_and_has_every_kind_that_a_front_end_emits():
    verify(VALID)
    kinds = {type(instr).__name__ for instr in VALID.instructions()}
    assert kinds >= {"Phi", "Alloca", "Table", "Load", "Store", "Tick", "Branch", "Comparison", "Cast"}


@few
@given(instructions(lambda instr: instr.result))
def test_a_value_is_defined_once(instr):
    refuses(changed(instr, instr, replace(instr)), "is defined twice")


@few
@given(instructions(lambda instr: instr.result and VALID.users[instr.result]))
def test_a_used_value_is_defined(instr):
    refuses(changed(instr), f"nothing defines .* %{instr.value.id}")


def can_be_reached_without(block, avoided):
    successors = {b.label: () if b.label == avoided else b.successors for b in VALID.blocks}
    return block != avoided and block in cfg.reverse_postorder(VALID.blocks[0].label, successors)


@settings(max_examples=100)
@given(
    instructions(lambda instr: isinstance(instr, Operation)),
    instructions(lambda instr: instr.result and instr.result.type is F64),
)
def test_an_operand_is_accepted_just_where_its_definition_is_on_every_path(user, source):
    order = [instr.result for instr in VALID.instructions()]
    if VALID.home[user.value] == VALID.home[source.value]:
        is_available = order.index(source.value) < order.index(user.value)
    else:
        is_available = not can_be_reached_without(VALID.home[user.value], VALID.home[source.value])
    function = changed(user, user.with_args([source.value, *user.args[1:]]))
    if is_available:
        verify(function)
    else:
        refuses(function, "does not dominate this use")


def test_a_phi_needs_its_operand_at_the_end_of_the_source():
    phi = next(block.phis[0] for block in VALID.blocks if block.phis)
    refuses(changed(phi, phi.with_args(reversed(phi.args))), "does not dominate this use")


@few
@given(instructions(lambda instr: isinstance(instr, Phi)))
def test_a_phi_comes_first_and_matches_the_predecessors(phi):
    refuses(changed(phi, replace(phi, args=phi.args[1:], sources=phi.sources[1:])), "the predecessors are")
    refuses(changed(phi, phi.with_args(phi.args[1:])), "operands for")
    cast = Cast((TRUE,), Value(VALID.next_id, F64))
    refuses(changed(phi, cast, phi), "a phi stands after")


@few
@given(instructions(lambda instr: isinstance(instr, Terminator)))
def test_a_block_has_one_terminator(terminator):
    refuses(changed(terminator), "does not end in a terminator")
    refuses(changed(terminator, terminator, terminator), "before the end of its block")
    refuses(changed(terminator, Jump(target=10**6)), "there is no block")


@few
@given(st.permutations(VALID.blocks))
def test_only_back_edges_may_lead_backwards(blocks):
    position = {block.label: rank for rank, block in enumerate(blocks)}
    headers = cfg.loops(VALID)
    forward_edges = [
        (block.label, target)
        for block in VALID.blocks
        for target in block.successors
        if block.label not in headers.get(target, ())
    ]
    function = replace(VALID, blocks=tuple(blocks))
    if blocks[-1] is VALID.blocks[-1] and all(position[a] < position[b] for a, b in forward_edges):
        verify(function)
    else:
        refuses(function, "last block|entry has a predecessor|no earlier block|leads back")


def test_labels_differ_and_blocks_are_reachable():
    *others, last = VALID.blocks
    refuses(replace(VALID, blocks=(*others, Block(last.label, (Jump(target=0),)), last)), "same label")
    unreachable = Block(10**6, (Jump(target=last.label),))
    refuses(replace(VALID, blocks=(*others, unreachable, last)), "no earlier block")


def test_a_loop_has_one_entry():
    builder = Builder()
    left, right = builder.branch(builder.param("c", BOOL).value)
    builder.blocks[left].append(Jump(target=right))
    builder.blocks[right].append(Jump(target=left))
    refuses(builder.finish("irreducible", []), "does not dominate it")


@few
@given(instructions(lambda instr: not isinstance(instr, Phi | Call)))
def test_each_kind_has_its_arity(instr):
    refuses(changed(instr, instr.with_args([*instr.args, TRUE])), "types")
    if instr.args:
        refuses(changed(instr, instr.with_args(instr.args[:-1])), "types")


@settings(max_examples=100)
@given(instructions(lambda instr: instr.args and not isinstance(instr, Cast)), st.data())
def test_each_operand_has_its_type(instr, data):
    args = list(instr.args)
    args[data.draw(st.integers(0, len(args) - 1))] = Const(1.0, F32)
    refuses(changed(instr, instr.with_args(args)), "types")


def test_a_mnemonic_belongs_to_its_kind():
    old = next(instr for instr in VALID.instructions() if instr.op == "mul")
    refuses(changed(old, Logic("mul", old.args, old.result)), "no Logic `mul`")


def test_a_store_is_held_to_its_own_array():
    builder = Builder()
    for element_type in (F64, F32):
        array = builder.alloca(element_type, 1)
        builder.append(Store((array, integer(0), Const(1.0, F64))))
    builder.ret()
    refuses(builder.finish("mixed", []), r"should be \(ptr, i64, float\)")


def test_the_message_names_the_instruction_and_its_place():
    old = next(instr for instr in VALID.instructions() if instr.op == "sqrt")
    new = Select(old.args, old.result, location=old.location)
    refuses(
        changed(old, new),
        rf"In kernel, block \d+, `double %{old.value.id} = select double %\d+` \(from .*line",
    )


def test_the_hook_covers_passes_but_not_their_drafts():
    assert all(map(verified.is_pass, [edit, keep_formats, read_function]))
    assert not any(map(verified.is_pass, [Builder.finish, verify]))
    with pytest.raises(InvalidFunction):
        verified.verifying(lambda: replace(VALID, results=()))()
