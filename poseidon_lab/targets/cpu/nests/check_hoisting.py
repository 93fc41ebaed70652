"""Moves bounds checks in front of their loops, where another compiler's vectorizer needs a loop with one exit.

An index that is linear in a loop's counter lies within its bounds in every pass if it does in the first and the last.
"""

from dataclasses import replace
from enum import Enum, auto

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import CHECKED, WRAPS, Check, Instr, IntegerOperation
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Operand, Value, integer
from poseidon_lab.targets.cpu.nests.ranges import RangeLoop, instructions_in, range_loops


class _Course(Enum):
    """How a value changes from pass to pass."""

    CONSTANT = auto()
    LINEAR = auto()
    # A truth value that holds in all the passes between any two in which it holds.
    CONVEX = auto()


def with_checks_hoisted(function: Function) -> Function:
    """Return a function that stops for the same arguments, but perhaps earlier and at another check."""
    bodies = cfg.loops(function)
    for header in [header for header, body in bodies.items() if len(body & bodies.keys()) == 1]:
        if loop := range_loops(function).get(header):
            function = _hoisted(function, loop)
    return function


def _hoisted(function: Function, loop: RangeLoop) -> Function:
    dominators = cfg.immediate_dominators(function)
    always_run = [
        label for label in loop.blocks - {loop.header} if cfg.dominates(dominators, label, loop.latch)
    ]
    courses = {loop.counter: _Course.LINEAR}

    def course_of(operand: Operand) -> _Course | None:
        if isinstance(operand, Value) and function.home[operand] in loop.blocks:
            return courses.get(operand)
        return _Course.CONSTANT

    followed = []
    for instr in instructions_in(function, always_run):
        if course := _course(instr, [course_of(arg) for arg in instr.args]):
            followed.append(instr)
            if instr.result:
                courses[instr.result] = course
    if not any(instr.has_effect for instr in followed):
        return function

    builder = Builder.editing(function)
    builder.current = loop.before
    builder.blocks[loop.before].pop()
    runs, afterwards = builder.branch(builder.operation("lt", loop.start, loop.limit))
    builder.current = runs
    _copy(builder, followed, {loop.counter: loop.start})
    _copy(builder, followed, {loop.counter: builder.operation("isub", loop.limit, integer(1))})
    builder.jump(afterwards)
    builder.current = afterwards
    builder.rename_predecessor(loop.header, loop.before, afterwards)
    builder.jump(loop.header)
    # Equal instructions may stand in several places, so they are told apart by identity.
    moved = {id(instr) for instr in followed}

    def without_check(instr: Instr) -> list[Instr]:
        if id(instr) not in moved:
            return [instr]
        return [] if isinstance(instr, Check) else [replace(instr, flags=instr.flags - {CHECKED})]

    return passes.simplify(builder.finish(function.name, function.results).map_instructions(without_check))


def _course(instr: Instr, operands: list[_Course | None]) -> _Course | None:
    """Return the course of an instruction's result, or of a check's condition. None means that it is not known."""
    if not operands or None in operands:
        return None
    if isinstance(instr, Check):
        return operands[0]
    is_comparison = instr.op in ("lt", "le", "gt", "ge", "eq") and instr.args[0].type is I64
    if not (is_comparison or isinstance(instr, IntegerOperation) or instr.op == "and"):
        return None
    if all(course is _Course.CONSTANT for course in operands):
        return _Course.CONSTANT
    if is_comparison or instr.op == "and":
        return _Course.CONVEX
    keeps_linear = instr.op in ("iadd", "isub") or (instr.op == "imul" and _Course.CONSTANT in operands)
    return _Course.LINEAR if keeps_linear and WRAPS not in instr.flags else None


def _copy(builder: Builder, instrs: list[Instr], copies: dict[Operand, Operand]) -> None:
    """Emit the instructions again, with each operand that `copies` has replaced."""
    for instr in instrs:
        copy = instr.with_args(copies.get(arg, arg) for arg in instr.args)
        if instr.result:
            copy = replace(copy, result=builder.value(instr.value.type))
            copies[instr.value] = copy.value
        builder.append(copy)
