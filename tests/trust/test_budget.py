"""A time budget's deadlines, on a clock that the test moves."""

import math
from types import SimpleNamespace

import pytest

from poseidon_lab.solve.budget import PROFILED, SAMPLED, SAMPLED_ONCE, SEARCHED, Budget

START = 1000.0


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=START, monotonic=lambda: clock.now)
    monkeypatch.setattr("poseidon_lab.solve.budget.time", clock)
    return clock


def deadlines(budget):
    stages = [budget.deadline(share) for share in (SAMPLED_ONCE, SAMPLED, PROFILED, SEARCHED)]
    return [*stages, budget.deadline_for_scoring()]


def test_the_stages_end_in_order_and_scoring_with_the_budget(clock):
    ends = deadlines(Budget(100))
    assert START < ends[0] < ends[1] < ends[2] < ends[3] < ends[4] == START + 100


def test_no_budget_sets_no_deadline(clock):
    budget = Budget(None)
    assert {*deadlines(budget), budget.deadline_for_first_point()} == {math.inf}


def test_a_tiny_budget_cuts_the_search_but_leaves_time_for_points(clock):
    budget = Budget(0.01)
    assert budget.deadline(SEARCHED) < START + 0.01
    assert budget.deadline(PROFILED) > START + 1
    assert budget.deadline_for_first_point() > START + 1


def test_the_first_point_and_the_scoring_get_time_after_an_overrun(clock):
    budget = Budget(10)
    clock.now += 60
    assert budget.deadline_for_first_point() > clock.now
    assert budget.deadline_for_scoring() > clock.now


def test_a_pause_moves_every_deadline(clock):
    budget = Budget(100)
    before = deadlines(budget)
    with budget.paused():
        clock.now += 30
    assert deadlines(budget) == pytest.approx([deadline + 30 for deadline in before])


def test_ending_soon_stops_the_search_and_leaves_a_moment_to_score(clock):
    budget = Budget(None)
    clock.now += 5
    budget.end_soon()
    assert budget.deadline(SEARCHED) < clock.now < budget.deadline_for_scoring() < clock.now + 1
