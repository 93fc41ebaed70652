"""The figures, made from tables that are written out here."""

import math
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poseidon_lab.plots.axes import fitted_axis
from poseidon_lab.plots.frontier import frontier_plot, mark_pick
from poseidon_lab.plots.point_errors import error_map, error_plot
from poseidon_lab.plots.still import to_svg
from poseidon_lab.plots.style import ERROR_FLOOR, new_figure

BASELINE = {"picks": "baseline", "predicted_cost": 1.0, "predicted_error": 1e-3, "measured_error": 2e-3}
FRONTIER = pd.DataFrame(
    {
        "picks": ["<cheap>", "exact"],
        "predicted_cost": [0.5, 2.0],
        "predicted_error": [1e-2, 1e-16],
        "measured_error": [3e-2, 0.0],
    }
)


def test_importing_the_plots_and_the_views_loads_neither_plotly_nor_pandas():
    code = """
import importlib, pkgutil, sys
for name in ("poseidon_lab.plots", "poseidon_lab.views"):
    for module in pkgutil.iter_modules(importlib.import_module(name).__path__, name + "."):
        importlib.import_module(module.name)
assert not {"plotly", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_measured_frontier_has_its_predictions_and_its_timings_beside_it():
    timed_frontier = FRONTIER.assign(measured_ns=[4.0, math.nan], measured_speedup=[4.0, math.nan])
    figure = frontier_plot(timed_frontier, BASELINE, measured=True)
    mark_pick(figure, 2.0, 0.0)
    choices, baseline, predicted, timed, picked = figure.data
    assert choices.y == (3e-2, ERROR_FLOOR)
    assert baseline.y == (2e-3,)
    assert predicted.y == (1e-2, 1e-16)
    assert timed.x == (0.25, None)
    assert picked.y == (ERROR_FLOOR,)
    assert "0 at 1e-18" in figure.layout.yaxis.title.text
    assert choices.hovertext[0].startswith("&lt;cheap&gt;")


def test_a_modelled_frontier_has_only_its_predictions():
    choices, _, predicted, timed = frontier_plot(FRONTIER, BASELINE).data
    assert choices.y == (1e-2, 1e-16)
    assert not predicted.x
    assert not timed.x


@settings(max_examples=40)
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=12))
def test_an_axis_keeps_the_order_and_the_signs_of_its_values(values):
    values = np.sort(values)
    positions, _ = fitted_axis("x", values)
    assert np.isfinite(positions).all()
    assert (positions[:-1] <= positions[1:]).all()
    np.testing.assert_array_equal(np.sign(positions), np.sign(values))


def test_the_ticks_of_a_log_axis_name_the_values_at_their_places():
    values = [sign * 10.0**exponent for sign in (-1, 1) for exponent in range(-5, 7)] + [0.0]
    positions, axis = fitted_axis("x", values)
    value_at = dict(zip(positions.round(9), values))
    assert len(axis["tickvals"]) > 3
    for tick, label in zip(axis["tickvals"], axis["ticktext"]):
        assert float(label) == pytest.approx(value_at[tick])


def test_a_thinned_sample_keeps_its_worst_point():
    inputs = pd.DataFrame({"constant": 1.0, "x": np.linspace(1, 2, 10_000)})
    bits = np.zeros(len(inputs))
    bits[4321] = 60
    (trace,) = error_plot(inputs, {"only": bits}).data
    assert len(trace.x) < 1300
    assert trace.customdata[trace.y.argmax()].tolist() == [inputs["x"][4321], 4321]


def test_a_heat_map_leaves_a_cell_without_points_empty():
    inputs = pd.DataFrame({"x": [1.0, 1.0, 2.0], "y": [1.0, 1.0, 2.0]})
    (cells,) = error_map(inputs, {"only": np.array([2.0, 4.0, 7.0])}, "x", "y").data
    assert [cells.z[0][0], cells.z[0][-1], cells.z[-1][-1]] == [3.0, None, 7.0]
    assert cells.customdata[0][0] == 1


def test_a_still_copy_spaces_powers_of_ten_evenly_and_leaves_out_what_has_no_place():
    figure = new_figure("Title", {"title": "x", "type": "log"}, {"title": "y"})
    assert to_svg(figure) == ""
    marker = {"color": "red", "size": 4}
    figure.add_scatter(x=[1, 10, 100, 0, 5], y=[0, 1, 2, 3, None], name="points", marker=marker)
    circles = ElementTree.fromstring(to_svg(figure)).findall("g/circle")
    left, middle, right = (float(circle.get("cx")) for circle in circles)
    assert middle - left == pytest.approx(right - middle, abs=0.2)
    heights = [float(circle.get("cy")) for circle in circles]
    assert heights == sorted(heights, reverse=True)
