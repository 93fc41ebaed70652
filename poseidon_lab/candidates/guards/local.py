"""Guards for a kernel that cannot be run twice: an output that fails a test is computed again as written.

`roundings` are the results of operations such as `floor`, which are always computed as written. With
`guards="branch"` a failed test branches to the second computation. With `guards="expect"` the test is only stated,
for the vectorizer to act on.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from poseidon_lab.candidates.change import Edit
from poseidon_lab.candidates.guards.limits import Limits
from poseidon_lab.candidates.guards.ranges import within, within_narrowed
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.edits import Guards, recomputed
from poseidon_lab.ir.expr import Expr, stamped, var
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr
from poseidon_lab.ir.lowering import lower, lower_all
from poseidon_lab.ir.raising import conjunction
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.values import Operand, Value


@dataclass(frozen=True)
class OutputCheck:
    """The tests that must all hold for the changed value of a subgraph's output to be used."""

    subgraph: Subgraph
    output: Value
    # These are typed comparisons of the subgraph's inputs and of the output, under the subgraph's names.
    tests: list[Expr]


def output_checks(
    edits: Sequence[Edit], changed: set[Value], roundings: Container[Value], limits: Limits
) -> list[OutputCheck]:
    """Return a check for each output of an edited subgraph that the `changed` values reach.

    The output must stay in its allowed range. If formats are narrowed, the arguments that it reads must stay in
    their ranges too.
    """
    checks = []
    for subgraph in dict.fromkeys(edit.subgraph for edit in edits):
        subgraph_edits = [edit for edit in edits if edit.subgraph is subgraph]
        for output in subgraph.outputs:
            cone = subgraph.cone(output, roundings)
            if output in roundings or changed.isdisjoint(instr.value for instr in cone):
                continue
            span = limits.allowed_range(output, subgraph_edits)
            tests = stamped(within(var(subgraph.names[output]), span, output.type), output.type)
            if any(edit.narrows for edit in subgraph_edits):
                tests += _argument_tests(subgraph, cone, limits)
            checks.append(OutputCheck(subgraph, output, tests))
    return checks


def _argument_tests(subgraph: Subgraph, cone: Sequence[Instr], limits: Limits) -> list[Expr]:
    """Return range tests for the kernel's arguments, and their elements, that the instructions in `cone` read."""
    read = {arg for instr in cone for arg in instr.args}
    tests = []
    for value in subgraph.inputs:
        if value not in read:
            continue
        if span := limits.input_range(value):
            tests += stamped(within_narrowed(var(subgraph.names[value]), span, value.type), value.type)
    return tests


def with_checks(
    function: Function, checks: Sequence[OutputCheck], roundings: Container[Value], guards: Guards
) -> Function:
    """Return the function with each check made right after its output is computed.

    Apply this before the changes. The changes then alter each output but not its second computation, whose values
    have new ids.
    """
    inserter = _CheckInserter(function, checks, roundings, guards)
    inserter.builder.copy(function, inserter.visit)
    return inserter.builder.finish(function.name, function.results)


class _CheckInserter:
    """Copies a function's instructions, and emits the checks among them."""

    def __init__(
        self, function: Function, checks: Sequence[OutputCheck], roundings: Container[Value], guards: Guards
    ) -> None:
        self.builder = Builder.extending(function)
        self._checks = {check.output: check for check in checks}
        self._roundings = roundings
        self._guards = guards
        # For each output, this has the phi that merges it with its second computation. The values are made ahead,
        # since a loop's header may read one before its definition is visited.
        self._merged: dict[Operand, Value] = {}
        if guards == "branch":
            self._merged = {output: self.builder.value(output.type) for output in self._checks}

    def visit(self, instr: Instr) -> None:
        """Emit a copy of the instruction, followed by the check of its result if there is one."""
        self.builder.append(instr.with_args(self._operand_for(instr, arg) for arg in instr.args))
        if instr.result not in self._checks:
            return
        check = self._checks[instr.value]
        if self._guards == "expect":
            for test in lower_all(self.builder, check.tests, self._bindings(check), check.output.type):
                self.builder.expect(test)
        else:
            self._emit_fallback(check)

    def _operand_for(self, reader: Instr, operand: Operand) -> Operand:
        """Return the value that `reader` must read for the operand.

        That is the merged value if the operand is a checked output and `reader` lies outside its subgraph, and
        otherwise the operand itself.
        """
        if not isinstance(operand, Value) or operand not in self._merged:
            return operand
        # Within its subgraph the value keeps its format, and the outputs that it reaches have their own checks.
        if reader.result in self._checks[operand].subgraph.members:
            return operand
        return self._merged[operand]

    def _bindings(self, check: OutputCheck) -> dict[str, Value]:
        """Return the value that each variable in the check's tests stands for."""
        names = check.subgraph.names
        bindings = {names[value]: self._merged.get(value, value) for value in check.subgraph.inputs}
        bindings[names[check.output]] = check.output
        return bindings

    def _emit_fallback(self, check: OutputCheck) -> None:
        """Emit a branch that keeps the output if its tests hold, and otherwise computes it as written."""
        builder = self.builder
        condition = conjunction(check.tests)
        assert condition
        builder.guard(
            lower(builder, condition, self._bindings(check), check.output.type),
            usual=lambda: [check.output],
            fallback=lambda: [
                recomputed(builder, check.subgraph, check.output, self._roundings, self._merged)
            ],
        )
        # The branch ends in a phi, which must define the value that was made ahead for it.
        phi = builder.blocks[builder.current].pop()
        builder.append(replace(phi, result=self._merged[check.output]))
