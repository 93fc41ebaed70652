import functools
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from poseidon_lab import LabError
from poseidon_lab.frontends.partial.patterns import Held, Pattern, map_leaves

Point = namedtuple("Point", "x y")


@dataclass(frozen=True, slots=True)
class Gas:
    gamma: float
    name: str = "air"


class Model:
    def __init__(self):
        self.u = np.ones(3)
        self.steps = 0
        self.log = []
        self.me = self

    def __setattr__(self, name, value):
        vars(self)[name] = value

    def step(self, dt):
        return dt


def scale(x, factor=2.0, *rest, mode="fast", **options):
    return x


def names(pattern):
    return [one.name for one in pattern.inputs]


def test_inputs_are_named_after_their_places():
    x = np.ones(3)
    pattern = Pattern.of(scale, (x, Point(1.0, 2), Gas(1.4), x), {"table": {"a": [0.5] * 17, "b": None}})
    assert names(pattern) == ["x", "factor_x", "factor_y", "rest0_gamma", "table_a"]
    assert [one.may_be_fixed for one in pattern.inputs] == [False, False, True, False, False]
    built = pattern.build(lambda one: one.name)
    assert built.args == ("x", Point("factor_x", "factor_y"), Gas("rest0_gamma"), "x")
    assert built.kwargs == {"table": {"a": "table_a", "b": None}}


def test_a_call_matches_however_it_is_spelled():
    pattern = Pattern.of(scale, (np.ones(3),), {})
    x = np.zeros(5)
    for args, kwargs in [((x,), {}), ((), {"x": x}), ((x, 2.0), {"mode": "fast"})]:
        assert pattern.match(args, kwargs).values["x"] is x
    assert pattern.match((pd.Series(x),), {}).values["x"].shape == (5,)
    assert pattern.match((x, 2), {}) == "factor is 2, not 2.0"
    assert pattern.match((x[None],), {}) == "x is a 2-d array of float64, not a 1-d array of float64"
    assert pattern.match((x,), {"other": 1}) == "other is given, and was not in the example"
    assert "signature" in pattern.match((), {})


def test_fixed_inputs_are_compared_by_what_they_held():
    order = np.array([1, 0])
    pattern = Pattern.of(scale, (1.0, order), {}).fixing(["factor"])
    assert pattern.match((3.0, order.copy()), {}).values == {"x": 3.0}
    order[0] = 0
    assert pattern.match((3.0, order), {}).startswith("factor is")


def test_changes_to_a_copy_are_replayed_on_another_object():
    model = Model()
    pattern = Pattern.of(model.step, (0.1,), {})
    assert names(pattern) == ["self_u", "self_steps", "dt"]
    built = pattern.build(lambda one: one.name)
    copy = built.function.__self__
    assert copy.me is copy
    copy.steps = 7
    copy.log.append("done")
    del copy.u
    assert (model.steps, model.log) == (0, [])
    assert built.map_leaves([copy], str, lambda _: False) == [Held(("<function>", "__self__"))]
    other = Model()
    match = pattern.match((0.2,), {}, other.step)
    for update in built.changes():
        update.apply(match.holders, update.value)
    assert vars(other) == {"steps": 7, "log": ["done"], "me": other}


def test_wrappers_are_seen_through():
    assert names(Pattern.of(functools.partial(scale, factor=3.0), (1.0,), {})) == ["factor", "x"]
    assert names(Pattern.of(np.vectorize(scale), (1.0, 2.0), {})) == ["x", "factor"]
    assert names(Pattern.of(max, (1.0, 2.0), {})) == ["arg0", "arg1"]


@pytest.mark.parametrize(
    "value", [np.float16(1), np.ones(2, np.longdouble), np.ma.ones(2), pd.DataFrame({"a": [1.0]})]
)
def test_numbers_that_a_kernel_cannot_read_are_refused(value):
    with pytest.raises(LabError, match="^x "):
        Pattern.of(scale, (value,), {})


def test_map_leaves_rebuilds_every_structure():
    value = {"p": Point(1, [2]), "gas": Gas(3, 4)}
    assert map_leaves(value, lambda leaf: -leaf) == {"p": Point(-1, [-2]), "gas": Gas(-3, -4)}
    assert map_leaves(value, repr, lambda part: isinstance(part, Gas))["gas"] == "Gas(gamma=3, name=4)"
