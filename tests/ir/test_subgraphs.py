import math

import poseidon_lab as lab
from poseidon_lab.ir.canonical import fnv1a, slots
from poseidon_lab.ir.subgraphs import regions, subgraphs


def wave(x):
    return math.exp(x * (x * -0.5)) * math.cos(x * 4)


def test_hashes_equal_upstreams():
    assert lab.kernel(wave).canonical_hash == "f2a5642dca8bec26"
    assert fnv1a("0|call|double|double|double|double|llvm.fmuladd.f64\n") == "fea337c617ef94c9"


def test_the_flood_fill_takes_the_earliest_user_first():
    function = lab.kernel(wave).canonical
    (subgraph,) = subgraphs(function)
    assert [slots(function).index(instr) for instr in subgraph.operations] == [0, 1, 2, 5, 4, 3]
    assert [subgraph.names[value] for value in subgraph.inputs] == ["x"]


def test_the_last_subgraph_found_comes_first_and_lone_operations_are_dropped():
    def kernel(a, b, c):
        return a * a + a, math.exp(b), math.sin(c) / c

    function = lab.kernel(kernel).canonical
    assert [[i.op for i in s.in_program_order] for s in subgraphs(function)] == [
        ["sin", "div"],
        ["mul", "add"],
    ]
    assert len(regions(function)) == 3


def test_erfc_cuts_a_subgraph_but_not_a_region():
    function = lab.kernel(lambda x: math.erfc(x * x + 1) * x + 2).canonical
    assert [len(s.operations) for s in subgraphs(function)] == [2, 2]
    assert [len(s.operations) for s in regions(function)] == [5]


def test_repeated_terms_and_constants_take_no_slot():
    function = lab.kernel(lambda x: (x + 1) * (1 + x) * math.sqrt(2.0)).canonical
    assert [instr.op for instr in slots(function)] == ["add", "mul", "mul"]
