"""A comparison follows a more accurate value where its outcome is certain, and otherwise goes as written."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pytest
from support import as_written

import poseidon_lab as lab
from poseidon_lab.candidates.candidate import NO_SUCH_UNIT, Candidate
from poseidon_lab.candidates.change import Change, Region
from poseidon_lab.candidates.proposal import Kind
from poseidon_lab.ir.instructions import Alloca, Load, Operation, Phi, Select, Store
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.ir.verify import verify
from poseidon_lab.study import kinds

pytestmark = pytest.mark.filterwarnings("ignore::poseidon_lab.LabWarning")


class Doubling(Rewriter):
    """Computes some values of a binary32 kernel in binary64. Their other readers get them rounded."""

    def __init__(self, function, values):
        super().__init__(function)
        self.wide = {v: self.builder.value(F64 if v.type is F32 else v.type) for v in values}
        self.phis = []

    def widened(self, operand):
        if operand in self.wide:
            return self.wide[operand]
        return self.builder.cast(operand, F64) if operand.type is F32 else operand

    def visit(self, instr):
        while self.phis and not isinstance(instr, Phi):
            value = self.phis.pop()
            self.replacements[value] = self.builder.cast(self.wide[value], F32)
        if isinstance(instr, Store) and instr.pointer in self.wide:
            self.builder.append(instr.with_args(map(self.widened, instr.args)))
        elif instr.result not in self.wide:
            self.builder.append(instr)
        elif isinstance(instr, Alloca):
            self.builder.append(replace(instr, result=self.wide[instr.value], element_type=F64))
        else:
            args = tuple(map(self.widened, instr.args))
            self.builder.append(replace(instr, args=args, result=self.wide[instr.value]))
            self.phis.append(instr.value)


@dataclass(frozen=True, eq=False)
class InDoubles(Change):
    tag = "in doubles"
    values: tuple
    leads: bool

    region = property(lambda self: Region(frozenset(self.values)))
    changed_values = property(lambda self: self.values)
    leads_comparisons = property(lambda self: self.leads)

    def apply(self, function):
        return Doubling(function, [value for value in self.values if value in function.definition]).run()

    def write(self, index):
        raise NotImplementedError

    @classmethod
    def read(cls, fields, index):
        raise NotImplementedError


def in_doubles(context):
    values = []
    for instr in context.function.instructions():
        is_number = isinstance(instr, Operation | Phi | Select | Load) and instr.value.type is F32
        if (is_number and instr.op != "floor") or isinstance(instr, Alloca):
            values.append(instr.value)
    for leads in (True, False):
        change = InDoubles(tuple(values), leads)
        yield Candidate("L99", "test", f"leads={leads}", change, None, why_not_exportable=NO_SUCH_UNIT)


def choices(monkeypatch, *lines):
    """Returns the baseline, the choice that leads comparisons, and the same choice that does not."""
    monkeypatch.setattr(kinds, "KINDS", (Kind(InDoubles, in_doubles),))
    source = "def kernel(x: float, y: float):" + "".join(f"\n    {line}" for line in lines)
    study = as_written(lab.kernel(source, precision="binary32"), {"x": (1000, 2000), "y": (0.1, 0.2)})
    leading = study.apply([0])
    verify(study._state.versions.function(leading._picks))
    return study.baseline, leading, study.apply([1])


RNG = np.random.default_rng(0)
X = RNG.uniform(1000, 2000, 400).astype(np.float32)
Y = RNG.uniform(0.1, 0.2, 400).astype(np.float32)
IS_SMALL = np.array([Fraction(float(y)) ** 2 < Fraction(1, 64) for y in Y])


@pytest.mark.parametrize(
    "lines",
    [
        ["gap = x * x + y * y - x * x"],
        ["n = int(x) // 200", "gap = x * x", "for i in range(n):", "    gap += y * y / n", "gap -= x * x"],
        ["a = np.zeros(2, np.float32)", "a[int(x) % 2] = x * x + y * y", "gap = a[0] + a[1] - x * x"],
        ["gap = max(x * x + y * y, 5.0) - x * x"],
    ],
    ids=["straight", "loop", "array", "maximum"],
)  # fmt: skip
def test_a_certain_comparison_goes_as_in_exact_arithmetic(monkeypatch, lines):
    baseline, leading, plain = choices(monkeypatch, *lines, "return 1.0 if gap < 0.015625 else 0.0")
    assert (baseline.jit()(X, Y) != IS_SMALL).mean() > 0.2
    np.testing.assert_array_equal(leading.jit()(X, Y), IS_SMALL)
    np.testing.assert_array_equal(plain.jit()(X, Y), baseline.jit()(X, Y))


def test_a_tie_goes_as_written(monkeypatch):
    baseline, leading, _ = choices(monkeypatch, "return 1.0 if x / y * y < x else 0.0")
    expected = baseline.jit()(X, Y)
    assert (leading.jit(guard=False)(X, Y) != expected).any()
    np.testing.assert_array_equal(leading.jit()(X, Y), expected)


def test_a_loop_that_rounding_ends_takes_the_same_passes(monkeypatch):
    lines = ["total = x + y", "term = y * y", "n = 0", "while total + term != total and n < 30:"]
    lines += ["    total += term", "    term *= y", "    n += 1", "return float(n)"]
    baseline, leading, _ = choices(monkeypatch, *lines)
    np.testing.assert_array_equal(leading.jit()(X, Y), baseline.jit()(X, Y))


def test_nothing_follows_if_a_rounding_could_read_nonsense(monkeypatch):
    lines = [
        "gap = x * x + y * y - x * x - 0.015625",
        "return -1.0 if gap < 0 else np.floor(8 * math.sqrt(gap))",
    ]
    baseline, leading, _ = choices(monkeypatch, *lines)
    np.testing.assert_array_equal(leading.jit()(X, Y), baseline.jit()(X, Y))
