"""Poseidon's rules for judging a rewrite, and the ordinals that follow from them, each on its own."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support import as_written

from poseidon_lab.candidates.numbering import written_length
from poseidon_lab.errors import collected_warnings
from poseidon_lab.upstream.arms import MIN_ARM_SAMPLES, samples_by_arm
from poseidon_lab.upstream.gpu_roots import approximate_root
from poseidon_lab.upstream.ordinals import numbered, with_unused_items
from poseidon_lab.upstream.sampled_subgraph import NOT_FINITE, SampledSubgraph


def logistic(x):
    return math.exp(x) / (math.exp(x) + 1)


@pytest.fixture(scope="module")
def study():
    return as_written(logistic, {"x": (0, 200)})


def rewrite(study, text, unit="R0"):
    with collected_warnings():
        (row,) = study.add_rewrite(text, unit).rows
    return study._state.findings.candidates[row]


@pytest.mark.parametrize(
    ("text", "unit", "objection"),
    [
        ("1 / (1 + exp(-x))", "R0", None),
        ("exp(x) / (1 + exp(x))", "R1", NOT_FINITE),
        ("x + 2", "R0", "it has no right digit at over 1% of upstream's samples"),
        (
            "0.5 if x < 1e-9 else 1 / (1 + exp(-x))",
            "R0",
            "upstream finds under 32 samples in one of its arms",
        ),
    ],
)
def test_each_rule_objects_to_its_own_fault(study, text, unit, objection):
    replacement = rewrite(study, text, unit).replacement
    verdict = SampledSubgraph(replacement.subgraph, study.profile).verdict(replacement)
    assert verdict.objections == ((objection,) if objection else ())


def test_a_rare_arm_counts_as_if_every_sample_took_it(study):
    replacement = rewrite(study, "0.75 if x > 199 else 1 / (1 + exp(-x))").replacement
    verdict = SampledSubgraph(replacement.subgraph, study.profile).verdict(replacement)
    assert verdict.objections == ()
    assert verdict.error == pytest.approx(0.25)


def test_only_an_arm_with_too_few_samples_takes_more(study):
    expr = rewrite(study, "x if x < 10 else (x + 1 if x < 100 else x + 2)").replacement.expr
    rounds = []

    def draw(round_number):
        rounds.append(round_number)
        return {"x": np.arange(200.0)}

    arms = samples_by_arm(expr, {"x": np.arange(200.0)}, 1024, draw)
    ranges = [(arm.samples["x"].min(), arm.samples["x"].max(), arm.count) for arm in arms]
    assert ranges == [(0, 9, 40), (10, 199, 190), (10, 99, 90), (100, 199, 100)]
    assert len(rounds) == math.ceil(MIN_ARM_SAMPLES / 10) - 1


def test_a_repeated_rewrite_shares_an_ordinal_and_a_dropped_one_takes_none(study):
    first = rewrite(study, "1 / (1 + exp(-x))", "R1")
    second = rewrite(study, "1 - 1 / (1 + exp(x))", "R1")
    overflowing = replace(rewrite(study, "exp(x) / (1 + exp(x))", "R1"), item="R1_0")
    candidates = numbered([overflowing, second, first, second], study.profile)
    assert [candidate.item for candidate in candidates] == [None, "R1_0", "R1_1", "R1_0"]


def test_a_lost_candidate_takes_the_next_free_item(study):
    candidate = rewrite(study, "1 / (1 + exp(-x))")
    offered = [replace(candidate, item=item) for item in ("R0_0", "R0_2")]
    lost = {row: replace(candidate, item=item) for row, item in enumerate(["R0_0", "R0_1", "R0_7"])}
    assert [each.item for each in with_unused_items(lost, offered).values()] == ["R0_1", "R0_3", "R0_7"]


def test_the_approximate_root_is_the_least_float_that_is_off_by_the_whole_bound():
    radicands = np.geomspace(1e-30, 1e30, 1000).astype(np.float32)
    bound = np.sqrt(radicands.astype(float)) * (1 + 2**-22.9 + 2**-24)
    roots = approximate_root(radicands)
    assert roots.dtype == np.float32
    assert (roots >= bound).all()
    assert (np.nextafter(roots, np.float32(0)) < bound).all()


def test_the_length_of_an_expression_counts_a_shared_term_each_time(study):
    (site,) = study._state.findings.site_units
    assert written_length(site.expr) == len("(/ (exp v0) (+ (exp v0) 1))")
