"""Threads inside a kernel: which loops are divided, and that nothing but the time changes."""

import ctypes
import os
import pickle
import random
import re
import signal
import threading

import numpy as np
import pytest
from drop_ins import function_from, read

import poseidon_lab as lab
from poseidon_lab.calls.drop_in import DropIn
from poseidon_lab.calls.finding import Finder
from poseidon_lab.calls.launching import Version
from poseidon_lab.errors import LabWarning
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.types import F64, I64
from poseidon_lab.ir.values import Const, integer
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.parallel import dividing, independence, program
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cpu.target import CpuTarget

RNG = np.random.default_rng(0)
_WORD = ctypes.c_int64
_PIECE = ctypes.CFUNCTYPE(_WORD, _WORD, _WORD, _WORD)


@pytest.fixture
def divided(monkeypatch):
    """Put in the pool's place a function that runs the passes backwards. Return the counts that it is given."""
    counts = []

    @ctypes.CFUNCTYPE(_WORD, _WORD, _WORD, _WORD, _WORD)
    def share(piece, words, count, threads):
        counts.append(count)
        codes = [_PIECE(piece)(words, number, number + 1) for number in reversed(range(count))]
        return next(filter(None, reversed(codes)), 0)

    monkeypatch.setattr(program, "share_address", lambda: ctypes.cast(share, ctypes.c_void_p).value)
    return counts


@pytest.fixture
def any_work(monkeypatch):
    monkeypatch.setattr(independence, "LEAST_WORK", 0)
    monkeypatch.setattr(dividing, "LEAST_WORK", 0)


def drop_in_for(function, *args, threads):
    made = read(function, *args)
    body = made.kernel.body
    finder = Finder(body, Version(body, CpuTarget(), threads=threads), made.interface)
    return DropIn(made.kernel.name, function, finder)


def run_on_copies(function, args):
    copies = [np.copy(each) if isinstance(each, np.ndarray) else each for each in args]
    return function(*copies), copies


def jacobi(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def gauss_seidel(u):
    for i in range(1, u.shape[0]):
        for j in range(1, u.shape[1]):
            u[i, j] = 0.5 * (u[i - 1, j] + u[i, j - 1])


def marching(u):
    for t in range(u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            u[t + 1, j] = u[t, j - 1] - u[t, j + 1]


def eliminate(a):
    for k in range(a.shape[0] - 1):
        for i in range(k + 1, a.shape[0]):
            factor = a[i, k] / a[k, k]
            for j in range(k, a.shape[1]):
                a[i, j] -= factor * a[k, j]


def in_tiles(x, y, scale):
    for start in range(0, len(x), 4):
        for i in range(start, min(start + 4, len(x))):
            y[i] += scale * x[i]


def row_norms(a):
    norms = np.empty(a.shape[0])
    for i in range(a.shape[0]):
        squares = np.zeros(a.shape[1])
        for j in range(a.shape[1]):
            squares[j] = a[i, j] * a[i, j]
        norms[i] = np.sqrt(np.sum(squares))
    return norms


def histogram(bins, weights, totals):
    for i in range(len(bins)):
        totals[bins[i]] += weights[i]


def total(a):
    return np.sum(a * a)


GRID = RNG.uniform(1, 2, (5, 9))
ROW = RNG.uniform(1, 2, 23).astype(np.float32)


@pytest.mark.parametrize(
    ("function", "args", "expected"),
    [
        (gauss_seidel, (GRID,), set()),
        (marching, (GRID,), {7}),
        pytest.param(eliminate, (GRID,), {4, 3, 2}, marks=pytest.mark.slow),
        (in_tiles, (ROW, -ROW, np.float32(0.3)), {6}),
        pytest.param(row_norms, (GRID,), {5}, marks=pytest.mark.slow),
        (histogram, (np.array([0, 1, 0, 0]), GRID[0, :4].copy(), np.zeros(2)), set()),
        (total, (GRID,), set()),
    ],
)
def test_just_the_loops_with_independent_passes_are_divided(function, args, expected, divided, any_work):
    got = run_on_copies(drop_in_for(function, *args, threads=2), args)
    np.testing.assert_equal(got, run_on_copies(drop_in_for(function, *args, threads=1), args))
    assert set(divided) >= expected
    assert bool(divided) == bool(expected)


def test_small_work_gets_no_threads(divided):
    drop_in = drop_in_for(jacobi, GRID.copy(), 2, threads=2)
    drop_in(GRID.copy(), 1000)
    assert not divided
    drop_in(np.ones((402, 500)), 2)
    assert divided.count(400) >= 2


def test_a_piece_of_a_loop_is_simd_code():
    for function, args in ((jacobi, (GRID, 2)), (softened, (ROW, ROW.copy()))):
        threaded = program.with_threads(CpuProgram(read(function, *args).kernel.body), 2)
        pieces = [str(each.module) for each in threaded._modules if each.address("run")]
        assert any(re.search(r"fadd <(16|32|64) x (double|float)>", text) for text in pieces)


def softened(x, y):
    y[:] = x * x + 1


def test_a_flag_that_any_pass_raises_stays_raised(divided, any_work):
    builder = Builder()
    x = builder.param("x", F64, rank=1, written=True)
    flag = builder.alloca(I64, 1)
    with builder.counting(x.shape[0]) as index:
        element = builder.load(F64, x.value, index)
        bit = builder.cast(builder.operation("lt", element, Const(0.0, F64)), I64)
        builder.store(flag, integer(0), builder.operation("ior", builder.load(I64, flag, integer(0)), bit))
        builder.store(x.value, index, builder.operation("neg", element))
    builder.ret(builder.cast(builder.load(I64, flag, integer(0)), F64))
    kernel = CompiledKernel(CpuProgram(builder.finish("flagged", [F64])), {})
    assert [kernel([1.0, middle, 3.0], threads=2)[0] for middle in (2.0, -2.0)] == [0, 1]
    assert divided == [3, 3]


def test_loops_of_c_are_divided(divided, any_work, tmp_path):
    source = tmp_path / "blur.c"
    source.write_text(
        "void blur(int n, int m, const double *a, double *b) {"
        " for (int i = 1; i < n; i++) for (int j = 1; j < m; j++) b[i * m + j] += a[(i - 1) * m + j - 1]; }"
    )
    kernel = CompiledKernel(CpuProgram(lab.load(source).body), {})
    args = (5, 9, GRID.ravel(), -GRID.ravel())
    np.testing.assert_equal(kernel(*args, threads=2), kernel(*args))
    assert divided == [4]


def centred_rows(a):
    powers = a * a * a
    return powers / np.sum(powers, axis=1, keepdims=True)


def test_each_piece_has_its_own_buffer_for_a_row(divided, any_work):
    np.testing.assert_allclose(
        drop_in_for(centred_rows, GRID, threads=2)(GRID), centred_rows(GRID), rtol=1e-14
    )
    assert divided == [5]


def gram(a):
    return a @ a.T


def test_the_rows_of_a_tiled_product_are_divided(divided):
    a = RNG.uniform(size=(101, 120))
    alone, threaded = (drop_in_for(gram, GRID, threads=threads) for threads in (1, 3))
    np.testing.assert_equal(threaded(a), alone(a))
    np.testing.assert_equal(threaded(GRID), alone(GRID))
    assert divided == [3]


def random_nest(rng):
    def index():
        terms = [
            f"{rng.choice(['s', 's', 's', '-s', '1', '0', 't'])} * i",
            f"{rng.choice([1, 1, -1, 2, 't'])} * j",
        ]
        text = " + ".join([*terms, rng.choice(["0", "1", "t", "s", "-2"])])
        return rng.choice(
            [f"500 + {text}"] * 3 + [text, f"({text}) % 97", f"max({text}, 3)", f"min({text}, 20)"]
        )

    stored = index()
    bounds = rng.choice(["m", "i", "i, m", "i, i + m", "1, m, 2", "i, min(i + 2, m)", "m, 0, -1"])
    after = rng.choice(["pass", f"u[{index()}] -= 1.0"])
    return (
        f"def nest(u, n, m, s, t):\n    for i in range({rng.choice(['n', '1, n, 2', 'n, 0, -1'])}):\n"
        f"        j = 0\n        for j in range({bounds}):\n"
        f"            u[{stored}] = 0.5 * u[{rng.choice([stored, index()])}] + j\n        {after}\n"
    )


def assert_random_nests_agree(seeds):
    u = RNG.uniform(size=1000)
    for seed in seeds:
        rng = random.Random(seed)
        source = random_nest(rng)
        nest = function_from(source, "nest")
        drop_in = drop_in_for(nest, u.copy(), 3, 3, 5, 1, threads=2)
        for _ in range(60):
            args = (u, rng.randrange(7), rng.randrange(6), rng.randrange(-12, 13), rng.randrange(-3, 4))
            got, expected = run_on_copies(drop_in, args), run_on_copies(nest, args)
            np.testing.assert_equal(got, expected, err_msg=f"{source}{args[1:]}")
        assert drop_in.fallbacks == 0


@pytest.mark.slow
def test_the_order_of_divided_passes_never_matters(divided, any_work):
    first, stop = map(int, os.environ.get("POSEIDON_LAB_SEEDS", "0:12").split(":"))
    assert_random_nests_agree(range(first, stop))
    assert len(divided) > 50


@pytest.fixture(scope="module")
def threaded_jacobi():
    return drop_in_for(jacobi, GRID.copy(), 2, threads=3)


def agrees_with_numpy(drop_in):
    args = (np.random.default_rng(1).uniform(size=(300, 400)), 20)
    return np.array_equal(run_on_copies(drop_in, args)[1][0], run_on_copies(jacobi, args)[1][0])


def test_callers_in_several_threads_share_the_pool(threaded_jacobi):
    agreed = []
    callers = [
        threading.Thread(target=lambda: agreed.append(agrees_with_numpy(threaded_jacobi))) for _ in range(4)
    ]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert agreed == [True] * 4
    assert threaded_jacobi.fallbacks == 0


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_starts_threads_of_its_own(threaded_jacobi):
    assert agrees_with_numpy(threaded_jacobi)
    child = os.fork()
    if child == 0:
        signal.alarm(60)
        os._exit(len(os.listdir("/proc/self/task")) if agrees_with_numpy(threaded_jacobi) else 0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


def gathered(x, first, second, y):
    for i in range(len(y)):
        y[i] = x[first[i]]
        y[i] += x[second[i]]


def test_the_earliest_error_is_raised_and_a_drop_in_restores_its_arrays():
    count = 200_000
    x, first, second, y = np.ones(4), np.zeros(count, int), np.zeros(count, int), np.zeros(count)
    kernel = CompiledKernel(CpuProgram(read(gathered, x, first[:9], second[:9], y[:9]).kernel.body), {})
    for _ in range(3):
        assert np.all(kernel(x, first, second, y, threads=4) == 2)
    second[count // 4] = 4
    first[count // 4 + 1 :] = 4
    messages = set()
    for threads in (1, 4, 4):
        with pytest.raises(lab.LabError, match="second") as caught:
            kernel(x, first, second, y, threads=threads)
        messages.add(str(caught.value))
    assert len(messages) == 1

    drop_in = drop_in_for(gathered, x, first[:9], second[:9], y[:9].copy(), threads=4)
    with pytest.warns(LabWarning, match="stopped"), pytest.raises(IndexError):
        drop_in(x, first, second, y)
    assert np.all(y[: count // 4] == 2) and not y[count // 4 + 1 :].any()


def squashed(x):
    return np.tanh(x) / (1 + x * x)


def test_a_drop_in_divides_the_elements_of_a_map_and_keeps_its_threads_when_pickled():
    x = np.linspace(-3, 3, 100_000)
    drop_in = pickle.loads(pickle.dumps(drop_in_for(squashed, x[:9], threads=2)))
    expected = drop_in_for(squashed, x[:9], threads=1)(x)
    for part in (slice(None), slice(None), slice(10)):
        np.testing.assert_equal(drop_in(x[part]), expected[part])
    assert any(thread.name.startswith("poseidon-lab_") for thread in threading.enumerate())
