"""Each of LLVM's instructions, translated into C, gives what LLVM's own code gives."""

import itertools
import random

import numpy as np
import pytest
from translated import GCC, ZIG, needs_avx2, printed, runnable, shared_library, with_addresses
from translated import TranslatedModule as Translated

from poseidon_lab.targets.cpu.jit import NativeModule

pytestmark = needs_avx2
BYTES = 1024
FLOATS = {"double": np.float64, "float": np.float32}
INTEGERS = ["i8", "i16", "i32", "i64"]
ODD_INTEGERS = ["i4", "i33", "i65", "i128"]
FLOAT_PREDICATES = "oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno".split()
INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge".split()


class Case:
    """Writes a function that reads three arrays, applies a few instructions, and stores the result."""

    def __init__(self, count, rng):
        self.count = count
        self.rng = rng
        self.lines = []
        # The arrays hold floats of this type, or else random bits.
        self.floats = None

    def of(self, lane, count=None):
        count = count or self.count
        return lane if count == 1 else f"<{count} x {lane}>"

    def all(self, lane, number):
        return f"{number}" if self.count == 1 else f"splat ({lane} {number})"

    def let(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def load(self, lane, array):
        if lane in FLOATS:
            self.floats = lane
        if array != "a" and self.rng.random() < 0.2:
            return self.constant(lane)
        if lane in ODD_INTEGERS and lane != "i128":
            return self.let(f"trunc {self.of('i128')} {self.load('i128', array)} to {self.of(lane)}")
        return self.let(f"load {self.of(lane)}, ptr %{array}, align 1")

    def constant(self, lane):
        numbers = ["true", "false"] if lane == "i1" else [0, 1, -1, 2, -7]
        if lane in FLOATS:
            numbers = [
                "0.0",
                "-0.0",
                "-1.5",
                "0x3FB99999A0000000",
                "0xFFF0000000000000",
                "0x7FF8000000000000",
            ]
        lanes = ", ".join(f"{lane} {self.rng.choice(numbers)}" for _ in range(self.count))
        is_splat = self.count == 1 or self.rng.random() < 0.5
        return self.all(lane, self.rng.choice(numbers)) if is_splat else f"<{lanes}>"

    def mask(self):
        if self.rng.random() < 0.05:
            return self.constant("i1")
        lane = self.rng.choice(INTEGERS)
        first, second = self.rng.sample("abc", 2)
        return self.let(f"icmp slt {self.of(lane)} {self.load(lane, first)}, {self.load(lane, second)}")

    def call(self, result, name, *arguments):
        return self.let(f"call {result} @llvm.{name}({', '.join(arguments)})")

    def finish(self, lane, value, count=None):
        self.result = lane
        if lane == "i1" or lane in ODD_INTEGERS[:3]:
            wide = self.rng.choice(INTEGERS) if lane == "i1" else "i128"
            extension = self.rng.choice(["zext", "sext"])
            value = self.let(f"{extension} {self.of(lane, count)} {value} to {self.of(wide, count)}")
            lane = wide
        self.lines.append(f"store {self.of(lane, count)} {value}, ptr %out, align 1")

    def operands(self, lane, arity):
        return [f"{self.of(lane)} {self.load(lane, array)}" for array in "abc"[:arity]]

    def binary(self, opcode, lane):
        right = self.load(lane, "b")
        if opcode in ("shl", "lshr", "ashr"):
            low_bits = 2 ** (int(lane[1:]).bit_length() - 1) - 1
            right = self.let(f"and {self.of(lane)} {right}, {self.all(lane, low_bits)}")
            right = self.rng.choice([right, self.all(lane, 3)])
        if opcode[1:] in ("div", "rem") and lane not in FLOATS:
            even = self.let(f"and {self.of(lane)} {right}, {self.all(lane, -2)}")
            right = self.let(f"or {self.of(lane)} {even}, {self.all(lane, 2)}")
        result = self.let(f"{opcode} {self.of(lane)} {self.load(lane, 'a')}, {right}")
        self.finish("i1" if "cmp" in opcode else lane, result)

    def intrinsic(self, name, arity, lane):
        flag = ["i1 false"] if name in ("abs", "cttz", "ctlz") else []
        self.finish(lane, self.call(self.of(lane), name, *self.operands(lane, arity), *flag))

    def overflow(self, name, lane):
        pair = f"{{{self.of(lane)}, {self.of('i1')}}}"
        both = self.call(pair, f"{name}.with.overflow", *self.operands(lane, 2))
        wrapped, overflows = (self.let(f"extractvalue {pair} {both}, {index}") for index in range(2))
        choice = f"select {self.of('i1')} {overflows}, {self.of(lane)} {self.all(lane, 5)}, {self.of(lane)} {wrapped}"
        self.finish(lane, self.let(choice))

    def cast(self, opcode, source, target):
        value = self.mask() if source == "i1" else self.load(source, "a")
        if opcode.endswith(".sat"):
            self.finish(target, self.call(self.of(target), opcode, f"{self.of(source)} {value}"))
        else:
            self.finish(target, self.let(f"{opcode} {self.of(source)} {value} to {self.of(target)}"))

    def select(self, lane):
        values = [self.mask() if lane == "i1" else self.load(lane, array) for array in "ab"]
        if lane in FLOATS and self.rng.random() < 0.4:
            values = self.rng.sample([values[0], self.let(f"fneg {self.of(lane)} {values[0]}")], 2)
        elif self.rng.random() < 0.4:
            values[self.rng.randrange(2)] = "zeroinitializer"
        choices = ", ".join(f"{self.of(lane)} {value}" for value in values)
        self.finish(lane, self.let(f"select {self.of('i1')} {self.mask()}, {choices}"))

    def select_by_comparison(self, predicate, lane):
        left, right, other = (self.load(lane, array) for array in "abc")
        holds = self.let(f"fcmp {predicate} {self.of(lane)} {left}, {right}")
        values = self.rng.choice([(left, right), (right, left), (other, left)])
        choices = ", ".join(f"{self.of(lane)} {value}" for value in values)
        self.finish(lane, self.let(f"select {self.of('i1')} {holds}, {choices}"))

    def classify(self, lane):
        classes = f"i32 {self.rng.randrange(1, 1023)}"
        self.finish("i1", self.call(self.of("i1"), "is.fpclass", *self.operands(lane, 1), classes))

    def three_way(self, name, lane):
        self.finish("i32", self.call(self.of("i32"), name, *self.operands(lane, 2)))

    def logic(self, opcode):
        self.finish("i1", self.let(f"{opcode} {self.of('i1')} {self.mask()}, {self.mask()}"))

    def reduce(self, name, lane):
        vector = f"{self.of(lane)} {self.mask() if lane == 'i1' else self.load(lane, 'a')}"
        start = [f"{lane} 1.5"] if name in ("fadd", "fmul") else []
        self.finish(lane, self.call(lane, f"vector.reduce.{name}", *start, vector), 1)

    def shuffle(self, lane):
        count = self.rng.choice([2, 3, 4, 8, 16, self.count, 2 * self.count])
        indices = ", ".join(f"i32 {self.rng.randrange(2 * self.count)}" for _ in range(count))
        vectors = [
            f"{self.of(lane)} {self.mask() if lane == 'i1' else self.load(lane, each)}" for each in "ab"
        ]
        self.finish(lane, self.let(f"shufflevector {', '.join(vectors)}, <{count} x i32> <{indices}>"), count)

    def move_lane(self, lane):
        variable = self.let(f"urem i32 {self.let('load i32, ptr %c')}, {self.count}")
        source, target = (self.rng.choice([variable, self.rng.randrange(self.count)]) for _ in range(2))
        first, second = (
            f"{self.of(lane)} {self.mask() if lane == 'i1' else self.load(lane, each)}" for each in "ab"
        )
        scalar = self.let(f"extractelement {first}, i32 {source}")
        self.finish(lane, self.let(f"insertelement {second}, {lane} {scalar}, i32 {target}"))

    def mask_as_integer(self, lane):
        word = f"i{self.count}"
        bits = self.let(f"bitcast {self.of('i1')} {self.mask()} to {word}")
        holds = self.let(f"icmp {self.rng.choice(['eq', 'ne'])} {word} {bits}, {self.rng.choice([0, -1])}")
        changed = self.let(f"select i1 {holds}, {word} {self.let(f'add {word} {bits}, 1')}, {word} {bits}")
        mask = self.let(f"bitcast {word} {changed} to {self.of('i1')}")
        self.finish(lane, self.let(f"select {self.of('i1')} {mask}, {', '.join(self.operands(lane, 2))}"))

    def reinterpret(self, source, target):
        count, rest = divmod(self.count * int(source[1:]), int(target[1:]))
        if rest:
            return self.reinterpret(source, "i8")
        value = self.let(f"bitcast {self.of(source)} {self.load(source, 'a')} to {self.of(target, count)}")
        return self.finish(target, self.let(f"add {self.of(target, count)} {value}, {value}"), count)

    def masked(self, name, lane):
        mask = f"{self.of('i1')} {self.rng.choice([self.mask(), self.mask(), self.all('i1', 'true')])}"
        array = "%a" if name in ("load", "gather") else "%out"
        pointer = f"ptr {array}"
        if name in ("gather", "scatter"):
            indices = self.let(f"and {self.of('i32')} {self.load('i32', 'c')}, {self.all('i32', 31)}")
            pointer = f"{self.of('ptr')} {self.let(f'getelementptr {lane}, {pointer}, ' + self.of('i32') + indices)}"
        values = f"{self.of(lane)} {self.load(lane, 'b')}"
        if array == "%a":
            return self.finish(lane, self.call(self.of(lane), f"masked.{name}", pointer, mask, values))
        self.result = lane
        return self.lines.append(f"call void @llvm.masked.{name}({values}, {pointer}, {mask})")


def kinds(rng, count):
    """Yield a method of `Case` and its arguments for each instruction, with types chosen at random."""

    def integer():
        return rng.choice(INTEGERS + ODD_INTEGERS if count <= 4 else INTEGERS)

    def real():
        return rng.choice(list(FLOATS))

    def any_lane():
        return rng.choice([*INTEGERS, *FLOATS, *FLOATS])

    for opcode in "add sub mul udiv sdiv urem srem shl lshr ashr and or xor".split():
        yield "binary", opcode, rng.choice([*INTEGERS, "i33"]) if opcode[1:] in ("div", "rem") else integer()
    yield from (("binary", opcode, real()) for opcode in "fadd fsub fmul fdiv frem".split())
    yield from (("binary", f"fcmp {predicate}", real()) for predicate in FLOAT_PREDICATES)
    yield from (
        ("select_by_comparison", predicate, real()) for predicate in [*FLOAT_PREDICATES, "olt", "ogt"]
    )
    yield from (("binary", f"icmp {predicate}", integer()) for predicate in INTEGER_PREDICATES)
    for arity, names in [
        (1, "abs ctpop cttz ctlz"),
        (2, "smin smax umin umax uadd.sat usub.sat sadd.sat ssub.sat"),
    ]:
        yield from (("intrinsic", name, arity, integer()) for name in names.split())
    yield from (("intrinsic", name, 3, rng.choice(INTEGERS)) for name in ("fshl", "fshr"))
    yield from (("intrinsic", name, 1, rng.choice(INTEGERS[1:])) for name in ("bswap", "bitreverse"))
    for arity, names in [
        (1, "fabs sqrt floor ceil trunc rint nearbyint round roundeven exp sin arithmetic.fence"),
        (2, "copysign minnum maxnum minimum maximum"),
        (3, "fma"),
    ]:
        yield from (("intrinsic", name, arity, real()) for name in names.split())
    for name in "sadd uadd ssub usub smul umul".split():
        yield "overflow", name, rng.choice([*INTEGERS, "i33"] if count <= 4 else INTEGERS)
    for opcode in ("trunc", "zext", "sext") * 3:
        pair = sorted(
            rng.sample(["i1", *INTEGERS], 2), key=lambda lane: int(lane[1:]), reverse=opcode == "trunc"
        )
        yield "cast", opcode, *pair
    yield from (
        ("cast", opcode, rng.choice(["i1", *INTEGERS]), real()) for opcode in ("sitofp", "uitofp") * 2
    )
    yield from (("cast", opcode, real(), rng.choice(INTEGERS)) for opcode in ("fptosi.sat", "fptoui.sat") * 2)
    yield from [("cast", "fpext", "float", "double"), ("cast", "fptrunc", "double", "float")]
    yield from [("cast", "bitcast", "float", "i32"), ("cast", "bitcast", "i64", "double")]
    yield from [
        ("select", any_lane()),
        ("select", real()),
        ("select", real()),
        ("select", "i1"),
        ("classify", real()),
    ]
    yield from (("three_way", name, integer()) for name in ("scmp", "ucmp"))
    yield from (("logic", opcode) for opcode in ("and", "or", "xor", "icmp ne"))
    if count == 1:
        return
    for name in "add mul and or xor smin smax umin umax".split():
        yield "reduce", name, rng.choice(["i1", *INTEGERS])
    yield from (("reduce", name, real()) for name in ("fadd", "fmul", "fmaximum"))
    for lane in ("i1", any_lane(), any_lane(), real()):
        yield from [("shuffle", lane), ("move_lane", lane)]
    yield from [("mask_as_integer", any_lane()), ("reinterpret", *rng.sample(INTEGERS, 2))]
    yield from (("masked", name, any_lane()) for name in ("load", "store", "gather", "scatter") * 2)


def generated(seed, share):
    """Return a module with a share of all the kinds of case, the cases, and LLVM's own code for it."""
    rng = random.Random(seed)
    cases = []
    for count in (1, rng.choice([2, 3, 4, 6]), rng.choice([8, 12, 16, 32])):
        for method, *arguments in kinds(rng, count):
            if rng.random() < share:
                cases.append(Case(count, rng))
                getattr(cases[-1], method)(*arguments)
    return module_of(cases)


def module_of(cases):
    functions = [
        "\n".join([f"define i64 @f{index}(ptr %a, ptr %b, ptr %c, ptr %out) {{", *case.lines, "ret i64 0 }"])
        for index, case in enumerate(cases)
    ]
    text = printed("\n".join(functions))
    return text, cases, NativeModule(text, optimize=False)


def arguments_for(case, rng):
    if not case.floats:
        # Bytes of all ones and all zeros make ties, carries and the ends of each range likely.
        edges = rng.choice(np.array([0, 0, 0, 255, 255, 127, 128, 1], np.uint8), (3, BYTES))
        return edges if rng.random() < 0.5 else rng.integers(0, 256, (3, BYTES), np.uint8)
    dtype = FLOATS[case.floats]
    special = [
        0,
        0.5,
        1,
        1.5,
        2.5,
        np.nextafter(dtype(0.5), dtype(0)),
        2.0**31,
        2.0**63,
        1e30,
        np.inf,
        np.nan,
    ]
    special.append(np.finfo(dtype).smallest_subnormal)
    shape = (3, BYTES // dtype().itemsize)
    numbers = np.where(rng.random(shape) < 0.6, rng.choice(special, shape), 100 * rng.random(shape))
    return (numbers * rng.choice([-1, 1], shape)).astype(dtype)


def result_of(module, index, case, arguments):
    result = np.zeros(BYTES, np.uint8)
    module.function(f"f{index}", 4)(*(array.ctypes.data for array in [*arguments, result]))
    if case.result in FLOATS:
        numbers = result.view(FLOATS[case.result])
        numbers[np.isnan(numbers)] = np.nan
    return result.tobytes()


def assert_agrees(seed, share, vector_bits, compiler=GCC, flags=("-O2",)):
    assert_module_agrees(*generated(seed, share), seed, vector_bits, compiler, flags)


def assert_module_agrees(text, cases, native, seed, vector_bits, compiler=GCC, flags=("-O2",)):
    translated = Translated.of(shared_library(runnable(with_addresses(text, vector_bits)), compiler, flags))
    rng = np.random.default_rng(seed)
    wrong = []
    for index, case in enumerate(cases):
        trials = [arguments_for(case, rng) for _ in range(2 + 40 // case.count)]
        if any(
            result_of(translated, index, case, each) != result_of(native, index, case, each)
            for each in trials
        ):
            wrong.append("\n".join(case.lines))
    assert not wrong, "\n\n".join(wrong)


def test_some_instructions_agree_with_llvm():
    assert_agrees(0, 0.15, 256)


@pytest.mark.parametrize("vector_bits", [256, pytest.param(512, marks=pytest.mark.slow)])
def test_an_fma_takes_in_the_negations_of_its_operands(vector_bits):
    cases = []
    for lane, *negations in itertools.product(FLOATS, *[(False, True)] * 3):
        case = Case(16, random.Random(0))
        vector = case.of(lane)
        operands = [case.load(lane, array) for array in "abc"]
        signed = [
            case.let(f"fneg {vector} {each}") if negated else each
            for each, negated in zip(operands, negations)
        ]
        case.finish(lane, case.call(vector, "fma", *[f"{vector} {each}" for each in signed]))
        cases.append(case)
    assert_module_agrees(*module_of(cases), 0, vector_bits)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "share", "vector_bits", "compiler"),
    [(1, 0.6, 256, GCC), (2, 0.2, 128, GCC), (3, 0.15, 512, GCC), (4, 0.2, 256, ZIG)],
)
def test_more_instructions_agree_with_llvm(seed, share, vector_bits, compiler):
    assert_agrees(seed, share, vector_bits, compiler)
