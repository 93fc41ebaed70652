"""Guards for a whole call: one that breaks a limit is run again from its start, by the kernel as written.

The tests are gathered while the changed code runs, and a single branch at its end leads to an inlined copy of the
kernel as written. A launch is an imported CUDA kernel, whose IR is a loop over its threads. In a launch, each
thread is run again by itself.

With `guards="expect"` the tests are only stated, for the vectorizer to act on, and there is no second run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from poseidon_lab.candidates.guards.limits import CallLimits
from poseidon_lab.candidates.guards.ranges import Span, within, within_narrowed
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.edits import Guards
from poseidon_lab.ir.expr import Expr, var
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import GUARD, RESTARTS, Alloca, Call, Cast, Instr, Load, Store
from poseidon_lab.ir.lowering import lower_all
from poseidon_lab.ir.types import F32, I64, PTR
from poseidon_lab.ir.values import Operand, Value, integer

# A range test is written as an expression in a variable of this name.
_TESTED = "x"


def can_restart(function: Function) -> bool:
    """Whether the function returns, and a second run would start from the same values as the first.

    A kernel that reads and writes an argument's array has lost the old values. An array that the kernel makes
    does no harm, since each run clears it.
    """
    updated = [buffer.value for buffer in function.buffers if not buffer.made]
    is_read = any(isinstance(user, Load | Call) for array in updated for user in function.users[array])
    return not is_read and function.returns


def with_restart(
    function: Function, as_written: Function, limits: CallLimits, guards: Guards, *, is_launch: bool
) -> Function:
    """Return `function` with tests of the limits, and with a copy of `as_written` that runs if one fails.

    Both functions must take the same branches, so that the second run stores to every element that the first did.
    """
    inserter = _RestartInserter(function, as_written, limits, guards, is_launch=is_launch)
    inserter.builder.copy(function, inserter.visit)
    guarded = inserter.builder.finish(function.name, function.results)
    return passes.simplify(guarded)


@dataclass(frozen=True)
class _Scope:
    """The part of a function that runs again: all of it, or in a launch, what one thread does."""

    blocks: Sequence[Block]
    # This is the return, or the jump to the next thread.
    end: Instr
    # In a launch, these are the thread's number, and what is computed once for all threads.
    thread: Value | None = None
    prologue: Sequence[Instr] = ()


def _scope_of(function: Function, *, is_launch: bool) -> _Scope:
    """Return the part of the function that a second run repeats."""
    if not is_launch:
        return _Scope(function.blocks, end=function.exit_block.terminator)
    # A launch is a loop over its threads, which is the function's outermost loop. The first phi of the loop's
    # header is the thread's number.
    header, body = next(iter(cfg.loops(function).items()))
    blocks = [block for block in function.blocks if block.label in body and block.label != header]
    latch = next(block for block in blocks if header in block.successors)
    return _Scope(
        blocks,
        end=latch.terminator,
        thread=function.block[header].phis[0].value,
        prologue=[instr for instr in function.entry_block.instrs if instr.result],
    )


class _RestartInserter:
    """Copies a function's instructions, and emits the tests and the second run among them."""

    def __init__(
        self, function: Function, as_written: Function, limits: CallLimits, guards: Guards, *, is_launch: bool
    ) -> None:
        self.builder = Builder.extending(function)
        self._function = function
        self._as_written = as_written
        self._limits = limits
        self._is_launch = is_launch
        self._scope = _scope_of(function, is_launch=is_launch)
        self._tests = _GatheredTests(self.builder, function, self._scope, guards)
        self._names: dict[Operand, str] = {param.value: param.name for param in function.params}

    def visit(self, instr: Instr) -> None:
        """Emit a copy of the instruction, with a test if it loads from or stores into an argument's array.

        The scope's end is preceded by the tests of the scalars, and by the branch to the second run.
        """
        if instr is self._scope.end:
            self._test_scalars(instr)
            self._emit_end(instr)
            return
        self.builder.append(instr)
        match instr:
            case Load() if instr.pointer in self._names:
                self._test_argument(instr.value, self._names[instr.pointer], instr)
            case Store() if instr.pointer in self._names:
                self._test_result(instr.stored, self._limits.stored.get(self._names[instr.pointer]), instr)

    def _test_scalars(self, end: Instr) -> None:
        """Emit the tests of the scalar arguments, of the array extents and of the return values."""
        for param in self._function.params:
            if not param.rank:
                self._test_argument(param.value, param.name, end)
        for count, most in self._limits.counts.items():
            self._tests.add([self.builder.operation("le", count, integer(most))], end)
        for position, result in enumerate(end.args):
            self._test_result(result, self._limits.returned.get(position), end)

    def _emit_end(self, end: Instr) -> None:
        """Emit the branch to the second run, and then the scope's end with the results of whichever run counts."""
        results: Sequence[Operand] = end.args
        if conditions := self._tests.conditions():
            all_passed = _all_of(self.builder, conditions)
            testing = self.builder.blocks[self.builder.current]
            results = self.builder.choose(
                all_passed, if_true=lambda: end.args, if_false=self._emit_second_run
            )
            testing[-1] = replace(testing[-1], flags=frozenset([RESTARTS]))
        self.builder.append(end.with_args(results))

    def _emit_second_run(self) -> list[Operand]:
        """Emit a copy of the scope of the kernel as written, and return its results."""
        scope = _scope_of(self._as_written, is_launch=self._is_launch)
        return _inline(self.builder, self._as_written, scope, self._scope.thread)

    def _test_argument(self, value: Value, name: str, place: Instr) -> None:
        """Test the scalar argument `name`, or an element of that array, if it has a limit."""
        if span := self._limits.arguments.get(name):
            self._tests.require(value, within_narrowed(var(_TESTED), span, value.type), place)

    def _test_result(self, result: Operand, span: Span | None, place: Instr) -> None:
        """Test a value that is returned or stored, unless it is a constant or has no limit."""
        if span and isinstance(result, Value):
            value = _before_widening(result, self._function)
            self._tests.require(value, within(var(_TESTED), span, value.type), place)


def _before_widening(value: Value, function: Function) -> Value:
    """Return the binary32 value that this one was converted from, or else the value itself.

    A vector holds twice as many binary32 numbers, so they are tested at half the price.
    """
    source = function.definition.get(value)
    if isinstance(source, Cast) and isinstance(source.operand, Value) and source.operand.type is F32:
        return source.operand
    return value


class _GatheredTests:
    """Gathers the outcomes of tests for the scope's end. A branch at each would keep a loop from being vectorised.

    Each test belongs to an instruction of the function, its `place`. If the place runs exactly once, the outcome
    is a value that the end can read. Any other test sets a flag in memory when it fails.
    """

    def __init__(self, builder: Builder, function: Function, scope: _Scope, guards: Guards) -> None:
        self._builder = builder
        self._guards = guards
        self._first_block = scope.blocks[0].label
        # Equal instructions may stand in several blocks, so they are told apart by identity.
        self._run_once = {id(instr) for block in _blocks_run_once(function, scope) for instr in block.instrs}
        self._outcomes: list[Operand] = []
        # The flag is an array of one integer, which is allocated when the first test needs it.
        self._failure_flag: Value | None = None

    def require(self, value: Value, comparisons: list[Expr], place: Instr) -> None:
        """Emit the comparisons, with `value` for their variable, and gather their outcomes."""
        instrs = self._builder.blocks[self._builder.current]
        start = len(instrs)
        outcomes = lower_all(self._builder, comparisons, {_TESTED: value}, value.type)
        # The instructions that were just emitted are marked as part of a guard.
        instrs[start:] = [replace(instr, flags=instr.flags | {GUARD}) for instr in instrs[start:]]
        self.add(outcomes, place)

    def add(self, outcomes: list[Operand], place: Instr) -> None:
        """Record truth values that must all hold: as expectations, as values for the end to read, or in the flag."""
        if self._guards == "expect":
            for outcome in outcomes:
                self._builder.expect(outcome)
        elif id(place) in self._run_once:
            self._outcomes += outcomes
        else:
            self._set_flag_unless(_all_of(self._builder, outcomes))

    def conditions(self) -> list[Operand]:
        """Return truth values that all hold if no test has failed. Call this at the scope's end."""
        if self._failure_flag is None:
            return self._outcomes
        flag = self._builder.load(I64, self._failure_flag, integer(0))
        return [*self._outcomes, self._builder.operation("eq", flag, integer(0))]

    def _set_flag_unless(self, passed: Operand) -> None:
        """Emit `flag |= not passed`, which needs no branch. The first call also allocates the flag."""
        builder = self._builder
        if self._failure_flag is None:
            self._failure_flag = builder.value(PTR)
            builder.name(self._failure_flag, "failed")
            allocation = Alloca(result=self._failure_flag, element_type=I64, count=1)
            builder.blocks[self._first_block].insert(0, allocation)
        failed_before = builder.load(I64, self._failure_flag, integer(0))
        fails_here = builder.cast(builder.operation("not", passed), I64)
        builder.store(self._failure_flag, integer(0), builder.operation("ior", failed_before, fails_here))


def _blocks_run_once(function: Function, scope: _Scope) -> list[Block]:
    """Return the blocks of the scope that dominate its end, and lie in none of its loops."""
    labels = {block.label for block in scope.blocks}
    in_a_loop: set[int] = set()
    for header, body in cfg.loops(function).items():
        if header in labels:
            in_a_loop |= body
    dominator = cfg.immediate_dominators(function)
    blocks = []
    label: int | None = next(block.label for block in scope.blocks if block.terminator is scope.end)
    while label is not None and label in labels:
        if label not in in_a_loop:
            blocks.append(function.block[label])
        label = dominator.get(label)
    return blocks


def _all_of(builder: Builder, conditions: Sequence[Operand]) -> Operand:
    """Emit the conjunction of one or more truth values."""
    result = conditions[0]
    for condition in conditions[1:]:
        result = builder.operation("and", result, condition)
    return result


def _inline(builder: Builder, callee: Function, scope: _Scope, thread: Value | None) -> list[Operand]:
    """Emit a copy of the callee's scope, on the builder's own arguments, and return its return values.

    In a launch, `thread` is the number of the thread that is run again.
    """
    values = _values_for_copy(builder, callee, scope, thread)
    labels = {block.label: builder.new_block() for block in scope.blocks}

    def emit_copy(instr: Instr) -> None:
        args = tuple(values.get(arg, arg) for arg in instr.args)
        result = values[instr.result] if instr.result else None
        builder.append(replace(instr.relabelled(labels), args=args, result=result))

    for instr in scope.prologue:
        emit_copy(instr)
    builder.jump(labels[scope.blocks[0].label])
    for block in scope.blocks:
        builder.current = labels[block.label]
        for instr in block.instrs:
            if instr is scope.end:
                # This block is left open, so that the caller goes on in it.
                exit_label = builder.current
            else:
                emit_copy(instr)
    builder.current = exit_label
    return [values.get(arg, arg) for arg in scope.end.args]


def _values_for_copy(
    builder: Builder, callee: Function, scope: _Scope, thread: Value | None
) -> dict[Operand, Value]:
    """Map the callee's arguments and thread number to the builder's, and each of its other values to a new one."""
    values: dict[Operand, Value] = {}
    for callee_param, caller_param in zip(callee.params, builder.params, strict=True):
        values[callee_param.value] = caller_param.value
        values.update(zip(callee_param.shape, caller_param.shape))
    for value in callee.definition:
        if thread is not None and value == scope.thread:
            values[value] = thread
        else:
            values[value] = builder.value(value.type)
        if value.id in callee.names:
            builder.name(values[value], callee.names[value.id])
    return values
