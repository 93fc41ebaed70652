"""Every call that a released version took is still taken. `released-api.txt` has a line for each name."""

import functools
import inspect
from pathlib import Path

import pytest

import poseidon_lab as lab

RELEASED = Path(__file__).with_name("released-api.txt").read_text(encoding="utf-8").splitlines()


def parameters_of(function):
    return [each for each in inspect.signature(function).parameters.values() if each.name != "self"]


def positional(parameters):
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("line", RELEASED, ids=lambda line: line.partition("(")[0])
def test_a_released_name_takes_the_same_calls(line):
    name, _, signature = line.partition("(")
    *path, last = name.split(".")
    owner = functools.reduce(getattr, path, lab)
    assert hasattr(owner, last) or last in owner.__dataclass_fields__
    if not signature:
        return
    old = parameters_of(eval(f"lambda {signature.removesuffix(')')}: None"))
    new = parameters_of(getattr(owner, last))
    assert positional(new)[: len(positional(old))] == positional(old)
    by_name = {each.name: each for each in new}
    for each in old:
        assert (by_name[each.name].kind, by_name[each.name].default) == (each.kind, each.default)
    for added in by_name.keys() - {each.name for each in old}:
        assert by_name[added].default is not inspect.Parameter.empty


def test_the_released_modules_can_be_imported_by_name():
    from poseidon_lab.gallery import example
    from poseidon_lab.teach import bits

    assert (example, bits) == (lab.gallery.example, lab.teach.bits)
