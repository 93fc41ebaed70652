"""Generated sequences of shifted slices, rolls and reductions give NumPy's results once their loops are fused.

The data are small whole numbers, so every sum is exact in any order.
"""

import importlib.util
import random

import numpy as np
import pytest

from poseidon_lab.study.calls import baseline_drop_in
from poseidon_lab.targets.cpu import program
from poseidon_lab.targets.cpu.jit import NativeModule

SHAPES = {1: [(20,), (5,), (513,), (1030,)], 2: [(7, 9), (4, 4), (13, 5), (70, 4)]}


def statement(rng, rank):
    margins = [rng.randrange(4) for _ in range(rank)]

    def window():
        starts = [rng.randint(0, margin) for margin in margins]
        slices = [f"{start}:{start - margin or ''}" for start, margin in zip(starts, margins)]
        return f"{rng.choice('abc')}[{', '.join(slices)}]"

    def operand():
        axis = rng.randrange(rank)
        rolled = f"np.roll({window()}, {rng.randint(-2, 2)}, {axis})"
        summed = f"{window()}.sum(axis={axis}, keepdims=True) % 3"
        return rng.choices([window(), rolled, summed], [8, 1, 1])[0]

    if rng.random() < 0.2:
        return f"c = {rng.choice('abc')} - {rng.choice('ab')}"
    return f"{window()} {rng.choice(['=', '+='])} {operand()} - {operand()}"


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]
)
def test_fused_loops_give_the_results_of_numpy(seed, tmp_path, monkeypatch):
    # Only the lab's own passes are under test, and LLVM's take far longer.
    monkeypatch.setattr(program, "NativeModule", lambda text, **options: NativeModule(text, optimize=False))
    rng = random.Random(seed)
    rank = 1 + seed % 2
    lines = ["c = a + b", *(statement(rng, rank) for _ in range(4)), f"return {rng.choice(['c', 'a'])} + b"]
    path = tmp_path / "generated.py"
    path.write_text("import numpy as np\ndef f(a, b):\n" + "".join(f"    {line}\n" for line in lines))
    spec = importlib.util.spec_from_file_location("generated", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    def arguments(shape):
        return [each.astype(float) for each in np.random.default_rng(seed).integers(-9, 9, (2, *shape))]

    drop_in = baseline_drop_in(module.f, *arguments(SHAPES[rank][rng.choice([0, -1])]))
    for shape in SHAPES[rank]:
        ours, theirs = arguments(shape), arguments(shape)
        np.testing.assert_array_equal([drop_in(*ours), *ours], [module.f(*theirs), *theirs], path.read_text())
    assert drop_in.fallbacks == 0
