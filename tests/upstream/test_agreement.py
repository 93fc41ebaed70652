"""What Poseidon's own tests expect, restated. Each test names its counterpart in enzyme/test/Poseidon.

The kernels compute what theirs do, on the same points. The expected figures are the ones that they state.
"""

import math
import re

import numpy as np
import pytest
from support import explore, loaded

import poseidon_lab as lab
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.targets.costs import CostModel

pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")

ALL_FP32 = "All FP64(0%) + FP32(100%)"
STEP = np.arange(64)
# Most of upstream's drivers call their kernel on one of these two sets of 64 points.
FINE = {"x": 1 + STEP / 8, "y": 0.5 + STEP % 7 / 4}
COARSE = {"x": 0.5 + STEP / 4, "y": FINE["y"]}
ONE_SWEEP_EACH = {"two_tier_step": 100, "enable_three_tier": False}


def cpu_prices():
    """A float operation costs 1 and a call 2, a double one four times as much, and a cast 1."""
    rows = {("fptrunc_double_to_float", "double"): 1, ("fpext_float_to_double", "float"): 1}
    calls = {row.cost_row for row in OPERATORS.values() if row.is_libm_call}
    for name in {"fcmp", *(row.cost_row for row in OPERATORS.values())}:
        rows[name, "float"] = 2 if name in calls else 1
        rows[name, "double"] = 4 * rows[name, "float"]
    return CostModel(rows, "unit prices", {"native_arch": "x86-64", "scalar_types": "double,float"})


def gpu_prices(half=False):
    """Arithmetic in double costs 512 times that in float, a change of sign twice, and a cast 64."""
    rows = {("fptrunc_double_to_float", "double"): 64, ("fpext_float_to_double", "float"): 64}
    for name in {"fcmp", *(row.cost_row for row in OPERATORS.values())}:
        single = {"fdiv": 8, "sqrt": 8}.get(name, 1)
        rows[name, "float"] = single
        rows[name, "double"] = single * (2 if name == "fneg" else 512)
        if half:
            rows[name, "half"] = single / 2
    if half:
        rows |= {("fptrunc_double_to_half", "double"): 64, ("fpext_half_to_double", "half"): 64}
    rows["wmma_mma_m16n16k16", "f16_f32"] = 64
    for name, price in {"f16_f32": 16, "tcec_n2_f16_f32": 20, "tcec_n3_f16_f32": 24}.items():
        rows["wmma_inkernel_rel", name] = price / 256
    types = "double,float,half" if half else "double,float"
    return CostModel(rows, "made-up GPU", {"native_arch": "sm_120", "scalar_types": types})


def modelled(kernel, inputs=None, **options):
    defaults = {"model": "poseidon", "cost_model": cpu_prices(), "enable_rewrites": False}
    return explore(kernel, inputs, **defaults | options)


def sensitivity(study):
    return study.profile.to_frame()["sum_sens"].sum()


def accuracy_cost(study, choice):
    return choice.predicted_error * sensitivity(study)


def accuracy_delta(study, choice):
    return accuracy_cost(study, choice) - accuracy_cost(study, study.baseline)


def named(study, name, unit="PT0"):
    return study.apply(study.candidates.query("name == @name and unit == @unit"))


def name_of(choice):
    return choice.candidates["name"].tolist()


def printed(number):
    """As upstream prints it."""
    return f"{number:.6e}"


def spanning(**ranges):
    """100 points that reach both ends of each range, for a test whose profile was written by hand."""
    return {name: np.linspace(lo, hi, 100) for name, (lo, hi) in ranges.items()}


def chain(x, y):
    inner = x * y + x
    t = inner * inner - y
    scaled, shifted, ratio = t * x, t + y, t / x
    return scaled + shifted, ratio * shifted


@pytest.mark.parametrize(("uses", "operations"), [(99, 99), (4, 4), (3, 5)])
def test_chain_split_below_its_thresholds(uses, operations):
    study = modelled(chain, FINE, min_uses_split=uses, min_ops_split=operations)
    assert study.subgraphs["operations"].tolist() == [9]
    assert printed(accuracy_cost(study, study.baseline)) == "8.837436e-11"
    choice = study.pick(budget=-0.05)
    assert (choice.apply_rewrites, name_of(choice)) == ("PT0_7", ["All FP64(80%) + FP32(20%)"])
    assert printed(accuracy_delta(study, choice)) == "2.672498e-03"


def test_chain_split():
    """The figures are those of G2's version of the test."""
    with pytest.warns(lab.LabWarning, match="drawn independently, as in G2"):
        study = modelled(chain, FINE, min_uses_split=3, min_ops_split=4)
    assert study.subgraphs["operations"].tolist() == [4, 5]
    costs = study.subgraphs["predicted_error"] * sensitivity(study)
    assert list(map(printed, costs)) == ["5.730790e-11", "1.809276e-10"]
    choice = study.pick(budget=-0.05)
    assert (choice.apply_rewrites, printed(choice.cost - 1)) == ("PT1_3", "-5.555556e-02")
    assert printed(accuracy_delta(study, choice)) == "4.744200e-03"


LOGISTIC = """__global__ void iterate(const double *start, double *end) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    double x = start[i];
    _Pragma("unroll") for (int step = 0; step < 24; step++) x = 3.9 * x * (1 - x);
    end[i] = x;
}"""


def test_expansion3_tau_nvptx(tmp_path):
    kernel = loaded(tmp_path, LOGISTIC, ".cu")
    inputs = {"start": 0.2 + 0.6 * np.arange(256) / 256, "end": lab.output(256)}
    options = {"launch": (4, 64), "cost_model": gpu_prices(), **ONE_SWEEP_EACH}
    two = modelled(kernel, inputs, **options)
    assert printed(sensitivity(two)) == "4.913424e+08"
    assert printed(two.baseline.predicted_error) == "1.262144e-17"
    assert two.pick(tau=1e-16) == two.baseline
    with pytest.warns(lab.LabWarning, match="near upstream's, not equal"):
        three = modelled(kernel, inputs, expansion_components=3, **options)
    tight = three.pick(tau=1e-16)
    loose = three.pick(tau=1e-15)
    assert (tight.apply_rewrites, name_of(tight)) == ("PT0_3", ["All FP64(0%) + Expansion3(100%)"])
    assert (loose.apply_rewrites, name_of(loose)) == ("PT0_1", ["All FP64(0%) + Expansion2(100%)"])
    assert loose.predicted_error == pytest.approx(4.224080e-16, rel=0.25, abs=0)
    assert accuracy_delta(three, tight) == pytest.approx(-6.201441e-09, rel=1e-4, abs=0)


CHAIN_OF_FMAS = """
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    double a = x[i], b = y[i];
    double first = a * b + a, second = first * first - b, third = second * b + first;
    double fourth = third * third - a;
"""
MARKER = "template <typename R, typename... T> __device__ R __poseidon_fp_optimize(void *, T...);\n"
THREAD = np.arange(256)


def fma_inputs(scale=1):
    return {"x": scale * (0.25 + THREAD / 512), "y": 0.5 + THREAD % 17 / 32, "out": lab.output(256)}


def test_tau_ladder_nvptx(tmp_path):
    head = "__global__ void run(const double *x, const double *y, double *out)"
    kernel = loaded(tmp_path, f"{head} {{ {CHAIN_OF_FMAS} out[i] = fourth * second + third; }}", ".cu")
    study = modelled(kernel, fma_inputs(), launch=(4, 64), cost_model=gpu_prices(), **ONE_SWEEP_EACH)
    loose = study.pick(tau=1e-7)
    tight = study.pick(tau=1e-12)
    assert (name_of(loose), printed(loose.predicted_error)) == ([ALL_FP32], "1.428768e-08")
    assert name_of(tight) == ["All FP64(0%) + Expansion2(100%)"]
    assert printed(study.baseline.predicted_error) == "2.164332e-17"
    with pytest.raises(lab.LabError, match="best reached is tau=2.16e-17"):
        study.pick(tau=1e-18)


def test_ds_expansion_nvptx(tmp_path):
    source = f"""{MARKER}
    __device__ __attribute__((noinline)) void body(const double *x, const double *y, double *out) {{
        {CHAIN_OF_FMAS} out[i] = fourth * second + third;
    }}
    __global__ void run(const double *x, const double *y, double *out) {{
        __poseidon_fp_optimize<void>((void *)body, x, y, out);
    }}"""
    kernel = loaded(tmp_path, source, ".cu")
    study = modelled(kernel, fma_inputs(), launch=(4, 64), cost_model=gpu_prices(), **ONE_SWEEP_EACH)
    assert kernel.name == "body" and study.subgraphs["operations"].tolist() == [7]
    assert name_of(study.pick(budget=-1e-9)) == ["All FP64(0%) + Expansion2(100%)"]


def test_fp16_range_penalty_nvptx(tmp_path):
    """Out of range the gradient floor applies, and the figures are those of G2's version of the test."""
    head = "__global__ void run(const double *x, const double *y, double *out)"
    kernel = loaded(tmp_path, f"{head} {{ {CHAIN_OF_FMAS} out[i] = fourth; }}", ".cu")
    options = {"launch": (4, 64), "cost_model": gpu_prices(half=True), "enable_multifloat": False}
    inside, outside = (
        modelled(kernel, fma_inputs(scale), **options, **ONE_SWEEP_EACH) for scale in (1, 1000)
    )
    assert printed(accuracy_cost(inside, inside.baseline)) == "6.432707e-14"
    half = inside.pick(budget=-0.904)
    assert (half.apply_rewrites, printed(half.cost - 1)) == ("PT0_2", "-9.049708e-01")
    assert printed(accuracy_delta(inside, half)) == "3.358604e-01"
    assert printed(accuracy_delta(inside, inside.pick(budget=-0.9))) == "4.192367e-05"
    assert printed(accuracy_cost(outside, outside.baseline)) == "6.746930e+01"
    assert printed(accuracy_delta(outside, outside.pick(budget=-0.9))) == "5.078758e+10"
    with pytest.raises(lab.LabError, match="No choice meets"):
        outside.pick(budget=-0.904)


@pytest.mark.parametrize(
    ("prices", "expected"),
    [
        (gpu_prices, ["4.946043e-05", "3.922927e-06", "5.005415e-05"]),
        (cpu_prices, ["6.096452e-06", "3.922927e-06", "5.263638e-06"]),
    ],
)
def test_approx_sqrt_error_nvptx(prices, expected):
    inputs = spanning(x=(1, 2), y=(1, 2))
    study = modelled(
        lambda x, y: math.sqrt(x * x + y * y), inputs, cost_model=prices(), enable_multifloat=False
    )
    assert study.kernel.canonical_hash == "0290406eb4712885"
    names = [ALL_FP32, "All FP64(30%) + FP32(70%)", "Funcs FP64(0%) + FP32(100%)"]
    assert [printed(accuracy_delta(study, named(study, name))) for name in names] == expected


def test_cast_loop_depth_nvptx(tmp_path):
    source = """__global__ void sums(int n, int m, const double *a, const double *b, double *out) {
        int i = blockIdx.x * blockDim.x + threadIdx.x, j = 0;
        double total = 0;
        do {
            double square = a[i * n + j] * a[i * n + j];
            int k = 0;
            do total += square * b[j * m + k]; while (++k < m);
        } while (++j < n);
        out[i] = total;
    }"""
    inputs = {"n": 8, "m": 16, "a": 0.5 + np.arange(512) % 17 / 1000, "b": 1 + np.arange(128) % 7 / 100}
    kernel = loaded(tmp_path, source, ".cu", flags="-fno-unroll-loops")
    study = modelled(kernel, inputs | {"out": lab.output(64)}, launch=(1, 64), cost_model=gpu_prices())
    assert named(study, ALL_FP32).cost * 1024 == 130.5


def branches(x, y, k, m):
    a = x * y
    b = a + x
    if k > 0:
        return b * m + a
    return b * y + x


def branches_as_profiled(x, y, k, m):
    """Upstream's profile has the operands of each sum and product the other way round, which widens the ranges."""
    a = x * y
    b = x + a
    if k > 0:
        return b * m + a
    return x + y * b


def test_unexecuted_operations(tmp_path):
    profile = modelled(branches_as_profiled, FINE | {"k": 0.0, "m": 1.0}).profile.save(tmp_path)
    with pytest.warns(lab.LabWarning, match=r"2 operation\(s\) from .* never ran"):
        study = modelled(branches, profile=profile)
    assert printed(sensitivity(study)) == "3.818938e+03"
    assert printed(accuracy_cost(study, study.baseline)) == "2.850360e-11"
    choice = study.pick(tau=1e-4)
    assert (name_of(choice), choice.cost) == ([ALL_FP32], 0.5625)
    assert printed(choice.predicted_error) == "7.317073e-06"


def test_unmodelled_operand(tmp_path):
    source = """double power(double x, double y, int n) {
        double sum = x + y;
        return __builtin_powi(sum * sum, n) * x + y;
    }"""
    kernel = loaded(tmp_path, source, flags="-ffp-contract=off")
    study = modelled(kernel, COARSE | {"n": 1 + STEP % 3})
    assert kernel.canonical_hash == "ce1b2316eb1b6569"
    assert study.subgraphs["operations"].tolist() == [2, 2]
    assert study.subgraphs["inputs"][0].count(",") == 2
    assert printed(study.profile.to_frame()["sum_sens"][0]) == "9.054095e+09"


def test_aggressive_dce(tmp_path):
    def kernel(x, y):
        total = x + y
        return total * x, total * y

    # Upstream's driver seeds the second output with 0.
    path = modelled(kernel, FINE).profile.save(tmp_path)
    kept, marker, last = path.read_text().rpartition("SumGrad = ")
    path.write_text(kept + marker + re.sub(r"^\S+", "0", last))
    assert modelled(kernel, profile=path).subgraphs["outputs"][0].count(",") == 1
    study = modelled(kernel, profile=path, aggressive_dce=True)
    assert study.subgraphs["operations"].tolist() == [2] and "," not in study.subgraphs["outputs"][0]
    with pytest.warns(lab.LabWarning, match=r"Poseidon deletes 1 operation"):
        assert study.pick(budget=-0.1).apply_rewrites == "PT0_0"


def test_fmod_operator():
    study = modelled(lambda x, y: math.fmod(x * y, 2.5) + x, COARSE)
    choice = study.pick(budget=-0.5)
    assert (choice.apply_rewrites, choice.cost) == ("PT0_0", 7 / 16)
    assert printed(accuracy_delta(study, choice)) == "3.098434e-05"
    study = modelled(lambda x, y: x * y + x, COARSE)
    choice = study.apply("R0=(fmod.f64 (fma.f64 v0 v1 v0) #s(literal 1000 binary64))")
    assert (printed(accuracy_delta(study, choice)), (choice.cost - 1) * 8 * 64) == ("-3.731043e-14", 256)


def test_unbounded_input(tmp_path):
    path = modelled(lambda x, y: (x + y) * y, COARSE).profile.save(tmp_path)
    path.write_text(re.sub(r"(Operand\[0\] = \[\S+, )[^\]]+", r"\1inf", path.read_text()))
    study = modelled(lambda x, y: (x + y) * y, profile=path)
    assert study.candidates.empty and study.remarks["message"].str.contains("unbounded").sum() == 2


def two_sites(folder):
    source = """double first(double x, double y) { return (x + y) * x; }
    double second(double x, double y) { return (x * y - y) / x; }"""
    return [modelled(loaded(folder, source, name=name), FINE) for name in ("first", "second")]


def test_joint_dp_two_sites(tmp_path):
    studies = two_sites(tmp_path)
    assert [study.kernel.canonical_hash for study in studies] == ["f9f2bd660c90d989", "017bc28bc7b0c5d6"]
    joint = lab.explore_jointly(studies)
    assert [round(choice.cost - 1, 9) for choice in joint.frontier] == [-0.45, -0.3, -0.05, 0]
    assert list(map(name_of, joint.pick(budget=-0.4))) == [[ALL_FP32], [ALL_FP32]]
    assert list(map(name_of, joint.pick(budget=-0.2))) == [[], [ALL_FP32]]


def test_pins(tmp_path):
    first, second = two_sites(tmp_path)
    text = "first:P0=All FP64(50%) + FP32(50%),second:P0=All FP64(70%) + FP32(30%)"
    assert [study.apply(text).apply_rewrites for study in (first, second)] == ["PT0_1", "PT0_2"]
    assert first.candidates["name"].tolist() == [ALL_FP32, "All FP64(50%) + FP32(50%)"]
    picks = [name_of(study.pick(budget=-0.04)) for study in (first, second)]
    assert picks == [[ALL_FP32], ["All FP64(70%) + FP32(30%)"]]
    with pytest.raises(lab.LabError, match="no candidate"):
        first.apply("first:P0=All FP64(10%) + FP32(90%)")
    with pytest.raises(lab.LabError, match="both belong"):
        first.apply("first:P0=All FP64(50%) + FP32(50%),P0_0")


def excess(x, y):
    return math.sqrt(x * x + y * y) - x


EXCESS = spanning(x=(1, 2), y=(-1, 1))
QUOTIENT = "(/.f64 (*.f64 v1 v1) (+.f64 (hypot.f64 v0 v1) v0))"


def test_regime_split_arm_coverage(tmp_path):
    study = modelled(excess, EXCESS)
    split = f"(if.f64 (<=.f64 v1 #s(literal -4999/5000 binary64)) #s(literal 0 binary64) {QUOTIENT})"
    with pytest.warns(lab.LabWarning, match="would drop R0_0, since upstream finds under 32 samples"):
        export = study.apply(f"R0={split}").export(tmp_path)
    assert "-poseidon-min-arm-samples=0" in export.flags


def test_herbie_literal_rational():
    study = modelled(excess, EXCESS)
    threshold = "{}/{}".format(*(-5e-303).as_integer_ratio())
    choice = study.apply(f"R0=(if.f64 (<=.f64 v1 #s(literal {threshold} binary64)) v0 {QUOTIENT})")
    assert choice.jit()(1.5, np.array([-5e-303, -4.9e-303, 0.0])).tolist() == [1.5, 0, 0]


def test_one_rewrite_per_output_and_single_point_frontier():
    study = modelled(excess, EXCESS)
    double, single = (study.apply(f"excess:{unit}={QUOTIENT}") for unit in ("A0", "A1"))
    assert double.cost == 1 and double.predicted_error < study.baseline.predicted_error
    with pytest.raises(lab.LabError, match="replace the same value"):
        study.apply([*double.rows, *single.rows])


def three_outputs(x, y):
    square = x * x
    gap = math.sqrt(square + y * y) - x
    return gap, gap * 0.5, square * 2.5


def test_array_cores():
    study = modelled(three_outputs, EXCESS)
    halved = f"(*.f64 {QUOTIENT} #s(literal 1/2 binary64))"
    written = study.baseline.jit()(2.0, 1e-9)
    exact = (2.5e-19, 1.25e-19, 10.0)
    # One unit rewrites both outputs that read x and y, and the third output has the next numbers.
    both = study.apply(f"R0=(array<binary64:binary64> {QUOTIENT} {halved})")
    assert written[:2] == (0, 0) and both.jit()(2.0, 1e-9) == pytest.approx(exact, rel=1e-15, abs=0)
    third = study.apply("R2=(*.f64 v0 (*.f64 v0 #s(literal 5/2 binary64)))")
    assert third.jit()(2.0, 1e-9) == written
    # Where the array gets no answer, its outputs are numbered after those.
    assert study.apply(f"R4={QUOTIENT},R6={halved}") == both
    assert study.apply(f"R6={halved}").jit()(2.0, 1e-9) == pytest.approx((0, 1.25e-19, 10), rel=1e-15, abs=0)


def test_sensitivity_ties(tmp_path):
    def kernel(x, y):
        return (x + y) * y

    def narrowed(first_sensitivity):
        path = modelled(kernel, COARSE).profile.save(tmp_path)
        numbers = iter([first_sensitivity, "200"])
        path.write_text(re.sub(r"(?<=SumSens = )\S+", lambda _: next(numbers), path.read_text()))
        choice = named(modelled(kernel, profile=path), "All FP64(50%) + FP32(50%)")
        return choice, choice.operations.query("precision == 'binary32'")["op"].item()

    assert narrowed("200")[1] == "add" and narrowed("200.0002")[1] == "mul"
    # The newest Poseidon takes this for a tie too. G2 does not, and the lab says so.
    close, operation = narrowed("200.000000002")
    with pytest.warns(lab.LabWarning, match="equally sensitive"):
        assert (close.apply_rewrites, operation) == ("PT0_1", "mul")


def test_pow_term():
    def rate(t, y):
        negated = -math.log(t)
        return t ** (negated * 0.0179 - 1.4848) * 1e-20 * y, negated * y + t

    with pytest.warns(lab.LabWarning, match="The lab uses G2's, and G3's differs"):
        study = modelled(rate, {"t": 250.0 + 150 * STEP, "y": FINE["y"]})
    assert study.subgraphs["outputs"][0].count(",") == 1


PRODUCT = """%s
__device__ __attribute__((noinline)) void tile(const double *a, const double *b, double *c, double *d) {
    unsigned at = threadIdx.y * 16 + threadIdx.x;
    double dot = 0;
    _Pragma("unroll 1") for (int k = 0; k < 16; k++) dot += a[threadIdx.y * 16 + k] * b[k * 16 + threadIdx.x];
    c[at] = dot;
    %s
}
__global__ void run(const double *a, const double *b, double *c, double *d) {
    __poseidon_fp_optimize<void>((void *)tile, a, b, c, d);
}"""


def product_study(folder, more="", **options):
    inputs = {"a": 1 + THREAD / 1000, "b": 0.5 + 0.003 * (THREAD % 97), "c": lab.output(256)}
    inputs["d"] = lab.output(256) if more else np.zeros(1)
    kernel = loaded(folder, PRODUCT % (MARKER, more), ".cu")
    return modelled(kernel, inputs, launch=(1, (16, 16)), cost_model=gpu_prices(), **options)


def test_raise_scalar_tcec_nvptx(tmp_path):
    study = product_study(tmp_path, enable_pt=False)
    names = ["wmma m16n16k16 f16/f32", "tcec n=2 wmma m16n16k16 f16/f32", "tcec n=3 wmma m16n16k16 f16/f32"]
    assert study.candidates["name"].tolist() == names
    assert [study.apply(f"M0_{ordinal}").cost * 512 for ordinal in range(3)] == [32, 40, 48]
    assert study.pick(budget=-1e-9).apply_rewrites == "M0_2"


def test_tau_one_meaning_nvptx(tmp_path):
    study = product_study(tmp_path, "double e = a[at], square = e * e; d[at] = (square + e) * e;")
    assert study.kernel.canonical_hash == "1681d69d16cb1897"
    assert sorted(name_of(study.pick(tau=1e-4))) == [ALL_FP32, "tcec n=2 wmma m16n16k16 f16/f32"]
