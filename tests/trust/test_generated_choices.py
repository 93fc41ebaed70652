"""On generated kernels, no point of the frontier fails, or branches otherwise, where the baseline does not.

Set POSEIDON_LAB_SEEDS to a range such as 0:2000 to try more kernels. They are drawn by seed and not by Hypothesis,
which would spend many of so few cases on repeats and small variations, and is too slow to shrink a whole study.
"""

import os
import re

import generated_kernels
import numpy as np
import pytest
from support import explore, seeds

import poseidon_lab as lab
from poseidon_lab.candidates.wide.change import Widening
from poseidon_lab.candidates.wide.numbers import Width
from poseidon_lab.inputs.domain import bind
from poseidon_lab.ir.types import F64
from poseidon_lab.ir.verify import verify
from poseidon_lab.reference.exact import Reference
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute

pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")
SEEDS = range(*map(int, os.environ.get("POSEIDON_LAB_SEEDS", "0:36").split(":")))
SPECIAL = [0.0, -0.0, 1.0, -1.5, 3.0, -3.0, np.pi / 2, 1e-30, 1e-310, 40.0, -1e9, 1e15]


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    for name, count in [("_SEARCHED_POINTS", 64), ("_SCORED_POINTS", 64), ("_PROFILED_POINTS", 256)]:
        monkeypatch.setattr(f"poseidon_lab.solve.samples.{name}", count)
    monkeypatch.setattr("poseidon_lab.solve.shortlist._MOST_POINTS", 4)


def with_path(source):
    """The kernel also returns, first, a hash of the branches that it took."""
    prelude, _, kernel = source.partition("def kernel")
    head, *body = kernel.splitlines()
    # Some of these functions would also take arrays, and mean something else by `t = x; t += 1`.
    head = head.replace("(x, y,", "(x: float, y: float,")
    lines = [f"def kernel{head}", "    path = 1"]
    for number, line in enumerate(body):
        lines.append(line.replace("    return ", "    return path, "))
        if opening := re.match(r"( +)(if|else|for|while)\b.*:$", line):
            lines.append(f"{opening[1]}    path = (path * 31 + {number}) % 100003")
    return prelude + "\n".join(lines) + "\n"


def arguments(inputs, rng, count):
    """Half of the numbers are in their range, and half are special or far outside it."""
    found = {}
    for name in inputs.keys() - {"n"}:
        shape = (count, generated_kernels.LENGTH) if name in "ab" else count
        found[name] = rng.uniform(*generated_kernels.RANGE, shape)
        odd = rng.choice(SPECIAL, found[name][count // 2 :].shape)
        found[name][count // 2 :] = np.where(rng.random(odd.shape) < 0.5, odd, found[name][count // 2 :])
    return found


def beside_thresholds(baseline, first, n):
    """Pairs of neighbours that take different paths, by bisection."""
    second = {name: np.roll(column, 1, axis=0) for name, column in first.items()}
    path = baseline(**first, n=n)[0]
    for _ in range(56):
        middle = {name: (first[name] + second[name]) / 2 for name in first}
        same = baseline(**middle, n=n)[0] == path
        first = {name: np.where(same, middle[name].T, first[name].T).T for name in first}
        second = {name: np.where(same, second[name].T, middle[name].T).T for name in first}
    return first, second


def options_for(seed):
    """The search is slow, so most kernels get only formats, or formats and fits."""
    if seed % 100 == 17:
        return {}
    if seed % 25 == 5:
        return {"enable_rewrites": False, "enable_approximations": True}
    emulated = {0: ["DoubleDouble"], 1: ["FP16"], 2: ["Expansion2"]}
    return {"enable_rewrites": False, "formats": emulated.get(seed % 9, [])}


def unoptimized(choice):
    return CompiledKernel(choice._state.runs.programs.for_scoring(choice._picks), {})


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=6))
def test_a_choice_adds_no_failure_and_takes_the_same_path(seed):
    inputs = generated_kernels.inputs(seed)
    kernel = lab.kernel(with_path(generated_kernels.source(seed)), name="kernel")
    study = explore(kernel, inputs, two_tier_step=50, enable_three_tier=False, **options_for(seed))
    assert "original" not in set(study.remarks.kind)
    baseline = unoptimized(study.baseline)
    n = inputs["n"]
    points = hard_points(baseline, inputs, np.random.default_rng(seed))
    expected = baseline(**points, n=n)
    # Made-up prices keep most narrow formats off the frontier, so the widest changes are tried as well.
    candidates = list(enumerate(study._state.findings.candidates))
    widest = {candidate.unit: row for row, candidate in reversed(candidates) if candidate.kind == "precision"}
    others = [study.apply(list(widest.values()))]
    for position, choice in enumerate([*study.frontier, *others]):
        # Optimizing is slow, so only the first choice of every eighth kernel gets it.
        is_optimized = position == 0 and seed % 8 == 0
        compiled = choice.jit() if is_optimized else unoptimized(choice)
        got = compiled(**points, n=n)
        np.testing.assert_array_equal(got[0], expected[0], err_msg=repr(choice))
        for changed, as_written in zip(got[1:], expected[1:]):
            assert np.isfinite(changed[np.isfinite(as_written)]).all(), choice
            assert np.isnan(changed[np.isnan(as_written)]).all(), choice


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=3))
def test_a_widening_adds_no_failure_and_takes_the_path_of_the_baseline_or_of_the_reals(seed):
    inputs = generated_kernels.inputs(seed)
    domain = bind(lab.kernel(with_path(generated_kernels.source(seed)), name="kernel"), inputs)
    function = domain.kernel.canonical
    baseline = CpuProgram(function, optimize=False)
    rng = np.random.default_rng(seed)
    arrays = hard_points(CompiledKernel(baseline, {}), inputs, rng)
    points = Points(len(arrays["x"]), {**domain.draw(rng, len(arrays["x"])).arrays, **arrays})
    points = points.take(np.arange(points.count))
    as_written = np.hstack(execute(baseline, points))
    exact = Reference(domain.kernel.body).certify(points)
    some = frozenset(value for value in function.home if rng.random() < 0.3)
    for narrow in (some, frozenset()):
        wide = Widening(function, Width(F64, 2), narrow, has_exponents=seed % 2 == 1).apply(function)
        verify(wide)
        got = np.hstack(execute(CpuProgram(wide, optimize=False), points))
        is_allowed = (got[:, 0] == as_written[:, 0]) | (got[:, 0] == exact.values[:, 0])
        assert is_allowed[exact.valid].all()
        assert np.isfinite(got[exact.valid][np.isfinite(as_written[exact.valid])]).all()
    # The first points are ordinary ones.
    ordinary = np.flatnonzero(exact.valid[:60] & (got[:60, 0] == exact.values[:60, 0]))
    np.testing.assert_allclose(got[ordinary], exact.values[ordinary], rtol=3e-16, atol=1e-25)


def hard_points(baseline, inputs, rng):
    """Returns drawn and special points, neighbours across thresholds, and a NaN unless that stops the baseline."""
    n = inputs["n"]
    drawn = arguments(inputs, rng, 128)
    near = beside_thresholds(baseline, {name: column[:32] for name, column in drawn.items()}, n)
    points = {name: np.concatenate([group[name] for group in (drawn, *near)]) for name in drawn}
    points["x"][0] = np.nan
    if stops_at_the_first(baseline, points, n):
        return {name: column[1:] for name, column in points.items()}
    return points


def stops_at_the_first(baseline, points, n):
    try:
        baseline(**{name: column[:1] for name, column in points.items()}, n=n)
    except lab.LabError:
        return True
    return False
