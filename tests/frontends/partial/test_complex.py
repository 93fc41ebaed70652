"""Complex numbers in kernels that are made from calls, against NumPy and cmath."""

import cmath
import itertools

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.frontends.partial import specialize
from poseidon_lab.frontends.partial.library.table import COMPLEX_ELEMENTS, DEFINITIONS
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.study.calls import baseline_drop_in

UFUNCS = [getattr(np, name.removeprefix("numpy.")) for name in COMPLEX_ELEMENTS if "scipy" not in name]
POWERS = (np.power, np.float_power)
FORMATS = [np.complex128, pytest.param(np.complex64, marks=pytest.mark.slow)]


def compiled(function, *args):
    """Return the results of the function's baseline, which must not hand the call to the original."""
    drop_in = baseline_drop_in(function, *args)
    results = drop_in(*args)
    assert drop_in.fallbacks == 0
    return results


def operations(function, *args):
    kernel = specialize(Pattern.of(function, args, {})).function
    return sorted(instr.op for instr in kernel.instructions() if instr.op != "ret")


def numbers(dtype, seed=0):
    """Return numbers of all sizes, with both sides of each axis, and the edge of the range of exp."""
    rng = np.random.default_rng(seed)
    limits = np.finfo(dtype)
    sizes = [0.0, 0.5, 1.0, 2.0, float(np.log(limits.max)) + 0.2, float(limits.smallest_subnormal) * 5]
    pairs = list(itertools.product(sizes + [-size for size in sizes], repeat=2))
    wide = 2.0 ** rng.uniform(limits.minexp, limits.maxexp - 1, 300) * rng.choice([-1, 1], 300)
    near_one = 1 + rng.normal(size=200) * 2.0 ** rng.uniform(-limits.nmant, 0, 200)
    parts = np.concatenate([wide, near_one, -near_one, rng.normal(0, 3, 600)])
    pairs += zip(rng.permutation(parts), rng.permutation(parts))
    return rng.permutation(np.array([complex(*pair) for pair in pairs], dtype))


def assert_normwise_close(got, expected, ulps):
    assert got.dtype == expected.dtype
    if got.dtype == bool:
        assert np.array_equal(got, expected)
        return
    limits = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(expected)
        error = np.abs(got - expected) / np.maximum(np.abs(expected), limits.smallest_normal)
    assert np.isfinite(got)[is_finite].all()
    assert error[is_finite].max() <= ulps * limits.eps


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_each_ufunc_agrees_with_numpy(ufunc, dtype):
    operands = [numbers(dtype, seed) for seed in range(ufunc.nin)]
    ulps = 6
    if ufunc in (*POWERS, np.exp2):
        # These magnify the rounding of a product in their exponent, in NumPy too.
        is_moderate = np.all([(np.abs(each) < 5) & (np.abs(each) > 0.01) for each in operands], axis=0)
        operands = [each[is_moderate] for each in operands]
        ulps = 30
    if ufunc is np.log1p:
        # NumPy's error near 0 is an absolute one.
        operands = [operands[0][np.abs(operands[0]) > 0.5]]
    with np.errstate(all="ignore"):
        expected = ufunc(*operands)
    assert_normwise_close(compiled(lambda *args: ufunc(*args), *operands), expected, ulps)


@pytest.mark.slow
def test_powers_with_fixed_and_with_real_exponents():
    def powers(z, x):
        return z**0, z**1, z**2, z**3, z**6, z**-1, z**-4, z**0.5, z**1.5, z**x, z**1j, 2**z, x**z

    rng = np.random.default_rng(0)
    z = rng.normal(size=60) + 1j * rng.normal(size=60)
    x = np.tile([-3, -0.5, 1, 2, 2.5, 7], 10)
    for got, expected in zip(compiled(powers, z, x), powers(z, x), strict=True):
        assert_normwise_close(got, expected, ulps=30)


def test_a_real_operand_gives_the_side_of_a_branch_cut_that_numpy_gives():
    def roots(z, x):
        mixed = (x + z, z - x, x - z, x * z, z / x, x / z, -z, 1 - z * z, 1j * z * 1j, z / 2j * 1j)
        return [np.sqrt(each) for each in mixed]

    pairs = list(itertools.product([4 + 0j, -4 + 0j, complex(4, -0.0), complex(-4, -0.0)], [-9.0, 1.0, 9.0]))
    z, x = map(np.array, zip(*pairs))
    for got, expected in zip(compiled(roots, z, x), roots(z, x), strict=True):
        assert_normwise_close(got, expected, ulps=4)


def test_numbers_with_equal_real_parts_are_ordered_by_their_imaginary_parts():
    def ordered(a, b):
        return a < b, a <= b, a > b, a >= b, a == b

    a = np.array([1 + 1j, 1 + 2j, 1 + 3j, 9j])
    b = np.full(4, 1 + 2j)
    assert np.array_equal(compiled(ordered, a, b), ordered(a, b))


def test_no_operation_is_spent_on_a_part_that_is_zero():
    z = np.array([1 + 2j])
    x = np.array([3.0])
    assert operations(lambda z, x: z * x + x, z, x) == ["add", "mul", "mul"]
    assert operations(lambda z, x: z / x, z, x) == ["div", "div"]
    assert operations(lambda x: np.exp(1j * x), x) == ["cos", "sin"]
    assert operations(lambda z: z**2, z) == ["mul", "mul", "mul", "mul", "sub"]
    assert "branch" not in operations(lambda z: z / (1 + 2j), z)


def test_complex64_stays_in_binary32():
    assert "cast" not in operations(lambda z: np.log(2 / z) * np.sqrt(z + 1) ** 3, np.ones(2, np.complex64))


@pytest.mark.slow
def test_each_function_of_cmath_agrees_with_it():
    names = [name.removeprefix("cmath.") for name in DEFINITIONS if name.startswith("cmath.")]
    unary = [getattr(cmath, name) for name in names if name not in ("rect", "isclose", "polar")]

    def everything(z):
        others = [
            cmath.log(z, 3),
            cmath.rect(*cmath.polar(z)),
            cmath.sqrt(z.real),
            cmath.isclose(z, z + 1e-9),
        ]
        return [function(z) for function in unary] + others

    drop_in = baseline_drop_in(everything, 1 + 1j)
    for z in (0.3 - 0.4j, -2 + 0j, complex(-2, -0.0), 3j, 5 + 7j):
        assert drop_in(z) == pytest.approx(everything(z), rel=2e-15)
        assert list(map(type, drop_in(z))) == list(map(type, everything(z)))
    assert drop_in.fallbacks == 0


def test_a_call_at_which_cmath_raises_goes_to_the_original():
    drop_in = baseline_drop_in(lambda z: cmath.log(z), 1j)
    with pytest.warns(UserWarning, match="original"), pytest.raises(ValueError, match="domain"):
        drop_in(0j)


def test_emath_is_compiled_where_its_result_has_a_known_type():
    def root(x):
        return np.emath.sqrt(x)

    assert compiled(root, np.array([-4 + 0j, 9])).tolist() == [2j, 3]
    drop_in = baseline_drop_in(root, np.array([4.0, 9.0]))
    assert drop_in(np.array([16.0])).tolist() == [4.0]
    with pytest.warns(UserWarning, match="add 0j"):
        assert drop_in(np.array([-16.0])).tolist() == [4j]


def transform(x):
    n = np.arange(len(x))
    return np.exp(-2j * np.pi * np.outer(n, n) / len(x)) @ x


def escape_time(c, limit=30):
    z = 0
    for step in range(limit):
        if abs(z) > 2:
            return step, z
        z = z * z + c
    return limit, z


def test_arrays_and_loops_of_complex_numbers():
    drop_in = baseline_drop_in(transform, np.ones(20, complex))
    x = np.random.default_rng(0).normal(size=(33, 2)) @ [1, 1j]
    assert drop_in(x) == pytest.approx(np.fft.fft(x), abs=1e-12)
    assert compiled(escape_time, 0.4 + 0.3j) == escape_time(0.4 + 0.3j)


@pytest.mark.slow
def test_a_study_scores_a_complex_result_normwise(tmp_path):
    # The real part of the square cancels, and the whole number is still right to its last digits.
    x = np.linspace(1, 2, 200)
    study = lab.explore(lambda z: z * z, lab.call(x + 1j * (x + 1e-9)), progress=False)
    study.save(tmp_path / "square.study")
    for each in (study, lab.read_study(tmp_path / "square.study")):
        summary = each.baseline.compare().summary()
        assert each.baseline.error < 2e-16
        assert summary["mean"]["relative_by_part"] > 1e-9
        assert summary.worst_output["ulps"] == "result.real"
