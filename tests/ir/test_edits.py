import numpy as np
import pytest
from sample_functions import body, ops, run
from support import assert_same_bits

from poseidon_lab.ir.edits import Replacement, edit, typed, typed_operations
from poseidon_lab.ir.expr import Expr, num, template, var
from poseidon_lab.ir.raising import Raiser
from poseidon_lab.ir.subgraphs import regions
from poseidon_lab.ir.types import F32, F64

X = np.array([-3.0, 0.1, 0.7, 1e8 + 0.3])


@pytest.fixture(scope="module")
def region():
    (subgraph,) = regions(body("def f(x):\n square = x * x\n return square + 0.1"))
    return subgraph


def in_binary64(formula):
    return typed(template(formula), F64, {"x": F64}, F64)


def test_retyped_operations_read_each_other_without_conversions(region):
    edited = edit(region.function, [], dict.fromkeys(region.members, F32))
    assert ops(edited) == ["cast", "mul", "add", "cast", "ret"]
    narrow = X.astype(np.float32)
    assert_same_bits(run(edited, x=X), narrow * narrow + np.float32(0.1))


def test_a_replaced_output_ignores_the_formats(region):
    replacement = Replacement(region, region.outputs[0], in_binary64("(/ x 3)"))
    edited = edit(region.function, [replacement], dict.fromkeys(region.members, F32))
    assert ops(edited) == ["div", "ret"]


def test_the_code_as_written_runs_where_a_guard_fails(region):
    guard = in_binary64("(and (> x 0) (< x 1))")
    replacement = Replacement(region, region.outputs[0], in_binary64("(/ x 3)"), guard)
    guarded = edit(region.function, [replacement], {})
    assert_same_bits(run(guarded, x=X), np.where((X > 0) & (X < 1), X / 3, X * X + 0.1))
    assert ops(edit(region.function, [replacement], {}, "off")) == ["div", "ret"]
    assert ops(edit(region.function, [replacement], {}, "expect")).count("expect") == 2


def test_a_subgraph_has_real_and_typed_expressions(region):
    square, total = (instr.value for instr in region.in_program_order)
    assert region.expressions[total] is var("x") * var("x") + 0.1

    narrow_x = Expr("cast", (var("x", F64),), type_=F32)
    exprs = typed_operations(region, {square: F32}, cuts=[square])
    assert exprs[square] is Expr("mul", (narrow_x, narrow_x), type_=F32)
    widened = Expr("cast", (var("square", F32),), type_=F64)
    assert exprs[total] is Expr("add", (widened, num(0.1, F64)), type_=F64)


def raised(source):
    function = body(source)
    return function, Raiser(function, {param.value: var(param.name) for param in function.params})


def test_branches_are_raised_to_ifs_and_path_conditions():
    function, raiser = raised("import math\ndef f(x):\n if x < 0:\n  return math.exp(x)\n return math.sin(x)")
    assert raiser.get(function.blocks[-1].terminator.args[0]) is template("(if (< x 0) (exp x) (sin x))")
    sine = next(instr for instr in function.instructions() if instr.op == "sin")
    assert raiser.path_condition(function.home[sine.value]) is template("(not (< x 0))")


def test_what_a_loop_carries_has_no_expression():
    function, raiser = raised("def f(x):\n y = x + 1\n while x < 9:\n  x = x * x\n return x, y")
    assert [raiser.get(result) for result in function.blocks[-1].terminator.args] == [
        None,
        template("(+ x 1)"),
    ]
