import json
import math
import threading

import numpy as np
import pytest
from browser import click_marker, command, in_kernel, notebook_page
from support import COSTS, ROOT_INPUTS, explore, root

import poseidon_lab as lab
from poseidon_lab.backends.cuda import has_device
from poseidon_lab.progress import pulse


@pytest.fixture
def widget():
    return explore(root, ROOT_INPUTS).widget()


def test_a_pick_is_compiled_plotted_and_timed(widget):
    choice = widget.select(0)
    np.testing.assert_array_equal(widget._errors.data[1].y, choice.compare().plot().data[0].y)
    assert choice == widget.study.frontier[0] == widget.study.picks[-1] and " ns</b>" in widget._summary.value
    widget._tolerance.value = 1e-15
    widget.wait()
    assert widget.choice == widget.study.pick(tau=1e-15) and widget._frontier.data[-1].x == (
        widget.choice.cost,
    )


def test_the_candidates_tab_follows_the_pick(widget):
    table = widget.study.candidates
    for unit in ("PT0", "R1"):
        widget.select(widget.study.apply([int(table.index[table.unit == unit][0])]))
        assert widget._candidates.unit.value == unit
    widget.choose("R1", None)
    assert widget._candidates.unit.value == "R1"


def test_a_hand_made_pick_explains_its_conflict(widget):
    table = widget.study.candidates
    wide, narrow, sweep = (int(table.index[table.unit == unit][0]) for unit in ("R0", "R1", "PT0"))
    widget.select(widget.study.apply([wide, sweep]))
    assert widget.choose("R1", narrow).rows == (narrow, sweep)
    assert f"Row {wide} was unpicked: R1 and R0 replace the same value" in widget._message.value
    assert widget.choose("R1", None).rows == (sweep,)


def test_typed_rewrites_and_ranges(widget):
    assert widget.add_rewrite("-2 * k / (b + sqrt(b * b - 4 * k))", "R0").bits < 1
    widget.add_rewrite("k", "R0")
    assert "not the same real function" in widget._message.value
    inputs = widget._tabs[3]
    inputs.fields["b"][2].value = "20"
    assert (
        widget.set_inputs(inputs.ranges()).baseline.bits < 10 and "log_uniform(10, 20)" in widget._title.value
    )


def test_every_kind_of_unit_has_its_own_label_and_takes_a_rewrite():
    widget = explore(lambda x: math.exp(x) - 1, {"x": (0.1, 1)}, storage="binary32").widget()
    units = {unit: label for label, unit in widget._candidates.unit.options}
    first = widget.study.candidates.drop_duplicates("kind")
    words = {"approximation": "fit or fuse", "double-double": "double-double", "storage": "storage"}
    for kind, label in words.items():
        ((row, unit),) = first.unit[first.kind == kind].items()
        assert label in units[unit]
        widget.select(widget.study.baseline)
        widget.choose(unit, row)
        assert "nan" not in widget._candidates.pane.value
        assert widget.add_rewrite("expm1(x)").candidates.unit.iloc[-1] == "R0"


def test_errors_appear_in_the_widget(widget):
    widget._candidates.own.value = "b +"
    widget._candidates.box.children[2].children[1].click()
    widget.wait()
    assert "not a formula" in widget._message.value
    if not has_device():
        widget._device.value = "cuda"
        widget.wait()
        assert "GPU" in widget._message.value and widget._device.value == "cpu"


def test_a_newer_pick_supersedes_and_cancel_ends_a_job(widget):
    started, done = threading.Event(), []

    def endless():
        started.set()
        while True:
            pulse(("Searching", 0.5))

    widget._later("search", endless)
    started.wait()
    for point in range(3):
        widget._later("pick", lambda point=point: done.append(point))
    widget._later("search", lambda: done.append("next"))
    widget.wait()
    started.clear()
    widget._later("search", endless)
    started.wait()
    widget.cancel()
    widget.wait()
    assert done == [2, "next"] and widget._busy.layout.display == "none"


def test_tabs_and_the_heat_map(widget):
    widget.select(0)
    assert widget.trace({"b": 1e9, "k": 1.0}, of="baseline").explanation.startswith("Cancellation")
    widget.show_tab("Export", "python", "diff")
    assert "pl-added" in widget._tabs[4].pane.value
    widget.plot_against("b", "k")
    assert [trace.visible for trace in widget._errors.data] == [False, False, True, True]
    json.dumps([widget._errors.data[2].z, *(trace.x for trace in widget._frontier.data)], allow_nan=False)
    with pytest.raises(lab.LabError, match="no setting"):
        widget.show_tab("Export", "cobol")


def test_operations_show_what_a_choice_makes_of_them():
    study = explore(lambda x: math.exp(x) - 1, {"x": lab.log_uniform(1e-12, 1e-6)})
    assert study.apply("PT0_0").operations["precision"].tolist() == ["binary32"] * 2
    frame = study.most_accurate().operations
    assert (
        frame["precision"].str.startswith("rewritten").all()
        and frame["local_error"][1] > 20 > frame["local_error"][0]
    )


def test_in_jupyterlab(tmp_path):
    from playwright.sync_api import expect

    COSTS.save(tmp_path / "costs.csv", native_arch="x86-64")
    cell = "import poseidon_lab as lab, poseidon_lab.views.widget as views\n"
    cell += "study = lab.explore(*lab.gallery.example('quadratic_root'), cost_model='costs.csv')\n"
    cell += "views.show(study, w := study.widget())"
    with notebook_page(tmp_path, [cell]) as page:
        expect.set_options(timeout=60_000)
        command(page, "notebook:run-all-cells")
        bench, still = page.locator(".pl-workbench"), page.locator("[id^=still-]")
        errors = bench.locator(".js-plotly-plot").nth(1)

        def shows(choice):
            expect(bench).to_contain_text(in_kernel(page, f"f'Mean error {{{choice}.bits:.2f}} bits'")[1:-1])
            expected = float(in_kernel(page, f"float({choice}.compare().plot().data[0].y.sum())"))
            same = "([plot, sum]) => Math.abs([...plot._fullData.find((d) => d.index === 1).y]"
            same += ".reduce((a, b) => a + b) - sum) < 1e-6"
            page.wait_for_function(same, arg=[errors.element_handle(), expected])

        expect(bench).to_contain_text("ns per point")
        expect(still).to_be_hidden()
        widths = bench.locator(".js-plotly-plot").evaluate_all("all => all.map((p) => p._fullLayout._size.w)")
        assert min(widths) > 280
        click_marker(page, 0, 0, 0)
        shows("study.frontier[0]")

        rows = "study.candidates.query('unit == \"R0\" and exportable').index[-1]"
        row = in_kernel(page, f"int({rows})")
        bench.locator("select").nth(2).select_option(index=0)
        bench.locator(f"tr[data-click='{row}']").click()
        shows(f"study.apply([{row}])")

        click_marker(page, 1, 0, 5)
        expect(bench).to_contain_text("bits lost")
        traced = in_kernel(page, "study.baseline.trace(w._tracing.point).point")[1:-1]
        expect(bench).to_contain_text(f"At {traced}")

        bench.locator(".lm-TabBar-tabLabel", has_text="Export").click()
        bench.get_by_role("button", name="Copy").first.click()
        expect(bench).to_contain_text("Copied")
        pins = in_kernel(page, f"str(study.apply([{row}]).apply_rewrites)")[1:-1]
        assert page.evaluate("navigator.clipboard.readText()") == f"-poseidon-apply-rewrites={pins}"
        command(page, "docmanager:save")
    assert "<svg" in (tmp_path / "test.ipynb").read_text()
