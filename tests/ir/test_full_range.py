"""The full-range routines, against exact values and against the C library's special cases."""

import itertools
import json

import numpy as np
import pytest

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import call, var
from poseidon_lab.ir.full_range import generate
from poseidon_lab.ir.full_range.steps import COEFFICIENTS
from poseidon_lab.ir.full_range.table import as_one_expression, has_routine
from poseidon_lab.ir.instructions import FULL_RANGE
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64, convert, to_ordinals
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate
from poseidon_lab.targets.cpu import program
from poseidon_lab.targets.points import Points

LIBRARY = [name for name, row in OPERATORS.items() if row.is_libm_call]
EVERY_ROUTINE = list(itertools.product(LIBRARY, (F64, F32)))


def landmarks(type_):
    fmt = type_.format
    sizes = [0, fmt.smallest, fmt.smallest_normal, 0.5, 1, 1.5, 2, 3, 7.5, 1e22, fmt.largest, np.inf, np.nan]
    sizes += [1 - fmt.unit_roundoff, fmt.emax, fmt.emax + 1, np.log(fmt.largest), -np.log(fmt.smallest)]
    return convert([sign * size for size in sizes for sign in (1, -1)], type_)


def operands(op, type_, count):
    """Return moderate operands, operands near 1, operands of every size, and all combinations of the landmarks."""
    rng = np.random.default_rng(0)
    names = "xy"[: OPERATORS[op].arity]
    columns = {}
    for name, corners in zip(names, np.meshgrid(*[landmarks(type_)] * len(names))):
        sizes = [
            rng.uniform(0, 1, count),
            2 ** rng.uniform(-4, 10, count),
            1 + rng.normal(size=count) * 2 ** rng.uniform(-24, -2, count),
            2 ** rng.uniform(type_.format.emin - 20, type_.format.emax, count),
        ]
        drawn = np.concatenate(sizes) * rng.choice([1, 1, -1], 4 * count)
        if name == "y":
            rng.shuffle(drawn)
        columns[name] = np.concatenate([convert(drawn, type_), corners.ravel()])
    return columns


def ulps(got, expected):
    return np.abs(to_ordinals(got).astype(object) - to_ordinals(expected).astype(object))


def assert_same_bits(got, expected):
    np.testing.assert_array_equal(got, expected)
    assert (np.signbit(got) == np.signbit(expected))[~np.isnan(got)].all()


def check_routine(op, type_, count):
    columns = operands(op, type_, count)
    written = call(op, *map(var, columns))
    got = evaluate(as_one_expression(op, type_), columns, type_)
    by_libm = evaluate(written, columns, type_)
    is_special = ~np.isfinite(by_libm) | (by_libm == 0) | ~np.isfinite(list(columns.values())).all(axis=0)
    assert_same_bits(got[is_special], by_libm[is_special])
    # Only the points at which the two differ need an exact value.
    differs = ~is_special & (got != by_libm)
    exact = exact_values(written, {name: column[differs] for name, column in columns.items()}, type_)
    errors = ulps(got[differs], convert(exact, type_))
    assert errors.max(initial=0) <= (0 if OPERATORS[op].is_exact else 1)
    assert errors.sum() <= 0.2 * np.count_nonzero(~is_special)


def test_every_function_of_the_library_has_a_routine():
    assert [name for name in OPERATORS if has_routine(name)] == LIBRARY


@pytest.mark.parametrize(("op", "type_"), EVERY_ROUTINE)
def test_a_routine_is_within_an_ulp_and_has_the_librarys_special_values(op, type_):
    check_routine(op, type_, count=400)


@pytest.mark.slow
@pytest.mark.parametrize(("op", "type_"), EVERY_ROUTINE)
def test_a_routine_is_within_an_ulp_on_many_operands(op, type_):
    check_routine(op, type_, count=5000)


def compiled_results(op, type_, columns, **options):
    builder = Builder()
    arguments = [builder.param(name, type_).value for name in columns]
    builder.ret(builder.emit(op, type_, *arguments, flags=[FULL_RANGE]))
    compiled = program.CpuProgram(builder.finish(op, [type_]), **options)
    assert compiled.is_simd == options.get("optimize", True)
    results = np.empty_like(columns["x"])
    compiled.launch(Points(len(results), columns), [results])
    return results


@pytest.mark.parametrize(
    ("op", "type_"),
    [
        pytest.param(op, type_, marks=[] if (op, type_) in (("pow", F64), ("sin", F32)) else pytest.mark.slow)
        for op, type_ in EVERY_ROUTINE
    ],
)
def test_scalar_code_and_vector_code_have_the_bits_of_the_routine(op, type_):
    columns = operands(op, type_, count=200)
    expected = evaluate(as_one_expression(op, type_), columns, type_)
    assert_same_bits(compiled_results(op, type_, columns), expected)
    assert_same_bits(compiled_results(op, type_, columns, optimize=False), expected)


@pytest.mark.parametrize("bits", [128, 512])
@pytest.mark.parametrize("type_", [F64, F32])
def test_the_bits_do_not_depend_on_the_width_of_the_vectors(monkeypatch, bits, type_):
    monkeypatch.setattr(program, "vector_bits", lambda: bits)
    columns = operands("log", type_, count=50)
    expected = evaluate(as_one_expression("log", type_), columns, type_)
    assert_same_bits(compiled_results("log", type_, columns), expected)


def test_a_kernel_with_many_calls_shares_one_copy_of_each_routine():
    builder = Builder()
    x = builder.param("x", F64).value
    start = np.linspace(-800, 800, 101)
    expected = start
    for op in ["exp", "atan"] * 10:
        x = builder.emit(op, F64, x, flags=[FULL_RANGE])
        expected = evaluate(as_one_expression(op, F64), {"x": expected}, F64)
    builder.ret(x)
    compiled = program.CpuProgram(builder.finish("chain", [F64]))
    results = np.empty_like(start)
    compiled.launch(Points(len(start), {"x": start}), [results])
    assert_same_bits(results, expected)
    assert "fma" not in str(compiled.native().module.module)


def test_the_stored_coefficients_are_those_that_the_program_generates():
    stored = json.loads(COEFFICIENTS.read_text())
    assert stored["constants"] == generate.constants()
    assert generate.fitted("sin", F64).items() <= stored["binary64"].items()
    assert generate.fitted("erfc", F32).items() <= stored["binary32"].items()
