"""A loop that fills a product and writes something else too."""

import pickle

import numpy as np
import pytest
from support import BLAS_COSTS, as_written, assert_same_bits, loaded

import poseidon_lab as lab
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

RNG = np.random.default_rng(0)
A, B = RNG.uniform(1, 2, (2, 6, 6))
LOOPS = """def f(a, b, c, d):
    for i in range(len(c)):
        for j in range(len(c)):
            s = 0.0
            for k in range(len(c)):
                s += a[i, k] * b[k, j]
            c[i, j] = s
            %s
"""
C_LOOPS = """void f(const double *a, const double *b, double *c, double *d) {
  for (int i = 0; i < 6; i++) for (int j = 0; j < 6; j++) {
    double s = 0;
    for (int k = 0; k < 6; k++) s += a[6 * i + k] * b[6 * k + j];
    c[6 * i + j] = s;
    d[6 * i + j] = (a[6 * i + j] + 1) / 3;
  }
}"""
CUDA = """__global__ void f(const double *a, const double *b, double *c, double *d) {
  int i = threadIdx.y, j = threadIdx.x;
  double s = 0;
  for (int k = 0; k < 6; k++) s += a[6 * i + k] * b[6 * k + j];
  c[6 * i + j] = s;
  d[6 * i + j] = (a[6 * i + j] + 1) / 3;
}"""
KERNELS = {
    "python": lambda folder: lab.kernel(LOOPS % "d[i, j] = (a[i, j] + 1) / 3"),
    "c": lambda folder: loaded(folder, C_LOOPS, flags="-fno-unroll-loops"),
    "cuda": lambda folder: loaded(folder, CUDA, ".cu", flags="-fno-unroll-loops"),
}


def study_of(kernel, **options):
    entries = lab.uniform(1, 2, shape=(6, 6))
    inputs = {"a": entries, "b": entries, "c": lab.output((6, 6)), "d": lab.output((6, 6))}
    return as_written(kernel, inputs, cost_model=BLAS_COSTS, **options)


def canonical_results(study):
    return CompiledKernel(CpuProgram(study.kernel.canonical), {"c": (6, 6), "d": (6, 6)})(A, B)


@pytest.mark.parametrize("language", KERNELS)
def test_the_product_is_raised_and_the_other_write_stays(language, tmp_path):
    kernel = KERNELS[language](tmp_path)
    study = study_of(kernel, launch=(1, (6, 6)) if language == "cuda" else None)
    study.save(tmp_path / "saved.study")
    assert_same_bits(canonical_results(study), study.baseline.jit()(A, B))
    for own in (study, lab.read_study(tmp_path / "saved.study")):
        c, d = own.apply(own.candidates.query("name == 'blas f32/f32'")).jit()(A, B)
        assert 1e-9 < np.abs(c / (A @ B) - 1).max() < 1e-6
        assert_same_bits(d, (A + 1) / 3)
    assert pickle.loads(pickle.dumps(study.kernel)).canonical.blocks == study.kernel.canonical.blocks
    if language != "python":
        assert study.kernel.canonical_hash == kernel.canonical_hash


@pytest.mark.parametrize("write", ["d[i, j] = c[j, i]", "a[i, j] = d[i, j] = b[i, j] + 1", "d[i, j] = s * s"])
def test_a_write_that_is_tied_to_the_product_keeps_its_place(write):
    study = study_of(lab.kernel(LOOPS % write))
    assert study.candidates.empty and "not raised" in study.remarks["kind"].tolist()
