"""From the blocks that a pass has emitted to a finished function."""

from collections.abc import Mapping
from dataclasses import replace

from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.obstacles import NotPointwise, Obstacle
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Branch, Check, Instr, Jump, Logic, Phi, Placeholder, Terminator
from poseidon_lab.ir.scalar_replacement import without_small_arrays
from poseidon_lab.ir.values import TRUE, Operand, Value


def _successors(builder: Builder, label: int) -> tuple[int, ...]:
    instrs = builder.blocks[label]
    return instrs[-1].targets if instrs and isinstance(instrs[-1], Terminator) else ()


def reached_stops(context: PassContext, start: int) -> list[Obstacle]:
    """Return the reasons of the stops that can be reached from a block."""
    successors = {label: _successors(context.builder, label) for label in context.builder.blocks}
    return [
        context.stops[label] for label in cfg.reverse_postorder(start, successors) if label in context.stops
    ]


def replace_stops_by_checks(context: PassContext) -> None:
    """Replace each branch of which one side can only stop by a check. The current block is the one that returns."""
    builder = context.builder
    predecessors: dict[int, list[int]] = {label: [] for label in builder.blocks}
    for label in builder.blocks:
        for target in _successors(builder, label):
            predecessors[target].append(label)
    returning = set(cfg.reverse_postorder(builder.current, predecessors))
    for label in returning:
        last = builder.blocks[label][-1]
        if not isinstance(last, Branch) or returning.issuperset(last.targets):
            continue
        goes_on_if_true = last.if_true in returning
        kept, dropped = last.targets if goes_on_if_true else last.targets[::-1]
        reasons = reached_stops(context, dropped)
        builder.blocks[label].pop()
        builder.current = label
        builder.location = last.location
        if reasons and reasons[0].users_call:
            builder.location = reasons[0].users_call.location
        condition = last.condition if goes_on_if_true else builder.operation("not", last.condition)
        builder.check(condition, reasons[0].cause if reasons else "the function does not return")
        builder.jump(kept)


def finished(function: Function, replaced: Mapping[Value, Operand]) -> Function:
    """Return the function without the needless blocks, arrays and checks that a pass leaves."""
    function = passes.tidy(passes.replace_values(function, replaced))
    function = without_small_arrays(passes.simplify(_with_blocks_merged(function)))
    return _without_repeated_checks(passes.simplify(function))


def _with_blocks_merged(function: Function) -> Function:
    """Append to a block the one that it jumps to, if nothing else leads there."""
    predecessors = cfg.predecessors(function)
    merged: dict[int, list[Instr]] = {}
    # This has, for each block, the block that it has become a part of.
    homes: dict[int, int] = {}
    for block in function.blocks:
        sources = predecessors[block.label]
        follows_a_jump = len(sources) == 1 and isinstance(function.block[sources[0]].terminator, Jump)
        homes[block.label] = homes[sources[0]] if follows_a_jump else block.label
        if follows_a_jump:
            merged[homes[block.label]][-1:] = block.instrs
        else:
            merged[block.label] = list(block.instrs)
    builder = Builder.extending(function)
    builder.entry = function.entry_block.label
    for label, instrs in merged.items():
        builder.blocks[label] = [each.relabelled(homes) if isinstance(each, Phi) else each for each in instrs]
    return builder.finish(function.name, function.results)


def _without_repeated_checks(function: Function) -> Function:
    dominators = cfg.immediate_dominators(function)
    checked: dict[int, frozenset[Operand]] = {}
    blocks = []
    for block in function.blocks:
        known: set[Operand] = set(checked[dominators[block.label]]) if block.label in dominators else {TRUE}
        instrs = []
        for instr in block.instrs:
            if not isinstance(instr, Check) or instr.condition not in known:
                instrs.append(instr)
            if isinstance(instr, Check):
                known.add(instr.condition)
        checked[block.label] = frozenset(known)
        blocks.append(Block(block.label, tuple(instrs)))
    return replace(function, blocks=tuple(blocks))


def reads_signs_of_zeros(function: Function) -> bool:
    """Whether the function has one of the operators by which a branch cut tells 0.0 from -0.0."""
    return any(instr.op in ("atan2", "copysign") for instr in function.instructions())


def require_pointwise(function: Function, quantified: Mapping[Value, bool]) -> None:
    """Raise NotPointwise if the function needs an extent or an index, or uses `any` or `all` except to stop."""
    if any(isinstance(instr, Placeholder) for instr in function.instructions()):
        raise NotPointwise
    for value, is_any in quantified.items():
        if value in function.definition:
            _require_only_checked(function, value, is_any=is_any)


def _require_only_checked(function: Function, value: Value, *, is_any: bool) -> None:
    """A check of `all` holds for the array just if it holds at each point. `not` makes `all` of `any`."""
    for user in function.users[value]:
        if isinstance(user, Logic) and user.op == "not":
            _require_only_checked(function, user.value, is_any=not is_any)
        elif isinstance(user, Logic) and user.op == ("or" if is_any else "and"):
            _require_only_checked(function, user.value, is_any=is_any)
        elif is_any or not isinstance(user, Check):
            raise NotPointwise
