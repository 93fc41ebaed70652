"""Which values a choice changes, and the code that replaces them."""

import math

import pytest
from support import as_written, explore

import poseidon_lab as lab
from poseidon_lab.ir.expr import to_sexpr
from poseidon_lab.patches.changes import NotLocal
from poseidon_lab.patches.raising import leaf_of
from poseidon_lab.patches.splices import splice, unread
from poseidon_lab.study.shipping.local_changes import local_changes
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram


def growth(x, flag):
    e = math.exp(x)
    gain = e - 1
    return gain if flag > 0 else flag


def test_a_rewrite_changes_one_value_and_leaves_another_dead():
    study = as_written(growth, {"x": lab.log_uniform(1e-12, 1), "flag": (1, 2)})
    choice = study.add_rewrite("expm1(x)")
    changes = local_changes(choice._state, choice._picks)
    named = {changes.written.names.get(value.id): value for value in changes.written.home}
    assert changes.changed == [named["gain"]]

    new = splice(changes, named["gain"], [named["x"], named["e"]])
    assert (new.name, new.location.text, new.inputs) == ("gain", "gain = e - 1", [named["x"]])
    assert to_sexpr(new.expr) == f"(expm1 {leaf_of(named['x']).value})"
    assert to_sexpr(new.as_written) == f"(+ {leaf_of(named['e']).value} -1)"
    assert unread(changes.written, [new]) == {named["e"]}

    compiled = CompiledKernel(CpuProgram(splice(changes, named["gain"], []).function("gain")), {})
    assert compiled(1e-12) == math.expm1(1e-12)
    assert compiled(1000.0) == math.inf


def test_a_compensated_sum_is_not_local():
    study = explore(*lab.gallery.example("dot"), enable_pt=False)
    choice = study.apply([int(study.candidates.kind.eq("compensated").idxmax())])
    with pytest.raises(NotLocal, match="new variables"):
        local_changes(choice._state, choice._picks)
