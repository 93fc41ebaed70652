import json

import pytest
from support import COSTS, ROOT

from poseidon_lab.cli import main


@pytest.fixture
def run(tmp_path, capsys):
    (costs := tmp_path / "costs.csv").write_text(COSTS.to_csv())

    def run(*args):
        status = main(["explore", *map(str, args), "--cost-model", str(costs)])
        return status, *capsys.readouterr()

    return run


def test_a_table_and_source(run):
    status, out, _ = run(
        ROOT / "data" / "root.py",
        "-i",
        "b=log:10:1e10",
        "-i",
        "k=1e-3:10",
        "--tau",
        "1e-7",
        "--exportable",
        "--source",
        "c",
    )
    assert status == 0
    assert all(
        text in out for text in ("measured_error", "-poseidon-apply-rewrites=R", "double root(double b")
    )


def test_json(run):
    status, out, _ = run(ROOT / "data" / "examples.fpcore", "--name", "square root gap", "--json")
    report = json.loads(out)
    assert status == 0 and report["baseline"]["measured_bits"] > 10 > 1 > report["pick"]["measured_bits"]
    assert [point["predicted_cost"] for point in report["frontier"]][-1] >= report["pick"]["predicted_cost"]


def test_arrays_and_constants(run, tmp_path):
    (path := tmp_path / "scale.py").write_text(
        "def scale(x, n, y):\n    for i in range(n):\n        y[i] = x[i] / 3 * 2\n"
    )
    status, out, _ = run(path, "-i", "x[4]=-1:1", "-i", "n=4", "-i", "y[4]=output")
    assert status == 0 and "x ~ uniform(-1, 1, shape=(4,)), n = 4" in out


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing.py"], "cannot be read"),
        ([ROOT / "data" / "root.py"], "b is missing"),
        ([ROOT / "data" / "root.py", "-i", "b=ten"], "not understood"),
        ([ROOT / "data" / "examples.fpcore"], "Pick one by name"),
    ],
)
def test_errors_are_one_message(run, args, message):
    status, out, err = run(*args)
    assert (status, out) == (2, "") and message in err and "Traceback" not in err
