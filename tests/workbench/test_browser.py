"""The workbench in JupyterLab, used with the mouse and the keyboard and judged by what the page shows."""

import re
from contextlib import contextmanager

import nbformat
import pytest
from browser import click_in_plot, command, cut_off, in_kernel, notebook_page, run_cell, wait_for_kernel
from playwright.sync_api import expect
from support import ROOT_INPUTS, explore, root

import poseidon_lab as lab
from poseidon_lab.targets.cuda.runtime import has_device
from poseidon_lab.workbench.state import TABS

pytestmark = pytest.mark.slow

SETUP = """\
import poseidon_lab as lab, fake_page
from poseidon_lab.solve.confirmation import confirmer
confirmer.MOST_POINTS, confirmer._EXACT_WORK = 2**14, 2**15
study = lab.read_study("root.study")
"""
CURE = "-2 * k / (b + sqrt(b * b - 4 * k)) + 0 * k"


@contextmanager
def notebook(folder, *cells, **size):
    explore(root, ROOT_INPUTS).save(folder / "root.study")
    with notebook_page(folder, [SETUP, *cells], **size) as page:
        run_cell(page, 0)
        yield page


class Shown:
    """One workbench on the page."""

    def __init__(self, cell):
        self.page = cell.page
        self.root = cell.locator(".pl-workbench")
        self.frontier, self.errors = (self.root.locator(".js-plotly-plot").nth(index) for index in (0, 1))
        self.summary = self.root.locator(".pl-summary")
        self.notices = self.root.locator(".pl-notices")
        self.tab = self.root.get_by_role("tabpanel")
        self.settle()

    def settle(self):
        expect(self.root).to_have_attribute("aria-busy", "false")

    def button(self, label):
        return self.root.get_by_role("button", name=label, exact=True)

    def field(self, label):
        return self.root.get_by_label(label, exact=True)

    def click(self, label):
        self.button(label).click()
        self.settle()

    def open_tab(self, title):
        tab = self.root.get_by_role("tab", name=title)
        tab.click()
        expect(tab).to_have_attribute("aria-selected", "true")

    def type_into(self, label, text):
        self.field(label).click()
        self.page.keyboard.press("Control+A")
        self.page.keyboard.type(text)

    def press(self, label, key):
        self.field(label).press(key)
        self.settle()

    def click_choice(self, choice):
        click_in_plot(self.frontier, *in_kernel(self.page, f"[{choice}.cost, {choice}.error]"))

    def plotted(self, plot, name, key):
        script = "(plot, [name, key]) => [...plot._fullData.find((own) => own.name === name)[key]]"
        return plot.evaluate(script, [name, key])

    def expect_choice(self, choice):
        """`choice` is an expression in the kernel. The summary and both plots must be about it."""
        self.settle()
        figures = f"[repr({choice}), {choice}.cost, {choice}.compare().plot().data[0].y.tolist()]"
        described, cost, bits = in_kernel(self.page, figures)
        label = re.match("<Choice (.*?):", described)[1]
        expect(self.summary.locator("b").first).to_have_text(label)
        expect(self.summary).to_contain_text("ns per point")
        expect(self.frontier.locator(".scatterlayer .point").first).to_be_visible()
        expect(self.errors.locator(".scatterlayer .point")).to_have_count(
            len(bits) + len(self.plotted(self.errors, "baseline", "y"))
        )
        assert self.plotted(self.frontier, "picked", "x") == [cost]
        assert self.plotted(self.errors, "picked", "y") == bits
        return label


def use_the_frontier_and_the_toolbar(page, shown):
    shown.expect_choice("study.current")
    shown.click_choice("study.frontier[0]")
    shown.expect_choice("study.frontier[0]")
    before = in_kernel(page, "study.frontier[0].points")
    shown.click("Confirm")
    after = in_kernel(page, "study.frontier[0].points")
    assert after > before
    expect(shown.summary).to_contain_text(f"on {after:,} points")

    shown.click_choice("study.baseline")
    shown.expect_choice("study.baseline")
    slider, readout = shown.root.get_by_role("slider"), shown.root.locator("output")
    slider.click()
    for _ in range(3):
        shown.settle()
        slider.press("ArrowLeft")
    shown.settle()
    expect(readout).to_have_text("1.0e-10")
    shown.expect_choice("study.pick(tau=1e-10)")

    # A slider that was dragged away and back follows the next pick all the same.
    box = slider.bounding_box()
    thumb = box["x"] + box["width"] * 7 / 17 + 1
    page.mouse.move(thumb, middle := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"], middle, steps=3)
    expect(readout).to_have_text("1.0e-17")
    page.mouse.move(thumb, middle, steps=3)
    page.mouse.up()
    shown.click_choice("study.baseline")
    expect(readout).to_have_text("3.2e-01")
    slider.press("Home")
    shown.expect_choice("study.pick(tau=1e-17)")

    shown.click("Simplest cure")
    shown.expect_choice("study.most_accurate(simplest=True)")
    expect(shown.summary).to_contain_text("Valid on b >")

    shown.click("Time all")
    timed = shown.plotted(shown.frontier, "timed", "x")
    assert len(timed) == in_kernel(page, "len(study.frontier)") and all(timed)
    if not has_device():
        shown.click("cuda")
        expect(shown.notices).to_contain_text("GPU")
    shown.click("cpu")
    expect(shown.button("cpu")).to_have_attribute("aria-pressed", "true")
    expect(shown.notices).to_be_empty()


def use_the_error_plot_and_the_trace(page, shown):
    xs, ys = (shown.plotted(shown.errors, "baseline", key) for key in "xy")
    click_in_plot(shown.errors, xs[ys.index(max(ys))], max(ys))
    shown.settle()
    point = in_kernel(page, "study.baseline.trace(widget._store.state.point).point")
    expect(shown.tab).to_contain_text(f"At {point}")
    expect(shown.tab).to_contain_text("Cancellation")
    shown.click("picked")
    expect(shown.tab).to_contain_text(f"At {point}")
    expect(shown.tab).not_to_contain_text("Cancellation")

    shown.press("and", "End")
    expect(shown.errors.locator(".hm image")).to_have_count(2)
    xs, ys = (shown.plotted(shown.errors, "baseline", key) for key in "xy")
    click_in_plot(shown.errors, (xs[2] + xs[3]) / 2, (ys[2] + ys[3]) / 2)
    shown.settle()
    in_cell = "study.baseline.trace(study.baseline.compare().plot('b', 'k').data[0].customdata[2][2]).point"
    expect(shown.tab).to_contain_text(f"At {in_kernel(page, in_cell)}")

    shown.press("and", "Home")
    shown.press("Error against", "ArrowDown")
    expect(shown.errors.locator(".xtitle")).to_have_text("k")
    expect(shown.errors.locator(".hm image, .x2tick, .x2title, .colorbar")).to_have_count(0)
    shown.press("Error against", "ArrowUp")


def use_the_candidates(page, shown):
    shown.click_choice("study.baseline")
    shown.open_tab("Candidates")
    shown.press("Unit", "Home")
    rows = in_kernel(page, "study.candidates.query('unit == \"R0\"').index.tolist()")
    lines = shown.tab.locator("tbody tr")
    expect(lines).to_have_count(len(rows) + 1)
    lines.nth(2).locator("td").first.click()
    shown.expect_choice(f"study.apply([{rows[1]}])")
    lines.nth(1).press("Enter")
    shown.expect_choice(f"study.apply([{rows[0]}])")
    expect(shown.tab).to_contain_text("How R0 was derived")
    expect(shown.tab.locator("math").first).to_be_visible()
    shown.click("code")
    expect(shown.tab.locator("table math")).to_have_count(0)

    # Opening a fold does not pick its row.
    lines.locator("summary").last.click()
    expect(lines.locator("details").last).to_have_attribute("open", "")
    shown.expect_choice(f"study.apply([{rows[0]}])")

    shown.type_into("Your rewrite", "b +")
    shown.click("Add rewrite")
    expect(shown.notices).to_contain_text("not a formula")
    expect(shown.field("Your rewrite")).to_have_value("b +")
    shown.type_into("Your rewrite", CURE)
    for _ in range(2):
        shown.press("Your rewrite", "Enter")
        expect(lines).to_have_count(len(rows) + 2)
    expect(shown.tab.locator("tr.pl-on")).to_contain_text("yours")
    shown.click("Remove")
    expect(lines).to_have_count(len(rows) + 1)
    shown.expect_choice("study.baseline")


def use_the_operations_and_the_export(page, shown):
    row = in_kernel(page, "int(study.candidates.query('unit == \"R0\" and exportable').index[0])")
    shown.tab.locator(f"tr[data-args='[\"R0\", {row}]'] td").first.click()
    shown.open_tab("Operations")
    shown.press("Subgraph", "End")
    for colouring, words in {"local error": "bits", "precision": "new, f64", "sensitivity": "%"}.items():
        shown.click(colouring)
        expect(shown.tab.locator("svg")).to_contain_text(words)

    shown.open_tab("Export")
    shown.button("Copy").first.click()
    expect(shown.button("Copied")).to_be_visible()
    pins = in_kernel(page, f"study.apply([{row}]).apply_rewrites")
    assert page.evaluate("navigator.clipboard.readText()") == f"-poseidon-apply-rewrites={pins}"
    for language in ("python", "cuda", "fpcore", "llvm", "c"):
        shown.field("Language").get_by_text(language, exact=True).click()
        shown.settle()
        source = in_kernel(page, f"study.apply([{row}]).source({language!r})")
        assert shown.tab.locator("pre").text_content() == source
    shown.click("diff")
    expect(shown.tab.locator(".pl-added").first).to_be_visible()
    shown.click("source")
    expect(shown.tab.locator(".pl-added")).to_have_count(0)


def test_every_control_that_picks_or_shows(tmp_path):
    with notebook(tmp_path, "widget = study.widget()\nwidget") as page:
        shown = Shown(run_cell(page, 1))
        use_the_frontier_and_the_toolbar(page, shown)
        use_the_error_plot_and_the_trace(page, shown)
        use_the_candidates(page, shown)
        use_the_operations_and_the_export(page, shown)

        page.set_viewport_size({"width": 1024, "height": 1300})
        for title in TABS:
            shown.open_tab(title)
            shown.settle()
            assert cut_off(shown.root) == []


def cancel_a_pick(page, shown):
    shown.open_tab("Export")
    shown.settle()
    before = shown.root.inner_text()
    in_kernel(page, "compiling.shut()")
    shown.click_choice("study.baseline")
    shown.button("Cancel").click()
    shown.settle()
    shown.root.get_by_role("slider").press("Home")
    expect(shown.root.locator("output")).to_have_text("1.0e-17")
    shown.button("Cancel").click()
    shown.settle()
    in_kernel(page, "compiling.open()")
    shown.expect_choice("study.frontier[0]")
    assert shown.root.inner_text() == before


def explore_again(page, shown):
    shown.open_tab("Inputs")
    shown.type_into("Greatest b", "2e1")
    shown.field("Distribution of b").press("Home")
    # What was typed outlasts a visit to another tab.
    shown.open_tab("Keep")
    shown.open_tab("Inputs")
    in_kernel(page, "exploring.shut()")
    shown.button("Explore again").click()
    shown.button("Time all").click()
    expect(shown.root).to_contain_text("Waiting to time")
    shown.open_tab("Keep")
    in_kernel(page, "exploring.open()")
    shown.settle()
    expect(shown.root.locator(".pl-title")).to_contain_text("b ~ uniform(10, 20)")
    assert all(shown.plotted(shown.frontier, "timed", "x"))


def keep_the_work(page, shown, folder):
    shown.type_into("Variable for the study", "lab")
    shown.click("Assign variables")
    expect(shown.notices).to_contain_text("lab holds a value of type module")
    shown.type_into("Variable for the study", "narrow")
    shown.press("Variable for the pick", "Enter")
    label = shown.expect_choice("choice")
    assert in_kernel(page, "narrow is not study and choice == narrow.picks[-1]")

    shown.click("Save study")
    expect(shown.notices).to_contain_text("root.study exists already")
    shown.click("Replace it")
    assert "b ~ uniform(10, 20)" in repr(lab.read_study(folder / "root.study"))
    shown.click("Write report")
    report = (folder / "root.html").read_text()
    assert "b ~ uniform(10, 20)" in report and f"<b>{label}</b>" in report


def test_two_workbenches_cancelling_exploring_and_keeping(tmp_path):
    gates = 'compiling = fake_page.Gate(lab.Choice, "compare")\n'
    gates += 'exploring = fake_page.Gate(lab.Study, "with_inputs")\nstudy'
    with notebook(tmp_path, gates, "study", height=2400) as page:
        first, second = Shown(run_cell(page, 1)), Shown(run_cell(page, 2))
        second.click_choice("study.baseline")
        first.click_choice("study.frontier[0]")
        first.expect_choice("study.frontier[0]")
        second.expect_choice("study.baseline")
        cancel_a_pick(page, first)
        explore_again(page, first)
        keep_the_work(page, first, tmp_path)
        second.expect_choice("study.baseline")
        expect(page.locator(".pl-still:visible")).to_have_count(0)


def save(page):
    page.keyboard.press("Control+s")
    page.wait_for_function("!jupyterapp.shell.currentWidget.context.model.dirty")


def expect_only_a_still_copy(page, label):
    panel = page.locator(f"[id='{page.evaluate('jupyterapp.shell.currentWidget.id')}']")
    still = panel.locator(".pl-still")
    expect(still.locator("b").nth(1)).to_have_text(label)
    expect(still.locator("img")).to_have_count(2)
    for image in still.locator("img").all():
        expect(image).to_be_visible()
        expect(image).to_have_js_property("naturalWidth", 400)
    assert not re.search("model not found|Loading widget|Error displaying|Counting", panel.inner_text())


def test_a_reload_a_save_a_restart_and_a_reopening_without_a_kernel(tmp_path):
    bar = "from poseidon_lab.progress import progress_bar\nsum(progress_bar(range(3), 'Count' + 'ing', True))"
    with notebook(tmp_path, bar, "study") as page:
        run_cell(page, 1)
        shown = Shown(run_cell(page, 2))
        shown.click_choice("study.frontier[0]")
        label = shown.expect_choice("study.frontier[0]")
        save(page)
        assert f"<b>{label}</b>" in (tmp_path / "test.ipynb").read_text()

        page.reload()
        wait_for_kernel(page)
        shown.expect_choice("study.frontier[0]")
        shown.click_choice("study.frontier[1]")
        label = shown.expect_choice("study.frontier[1]")
        expect(page.locator(".pl-still:visible")).to_have_count(0)
        save(page)

        page.get_by_role("button", name="Restart the kernel", exact=True).click()
        page.locator(".jp-Dialog .jp-mod-accept").click()
        expect_only_a_still_copy(page, label)

        saved = nbformat.read(tmp_path / "test.ipynb", 4)
        nbformat.write(saved, tmp_path / "trusted.ipynb")
        # A notebook is trusted only for as long as it is just what this user saved.
        saved.cells[0].source += "# From a colleague."
        nbformat.write(saved, tmp_path / "untrusted.ipynb")
        for name, is_trusted in {"trusted.ipynb": True, "untrusted.ipynb": False}.items():
            command(page, "docmanager:open", path=name, kernelPreference={"shouldStart": False})
            page.wait_for_function(f"jupyterapp.shell.currentWidget.title.label === {name!r}")
            expect_only_a_still_copy(page, label)
            panel = "jupyterapp.shell.currentWidget"
            assert page.evaluate(f"{panel}.model.cells.get(2).trusted") == is_trusted
            assert page.evaluate(f"{panel}.sessionContext.session") is None


# The fitting waits until the page has been looked at.
HELD_FITTING = """\
import os, time
from poseidon_lab.candidates import approximating
fit = approximating._with_units
def held(*args):
    while not os.path.exists("seen"):
        time.sleep(0.05)
    os.remove("seen")
    return fit(*args)
approximating._with_units = held
study = lab.explore(*lab.gallery.example("softplus"), cost_model=study.cost_model, workers=2)
study"""


def test_a_provisional_frontier_is_shown_in_the_cell_and_in_the_workbench(tmp_path):
    def look_at_provisional(within, name):
        provisional = within.locator(".pl-provisional")
        expect(provisional).to_contain_text("Provisional frontier")
        expect(provisional.locator("circle").nth(1)).to_be_visible()
        page.screenshot(path=tmp_path / f"{name}.png")
        (tmp_path / "seen").touch()
        expect(provisional).to_have_count(0)

    with notebook(tmp_path, HELD_FITTING) as page:
        cell = page.locator(".jp-CodeCell").nth(1)
        cell.locator(".cm-content").click()
        page.keyboard.press("Control+Enter")
        look_at_provisional(cell, "cell")
        shown = Shown(cell)
        shown.open_tab("Inputs")
        shown.button("Explore again").click()
        look_at_provisional(shown.root, "workbench")
        shown.settle()
