"""Every printed language is compiled or run on generated kernels, and gives the JIT's bits."""

import copy
import os

import generated_kernels
import numpy as np
import pytest
from drop_ins import function_from, read
from generated_loops import C, Python, loop_source
from generated_programs import Program
from printed_languages import assert_a_choice_agrees, assert_all_languages_agree, scoring_calls
from support import explore, loaded, seeds

import poseidon_lab as lab
from poseidon_lab.ir.kernel import ArgumentType
from poseidon_lab.ir.types import F32, F64, I64

FIRST_SEED, LAST_SEED = map(int, os.environ.get("POSEIDON_LAB_SEEDS", "0:4").split(":"))
SEEDS = range(FIRST_SEED, LAST_SEED)
WITH_STATEMENTS = {"python", "c", "cuda", "llvm"}


def loop_calls(seed):
    rng = np.random.default_rng(seed)
    for n in [0, 1, 2, 3, 4, 5, 9, 18]:
        arrays = {name: rng.normal(size=8 * n + 50) for name in "xyz"}
        yield {
            "n": n,
            "k": rng.choice([0, 1, 2, 3, 5]),
            "a": 0.75,
            "picks": rng.integers(0, 30, n + 5),
            **arrays,
        }


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=2))
def test_python_loops(seed, tmp_path):
    real = F32 if seed % 4 == 3 else F64
    types = {
        "n": ArgumentType(I64),
        "k": ArgumentType(I64),
        "a": ArgumentType(real),
        "picks": ArgumentType(I64, 1),
    }
    types |= dict.fromkeys("xyz", ArgumentType(real, 1))
    function = lab.kernel(loop_source(seed, Python())).specialized(types).body
    assert set(assert_all_languages_agree(function, loop_calls(seed), tmp_path)) == WITH_STATEMENTS


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=1))
def test_c_loops_as_clang_rotates_and_unrolls_them(seed, tmp_path):
    function = loaded(tmp_path, loop_source(seed, C("float" if seed % 4 == 3 else "double"))).body
    assert set(assert_all_languages_agree(function, loop_calls(seed), tmp_path)) == WITH_STATEMENTS


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=1))
def test_array_programs(seed, tmp_path):
    program = Program(seed)
    example = program.arguments(seed, program.length or 5)
    try:
        reading = read(function_from(program.source, "program"), *copy.deepcopy(example))
    except lab.LabError:
        pytest.skip("the lab does not read this program")
    function = reading.kernel.body
    call = dict(reading.examples[0].values)
    shapes = {name: np.shape(value) for name, value in call.items()}
    call |= {param.name: np.zeros(param.made_shape(shapes, call)) for param in function.params if param.made}
    assert set(assert_all_languages_agree(function, [call], tmp_path)) >= WITH_STATEMENTS


@pytest.mark.parametrize("seed", seeds(SEEDS[::2], quick=0))
def test_choices_of_kernels_with_loops_and_branches(seed, tmp_path):
    formats = [["DoubleDouble"], []][seed % 4 // 2]
    options = {"enable_rewrites": seed % 32 == 30, "enable_approximations": not formats, "formats": formats}
    kernel = lab.kernel(generated_kernels.source(seed), name="kernel")
    study = explore(
        kernel, generated_kernels.inputs(seed), two_tier_step=50, enable_three_tier=False, **options
    )
    for choice in {choice.label: choice for choice in (study.frontier[0], study.frontier[-1])}.values():
        assert set(assert_a_choice_agrees(choice, scoring_calls(study, 8), tmp_path)) >= WITH_STATEMENTS
