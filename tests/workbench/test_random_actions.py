"""Random actions, sent from pages that are out of date, among echoes of old state that arrive late."""

import json
import math
import random

import numpy as np
import pytest
from fake_page import Page, numbers, settled, trace_named
from support import ROOT_INPUTS, explore, root, seeds

import poseidon_lab as lab

STEPS = 40
REWRITES = ["-2 * k / (b + sqrt(b * b - 4 * k)) + 0 * k", "-k / b + 0 * b", "b +"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("random") / "root.study"
    explore(root, ROOT_INPUTS).save(path)
    return path


def act(page, rng):
    """Returns the rows that the action asks for, where it names them."""
    kind = rng.choice(["point", "point", "tab", "tab", "click", "click", "menu", "slide", "sample", "form"])
    if kind == "point":
        trace = trace_named(page.frontier, rng.choice(["choices", "choices", "baseline"]))
        index = rng.randrange(len(trace["x"]))
        page.click_point(trace, index)
        return tuple(trace["meta"]["last"][index])
    if kind == "tab":
        page.use(rng.choice(page.html.select("[role=tab]")))
    elif kind == "click":
        page.use(rng.choice(page.html.select("button[data-action]:not([role=tab]), tr[data-action]")))
    elif kind == "menu":
        menu = rng.choice(page.html.select("select[data-action]"))
        page.use(menu, json.loads(rng.choice(menu.select("option"))["value"]))
    elif kind == "slide":
        page.slide(rng.randrange(-34, 1) / 2)
    elif kind == "sample" and page.errors["data"][0]["type"] == "scatter":
        trace = rng.choice(page.errors["data"])
        page.click_point(trace, rng.randrange(len(trace["meta"]["last"])))
    elif page.html.select("[data-action=add_rewrite]"):
        page.submit("add_rewrite", {"rewrite": rng.choice(REWRITES)})
    return None


def check_summary_and_plots(page, choice, study):
    units = choice.candidates.unit
    label = " + ".join(f"{unit} row {row}" for row, unit in units.items()) or "baseline"
    assert page.text(".pl-summary").startswith(f"{label}: predicted cost {choice.cost:.2f}")
    assert f"Mean error {choice.bits:.2f} bits" in page.text(".pl-summary")
    assert f"<b>{label}</b>" in page.state["_still"]

    ring = trace_named(page.frontier, "picked")
    assert (ring["x"], ring["y"]) == ([choice.cost], [max(choice.error, 1e-18)])
    assert trace_named(page.frontier, "choices")["x"] == [point.cost for point in study.frontier]
    (expected,) = choice.compare().plot(page.value("x"), map_axis(page)).data
    key = "z" if expected.type == "heatmap" else "y"
    np.testing.assert_array_equal(numbers(trace_named(page.errors, "picked")[key]), numbers(expected[key]))


def map_axis(page):
    return None if page.value("y") == page.value("x") else page.value("y")


def check_tab(page, choice, study, point):
    tab = page.text("[role=tab][aria-selected=true]")
    if tab == "Candidates":
        units = choice.candidates.unit
        rows = units.index[units == page.value("unit")].tolist() or [None]
        marked = [json.loads(row["data-args"])[1] for row in page.html.select("tr.pl-on")]
        assert marked == rows
    elif tab == "Operations" and page.pressed("Colouring") == "precision":
        rewritten = choice.operations.precision.str.startswith("rewritten").any()
        assert ("new," in page.text(".pl-tab svg")) == rewritten
    elif tab == "Trace":
        traced = choice if page.pressed("Trace of") == "picked" else study.baseline
        assert traced.trace(point).explanation in page.text(".pl-tab")
    elif tab == "Export" and page.pressed("Form") == "source" and page.html.select(".pl-tab pre"):
        assert page.text(".pl-tab pre") == choice.source(page.pressed("Language"))
    elif tab == "Keep":
        assert f"study.apply({list(choice.rows)})" in page.text(".pl-tab")


@pytest.mark.parametrize("seed", seeds(range(3), quick=1))
def test_every_panel_shows_the_same_choice(saved, seed):
    rng = random.Random(seed)
    study = lab.read_study(saved)
    widget = study.widget()
    pages = [Page(widget)]
    for _ in range(STEPS):
        # A burst of actions, none of which waits for an answer.
        for _ in range(rng.choice([1, 1, 2, 3])):
            asked = act(rng.choice(pages[-3:]), rng)
            rng.choice(pages).echo()
        if rng.random() < 0.15:
            widget.cancel()
            asked = None
        page = settled(widget)
        for late in rng.choices(pages, k=2):
            late.echo()
        assert settled(widget).state == page.state
        pages.append(page)

        if asked is not None and set(asked) <= set(study.candidates.index):
            assert widget.choice.rows == asked
        assert widget.choice == study.picks[-1]
        assert "Error:" not in page.text(".pl-notices")
        assert math.isfinite(float(page.text("output"))) and not page.state["_is_busy"]
        check_summary_and_plots(page, widget.choice, study)
        check_tab(page, widget.choice, study, widget._store.state.point)
