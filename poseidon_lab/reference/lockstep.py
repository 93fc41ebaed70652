"""One call of a function, run in floats and over the reals together, with a record of each step.

Branches and indices go the way that the floats take, so that every float has an exact counterpart. Where the
reals would have gone another way, the decision is said to be flipped. Shadow values of this kind are used by
Benz, Hildebrandt and Hack, "A Dynamic Program Analysis to Find Floating-Point Accuracy Problems" (2012).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import GUARD, Cast, Comparison, Instr, Operation, Placeholder
from poseidon_lab.ir.types import I64, Array, convert
from poseidon_lab.ir.values import Const, Value
from poseidon_lab.reference.arithmetic import UNDEFINED, Arithmetic, Invalid, Undecided
from poseidon_lab.reference.evaluator import Evaluator, as_argument
from poseidon_lab.reference.floats import Floats
from poseidon_lab.reference.pairs import Pair, paired
from poseidon_lab.reference.reals import Ball, Balls

# Every step is kept with a ball of thousands of bits, so this bounds the time and the memory of a trace.
MAX_TRACED_OPERATIONS = 200_000
# This is enough for a sum of squares across binary64's whole range.
BITS = 4400
# The steps that round a constant, or an argument that is stored in a narrower format, have these as their `op`.
CONSTANT = "constant"
ARGUMENT = "argument"
# This is the id of the result of a step that no instruction of the function stands for.
OUTSIDE_THE_CODE = -1
# A loop on integers alone makes no steps, so blocks are limited too, at a few for each step that may be traced.
_MAX_BLOCKS = 8 * MAX_TRACED_OPERATIONS
# A comparison that the balls leave open is taken for a tie, at which these comparisons hold.
_TRUE_AT_A_TIE = ("eq", "le", "ge")


@dataclass(frozen=True, slots=True)
class Step:
    """One execution of an operation, a rounding cast or a comparison. Truth values are 0 and 1."""

    instr: Instr
    result: Pair
    operands: tuple[Pair, ...] = ()

    @property
    def computed(self) -> float:
        return self.result.computed

    @property
    def exact(self) -> float:
        return self.result.exact

    @property
    def is_decision(self) -> bool:
        """Whether it gives a truth value or an integer, which the floats and the reals then both go on with."""
        return not self.instr.value.type.is_float

    @property
    def is_flipped(self) -> bool:
        return self.is_decision and self.computed != self.exact


class Run(NamedTuple):
    steps: list[Step]
    # The return values, then each buffer's elements. It is empty if the run was stopped early.
    results: list[Pair]


class Lockstep:
    """A function, ready to be run on pairs of a float and a ball at any number of points."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._pairs = _Pairs(_only_for_guards(function))
        self._evaluator = Evaluator(function, self._pairs, before_jump=self._check_length)
        self._enough = math.inf
        self._limit = MAX_TRACED_OPERATIONS
        self._blocks_run = 0

    def run(
        self,
        point: Mapping[str, Array],
        *,
        bits: int = BITS,
        flips: float = math.inf,
        enough: float = math.inf,
        limit: int = MAX_TRACED_OPERATIONS,
    ) -> Run:
        """Run one call, and return its steps and results. After `flips` flipped decisions, the reals decide.

        The run stops early, without results, once it has `enough` steps. It raises a LabError at `limit` steps,
        and where the kernel fails a check.
        """
        self._enough = enough
        self._limit = limit
        self._blocks_run = 0
        pairs = self._pairs
        pairs.restart(flips)
        with pairs.balls.precision(bits):
            arguments = [self._argument(param, point[param.name]) for param in self.function.params]
            try:
                results = self._evaluator(
                    arguments, constants=_LazyConstants(self._evaluator.constants, pairs)
                )
            except _EnoughSteps:
                results = []
            return Run(pairs.steps, [pairs.as_pair(result) for result in results])

    def _argument(self, param: Param, array: Array) -> Any:
        """Turn a NumPy argument into pairs or integers, in the form that the evaluator takes."""
        elements = self._evaluator.elements_of(param, array)
        if param.type.is_float:
            elements = self._pairs.stored_as(param, elements)
        return as_argument(elements, array.shape)

    def _check_length(self) -> None:
        """Count a block, and end the run if it has enough steps or is too long. The evaluator calls this per block."""
        self._blocks_run += 1
        count = len(self._pairs.steps)
        if count >= self._enough:
            raise _EnoughSteps
        if count >= self._limit or self._blocks_run >= _MAX_BLOCKS:
            raise LabError(f"This call takes over {self._limit:,} operations, the most that are traced.")


class _EnoughSteps(Exception):
    """The run has all the steps that were asked for."""


def _only_for_guards(function: Function) -> set[Value]:
    """Return the values that serve only a guard, and so are not recorded as steps.

    A value that the guard shares with the computation, such as a cast, is not among them.
    """
    values: set[Value] = set()
    for value, instr in reversed(function.definition.items()):
        if GUARD not in instr.flags:
            continue
        # A guard's comparison always counts. Its user may be a branch, which has no result to be among the values.
        if isinstance(instr, Comparison) or all(user.result in values for user in function.users[value]):
            values.add(value)
    return values


class _Pairs(Arithmetic[Pair]):
    """The arithmetic of pairs of a float and a ball. It records a step wherever the two may come to differ."""

    def __init__(self, unrecorded: set[Value]) -> None:
        self.balls = Balls()
        self.steps: list[Step] = []
        self._floats = Floats()
        self._unrecorded = unrecorded
        self._flips_left = math.inf

    def restart(self, flips: float) -> None:
        """Begin a new record, in which the floats may overrule the reals `flips` times."""
        self.steps = []
        self._flips_left = flips

    def number(self, value: float) -> Pair:
        return paired(value, self.balls.number(value))

    def as_pair(self, result: Pair | int) -> Pair:
        """Return a result as a pair. An integer has no error."""
        return result if isinstance(result, Pair) else self.number(float(result))

    def stored_as(self, param: Param, elements: Sequence[Pair]) -> list[Pair]:
        """Round an argument's elements to the format of its parameter, with a step for each that changes."""
        rounding = Placeholder(ARGUMENT, (param.value,), Value(OUTSIDE_THE_CODE, param.type))
        rounded = convert([element.computed for element in elements], param.type).tolist()
        stored = []
        for element, value in zip(elements, rounded):
            if value == element.computed or math.isnan(value):
                stored.append(element)
            else:
                stored.append(self._record(rounding, value, element.ball, (element,)))
        return stored

    def literal(self, constant: Const) -> Pair:
        """Return a constant. If its float is not the number that was meant, that rounding is a step."""
        pair = paired(self._floats.literal(constant), self.balls.literal(constant))
        if pair.has_error:
            rounding = Placeholder(CONSTANT, (constant,), Value(OUTSIDE_THE_CODE, constant.type))
            return self._record(rounding, pair.computed, pair.ball, ())
        return pair

    def operation(self, instr: Operation) -> Callable[..., Pair]:
        """Return the function that computes an operation on both the floats and the balls, and records the step."""
        on_floats = self._floats.operation(instr)
        on_balls = self.balls.operation(instr)

        def compute(*operands: Pair) -> Pair:
            computed = on_floats(*[operand.computed for operand in operands])
            ball = on_balls(*[operand.ball for operand in operands])
            return self._record(instr, computed, ball, operands)

        return compute

    def comparison(self, instr: Comparison) -> Callable[[Pair, Pair], int]:
        """Return the function that compares both the floats and the balls, and records the two answers."""
        on_floats = self._floats.comparison(instr)
        if instr.value in self._unrecorded:
            # A guard asks about the floats themselves, so the reals have no other answer.
            return lambda left, right: on_floats(left.computed, right.computed)
        on_balls = self.balls.functions[instr.op]

        def compare(left: Pair, right: Pair) -> int:
            computed = on_floats(left.computed, right.computed)
            try:
                exact = on_balls(left.ball, right.ball)
            except Undecided:
                exact = instr.op in _TRUE_AT_A_TIE
            if exact is UNDEFINED:
                exact = computed
            return self._decide(instr, computed, exact, (left, right))

        return compare

    def conversion(self, instr: Cast) -> Callable[[Any], Any]:
        """Return the function for a cast, which records a step if the cast changes the float or flips an integer.

        A cast to a floating-point format rounds the float and leaves the ball as it is.
        """
        on_floats = self._floats.conversion(instr)
        if instr.value.type is I64:
            return lambda operand: self._truncate(instr, operand, on_floats(operand.computed))

        def round_to_format(operand: Pair | int) -> Pair:
            source = operand if isinstance(operand, Pair) else self.number(operand)
            computed = on_floats(source.computed)
            if computed == source.computed:
                # A cast that loses nothing is no step.
                return source._replace(computed=computed)
            return self._record(instr, computed, source.ball, (source,))

        return round_to_format

    def _truncate(self, instr: Cast, operand: Pair, computed: int) -> int:
        """Return the integer that a cast gives, where `computed` is the floats' answer.

        If the reals certainly give another integer, the cast is recorded as a flipped decision.
        """
        try:
            exact = self.balls.truncated(operand.ball)
        except (Invalid, Undecided):
            return computed
        if exact == computed:
            return computed
        return self._decide(instr, computed, exact, (operand,))

    def _decide(self, instr: Instr, computed: int, exact: int, operands: tuple[Pair, ...]) -> int:
        """Record a decision, and return the answer to go on with.

        Where the two answers differ, the floats' answer is taken while flips are left, and uses one of them up.
        """
        self.steps.append(Step(instr, Pair(computed, UNDEFINED, exact), operands))
        if computed == exact or self._flips_left <= 0:
            return exact
        self._flips_left -= 1
        return computed

    def _record(self, instr: Instr, computed: float, ball: Ball, operands: tuple[Pair, ...]) -> Pair:
        """Pair up a result, and record it as a step unless it serves only a guard."""
        if instr.result in self._unrecorded:
            return paired(computed, ball)
        result = paired(computed, ball, source=len(self.steps))
        self.steps.append(Step(instr, result, operands))
        return result


class _LazyConstants(dict[int, Pair]):
    """Computes each constant when it is first read, so that its rounding is a step just before its first use."""

    def __init__(self, constants: Sequence[Const], pairs: _Pairs) -> None:
        super().__init__()
        self._constants = constants
        self._pairs = pairs

    def __missing__(self, position: int) -> Pair:
        self[position] = self._pairs.literal(self._constants[position])
        return self[position]
