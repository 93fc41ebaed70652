import json
import math
from fractions import Fraction

import numpy as np
import pytest
from sample_functions import LOOPS_AND_MEMORY, body, ops, run
from support import assert_same_bits

from poseidon_lab.ir import passes
from poseidon_lab.ir.axes import with_axes
from poseidon_lab.ir.builder import Builder, real_constant
from poseidon_lab.ir.canonical import canonicalize, with_fixed_slots
from poseidon_lab.ir.expr import template
from poseidon_lab.ir.instructions import CHECKED, STRICT, Primitive
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.operators import PRIMITIVE_OPS
from poseidon_lab.ir.primitives import PRIMITIVES, spelled_out
from poseidon_lab.ir.stored import read_function, write_function
from poseidon_lab.ir.types import BOOL, F64, I64
from poseidon_lab.ir.values import Const, integer
from poseidon_lab.ir.verify import verify


@pytest.fixture
def builder():
    return Builder()


@pytest.fixture
def x(builder):
    return builder.param("x", F64).value


def returning(builder, *results):
    builder.ret(*results)
    return builder.finish("f", [result.type for result in results])


def returned(function):
    verify(function)
    return function.blocks[-1].terminator.args


def test_replacements_chain_and_pass_their_names_on(builder, x):
    a, b, c = (builder.operation("neg", x) for _ in range(3))
    builder.name(c, "speed")
    function = passes.replace_values(returning(builder, c), {c: b, b: a})
    assert returned(function) == (a,)
    assert ops(function) == ["neg", "ret"]
    assert function.names[a.id] == "speed"


def test_phis_that_only_pass_one_value_round_are_removed(builder, x):
    before = builder.current
    header = builder.enter_new_block()
    carried = builder.phi({before: x})
    builder.current, after = builder.branch(builder.operation("lt", carried, x))
    (merged,) = builder.choose(builder.operation("gt", x, x), lambda: [carried], lambda: [carried])
    builder.extend_phi(header, carried, merged)
    builder.jump(header)
    builder.current = after
    function = passes.remove_trivial_phis(returning(builder, carried))
    assert returned(function) == (x,)
    assert "phi" not in ops(function)


def test_dead_code_goes_but_what_can_stop_the_kernel_stays(builder, x):
    n = builder.param("n", I64).value
    builder.operation("sin", builder.operation("cos", x))
    builder.emit("imul", I64, n, n, flags=[CHECKED])
    builder.check(builder.operation("gt", x, x), "never")
    function = returning(builder, x)
    assert ops(passes.remove_dead_code(function)) == ["imul", "gt", "check", "ret"]
    assert ops(passes.without_checks(function)) == ["ret"]


def test_a_folded_constant_keeps_its_meaning(builder):
    tenth = real_constant(Fraction(1, 10), F64)
    root = builder.operation("sqrt", builder.operation("add", tenth, tenth))
    (constant,) = returned(passes.fold_constants(returning(builder, root)))
    assert constant.value == math.sqrt(0.2)
    assert constant.meaning is template("(sqrt (+ 1/10 1/10))")


def test_a_value_is_shared_only_where_it_dominates(builder, x):
    one = Const(1.0, F64)
    early = builder.operation("add", x, one)
    builder.choose(
        builder.param("c", BOOL).value,
        lambda: [builder.operation("sin", builder.operation("add", one, x))],
        lambda: [builder.operation("sin", early)],
    )
    function = passes.share_common_values(returning(builder, builder.operation("sin", early)))
    verify(function)
    assert ops(function).count("add") == 1
    assert ops(function).count("sin") == 3


def test_what_may_differ_is_not_shared(builder, x):
    read_only = builder.param("a", F64, rank=1).value
    written = builder.param("b", F64, rank=1, written=True).value
    tables = [builder.table(F64, [value]) for value in (1.0, 2.0)]
    results = [
        builder.load(F64, array, integer(0)) for array in (read_only, read_only, written, written, *tables)
    ]
    results += [builder.operation("mul", x, Const(zero, F64)) for zero in (0.0, -0.0)]
    results += [builder.emit("exp", F64, x, flags=flags) for flags in ([], [STRICT])]
    shared = returned(passes.share_common_values(returning(builder, *results)))
    assert shared == (results[0], results[0], *results[2:])


@pytest.mark.parametrize(
    ("formula", "folded"),
    [
        ("(- (- x))", []),
        ("(+ x (- y))", ["sub"]),
        ("(+ (- x) y)", ["sub"]),
        ("(- x (- y))", ["add"]),
        ("(- x 2)", ["add"]),
        ("(* (- x) (- y))", ["mul"]),
        ("(/ 3 (- y))", ["div"]),
        ("(- (* 3 x))", ["mul"]),
        ("(- (* x y))", ["mul", "neg"]),
        ("(* 1 x)", []),
        ("(/ x 4)", ["mul"]),
        ("(/ x 3)", ["div"]),
        ("(/ x 0x1p127)", ["div"]),
    ],
)
def test_folds_are_llvms_and_keep_every_bit(builder, x, formula, folded):
    bindings = {"x": x, "y": builder.param("y", F64).value}
    written = returning(builder, lower(builder, template(formula), bindings, F64))
    canonical = canonicalize(written)
    assert ops(canonical) == [*folded, "ret"]
    xs, ys = (grid.ravel() for grid in np.meshgrid(*[[0.0, -0.0, 0.1, -7.0, 5e-324, math.inf]] * 2))
    assert_same_bits(run(canonical, x=xs, y=ys), run(written, x=xs, y=ys))


@pytest.mark.parametrize(
    ("formula", "merge"), [("(if (< x 0) x 1)", "select"), ("(if (< x 0) (sin x) 1)", "phi")]
)
def test_an_if_branches_only_to_spare_work(builder, x, formula, merge):
    function = returning(builder, lower(builder, template(formula), {"x": x}, F64))
    assert ops(function)[-2] == merge


def test_every_primitive_has_a_formula(builder, x):
    assert set(PRIMITIVES) == set(PRIMITIVE_OPS)
    function = returning(builder, builder.operation("pow2", builder.operation("logb", x)))
    spelled = spelled_out(function)
    assert not any(isinstance(instr, Primitive) for instr in spelled.instructions())
    assert run(spelled, x=[1.0, 7.9, np.nextafter(2.0**60, 0)]).tolist() == [1, 4, 2.0**59]


def test_a_flat_array_with_axes_has_their_product_as_its_length(builder):
    array = builder.param("a", F64, rank=1)
    function = with_axes(returning(builder, builder.cast(array.shape[0], F64)), {"a": 3})
    assert run(function, a=np.zeros((1, 2, 3, 5))).tolist() == [30]


def test_a_stored_function_comes_back_equal():
    function = with_fixed_slots(body(LOOPS_AND_MEMORY))
    restored = read_function(json.loads(json.dumps(write_function(function))))
    assert restored.blocks == function.blocks
    assert restored.params == function.params
    assert restored.names == function.names
