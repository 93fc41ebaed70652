import generated_kernels
import pytest
from sample_functions import body

import poseidon_lab as lab
from poseidon_lab.ir import cfg


def reached(function, start, avoided):
    """The blocks at which a path of one or more edges can end, if it does not go on from `avoided`."""
    blocks = set()
    pending = list(function.block[start].successors)
    while pending:
        label = pending.pop()
        if label not in blocks:
            blocks.add(label)
            if label != avoided:
                pending += function.block[label].successors
    return blocks


@pytest.mark.parametrize("seed", range(8))
def test_dominators_and_loops_agree_with_their_definitions(seed):
    function = lab.kernel(generated_kernels.source(seed), name="kernel").body
    entry, *others = function.block
    strict_dominators = {label: {entry} for label in others}
    for avoided in others:
        for label in set(others) - reached(function, entry, avoided):
            strict_dominators[label].add(avoided)
    rank = cfg.ranks(function)
    assert cfg.immediate_dominators(function) == {
        label: max(dominators, key=rank.get) for label, dominators in strict_dominators.items()
    }

    loops = {}
    for header in others:
        dominated = [label for label in others if header in strict_dominators[label]]
        returning = {label for label in dominated if header in reached_within(function, label, dominated)}
        if returning:
            loops[header] = {header, *returning}
    assert cfg.loops(function) == loops


def reached_within(function, start, region):
    """The blocks to which a path leads that stays in the region until its last edge."""
    successors = {
        label: function.block[label].successors if label in region else () for label in function.block
    }
    return cfg.reverse_postorder(start, successors)


def test_the_first_target_of_a_branch_comes_first():
    successors = {"entry": ["yes", "no"], "yes": ["end"], "no": ["end"], "end": [], "unreachable": ["end"]}
    assert cfg.reverse_postorder("entry", successors) == ["entry", "yes", "no", "end"]


def test_an_outer_loop_comes_ahead_of_the_one_inside_it():
    function = body(
        "def f(x):\n for i in range(len(x)):\n  for j in range(len(x)):\n   x[i] += x[j]\n return x[0]"
    )
    outer, inner = cfg.loops(function).values()
    assert inner < outer
