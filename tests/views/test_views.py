import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from support import ROOT_INPUTS, as_written, explore, root

import poseidon_lab as lab
from poseidon_lab.ir.expr import template
from poseidon_lab.views.mathml import to_mathml
from poseidon_lab.workbench.state import TABS


@pytest.fixture(scope="module")
def study():
    return explore(root, ROOT_INPUTS)


def test_plots_show_the_tables(study):
    choices, baseline, predicted, _ = study.frontier.plot().data
    assert list(choices.x) == list(predicted.x) == study.frontier.to_frame().predicted_cost.tolist()
    assert (baseline.x, baseline.y) == ((1.0,), (study.baseline.error,))
    np.testing.assert_array_equal(study.profile.plot().data[0].y, study.profile.to_frame().sum_sens)


def test_points_that_overflow_stay_in_the_error_plot():
    comparison = as_written(lambda x: math.sqrt(x * x), {"x": lab.all_floats()}).baseline.compare()
    (trace,) = comparison.plot().data
    assert np.isfinite(trace.x).all() and trace.y.max() == 64
    with pytest.raises(lab.LabError, match="Those are: x"):
        comparison.plot("y")


def test_a_heat_maps_cells_hold_their_mean_and_their_worst_point(study):
    comparison = study.baseline.compare()
    (cells,), frame = comparison.plot("k", "b").data, comparison.to_frame()
    corner = frame[(frame.k < cells.x[1]) & (np.log10(frame.b / frame.b.min()) < cells.y[1] - cells.y[0])]
    assert cells.z[0][0] == pytest.approx(corner.bits.mean())
    assert frame.bits[cells.customdata[0][0]] == corner.bits.max()


def test_maths_is_typeset_with_its_structure():
    tree = ElementTree.fromstring(re.sub(r"&\w+;", "", to_mathml(template("(/ (* (+ a b) c) (sqrt (- a)))"))))
    above, below = tree.find(".//mfrac")
    assert "".join(above.itertext()) == "(a+b)c" and below.find("msqrt") is not None


def test_a_report_needs_no_other_file(study, tmp_path):
    study.report(path := tmp_path / "report.html", choice := study.pick(tau=1e-15))
    page = path.read_text()
    assert page.count("<svg") == 3 and "<mfrac>" in page and f"{choice.bits:.2f} bits" in page
    assert "Cancellation in" in page and not re.search("<script|src=|href=|url\\(", page)


def test_a_users_text_stays_text(tmp_path):
    study = explore('(FPCore (<i>) :name "<script>$x$" :pre (< 1 <i> 2) (- (sqrt (+ <i> 1)) (sqrt <i>)))')
    study.report(tmp_path / "report.html")
    widget, pages = study.widget(), [(tmp_path / "report.html").read_text()]
    for tab in TABS:
        widget.show_tab(tab)
        pages += [widget._page, widget._still]
    pages += [study.baseline.compare()._repr_html_(), study.baseline.trace()._repr_html_()]
    assert not any("<i>" in page or "<script>" in page for page in pages)
    assert "&lt;i&gt;" in pages[0] and "$x$" not in widget._page


def test_operations_show_what_a_choice_makes_of_them():
    study = explore(lambda x: math.exp(x) - 1, {"x": lab.log_uniform(1e-12, 1e-6)})
    assert study.apply("PT0_0").operations["precision"].tolist() == ["binary32"] * 2
    frame = study.most_accurate().operations
    assert frame["precision"].str.startswith("rewritten").all()
    assert frame["local_error"][1] > 20 > frame["local_error"][0]


def test_a_report_describes_a_point_of_many_picks_in_full(tmp_path):
    def unrelated_results(x):
        return tuple(math.exp(x[i]) * x[i] for i in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11))

    one_format = {"enable_rewrites": False, "enable_three_tier": False, "enable_multifloat": False}
    study = explore(unrelated_results, {"x": lab.uniform(1, 2, shape=12)}, two_tier_step=100, **one_format)
    study.report(tmp_path / "report.html", study.baseline)
    longest = max(study.frontier.to_frame().picks, key=len)
    assert len(longest) > 120 and longest in (tmp_path / "report.html").read_text()


def test_a_sensitivity_that_overflows_still_has_its_share():
    study = as_written(lambda x: (math.exp(x) - 1 - x) / (x * x), {"x": lab.all_floats(-30, 30)})
    assert study.baseline.operations.sensitivity.sum() == pytest.approx(1)


def test_a_line_has_the_sum_of_its_operations_shares(study):
    listing = study.panels(study.baseline).operations("sensitivity")
    assert re.findall(r"\d+%", listing) == ["100%"]


def test_the_default_trace_is_of_the_worst_value_among_several():
    def pair(x):
        return math.sqrt(x + 1) - math.sqrt(x), 1 / x - 1 / (x + 1e-3), math.sin(x) * x

    baseline = as_written(pair, {"x": (1, 1e3)}).baseline
    assert baseline.trace().ulps == baseline.compare().to_frame().ulps.max()
