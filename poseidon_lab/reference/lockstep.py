"""One call, run in floats and over the reals side by side. Branches go the way that the floats take."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from poseidon_lab.errors import LabError
from poseidon_lab.ir import libm
from poseidon_lab.ir.function import WRAPS, Const, Function, Instr, Operand
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.types import BOOL, F64, I64, Array, Type, convert
from poseidon_lab.reference.arithmetic import UNDEFINED, Balls, Undecided

MAX_TRACED_OPERATIONS = 200_000
# Enough for a sum of squares across binary64's whole range.
_BITS = 4400
_EXACT = {"iadd": "add", "isub": "sub", "imul": "mul", "idiv": "floordiv", "imod": "mod", "not": "not_"}
_EXACT |= {"iand": "and_", "ior": "or_", "ixor": "xor", "and": "and_", "or": "or_"}


class Both(NamedTuple):
    computed: float
    ball: Any
    # The ball as a binary64 number.
    exact: float


@dataclass(frozen=True)
class Step:
    """One execution of an operation, a rounding cast or a comparison. Truth values are 0 and 1."""

    instr: Instr
    computed: float
    exact: float
    operands: tuple[Both, ...]
    # Whether the exact value is not 0, even if it is too small for binary64.
    nonzero: bool = False


def lockstep(function: Function, point: Mapping[str, Array], enough: float = math.inf) -> list[Step]:
    """It stops early once it has `enough` steps."""
    run = _Run()
    with run.reals.precision(_BITS):
        for param in function.params:
            array = point[param.name]
            elements = [run.given(x, param.type) for x in array.ravel().tolist()]
            run.values[param.value] = elements if param.rank else elements[0]
            run.values.update(zip(param.shape, array.shape))
        block, spent = function.blocks[0], 0
        while (spent := spent + 1) < 8 * MAX_TRACED_OPERATIONS and len(run.steps) < MAX_TRACED_OPERATIONS:
            *body, last = block.instrs
            for instr in (instr for instr in body if instr.op != "phi"):
                run.execute(instr)
            if last.op == "ret" or len(run.steps) >= enough:
                return run.steps
            target = function.block[last.attr[last.op == "branch" and not run.read(last.args[0])]]
            run.values |= {phi: run.read(source) for phi, source in target.edge_copies(block.label)}
            block = target
    raise LabError(f"This call takes over {MAX_TRACED_OPERATIONS:,} operations, the most that are traced.")


class _Run:
    def __init__(self) -> None:
        self.reals, self.steps = Balls(), list[Step]()
        self.values: dict[Operand, Any] = {}

    def given(self, value: Any, type_: Type) -> Any:
        return Both(value, self.reals.number(value), value) if type_.is_float else value

    def both(self, computed: float, ball: Any) -> Both:
        if ball is UNDEFINED or (not ball.is_exact() and not ball.is_finite()):
            return Both(computed, ball, float("nan"))
        return Both(computed, ball, float(ball.mid()) if ball != 0 else 0.0)

    def read(self, operand: Operand) -> Any:
        if isinstance(operand, Const) and operand not in self.values:
            if not operand.type.is_float:
                return operand.value
            self.values[operand] = self.both(operand.value, self.reals.constant(operand.meaning))
        return self.values[operand]

    def execute(self, instr: Instr) -> None:
        args = [self.read(arg) for arg in instr.args]
        if instr.op == "check" and not args[0]:
            raise LabError(instr.location.explain(instr.attr) if instr.location else instr.attr)
        if instr.op == "store":
            args[0][args[1]] = args[2]
        elif instr.result:
            self.values[instr.result] = self.result(instr, args)

    def result(self, instr: Instr, args: list[Any]) -> Any:
        op, type_, on_reals = instr.op, instr.value.type, bool(args) and isinstance(args[0], Both)
        if op in OPERATORS:
            ball = self.reals.functions[op](*(arg.ball for arg in args))
            return self.record(instr, libm.evaluate(op, type_, [arg.computed for arg in args]), ball, args)
        if op in COMPARISONS and on_reals:
            taken = getattr(operator, op)(*(arg.computed for arg in args))
            try:
                truth = self.reals.functions[op](*(arg.ball for arg in args))
            except Undecided:
                truth = op in ("eq", "le", "ge")
            self.steps.append(Step(instr, taken, taken if truth is UNDEFINED else truth, tuple(args)))
            return taken
        match op:
            case "cast" if type_ is I64:
                return int(convert(args[0].computed, F64).clip(-9e18, 9e18)) if on_reals else int(args[0])
            case "cast" if type_ is not BOOL:
                source = args[0] if on_reals else self.given(int(args[0]), F64)
                if (computed := float(convert(source.computed, type_))) == source.computed:
                    return source._replace(computed=computed)
                return self.record(instr, computed, source.ball, [source])
            case "select":
                return args[1] if args[0] else args[2]
            case "load":
                return args[0][args[1]]
            case "alloca" | "table":
                element, contents = instr.attr
                return [self.given(x, element) for x in (contents if op == "table" else [0] * contents)]
        result = getattr(operator, _EXACT.get(op, op))(*args)
        return (result + 2**63) % 2**64 - 2**63 if WRAPS in instr.flags else result

    def record(self, instr: Instr, computed: float, ball: Any, operands: list[Both]) -> Both:
        result = self.both(computed, ball)
        self.steps.append(Step(instr, computed, result.exact, tuple(operands), bool(ball != 0)))
        return result
