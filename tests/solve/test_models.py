"""The Model protocol: either model can stand in for the other."""

import itertools
import math

import pytest
from support import BLAS_COSTS, ROOT_INPUTS, assert_same_bits, explore, root

import poseidon_lab as lab
from poseidon_lab.candidates.candidate import conflict
from poseidon_lab.targets.points import execute
from poseidon_lab.targets.registry import CPU

pytestmark = pytest.mark.filterwarnings("ignore:An output's gradient")
MODELS = ["measured", "poseidon"]


@pytest.fixture(scope="module")
def states():
    options = {"enable_approximations": False}
    return {model: explore(root, ROOT_INPUTS, model=model, **options)._state for model in MODELS}


@pytest.mark.parametrize("name", MODELS)
def test_the_error_as_written_is_that_of_the_subgraphs(states, name):
    model = states[name].evaluation.model
    (subgraph,) = states[name].findings.partition.all
    assert 0 < model.error([]) == model.subgraph_error(subgraph, [])
    assert model.subgraph_cost(subgraph) > 0


@pytest.mark.parametrize("name", MODELS)
def test_a_shortlist_has_no_conflict_and_cures_the_cancellation(states, name):
    model = states[name].evaluation.model
    shortlist = model.shortlist(states[name].findings.candidates, math.inf)
    assert not any(conflict(a, b) for picks in shortlist for a, b in itertools.combinations(picks, 2))
    assert min(map(model.error, shortlist)) < 1e-6 * model.error([])
    assert min(map(model.cost, shortlist)) < model.cost([])


def test_the_model_has_no_say_in_the_code(states):
    sources = []
    for state in states.values():
        sweep = next(candidate for candidate in state.findings.candidates if candidate.item == "PT0_0")
        program = state.runs.programs.optimized((sweep,), CPU)
        sources.append(execute(program, state.runs.scoring.sample.points)[0])
    assert_same_bits(*sources)


@pytest.mark.parametrize("name", MODELS)
def test_the_program_that_runs_gives_the_bits_that_were_scored(states, name):
    state = states[name]
    points = state.runs.scoring.sample.points
    for picks in state.frontier.shown:
        scored = execute(state.runs.programs.for_scoring(picks), points)
        assert_same_bits(execute(state.runs.programs.optimized(picks, CPU), points), scored)


def test_products_leave_the_prices_of_other_picks_alone():
    text = "def f(a, b, x):\n    return a @ b, x * x / 3 + x"
    inputs = dict.fromkeys("ab", lab.uniform(-1, 1, shape=(20, 20))) | {"x": (1, 2)}
    state = explore(text, inputs, cost_model=BLAS_COSTS, enable_rewrites=False)._state
    model = state.evaluation.model
    sweeps = [candidate for candidate in state.findings.candidates if candidate.retyping]
    assert sweeps and len(sweeps) < len(state.findings.candidates)
    for sweep in sweeps:
        assert model.cost([sweep]) == model.inner.cost([sweep])
        assert model.error([sweep]) == model.inner.error([sweep])
