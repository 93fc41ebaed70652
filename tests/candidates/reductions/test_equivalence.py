"""Every rewrite of a reduction, by every scheme, computes what the function does on data that harm neither."""

import inspect
from dataclasses import replace

import numpy as np
import pytest
import reduction_kernels as kernels
from drop_ins import function_from, read

from poseidon_lab.candidates.reductions.linearity import merged
from poseidon_lab.candidates.reductions.log_domain import in_log_domain
from poseidon_lab.candidates.reductions.loops import Loops
from poseidon_lab.candidates.reductions.roots import roots_of
from poseidon_lab.candidates.reductions.scaling import scaled
from poseidon_lab.candidates.reductions.shifting import centred_on_first, centred_on_mean
from poseidon_lab.candidates.reductions.splicing import spliced
from poseidon_lab.candidates.reductions.summation import Scheme
from poseidon_lab.ir.verify import verify
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute

FUNCTIONS = [function for _, function in inspect.getmembers(kernels, inspect.isfunction)]
IDENTITIES = [centred_on_mean, centred_on_first, merged, in_log_domain, scaled]
# These lengths end inside the first row of lanes, just after it, and inside the third block of a pairwise sum.
LENGTHS = [5, 129, 4500]


def arguments_for(function, length):
    rng = np.random.default_rng(length)
    names = inspect.signature(function).parameters
    # A long product stays in range if its factors are near 1.
    is_product = function in (kernels.chance_of_any, kernels.log_likelihood, kernels.root_of_two_likelihoods)
    length = min(length, 300) if is_product else length
    # The largest element must exceed 2, or its scale would be 1.
    return {name: rng.uniform(0.1, 3, (length, 3) if name == "m" else length) for name in names}


def outputs(function, arguments):
    arrays = {name: array.copy()[None] for name, array in arguments.items()}
    shapes = {name: array.shape for name, array in arguments.items()}
    for param in function.params:
        if param.made:
            arrays[param.name] = np.zeros((1, *param.made_shape(shapes, {})))
    return np.hstack(
        [np.ravel(each) for each in execute(CpuProgram(function, optimize=False), Points(1, arrays))]
    )


def assert_equivalent(function, identities, schemes, lengths):
    canonical = read(function, **arguments_for(function, 5)).kernel.canonical
    roots = roots_of(Loops(canonical))
    for identity in identities:
        rewritten = [replace(root, term=identity(root.term)) for root in roots]
        if identity in IDENTITIES and all(new.term is old.term for new, old in zip(rewritten, roots)):
            continue
        for scheme in schemes:
            result = spliced(canonical, rewritten, scheme).function
            verify(result)
            for length in lengths:
                arguments = arguments_for(function, length)
                expected = outputs(canonical, arguments)
                np.testing.assert_allclose(outputs(result, arguments), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_identity_keeps_the_results(function):
    assert_equivalent(function, IDENTITIES, [Scheme.SEQUENTIAL], LENGTHS[:1])


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_scheme_keeps_the_results(function):
    assert_equivalent(function, [lambda term: term, centred_on_mean, in_log_domain], Scheme, LENGTHS)


@pytest.mark.parametrize("scheme", Scheme)
@pytest.mark.parametrize("length", [0, 1, 128, 2048, 2049])
def test_a_scheme_adds_every_element_once(scheme, length):
    canonical = read(kernels.squared_distance, np.ones(3), np.ones(3)).kernel.canonical
    result = spliced(canonical, roots_of(Loops(canonical)), scheme).function
    x = np.arange(1.0, length + 1)
    (got,) = outputs(result, {"x": x, "y": np.zeros(length)})
    assert got == length * (length + 1) * (2 * length + 1) // 6


@pytest.mark.parametrize("function", [kernels.nearly_a_variance, kernels.over_two_ranges])
def test_a_shift_that_would_change_the_result_is_not_made(function):
    (root,) = roots_of(Loops(read(function, np.ones(4)).kernel.canonical))
    assert centred_on_mean(root.term) is root.term


@pytest.mark.parametrize(
    ("function", "identity", "x"),
    [
        (kernels.norm_from_the_first_element, scaled, [10, 0, 0]),
        (kernels.root_of_two_likelihoods, in_log_domain, [10, 0, 1]),
        (kernels.masked_log_sum_exp, in_log_domain, [1, np.nan, 2]),
    ],
)
def test_an_identity_keeps_the_result_for_zeros_and_nan(function, identity, x):
    arguments = dict.fromkeys(inspect.signature(function).parameters, np.array(x, float))
    if "w" in arguments:
        arguments["w"] = np.ones(len(x))
    canonical = read(function, **arguments_for(function, 5)).kernel.canonical
    rewritten = [replace(root, term=identity(root.term)) for root in roots_of(Loops(canonical))]
    result = spliced(canonical, rewritten, Scheme.SEQUENTIAL).function
    np.testing.assert_allclose(outputs(result, arguments), function(**arguments))


def test_a_sum_that_a_mask_reads_stays_as_written():
    (root,) = roots_of(Loops(read(kernels.above_the_mean, np.ones(4)).kernel.canonical))
    assert root.term.op == "log"


@pytest.mark.parametrize(("step", "steps"), [("y = (y + s / y) / 2", 40), ("k = k + len(x)", 400)])
def test_a_long_chain_takes_neither_exponential_time_nor_the_whole_stack(step, steps):
    lines = ["y = s = np.sum(x * x) + 1", "k = 0", *[step] * steps, "return y * k + y"]
    function = function_from("def chain(x):\n    " + "\n    ".join(lines), "chain")
    assert_equivalent(function, [centred_on_mean, merged], [Scheme.SEQUENTIAL], LENGTHS[:1])
