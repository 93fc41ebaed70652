"""A call whose results or arguments fail a test is run again from its start, by the kernel as written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from poseidon_lab.candidates.guards.ranges import Span, within
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.edits import Guards
from poseidon_lab.ir.expr import var
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value, integer
from poseidon_lab.ir.lowering import lower_all
from poseidon_lab.ir.types import I64, PTR


@dataclass(frozen=True)
class Limits:
    """The ranges that must hold. What is not listed is not tested."""

    # By name. For an array, each element that is read is tested.
    arguments: Mapping[str, Span]
    # By position, and for the elements that are stored, by the array's name.
    returned: Mapping[int, Span]
    stored: Mapping[str, Span]


def can_restart(function: Function) -> bool:
    """A kernel that updates an argument has lost the old values. An array that it makes, it clears itself."""
    updated = [buffer.value for buffer in function.buffers if not buffer.made]
    is_read = any(user.op in ("load", "product") for array in updated for user in function.users[array])
    return not is_read and function.blocks[-1].instrs[-1].op == "ret"


def with_restart(function: Function, original: Function, limits: Limits, guards: Guards) -> Function:
    """`function` decides as `original` does, so a second run stores to every element that the first did."""
    builder = Builder.extending(function)
    tests = _Tests(builder, function, guards)
    names = {param.value: param.name for param in function.params}

    def visit(instr: Instr) -> None:
        if instr.op == "ret":
            for param in function.params:
                if not param.rank:
                    tests.require(param.value, limits.arguments.get(param.name), instr)
            for position, span in limits.returned.items():
                tests.require(instr.args[position], span, instr)
            if conditions := tests.conditions():
                instr = instr.with_args(_unless(builder, conditions, instr.args, original))
        builder.append(instr)
        if instr.op == "load" and instr.args[0] in names:
            tests.require(instr.value, limits.arguments.get(names[instr.args[0]]), instr)
        elif instr.op == "store" and instr.args[0] in names:
            tests.require(instr.args[2], limits.stored.get(names[instr.args[0]]), instr)

    builder.copy(function, visit)
    return passes.tidy(builder.finish(function.name, function.results))


class _Tests:
    """Gathers the tests for the function's end. A branch at each would keep a loop from being vectorised."""

    def __init__(self, builder: Builder, function: Function, guards: Guards) -> None:
        self.builder, self.guards = builder, guards
        self._passed: list[Operand] = []
        # A one-element array, which is set when a test fails in a loop or on a path that may be skipped.
        self._failed: Value | None = None
        looping = {label for body in cfg.loops(function).values() for label in body}
        dominator = cfg.immediate_dominators(function)
        self._run_once: set[int] = set()
        label: int | None = function.blocks[-1].label
        while label is not None:
            if label not in looping:
                self._run_once.update(map(id, function.block[label].instrs))
            label = dominator.get(label)

    def require(self, value: Operand, span: Span | None, place: Instr) -> None:
        if span is None or isinstance(value, Const):
            return
        builder = self.builder
        tests = lower_all(builder, within(var("x"), span, value.type), {"x": value}, value.type)
        if self.guards == "expect":
            for test in tests:
                builder.effect("expect", test)
        elif id(place) in self._run_once:
            self._passed += tests
        else:
            self._record(_all_of(builder, tests))

    def _record(self, passed: Operand) -> None:
        builder = self.builder
        if self._failed is None:
            self._failed = builder.value(PTR)
            builder.name(self._failed, "failed")
            builder.blocks[builder.entry].insert(0, Instr("alloca", (), self._failed, (I64, 1)))
        earlier = builder.emit("load", I64, self._failed, integer(0))
        failed = builder.cast(builder.operation("not", passed), I64)
        builder.effect("store", self._failed, integer(0), builder.operation("ior", earlier, failed))

    def conditions(self) -> list[Operand]:
        if self._failed is None:
            return self._passed
        failed = self.builder.emit("load", I64, self._failed, integer(0))
        return [*self._passed, self.builder.operation("eq", failed, integer(0))]


def _all_of(builder: Builder, conditions: Sequence[Operand]) -> Operand:
    result = conditions[0]
    for condition in conditions[1:]:
        result = builder.operation("and", result, condition)
    return result


def _unless(
    builder: Builder, conditions: Sequence[Operand], results: Sequence[Operand], original: Function
) -> list[Value]:
    return builder.choose(_all_of(builder, conditions), lambda: results, lambda: _inlined(builder, original))


def _inlined(builder: Builder, function: Function) -> list[Operand]:
    """Emit `function` on the builder's own arguments, and give its return values."""
    new: dict[Operand, Value] = {}
    for theirs, ours in zip(function.params, builder.params, strict=True):
        new.update(zip((theirs.value, *theirs.shape), (ours.value, *ours.shape)))
    for value in function.definition:
        new[value] = builder.value(value.type)
        if value.id in function.names:
            builder.name(new[value], function.names[value.id])
    labels = {block.label: builder.new_block() for block in function.blocks}
    builder.jump(labels[function.blocks[0].label])
    for block in function.blocks:
        builder.current = labels[block.label]
        for instr in block.instrs:
            args = tuple(new.get(arg, arg) for arg in instr.args)
            if instr.op == "ret":
                return list(args)
            attr = instr.attr
            if instr.op in ("phi", "jump", "branch"):
                attr = tuple(labels[label] for label in attr)
            builder.append(replace(instr, args=args, result=instr.result and new[instr.result], attr=attr))
    raise AssertionError("the function never returns")
