"""The counts of blocks are those of a run that computes everything."""

import numpy as np

from poseidon_lab.frontends.python import python_kernel
from poseidon_lab.ir.types import F64
from poseidon_lab.profiling.metering import VISITS, counting
from poseidon_lab.profiling.visits import mean_visits
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute


def mixed_loops(a, out):
    for i in range(a.shape[0]):
        for j in range(2, a.shape[1]):
            for k in range(a.shape[1]):
                out[i] += a[i, j] * a[i, k]
        for j in range(3, i):
            out[j] *= 0.5
    for i in range(a.shape[0]):
        while out[i] > 1:
            out[i] /= 2


def test_skipped_loops_are_counted_as_if_they_ran():
    function = python_kernel(mixed_loops, None, F64).body
    arrays = {"a": np.random.default_rng(0).random((2, 7, 5)), "out": np.ones((2, 7))}
    counters = np.zeros((1, len(function.blocks)), np.int64)
    *_, counts = execute(
        CpuProgram(counting(function), optimize=False), Points(2, {**arrays, VISITS: counters})
    )
    visits, _ = mean_visits(function, Points(2, arrays))
    assert list(visits.values()) == counts.mean(axis=0).tolist()
