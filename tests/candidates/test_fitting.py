import math

import mpmath
import numpy as np
import pytest
from support import COSTS, explore

import poseidon_lab as lab
from poseidon_lab.candidates.fitting.minimax import X, ladder
from poseidon_lab.candidates.fitting.routines import Routines, limits
from poseidon_lab.ir.expr import call, size, stamped, var
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.targets.arrays import evaluate

CALLS = [name for name, row in OPERATORS.items() if row.is_libm_call]
EXACT = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "pow": mpmath.power,
    "lgamma": mpmath.loggamma,
    "tgamma": mpmath.gamma,
    "fdim": lambda x, y: max(x - y, 0),
    "fmod": lambda x, y: x - int(x / y) * y,
    "remainder": lambda x, y: x - mpmath.nint(x / y) * y,
}


@pytest.mark.parametrize(("type_", "tolerance"), [(F64, 0.0), (F64, 1e-8), (F32, 0.0)])
@pytest.mark.parametrize("op", CALLS)
def test_each_routine_is_near_mpmath(op, type_, tolerance):
    rng, arity = np.random.default_rng(0), OPERATORS[op].arity
    spans = [(max(lo, -8), min(hi, 8)) for lo, hi in limits(op, type_)[:arity]]
    columns = {name: rng.uniform(*span, 60).astype(type_.dtype) for name, span in zip("xy", spans)}
    with mpmath.workprec(120):
        function = EXACT.get(op) or getattr(mpmath, op)
        rows = zip(*(column.tolist() for column in columns.values()))
        exact = np.array([float(function(*map(mpmath.mpf, row))) for row in rows])
    for careful in (True, False):
        operands = (item for name, span in zip(columns, spans) for item in (var(name, type_), span))
        expr = getattr(Routines(type_, tolerance, careful, size), op)(*operands)
        got = evaluate(stamped([expr], type_)[0], columns, type_)
        errors = np.abs(got - exact) / np.maximum(np.abs(exact), 1 if op == "lgamma" else 1e-30)
        # The gamma functions go through a logarithm, which costs digits.
        slack = 64 if "gamma" in op else 8
        assert np.median(errors) < 3 * tolerance + slack * type_.format.unit_roundoff
        assert errors.max() < 30 * (3 * tolerance + slack * type_.format.unit_roundoff)


def test_a_fit_is_as_good_as_chebyshevs_of_its_size():
    x = np.linspace(-1, 1, 2001)
    fits = [fit for fit in ladder(call("exp", X), -1.0, 1.0, F64) if fit.how.endswith(" terms")]
    assert len(fits) > 5 and min(fit.error for fit in fits) < 3e-16
    for fit in fits:
        peer = np.polynomial.Chebyshev.interpolate(np.exp, int(fit.how.split()[0]) - 1)(x)
        ours, theirs = (
            np.abs(y / np.exp(x) - 1).max() for y in (evaluate(fit.expr, {X.value: x}, F64), peer)
        )
        assert ours < 2 * theirs + 1e-15


def test_a_ladder_of_accuracies_is_guarded_and_free_of_calls():
    study = explore(lambda x: math.exp(x) * math.sin(x), {"x": (-1, 1)})
    choices = [study.pick(tau=tau) for tau in (1e-4, 1e-9, 1e-14)]
    assert choices[0].cost < choices[1].cost < choices[2].cost < 1
    for choice in choices:
        assert "exp" not in choice.source("c", guard=False)
        assert choice.jit()(9.0) == study.baseline.jit()(9.0)
    assert choices[1].jit(guard=False)(9.0) != pytest.approx(study.baseline.jit()(9.0), rel=1e-9)


def test_a_sine_and_a_cosine_share_their_reduction():
    study = explore(lambda x, y: y * math.sin(x) + math.cos(x), {"x": (-300, 300), "y": (1, 2)}, atol=1.0)
    assert study.pick(tau=1e-15).source("c", guard=False).count("rint(x") == 1


def test_a_gpu_model_brings_the_approximate_instructions():
    pytest.importorskip("cuda.bindings.nvrtc")
    from poseidon_lab.targets.cuda.runtime import compile_cuda

    costs = lab.CostModel(COSTS.rows, "gpu", {"native_arch": "sm_90"})
    inputs = {"x": (-20, 20), "y": (1, 1e4)}
    study = explore(lambda x, y: math.exp(x) / math.sqrt(y), inputs, target="cuda", cost_model=costs)
    quick = study.pick(tau=1e-5)
    assembly = compile_cuda(quick.source("cuda"), "sm_90")[1]
    assert "ex2.approx" in assembly and "rsqrt.approx" in assembly
    assert quick.jit("cpu")(3.0, 4.0) == pytest.approx(math.exp(3) / 2, rel=1e-5)
