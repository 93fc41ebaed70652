"""Floating-point induction variables, and their closed forms.

An induction variable takes the same step in each pass of its loop, as in `t += dt` or `p *= r`. Each step rounds, so
the error grows with the passes. The closed forms `t0 + n * dt` and `p0 * r**n` round once or twice, whatever n is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Instr, IntegerOperation, Load, Operation, Phi, Select
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import FORMATS, I64
from poseidon_lab.ir.values import Const, Operand, Value, integer


@dataclass(frozen=True)
class Induction:
    phi: Phi
    start: Operand
    # This gives the variable's next value from the phi and the `step`. The step of an fma is a product of two.
    update: Operation
    step: tuple[Operand, ...]

    @property
    def is_geometric(self) -> bool:
        return self.update.op in ("mul", "div")


def inductions(function: Function) -> Iterator[Induction]:
    for header, body in cfg.loops(function).items():
        for phi in function.block[header].phis:
            if phi.value.type in FORMATS and (induction := _induction(function, phi, body)):
                yield induction


def _induction(function: Function, phi: Phi, body: set[int]) -> Induction | None:
    """Return the phi as an induction variable, if it has one start, and every pass ends with the same update."""
    starts = {arg for source, arg in zip(phi.sources, phi.args) if source not in body}
    updates = {arg for source, arg in zip(phi.sources, phi.args) if source in body}
    if len(starts) != 1 or len(updates) != 1:
        return None
    update = function.definition_of(updates.pop())
    if not isinstance(update, Operation) or not update.is_free:
        return None
    if update.op in ("add", "sub", "mul", "div") and update.args[0] == phi.value:
        step = update.args[1:]
    elif update.op in ("add", "mul", "fma") and update.args[-1] == phi.value:
        step = update.args[:-1]
    else:
        return None
    if not all(_is_invariant(function, operand, body) for operand in step):
        return None
    return Induction(phi, starts.pop(), update, step)


def _is_invariant(function: Function, operand: Operand, body: set[int]) -> bool:
    """Whether the operand is the same in every pass of the loop, wherever it is computed."""
    unwritten = {param.value for param in function.params if not param.written}
    seen: set[Operand] = set()
    pending = [operand]
    while pending:
        instr = function.definition_of(pending.pop())
        if instr is None or function.home[instr.value] not in body or instr.value in seen:
            continue
        reads_an_input = isinstance(instr, Load) and instr.pointer in unwritten
        if not reads_an_input and not isinstance(instr, Operation | Cast | IntegerOperation):
            return False
        seen.add(instr.value)
        pending += instr.args
    return True


def in_closed_form(function: Function, phi: Value) -> Function:
    """Return the function with the update of this variable in closed form, unless it is no induction variable."""
    for induction in inductions(function):
        if induction.phi.value == phi:
            return passes.tidy(_ClosedForm(function, induction).run())
    return function


class _ClosedForm(Rewriter):
    """Counts the passes in an integer, and computes the update from that count. The update keeps its id."""

    def __init__(self, function: Function, induction: Induction) -> None:
        super().__init__(function)
        self._induction = induction
        self._passes = self.builder.value(I64)
        self._steps = self.builder.value(I64)
        self.builder.name(self._steps, f"{function.names.get(induction.phi.value.id, 'variable')}_steps")

    def visit(self, instr: Instr) -> None:
        induction = self._induction
        if instr is induction.update:
            self._emit_update()
            return
        self.builder.append(instr)
        if instr is induction.phi:
            counts = [self._steps if arg == induction.update.value else integer(0) for arg in instr.args]
            self.builder.append(replace(instr, args=tuple(counts), result=self._passes))

    def _emit_update(self) -> None:
        builder = self.builder
        induction = self._induction
        update = induction.update
        builder.append(
            IntegerOperation("iadd", (self._passes, integer(1)), self._steps, location=update.location)
        )
        count = builder.cast(self._steps, update.value.type)
        if induction.is_geometric:
            self._emit_power(count)
            return
        step = builder.operation("mul", *induction.step) if update.op == "fma" else induction.step[0]
        if update.op == "sub":
            count = builder.operation("neg", count)
        builder.append(
            Operation("fma", (count, step, induction.start), update.value, location=update.location)
        )

    def _emit_power(self, count: Operand) -> None:
        """Emit the start times or over a power, or else the plain step where the power alone is no normal number."""
        emit = self.builder.operation
        induction = self._induction
        update = induction.update
        type_ = update.value.type
        power = emit("pow", *induction.step, count)
        size = emit("fabs", power)
        is_large_enough = emit("ge", size, Const(type_.format.smallest_normal, type_))
        is_normal = emit("and", is_large_enough, emit("le", size, Const(type_.format.largest, type_)))
        arms = emit(update.op, induction.start, power), emit(update.op, *update.args)
        self.builder.append(Select((is_normal, *arms), update.value, location=update.location))
