import math

import numpy as np
import pytest
from plotly.callbacks import Points
from support import ROOT_INPUTS, as_written, explore, root

import poseidon_lab as lab


@pytest.fixture(scope="module")
def study():
    return explore(root, ROOT_INPUTS)


def test_plots_show_the_tables(study):
    choices, baseline = study.frontier.plot().data
    assert list(choices.x) == study.frontier.to_frame().predicted_cost.tolist()
    assert (baseline.x, baseline.y) == ((1.0,), (study.baseline.error,))
    np.testing.assert_array_equal(study.profile.plot().data[0].y, study.profile.to_frame().sum_sens)


def test_points_that_overflow_stay_in_the_error_plot():
    comparison = as_written(lambda x: math.sqrt(x * x), {"x": lab.all_floats()}).baseline.compare()
    (trace,) = comparison.plot().data
    assert np.isfinite(trace.x).all() and trace.y.max() == 64
    with pytest.raises(lab.LabError, match="Those are: x"):
        comparison.plot("y")


def test_clicking_a_point_compiles_it_and_plots_its_error(study):
    widget = study.widget()
    widget._frontier.data[0]._dispatch_on_click(Points(point_inds=[0]), None)
    assert widget.choice == study.frontier[0]
    np.testing.assert_array_equal(widget._errors.data[1].y, study.frontier[0].compare().plot().data[0].y)
    assert "-poseidon-apply-rewrites=" in widget._summary.value and "double root(" in widget._source.value
    assert widget.select(len(study.frontier)) == study.baseline


def test_a_users_text_stays_text():
    study = as_written('(FPCore (<b>) :name "<script>" :pre (< 1 <b> 2) (+ <b> 1))')
    pages = [
        study.widget().children[0].value,
        study.widget()._summary.value,
        study.baseline.compare()._repr_html_(),
    ]
    assert all("&lt;b&gt;" in page and "<script>" not in page for page in pages)
