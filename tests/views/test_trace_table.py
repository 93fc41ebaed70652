import math
import re

import numpy as np
import pytest
from browser import QUIET, chromium
from support import as_written

from poseidon_lab import teach


def gap(x):
    return math.sqrt(x + 1) - math.sqrt(x)


def rows_of(traced):
    return re.findall(r"<tr .*?</tr>", traced.to_html())


def test_a_correct_rounding_shows_its_error_and_its_wrong_digits():
    exact, _, root, difference = rows_of(teach.trace(gap, {"x": 1e15}))
    assert "pl-wrong" not in exact
    assert '31622776.60168379<span class="pl-wrong">173</span>' in root
    assert "31622776.60168379332" in root
    assert ">0.43<" in root
    assert "data-focus" not in root
    assert "data-focus" in difference


def test_a_loss_that_does_no_harm_is_named_but_not_highlighted():
    rows = rows_of(teach.trace(lambda x: np.fmax(gap(x), x / 3), {"x": 1e15}))
    (lost,) = [row for row in rows if "cancellation" in row]
    assert "harmless to result" in lost
    assert lost.startswith("<tr >")


def test_a_long_trace_keeps_its_blamed_row():
    def kernel(x, n: int):
        s = 0.0
        for _ in range(n):
            s += x
        near = s - 100.0
        for _ in range(n):
            near *= 1.0001
        return near

    rows = rows_of(teach.trace(kernel, {"x": 0.1, "n": 1000}))
    (focused,) = [row for row in rows if "data-focus" in row]
    assert len(rows) == 300
    assert "s - 100" in focused


@pytest.mark.filterwarnings("ignore:This is not the same real function")
def test_the_widest_numbers_fit_a_narrow_page():
    from playwright.sync_api import sync_playwright

    def kernel(a_long_name_for_an_argument):
        a_long_name_for_a_value = -a_long_name_for_an_argument - 1e-240
        return math.fma(a_long_name_for_a_value, 1.2345678901234567, a_long_name_for_an_argument * 1.2345678)

    study = as_written(lambda x: math.exp(x), {"x": (0, 0.01)})
    traces = [
        teach.trace(kernel, {"a_long_name_for_an_argument": 1e-200 / 3}),
        teach.trace(lambda x: (-x - 1e-27) / (math.exp(x * 1e-20) - 1), {"x": 1e-3 / 3}),
        study.add_rewrite("1 + x").trace(0),
    ]
    executable = chromium()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
        page = browser.new_page(viewport={"width": 640, "height": 800})
        for traced in traces:
            page.set_content(traced._repr_html_())
            assert page.locator(".pl-scroll").evaluate("box => box.scrollWidth <= box.clientWidth")
            assert page.evaluate("document.documentElement.scrollWidth") <= 640
        browser.close()
