"""A translated module gives the bits and the stops of the JIT's code."""

import math
import os
import subprocess

import generated_kernels
import mpmath
import numpy as np
import pytest
from support import as_written, assert_same_bits, explore, seeds
from translated import STRICT, ZIG, TranslatedModule, needs_avx2, optimized, printed

import poseidon_lab as lab
from poseidon_lab.packages.translation import Untranslatable, translate
from poseidon_lab.targets.cpu import program
from poseidon_lab.targets.cpu.jit import NativeModule
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points

pytestmark = needs_avx2
FIRST_SEED, LAST_SEED = map(int, os.environ.get("POSEIDON_LAB_SEEDS", "0:3").split(":"))
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1e300, -1e300, 1e19]
# This has names that C reserves, phis that swap, a switch, a table, a struct and a mask that pass through a call,
# and atomic instructions.
UNUSUAL = """
@table = internal constant [3 x double] [double 1.5, double 0x7FF0000000000000, double -0.0]
@count = internal global i64 5
@to.pair = internal global ptr @pair
@kept = internal global ptr inttoptr (i64 1 to ptr)

define internal {<8 x double>, <8 x i1>, i32} @pair(<8 x double> %errno, <8 x i1> %"int */") {
  %k = fmul <8 x double> %errno, %errno
  %f64x4 = fcmp olt <8 x double> %k, splat (double 1.0)
  %both = xor <8 x i1> %f64x4, %"int */"
  %one = insertvalue {<8 x double>, <8 x i1>, i32} {<8 x double> poison, <8 x i1> poison, i32 -3}, <8 x double> %k, 0
  %two = insertvalue {<8 x double>, <8 x i1>, i32} %one, <8 x i1> %both, 1
  ret {<8 x double>, <8 x i1>, i32} %two
}

define i64 @run(ptr %data, i64 %n) {
entry:
  %x = load <8 x double>, ptr %data, align 1
  %negative = fcmp olt <8 x double> %x, zeroinitializer
  %code = load ptr, ptr @to.pair
  %all = call {<8 x double>, <8 x i1>, i32} %code(<8 x double> %x, <8 x i1> %negative)
  %squares = extractvalue {<8 x double>, <8 x i1>, i32} %all, 0
  %mask = extractvalue {<8 x double>, <8 x i1>, i32} %all, 1
  %small = extractvalue {<8 x double>, <8 x i1>, i32} %all, 2
  br label %while
while:
  %a = phi <8 x double> [ %x, %entry ], [ %b, %while ]
  %b = phi <8 x double> [ %squares, %entry ], [ %a, %while ]
  %i = phi i64 [ 0, %entry ], [ %i.1, %while ]
  %i.1 = add i64 %i, 1
  %i_1 = icmp slt i64 %i, %n
  br i1 %i_1, label %while, label %choose
choose:
  %chosen = select <8 x i1> %mask, <8 x double> %a, <8 x double> %b
  store <8 x double> %chosen, ptr %data, align 1
  switch i64 %n, label %done [ i64 -1, label %default  i64 2, label %default  i64 3, label %done ]
default:
  %at = getelementptr [3 x double], ptr @table, i64 0, i64 %i
  %entry.1 = load double, ptr %at
  %last = load double, ptr getelementptr (i8, ptr @table, i64 8)
  %pair = fdiv double %entry.1, %last
  store double %pair, ptr %data
  br label %done
done:
  %base = phi i64 [ 100, %choose ], [ 100, %choose ], [ %i, %default ]
  %before = atomicrmw add ptr @count, i64 %n seq_cst
  atomicrmw umin ptr @count, i64 9 monotonic
  %tried = cmpxchg ptr @count, i64 9, i64 1 seq_cst seq_cst
  %took = extractvalue {i64, i1} %tried, 1
  %old = atomicrmw xchg ptr @kept, ptr null acq_rel
  %word = ptrtoint ptr %old to i64
  %wide = sext i32 %small to i64
  %extra = select i1 %took, i64 %wide, i64 %word
  %sum = add i64 %base, %before
  %result = mul i64 %sum, %extra
  ret i64 %result
}
"""


def outcome(compiled, arrays):
    """Return the message with which a launch stops, or else its results and its arrays."""
    function = compiled.function
    arrays = {name: array.copy() for name, array in arrays.items()}
    count = len(next(iter(arrays.values())))
    results = [np.zeros(count, type_.dtype) for type_ in function.results]
    try:
        compiled.launch(Points(count, arrays), results)
    except lab.LabError as stop:
        return str(stop), []
    return "", [*results, *arrays.values()]


def assert_agrees(make_program, calls, vector_bits, monkeypatch):
    monkeypatch.setattr(program, "vector_bits", lambda: vector_bits)
    native = make_program()
    expected = [outcome(native, arrays) for arrays in calls]
    monkeypatch.setattr(TranslatedModule, "vector_bits", vector_bits)
    monkeypatch.setattr(program, "NativeModule", TranslatedModule)
    translated = make_program()
    for arrays, (expected_message, expected_arrays) in zip(calls, expected):
        message, got = outcome(translated, arrays)
        assert message == expected_message
        for one, other in zip(got, expected_arrays, strict=True):
            assert_same_bits(one, other)
    return [message for message, _ in expected]


def wave(x):
    return math.sqrt(abs(x)) * x + math.sin(x) * math.cos(x), (1.5, 2.5, 4.0)[int(abs(x))]


def test_a_kernel_has_the_bits_and_the_stops_of_the_jit(monkeypatch):
    x = np.random.default_rng(0).uniform(-3, 3, 203)
    calls = [{"x": x}, {"x": np.append(x, 3.5)}]
    messages = assert_agrees(lambda: CpuProgram(lab.kernel(wave).body), calls, 256, monkeypatch)
    assert [bool(message) for message in messages] == [False, True]


@pytest.mark.slow
def test_a_pick_has_the_bits_of_the_jit_where_its_guards_miss(monkeypatch):
    choice = explore(*lab.gallery.example("damped_wave")).pick(tau=1e-6, timed=False)
    _, arguments, _ = choice._program("cpu").__reduce__()
    x = np.random.default_rng(0).uniform(-2, 2, 500)
    calls = [{"x": x}, {"x": np.append(x, SPECIAL)}, {"x": 10 * x}]
    assert_agrees(lambda: CpuProgram(*arguments), calls, 256, monkeypatch)


@pytest.mark.parametrize("seed", seeds(range(FIRST_SEED, LAST_SEED), quick=0))
def test_generated_kernels_have_the_bits_of_the_jit(seed, monkeypatch):
    kernel = lab.kernel(generated_kernels.source(seed), name="kernel")
    function = as_written(kernel, generated_kernels.inputs(seed)).kernel.body
    rng = np.random.default_rng(seed)
    calls = []
    for share in (0, 0.1):
        arrays = {}
        for param in function.params:
            shape = (101, *[generated_kernels.LENGTH] * param.rank)
            numbers = rng.uniform(*generated_kernels.RANGE, shape)
            if param.type.is_float:
                numbers = np.where(rng.random(shape) < share, rng.choice(SPECIAL, shape), numbers)
            arrays[param.name] = numbers.astype(param.type.dtype)
        calls.append(arrays)
    assert_agrees(lambda: CpuProgram(function), calls, (256, 512, 128)[seed % 3], monkeypatch)


@pytest.mark.parametrize("vector_bits", seeds([256, 128, 512], quick=1))
def test_control_flow_calls_globals_and_atomics(vector_bits, monkeypatch):
    monkeypatch.setattr(TranslatedModule, "vector_bits", vector_bits)
    translated = TranslatedModule.of(TranslatedModule.compiled(printed(UNUSUAL)))
    native = NativeModule(UNUSUAL, optimize=False)
    for n in (-1, 0, 1, 2, 3, 6):
        data = np.tile(np.linspace(-2, 1.5, 8), (2, 1))
        statuses = [
            module.function("run", 2)(row.ctypes.data, n) for module, row in zip([translated, native], data)
        ]
        assert statuses[0] == statuses[1]
        assert_same_bits(*data)


def test_the_compiler_neither_fuses_nor_folds(monkeypatch):
    """The library's tanh is not always the correctly rounded one, which gcc would put in its place."""
    text = """
    declare double @tanh(double) nobuiltin
    define i64 @run(ptr %data) {
      %x = load double, ptr %data
      %square = fmul double %x, %x
      %error = fsub double %square, 1.0
      store double %error, ptr %data
      %second = getelementptr double, ptr %data, i64 1
      %folded = call double @tanh(double NUMBER)
      store double %folded, ptr %second
      ret i64 0
    }"""
    number = next((x for x in np.linspace(0.1, 1, 99).tolist() if math.tanh(x) != float(mpmath.tanh(x))), 0.5)
    monkeypatch.setattr(TranslatedModule, "vector_bits", 128)
    monkeypatch.setattr(TranslatedModule, "flags", ("-O3", "-mfma", "-ffp-contract=fast"))
    module = TranslatedModule.of(TranslatedModule.compiled(printed(text.replace("NUMBER", repr(number)))))
    data = np.array([1 + 2.0**-30, 0])
    module.function("run", 1)(data.ctypes.data)
    assert data.tolist() == [2.0**-29, math.tanh(number)]


@pytest.mark.slow
def test_three_translations_share_a_file_and_the_plain_one_compiles_for_arm(tmp_path):
    compiled = CpuProgram(lab.kernel(wave).body)
    texts = {}
    for bits in (128, 256, 512):
        text = optimized(compiled.simd_text(frozenset(), bits), bits, vectorize=False)
        texts[bits] = (
            translate(text, prefix=f"w{bits}_", vector_bits=bits) + f"void *run{bits} = w{bits}_run;\n"
        )
    (tmp_path / "all.c").write_text("".join(texts.values()))
    (tmp_path / "plain.c").write_text(texts[128])
    for command in (["gcc", "all.c"], [*ZIG, "all.c"], [*ZIG, "-target", "aarch64-linux-gnu", "plain.c"]):
        subprocess.run([*command, "-O2", *STRICT, "-c", "-o", "object.o"], cwd=tmp_path, check=True)
    fast = subprocess.run(
        ["gcc", "-ffast-math", "-E", "plain.c"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "without -ffast-math" in fast.stderr


@pytest.mark.parametrize(
    ("instruction", "cause"),
    [
        ("%x = load fp128, ptr %p", "the type fp128"),
        ("%x = call i64 @llvm.readcyclecounter()", "the intrinsic readcyclecounter"),
        ("%x = alloca double, i64 %n", "a fixed size"),
        ('call void asm "nop", ""()', "inline assembly"),
    ],
)
def test_what_is_not_known_is_refused(instruction, cause):
    text = printed(f"define void @run(ptr %p, i64 %n) {{\n{instruction}\nret void\n}}")
    with pytest.raises(Untranslatable, match=cause):
        translate(text, prefix="t_", vector_bits=256)
