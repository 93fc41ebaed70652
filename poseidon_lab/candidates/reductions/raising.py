"""Raises a value of the kernel to a term that gives the same real number at one place in the kernel.

The loops round that place are open: the term is for one of their passes. Any other loop that the value depends on is
closed, and becomes a reduction. What cannot be raised stays a variable, if its value is at hand at the place.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from poseidon_lab.candidates.algebra.polynomials import TooLarge
from poseidon_lab.candidates.algebra.ring import Ring
from poseidon_lab.candidates.reductions import terms
from poseidon_lab.candidates.reductions.loops import CountedLoop, Loops, Place
from poseidon_lab.candidates.reductions.terms import ONE, ZERO
from poseidon_lab.ir.expr import Expr, call, minus, num, plus, var
from poseidon_lab.ir.instructions import (
    PASSES_NAN,
    WRAPS,
    Branch,
    Cast,
    Check,
    Comparison,
    Instr,
    IntegerOperation,
    Load,
    Logic,
    Operation,
    Phi,
    Select,
)
from poseidon_lab.ir.operators import ROUNDINGS
from poseidon_lab.ir.types import BOOL, F64, I64
from poseidon_lab.ir.values import Const, Operand, Value

# The identities take time that grows quickly with a term's size.
_MOST_VALUES = 160
# Raising and rewriting recurse along a chain of values, with up to seven of Python's 1,000 frames for each.
_LONGEST_CHAIN = 120
_REAL_OPS = {"iadd": "add", "isub": "sub", "imul": "mul"}


class NotRaised(Exception):
    """The value has no term at the place."""


class TooLong(Exception):
    """The term would be too large to be worth rewriting."""


@dataclass(frozen=True, eq=False)
class Pass:
    """One pass of each of the closed loops that are being raised."""

    # This has the number of the pass, by the loop's header.
    numbers: Mapping[int, Expr] = field(default_factory=dict)
    # This has a variable for each value that holds what an accumulator was when the pass began.
    carried: Mapping[Value, Expr] = field(default_factory=dict)

    def extended(self, numbers: Mapping[int, Expr], carried: Mapping[Value, Expr]) -> "Pass":
        return replace(self, numbers={**self.numbers, **numbers}, carried={**self.carried, **carried})


class Raiser:
    """Makes terms for one place. It reads no array: `memory.MemoryRaiser` adds that."""

    def __init__(self, loops: Loops, place: Place) -> None:
        self.loops = loops
        self.function = loops.function
        self.place = place
        self.open = loops.around(place.block)
        # These are the closed loops whose work the terms repeat.
        self.closed: set[int] = set()
        self.outside = Pass()
        # Indices are compared and divided as polynomials.
        self.ring = Ring()
        self._terms: dict[tuple[Value, Pass], Expr] = {}
        self._indices = 0
        self._visited = 0
        self._depth = 0

    def term(self, operand: Operand, within: Pass) -> Expr:
        """Return the term for the operand's value in this pass. Raise NotRaised if there is none."""
        if isinstance(operand, Const):
            return operand.meaning if operand.type.is_float else num(int(operand.value))
        if operand in within.carried:
            return within.carried[operand]
        if operand in self._equal_to:
            return self.term(self._equal_to[operand], within)
        if (operand, within) not in self._terms:
            self._terms[operand, within] = self._raised_or_kept(operand, within)
        return self._terms[operand, within]

    def index(self, operand: Operand, within: Pass) -> Expr:
        """Return the term for an integer that must be computed exactly, which rules out reductions."""
        term = self.term(operand, within)
        return self._kept(operand, within) if terms.height(term) else term

    def count(self, loop: CountedLoop, within: Pass) -> Expr:
        """Return the number of the loop's passes. It is negative or 0 if there are none."""
        first = plus(self.index(loop.start, within), num(loop.offset))
        last = self.index(loop.limit, within)
        distance = minus(last, first) if loop.step > 0 else minus(first, last)
        stride = abs(loop.step)
        distance = plus(distance, num(stride if loop.includes_limit else stride - 1))
        return distance if stride == 1 else self._quotient(distance, num(stride))

    def _quotient(self, dividend: Expr, divisor: Expr) -> Expr:
        """Return the integer quotient, without a division if it can be done in advance, as for an address in bytes."""
        with suppress(TooLarge):
            if divisor.op == "num" and divisor.value > 0:
                quotient = {monomial: c / divisor.value for monomial, c in self.ring.poly(dividend).items()}
                constant = math.floor(quotient.pop((), 0))
                if all(coefficient.denominator == 1 for coefficient in quotient.values()):
                    return plus(self.ring.expr(quotient), num(constant))
        return call("idiv", dividend, divisor)

    def new_index(self) -> Expr:
        self._indices += 1
        return terms.opened_index(self._indices)

    def element(self, load: Load, within: Pass) -> Expr:
        raise NotRaised

    def _raised_or_kept(self, value: Value, within: Pass) -> Expr:
        self._visited += value.type.is_float
        if self._visited > _MOST_VALUES or self._depth > _LONGEST_CHAIN:
            raise TooLong
        if instr := self.function.definition.get(value):
            self._depth += 1
            try:
                with suppress(NotRaised):
                    return self._raised(instr, within)
            finally:
                self._depth -= 1
        return self._kept(value, within)

    def _kept(self, operand: Operand, within: Pass) -> Expr:
        """Return the variable for a value that can simply be read at the place."""
        assert isinstance(operand, Value)
        home = self.function.home[operand]
        changes_with_the_pass = any(header in within.numbers for header in self.loops.around(home))
        if changes_with_the_pass or not self.loops.dominates(home, self.place.block):
            raise NotRaised
        return terms.of_value(operand)

    def _raised(self, instr: Instr, within: Pass) -> Expr:
        home = self.function.home[instr.value]
        around = self.loops.around(home)
        has_ended = any(header not in self.open and header not in within.numbers for header in around)
        if isinstance(instr, Phi) and home in self.loops.counted:
            return self._accumulated(instr, within) if has_ended else self._induction(instr, within)
        # Integer arithmetic in a loop's header, such as that for its limit, is still right once the loop has ended.
        if has_ended and not isinstance(instr, IntegerOperation):
            raise NotRaised
        is_in_closed_loop = any(header in within.numbers for header in around)
        match instr:
            case Operation() if PASSES_NAN in instr.flags:
                if is_in_closed_loop:
                    return self._passing_on_nan(instr, within)
            case Operation() if instr.is_free and instr.op not in (*ROUNDINGS, "copysign"):
                args = [self.term(arg, within) for arg in instr.args]
                return args[0] * args[1] + args[2] if instr.op == "fma" else call(instr.op, *args)
            case IntegerOperation() if instr.op in _REAL_OPS and WRAPS not in instr.flags:
                return call(_REAL_OPS[instr.op], *(self.term(arg, within) for arg in instr.args))
            case IntegerOperation(op="idiv") if around:
                return self._quotient(*(self.index(arg, within) for arg in instr.args))
            case IntegerOperation(op="imod") if is_in_closed_loop:
                return call(instr.op, *(self.index(arg, within) for arg in instr.args))
            case Cast() if instr.operand.type is BOOL and is_in_closed_loop:
                return call("if", self._condition(instr.operand, within), ONE, ZERO)
            case Cast() if instr.value.type.is_float and instr.operand.type is not BOOL:
                return self.term(instr.operand, within)
            case Load():
                return self.element(instr, within)
            case Select() if is_in_closed_loop:
                return self._either(instr.condition, instr.if_true, instr.if_false, within)
            case Phi() if home not in self.loops.bodies:
                return self._merged(instr, within, may_branch=is_in_closed_loop)
        raise NotRaised

    def _passing_on_nan(self, extreme: Operation, within: Pass) -> Expr:
        """Return the term for a maximum or minimum that gives NaN if its last operand that is no constant does."""
        args = [self.term(arg, within) for arg in extreme.args]
        may_be_nan = args[0] if isinstance(extreme.args[1], Const) else args[1]
        return call("if", call("ne", may_be_nan, may_be_nan), may_be_nan, call(extreme.op, *args))

    def _induction(self, phi: Phi, within: Pass) -> Expr:
        """Return the value of a counter in the current pass."""
        loop = self.loops.counted[self.function.home[phi.value]]
        step = self.loops.step_of(phi.value, loop.header, loop.latch)
        if step is None:
            raise NotRaised
        number = within.numbers.get(loop.header) or terms.pass_number(loop.header)
        start = self.index(phi.operand_from(loop.preheader), within)
        return plus(start, terms.times(self.index(step, within), number))

    def _accumulated(self, phi: Phi, within: Pass) -> Expr:
        """Return the value that a sum or a product has when its loop ends."""
        loop = self.loops.counted[self.function.home[phi.value]]
        if phi.value.type is BOOL or not self.is_sure_to_run(loop, within):
            raise NotRaised
        index = self.new_index()
        before = var(f"before{phi.value.id}")
        in_loop = within.extended({loop.header: index}, {phi.value: before})
        op, contribution = contribution_to(self.term(phi.operand_from(loop.latch), in_loop), before)
        total = terms.reduction(op, index, self.count(loop, within), contribution)
        outer = self.loops.around(loop.header)[:-1]
        if outer and outer[-1] in within.numbers and not terms.depends_on(total, within.numbers[outer[-1]]):
            # It would be moved in front of the outer loop, and so run even if that makes no pass.
            raise NotRaised
        self.closed.add(loop.header)
        return combined(op, self.term(phi.operand_from(loop.preheader), within), total)

    def is_sure_to_run(self, loop: CountedLoop, within: Pass) -> bool:
        """Whether the loop runs whenever the code round it does. Otherwise its loads might be out of bounds."""
        outer = self.loops.around(loop.header)[:-1]
        if outer and outer[-1] in within.numbers:
            return self.loops.runs_in_every_pass(loop.header, outer[-1])
        is_in_open_loops_only = all(header in self.open for header in outer)
        return is_in_open_loops_only and self.loops.dominates(loop.header, self.place.block)

    def _merged(self, phi: Phi, within: Pass, *, may_branch: bool) -> Expr:
        """Return the term for a phi that ends an if-else."""
        home = self.function.home[phi.value]
        fork = self.loops.dominator[home]
        branch = self.function.block[fork].terminator
        if len(phi.args) != 2 or not isinstance(branch, Branch):
            raise NotRaised
        if_true, if_false = (self._from_arm(phi, fork, target) for target in branch.targets)
        if self._is_known_to_hold(branch.condition):
            return self.term(if_true, within)
        if not may_branch:
            raise NotRaised
        return self._either(branch.condition, if_true, if_false, within)

    def _from_arm(self, phi: Phi, fork: int, arm: int) -> Operand:
        """Return what the phi gives if the branch at the end of `fork` goes to the block `arm`."""
        if arm == self.function.home[phi.value]:
            return phi.operand_from(fork)
        sources = [source for source in phi.sources if self.loops.dominates(arm, source)]
        if len(sources) != 1 or self.loops.predecessors[arm] != [fork]:
            raise NotRaised
        return phi.operand_from(sources[0])

    def _is_known_to_hold(self, condition: Operand) -> bool:
        """Whether it tests that the limit of an unsigned loop, which has been entered, is below 2**63.

        The conversion of such a limit to a float asks that. With a larger limit the loop would never end.
        """
        test = self.function.definition_of(condition)
        if not test or test.op != "ge" or test.args[1] != Const(0, I64):
            return False
        return any(
            loop.is_unsigned and loop.limit == test.args[0] and self.loops.dominates(header, self.place.block)
            for header, loop in self.loops.counted.items()
        )

    def _either(self, condition: Operand, if_true: Operand, if_false: Operand, within: Pass) -> Expr:
        test = self._condition(condition, within)
        return call("if", test, self.term(if_true, within), self.term(if_false, within))

    def _condition(self, condition: Operand, within: Pass) -> Expr:
        """Return a condition that has the same outcome in any format, since it involves no rounding."""
        instr = self.function.definition_of(condition)
        if isinstance(instr, Logic):
            return call(instr.op, *(self._condition(arg, within) for arg in instr.args))
        if isinstance(instr, Comparison):
            return call(instr.op, *(self._compared(arg, within) for arg in instr.args))
        raise NotRaised

    def _compared(self, operand: Operand, within: Pass) -> Expr:
        if operand.type is I64:
            return self.index(operand, within)
        if isinstance(operand, Const):
            return operand.literal()
        instr = self.function.definition.get(operand)
        if isinstance(instr, Cast) and operand.type is F64 and instr.operand.type.is_float:
            return self._compared(instr.operand, within)
        is_input = isinstance(instr, Load) and any(
            param.value == instr.pointer and not param.written for param in self.function.params
        )
        return self.term(operand, within) if is_input else self._kept(operand, within)

    @cached_property
    def _equal_to(self) -> dict[Value, Operand]:
        """For each integer that a check has shown to equal an earlier one or a constant, that other."""
        equal: dict[Value, Operand] = {}
        for block in self.function.blocks:
            if self.loops.around(block.label) or not self.loops.dominates(block.label, self.place.block):
                continue
            passed = block.instrs[: self.place.position] if block.label == self.place.block else block.instrs
            tests = [
                self.function.definition_of(instr.condition) for instr in passed if isinstance(instr, Check)
            ]
            for test in tests:
                if test and test.op == "eq" and test.args[0].type is I64:
                    self._note_equality(test.args, equal)
        return equal

    def _note_equality(self, operands: tuple[Operand, ...], equal: dict[Value, Operand]) -> None:
        order = {value: position for position, value in enumerate(self.function.home)}

        def representative(operand: Operand) -> Operand:
            while isinstance(operand, Value) and operand in equal:
                operand = equal[operand]
            return operand

        def age(operand: Operand) -> int:
            return order[operand] if isinstance(operand, Value) else -1

        earlier, later = sorted(map(representative, operands), key=age)
        if isinstance(later, Value) and later != earlier:
            equal[later] = earlier


def contribution_to(after: Expr, before: Expr) -> tuple[str, Expr]:
    """Given an accumulator after a pass, return "sum" and what the pass adds, or "product" and the pass's factor."""
    with suppress(NotRaised):
        return "sum", _contribution("sum", after, before)
    return "product", _contribution("product", after, before)


def _contribution(op: str, after: Expr, before: Expr) -> Expr:
    neutral, forward, inverse = (ZERO, "add", "sub") if op == "sum" else (ONE, "mul", "div")
    if after is before:
        return neutral
    if after.op == "if" and not terms.depends_on(after.args[0], before):
        condition, if_true, if_false = after.args
        return call("if", condition, _contribution(op, if_true, before), _contribution(op, if_false, before))
    carrying = [terms.depends_on(arg, before) for arg in after.args]
    if after.op == forward and carrying == [False, True]:
        return combined(op, after.args[0], _contribution(op, after.args[1], before))
    if after.op == forward and carrying == [True, False]:
        return combined(op, _contribution(op, after.args[0], before), after.args[1])
    if after.op == inverse and carrying == [True, False]:
        undo = minus if op == "sum" else terms.over
        return undo(_contribution(op, after.args[0], before), after.args[1])
    raise NotRaised


def combined(op: str, a: Expr, b: Expr) -> Expr:
    return plus(a, b) if op == "sum" else terms.times(a, b)
