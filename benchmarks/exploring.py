"""Times `lab.explore` in this checkout and in another, and compares the frontiers that the two find.

python benchmarks/exploring.py [NAME ...] [--against CHECKOUT] [--workers N] [--warm] [--cost-model CSV]

Each kernel is explored in a fresh process with an empty cache. With --warm, that process first explores another
kernel, as a notebook's has. The time is that of `explore`, without the import and the reading of the kernel. CPU
seconds include those of the workers.

Two figures compare frontiers. "bits" is the mean bits of error of the most accurate choice. "cost" is the geometric
mean, over tolerances from 1e-3 to 1e-17, of the least predicted cost within each, for the tolerances that both meet.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import geometric_mean

from exploring_kernels import SMALL

ROOT = Path(__file__).resolve().parent.parent
EIGENSOLVER = "eigen3"
TOLERANCES = [10.0 ** (-halves / 2) for halves in range(6, 35)]


def kernel_and_inputs(lab, name):
    if name == EIGENSOLVER:
        return lab.load(ROOT / "data" / "eigen3.cpp"), {"m": lab.uniform(-1, 1, shape=6)}
    body, ranges = SMALL[name]
    kernel = lab.kernel(f"def {name}({', '.join(ranges)}):\n    return {body}")
    inputs = {}
    for argument, (lo, hi, *is_logarithmic) in ranges.items():
        inputs[argument] = lab.log_uniform(lo, hi) if is_logarithmic else lab.uniform(lo, hi)
    return kernel, inputs


def cpu_seconds():
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def explore_here(name, options, is_warm):
    """Explore with the checkout that is first on the module path, and return the figures."""
    import poseidon_lab as lab

    warnings.simplefilter("ignore", lab.LabWarning)
    if is_warm:
        lab.explore(*lab.gallery.example("softplus"), **options)
    kernel, inputs = kernel_and_inputs(lab, name)
    began = time.perf_counter()
    cpu_before = cpu_seconds()
    study = lab.explore(kernel, inputs, **options)
    return {
        "seconds": time.perf_counter() - began,
        "cpu": cpu_seconds() - cpu_before,
        "bits": min(choice.bits for choice in study.frontier),
        "frontier": [(float(choice.cost), float(choice.error)) for choice in study.frontier],
    }


def explore_in(checkout, name, arguments):
    command = [sys.executable, __file__, name, "--here", "--cost-model", str(arguments.cost_model.resolve())]
    if arguments.warm:
        command.append("--warm")
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve()), "POSEIDON_LAB_CACHE": cache}
        if arguments.workers:
            environment["POSEIDON_LAB_WORKERS"] = str(arguments.workers)
        return json.loads(subprocess.check_output(command, env=environment))


def cost_ratio(ours, theirs):
    """Return how dear our frontier is beside theirs, at equal tolerances."""
    ratios = []
    for tolerance in TOLERANCES:
        our_costs = [cost for cost, error in ours if error <= tolerance]
        their_costs = [cost for cost, error in theirs if error <= tolerance]
        if our_costs and their_costs:
            ratios.append(min(our_costs) / min(their_costs))
    return geometric_mean(ratios) if ratios else 1.0


def described(figures):
    return f"{figures['seconds']:7.1f} {figures['cpu']:7.1f} {figures['bits']:6.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=[*SMALL, EIGENSOLVER])
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--cost-model", type=Path, default=ROOT / "data" / "cm_znver5.csv")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*SMALL, EIGENSOLVER}:
        parser.error(f"{min(unknown)} is none of {', '.join([*SMALL, EIGENSOLVER])}")
    if arguments.against and not (arguments.against / "poseidon_lab").is_dir():
        parser.error(f"{arguments.against} has no poseidon_lab")
    if arguments.here:
        options = {"cost_model": arguments.cost_model, "progress": False}
        print(json.dumps(explore_here(arguments.names[0], options, arguments.warm)))
        return

    columns = f"{'seconds':>7} {'CPU':>7} {'bits':>6}"
    comparison = (
        f"  | other {columns}  | ratio {'time':>5} {'CPU':>5} {'cost':>5}" if arguments.against else ""
    )
    print(f"{'kernel':16}{columns}{comparison}")
    ratios = []
    for name in arguments.names:
        ours = explore_in(ROOT, name, arguments)
        line = f"{name:16}{described(ours)}"
        if arguments.against:
            theirs = explore_in(arguments.against, name, arguments)
            row = [ours[figure] / theirs[figure] for figure in ("seconds", "cpu")]
            row.append(cost_ratio(ours["frontier"], theirs["frontier"]))
            line += f"  |       {described(theirs)}  |       " + " ".join(f"{ratio:5.2f}" for ratio in row)
            if name in SMALL:
                ratios.append(row)
        print(line, flush=True)
    for title, column in zip(("time", "CPU", "cost"), zip(*ratios)):
        print(
            f"small kernels, {title}: geometric mean {geometric_mean(column):.2f}, greatest {max(column):.2f}"
        )


if __name__ == "__main__":
    main()
