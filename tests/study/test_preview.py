"""The provisional frontier that is shown while an exploration runs."""

import io
import re
import sys
from xml.etree import ElementTree

from support import ROOT_INPUTS, explore, root

from poseidon_lab.progress import progress_bar, provisional_display, watched
from poseidon_lab.views.provisional import Point, provisional


def test_the_frontier_is_shown_as_it_grows_and_the_study_is_the_same():
    events = []
    with watched(lambda stage: stage and events.append(stage[0]), events.append):
        study = explore(root, ROOT_INPUTS)
    shown = [event for event in events if not isinstance(event, str)]
    assert shown.pop() is None
    assert events.index(shown[0]) < events.index("Searching for rewrites")
    errors = [float(re.match(r"so far error (\S+)", each.text)[1]) for each in shown]
    assert errors == sorted(errors, reverse=True)
    assert errors[0] == float(f"{study.baseline.error:.0e}")
    assert errors[-1] == float(f"{min(choice.error for choice in study.frontier):.0e}")

    unseen = explore(root, ROOT_INPUTS)
    assert study.candidates.equals(unseen.candidates)
    assert study.frontier.to_frame().equals(unseen.frontier.to_frame())


def test_the_drawing_has_each_point_in_its_place():
    result = provisional([Point(0.25, 1e-7), Point(0.5, 1e-12), Point(2.5, 0.0)], baseline=Point(1, 1e-3))
    assert result.text == "so far error 0e+00 at cost 2.50, 1e-07 at 0.25"
    page = ElementTree.fromstring(result.html)
    assert page.find(".//b").text == "Provisional frontier"
    across, down = ([float(each.get(name)) for each in page.iter("circle")] for name in ("cx", "cy"))
    assert len(across) == 3 and across == sorted(across) and down == sorted(down)
    assert across[1] < float(page.find(".//rect").get("x")) < across[2]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminals_bar_says_the_best_so_far(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with provisional_display(show=True) as show:
        for _ in progress_bar(range(2), "Searching", show=True, delay=60):
            show(provisional([Point(1, 1e-3)], Point(1, 1e-3)))
    *lines, last, _ = sys.stderr.getvalue().split("\r")
    assert "Searching: 0/2, so far error 1e-03 at cost 1.00" in lines
    assert not last.strip()


def test_nothing_is_worked_out_where_nobody_would_see_it(monkeypatch):
    with provisional_display(show=True) as redirected:
        assert redirected is None
    monkeypatch.setattr(sys, "stderr", Terminal())
    with provisional_display(show=False) as turned_off:
        assert turned_off is None
