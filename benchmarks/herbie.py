"""Accuracy beside Herbie's stored outputs, both scored by one scorer on the same fresh points.

    python benchmarks/herbie.py FILE [NAME ...]

FILE holds FPCores whose body is Herbie's answer and whose :spec is the problem.
"""

import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import poseidon_lab as lab
from poseidon_lab.frontends import fpcore
from poseidon_lab.inputs.domain import bind
from poseidon_lab.products.calibration import product_rows
from poseidon_lab.products.exploring import sampler_for
from poseidon_lab.reference import metrics
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.host_costs import host_cost_model
from poseidon_lab.targets.points import execute
from poseidon_lab.targets.registry import CPU

POINTS = 8000
SEED = int(os.environ.get("SEED", "0"))


def fresh_points(kernel):
    """Columns and exact values, from a stream that `explore` does not use."""
    sampler, rng, samples = sampler_for(bind(kernel, None)), np.random.default_rng([SEED, 1000]), []
    while (missing := POINTS - sum(sample.points.count for sample in samples)) > 0:
        samples.append(sampler.draw(rng, missing))
    return samples


def measure(core, costs):
    kernel = fpcore.core_kernel(replace(core, body=core.properties[":spec"]))
    began = time.perf_counter()
    study = lab.explore(kernel, cost_model=costs, workers=1, seed=SEED, progress=False)
    ours, samples = study.most_accurate().jit(), fresh_points(kernel)
    exact = np.concatenate([sample.exact.values[:, 0] for sample in samples])
    columns = [np.concatenate([s.points.column(name) for s in samples]) for name in kernel.arguments]
    bits = {"lab": metrics.bits(ours(*columns), exact)}
    seconds = time.perf_counter() - began
    for name, function in (("written", kernel.body), ("herbie", fpcore.core_kernel(core).body)):
        program = CpuProgram(function, optimize=False)
        bits[name] = metrics.bits(
            np.concatenate([execute(program, s.points)[0][:, 0] for s in samples]), exact
        )
    return bits, seconds


def main(path, *names):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    costs, rows = host_cost_model(CPU, product_rows), []
    os.environ["POSEIDON_LAB_CACHE"] = (cache := tempfile.TemporaryDirectory()).name
    print(
        f"{'mean bits of error, and the worst':44} {'written':>7} {'Herbie':>13} {'lab':>13} {'seconds':>8}"
    )
    for core in fpcore.read_cores(Path(path).read_text(), path):
        if not names or any(name in core.name for name in names):
            bits, seconds = measure(core, costs)
            rows.append((bits, seconds))
            figures = " ".join(f"{bits[who].mean():7.2f} {bits[who].max():5.1f}" for who in ("herbie", "lab"))
            print(f"{core.name[:44]:44} {bits['written'].mean():7.2f} {figures} {seconds:8.1f}", flush=True)
    cache.cleanup()
    print(f"\n{len(rows)} cases, {POINTS:,} points each{'':20} Herbie      lab")
    for title, figure in {
        "mean bits of error": lambda who: np.mean([bits[who].mean() for bits, _ in rows]),
        "cases over 0.3 bits worse than Herbie": lambda who: sum(
            b[who].mean() > b["herbie"].mean() + 0.3 for b, _ in rows
        ),
        "cases with a point over 32 bits off": lambda who: sum(bits[who].max() > 32 for bits, _ in rows),
    }.items():
        print(f"{title:44} {figure('herbie'):8.3g} {figure('lab'):8.3g}")
    print(f"as written: {np.mean([bits['written'].mean() for bits, _ in rows]):.1f} bits")
    print(f"the lab's time on one core, with final scoring and no cache: {sum(s for _, s in rows):.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
