"""One call, run in floats and over the reals side by side. Branches go the way that the floats take."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from poseidon_lab.errors import LabError
from poseidon_lab.ir import libm
from poseidon_lab.ir.emulation import HALF_OPERATIONS
from poseidon_lab.ir.function import GUARD, WRAPS, Const, Function, Instr, Operand, Param, Value
from poseidon_lab.ir.instructions import Alloca, Branch, Check, Placeholder, Table
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.types import BOOL, F32, F64, HALVES, I64, Array, Type, convert, round_to
from poseidon_lab.reference.arithmetic import UNDEFINED, Balls, Invalid, Undecided

MAX_TRACED_OPERATIONS = 200_000
# This is enough for a sum of squares across binary64's whole range.
BITS = 4400
# The steps that round a constant, or an argument that is stored in a narrower format, have these as their `op`.
CONSTANT, ARGUMENT = "constant", "argument"
# A loop may spend this many blocks on integers for each operation that may be traced.
_BLOCKS_PER_OPERATION = 8
# A ball with fewer good bits than this does not settle a binary64 number.
_FEWEST_GOOD_BITS = 60
_EXACT = {"iadd": "add", "isub": "sub", "imul": "mul", "idiv": "floordiv", "imod": "mod", "not": "not_"}
_EXACT |= {"iand": "and_", "ior": "or_", "ixor": "xor", "and": "and_", "or": "or_"}


class Both(NamedTuple):
    computed: float
    # It is UNDEFINED where the exact value does not exist, or is not known.
    ball: Any
    # The ball as a binary64 number.
    exact: float
    # The size of the relative error. It is NaN where there is no exact value.
    relative: float = 0.0
    # The position of the step that made the value.
    source: int | None = None
    # Computed minus exact. That of a NaN counts as infinite.
    error: float = 0.0


@dataclass(frozen=True)
class Step:
    """One execution of an operation, a rounding cast or a comparison. Truth values are 0 and 1."""

    instr: Instr
    result: Both
    operands: tuple[Both, ...] = ()

    @property
    def computed(self) -> float:
        return self.result.computed

    @property
    def exact(self) -> float:
        return self.result.exact

    @property
    def is_decision(self) -> bool:
        """Whether it gives a truth value or an integer, which the exact values then take as it is."""
        return not self.instr.value.type.is_float

    @property
    def is_flipped(self) -> bool:
        return self.is_decision and self.computed != self.exact


class Call(NamedTuple):
    steps: list[Step]
    # The return values, then each buffer's elements. It is empty if the call was stopped early.
    results: list[Both]


def lockstep(
    function: Function,
    point: Mapping[str, Array],
    *,
    bits: int = BITS,
    flips: float = math.inf,
    enough: float = math.inf,
    limit: int = MAX_TRACED_OPERATIONS,
) -> Call:
    """After `flips` flipped decisions, the reals decide instead of the floats.

    It stops early once it has `enough` steps, and raises a LabError at `limit` steps.
    """
    run = _Run(flips, _only_for_guards(function))
    with run.reals.precision(bits):
        for param in function.params:
            run.bind(param, point[param.name])
        block = function.blocks[0]
        for _ in range(_BLOCKS_PER_OPERATION * MAX_TRACED_OPERATIONS):
            *body, last = block.instrs
            for instr in body:
                if instr.op != "phi":
                    run.execute(instr)
            if last.op == "ret":
                results = run.results(function, last)
                return Call(run.steps, results)
            if len(run.steps) >= enough:
                return Call(run.steps, [])
            if len(run.steps) >= limit:
                break
            falls_through = isinstance(last, Branch) and not run.read(last.condition)
            target = function.block[block.successors[1] if falls_through else block.successors[0]]
            run.values |= {phi: run.read(source) for phi, source in target.edge_copies(block.label)}
            block = target
    raise LabError(f"This call takes over {limit:,} operations, the most that are traced.")


def paired(computed: float, ball: Any, source: int | None = None) -> Both:
    """A computed value beside its exact one."""
    if ball is UNDEFINED:
        return Both(computed, ball, math.nan, math.nan, source, math.nan)
    exact = float(ball.mid())
    if not ball.is_exact():
        if ball.is_finite() and float(ball.rad()) == 0 and math.isfinite(exact) and ball.contains(exact):
            # Balls cannot prove that x / 3 * 3 is x. One that is narrower than any float is taken for a tie.
            ball = type(ball)(exact)
        elif ball.rel_accuracy_bits() < _FEWEST_GOOD_BITS:
            return paired(computed, UNDEFINED, source)
    if ball == computed:
        return Both(computed, ball, exact, 0.0, source)
    if not math.isfinite(computed):
        return Both(computed, ball, exact, math.inf, source, -math.inf if computed < 0 else math.inf)
    if ball == 0 or not ball.is_finite():
        return Both(computed, ball, exact, math.inf, source, computed - exact)
    error = computed - ball
    # Only an exact value may have a relative error of 0, however small the error is.
    relative = max(abs(float(error / ball)), F64.format.smallest)
    return Both(computed, ball, exact, relative, source, float(error))


def _only_for_guards(function: Function) -> set[Value]:
    """The values that are no steps. One that a guard shares with the computation, such as a cast, is a step."""
    found: set[Value] = set()
    for value, instr in reversed(function.definition.items()):
        if GUARD not in instr.flags:
            continue
        if instr.op in COMPARISONS or all(user.result in found for user in function.users[value]):
            found.add(value)
    return found


def _evaluate(op: str, type_: Type, operands: list[float]) -> float:
    if type_ in HALVES:
        wide = F64 if op in HALF_OPERATIONS else F32
        return round_to(libm.evaluate(op, wide, operands), type_)
    return libm.evaluate(op, type_, operands)


def _converted(value: float, type_: Type) -> float:
    return round_to(float(value), type_) if type_ in HALVES else float(convert(value, type_))


class _Run:
    def __init__(self, flips: float, hidden: set[Value]) -> None:
        self.hidden = hidden
        self.reals = Balls()
        self.steps: list[Step] = []
        self.values: dict[Operand, Any] = {}
        self.flips_left = flips

    def given(self, value: Any, type_: Type) -> Any:
        return paired(value, self.reals.number(value)) if type_.is_float else value

    def bind(self, param: Param, array: Array) -> None:
        elements = [self.given(x, param.type) for x in array.ravel().tolist()]
        if param.type.is_float:
            rounding = Placeholder(ARGUMENT, (param.value,), Value(-1, param.type))
            for index, stored in enumerate(convert(array, param.type).ravel().tolist()):
                element = elements[index]
                if stored != element.computed and not math.isnan(stored):
                    elements[index] = self.record(rounding, stored, element.ball, [element])
        self.values[param.value] = elements if param.rank else elements[0]
        self.values.update(zip(param.shape, array.shape))

    def results(self, function: Function, ret: Instr) -> list[Both]:
        found = [self.read(arg) for arg in ret.args]
        for buffer in function.buffers:
            found += self.values[buffer.value]
        return [x if isinstance(x, Both) else self.given(float(x), F64) for x in found]

    def read(self, operand: Operand) -> Any:
        if isinstance(operand, Const) and operand not in self.values:
            if not operand.type.is_float:
                return operand.value
            self.values[operand] = self.constant(operand)
        return self.values[operand]

    def constant(self, constant: Const) -> Both:
        value = paired(constant.value, self.reals.constant(constant.meaning))
        if value.relative > 0:
            rounding = Placeholder(CONSTANT, (constant,), Value(-1, constant.type))
            return self.record(rounding, constant.value, value.ball, [])
        return value

    def execute(self, instr: Instr) -> None:
        args = [self.read(arg) for arg in instr.args]
        if isinstance(instr, Check) and not args[0]:
            raise LabError(instr.location.explain(instr.message) if instr.location else instr.message)
        if instr.op == "store":
            args[0][args[1]] = args[2]
        elif instr.result:
            self.values[instr.result] = self.result(instr, args)

    def result(self, instr: Instr, args: list[Any]) -> Any:
        op, type_ = instr.op, instr.value.type
        on_reals = bool(args) and isinstance(args[0], Both)
        if op in OPERATORS:
            ball = self.reals.functions[op](*(arg.ball for arg in args))
            return self.record(instr, _evaluate(op, type_, [arg.computed for arg in args]), ball, args)
        if op in COMPARISONS and on_reals:
            return self.compare(instr, args)
        if isinstance(instr, Alloca):
            return [self.given(0, instr.element_type) for _ in range(instr.count)]
        if isinstance(instr, Table):
            return [self.given(x, instr.element_type) for x in instr.values]
        match op:
            case "cast" if type_ is I64:
                return self.truncate(instr, args[0]) if on_reals else int(args[0])
            case "cast" if type_ is not BOOL:
                source = args[0] if on_reals else self.given(int(args[0]), F64)
                computed = _converted(source.computed, type_)
                if computed == source.computed:
                    return source._replace(computed=computed)
                return self.record(instr, computed, source.ball, [source])
            case "select":
                return args[1] if args[0] else args[2]
            case "load":
                return args[0][args[1]]
        result = getattr(operator, _EXACT.get(op, op))(*args)
        return (result + 2**63) % 2**64 - 2**63 if WRAPS in instr.flags else result

    def compare(self, instr: Instr, args: list[Both]) -> int:
        taken = getattr(operator, instr.op)(*(arg.computed for arg in args))
        if instr.value in self.hidden:
            # A guard asks about the floats themselves, so the reals have no other answer.
            return taken
        try:
            truth = self.reals.functions[instr.op](*(arg.ball for arg in args))
        except Undecided:
            truth = instr.op in ("eq", "le", "ge")
        return self.decide(instr, taken, taken if truth is UNDEFINED else truth, args)

    def truncate(self, instr: Instr, value: Both) -> int:
        """It is a step only where the reals give another integer."""
        taken = 0 if math.isnan(value.computed) else int(convert(value.computed, F64).clip(-9e18, 9e18))
        try:
            truth = self.reals.integer(value.ball)
        except (Invalid, Undecided):
            return taken
        return taken if truth == taken else self.decide(instr, taken, truth, [value])

    def decide(self, instr: Instr, taken: int, truth: int, operands: list[Both]) -> int:
        self.steps.append(Step(instr, Both(taken, UNDEFINED, truth), tuple(operands)))
        if taken == truth or self.flips_left <= 0:
            return truth
        self.flips_left -= 1
        return taken

    def record(self, instr: Instr, computed: float, ball: Any, operands: list[Both]) -> Both:
        if instr.value in self.hidden:
            return paired(computed, ball)
        result = paired(computed, ball, len(self.steps))
        self.steps.append(Step(instr, result, tuple(operands)))
        return result
