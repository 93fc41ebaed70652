"""Cuts a loop, or a run of instructions, out of a function and makes a function of it, which is called a stage.

A stage takes the values and the arrays that its code reads, and returns the values that the rest of the code uses.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from poseidon_lab.ir import cfg
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import Alloca, Cast, Comparison, Instr, Phi, Store, Table, Terminator
from poseidon_lab.ir.nests import Edge, LoopNest
from poseidon_lab.ir.subgraphs import inputs_of
from poseidon_lab.ir.types import BOOL, F32, HALVES, I64, PTR, Type
from poseidon_lab.ir.values import Const, Operand, Value, integer


@dataclass(frozen=True, eq=False)
class Stage:
    """A part of a function. `inputs` and `outputs` are the whole function's values for its parameters and results."""

    function: Function
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    # These are the ways out of a loop. If there are several, one more result says which was taken.
    exits: tuple[Edge, ...] = ()


def passed_type(type_: Type) -> Type:
    """Return the type in which a number goes from one stage to another. It is one that NumPy and CUDA share."""
    if type_ is BOOL:
        return I64
    return F32 if type_ in HALVES else type_


def straight_stage(function: Function, instrs: Sequence[Instr]) -> Stage:
    """Make a stage of consecutive instructions of one block, none of which is a phi, an array or a terminator."""
    builder = _builder_for(function)
    inputs = _take_inputs(builder, function, instrs)
    for instr in instrs:
        builder.append(instr)
    outputs = _used_elsewhere(function, instrs)
    return Stage(_finish(builder, function.name, outputs), inputs, outputs)


def loop_stage(nest: LoopNest) -> Stage | None:
    """Make a stage of a loop, or return None if it has no way out, or makes an array that is used after it.

    The phis of the loop's header are among the inputs, for the values with which they start.
    """
    function = nest.function
    assert nest.header is not None
    outputs = _used_elsewhere(function, nest.instrs)
    if not nest.exits or any(value.type is PTR for value in outputs):
        return None
    builder = _builder_for(function)
    phis = function.block[nest.header].phis
    inner_phis = {phi.value: _without_entries(phi, nest) for phi in phis}
    instrs = [
        inner_phis.get(instr.value, instr) if isinstance(instr, Phi) else instr for instr in nest.instrs
    ]
    inputs = _take_inputs(builder, function, instrs)
    for value, phi in inner_phis.items():
        start = builder.value(value.type)
        _take_number(builder, start)
        inner_phis[value] = phi.with_incoming(builder.entry, start)
    builder.jump(nest.header)

    landings = {edge: builder.new_block() for edge in nest.exits}
    for label in sorted(nest.blocks):
        *body, terminator = function.block[label].instrs
        targets = {edge.target: landing for edge, landing in landings.items() if edge.source == label}
        body = [inner_phis.get(instr.value, instr) if isinstance(instr, Phi) else instr for instr in body]
        builder.blocks[label] = [*body, terminator.relabelled(targets)]
    results = _join_exits(builder, function, landings, outputs)
    locations = [instr.location for instr in nest.instrs if instr.location]
    name = f"the loop at line {locations[0].line} of {function.name}" if locations else function.name
    return Stage(_finish(builder, name, results), (*inputs, *inner_phis), outputs, tuple(landings))


def _builder_for(function: Function) -> Builder:
    """Return an empty builder whose values and labels cannot clash with the function's."""
    return Builder(function.next_id, max(function.block) + 1)


def _without_entries(phi: Phi, nest: LoopNest) -> Phi:
    """Return a phi of the loop's header with only the operands that come from inside the loop."""
    sources = tuple(source for source in phi.sources if source in nest.blocks)
    return replace(phi, args=tuple(map(phi.operand_from, sources)), sources=sources)


def _take_inputs(builder: Builder, function: Function, instrs: Sequence[Instr]) -> tuple[Value, ...]:
    """Add a parameter for each value that the instructions need, and return those values. A table is copied."""
    written = {instr.pointer for instr in instrs if isinstance(instr, Store)}
    arguments = {param.value: param for param in function.params}
    inputs = []
    for value in inputs_of(instrs):
        definition = function.definition_of(value)
        if isinstance(definition, Table):
            builder.append(definition)
            continue
        inputs.append(value)
        if value.type is not PTR:
            _take_number(builder, value)
            continue
        type_ = definition.element_type if isinstance(definition, Alloca) else arguments[value].type
        length = builder.value(I64)
        builder.params.append(Param(_next_name(builder), type_, value, (length,), written=value in written))
    return tuple(inputs)


def _take_number(builder: Builder, value: Value) -> None:
    """Define the value from a new parameter."""
    type_ = passed_type(value.type)
    if type_ is value.type:
        builder.params.append(Param(_next_name(builder), type_, value))
        return
    passed = builder.param(_next_name(builder), type_).value
    if value.type is BOOL:
        builder.append(Comparison("ne", (passed, integer(0)), value))
    else:
        builder.append(Cast((passed,), value))


def _next_name(builder: Builder) -> str:
    return f"input{len(builder.params)}"


def _used_elsewhere(function: Function, instrs: Sequence[Instr]) -> tuple[Value, ...]:
    """Return the results of these instructions that others use, apart from tables, which their users copy."""
    # Equal instructions may stand in several places, so they are told apart by identity.
    inside = {id(instr) for instr in instrs}
    values = [instr.result for instr in instrs if instr.result and not isinstance(instr, Table)]
    return tuple(value for value in values if any(id(user) not in inside for user in function.users[value]))


def _join_exits(
    builder: Builder, function: Function, landings: Mapping[Edge, int], outputs: Sequence[Value]
) -> list[Operand]:
    """Lead the blocks at which a loop's exits land to one block, and return the stage's results there."""
    if len(landings) == 1:
        (builder.current,) = landings.values()
        return list(outputs)
    end = builder.new_block()
    for landing in landings.values():
        builder.current = landing
        builder.jump(end)
    builder.current = end
    dominator = cfg.immediate_dominators(function)
    results: list[Operand] = []
    for value in outputs:
        incoming: dict[int, Operand] = {}
        for edge, landing in landings.items():
            # No code after an exit uses a value that is not defined on every path to that exit.
            is_defined = cfg.dominates(dominator, function.home[value], edge.source)
            incoming[landing] = value if is_defined else Const(0, value.type)
        results.append(builder.phi(incoming))
    exit_numbers = {landing: integer(number) for number, landing in enumerate(landings.values())}
    return [*results, builder.phi(exit_numbers)]


def _finish(builder: Builder, name: str, results: Sequence[Operand]) -> Function:
    passed = [builder.cast(result, passed_type(result.type)) for result in results]
    builder.ret(*passed)
    return builder.finish(name, [result.type for result in passed])


def block_steps(function: Function, label: int) -> list[Stage | Alloca]:
    """Return a block's work in order: its local arrays, and a stage for each run of instructions between them."""
    steps: list[Stage | Alloca] = []
    run: list[Instr] = []
    for instr in function.block[label].instrs:
        if isinstance(instr, Alloca | Terminator) and run:
            steps.append(straight_stage(function, run))
            run = []
        if isinstance(instr, Alloca):
            steps.append(instr)
        elif not isinstance(instr, Phi | Table | Terminator):
            run.append(instr)
    return steps
