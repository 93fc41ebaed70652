"""For a kernel that cannot be run again: an output that fails a test is computed again as written."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.edits import Guards, recomputed
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.function import Function, Instr, Operand, Value
from poseidon_lab.ir.lowering import lower, lower_all
from poseidon_lab.ir.raising import conjunction
from poseidon_lab.ir.subgraphs import Subgraph


@dataclass(frozen=True)
class Check:
    subgraph: Subgraph
    output: Value
    # Typed comparisons of the subgraph's inputs and of the output, under the subgraph's names.
    tests: list[Expr]


def with_checks(
    function: Function, checks: Sequence[Check], roundings: Container[Value], guards: Guards
) -> Function:
    """Apply this before the changes, which then reach the outputs but not their second computation."""
    builder = Builder.extending(function)
    by_output = {check.output: check for check in checks}
    checked: dict[Operand, Value] = {}
    if guards == "branch":
        checked = {output: builder.value(output.type) for output in by_output}

    def read(value: Operand, reader: Instr) -> Operand:
        # Within its subgraph the value keeps its format, and the outputs that it reaches have their own checks.
        if isinstance(value, Value) and value in checked:
            return value if reader.result in by_output[value].subgraph.members else checked[value]
        return value

    def visit(instr: Instr) -> None:
        builder.append(instr.with_args(read(arg, instr) for arg in instr.args))
        if instr.result not in by_output:
            return
        check = by_output[instr.value]
        subgraph, output = check.subgraph, check.output
        bindings = {subgraph.names[value]: checked.get(value, value) for value in subgraph.inputs}
        bindings[subgraph.names[output]] = output
        if guards == "expect":
            for test in lower_all(builder, check.tests, bindings, output.type):
                builder.expect(test)
            return
        condition = conjunction(check.tests)
        assert condition
        (merged,) = builder.choose(
            lower(builder, condition, bindings, output.type),
            lambda: [output],
            lambda: [recomputed(builder, subgraph, output, roundings, checked)],
        )
        # A phi earlier in the function may already name the checked value.
        phi = builder.blocks[builder.current].pop()
        builder.append(replace(phi, result=checked[output]))
        assert phi.result == merged

    builder.copy(function, visit)
    return builder.finish(function.name, function.results)
