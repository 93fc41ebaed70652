"""Loads every core in a folder of .fpcore files, and explores each. Fails if one crashes.

python benchmarks/fpbench.py FOLDER [JOBS] [EVERY]

With EVERY, only one core in so many is explored.
"""

import math
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import poseidon_lab as lab
from poseidon_lab.frontends import fpcore
from poseidon_lab.products.calibration import product_rows
from poseidon_lab.targets.host_costs import host_cost_model
from poseidon_lab.targets.registry import CPU


def explore(kernel):
    try:
        return lab.explore(kernel, progress=False)
    except lab.LabError as error:
        # Among all the floats of a box, those that meet a narrow :pre can be too rare to draw.
        bounded = all(hi - lo < math.inf for lo, hi in kernel.precondition.bounds.values())
        if "do not meet" not in str(error) or not bounded:
            raise
        return lab.explore(kernel, dict(kernel.precondition.bounds), progress=False)


def run(job):
    path, position, wanted = job
    cores, began = fpcore.read_cores(path.read_text(), path.name), time.perf_counter()
    status = "refused"
    try:
        kernel = fpcore.core_kernel(cores[position], cores)
        if not wanted:
            return "loaded", ""
        status = "loaded, but not explored"
        study = explore(kernel)
        best = study.most_accurate()
        best.jit()
        status, detail = (
            "explored",
            f"{study.baseline.bits:5.2f} -> {best.bits:5.2f} bits, {len(study.frontier):2} points",
        )
    except lab.LabError as error:
        detail = " ".join(str(error).split())
    except Exception:
        status, detail = "crashed", traceback.format_exc()
    return status, f"{cores[position].name[:40]:40} {time.perf_counter() - began:5.1f} s  {status}: {detail}"


def main(folder, jobs="2", every="1"):
    paths, counts = sorted(Path(folder).glob("*.fpcore")), Counter()
    work = [(path, i) for path in paths for i in range(len(fpcore.read_cores(path.read_text(), path.name)))]
    host_cost_model(CPU, product_rows)
    with ProcessPoolExecutor(int(jobs)) as pool:
        for status, line in pool.map(run, [(*job, n % int(every) == 0) for n, job in enumerate(work)]):
            counts[status] += 1
            if line:
                print(line, flush=True)
    print(f"\n{len(work)} cores: {len(work) - counts['refused']} load; {dict(counts)}")
    return 1 if counts["crashed"] or not counts["explored"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
