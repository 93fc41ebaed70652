"""Splits an innermost loop in three, so that its middle runs without the tests that only its ends need.

This is index-set splitting. Between the ends an index neither wraps round nor is clamped, and passes its bounds
checks. The middle therefore reads consecutive elements, and can run as SIMD code.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from poseidon_lab.frontends.partial.sizes import Size
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Check, Instr, Phi, Select
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Operand, Value
from poseidon_lab.targets.cpu.nests.copying import Copy, copied
from poseidon_lab.targets.cpu.nests.integers import Integers, along, emit, emit_extreme
from poseidon_lab.targets.cpu.nests.ranges import RangeLoop, instructions_in, range_loops

# The loop is compiled three times, which is not worth the wait for a body longer than this.
_MOST_INSTRUCTIONS = 600


class _Shortcut(NamedTuple):
    """In passes where none of the `margins` is negative, the instruction can go. Its result is then `result`."""

    instr: Instr
    margins: Sequence[Size]
    result: Operand | None
    # This truth value, which the loop does not change, must hold as well.
    condition: Operand | None = None


def with_ends_split_off(function: Function) -> Function:
    bodies = cfg.loops(function)
    for header in [header for header, body in bodies.items() if len(body & bodies.keys()) == 1]:
        instrs = instructions_in(function, bodies[header])
        has_tests = any(each.op in ("imod", "check") or _selects_integer(each) for each in instrs)
        carries_only_counter = len(function.block[header].phis) == 1
        if not has_tests or not carries_only_counter or len(instrs) > _MOST_INSTRUCTIONS:
            continue
        if loop := range_loops(function).get(header):
            function = _split(function, loop, instrs)
    return function


def _selects_integer(instr: Instr) -> bool:
    return isinstance(instr, Select) and instr.value.type is I64


def _split(function: Function, loop: RangeLoop, instrs: Sequence[Instr]) -> Function:
    integers = Integers(function, (), loop.header)
    shortcuts = list(_shortcuts(function, loop, instrs, integers))
    if not shortcuts:
        return function
    builder = Builder.editing(function)
    builder.current = loop.before
    builder.blocks[loop.before].pop()
    low, high = _middle(builder, loop, shortcuts)

    # The original blocks become the last part, so that the code after the loop still finds its counter there.
    _append_copy(builder, function, loop, loop.start, low)
    middle = _append_copy(builder, function, loop, low, high)
    counter = function.block[loop.header].phis[0]
    step = counter.operand_from(loop.latch)
    builder.blocks[loop.header][0] = replace(
        counter, args=(high, step), sources=(builder.current, loop.latch)
    )
    builder.jump(loop.header)

    dropped = {id(middle.instrs[id(each.instr)]) for each in shortcuts if each.result is None}
    results = {
        middle.instrs[id(each.instr)].value: middle.of(each.result)
        for each in shortcuts
        if each.result is not None
    }
    split = builder.finish(function.name, function.results)
    split = split.map_instructions(lambda instr: [] if id(instr) in dropped else [instr])
    return passes.remove_dead_code(passes.replace_values(split, results))


def _shortcuts(
    function: Function, loop: RangeLoop, instrs: Sequence[Instr], integers: Integers
) -> Iterator[_Shortcut]:
    """Yield the shortcuts whose margins step by one with the counter, or do not change at all.

    Each is told to `integers`, so that a bounds check of an index that has wrapped is understood too.
    """
    for instr in instrs:
        shortcut = _shortcut(function, instr, loop, integers)
        if shortcut is None:
            continue
        lines = [along(margin, loop.counter) for margin in shortcut.margins]
        if all(slope in (-1, 0, 1) and not integers.varies_in(rest, loop.blocks) for slope, rest in lines):
            if shortcut.result is not None:
                integers.assume_equal(instr.value, shortcut.result)
            yield shortcut


def _shortcut(function: Function, instr: Instr, loop: RangeLoop, integers: Integers) -> _Shortcut | None:
    def follows_counter(operand: Operand) -> bool:
        return along(integers.of(operand), loop.counter)[0] != 0

    if instr.op == "imod" and follows_counter(instr.args[0]):
        dividend, divisor = map(integers.of, instr.args)
        return _Shortcut(instr, [dividend, divisor - 1 - dividend], instr.args[0])
    if not isinstance(instr, Check | Select):
        return None
    is_invariant = isinstance(instr.condition, Value) and function.home[instr.condition] not in loop.blocks
    if isinstance(instr, Check) and is_invariant:
        return _Shortcut(instr, [], None, instr.condition)
    test = integers.comparison(instr.condition)
    margin = integers.margin(test) if test else None
    if test is None or margin is None:
        return None
    if isinstance(instr, Check):
        return _Shortcut(instr, [margin], None)
    # An index that is clamped or wrapped is compared with an end, and is mostly taken as it is.
    for arm, arms_margin in ((instr.if_true, margin), (instr.if_false, -margin - 1)):
        if arm in test.args and follows_counter(arm):
            return _Shortcut(instr, [arms_margin], arm)
    return None


def _middle(builder: Builder, loop: RangeLoop, shortcuts: Sequence[_Shortcut]) -> tuple[Operand, Operand]:
    """Emit the range within the loop's own in which no margin is negative. It may be empty."""
    low = loop.start
    high = loop.limit
    for margin in dict.fromkeys(margin for shortcut in shortcuts for margin in shortcut.margins):
        slope, rest = along(margin, loop.counter)
        if slope == 1:
            low = emit_extreme(builder, "gt", low, emit(builder, -rest))
        elif slope == -1:
            high = emit_extreme(builder, "lt", high, emit(builder, rest + 1))
        else:
            holds = builder.operation("ge", emit(builder, rest), emit(builder, 0))
            high = builder.operation("select", holds, high, loop.start)
    for condition in dict.fromkeys(shortcut.condition for shortcut in shortcuts if shortcut.condition):
        high = builder.operation("select", condition, high, loop.start)
    low = emit_extreme(builder, "gt", loop.start, emit_extreme(builder, "lt", low, loop.limit))
    return low, emit_extreme(builder, "gt", low, high)


def _append_copy(
    builder: Builder, function: Function, loop: RangeLoop, start: Operand, limit: Operand
) -> Copy:
    """Emit a copy of the loop with another range. The block after it becomes the current one."""
    after = builder.new_block()
    copy = copied(builder, function, loop.blocks, {loop.before: builder.current, loop.after: after}, {})
    header = builder.blocks[copy.labels[loop.header]]
    counter, test, _ = header
    step = copy.of(function.block[loop.header].phis[0].operand_from(loop.latch))
    header[0] = Phi((start, step), counter.value, sources=(builder.current, copy.labels[loop.latch]))
    header[1] = test.with_args([counter.value, limit])
    builder.jump(copy.labels[loop.header])
    builder.current = after
    return copy
