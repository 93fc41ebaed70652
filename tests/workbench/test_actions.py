import math
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from fake_page import Gate, Page, numbers, settled, trace_named
from support import ROOT_INPUTS, as_written, explore, root

import poseidon_lab as lab
from poseidon_lab import emit
from poseidon_lab.targets.cuda.runtime import has_device
from poseidon_lab.targets.registry import TARGET_NAMES
from poseidon_lab.workbench.state import LANGUAGES, TARGETS

CURE = "-2 * k / (b + sqrt(b * b - 4 * k)) + 0 * k"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("workbench") / "root.study"
    explore(root, ROOT_INPUTS).save(path)
    return path


@pytest.fixture
def widget(saved):
    widget = lab.read_study(saved).widget()
    yield widget
    widget.cancel()


def first_row(study, unit):
    table = study.candidates
    return int(table.index[table.unit == unit][0])


def test_every_language_and_every_target_has_a_button():
    assert emit.LANGUAGES == LANGUAGES
    assert list(TARGET_NAMES) == TARGETS


def test_a_doubt_about_a_pick_is_shown_once():
    widget = as_written(root, {"b": np.linspace(10, 20, 20), "k": 1.0}).widget()
    (doubt,) = widget.tolerate(1e-3).doubts
    assert doubt in Page(widget).text(".pl-summary")
    assert Page(widget).text(".pl-notices") == ""


def test_a_pick_is_compiled_plotted_and_timed(widget):
    choice = widget.select(0)
    page = Page(widget)
    plotted = numbers(trace_named(page.errors, "picked")["y"])
    np.testing.assert_array_equal(plotted, choice.compare().plot().data[0].y)
    assert choice == widget.study.frontier[0] == widget.study.picks[-1]
    assert "ns per point" in page.text(".pl-summary")

    page.slide(-15)
    page = settled(widget)
    assert widget.choice == widget.study.pick(tau=1e-15)
    assert trace_named(page.frontier, "picked")["x"] == [widget.choice.cost]
    assert page.text("output") == "1.0e-15"


def test_the_candidates_tab_follows_the_pick(widget):
    for unit in ("PT0", "R1"):
        widget.select(widget.study.apply([first_row(widget.study, unit)]))
        assert Page(widget).value("unit") == unit
    widget.choose("R1", None)
    assert Page(widget).value("unit") == "R1"


def test_a_hand_made_pick_explains_its_conflict(widget):
    wide, narrow, sweep = (first_row(widget.study, unit) for unit in ("R0", "R1", "PT0"))
    widget.select(widget.study.apply([wide, sweep]))
    assert widget.choose("R1", narrow).rows == (narrow, sweep)
    assert f"Row {wide} was unpicked: R1 and R0 replace the same value" in Page(widget).text(".pl-notices")
    assert widget.choose("R1", None).rows == (sweep,)
    assert Page(widget).text(".pl-notices") == ""


def test_a_typed_rewrite_is_added_once_and_can_be_removed(widget):
    count = len(widget.study.candidates)
    widget.select(widget.study.baseline)
    widget.show_tab("Candidates", "R0")
    for _ in range(2):
        Page(widget).submit("add_rewrite", {"rewrite": CURE})
    page = settled(widget)
    assert widget.choice.rows == (count,) and widget.choice.bits < 1
    assert len(widget.study.candidates) == count + 1

    page.use(page.button("Remove"))
    assert settled(widget).button("Remove") is None
    assert widget.choice == widget.study.baseline and len(widget.study.candidates) == count


def test_the_labs_warnings_appear_in_the_widget(widget):
    widget.add_rewrite("k", "R0")
    assert "not the same real function" in Page(widget).text(".pl-notices")
    widget.remove_rewrite(widget.study.candidates.index[-1])
    with pytest.warns(lab.LabWarning, match="30 of 300 rows are left out"):
        widget.set_inputs(b=np.ma.masked_less(np.linspace(10, 20, 300), 11))
    assert "30 of 300 rows are left out" in Page(widget).text(".pl-notices")


def test_every_kind_of_unit_has_its_own_label_and_takes_a_rewrite():
    widget = explore(lambda x: math.exp(x) - 1, {"x": (0.1, 1)}, storage="binary32").widget()
    first = widget.study.candidates.drop_duplicates("kind")
    words = {"approximation": "fit or fuse", "double-double": "double-double", "storage": "storage"}
    for kind, label in words.items():
        ((row, unit),) = first.unit[first.kind == kind].items()
        widget.select(widget.study.baseline)
        widget.choose(unit, row)
        page = Page(widget)
        assert label in page.text("select[name=unit] [selected]")
        assert all(float(cell.get_text()) >= 0 for cell in page.html.select("tbody td:last-child"))
        assert widget.add_rewrite("expm1(x) * 1").candidates.unit.iloc[-1] == "R0"


def test_an_error_appears_in_the_widget_and_changes_nothing():
    widget = as_written(root, ROOT_INPUTS).widget()
    before = widget.choice
    Page(widget).submit("add_rewrite", {"rewrite": "b +"})
    first = settled(widget).text(".pl-notices")
    Page(widget).slide(-17)
    page = settled(widget)
    assert first and "1e-17" in page.text(".pl-notices") and first not in page.text(".pl-notices")
    assert widget.choice == before == widget.study.picks[-1]


@pytest.mark.parametrize(
    ("method", "args", "words"),
    [
        ("select", [99], "nor a point from 0"),
        ("choose", ["R9", None], "no unit"),
        ("choose", ["PT0", 0], "not one of PT0's"),
        ("show_tab", ["Export", "cobol"], "no setting"),
        ("show_tab", ["Import"], "The tabs are"),
        ("plot_against", ["b", "c"], "Those are: b, k"),
        ("trace", [{"c": 1}], "no argument 'c'"),
        ("run_on", ["tpu"], "'cpu' or 'cuda'"),
    ],
)
def test_a_method_raises_and_leaves_the_page(widget, method, args, words):
    before = Page(widget).state
    with pytest.raises(lab.LabError, match=words):
        getattr(widget, method)(*args)
    assert Page(widget).state == before


def test_a_newer_pick_supersedes_an_older_one(widget, monkeypatch):
    gate = Gate(lab.Choice, "compare", monkeypatch.setattr)
    page, picks = Page(widget), widget.study.picks
    gate.shut()
    for point in (0, 1):
        page.click_point(trace_named(page.frontier, "choices"), point)
    gate.wait_until_reached()
    page.click_point(trace_named(page.frontier, "baseline"), 0)
    gate.open()
    widget.wait()
    assert widget.study.picks == [*picks, widget.study.baseline]


def test_a_cancelled_pick_leaves_no_trace(widget, monkeypatch):
    gate = Gate(lab.Choice, "source", monkeypatch.setattr)
    widget.show_tab("Export")
    page, choice = Page(widget), widget.choice
    gate.shut()
    page.click_point(trace_named(page.frontier, "choices"), 0)
    gate.wait_until_reached()
    Page(widget).use(Page(widget).button("Cancel"))
    gate.open()
    assert settled(widget).html == page.html
    assert widget.choice == choice == widget.study.picks[-1]


def test_an_exploration_outlasts_other_actions(widget, monkeypatch):
    gate = Gate(lab.Study, "with_inputs", monkeypatch.setattr)
    widget.show_tab("Inputs")
    page, old = Page(widget), widget.study
    gate.shut()
    page.submit("explore", {"hi b": " 2e1 "})
    page.use(page.button("Time all"))
    assert widget.select(0) == old.frontier[0]
    gate.open()
    assert "b ~ log_uniform(10, 20), k ~ uniform(0.001, 10)" in settled(widget).text(".pl-title")
    assert widget.study.frontier.to_frame().measured_ns.notna().all()

    choice = widget.choice
    page.click_point(trace_named(page.frontier, "baseline"), 0)
    assert "earlier study" in settled(widget).text(".pl-notices") and widget.choice == choice


def test_exploring_again_keeps_typed_rewrites():
    widget = as_written(root, ROOT_INPUTS).widget()
    typed = widget.add_rewrite(CURE).candidates.name.item()
    study = widget.set_inputs(b=(10, 20))
    assert study.candidates.name[study.candidates.kind == "user"].tolist() == [typed]
    assert study.picks == [widget.choice]


def test_a_failed_explorations_message_survives_the_job_behind_it(widget, monkeypatch):
    gate = Gate(lab.Study, "with_inputs", monkeypatch.setattr)
    widget.show_tab("Inputs")
    page = Page(widget)
    gate.shut()
    page.submit("explore", {"lo b": "0.001", "hi b": "0.002"})
    page.use(page.button("Time all"))
    gate.open()
    assert "valid" in settled(widget).text(".pl-notices")


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ({"lo b": "1,5"}, "b: '1,5' is not a number"),
        ({"lo b": ""}, "b: '' is not a number"),
        ({"lo b": "\u22121"}, "b: log_uniform(-1, 10000000000.0): a log range cannot"),
        ({"hi k": "nan"}, "k: uniform(0.001, nan): lo and hi must not be NaN"),
    ],
)
def test_a_bad_range_is_named(widget, typed, words):
    widget.show_tab("Inputs")
    Page(widget).submit("explore", typed)
    assert words in settled(widget).text(".pl-notices")


def test_editing_one_input_keeps_the_nature_of_the_others():
    def scale(v, out, n, shift, x):
        for i in range(n):
            v[i] = v[i] * x + shift
            out[i] = v[i]

    inputs = {"v": lab.inout(lab.uniform(1, 2, shape=3)), "out": lab.output(3), "n": 3, "shift": 0.1}
    widget = as_written(scale, inputs | {"x": np.linspace(1, 2, 300)}).widget()
    widget.show_tab("Inputs")
    Page(widget).submit("explore", {"hi v": "4", "value n": "2"})
    page = settled(widget)
    assert "v ~ uniform(1, 4, shape=(3,)), n = 2, shift = 0.1, x from data" in page.text(".pl-title")


def test_editing_one_range_of_a_precondition_keeps_the_other():
    widget = as_written("(FPCore (x y) :pre (and (< 1 x 2) (< 3 y 4)) (- x y))").widget()
    widget.show_tab("Inputs")
    Page(widget).submit("explore", {"hi x": "1.5"})
    widget.wait()
    frame = widget.choice.compare().to_frame()
    assert frame.x.between(1, 1.5).all() and frame.y.between(3, 4).all()


def test_two_workbenches_keep_their_own_picks_and_share_the_study(widget):
    other = widget.study.widget()
    choice = other.choice
    (row,) = widget.add_rewrite(CURE, "R0").rows[:1]
    widget.measure()
    other.show_tab("Candidates", "R0")
    page = Page(other)
    assert other.choice == choice != widget.choice and page.button("Remove")
    assert None not in trace_named(page.frontier, "timed")["x"]

    page.use(page.button("Remove"))
    other.wait()
    widget.show_tab("Keep")
    assert f"Row {row} was unpicked" in Page(widget).text(".pl-notices")
    assert widget.choice == widget.study.baseline


def test_a_cancelled_click_undoes_nothing_that_a_cell_did(widget, monkeypatch):
    gate = Gate(lab.Choice, "compare", monkeypatch.setattr)
    page = Page(widget)
    gate.shut()
    page.click_point(trace_named(page.frontier, "choices"), 0)
    gate.wait_until_reached()
    with ThreadPoolExecutor(1) as cell:
        adding = cell.submit(widget.study.add_rewrite, CURE, "R0")
        # Time enough to finish, were it not made to wait for the click.
        wait([adding], timeout=1)
        widget.cancel()
        widget.wait()
    assert (
        widget.study.picks[-1] == adding.result() and adding.result().rows[0] in widget.study.candidates.index
    )


def test_a_save_is_of_the_pick_that_was_clicked_before_it(widget, monkeypatch, tmp_path):
    gate = Gate(lab.Choice, "compare", monkeypatch.setattr)
    widget.show_tab("Keep")
    page = Page(widget)
    gate.shut()
    page.click_point(trace_named(page.frontier, "choices"), 0)
    page.submit("save", {"path": str(tmp_path / "a.study")})
    page.click_point(trace_named(page.frontier, "choices"), 1)
    gate.open()
    widget.wait()
    assert lab.read_study(tmp_path / "a.study").picks[-1].rows == widget.study.frontier[0].rows
    assert widget.choice == widget.study.frontier[1]


def test_inputs_from_code_supersede_those_from_a_click(monkeypatch):
    widget = as_written(root, ROOT_INPUTS).widget()
    gate = Gate(lab.Study, "with_inputs", monkeypatch.setattr)
    widget.show_tab("Inputs")
    gate.shut()
    Page(widget).submit("explore", {"hi b": "20"})
    gate.wait_until_reached()
    monkeypatch.undo()
    study = widget.set_inputs(b=(30, 40))
    gate.open()
    widget.wait()
    assert widget.study is study


def test_a_trace_and_a_heat_map(widget):
    assert widget.trace({"b": 1e9, "k": 1.0}, of="baseline").explanation.startswith("Cancellation")
    widget.plot_against("b", "k")
    assert [trace["type"] for trace in Page(widget).errors["data"]] == ["heatmap", "heatmap"]
    widget.plot_against("k")
    assert "xaxis2" not in Page(widget).errors["layout"]


def test_the_switch_to_a_gpu_and_back(widget, simulated):
    widget.measure()
    page = Page(widget)
    cpu = widget.choice.time().device
    page.use(page.button("cuda"))
    page = settled(widget)
    gpu = widget.choice.compare(target="cuda")
    assert page.pressed("Target") == "cuda" and page.text(".pl-notices") == ""
    assert f"ns per point on {gpu.device}" in page.text(".pl-summary") and gpu.device != cpu
    np.testing.assert_array_equal(numbers(trace_named(page.errors, "picked")["y"]), gpu.plot().data[0].y)
    # The CPU's timings are not passed off as the GPU's.
    assert sum(x is not None for x in trace_named(page.frontier, "timed")["x"]) == 1

    widget.run_on("cpu")
    page = Page(widget)
    assert f"ns per point on {cpu}" in page.text(".pl-summary")
    assert None not in trace_named(page.frontier, "timed")["x"]


@pytest.mark.skipif(has_device(), reason="needs a machine without a GPU")
def test_the_switch_to_a_gpu_that_is_not_there(widget):
    before = Page(widget)
    before.use(before.button("cuda"))
    page = settled(widget)
    assert "GPU" in page.text(".pl-notices") and page.pressed("Target") == "cpu"
    assert page.text(".pl-summary") == before.text(".pl-summary")


def test_files_are_of_the_study_on_show_and_replace_none_unasked(widget, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.study").write_text("mine")
    widget.set_inputs(b=(10, 20))
    choice = widget.select(0)
    widget.study.apply([])
    widget.show_tab("Keep")
    Page(widget).submit("save", {"path": ' "~/a.study" '})
    page = settled(widget)
    assert (tmp_path / "a.study").read_text() == "mine"

    page.use(page.button("Replace it"))
    page.submit("report", {"path": "~/a.html"})
    widget.wait()
    assert lab.read_study(tmp_path / "a.study").picks[-1].rows == choice.rows
    assert "b ~ uniform(10, 20)" in (tmp_path / "a.html").read_text()


def test_the_export_tab_writes_a_package_and_explains_a_refusal(widget, tmp_path):
    widget.show_tab("Export")
    Page(widget).submit("package", {"path": str(tmp_path / "fast"), "name": "fast_root"})
    assert f"pip install {tmp_path / 'fast'}" in settled(widget).text(".pl-notices")
    assert (tmp_path / "fast" / "src" / "fast_root" / "__init__.py").exists()
    Page(widget).submit("package", {"path": str(tmp_path), "name": ""})
    assert "holds files, and no earlier package" in settled(widget).text(".pl-notices")


@pytest.mark.parametrize(
    ("path", "words"), [("", "Type the name"), (".", "cannot be written"), ("a" * 300, "cannot be written")]
)
def test_a_bad_path_is_explained(widget, tmp_path, monkeypatch, path, words):
    monkeypatch.chdir(tmp_path)
    widget.show_tab("Keep")
    Page(widget).submit("save", {"path": path})
    assert words in settled(widget).text(".pl-notices")
