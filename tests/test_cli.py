import io
import json

import pytest
from support import COSTS, ROOT

import poseidon_lab as lab
from poseidon_lab import emit
from poseidon_lab.cli import main, parser
from poseidon_lab.cli.inputs import parse_inputs
from poseidon_lab.targets.registry import TARGET_NAMES
from poseidon_lab.upstream.dialects import DIALECTS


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


def test_an_example_brings_inputs_that_others_replace(run):
    status, out, _ = run("--example", "quadratic_root", "-i", "k=2:3")
    assert status == 0
    assert "b ~ log_uniform(10, 1e+10), k ~ uniform(2, 3)" in out


@pytest.mark.parametrize("words", [[], ["root.py", "--example", "gelu"], ["--example", "jelly"]])
def test_either_files_or_a_known_example_are_needed(run, capsys, words):
    with pytest.raises(SystemExit):
        run(*words)
    assert "--example" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("option", [["--name", "f"], ["--flags=-O3"], ["--jobs", "2"]])
def test_an_example_refuses_the_options_of_files(run, option):
    status, _, err = run("--example", "gelu", *option)
    assert status == 2
    assert "--example" in err


def test_output_is_utf8_whatever_the_code_page(run, tmp_path, monkeypatch):
    path = tmp_path / "angle.py"
    path.write_text("def twice(θ):\n    return θ * 2\n", encoding="utf-8")
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr("sys.stdout", pipe)
    run(path, "-i", "θ=0:1")
    assert "θ ~ uniform" in pipe.buffer.getvalue().decode()


def test_the_flags_offer_all_that_the_lab_has():
    assert list(parser.LANGUAGES) == emit.LANGUAGES
    assert list(parser.TARGETS) == list(TARGET_NAMES)
    assert ["G1", *parser.DIALECTS] == list(DIALECTS)


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("x=3", 3),
        (" x = -3.0", -3.0),
        ("x=0:1", lab.uniform(0, 1)),
        ("x=log:1e-9:1", lab.log_uniform(1e-9, 1)),
        ("x=all_floats:-1:1", lab.all_floats(-1, 1)),
        ("x[8]=2", lab.uniform(2, 2, shape=8)),
        ("x[3,3]=output", lab.output(3, 3)),
    ],
)
def test_an_input_is_read(text, spec):
    parsed = parse_inputs([text])["x"]
    assert parsed == spec and type(parsed) is type(spec)


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("def f(x, y, s=2.0):\n    y[0] = s * x[0]", "-i x[3]=0:1 -i y[3]=output"),
        (
            "import numpy as np\ndef f(x):\n    y = np.zeros(len(x))\n    y[0] = 2 * x[0]\n    return y",
            "-i x[3]=0:1",
        ),
    ],
)
def test_the_hint_for_missing_inputs_has_a_flag_for_each_argument_that_needs_one(
    run, tmp_path, source, flags
):
    (path := tmp_path / "f.py").write_text(source)
    _, _, err = run(path)
    assert err.endswith(f"Give each, as in {flags}\n")


def test_a_data_file_needs_only_the_inputs_that_no_flag_gives(tmp_path):
    (path := tmp_path / "b.csv").write_text("b\n10\n20\n")
    inputs = lab.read_inputs(path, ROOT / "data" / "root.py", given={"k": 2})
    assert inputs["k"] == 2 and inputs["b"].tolist() == [10, 20]
    with pytest.raises(lab.LabError, match="k"):
        lab.read_inputs(path, ROOT / "data" / "root.py")


@pytest.mark.parametrize("flag", ["--budget=0", "--budget=-0.3", "--max-ulp=0"])
def test_a_suite_refuses_a_target_for_one_kernel_even_if_it_is_zero(run, flag):
    status, _, message = run(ROOT / "data" / "examples.fpcore", "--jobs", "1", flag)
    assert status == 2 and "is for one kernel" in message
