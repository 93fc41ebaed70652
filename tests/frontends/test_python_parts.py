"""The parts of the Python front end, each on its own: snapshots, inferred types, layouts, slices and integers."""

import json
import math
import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import poseidon_lab as lab
from poseidon_lab.frontends.python import indexing, read_again
from poseidon_lab.frontends.python.arithmetic import binary
from poseidon_lab.frontends.python.capture import Builtin, NamedReal, Opaque, capture
from poseidon_lab.frontends.python.context import Context, Learned
from poseidon_lab.frontends.python.layouts import common_layout
from poseidon_lab.frontends.python.values import UNBOUND, Kind, Scalar, float_scalar, int_scalar
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.types import F32, F64, I64
from poseidon_lab.ir.values import Const, Value


def new_context():
    return Context(Builder(), Learned(arguments={}))


def constants_in(kernel):
    return {arg.value for instr in kernel.body.instructions() for arg in instr.args if isinstance(arg, Const)}


def test_a_snapshot_resolves_names_and_does_not_follow_later_changes():
    weights = np.array([1.0, 2.0])

    @lab.kernel
    def helper(x):
        return 2 * x

    def function(x):
        return np.sqrt(x) * math.pi + weights[0] + helper(x) + pytest.approx(x) + json.nothing

    free = capture(function).free
    weights[0] = 7.0
    assert free["np.sqrt"] == Builtin("numpy", "sqrt")
    assert free["math.pi"] == NamedReal("PI")
    assert free["weights"].tolist() == [1.0, 2.0]
    assert free["helper"].name == "helper"
    assert free["pytest.approx"] == Opaque("the lab does not look inside _pytest")
    assert free["json.nothing"] == Opaque("it does not exist")


def test_each_lambda_on_a_line_gets_its_own_source():
    functions = lambda x: x + 1.0, lambda x: x + 2.0, (lambda k: lambda x: x + k)(3.0)
    assert [constants_in(lab.kernel(function)) for function in functions] == [{1.0}, {2.0}, {3.0}]


def test_only_reading_again_sees_a_changed_constant():
    scale = 2.0
    kernel = lab.kernel(lambda x: x * scale)
    scale = 3.0
    assert constants_in(read_again(kernel)) == {3.0}
    assert constants_in(kernel) == {2.0}
    with pytest.raises(lab.LabError, match="no Python function"):
        read_again(pickle.loads(pickle.dumps(kernel)))


@pytest.mark.parametrize(
    ("expression", "types", "ranks"),
    [
        ("a * b", [F64, F64], [0, 0]),
        ("a[b + 1]", [F64, I64], [1, 0]),
        ("a[0][1] + len(b)", [F64, F64], [2, 1]),
        ("a.shape[2] * b[a[0, 0, 0]]", [I64, F64], [3, 1]),
        ("sum(a for _ in range(b))", [F64, I64], [0, 0]),
        ("a @ b.T", [F64, F64], [2, 2]),
    ],
)
def test_use_decides_the_types_of_the_arguments(expression, types, ranks):
    params = lab.kernel(f"def kernel(a, b):\n    return {expression}\n").body.params[:2]
    assert [param.type for param in params] == types
    assert [param.rank for param in params] == ranks


SINGLE = Scalar(Value(0, F32), Kind.SINGLE)
COMPUTED_FLOAT = Scalar(Value(1, F64), Kind.WEAK)


@pytest.mark.parametrize(
    ("values", "layout"),
    [
        ([int_scalar(0), UNBOUND], Kind.INT),
        ([float_scalar(0.1), SINGLE], Kind.SINGLE),
        ([COMPUTED_FLOAT, SINGLE], Kind.DOUBLE),
        ([(int_scalar(0), SINGLE), (COMPUTED_FLOAT, int_scalar(1))], (Kind.WEAK, Kind.SINGLE)),
        ([(SINGLE,), (SINGLE, SINGLE)], None),
        ([SINGLE, None], None),
    ],
)
def test_a_layout_holds_the_value_from_every_path(values, layout):
    assert common_layout(values) == layout


BOUNDS = st.none() | st.integers(-7, 7)


@settings(max_examples=150)
@given(st.integers(0, 5), BOUNDS, BOUNDS, BOUNDS.filter(lambda step: step != 0))
def test_a_constant_slice_takes_the_items_that_python_takes(length, start, stop, step):
    items = tuple(map(int_scalar, range(length)))
    bounds = [None if bound is None else int_scalar(bound) for bound in (start, stop, step)]
    assert indexing.sliced(new_context(), items, slice(*bounds)) == items[start:stop:step]


INTEGER_OPERATORS = st.sampled_from(["add", "sub", "mul", "floordiv", "mod", "and", "or", "xor"])
INTEGERS = st.integers(-(2**31), 2**31)


@settings(max_examples=100)
@given(INTEGER_OPERATORS, INTEGERS, INTEGERS.filter(bool))
def test_constant_integers_fold_as_in_python_and_emit_nothing(op, left, right):
    context = new_context()
    result = binary(context, op, int_scalar(left), int_scalar(right))
    assert result.constant == getattr(operator, f"__{op}__")(left, right)
    assert not any(context.builder.blocks.values())
