"""Emulations against exact arithmetic, and the checker against broken schedules."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from poseidon_lab import teach
from poseidon_lab.products.cuda.checker import ScheduleError, check
from poseidon_lab.products.cuda.schedule import Pipeline, plan
from poseidon_lab.products.emulation import emulate, exact_product, narrow, normwise_error
from poseidon_lab.products.schemes import FLOATS, GPU_SCHEMES, scheme_named

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((12, 1000)), RNG.standard_normal((1000, 9))


def test_the_exact_product_equals_rationals():
    a, b = A[:3, :40] * 10.0 ** RNG.integers(-30, 30, (3, 40)), B[:40, :3]
    fractions = np.vectorize(Fraction, otypes=[object])
    np.testing.assert_array_equal(exact_product(a, b), (fractions(a) @ fractions(b)).astype(float))


def test_bfloat16_rounds_as_ml_dtypes_does():
    import ml_dtypes

    np.testing.assert_array_equal(
        narrow(A, "bf16"), A.astype(np.float32).astype(ml_dtypes.bfloat16).astype(float)
    )


def test_each_modulus_of_ozaki_adds_digits_up_to_binary64():
    schemes = [scheme for scheme in GPU_SCHEMES if scheme.family == "ozaki-ii"]
    errors = [normwise_error(emulate(scheme, A, B), exact_product(A, B)) for scheme in schemes]
    assert all(finer < coarser / 4 for coarser, finer in itertools.pairwise(errors))
    assert schemes[-1].parts == 14 and errors[-1] < 1e-14


@pytest.mark.parametrize("scheme", [s for s in GPU_SCHEMES if s.operand in FLOATS], ids=str)
def test_an_error_is_of_the_size_that_the_formats_allow(scheme):
    floor = max(
        FLOATS[scheme.operand].unit_roundoff ** scheme.parts, FLOATS[scheme.accumulator].unit_roundoff
    )
    assert floor / 8 < normwise_error(emulate(scheme, A, B), exact_product(A, B)) < floor * 32


def test_a_tensor_core_sums_with_a_bias_that_correction_removes():
    a, b = narrow(np.abs(A), "f16"), narrow(np.abs(B), "f16")
    plain, corrected = (
        emulate(scheme_named(f"{prefix}wmma m16n16k16 f16/f32"), a, b) / exact_product(a, b) - 1
        for prefix in ("", "tcec n=2 ")
    )
    assert plain.max() < 0 and abs(corrected.mean()) < abs(plain.mean()) / 10


@pytest.mark.parametrize("pieces", [2, 4])
def test_every_planned_schedule_passes(pieces):
    for in_flight, share, mixed in itertools.product(range(5), (0, 0.25, 0.5, 1), (False, True)):
        check(plan(Pipeline(in_flight, share, mixed), pieces))


def test_no_step_can_be_left_out():
    schedule = plan(Pipeline())
    for index, segment in enumerate(schedule.segments):
        for position in range(len(segment)):
            segments = list(schedule.segments)
            segments[index] = segment[:position] + segment[position + 1 :]
            with pytest.raises(ScheduleError):
                check(replace(schedule, segments=tuple(segments)))


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (lambda step: replace(step, buffer=step.buffer % 2), "overwrites buffer"),
        (lambda step: replace(step, slot=0), "overwrites the fragments"),
        (lambda step: replace(step, pending=step.pending + 1), "in flight"),
        (lambda step: replace(step, kind="commit", pending=9) if step.kind == "barrier" else step, "commit"),
    ],
)
def test_a_broken_schedule_is_rejected(broken, message):
    schedule = plan(Pipeline())
    prologue, *segments = (tuple(map(broken, steps)) for steps in (schedule.prologue, *schedule.segments))
    with pytest.raises(ScheduleError, match=message):
        check(replace(schedule, prologue=prologue, segments=tuple(segments)))


def test_the_timeline_shows_every_step():
    chart = teach.pipeline(in_flight=3)
    counts = chart.to_frame().kind.value_counts()
    assert {trace.name: len(trace.x) for trace in chart.plot().data[1:]} == dict(counts.drop("barrier"))
