"""Gives each instruction its meaning in the symbolic execution of `unfolding`."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace

from poseidon_lab.candidates.guards.decisions import is_decision
from poseidon_lab.candidates.inlining.memory import Memory
from poseidon_lab.candidates.inlining.terms import Element, Term, Variables, combined, holding
from poseidon_lab.ir.expr import Expr, call, converted, num, stamped, substitute, transform, var, walk
from poseidon_lab.ir.function import Formula, Function
from poseidon_lab.ir.instructions import (
    WRAPS,
    Alloca,
    Cast,
    Comparison,
    Instr,
    IntegerOperation,
    Load,
    Logic,
    Operation,
    Select,
    Store,
    Table,
)
from poseidon_lab.ir.raising import Raiser
from poseidon_lab.ir.types import BOOL, I64, Type, round_to
from poseidon_lab.ir.values import Const, Operand, Value

_EXTREMES = {"fmax": "ge", "fmin": "le"}


def _constant(constant: Const) -> Term:
    if constant.type.is_float:
        return Term(constant.meaning, constant.literal(constant.type))
    number = num(int(constant.value), constant.type)
    return Term(number, number)


def _without_zero_product(node: Expr) -> Expr:
    """Drop a product with the imaginary part of a real number."""
    return num(0) if node.op == "mul" and num(0) in node.args else node


class Evaluation:
    """The terms of the values and the arrays so far, on the path of the record `row`."""

    def __init__(self, function: Function, variables: Variables, row: int, memory: Memory) -> None:
        self._function = function
        self._variables = variables
        self._row = row
        self.memory = memory
        for param in function.params:
            if param.made:
                memory.allocate(param.value, None)
        # A value without an entry is an input. One whose entry is None is unknown.
        self.terms: dict[Value, Term | None] = {}
        self.is_unrolling = False
        # A loop that is executed for one pass has too few clamps to make too many cases.
        self.is_one_pass = False
        # These are the integer inputs that a test has given a number, with that number.
        self._fixed: dict[Expr, Expr] = {}
        # For a truth value that is an input, this is the comparison of floats that it stands for.
        self._meanings: dict[Expr, Expr] = {}

    def copy(self) -> "Evaluation":
        twin = copy.copy(self)
        twin.terms = dict(self.terms)
        twin.memory = Memory(dict(self.memory.arrays))
        twin._fixed = dict(self._fixed)
        return twin

    def term(self, operand: Operand) -> Term | None:
        if isinstance(operand, Const):
            return _constant(operand)
        return self.terms[operand] if operand in self.terms else self._variables.term(operand)

    def define(self, value: Value, term: Term | None) -> None:
        """Give a value its term, or its formula if it has one. Without either it is an input, where it can be."""
        if value in self._function.formulas:
            term = self._by_formula(value, self._function.formulas[value]) or term
        if term or self.is_unrolling:
            self.terms[value] = term
        else:
            self.terms.pop(value, None)

    def forget(self, values: Iterable[Value]) -> None:
        for value in values:
            self.terms.pop(value, None)

    def decide(self, condition: Operand) -> tuple[bool, frozenset[Expr]] | None:
        """Return the outcome of a truth value in the record, and the tests that ensure it. None means unknown."""
        term = self.term(condition)
        if term is None:
            return None
        tests = set(term.tests)
        for node in walk(term.real):
            if node.op == "var" and node.type is BOOL:
                tests.add(holding(node, self._recorded(node)))
            elif node.op == "var":
                self._fixed[node] = num(self._recorded(node), I64)
                tests.add(call("eq", node, self._fixed[node]))
        return bool(self._recorded(term.real)), frozenset(tests)

    def conditions(self, tests: Iterable[Expr]) -> tuple[Expr, ...]:
        """Return the tests as comparisons of floats, without those that are none."""
        meant = [substitute(test, self._meanings) for test in tests]
        return tuple(test for test in meant if all(node.type not in (BOOL, I64) for node in walk(test)))

    def _recorded(self, expr: Expr) -> int:
        return int(self._variables.values(expr)[self._row])

    def execute(self, instr: Instr) -> None:
        """Execute any instruction but a phi."""
        match instr:
            case Store():
                self.memory.store(instr.pointer, self._integer(instr.index), self.term(instr.stored))
            case Alloca():
                zero = Const(0.0 if instr.element_type.is_float else 0, instr.element_type)
                self.memory.allocate(instr.value, _constant(zero) if instr.zeroed else None)
            case _ if instr.result:
                self.define(instr.value, self._result(instr))

    def _result(self, instr: Instr) -> Term | None:
        match instr:
            case Select():
                return self._selected(instr)
            case Load():
                return self._loaded(instr)
            case Cast() if instr.value.type.is_float:
                return self._converted(instr)
        operands = [term for term in map(self.term, instr.args) if term]
        if len(operands) < len(instr.args):
            return None
        match instr:
            case Operation() if instr.is_free:
                return self._operated(instr, operands)
            case IntegerOperation() if WRAPS not in instr.flags:
                return self._discrete(instr, operands)
            case Comparison() | Logic() if self.is_unrolling and not instr.args[0].type.is_float:
                return self._discrete(instr, operands)
            case Comparison() | Logic() if not self.is_unrolling:
                # The truth value becomes an input, so that a case reads the kernel's own decision.
                meanings = (substitute(operand.written, self._meanings) for operand in operands)
                self._meanings[self._variables.term(instr.value).real] = call(instr.op, *meanings)
        return None

    def _discrete(self, instr: Instr, operands: Sequence[Term]) -> Term:
        expr = Expr(instr.op, tuple(operand.real for operand in operands), type_=instr.value.type)
        if all(arg.op == "num" for arg in expr.args):
            expr = num(self._recorded(expr), instr.value.type)
        return combined(expr, expr, operands)

    def _integer(self, operand: Operand) -> Term | None:
        """Return an integer's term, which is a number if the path has fixed all that it depends on anyway."""
        term = self.term(operand)
        if term is None:
            return None
        inputs = [node for node in walk(term.real) if node.op == "var"]
        if not self._fixed.keys() >= set(inputs):
            return term
        number = num(self._recorded(term.real), I64)
        return Term(number, number, term.tests | {call("eq", node, self._fixed[node]) for node in inputs})

    def _operated(self, instr: Operation, operands: list[Term]) -> Term | None:
        if is_decision(instr, self._function):
            if instr.op != "copysign" or self.is_unrolling:
                return None
            # The sign is a decision, so it is read and not computed again.
            assert isinstance(instr.args[1], Value)
            operands[1] = self._variables.term(instr.args[1])
        is_clamp = instr.op in _EXTREMES and any(isinstance(arg, Const) for arg in instr.args)
        if is_clamp and (self.is_one_pass or not self.is_unrolling):
            return self._clamped(instr, operands)
        return self._applied(instr.op, operands, instr.value.type)

    def _applied(self, op: str, operands: Sequence[Term], type_: Type) -> Term:
        real = call(op, *(operand.real for operand in operands))
        written = Expr(op, tuple(operand.written for operand in operands), type_=type_)
        return combined(real, written, operands)

    def _clamped(self, instr: Operation, operands: Sequence[Term]) -> Term:
        """Return the operand that a maximum or a minimum gives in the record."""
        first, second = operands
        test = Expr(_EXTREMES[instr.op], (first.written, second.written), type_=instr.value.type)
        takes_first = self._recorded(test)
        taken = first if takes_first else second
        return combined(taken.real, taken.written, operands).across([holding(test, takes_first)])

    def _selected(self, select: Select) -> Term | None:
        test = self._function.definition_of(select.condition)
        if isinstance(test, Comparison) and test.op == "ne" and test.left == test.right == select.if_true:
            # This only passes on a NaN, which the guard of a new expression does too.
            other = self.term(select.if_false)
            return other.across() if other else None
        if decided := self.decide(select.condition):
            outcome, tests = decided
            taken = self.term(select.if_true if outcome else select.if_false)
            return taken.across(tests) if taken else None
        if_true = self.term(select.if_true)
        if_false = self.term(select.if_false)
        is_extreme = isinstance(test, Comparison) and set(test.args) == {select.if_true, select.if_false}
        if test and is_extreme and test.op not in ("eq", "ne") and if_true and if_false:
            takes_larger = (test.op in ("gt", "ge")) == (test.args[0] == select.if_true)
            return self._applied("fmax" if takes_larger else "fmin", [if_true, if_false], select.value.type)
        return None

    def _loaded(self, load: Load) -> Term | None:
        index = self._integer(load.index)
        if index is None:
            return None
        source = self._function.definition_of(load.pointer)
        if isinstance(source, Table):
            if index.real.op != "num" or not 0 <= index.real.value < len(source.values):
                return None
            entry = _constant(Const(source.values[int(index.real.value)], source.element_type))
            return entry.across(index.tests)
        is_read_only = source is None and all(each.value != load.pointer for each in self._function.buffers)
        if is_read_only and load.value.type.is_float and isinstance(load.pointer, Value):
            return replace(self._variables.term(Element(load.pointer, index.real)), tests=index.tests)
        return self.memory.load(load.pointer, index)

    def _converted(self, cast: Cast) -> Term | None:
        type_ = cast.value.type
        if cast.operand.type.is_float:
            term = self.term(cast.operand)
            if term is None:
                return None
            crosses = term.crosses or bool(term.real.args)
            return Term(term.real, converted(term.written, type_), term.tests, crosses)
        term = self._integer(cast.operand) if cast.operand.type is I64 else None
        if term is None or term.real.op != "num":
            return None
        return Term(num(term.real.value), num(round_to(term.real.value, type_), type_), term.tests)

    def _by_formula(self, value: Value, formula: Formula) -> Term | None:
        """Return a value's term by its plain formula. What is written is still the careful code, with all its paths."""
        homes = self._function.home
        if any(isinstance(operand, Value) and operand not in homes for operand in formula.operands.values()):
            return None
        operands = {name: term for name, operand in formula.operands.items() if (term := self.term(operand))}
        given = {
            operand: var(name) for name, operand in formula.operands.items() if isinstance(operand, Value)
        }
        careful = Raiser(self._function, given).get(value)
        if len(operands) < len(formula.operands) or careful is None:
            return None
        real = substitute(formula.expr, {var(name): term.real for name, term in operands.items()})
        real = transform(real, _without_zero_product)
        written = substitute(careful, {var(name): term.written for name, term in operands.items()})
        return combined(real, stamped([written], value.type)[0], operands.values()).across()
