"""A kind of change that the package knows nothing of, defined here and followed through the whole lab.

The contributors' page walks through this file.
"""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from fake_page import settled
from support import as_written, assert_same_bits, explore, python_function

import poseidon_lab as lab
from poseidon_lab.candidates.candidate import NO_SUCH_UNIT, Candidate
from poseidon_lab.candidates.change import Change, Region
from poseidon_lab.candidates.proposal import Kind
from poseidon_lab.ir.function import Block
from poseidon_lab.ir.instructions import Jump
from poseidon_lab.ir.values import Const, Value
from poseidon_lab.study import kinds


@dataclass(frozen=True, eq=False)
class Reciprocal(Change):
    """Multiplies by a constant's reciprocal in place of dividing by the constant."""

    tag = "reciprocal"
    # It adds a rounding, so it is of no use to a choice that is nearly exact.
    error_floor = 1e-17
    quotient: Value

    @property
    def region(self):
        return Region(frozenset([self.quotient]))

    @property
    def changed_values(self):
        return [self.quotient]

    def apply(self, function):
        def multiply(instr):
            if instr.result != self.quotient:
                return [instr]
            dividend, divisor = instr.args
            return [replace(instr, op="mul", args=(dividend, Const(1 / divisor.value, divisor.type)))]

        return function.map_instructions(multiply)

    def describe_operations(self, remaining):
        return {self.quotient: "a multiplication"}

    def write(self, index):
        return [self.quotient.id]

    @classmethod
    def read(cls, fields, index):
        return cls(index.values[fields[0]])


def reciprocals(context):
    for instr in context.function.instructions():
        if instr.op == "div" and instr.is_free and isinstance(instr.args[1], Const):
            yield Candidate(
                unit=next(context.unit_names),
                kind="by a reciprocal",
                name=f"multiply by 1/{instr.args[1].value:g}",
                change=Reciprocal(instr.value),
                location=instr.location,
                why_not_exportable=NO_SUCH_UNIT,
            )


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    """Inside the package, this would be one line in study/kinds.py."""
    monkeypatch.setattr(kinds, "KINDS", (*kinds.KINDS, Kind(Reciprocal, reciprocals)))


def celsius(fahrenheit):
    return (fahrenheit - 32) / 1.8


INPUTS = {"fahrenheit": (40, 200)}
X = np.linspace(40, 200, 1001)
NAME = "multiply by 1/1.8"


@pytest.fixture
def study():
    return as_written(celsius, INPUTS)


def test_it_is_priced(study):
    (row,) = study.candidates.itertuples()
    assert (row.kind, row.name, row.exportable) == ("by a reciprocal", NAME, False)
    # The test's prices: 2 for the subtraction, and 2 for a product or 8 for a quotient.
    assert row.cost_delta < -0.3
    assert study.baseline.error < row.measured_error < 2**-52


def test_it_is_picked(study):
    choice = study.pick(tau=1e-15)
    assert choice.rows == (0,) and choice in study.frontier
    assert study.most_accurate() == study.baseline


def test_it_is_compiled_and_printed(study):
    choice = study.apply([0])
    expected = (X - 32) * (1 / 1.8)
    assert (expected != celsius(X)).any()
    assert_same_bits(choice.jit()(X), expected)
    printed = python_function(choice.source("python"), "celsius")
    assert_same_bits([printed(x) for x in X], expected)


def test_it_is_shown(study, tmp_path):
    choice = study.apply([0])
    assert list(choice.operations.precision) == ["binary64", "a multiplication"]
    assert "* 0.5555" in choice.trace().to_frame().to_string()
    study.report(tmp_path / "report.html")
    assert NAME in (tmp_path / "report.html").read_text()
    page = settled(study.widget())
    page.use(page.button("Candidates"))
    assert NAME in settled(page.widget).html.get_text()


def test_it_is_saved(study, tmp_path, monkeypatch):
    choice = study.pick(tau=1e-15)
    study.save(tmp_path / "celsius.study")
    opened = lab.read_study(tmp_path / "celsius.study")
    assert opened.frontier.to_frame().equals(study.frontier.to_frame())
    assert_same_bits(opened.picks[-1].jit()(X), choice.jit()(X))

    monkeypatch.setattr(kinds, "KINDS", kinds.KINDS[:-1])
    with pytest.raises(lab.LabError, match="unknown change 'reciprocal'"):
        lab.read_study(tmp_path / "celsius.study")


def test_it_conflicts_with_the_changes_that_touch_its_region():
    study = explore(celsius, INPUTS, enable_rewrites=False)
    ours = study.candidates.index[-1]
    with pytest.raises(lab.LabError, match="PT0 and L0 change the same operations"):
        study.apply([0, ours])
    assert all(choice.rows == (ours,) for choice in study.frontier if ours in choice.rows)


def test_poseidon_is_not_offered_it(study):
    with pytest.raises(lab.LabError, match=NO_SUCH_UNIT):
        _ = study.apply([0]).apply_rewrites
    upstream = as_written(celsius, INPUTS, model="poseidon")
    assert upstream.candidates.empty
    assert upstream.remarks.message.str.contains(f"{NAME} was dropped").any()


def test_many_of_them_are_not_tried_in_every_combination():
    terms = " + ".join(f"x / {n}.5" for n in range(1, 13))
    study = as_written(f"def f(x):\n    return {terms}", {"x": (1, 2)})
    assert len(study._state.findings.considered) == 1 + 12 + 1
    assert len(study.frontier[0].rows) == 12


def test_a_change_may_add_an_entry_block(monkeypatch):
    multiply = Reciprocal.apply

    def with_new_entry(self, function):
        function = multiply(self, function)
        entry = Block(max(function.block) + 1, (Jump(target=function.blocks[0].label),))
        return replace(function, blocks=(entry, *function.blocks))

    plain = as_written(celsius, INPUTS).apply([0]).cost
    monkeypatch.setattr(Reciprocal, "apply", with_new_entry)
    assert as_written(celsius, INPUTS).apply([0]).cost == plain
