"""The call that stands in front of a loop nest, and does the nest's work where it is a matrix product."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Block, Function, Operand, integer
from poseidon_lab.ir.instructions import Jump, Phi
from poseidon_lab.ir.routines import ExactArithmetic, ExactRun
from poseidon_lab.products.exact import run_product
from poseidon_lab.products.recognition.nests import Nest
from poseidon_lab.products.running import Visit


@dataclass(frozen=True, eq=False)
class Call:
    """The routine that takes a nest's inputs. It must decline where the nest is no product for these integers."""

    nest: Nest
    # What does the work on the host. That is for whoever runs the function to say.
    method: Any = None

    def run(self, arguments: Sequence[Any]) -> int:
        inputs: dict[Operand, Any] = dict(zip(self.nest.inputs, arguments))
        return int(self.method(Visit(self.nest, inputs, arguments[len(self.nest.inputs) :])))

    def run_exactly(self, arithmetic: ExactArithmetic, arguments: Sequence[Any]) -> ExactRun:
        return run_product(self.nest, arithmetic, arguments)


def with_calls(function: Function, wanted: Sequence[Call]) -> Function:
    """Put a call in front of each nest. None of them may have an obstacle."""
    if not wanted:
        return function
    builder = Builder.editing(function)
    new_entry = builder.current
    order = list(function.block)
    for call in wanted:
        nest, builder.location = call.nest, call.nest.location
        if nest.header is None:
            builder.current = new_entry
            first = order[0]
            after = builder.new_block()
            builder.blocks[after].append(builder.blocks[order[-1]].pop())
            builder.blocks[order[-1]].append(Jump(target=after))
            order = [new_entry, *order, after]
        else:
            ((builder.current, first),), ((last, after),) = nest.edges
            builder.blocks[builder.current].pop()
            builder.blocks[after] = [
                i.with_incoming(builder.current, i.operand_from(last)) if isinstance(i, Phi) else i
                for i in builder.blocks[after]
            ]
        status = builder.call(call, *nest.inputs)
        builder.check(builder.operation("ge", status, integer(0)), "a matrix product failed")
        builder.branch_to(builder.operation("gt", status, integer(0)), after, first)
    return replace(function, blocks=tuple(Block(label, tuple(builder.blocks[label])) for label in order))
