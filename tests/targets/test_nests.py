"""The CPU's rearranged loops give the bits of the loops as written, and NumPy's results."""

import copy
import ctypes
from fractions import Fraction

import numpy as np
import pytest

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import calls
from poseidon_lab.ir.instructions import Alloca
from poseidon_lab.ir.routines import DONE
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.ir.verify import verify
from poseidon_lab.study.calls import baseline_drop_in
from poseidon_lab.targets.cpu import program
from poseidon_lab.targets.cpu.nests import product_kernel
from poseidon_lab.targets.cpu.nests.scheduling import scheduled


def arrays(*shapes, dtype=np.float64):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


class Compiled:
    """A function's baseline, with its loops as written and as scheduled."""

    def __init__(self, monkeypatch, function, *example):
        self._function = function
        self._arranged = self._drop_in(monkeypatch, example, self._record)
        self._as_written = self._drop_in(monkeypatch, example, lambda written, for_threads: written)

    def _drop_in(self, monkeypatch, example, schedule):
        monkeypatch.setattr(program, "scheduled", schedule)
        drop_in = baseline_drop_in(self._function, *copy.deepcopy(example))
        drop_in(*copy.deepcopy(example))
        return drop_in

    def _record(self, written, for_threads):
        self.written = written
        self.scheduled = scheduled(written)
        verify(self.scheduled)
        return self.scheduled

    def check(self, *args):
        expected, arranged, as_written = (
            run(*copy.deepcopy(args)) for run in (self._function, self._arranged, self._as_written)
        )
        assert arranged.tobytes() == as_written.tobytes()
        tolerance = 1000 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(arranged, expected, rtol=tolerance, atol=tolerance)
        assert self._arranged.fallbacks == 0


PRODUCTS = {
    "plain": (lambda a, b: a @ b, lambda m, n, k: [(m, k), (k, n)]),
    "transposed": (lambda a, b: a.T @ b.T, lambda m, n, k: [(k, m), (n, k)]),
    "strided": (lambda a, b: a[::-1, ::2] @ b[:, 1::2], lambda m, n, k: [(m, 2 * k), (k, 2 * n)]),
    "symmetric": (lambda a: (a - 1).T @ (a - 1) + a.T @ a, lambda m, n, k: [(k, n)]),
    "batched": (lambda a, b: np.abs(a) @ b + 1, lambda m, n, k: [(2, m, k), (k, n)]),
    "vector": (lambda a, x: a[:, 1:] @ x[::-1], lambda m, n, k: [(m, k + 1), (k,)]),
    "two sums": (lambda a, b: np.einsum("ikl,jkl->ij", a, b), lambda m, n, k: [(m, 2, k), (n, 2, k)]),
}


@pytest.mark.parametrize(
    "name",
    [
        each if each in ("plain", "vector") else pytest.param(each, marks=pytest.mark.slow)
        for each in PRODUCTS
    ],
)
def test_a_product_runs_in_tiles(monkeypatch, name):
    function, shapes = PRODUCTS[name]
    compiled = Compiled(monkeypatch, function, *arrays(*shapes(5, 6, 7)))
    assert calls(compiled.scheduled)
    for shape in [(2, 3, 2), (32, 16, 9), (13, 139, 260)]:
        compiled.check(*arrays(*shapes(*shape)))


def nearest(exact, dtype):
    """Round a fraction once, by taking the best of the neighbours of a double rounding."""
    rough = dtype.type(float(exact))
    neighbours = [rough, np.nextafter(rough, dtype.type(np.inf)), np.nextafter(rough, dtype.type(-np.inf))]
    return min(neighbours, key=lambda number: abs(Fraction(float(number)) - exact))


@pytest.mark.slow
@pytest.mark.parametrize(("type_", "bits"), [(F64, 128), (F64, 512), (F32, 256), (F32, 512)])
def test_the_kernel_makes_one_chain_of_fmas_at_every_width(type_, bits):
    m, n, k = 9, 35, 4
    a, b, c = arrays((m, k), (k, n), (m, n), dtype=type_.dtype)
    expected = c.copy()
    for i, j, term in np.ndindex(m, n, k):
        x, y, total = (Fraction(float(each)) for each in (a[i, term], b[term, j], expected[i, j]))
        expected[i, j] = nearest(x * y + total, type_.dtype)
    layouts = [word for each in (a, b, c) for word in (each.ctypes.data, 0, each.shape[1], 1)]
    words = (ctypes.c_int64 * 16)(m, n, k, *layouts, 1)
    assert product_kernel._compiled(type_, bits).function("run", 1)(ctypes.addressof(words)) == DONE
    np.testing.assert_array_equal(c, expected)


def outermost_loops(function):
    loops = cfg.loops(function)
    return [header for header in loops if sum(header in body for body in loops.values()) == 1]


def test_the_steps_of_a_softmax_share_one_pass_over_the_rows(monkeypatch):
    def softmax(x):
        powers = np.exp(x - x.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    compiled = Compiled(monkeypatch, softmax, *arrays((5, 6)))
    compiled.check(*arrays((11, 37)))
    assert len(outermost_loops(compiled.scheduled)) == 1
    (x, _) = compiled.scheduled.params
    lengths = {each.args for each in compiled.scheduled.instructions() if isinstance(each, Alloca)}
    assert lengths == {(), (x.shape[1],)}


def reads_the_next_row(x):
    y = np.exp(x)
    return y[1:] + y[:-1]


def reads_a_column(x):
    sums = np.exp(x).sum(axis=1)
    return x * sums[:, None] + sums[None, :]


def overwrites_the_next_row(x):
    y = x[:-1] * 2
    x[1:] = y
    return x


def carries_rows_between_steps(x):
    y = np.empty_like(x)
    z = np.zeros_like(x)
    for step in range(len(x)):
        if step == 0:
            y[:] = x
        z += y
        y[:] = z * 0.25
    return z


@pytest.mark.parametrize(
    "function", [reads_the_next_row, reads_a_column, overwrites_the_next_row, carries_rows_between_steps]
)
def test_rows_that_depend_on_other_passes_keep_their_values(monkeypatch, function):
    Compiled(monkeypatch, function, *arrays((5, 5))).check(*arrays((9, 9)))


def rolls(x):
    return np.roll(x, 1) - 2 * np.roll(x, -3)


def wraps_and_clamps(x):
    n = len(x)
    y = np.empty(n)
    for i in range(n):
        y[i] = x[i - 1] + 2 * x[(i + 2) % n] + 4 * x[min(i + 1, n - 1)]
    return y


@pytest.mark.parametrize("function", [rolls, wraps_and_clamps])
def test_the_middle_of_a_loop_needs_no_division(monkeypatch, function):
    compiled = Compiled(monkeypatch, function, *arrays(20))
    for length in (0, 1, 2, 3, 4, 5, 37):
        compiled.check(*arrays(length))
    blocks = compiled.scheduled.block
    bodies = cfg.loops(compiled.scheduled).values()
    tests = [
        sum(each.op in ("imod", "check") for label in body for each in blocks[label].instrs)
        for body in bodies
    ]
    *_, head, middle, tail = tests
    assert middle == 0 < head == tail


def test_a_failed_bounds_check_in_a_split_loop_reaches_the_original():
    def shifted(x, count):
        y = np.zeros(count)
        for i in range(count):
            y[i] = x[i + 2]
        return y

    drop_in = baseline_drop_in(shifted, np.ones(30), 20)
    with pytest.raises(IndexError), pytest.warns(match="out of bounds"):
        drop_in(np.ones(30), 29)


def updates_the_selected(x, y):
    chosen = x > y
    x[chosen] = x[chosen] * y[chosen]
    y[chosen] += 1
    return x + y


def reverses_the_selected(x, y):
    chosen = x > 0
    x[chosen] = x[chosen][::-1] + np.cumsum(y[chosen])
    return x


def updates_rows(x, y):
    chosen = x[:, 0] > 0
    x[chosen] = x[chosen][:, ::-1] - y[0]
    chosen[:3] = True
    x[chosen] *= y[chosen]
    x[chosen] = np.where(x[chosen] > 1, 1, x[chosen])
    return x


@pytest.mark.parametrize("function", [updates_the_selected, reverses_the_selected, updates_rows])
def test_assignment_through_a_mask(monkeypatch, function):
    compiled = Compiled(monkeypatch, function, *arrays((5, 6), (5, 6)))
    compiled.check(*arrays((13, 7), (13, 7)))
    if function is updates_the_selected:
        # Only the mask is stored, and no list of positions.
        assert sum(isinstance(each, Alloca) for each in compiled.written.instructions()) == 1


def diffuses_a_vector(u):
    for _ in range(len(u) % 3 + 1):
        u[2:-1] += 0.25 * (u[3:] - u[:-3])
        u *= 0.5
    return u


def diffuses_a_grid(u):
    u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    u[1:] -= np.abs(u[:-1])
    return u


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (diffuses_a_vector, [20, 3, 4, 514, 515, 516, 1700]),
        (diffuses_a_grid, [(6, 7), (2, 2), (3, 9), (21, 5)]),
    ],
)
def test_a_stencil_in_place_keeps_only_a_ring_of_rows(monkeypatch, function, shapes):
    compiled = Compiled(monkeypatch, function, *arrays(shapes[0]))
    for shape in shapes:
        compiled.check(*arrays(shape))
    assert any(each.op == "iand" for each in compiled.scheduled.instructions())


def test_a_gather_and_a_scatter_stay_within_their_rows(monkeypatch):
    def gradient(x, labels):
        rows = np.arange(len(x))
        powers = np.exp(x)
        mean = powers[rows, labels].mean()
        powers[rows, labels] -= 1
        return powers / mean

    labels = np.array([0, -1, 3, 2, -4, 1, 1])
    compiled = Compiled(monkeypatch, gradient, *arrays((5, 6)), labels[:5])
    compiled.check(*arrays((7, 4)), labels)


def test_a_short_axis_has_a_version_of_its_own(monkeypatch):
    def forces(points):
        apart = points[None] - points[:, None]
        return (apart / (1 + (apart**2).sum(axis=2))[:, :, None]).sum(axis=1)

    compiled = Compiled(monkeypatch, forces, *arrays((70, 3)))
    for shape in [(9, 3), (9, 2), (0, 3), (5, 11)]:
        compiled.check(*arrays(shape))
    assert compiled.scheduled.entry_block.instrs[0].args[1].value == 3
