"""Keeps each decision as it is with the C library, in a function whose calls go to the full-range routines.

A routine and the library may differ in the last bit, which could flip a decision. Where only arithmetic leads from a
call to comparisons, each gets a filter as in `following`. It is made on the routine's result if the two sides differ
by more than their errors, and otherwise that arithmetic is done again with the library. Any other call that a
decision reads gets the flag `DECIDES`, and stays with the library.
"""

from collections.abc import Set
from dataclasses import replace

from poseidon_lab.candidates.guards.decisions import deciding_values, is_decision
from poseidon_lab.candidates.guards.error_bounds import ErrorBounds
from poseidon_lab.candidates.guards.following import emit_certainty
from poseidon_lab.ir.edits import Guards
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import DECIDES, Cast, Comparison, Instr, Operation, Select
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import PTR
from poseidon_lab.ir.values import Operand, Value


def with_library_decisions(function: Function, guards: Guards, *, may_filter: bool = True) -> Function:
    """Return a function that decides as this one does, whoever computes the calls that lack the flag `DECIDES`."""
    calls = {value for value, instr in function.definition.items() if is_inexact_call(instr)}
    if not calls:
        return function
    deciding = deciding_values(function)
    filtered: set[Value] = set()
    kept = set()
    for call in calls & deciding:
        path = _way_to_comparisons(call, deciding, function) if may_filter else None
        if path is None:
            kept.add(call)
        else:
            filtered |= path
    if kept:
        function = function.map_instructions(
            lambda instr: [kept_with_library(instr) if instr.result in kept else instr]
        )
    return _Filtering(function, filtered, guards).run() if filtered else function


def is_inexact_call(instr: Instr) -> bool:
    return (
        isinstance(instr, Operation) and OPERATORS[instr.op].is_libm_call and not OPERATORS[instr.op].is_exact
    )


def kept_with_library(instr: Instr) -> Instr:
    """Return the instruction, flagged so that no routine computes it if it is an inexact call."""
    return replace(instr, flags=instr.flags | {DECIDES}) if is_inexact_call(instr) else instr


def _way_to_comparisons(call: Value, deciding: Set[Value], function: Function) -> set[Value] | None:
    """Return the floats by which a call reaches decisions, or None unless they are arithmetic that ends in comparisons.

    A value that passes through a phi or an array cannot be computed again where it is compared.
    """
    path = {call}
    pending = [call]
    while pending:
        for user in function.users[pending.pop()]:
            if isinstance(user, Comparison) or user.result in path:
                continue
            if is_decision(user, function):
                return None
            if user.result in deciding and isinstance(user, Operation | Cast | Select):
                path.add(user.value)
                pending.append(user.value)
            elif user.result in deciding or any(arg in deciding for arg in _written_arrays(user)):
                return None
    return path


def _written_arrays(instr: Instr) -> list[Operand]:
    """Return the arrays that a store or a routine's call may write."""
    return [arg for arg in instr.args if arg.type is PTR]


class _Filtering(Rewriter):
    """Gives a filter to each comparison on which a decision depends, if it reads one of the `doubtful` values."""

    def __init__(self, function: Function, doubtful: set[Value], guards: Guards) -> None:
        super().__init__(function)
        self._doubtful = doubtful
        self._deciding = deciding_values(function)
        self._guards = guards
        self._bounds = ErrorBounds(self.builder, function, doubtful)

    def visit(self, instr: Instr) -> None:
        if not isinstance(instr, Comparison) or not self._needs_a_filter(instr):
            self.builder.append(instr)
            self._bounds.after(instr)
            return
        builder = self.builder
        is_certain = emit_certainty(builder, self._bounds, instr)
        if self._guards == "expect":
            builder.expect(is_certain)
            builder.append(instr)
            return
        by_routines = builder.operation(instr.op, *instr.args)
        (outcome,) = builder.choose(is_certain, lambda: [by_routines], lambda: [self._emit_by_library(instr)])
        self.replacements[instr.value] = outcome

    def _needs_a_filter(self, comparison: Comparison) -> bool:
        decides = comparison.value in self._deciding or is_decision(comparison, self.function)
        return decides and not self._doubtful.isdisjoint(comparison.args)

    def _emit_by_library(self, comparison: Comparison) -> Operand:
        """Emit the comparison once more, after copies of the doubtful values that it depends on."""
        needed = set(comparison.args)
        steps = []
        for value, instr in reversed(self.function.definition.items()):
            if value in needed and value in self._doubtful:
                steps.append(instr)
                needed.update(instr.args)
        copies: dict[Operand, Operand] = {}
        for instr in (*reversed(steps), comparison):
            copy = replace(kept_with_library(instr), result=self.builder.value(instr.value.type))
            self.builder.append(copy.with_args(copies.get(arg, arg) for arg in instr.args))
            copies[instr.value] = copy.value
        return copies[comparison.value]
