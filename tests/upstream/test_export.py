import json
import math
import operator
import os
import re
import subprocess
import sys
import warnings
from fractions import Fraction
from pathlib import Path

import mpmath
import pytest
from support import COSTS, ROOT, ROOT_INPUTS, explore, loaded, root, upstream_file

import poseidon_lab as lab
from poseidon_lab.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")

OPTIONS = "report --seed 239778888 --timeout 120 --threads 2 --num-points 1024 --num-iters 6".split()
OPTIONS += "--num-enodes 8000 --disable generate:proofs".split()
CORE = (
    "(FPCore ({0} {1}) :herbie-conversions ([binary64 binary32]) :precision {2} "
    ':pre (and (<= 10 {0} 1e+10) (<= 0.001 {1} 10)) :name "{3}" {4})'
)
GAP = "(- (sqrt (+ {0} {1})) (sqrt {0}))"
GAP_C = "#include <math.h>\ndouble gap(double x, double h) { return sqrt(x + h) - sqrt(x); }\n"
GAP_INPUTS = {"x": (10, 1e10), "h": (1e-3, 10)}
_SYMBOLS = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def value_of(answer, **variables):
    """Reads an answer by the grammar that Poseidon accepts, and evaluates it in mpmath."""
    functions = {symbol: getattr(operator, name) for symbol, name in _SYMBOLS.items()}
    functions |= {"neg": operator.neg, "fma": lambda a, b, c: a * b + c, "pow": mpmath.power, "fabs": abs}
    functions |= {"if": lambda c, a, b: a if c else b}
    values = dict(variables)

    def keep(value):
        name = f"v{len(values) + 100}"
        values[name] = value
        return name

    def call(found):
        args = (values[name] for name in found[2].split())
        return keep((functions.get(found[1]) or getattr(mpmath, found[1]))(*args))

    def literal(found):
        return keep(mpmath.mpf(Fraction(found[1]).numerator) / Fraction(found[1]).denominator)

    with mpmath.workprec(200):
        text = re.sub(r"#s\(literal (-?\d+(?:/\d+)?) binary(?:32|64)\)", literal, answer)
        while not re.fullmatch(r"v\d+", text):
            shorter = re.sub(r"\(binary(?:64->binary32|32->binary64) (v\d+)\)", r"\1", text)
            shorter = re.sub(r"\(([^\s().]+)\.f(?:32|64)((?: v\d+)+)\)", call, shorter)
            assert shorter != text, f"not in the grammar: {text}"
            text = shorter
        return float(values[text])


def ask(command, cores, folder):
    (folder / "cores.txt").write_text("\n".join(cores) + "\n")
    subprocess.run([*command, *OPTIONS, folder / "cores.txt", folder / "answers"], check=True)
    return json.loads((folder / "answers" / "results.json").read_text())["tests"]


def a_rewrite(study):
    table = study.candidates.query("exportable and unit == 'R0'")
    return study.apply(table["error_delta"].idxmin())


def test_the_replaying_stand_in(tmp_path):
    export = a_rewrite(explore(loaded(tmp_path, GAP_C), GAP_INPUTS)).export(tmp_path / "export")
    (stand_in,) = (flag.partition("=")[2] for flag in export.flags if "herbie-binary" in flag)
    cores = [
        CORE.format("v7", "v3", "binary32", 0, GAP.format("v7", "v3")),
        CORE.format("v7", "v3", "binary64", 1, GAP.format("v7", "v3")),
        CORE.format("v7", "v3", "binary64", 2, "(* (+ v7 v3) v7)"),
    ]
    assert os.access(stand_in, os.X_OK)
    # Without site-packages, to show that it needs none.
    tests = ask([sys.executable, "-I", "-S", stand_in], cores, tmp_path)
    assert [(t["name"], t["bits"], t["output"] == "#f") for t in tests] == [
        ("0", 32, False),
        ("1", 64, False),
        ("2", 64, True),
    ]
    written, _, alternatives = tests[1]["cost-accuracy"]
    answers = [tests[1]["output"], *(other[2] for other in alternatives)]
    assert written[0] and len(set(answers)) == len(answers) > 1
    picked = answers[int(export.apply_rewrites.removeprefix("R0_"))]
    assert value_of(picked, v7=16, v3=9) == pytest.approx(1, rel=1e-12)


def test_the_live_stand_in(tmp_path, monkeypatch):
    costs = tmp_path / "costs.csv"
    costs.write_text(COSTS.to_csv())
    monkeypatch.setenv("POSEIDON_COST_MODEL", str(costs))
    both = "(let* ((t1 (sqrt v0))) (array (- (sqrt (+ v0 v1)) t1) (* t1 v1)))"
    bodies = [("binary64", GAP.format("v0", "v1")), ("binary32", GAP.format("v0", "v1")), ("binary64", both)]
    cores = [CORE.format("v0", "v1", precision, i, body) for i, (precision, body) in enumerate(bodies)]
    cores.append(CORE.format("v0", "v1", "binary64", 3, "(unknown v0)"))
    tests = ask([Path(sys.executable).with_name("poseidon-lab-herbie")], cores, tmp_path)
    assert [(test["name"], test["bits"]) for test in tests] == [("0", 64), ("1", 32), ("2", 64), ("3", 64)]
    for test in tests[:2]:
        written, best, others = test["cost-accuracy"]
        assert written[0] and best[1] < 1 < 10 < written[1]
        for answer in (test["output"], *(other[2] for other in others)):
            assert value_of(answer, v0=1e9, v1=1) == pytest.approx(0.5 / math.sqrt(1e9), rel=1e-5)
    assert tests[2]["output"].startswith("(array<binary64:binary64> (") and tests[3]["output"] == "#f"


EXAMPLES = {
    "quaternion.c": {"w": lab.uniform(-1, 1, shape=3), "jacobian": lab.output(12)},
    "hexahedron.c": dict.fromkeys("xyz", lab.uniform(0, 1, shape=8)),
    "eigen3.cpp": {"m": (-1, 1)},
    "nbody.cu": {"bodies": lab.uniform(0, 1, shape=16), "out": lab.output(12), "n": 4, "softening": 0.01},
}


@pytest.mark.parametrize("file", EXAMPLES)
@pytest.mark.slow
def test_the_examples_round_trip(tmp_path, file):
    options = {"launch": (1, 4)} if file.endswith(".cu") else {}
    options |= {"enable_rewrites": file not in ("eigen3.cpp", "hexahedron.c"), "enable_approximations": False}
    study = explore(lab.load(ROOT / "data" / file), EXAMPLES[file], **options)
    choices = [choice for choice in study.frontier if choice.exportable and choice.rows]
    assert len(study.frontier) > 1 and choices
    for index, choice in enumerate([choices[0], choices[-1]]):
        for dialect in ("G2", "G3"):
            export = choice.export(tmp_path / f"{index}{dialect}", dialect)
            assert study.apply(export.folder) == study.apply(export.apply_rewrites) == choice


def test_a_python_kernel_gets_marked_source_and_its_profile(tmp_path):
    study = explore(root, ROOT_INPUTS)
    export = study.pick(tau=1e-7, exportable=True).export(tmp_path)
    marked = lab.load(tmp_path / "root.c", flags="-ffp-contract=off")
    header = dict(lab.read_profile(tmp_path / "poseidon.profile").header)
    assert marked.imported.marked and header["CanonicalHash"] == marked.canonical_hash
    assert export.numbering.startswith("predicted")
    assert study.apply(str(tmp_path)) == study.pick(tau=1e-7, exportable=True)


def test_the_command_line_quotes_paths(tmp_path):
    folder = tmp_path / "it's $(a) b"
    folder.mkdir()
    export = explore(loaded(folder, GAP_C), GAP_INPUTS).apply("PT0_0").export(folder / "out put", "G3")
    clang = tmp_path / "clang"
    clang.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    clang.chmod(0o755)
    environment = {"CLANG": str(clang), "POSEIDON_PLUGIN": "/a b.so"}
    run = subprocess.run([export.folder / "compile.sh"], env=environment, capture_output=True, text=True)
    words = run.stdout.splitlines()
    assert {"-fpass-plugin=/a b.so", "-O2", "-fno-vectorize", str(folder / "kernel.c")} <= set(words)
    assert "-poseidon-apply-rewrites=gap:PT0=All FP64(0%) + FP32(100%)" in words
    assert f"-poseidon-cost-model={export.folder / 'cost-model.csv'}" in words


def test_a_guard_is_left_out_with_a_warning(tmp_path):
    study = explore(lambda x: (1 - math.cos(x)) / (x * x), {"x": (1e-8, 1e-4)})
    choice = study.apply(study.candidates.query("exportable and holds_on != ''").index[0])
    with pytest.warns(lab.LabWarning, match="no guard.*0.0001"):
        choice.export(tmp_path)
    answers = json.loads((tmp_path / "rewrites.json").read_text())[0]["answers"]
    assert "if" not in answers[int(choice.apply_rewrites.partition("_")[2])]


def test_what_upstream_would_drop_is_refused(tmp_path):
    study = explore(lambda x: math.exp(x) / (math.exp(x) + 1), {"x": (0, 200)})
    choice = study.add_rewrite("exp(x) / (1 + exp(x))", "R1")
    with pytest.raises(lab.LabError, match=r"would drop R1: it is not finite.*nearest.*study.apply"):
        choice.export(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_real_profile_or_report_confirms_the_numbering(tmp_path):
    source = "#include <math.h>\ndouble tester(double x) { return %s; }"
    kernel = loaded(tmp_path, source % "exp(x * (x * -0.5)) * cos(x * 4)")
    wave = explore(kernel, profile=upstream_file("gen2_wave"), enable_rewrites=False).apply("PT0_0")
    assert "CanonicalHash of preprocess_tester" in wave.export(tmp_path / "a").numbering
    report = upstream_file("cancellation.explain.json")
    with pytest.raises(lab.LabError, match="not the lab's"):
        wave.export(tmp_path / "b", explain=report)
    study = explore(loaded(tmp_path, source % "(1 - cos(x)) / (x * x)"), {"x": (1e-8, 1e-4)})
    assert study.apply("PT0_0").export(tmp_path / "b", explain=report).numbering.startswith("confirmed")


def test_other_files_are_not_overwritten(tmp_path):
    choice = explore(root, ROOT_INPUTS).apply("PT0_0")
    (tmp_path / "root.c").write_text("mine")
    with pytest.raises(lab.LabError, match="holds other files"):
        choice.export(tmp_path)
    assert (tmp_path / "root.c").read_text() == "mine"


@pytest.mark.parametrize("number", [1, 2])
def test_an_export_of_each_format_opens_in_a_study_that_lacks_its_rewrite(number):
    folder = Path(__file__).with_name(f"export-format-{number}")
    choice = explore(root, ROOT_INPUTS, enable_rewrites=False).apply(folder)
    assert choice.bits < 1 and choice.jit()(1e10, 1.0) == pytest.approx(-1e-10, rel=1e-14)
    with pytest.raises(lab.LabError, match="another kernel"):
        explore(lambda x: x * x + 1, {"x": (0, 1)}).apply(folder)


def test_the_command_exports(tmp_path, capsys):
    source = tmp_path / "gap.c"
    source.write_text(GAP_C)
    costs = tmp_path / "costs.csv"
    costs.write_text(COSTS.to_csv())
    args = [source, "-i", "x=10:1e10", "-i", "h=1:2", "--cost-model", costs, "--export", tmp_path / "out"]
    with warnings.catch_warnings():
        assert main(["explore", *map(str, args)]) == 0
    assert (tmp_path / "out" / "apply-rewrites.txt").read_text() in capsys.readouterr().out
