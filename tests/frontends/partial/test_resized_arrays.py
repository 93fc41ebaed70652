"""Arrays whose extents differ between the paths that meet."""

import numpy as np
import pytest

from poseidon_lab.frontends.partial import specialize
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.ir.verify import verify
from poseidon_lab.study.calls import baseline_drop_in


def clipped_mean(x):
    for _ in range(20):
        kept = x[np.abs(x - x.mean()) < 1.8 * x.std()]
        if kept.size == x.size:
            break
        x = kept
    return x - x.mean()


def halved(x):
    while x.size > 1:
        x = x[: x.size // 2] + 2 * x[x.size - x.size // 2 :]
    return x[0]


def by_sign(rows):
    total = 0.0
    for row in rows:
        if row[0] > 0:
            part = row[row > 0]
        else:
            part = row[1:]
        total += (part * np.arange(len(part))).sum()
    return total


@pytest.mark.parametrize("function, rank", [(clipped_mean, 1), (halved, 1), (by_sign, 2)])
def test_an_array_may_shrink_in_a_loop_or_a_branch(function, rank):
    rng = np.random.default_rng(0)
    example = rng.standard_t(2, (12,) * rank)
    verify(specialize(Pattern.of(function, [example], {})).function)
    drop_in = baseline_drop_in(function, example)
    for size in (12, 7, 31):
        x = rng.standard_t(2, (size,) * rank)
        np.testing.assert_allclose(drop_in(x), function(x))
    assert drop_in.fallbacks == 0


def flattened_in_place(x):
    y = np.ndarray(x.shape, x.dtype)
    y[:] = 2 * x
    same = y
    y.shape = x.size
    return same[::2]


def test_assigning_a_shape_is_seen_through_every_name():
    drop_in = baseline_drop_in(flattened_in_place, np.ones((2, 3)))
    x = np.arange(20.0).reshape(4, 5)
    np.testing.assert_array_equal(drop_in(x), flattened_in_place(x))
    assert drop_in.fallbacks == 0
