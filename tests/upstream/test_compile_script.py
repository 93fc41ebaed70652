"""What an export's compile.sh passes to the compiler, and what it makes of the answer."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support import COSTS, explore, loaded

import poseidon_lab as lab
from poseidon_lab.frontends.llvm.contraction import with_contraction
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.upstream.check_selection import output_of

pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")

GAP_C = "#include <math.h>\ndouble gap(double x, double h) { return sqrt(x + h) - sqrt(x); }\n"
GAP_INPUTS = {"x": (10, 1e10), "h": (1e-3, 10)}
ANNOTATED = "#include <poseidon/poseidon.h>\n%s"
GAP_CU = (
    ANNOTATED
    % "POSEIDON_OPTIMIZE __global__ void gap(double x, double h, double *y) { *y = sqrt(x + h) - sqrt(x); }"
)
# Asks the stand-in as Poseidon would, numbers its answers, and echoes the one that the string names.
# Variables of the environment make it go wrong in one way each.
COMPILER = """
import json, os, pathlib, subprocess, sys, tempfile
flags = dict(word.partition("=")[::2] for word in sys.argv)
pathlib.Path(flags["--log"]).write_text("\\n".join(sys.argv[1:]))
pathlib.Path(sys.argv[sys.argv.index("-o") + 1]).write_text("an object")
item = flags["-poseidon-apply-rewrites"]
with tempfile.TemporaryDirectory() as folder:
    body = "(- (sqrt (+ v5 v6)) (sqrt v5))"
    pathlib.Path(folder, "in").write_text(f'(FPCore (v5 v6) :precision binary64 :name "0" {body})')
    subprocess.run([sys.executable, flags["-poseidon-herbie-binary"], "report", folder + "/in", folder])
    (test,) = json.loads(pathlib.Path(folder, "results.json").read_text())["tests"]
answers = [test["output"], *(other[2] for other in test["cost-accuracy"][2])]
answers = answers[int(os.environ.get("DROPPED", 0)):]
if "SWAPPED" in os.environ:
    answers = [text.replace("v5", "v_").replace("v6", "v5").replace("v_", "v6") for text in answers]
if "OTHER_OUTPUT" in os.environ:
    body = "(* v5 v6)"
if "SILENT" not in os.environ:
    print(f"[poseidon] Selecting {item}: {body} -> {answers[int(item[3:])]}", file=sys.stderr)
sys.exit(int(os.environ.get("STATUS", 0)))
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return explore(loaded(tmp_path_factory.mktemp("gap"), GAP_C), GAP_INPUTS, enable_approximations=False)


def compile_with(export, **variables):
    compiler = export.folder.parent / "compiler"
    compiler.write_text(f"#!{sys.executable}\n{COMPILER}")
    compiler.chmod(0o755)
    output = export.folder.parent / "gap.o"
    log = export.folder.parent / "log"
    environment = os.environ | {"CLANG": str(compiler), "POSEIDON_PLUGIN": "plugin.so"} | variables
    command = [export.folder / "compile.sh", "-o", output, f"--log={log}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True), output, log


def test_every_ordinal_passes_with_one_folder(study, tmp_path):
    export = study.apply("R0_0").export(tmp_path / "export")
    rows = study.candidates.query("exportable and unit == 'R0'").index
    assert len(rows) > 1
    for row in rows:
        text = study.apply(row).apply_rewrites
        (export.folder / "apply-rewrites.txt").write_text(text + "\r\n")
        run, output, log = compile_with(export)
        assert (run.returncode, output.exists()) == (0, True), run.stderr
        assert f"-poseidon-apply-rewrites={text}" in log.read_text().splitlines()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"SWAPPED": "1"}, "but the compiler selected"),
        ({"OTHER_OUTPUT": "1"}, "but the compiler selected"),
        ({"DROPPED": "1"}, "R0_0 stands for .* but the compiler selected"),
        ({"SILENT": "1"}, "did not select"),
    ],
)
def test_a_compile_that_is_not_the_pick_fails_and_leaves_no_object(study, tmp_path, variables, message):
    run, output, _ = compile_with(study.apply("R0_0").export(tmp_path / "export"), **variables)
    assert run.returncode == 1 and re.search(message, run.stderr) and not output.exists()


def test_the_compilers_own_failure_is_passed_on(study, tmp_path):
    export = study.apply("R0_0").export(tmp_path / "export")
    assert compile_with(export, STATUS="7")[0].returncode == 7
    assert "Set CLANG" in compile_with(export, CLANG=str(tmp_path / "absent"))[0].stderr


@pytest.mark.parametrize(("text", "message"), [("", "means 'solve'"), ("R0_99", "none of the candidates")])
def test_a_bad_string_never_reaches_the_compiler(study, tmp_path, text, message):
    export = study.apply("R0_0").export(tmp_path / "export")
    (export.folder / "apply-rewrites.txt").write_text(text)
    run, _, log = compile_with(export)
    assert run.returncode == 1 and message in run.stderr and not log.exists()


def test_g4_has_its_own_flags_and_units(study, tmp_path):
    choice = study.apply("R0_1")
    export = choice.export(tmp_path / "a", "G4")
    assert export.flags[0].startswith("-poseidon-pin=gap:A0=(")
    names = {flag.partition("=")[0].removeprefix("-poseidon-") for flag in export.flags}
    assert {"precision-tier-step", "subgraph-split-uses", "subgraph-split-ops", "print"} <= names
    assert not {"apply-rewrites", "two-tier-step", "min-uses-split", "min-arm-samples"} & names
    assert study.apply(export.apply_rewrites) == study.apply("A0_1") == choice
    precision = study.apply("PT0_0").export(tmp_path / "b", "G4")
    assert precision.apply_rewrites == "gap:P0=All FP64(0%) + FP32(100%)"


@pytest.mark.parametrize("dialect", ["G2", "G3", "G4"])
def test_array_cores_are_always_off(study, tmp_path, dialect):
    for item in ("R0_0", "PT0_0"):
        assert "-poseidon-herbie-arrays=false" in study.apply(item).export(tmp_path / item, dialect).flags


def precision_export(kernel, folder, dialect="G2", **options):
    inputs = GAP_INPUTS
    if isinstance(kernel, lab.Kernel) and kernel.imported and kernel.imported.relaunched:
        inputs = GAP_INPUTS | {"y": lab.output(1)}
        options["launch"] = (1, 1)
    study = explore(kernel, inputs, enable_rewrites=False, **options)
    return study.apply(study.candidates.query("name == 'All FP64(0%) + FP32(100%)'")).export(folder, dialect)


@pytest.mark.parametrize(
    ("source", "suffix", "flags", "mode"),
    [
        (GAP_C, ".c", None, "on"),
        (GAP_C, ".c", "-ffast-math", "fast"),
        (GAP_C, ".c", "-ffp-contract=off", "off"),
        (GAP_CU, ".cu", None, "on"),
        (GAP_CU, ".cu", "-ffp-contract=fast", "fast"),
        (None, "", None, "off"),
    ],
)
def test_the_contraction_mode_is_stated(tmp_path, source, suffix, flags, mode):
    printed = lab.kernel("def gap(x, h):\n    return math.sqrt(x + h) - math.sqrt(x)")
    kernel = loaded(tmp_path, source, suffix, flags=flags) if source else printed
    script = (precision_export(kernel, tmp_path / "export").folder / "compile.sh").read_text()
    assert re.findall(r"-ffp-contract=(\w+)", script) == [mode]


def test_a_later_flag_undoes_an_earlier_ones_contraction():
    assert with_contraction(["-ffast-math", "-fno-fast-math"], "on")[-1] == "-ffp-contract=on"
    assert with_contraction(["-Ofast", "-ffp-model=strict"], "on")[-1] == "-ffp-contract=off"


def test_the_header_is_on_the_include_path(tmp_path):
    export = precision_export(loaded(tmp_path, GAP_CU, ".cu"), tmp_path / "export")
    include = re.search(r"-idirafter (\S+)", export.command)[1]
    assert os.path.isfile(f"{include}/poseidon/poseidon.h")


def test_g2_does_not_see_an_annotation_on_the_host(tmp_path, recwarn):
    kernel = loaded(tmp_path, ANNOTATED % GAP_C.replace("double gap", "POSEIDON_OPTIMIZE double gap"))
    precision_export(kernel, tmp_path / "later", "G3")
    assert not any("ignores" in str(warning.message) for warning in recwarn)
    with pytest.warns(lab.LabWarning, match="G2 ignores POSEIDON_OPTIMIZE on the host"):
        precision_export(kernel, tmp_path / "g2")


def test_only_g2_names_an_annotated_kernel_by_its_outlined_body(tmp_path):
    kernel = loaded(tmp_path, GAP_CU, ".cu")
    g2, g3 = (precision_export(kernel, tmp_path / dialect, dialect) for dialect in ("G2", "G3"))
    assert os.listdir(g2.folder / "poseidon.profile") == ["preprocess__Z3gapddPd_poseidon_body.fpprofile"]
    assert os.listdir(g3.folder / "poseidon.profile") == ["_Z3gapddPd.fpprofile"]
    assert g3.apply_rewrites.startswith("_Z3gapddPd:PT0=")


def test_a_kernel_is_compiled_for_the_card_that_priced_it(tmp_path):
    costs = CostModel(COSTS.rows, "a card", {"native_arch": "sm_120", "scalar_types": "double,float"})
    export = precision_export(loaded(tmp_path, GAP_CU, ".cu"), tmp_path / "a", cost_model=costs)
    assert re.findall(r"--cuda-gpu-arch=(\w+)", export.command) == ["sm_120"]
    assert lab.read_cost_model(export.folder / "cost-model.csv").header["native_arch"] == "sm_120"
    for_another = loaded(tmp_path, GAP_CU, ".cu", flags="--cuda-gpu-arch=sm_90")
    with pytest.warns(lab.LabWarning, match="priced for sm_120, but is compiled for sm_90"):
        precision_export(for_another, tmp_path / "b", cost_model=costs)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_a_float_reaches_the_marker_as_a_float(tmp_path):
    kernel = lab.kernel("def gap(x, h):\n    return math.sqrt(x + h) - math.sqrt(x)", precision="binary32")
    study = explore(kernel, GAP_INPUTS, enable_rewrites=False)
    folder = study.apply("PT0_0").export(tmp_path / "export").folder
    marker = "float __poseidon_fp_optimize(void *f, int a, float x, int b, float h) { return x - h; }"
    (tmp_path / "marker.c").write_text(f"int enzyme_const;\n{marker}\n")
    main = "float gap_optimized(float, float);\nint main(void) { return gap_optimized(7.5f, 0.5f); }\n"
    (tmp_path / "main.c").write_text(main)
    subprocess.run(["gcc", folder / "gap.c", "marker.c", "main.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 7


@pytest.mark.parametrize(
    ("words", "output"), [([], "gap.o"), (["-oa.o"], "a.o"), (["-o", "a.o", "-o", "b.o"], "b.o")]
)
def test_the_object_is_found_however_it_is_named(words, output):
    assert str(output_of(["clang", "-O2", "-c", "/src/gap.c", *words])) == output


def test_a_profile_of_an_annotated_host_function_is_read_back(tmp_path):
    kernel = loaded(tmp_path, ANNOTATED % GAP_C.replace("double gap", "POSEIDON_OPTIMIZE double gap"))
    folder = precision_export(kernel, tmp_path / "export").folder
    study = explore(kernel, profile=folder / "poseidon.profile", enable_rewrites=False)
    assert study.profile.calls == 8192
