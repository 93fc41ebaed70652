"""A generated kernel of about 300 operations and 12 outputs, explored within a budget of 60 seconds.

python benchmarks/large_kernel.py [SEED]
"""

import os
import random
import sys
import tempfile
import time

import poseidon_lab as lab
from poseidon_lab.products.calibration import product_rows
from poseidon_lab.targets.host_costs import host_cost_model
from poseidon_lab.targets.registry import CPU

# Positive for positive operands. The last four lose digits where `tiny` is small.
SHAPES = [
    "{a} * {b} + {c}",
    "({a} + {b}) / ({c} + 1.5)",
    "math.sqrt({a} * {a} + {b} * {c})",
    "{a} / ({a} + {b} * 0.3) + 0.2",
    "math.exp(-{a} / 4) * {b} + 0.1",
    "(math.sqrt({a} + tiny) - math.sqrt({a})) / tiny + 0.1 * {b}",
    "(math.exp(tiny * {a}) - 1) / tiny",
    "math.log(1 + tiny * {a}) / tiny * {b}",
    "(1 / {a} - 1 / ({a} + tiny)) / tiny + {c}",
]


def generated(seed):
    rng, names, lines = random.Random(seed), ["p", "q", "r", "s"], []
    while True:
        for _ in range(4):
            a, b, c = rng.sample(names, 3)
            names.append(f"v{len(names)}")
            lines.append(f"    {names[-1]} = {rng.choice(SHAPES).format(a=a, b=b, c=c)}")
        results = ", ".join(" + ".join(names[4:][i::12] or "p") for i in range(12))
        kernel = lab.kernel("\n".join(["def large(p, q, r, s, tiny):", *lines, f"    return {results}"]))
        if sum(instr.has_slot for instr in kernel.canonical.instructions()) >= 300:
            return kernel


def main(seed="0"):
    kernel, costs = generated(int(seed)), host_cost_model(CPU, product_rows)
    inputs = {**dict.fromkeys("pqrs", (0.5, 2)), "tiny": lab.log_uniform(1e-12, 1e-3)}
    with tempfile.TemporaryDirectory() as os.environ["POSEIDON_LAB_CACHE"]:
        began = time.perf_counter()
        study = lab.explore(kernel, inputs, cost_model=costs, time_budget=60)
        took = time.perf_counter() - began
    print(f"{kernel!r}: {took:.0f} s, {len(study.candidates)} candidates")
    print(f"as written: {study.baseline.bits:.1f} bits, relative error {study.baseline.error:.1e}")
    print(study.frontier.to_frame().drop(columns=["picks", "evidence"]).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
