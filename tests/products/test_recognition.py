import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BLAS_COSTS, as_written, loaded, python_function

import poseidon_lab as lab
from poseidon_lab.products.exploring import find_products
from poseidon_lab.products.program import with_schemes
from poseidon_lab.products.schemes import CPU_SCHEMES
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute

M, N, K = 6, 5, 7
RNG = np.random.default_rng(0)
A, B, C = (RNG.integers(-9, 9, shape).astype(float) for shape in ((M, K), (K, N), (M, N)))
# A number that binary32 cannot hold shows whether a raised FP32 product really ran.
A[0, 0] += 2.0**-30
PLAIN = {"A": A, "B": B, "C": lab.inout(C)}
FLAT = {"A": A.ravel(), "B": B.ravel(), "C": lab.inout(C.ravel()), "m": M, "n": N, "k": K}
SIGNATURE = "(const double* A, const double* B, double* C, int m, int n, int k)"


def python(body, arguments="A, B, C"):
    return lab.kernel(
        f"import numpy as np\ndef f({arguments}):\n" + "\n".join(f" {line}" for line in body.split("\n"))
    )


def check_raised(kernel, inputs, expected, **options):
    study = as_written(kernel, inputs, cost_model=BLAS_COSTS, **options)
    assert list(study.candidates.name) == ["blas f64/f64", "blas f32/f32"], list(study.remarks.message)
    args = {name: getattr(value, "values", value) for name, value in inputs.items()}
    written, double, single = (np.ravel(study.apply(rows).jit()(**args)) for rows in ([], 0, 1))
    np.testing.assert_array_equal(written, expected.ravel())
    np.testing.assert_array_equal(double, expected.ravel())
    assert 0 < np.abs(single - double).max() < 1e-7 * np.abs(double).max()
    return study


def reason(kernel, inputs, **options):
    study = as_written(kernel, inputs, cost_model=BLAS_COSTS, **options)
    assert study.candidates.empty
    (remark,) = study.remarks.query("kind == 'not raised'").itertuples()
    assert remark.line > 1
    return remark.message


@pytest.mark.parametrize("order", list(itertools.permutations("ijk")))
def test_any_loop_order(order):
    extents = {"i": "A.shape[0]", "j": "B.shape[1]", "k": "A.shape[1]"}
    loops = "".join(f"{' ' * n}for {x} in range({extents[x]}):\n" for n, x in enumerate(order))
    check_raised(python(loops + "   C[i, j] += A[i, k] * B[k, j]"), PLAIN, C + A @ B)


DOT = "for i in range(len(C)):\n for j in range(C.shape[1]):\n  s = 0.0\n"
DOT += "  for k in range(len(B)):\n   s += {}\n  C[i, j] = {}"
PYTHON = {
    "a running sum": (DOT.format("A[i, k] * B[k, j]", "s"), A @ B),
    "alpha and beta": (DOT.format("B[k][j] * A[i][k]", "2 * s - 0.5 * C[i, j]"), 2 * A @ B - C / 2),
    "backwards": (DOT.format("A[i, -1 - k] * B[-1 - k, j]", "s"), A @ B),
    "a generator": (
        "for i in range(len(C)):\n for j in range(C.shape[1]):\n"
        "  C[i, j] = sum(A[i, k] * B[k, j] for k in range(len(B)))",
        A @ B,
    ),
    "tiles": (
        "for t in range(0, len(B), 4):\n for i in range(len(C)):\n  for k in range(t, min(t + 4, len(B))):\n"
        "   a = A[i, k]\n   for j in range(C.shape[1]):\n    C[i, j] -= a * B[k, j]",
        C - A @ B,
    ),
    "assigned": ("C[:] = A @ B", A @ B),
    "added": ("C += A @ B", C + A @ B),
    "matmul": ("np.matmul(A.T.T, B, out=C)", A @ B),
    "before other work": ("C[:, :] = A @ B\nfor i in range(len(C)):\n C[i, 0] = abs(C[i, 0])", None),
}


@pytest.mark.parametrize("name", PYTHON)
def test_python(name):
    body, expected = PYTHON[name]
    if expected is None:
        expected = np.hstack([np.abs(A @ B)[:, :1], (A @ B)[:, 1:]])
    check_raised(python(body), PLAIN, expected)


@pytest.mark.parametrize(
    "body",
    [
        "return A.T @ B",
        "C = np.zeros((A.shape[1], B.shape[1]))\n" + DOT.format("A[k, i] * B[k, j]", "s") + "\nreturn C",
    ],
)
def test_a_returned_product_takes_its_shape_from_each_call(body):
    study = check_raised(python(body, "A, B"), {"A": A.T, "B": B}, A @ B)
    a, b = RNG.integers(0, 9, (2, 40, 30)), RNG.integers(0, 9, (40, 3))
    np.testing.assert_array_equal(study.apply(0).jit()(a, b), a.transpose(0, 2, 1) @ b)
    with pytest.raises(lab.LabError, match="do not match|out of range"):
        study.apply(0).jit()(a[0, :9], b)


def test_a_gram_matrix_and_a_batch():
    check_raised(
        python("return A @ A.T", "A"),
        {"A": A[:, 1:] + np.eye(M) * 2.0**-22},
        (x := A[:, 1:] + np.eye(M) * 2.0**-22) @ x.T,
    )
    body = "for n in range(len(A)):\n C[n] += A[n] @ B"
    check_raised(
        python(body),
        {"A": np.stack([A, -A]), "B": B, "C": lab.inout(np.stack([C, C]))},
        C + np.stack([A, -A]) @ B,
    )


IJK = "for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) "
SUM = "{{ double s = 0; for (int l = 0; l < k; l++) s += {}; {} = s; }}"
ROW_MAJOR = SUM.format("A[i * k + l] * B[l * n + j]", "C[i * n + j]")
COMPILED = {
    "a running sum": (IJK + ROW_MAJOR, A @ B),
    "memset and ikj": (
        "__builtin_memset(C, 0, 8L * m * n); for (int i = 0; i < m; i++) for (int l = 0; l < k; l++)"
        " for (int j = 0; j < n; j++) C[i * n + j] += A[i * k + l] * B[l * n + j];",
        A @ B,
    ),
    "moving pointers": (
        "for (int i = 0; i < m; i++, A += k) for (int j = 0; j < n; j++, C++) { const double* b = B + j;"
        " for (const double* a = A; a < A + k; a++, b += n) *C += *a * *b; }",
        C + A @ B,
    ),
    "column-major": (
        IJK + SUM.format("A[i + l * m] * B[l + j * k]", "C[i + j * m]"),
        (A.reshape(K, M).T @ B.reshape(N, K).T).T,
    ),
    "leading dimensions": (
        "for (int i = 0; i < m; i++) for (int j = 0; j < n - 1; j++) for (int l = 0; l < k - 2; l++)"
        " C[i * n + j] += A[i * k + l] * B[l * n + j];",
        C + np.hstack([A[:, :-2] @ B[:-2, :-1], np.zeros((M, 1))]),
    ),
}


@pytest.mark.parametrize("flags", ["-O1", "-O3 -ffast-math"])
@pytest.mark.parametrize("name", COMPILED)
def test_c(name, flags, tmp_path):
    body, expected = COMPILED[name]
    check_raised(loaded(tmp_path, f"void f{SIGNATURE} {{\n{body}\n}}", flags=flags), FLAT, expected)


@pytest.mark.parametrize(
    ("indices", "launch"),
    [
        (
            "i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x",
            ((2, 2), (4, 4)),
        ),
        ("t = blockIdx.x * blockDim.x + threadIdx.x, i = t / n, j = t % n", (4, 8)),
    ],
)
def test_one_thread_for_each_element(indices, launch, tmp_path):
    source = f"__global__ void f{SIGNATURE} {{\nint {indices};\nif (i < m && j < n) {ROW_MAJOR}\n}}"
    check_raised(loaded(tmp_path, source, ".cu"), FLAT, A @ B, launch=launch)


# A matrix intrinsic is unrolled in full, and compiles slowly, so these two tests multiply 3 x 4 by 4 x 2.
SMALL_A = A[:3, :4]
SMALL_B = B[:4, :2]
SMALL_C = C[:3, :2]


def test_llvms_matrix_intrinsics(tmp_path):
    (path := tmp_path / "f.ll").write_text("""
define void @f(ptr %A, ptr %B, ptr %C) {
  %at = call <12 x double> @llvm.matrix.column.major.load.v12f64.i64(ptr %A, i64 4, i1 false, i32 4, i32 3)
  %a = call <12 x double> @llvm.matrix.transpose.v12f64(<12 x double> %at, i32 4, i32 3)
  %b = call <8 x double> @llvm.matrix.column.major.load.v8f64.i64(ptr %B, i64 4, i1 false, i32 4, i32 2)
  %c = call <6 x double> @llvm.matrix.multiply.v6f64.v12f64.v8f64(<12 x double> %a, <8 x double> %b,
    i32 3, i32 4, i32 2)
  call void @llvm.matrix.column.major.store.v6f64.i64(<6 x double> %c, ptr %C, i64 3, i1 false, i32 3, i32 2)
  ret void
}
""")
    inputs = {"A": SMALL_A.ravel(), "B": SMALL_B.T.ravel(), "C": lab.inout(SMALL_C.ravel())}
    assert check_raised(lab.load(path), inputs, (SMALL_A @ SMALL_B).T).remarks.shuffles.isna().all()


def test_clangs_matrix_types(tmp_path):
    (path := tmp_path / "f.c").write_text("""
void f(const double *A, const double *B, double *C) {
  __builtin_matrix_column_major_store(
    __builtin_matrix_column_major_load(B, 2, 4, 2) * __builtin_matrix_column_major_load(A, 4, 3, 4), C, 2);
}""")
    inputs = {"A": SMALL_A.ravel(), "B": SMALL_B.ravel(), "C": lab.inout(SMALL_C.ravel())}
    check_raised(lab.load(path, flags="-fenable-matrix"), inputs, SMALL_A @ SMALL_B)


def test_c_arrays_of_several_axes(tmp_path):
    (path := tmp_path / "f.c").write_text("""
void f(int n, const double A[][7], const double B[][7][5], double C[][5]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < 5; j++) {
      double s = 0;
#pragma nounroll
      for (int k = 0; k < 7; k++) s += A[i][k] * B[1][k][j];
      C[i][j] = s;
    }
}""")
    inputs = {"A": lab.uniform(-1, 1, shape=(6, 7)), "B": lab.uniform(-1, 1, shape=(2, 7, 5))}
    study = as_written(lab.load(path), {"n": 6, **inputs, "C": lab.output((6, 5))}, cost_model=BLAS_COSTS)
    assert study.kernel.canonical_hash == lab.load(path).canonical_hash
    study.save(tmp_path / "f.study")
    for own in (study, lab.read_study(tmp_path / "f.study")):
        raised = own.apply(own.candidates[own.candidates.unit == "M0"].head(1))
        for choice in (own.baseline, raised):
            np.testing.assert_allclose(choice.jit()(6, A, np.stack([-B, B])), A @ B, atol=1e-5)
    with pytest.raises(lab.LabError, match="out of range"):
        study.baseline.jit()(6, A, B[None])


def test_where_a_matrix_loses_its_shape(tmp_path):
    (path := tmp_path / "f.ll").write_text("""
define void @f(<6 x double> %flat, ptr %out, ptr %diagonal) {
  %t = call <6 x double> @llvm.matrix.transpose.v6f64(<6 x double> %flat, i32 2, i32 3)
  %twice = fadd <6 x double> %t, %t
  %u = call <6 x double> @llvm.matrix.transpose.v6f64(<6 x double> %twice, i32 1, i32 6)
  store <6 x double> %u, ptr %out
  %d = shufflevector <6 x double> %t, <6 x double> poison, <2 x i32> <i32 0, i32 4>
  store <2 x double> %d, ptr %diagonal
  ret void
}
""")
    kernel = lab.load(path)
    inputs = dict.fromkeys(kernel.arguments, (1, 2)) | {"out": lab.output(6), "diagonal": lab.output(2)}
    remarks = as_written(kernel, inputs).remarks.set_index("kind")
    events = remarks.loc[["split", "reshaped", "flattened"]]
    assert (list(events.line), list(events.shuffles)) == ([3, 5, 7], [3, 7, 1])
    assert "3 x 2 matrix is reshaped to 1 x 6" in remarks.message["reshaped"]
    assert "shufflevector" in remarks.message["flattened"] and remarks.shuffles["total reshaped"] == 7


SQUARE = {name: lab.uniform(0, 1, shape=(5, 5)) for name in "ABC"}
NEAR_MISSES = {
    "overlaps an input": DOT.format("C[i, k] * B[k, j]", "s"),
    "goes through fabs": DOT.format("A[i, k] * B[k, j]", "abs(s)"),
    "three elements": DOT.format("A[i, k] * B[k, j] * A[k, k]", "s"),
    "triangle": DOT.format("A[i, k] * B[k, j]", "s").replace("len(B)", "i + 1"),
    "value of a float": DOT.format("A[i, k] * B[k, j] if A[i, k] > 0.5 else 0.0", "s"),
    "adds an element of A": DOT.format("A[i, k] * B[k, j]", "s + A[i, j]"),
    "adds an element of C": DOT.format("A[i, k] * B[k, j]", "old + s + old").replace(
        "s = 0.0", "s = 0.0; old = C[i, j]"
    ),
    "operand is a vector": DOT.format("A[i, k] * B[k, 0]", "s").replace("C.shape[1]", "1"),
    "no sum of products|indices are not": DOT.format("A[i, j] * B[i, j]", "s"),
}


@pytest.mark.parametrize("why", NEAR_MISSES)
def test_a_near_miss_is_explained(why):
    assert any(words in reason(python(NEAR_MISSES[why]), SQUARE) for words in why.split("|"))


def test_a_raised_kernel_runs_its_loops_where_they_are_no_product(tmp_path):
    body = IJK + SUM.format("A[i * k + l] * B[l * n + j]", "C[i * ld + j]")
    kernel = loaded(tmp_path, f"void f{SIGNATURE.replace(')', ', int ld)')} {{\n{body}\n}}")
    study = check_raised(kernel, FLAT | {"ld": N}, A @ B)
    overlapping = A.ravel(), B.ravel(), C.ravel(), M, N, K, 2
    np.testing.assert_array_equal(study.apply(1).jit()(*overlapping), study.baseline.jit()(*overlapping))


@st.composite
def triple_loops(draw):
    """Draw the source of a product in any order and layout, which a change of one detail may have spoilt."""
    cells = [draw(st.permutations(cell)) for cell in (["i", "j"], ["i", "k"], ["k", "j"])]
    if draw(st.booleans()):
        index = draw(st.sampled_from(["i", "j", "k", "i + 1", "4 - k", "2", "j // 2"]))
        cells[draw(st.integers(0, 2))][draw(st.integers(0, 1))] = index
    c, a, b = (", ".join(cell) for cell in cells)
    lines = ["def f(A, B, C):"]
    for depth, counter in enumerate(draw(st.permutations("ijk")), start=1):
        bounds = draw(st.sampled_from(["4", "1, 5", "0, 5, 2", "4, 0, -1"]))
        lines.append(f"{' ' * depth}for {counter} in range({bounds}):")
    update = draw(st.sampled_from(["+=", "+=", "-=", "="]))
    left = draw(st.sampled_from("AAAAC"))
    # The last line keeps the whole function from being the product.
    return "\n".join([*lines, f"    C[{c}] {update} {left}[{a}] * B[{b}]", " A[0, 0] += 0"])


def test_random_nests_are_raised_only_if_they_are_products():
    """Whatever is recognised must equal Python's own loops on whole numbers, where no order of summing matters."""
    matrices = np.random.default_rng(1).integers(-5, 5, (3, 6, 6)).astype(float)
    points = Points(1, {name: matrix[None] for name, matrix in zip("ABC", matrices)})
    was_raised = []

    @settings(max_examples=60)
    @given(triple_loops())
    def check(source):
        products = find_products(lab.kernel(source), points)
        was_raised.append(bool(products.nests))
        if products.nests:
            raised = with_schemes(products.kernel.canonical, dict.fromkeys(products.nests, CPU_SCHEMES[0]))
            expected = matrices.copy()
            python_function(source, "f")(*expected)
            *_, c = execute(CpuProgram(raised, optimize=False), points)
            np.testing.assert_array_equal(c.ravel(), expected[2].ravel())

    check()
    assert 10 < sum(was_raised) < 50


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("A[:] = A @ B", "own operands"),
        ("T = A @ B\nC[0, 0] = T[0, 0]", "must be returned"),
        ("return 2 @ A", "two axes"),
    ],
)
def test_what_at_cannot_do(body, message):
    with pytest.raises(lab.LabError, match=message):
        python(body)
