"""Loop nests, and a routine that is no matrix product standing in for one."""

import ctypes
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.inputs.domain import bind
from poseidon_lab.ir import cfg
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.nests import LoopNest, skip, with_calls
from poseidon_lab.ir.routines import DECLINED, DONE, FAILED, ExactRun
from poseidon_lab.reference.sampling import Sampler
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, execute

DOUBLING = "def f(x):\n for i in range(len(x)):\n  x[i] = 2 * x[i]\n x[0] = x[0] + 1"


def only_loop(function):
    (header,) = cfg.loops(function)
    return LoopNest(function, header)


def run(function):
    (x,) = execute(CpuProgram(function, optimize=False), Points(1, {"x": np.array([[1.0, 2.0]])}))
    return x.ravel().tolist()


@dataclass(eq=False)
class Marking:
    """A routine that writes 7 into the array's second element if it does the work, so that this can be seen."""

    nest: LoopNest
    status: int
    location = None
    failure_message = "the marking failed"
    steps_saved = 1000

    def run(self, arguments):
        if self.status == DONE:
            address = dict(zip(self.nest.inputs, arguments))[self.nest.function.params[0].value]
            ctypes.c_double.from_address(address + 8).value = 7
        return self.status

    def run_exactly(self, arithmetic, arguments):
        return ExactRun(self.status, work=0)


@pytest.mark.parametrize(("status", "expected"), [(DONE, [2, 7]), (DECLINED, [3, 4])])
def test_a_loop_runs_only_if_its_routine_declines(status, expected):
    function = lab.kernel(DOUBLING).body
    assert run(with_calls(function, [Marking(only_loop(function), status)])) == expected


@pytest.mark.parametrize(("status", "expected"), [(DONE, [1, 7]), (DECLINED, [3, 4])])
def test_a_routine_can_stand_in_for_the_whole_function(status, expected):
    function = lab.kernel(DOUBLING).body
    assert run(with_calls(function, [Marking(LoopNest(function, None), status)])) == expected


def test_a_routine_that_fails_stops_the_kernel():
    function = lab.kernel(DOUBLING).body
    with pytest.raises(KernelStopped, match="the marking failed"):
        run(with_calls(function, [Marking(only_loop(function), FAILED)]))


def test_a_loop_can_be_skipped():
    function = lab.kernel(DOUBLING).body
    builder = Builder.editing(function)
    skip(builder, only_loop(function))
    assert run(builder.finish(function.name, function.results)) == [2, 2]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (" for i in range(len(x)):\n  if x[i] < 0:\n   break\n  x[i] = 1.0", "left early"),
        (" s = 0.0\n for i in range(len(x)):\n  s += x[i]\n x[0] = s", "also compute s"),
    ],
)
def test_an_obstacle_is_named(body, reason):
    assert reason in only_loop(lab.kernel(f"def f(x):\n{body}").body).obstacle.reason


def test_a_nest_pickles():
    nest = only_loop(lab.kernel(DOUBLING).body)
    assert nest.obstacle is None
    assert pickle.loads(pickle.dumps(nest)).instrs == nest.instrs


def test_a_sampler_uses_a_routine_and_allows_for_the_steps_that_it_saved():
    domain = bind(lab.kernel(DOUBLING), {"x": lab.inout(np.array([1.0, 2.0]))})
    routine = Marking(only_loop(domain.kernel.body), DONE)
    plain, spared = (
        Sampler(domain, routines).draw(np.random.default_rng(0), 1) for routines in ([], [routine])
    )
    assert plain.exact.values.tolist() == [[3, 4]]
    assert spared.exact.values.tolist() == [[2, 2]]
    assert spared.steps == plain.steps + routine.steps_saved
