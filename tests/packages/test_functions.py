"""A package's Python function against the drop-in, bit for bit, and against `jit()` where there is no original."""

import collections
import copy
import dataclasses
import enum
import functools
import inspect
import itertools
import shutil
import types
import warnings

import numpy as np
import pandas as pd
import pytest
from built_packages import explored, packaged
from support import loaded

import poseidon_lab as lab

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

X = np.linspace(0.5, 3, 23)
GRID = np.outer(X[:5], X[:6])
GAIN = 1.25
Pair = collections.namedtuple("Pair", "low high")


def described(value):
    """Return plain data that is equal only for values of the same types, structure and bits."""
    if isinstance(value, pd.Series):
        return "Series", value.name, list(value.index), described(value.to_numpy())
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple | list):
        return type(value), [described(entry) for entry in value]
    if isinstance(value, dict):
        return type(value), [(key, described(entry)) for key, entry in value.items()]
    if dataclasses.is_dataclass(value):
        return type(value), [described(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, Rod | types.SimpleNamespace):
        return type(value), described(vars(value))
    return type(value), repr(value)


class Both:
    """The package and the drop-in of a function's baseline."""

    def __init__(self, folder, function, *args, **kwargs):
        choice = explored(function, lab.call(*copy.deepcopy(args), **kwargs)).baseline
        self.module = packaged(choice, folder)
        self.function = getattr(self.module, self.module.__name__)
        self.drop_in = choice.drop_in()
        self.page = (folder / "README.md").read_text()

    def agree(self, *args, **kwargs):
        return self.agree_on(lambda: copy.deepcopy(args), **kwargs)

    def agree_on(self, make_args, **kwargs):
        """`make_args` keeps the layouts, which a copy would not."""
        outcomes = []
        for function in (self.function, self.drop_in):
            args = make_args()
            outcomes.append(described((function(*args, **kwargs), args)))
        assert not self.drop_in.fallbacks
        assert outcomes[0] == outcomes[1]

    def refuse(self, words, *args, **kwargs):
        before = described(args)
        with pytest.raises(self.module.UnsupportedCall, match=words):
            self.function(*args, **kwargs)
        assert described(args) == before
        try:
            with warnings.catch_warnings(action="ignore"):
                self.drop_in(*args, **kwargs)
        except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError):
            assert self.drop_in.fallbacks
        assert self.drop_in.fallbacks == 1
        self.drop_in.fallbacks = 0


def arrivals(t, rate, *, percent=False):
    """Return the share that has arrived."""
    if np.any(t < 0):
        raise ValueError("t must not be negative")
    share = GAIN - np.exp(-rate * t)
    return {"share": 100 * share if percent else share, "half": rate / 2}


def test_an_elementwise_function_with_a_fixed_argument(tmp_path):
    both = Both(tmp_path, arrivals, X, 0.5)
    assert inspect.signature(both.function) == inspect.signature(arrivals)
    assert both.function.__doc__ == arrivals.__doc__
    both.agree(X, rate=2.0, percent=False)
    both.agree(X[:0], np.float64(3))
    both.agree_on(lambda: (X[::-2], 1.0))
    both.agree(pd.Series(X, X + 1, name="t"), 1.0)
    both.refuse("percent is True, and the code was made for False", X, 1.0, percent=True)
    both.refuse("t is a 1-d array of float32, not a 1-d array of float64", X.astype(np.float32), 1.0)
    both.refuse("t is a 2-d array", GRID, 1.0)
    both.refuse("rate is of type int, not float", X, 1)
    both.refuse("the kernel stopped", -X, 1.0)
    share, _ = both.function.ufunc(GRID, 2.0)
    assert share.tobytes() == both.function(GRID.ravel(), 2.0)["share"].tobytes()
    assert "GAIN: 1.25" in both.page


def odds(p, inverse=False):
    if np.any(p >= 1):
        raise ValueError("p must be below 1")
    return (1 - p) / p if inverse else p / (1 - p)


@pytest.mark.slow
def test_an_empty_array_is_served_where_the_checks_refuse_ones(tmp_path):
    both = Both(tmp_path, odds, X / 4)
    assert described(both.function(X[:0])) == described(odds(X[:0]))


def relax(u, source, picks, min=2):
    for _ in range(min):
        u[1:-1] += 0.25 * (u[2:] - source[1:-1])
    chosen = u[:, 0][picks]
    return u, chosen[chosen > 1], np.diff(u, axis=0), u.sum()


@pytest.mark.slow
def test_arrays_in_place_in_any_layout_and_results_whose_size_depends_on_data(tmp_path):
    picks = np.array([0, 4, 2], np.int32)
    both = Both(tmp_path, relax, GRID, GRID / 3, picks, 2)
    both.agree(np.outer(X, X), np.outer(X, X) / 5, picks * 5)
    both.agree_on(lambda: (np.outer(X, X)[::2, ::-3].T, np.ones((8, 12)), picks[::-1]), min=1)
    u = GRID.copy()
    assert both.function(u, GRID, picks)[0] is u
    both.refuse("u is written, and overlaps source", u, u[::-1], picks)
    both.refuse("u is read-only", np.broadcast_to(GRID, GRID.shape), GRID, picks)
    # The index fails after the loop has written u.
    both.refuse("the kernel stopped", u, GRID, picks + 9)
    both.refuse("the kernel stopped", np.asfortranarray(u), GRID, picks + 9)


class Rod:
    def __init__(self, cells):
        self.u = np.sin(np.linspace(0, 3, cells)) + 1
        self.time = 0.0
        self.label = "unused"

    def step(self, dt):
        u = self.u
        u[1:-1] += dt * (u[2:] - 2 * u[1:-1] + u[:-2])
        self.time += dt
        self.peak = u.max()
        return self


@pytest.mark.slow
def test_a_method_takes_its_object_first(tmp_path, monkeypatch):
    choice = explored(Rod(20).step, lab.call(0.1)).baseline
    module = packaged(choice, tmp_path)
    rods = []
    for step in (module.step, choice.drop_in()):
        monkeypatch.setattr(Rod, "step", step)
        rods.append(Rod(50))
        assert rods[-1].step(0.2) is rods[-1]
    assert described(rods[0]) == described(rods[1])
    # The first call has added an attribute, which sends the drop-in's second call to the original.
    module.step(rods[0], 0.2)
    assert (rods[0].time, rods[0].peak) == (0.4, rods[0].u.max())
    with pytest.raises(module.UnsupportedCall, match="not of type Rod"):
        module.step(types.SimpleNamespace(u=X.copy(), time=0.0), 0.1)


@pytest.mark.slow
def test_an_entry_that_a_call_adds_may_be_there_unless_the_function_looks_for_it(tmp_path):
    def tally(x, last, totals):
        last["square"] = x * x
        totals["sum"] = totals.get("sum", 0.0) + x

    module = packaged(explored(tally, lab.call(2.0, {}, {})).baseline, tmp_path)
    last = {"square": 4.0}
    module.tally(3.0, last, {})
    assert last == {"square": 9.0}
    with pytest.raises(module.UnsupportedCall, match=r"totals has the keys \['sum'\]"):
        module.tally(3.0, {}, {"sum": 2.0})


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


@dataclasses.dataclass
class State:
    position: tuple
    speed: float


@dataclasses.dataclass(frozen=True, slots=True)
class Report:
    energy: float
    note: str


def advance(state, bounds, table, *factors, mode=Mode.FAST, shape=np.sin, **extras):
    x, y = state.position
    state.speed = shape(state.speed) * factors[0] + extras["push"]
    table["sum"] = table["a"] + bounds.high
    del table["b"]
    moved = State((x + y, y), state.speed if mode is Mode.FAST else 0.0)
    return moved, Report(x * y, 'a "note"\n'), [Pair(bounds.low * 2, None), np.arange(2.0)]


@pytest.mark.slow
def test_structures_updates_and_values_that_are_imported(tmp_path, monkeypatch):
    def args(scale=1.0):
        return State((1.5 * scale, 2.0), 0.5), Pair(1.0, 3.0 * scale), {"a": scale, "b": 2.0}, 4.0

    both = Both(tmp_path, advance, *args(), push=0.5, shape=np.cos)
    both.agree(*args(7.0), push=1.5, shape=np.cos, mode=Mode.FAST)
    both.refuse("mode is <Mode.SLOW", *args(), push=1.5, shape=np.cos, mode=Mode.SLOW)
    both.refuse("shape is <ufunc 'tan'>", *args(), push=1.5, shape=np.tan)
    both.refuse("shape is <the original's default>", *args(), push=1.5)
    both.refuse("factors has 2 items, not 1", *args(), 1.0, push=1.5, shape=np.cos)
    both.refuse("further keywords", *args(), push=1.5, pull=1.0, shape=np.cos)
    both.refuse("table has the keys", *args()[:2], {"b": 2.0, "a": 1.0}, 4.0, push=1.5, shape=np.cos)
    both.refuse(
        r"state.position\[0\] is of type int", State((1, 2.0), 0.5), *args()[1:], push=1.5, shape=np.cos
    )


def test_a_value_without_a_name_is_refused_with_the_reason(tmp_path):
    def applied(x, function):
        return function(x)

    choice = explored(applied, lab.call(X, lambda x: 2 * x)).baseline
    with pytest.raises(lab.LabError, match="function is .*<lambda>, which a package can neither"):
        choice.package(tmp_path / "package")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_result_is_an_np_float64_where_the_original_s_is(tmp_path):
    def parts(a, b):
        return [a * 2, b * 2, a * b]

    both = Both(tmp_path, parts, np.float64(1.5), 2.5)
    for first, second in itertools.product((float, np.float64), repeat=2):
        both.agree(first(3), second(4))


def spectrum(z, weights, np, twist):
    for i in range(len(weights)):
        z[i] *= twist * weights[i] / np
    return z[::2] * 2, z.sum(), [2 * weight for weight in weights], weights[0] / weights[1]


@pytest.mark.slow
def test_lists_and_complex_numbers(tmp_path):
    both = Both(tmp_path, spectrum, X + 1j, X.tolist(), 3, 1 + 2j)
    both.agree(np.tile(X, 2) - 2j, np.tile(X, 2).tolist(), 5, 3j)
    both.agree_on(lambda: ((np.tile(X, 2) + 1j)[::2], X.tolist(), 2, 1j))
    both.refuse("weights is of type list, and must be", X + 1j, [1, *X.tolist()[1:]], 3, 1j)
    both.refuse("not finite", X + 1j, [1.0] + [0.0] * 22, 3, 1j)


@pytest.mark.slow
def test_a_partial_keeps_its_stored_arguments_and_float32_tells_floats_apart(tmp_path):
    def weighted(weights, x, scale):
        return np.cumsum(weights * x) * scale

    single = X.astype(np.float32)
    both = Both(tmp_path, functools.partial(weighted, single / 7), single, 0.3)
    both.agree(single[::-1], 1.7)
    both.refuse("scale is of type np.float64, not float", single, np.float64(2))


def axpy(a, x, y):
    for i in range(len(x)):
        y[i] += a * x[i]
    return y[0], y[-1]


@pytest.mark.slow
def test_named_inputs_are_called_as_the_original_is_and_once_saved_as_the_jit_is(tmp_path):
    vector = lab.uniform(1, 2, shape=5)
    study = explored(axpy, {"a": (1, 2), "x": vector, "y": lab.inout(vector)})
    module = packaged(study.baseline, tmp_path / "live")
    for y in (X / 3, (X / 3).tolist()):
        theirs = copy.copy(y)
        assert module.axpy(2, tuple(X), y) == axpy(2, X, theirs)
        np.testing.assert_array_equal(y, theirs)
    with pytest.raises(module.UnsupportedCall, match="a is a 1-d array"):
        module.axpy(X, X, X.copy())

    study.save(tmp_path / "a.study")
    saved = lab.read_study(tmp_path / "a.study").baseline
    module = packaged(saved, tmp_path / "saved")
    for args in [(2, X, X / 3), (X[:5], GRID, X[:6]), (X[:2, None], GRID[:1] / 3, GRID)]:
        assert described(module.axpy(*args)) == described(saved.jit()(*args))
    with pytest.raises(module.UnsupportedCall, match="y is written, and overlaps x"):
        module.axpy(2, X, X[::-1])


@pytest.mark.slow
def test_a_c_function_with_an_output_array(tmp_path):
    source = (
        "void twice(const double *x, double *y, long n) { for (long i = 0; i < n; i++) y[i] = 2 * x[i]; }"
    )
    inputs = {"x": lab.uniform(1, 2, shape=5), "y": lab.output(5), "n": 5}
    choice = explored(loaded(tmp_path, source), inputs).baseline
    module = packaged(choice, tmp_path / "package")
    assert described(module.twice(GRID, 4)) == described(choice.jit()(GRID, 4))
    out = np.empty(len(X))
    assert module.twice(X, len(X), out=out) is out
    assert module.twice(out, len(X), out=out).tolist() == (4 * X).tolist()
    with pytest.raises(module.UnsupportedCall, match="the kernel stopped"):
        module.twice(X, 9)
