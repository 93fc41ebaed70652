"""The size of the simplest cure of each shared bug report, beside the original's and the most accurate choice's.

    python benchmarks/simplest.py [NAME ...]

The reports are those of data/field-cases.json and tests/reports/cases.py. With names, each cure is also printed.
"""

import json
import statistics
import sys
import tempfile
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path

import mpmath
import numpy as np

import poseidon_lab as lab
from poseidon_lab.reference.metrics import ulps

ROOT = Path(__file__).parent.parent
CALLS = 500


def formula_report(case, folder):
    """Return the study of a report that is given by ranges, the reported arguments and the right result."""
    path = Path(folder) / f"{case['id'].replace('-', '_')}.py"
    path.write_text(f"import math\n{case['python']}")
    sys.path.insert(0, folder)
    distribution = lab.log_uniform if case["log"] else lab.uniform
    inputs = {name: distribution(*ends) for name, ends in case["ranges"].items()}
    study = lab.explore(import_module(path.stem).kernel, inputs, progress=False)
    return study, case["point"], np.array([float(case["right"])])


def numpy_report(case):
    """Return the same for a report that is given by calls."""
    rng = np.random.default_rng(0)

    def in_format(value):
        return np.asarray(value, case["dtype"])[()]

    def drawn(kind, lo, hi, shape=()):
        if kind == "uniform":
            return in_format(rng.uniform(lo, hi, shape))
        return in_format(np.sign(lo) * np.exp(rng.uniform(*sorted(np.log(np.abs([lo, hi]))), shape)))

    calls = [lab.call(**{name: drawn(*spec) for name, spec in case["inputs"].items()}) for _ in range(CALLS)]
    point = {name: in_format(value) for name, value in case["point"].items()}
    with mpmath.workprec(700):
        as_real = np.vectorize(lambda number: mpmath.mpf(float(number)), otypes=[object])
        right = case["exact"](**{name: as_real(value).tolist() for name, value in point.items()})
    right = np.array([float(number) for number in np.ravel(right)], case["dtype"])
    return lab.explore(case["function"], calls, progress=False), point, right


def reports(folder):
    sys.path.insert(0, str(ROOT / "tests" / "reports"))
    for case in json.loads((ROOT / "data" / "field-cases.json").read_text()):
        yield case["id"], partial(formula_report, case, folder)
    for case in import_module("cases").CASES:
        yield case["name"], partial(numpy_report, case)


def figures(choice, point, right):
    computed = np.ravel(choice.drop_in()(**point)).astype(right.dtype)
    return f"{choice.size:7} {choice.bits:6.2f} {ulps(computed, right).max():8.2g}"


def main(*names):
    warnings.simplefilter("ignore")
    print(f"{'':20}{'as written':>23} {'most accurate':>23} {'simplest':>23}")
    print(f"{'':20}" + " ".join([f"{'size':>7} {'bits':>6} {'ULPs':>8}"] * 3) + "  ratio  valid on")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for name, explored in reports(folder):
            if names and name not in names:
                continue
            study, point, right = explored()
            simplest = study.most_accurate(simplest=True)
            choices = (study.baseline, study.most_accurate(), simplest)
            ratios.append(simplest.size / study.baseline.size)
            row = " ".join(figures(choice, point, right) for choice in choices)
            print(f"{name:20}{row} {ratios[-1]:6.1f}  {simplest.valid_on}", flush=True)
            if names:
                print(simplest.why, simplest.source("c"), sep="\n")
    print(
        f"\nThe ULPs are at the reported point. The median ratio of sizes is {statistics.median(ratios):.1f}."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
