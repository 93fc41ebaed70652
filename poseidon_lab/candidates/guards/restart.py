"""A call whose results or arguments fail a test is run again from its start, by the kernel as written.

In a CUDA launch, each thread is run again by itself.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from poseidon_lab.candidates.guards.ranges import Span, within, within_narrowed
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.edits import Guards
from poseidon_lab.ir.expr import Expr, var
from poseidon_lab.ir.function import GUARD, Block, Function, Instr, Operand, Value, integer
from poseidon_lab.ir.instructions import Alloca
from poseidon_lab.ir.lowering import lower_all
from poseidon_lab.ir.types import F32, I64, PTR


@dataclass(frozen=True)
class Limits:
    """The ranges that must hold. What is not listed is not tested."""

    # By name. For an array, each element that is read is tested.
    arguments: Mapping[str, Span]
    # The most that an integer argument or an array's extent may be.
    counts: Mapping[Value, int]
    # By position, and for the elements that are stored, by the array's name.
    returned: Mapping[int, Span]
    stored: Mapping[str, Span]


@dataclass(frozen=True)
class _Scope:
    """The part of a function that runs again."""

    blocks: Sequence[Block]
    # The `ret`, or the jump to the next thread.
    end: Instr
    # For a thread: its number, and what the launch computes for all of its threads.
    thread: Value | None = None
    prologue: Sequence[Instr] = ()


def _scope(function: Function, is_launch: bool) -> _Scope:
    if not is_launch:
        return _Scope(function.blocks, function.blocks[-1].instrs[-1])
    header, body = next(iter(cfg.loops(function).items()))
    blocks = [block for block in function.blocks if block.label in body and block.label != header]
    end = next(block.instrs[-1] for block in blocks if header in block.successors)
    prologue = [instr for instr in function.blocks[0].instrs if instr.result]
    return _Scope(blocks, end, function.block[header].phis[0].value, prologue)


def can_restart(function: Function) -> bool:
    """A kernel that updates an argument has lost the old values. An array that it makes, it clears itself."""
    updated = [buffer.value for buffer in function.buffers if not buffer.made]
    is_read = any(user.op in ("load", "product") for array in updated for user in function.users[array])
    return not is_read and function.blocks[-1].instrs[-1].op == "ret"


def with_restart(
    function: Function, original: Function, limits: Limits, guards: Guards, is_launch: bool
) -> Function:
    """`function` decides as `original` does, so a second run stores to every element that the first did."""
    builder, scope = Builder.extending(function), _scope(function, is_launch)
    tests = _Tests(builder, function, scope, guards)
    names = {param.value: param.name for param in function.params}

    def run_again() -> list[Operand]:
        return _inlined(builder, original, _scope(original, is_launch), scope.thread)

    def test_argument(value: Value, name: str, place: Instr) -> None:
        if name in limits.arguments:
            tests.require(value, within_narrowed(var("x"), limits.arguments[name], value.type), place)

    def test_result(value: Operand, span: Span | None, place: Instr) -> None:
        if span and isinstance(value, Value):
            value = _before_widening(value, function)
            tests.require(value, within(var("x"), span, value.type), place)

    def visit(instr: Instr) -> None:
        if instr is scope.end:
            for param in function.params:
                if not param.rank:
                    test_argument(param.value, param.name, instr)
            for count, most in limits.counts.items():
                tests.add([builder.operation("le", count, integer(most))], instr)
            for position, result in enumerate(instr.args):
                test_result(result, limits.returned.get(position), instr)
            if conditions := tests.conditions():
                results = instr.args
                instr = instr.with_args(
                    builder.choose(_all_of(builder, conditions), lambda: results, run_again)
                )
        builder.append(instr)
        if instr.op == "load" and instr.args[0] in names:
            test_argument(instr.value, names[instr.args[0]], instr)
        elif instr.op == "store" and instr.args[0] in names:
            test_result(instr.args[2], limits.stored.get(names[instr.args[0]]), instr)

    builder.copy(function, visit)
    return passes.tidy(passes.share_common_values(builder.finish(function.name, function.results)))


def _before_widening(value: Value, function: Function) -> Value:
    """A vector holds twice as many binary32 numbers, so they are tested at half the price."""
    source = function.definition.get(value)
    if source and source.op == "cast" and isinstance(source.args[0], Value) and source.args[0].type is F32:
        return source.args[0]
    return value


class _Tests:
    """Gathers the tests for the scope's end. A branch at each would keep a loop from being vectorised."""

    def __init__(self, builder: Builder, function: Function, scope: _Scope, guards: Guards) -> None:
        self.builder, self.guards = builder, guards
        self._first = scope.blocks[0].label
        self._passed: list[Operand] = []
        # A one-element array, which is set when a test fails in a loop or on a path that may be skipped.
        self._failed: Value | None = None
        labels = {block.label for block in scope.blocks}
        inner_loops = (body for header, body in cfg.loops(function).items() if header in labels)
        looping = set[int]().union(*inner_loops)
        dominator = cfg.immediate_dominators(function)
        self._run_once: set[int] = set()
        label = next(block.label for block in scope.blocks if block.instrs[-1] is scope.end)
        while label in labels:
            if label not in looping:
                self._run_once.update(map(id, function.block[label].instrs))
            label = dominator.get(label, -1)

    def require(self, value: Value, comparisons: list[Expr], place: Instr) -> None:
        """The comparisons call the value x."""
        instrs = self.builder.blocks[self.builder.current]
        start = len(instrs)
        tests = lower_all(self.builder, comparisons, {"x": value}, value.type)
        instrs[start:] = [replace(instr, flags=instr.flags | {GUARD}) for instr in instrs[start:]]
        self.add(tests, place)

    def add(self, tests: list[Operand], place: Instr) -> None:
        builder = self.builder
        if self.guards == "expect":
            for test in tests:
                builder.expect(test)
        elif id(place) in self._run_once:
            self._passed += tests
        else:
            self._record(_all_of(builder, tests))

    def _record(self, passed: Operand) -> None:
        builder = self.builder
        if self._failed is None:
            self._failed = builder.value(PTR)
            builder.name(self._failed, "failed")
            builder.blocks[self._first].insert(0, Alloca(result=self._failed, element_type=I64, count=1))
        earlier = builder.load(I64, self._failed, integer(0))
        failed = builder.cast(builder.operation("not", passed), I64)
        builder.store(self._failed, integer(0), builder.operation("ior", earlier, failed))

    def conditions(self) -> list[Operand]:
        if self._failed is None:
            return self._passed
        failed = self.builder.load(I64, self._failed, integer(0))
        return [*self._passed, self.builder.operation("eq", failed, integer(0))]


def _all_of(builder: Builder, conditions: Sequence[Operand]) -> Operand:
    result = conditions[0]
    for condition in conditions[1:]:
        result = builder.operation("and", result, condition)
    return result


def _inlined(builder: Builder, function: Function, scope: _Scope, thread: Value | None) -> list[Operand]:
    """Emit the scope of `function` on the builder's own arguments, and give its return values."""
    new: dict[Operand, Value] = {}
    for theirs, ours in zip(function.params, builder.params, strict=True):
        new.update(zip((theirs.value, *theirs.shape), (ours.value, *ours.shape)))
    for value in function.definition:
        new[value] = thread if thread and value == scope.thread else builder.value(value.type)
        if value.id in function.names:
            builder.name(new[value], function.names[value.id])
    labels = {block.label: builder.new_block() for block in scope.blocks}

    def emit(instr: Instr) -> None:
        args = tuple(new.get(arg, arg) for arg in instr.args)
        builder.append(
            replace(instr.relabelled(labels), args=args, result=instr.result and new[instr.result])
        )

    for instr in scope.prologue:
        emit(instr)
    builder.jump(labels[scope.blocks[0].label])
    for block in scope.blocks:
        builder.current = labels[block.label]
        for instr in block.instrs:
            if instr is scope.end:
                last = builder.current
            else:
                emit(instr)
    builder.current = last
    return [new.get(arg, arg) for arg in scope.end.args]
