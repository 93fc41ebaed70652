"""Finds what a loop does not change, and the integers that grow by the same amount in each pass."""

from typing import TypeGuard

from poseidon_lab.ir.instructions import (
    Cast,
    Comparison,
    Instr,
    IntegerOperation,
    Load,
    Logic,
    Operation,
    Phi,
    Primitive,
    Select,
    Store,
)
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.targets.simd_loops.body import Body
from poseidon_lab.targets.simd_loops.linear import ZERO, Linear, Progression

# These kinds compute a value from their operands alone.
PURE = (Operation, Primitive, Comparison, IntegerOperation, Logic, Cast, Select)
# An index that wraps round is a progression between two wraps. With a shorter period, those stretches do not pay.
_LEAST_PERIOD = 256
# Each is a condition with an outcome that it must have, or a progression that must not be negative.
Assumption = tuple[Operand, bool] | Progression


class Progressions:
    """The invariants and the progressions of one loop.

    An index such as `(i + 1) % n` is a progression for a stretch of passes only. `assumptions` says how far.
    """

    def __init__(self, body: Body) -> None:
        self.body = body
        self.invariants: set[Value] = set()
        for _, instr in body.instructions():
            if isinstance(instr, PURE) and all(map(self.is_invariant, instr.args)):
                self.invariants.add(instr.value)
        self._steering = _steering_values(body)
        self._known: dict[Value, Progression] = {}
        self.assumptions: list[Assumption] = []
        # These are the header's phis that are progressions. Each is a guess, until the value that it gets for the
        # next pass bears the guess out.
        steps = {phi: self._guessed_step(phi) for phi in body.phis if phi.value.type is I64}
        self.inductions = {phi: step for phi, step in steps.items() if step}
        while wrong := self._derive():
            del self.inductions[wrong]

    def is_invariant(self, operand: Operand) -> bool:
        return not self.body.defines(operand) or operand in self.invariants

    def of(self, operand: Operand) -> Progression | None:
        """Return the operand as a progression, if it is one."""
        if operand.type is not I64:
            return None
        if isinstance(operand, Const):
            constant = Progression(Linear(int(operand.value)))
            return constant if constant.cannot_overflow else None
        if self.is_invariant(operand):
            return Progression(self._as_sum(operand))
        return self._known.get(operand)

    def _as_sum(self, invariant: Value) -> Linear:
        """Return an invariant with its constant offset set apart, so that `n - 1` and `n` are seen to be neighbours."""
        instr = self.body.function.definition_of(invariant)
        if instr and instr.op in ("iadd", "isub") and isinstance(instr.args[1], Const):
            result = self._sum_or_difference(instr)
            if result and result.cannot_overflow:
                return result.first
        return Linear.of(invariant)

    def _guessed_step(self, phi: Phi) -> Linear | None:
        """Add up the invariants that lie between the phi and its value for the next pass."""
        step = ZERO
        operand = phi.operand_from(self.body.latch)
        while operand != phi.value:
            instr = self.body.function.definition_of(operand)
            if not isinstance(instr, IntegerOperation):
                return None
            operand, other = instr.args
            if instr.op == "iadd" and self.is_invariant(operand):
                operand, other = other, operand
            amount = self.of(other) if self.is_invariant(other) else None
            if amount and instr.op in ("iadd", "isub"):
                step = step + amount.first if instr.op == "iadd" else step - amount.first
            elif instr.op != "iand":
                return None
        return step

    def _derive(self) -> Phi | None:
        """Derive all progressions from the inductions. Return an induction whose step proves wrong, if any does."""
        self.assumptions = []
        self._known = {
            phi.value: Progression(Linear.of(phi.value), step) for phi, step in self.inductions.items()
        }
        for _, instr in self.body.instructions():
            if isinstance(instr, IntegerOperation | Select) and instr.value not in self.invariants:
                progression = self._derived(instr)
                if progression and progression.cannot_overflow:
                    self._known[instr.value] = progression
        for phi, step in self.inductions.items():
            following = Progression(Linear.of(phi.value) + step, step)
            if self.of(phi.operand_from(self.body.latch)) != following:
                return phi
        return None

    def _derived(self, instr: IntegerOperation | Select) -> Progression | None:
        if instr.op in ("iadd", "isub"):
            return self._sum_or_difference(instr)
        if instr.op == "imul":
            return self._product(instr)
        # An assumption ends the SIMD code where it fails, which is worth it only to keep an index simple.
        if instr.value not in self._steering:
            return None
        if isinstance(instr, Select):
            return self._usual_arm(instr)
        if instr.op in ("iand", "imod"):
            return self._between_wraps(instr)
        if instr.op == "idiv":
            return self._quotient(instr)
        return None

    def _sum_or_difference(self, instr: Instr) -> Progression | None:
        left, right = map(self.of, instr.args)
        if not left or not right:
            return None
        return left.plus(right) if instr.op == "iadd" else left.minus(right)

    def _product(self, instr: Instr) -> Progression | None:
        left, right = map(self.of, instr.args)
        if not left or not right:
            return None
        growing, factor = (left, right) if right.stride == ZERO else (right, left)
        stride = growing.stride.times(factor.first)
        if factor.stride != ZERO or stride is None:
            return None
        return Progression(growing.first.times(factor.first) or Linear.of(instr.value), stride)

    def _quotient(self, instr: Instr) -> Progression | None:
        """Divide by a constant that divides the stride, as the size of an element divides that of a pointer."""
        dividend = self.of(instr.args[0])
        divisor = instr.args[1]
        if not dividend or not isinstance(divisor, Const) or divisor.value <= 0:
            return None
        stride = dividend.stride.over(int(divisor.value))
        if stride is None:
            return None
        self.assumptions.append(dividend)
        return Progression(dividend.first.over(int(divisor.value)) or Linear.of(instr.value), stride)

    def _between_wraps(self, instr: Instr) -> Progression | None:
        """Return a remainder, or the low bits of an integer, as a progression that lasts until it wraps round."""
        operand, period = map(self.of, instr.args)
        if not operand or not period or period.stride != ZERO:
            return None
        if instr.op == "iand":
            mask = period.first.constant
            if not period.first.is_constant or mask & (mask + 1):
                return None
            period = period.shifted(1)
        if period.first.is_constant and period.first.constant < _LEAST_PERIOD:
            return None
        # A mask mostly stands for a narrow integer of C, which is taken not to wrap at all.
        result = operand if instr.op == "iand" else Progression(Linear.of(instr.value), operand.stride)
        self.assumptions += [result, period.minus(result).shifted(-1)]
        return result

    def _usual_arm(self, instr: Select) -> Progression | None:
        """Return the arm that an index takes away from the ends of its array, where it is clamped or wraps round."""
        test = self.body.function.definition_of(instr.condition)
        if_true, if_false = self.of(instr.if_true), self.of(instr.if_false)
        if (
            not isinstance(test, Comparison)
            or not all(map(self.of, test.args))
            or not if_true
            or not if_false
        ):
            return None
        if if_true.stride == if_false.stride:
            # This is Python's index from the end, which a loop that counts up uses as `x[-i]`.
            outcome = test.op == "lt" and _is_never_positive(self.of(test.left))
        else:
            outcome = if_false.stride == ZERO
        self.assumptions.append((instr.condition, outcome))
        return if_true if outcome else if_false


def _is_never_positive(progression: Progression | None) -> bool:
    """Tell whether the progression has nothing but negative terms."""
    assert progression
    first = progression.first
    return first.constant <= 0 and all(coefficient < 0 for _, coefficient in first.terms)


def _converts_an_integer(instr: Instr) -> TypeGuard[Cast]:
    return isinstance(instr, Cast) and instr.operand.type is I64


def _steering_values(body: Body) -> set[Operand]:
    """Return the values from which indices, converted integers and the loop's own tests are computed."""
    pending = [condition for condition, _ in body.tests]
    pending += [instr.index for _, instr in body.instructions() if isinstance(instr, Load | Store)]
    pending += [instr.operand for _, instr in body.instructions() if _converts_an_integer(instr)]
    steering: set[Operand] = set()
    while pending:
        operand = pending.pop()
        if operand in steering or not body.defines(operand):
            continue
        steering.add(operand)
        instr = body.function.definition_of(operand)
        if isinstance(instr, IntegerOperation | Select | Comparison | Logic | Phi):
            pending += instr.args
    return steering
