"""Prints a loop as a `for` or a `while`, under a mask if some elements leave it before others."""

from collections.abc import Sequence
from dataclasses import dataclass

from poseidon_lab.emit.numpy.arrays import (
    call,
    expanded,
    in_depth_order,
    infix,
    literal,
    number,
)
from poseidon_lab.emit.numpy.branches import write_if, yielded
from poseidon_lab.emit.numpy.code import ALWAYS, BREAK, Axes, Block, Code, Effect, Statement, Variable
from poseidon_lab.emit.numpy.operations import negation
from poseidon_lab.emit.numpy.polynomials import Polynomial
from poseidon_lab.emit.numpy.tree import (
    Arm,
    Carried,
    Counter,
    If,
    Loop,
)
from poseidon_lab.emit.numpy.writer import Writer, any_of
from poseidon_lab.ir.types import BOOL, I64
from poseidon_lab.ir.values import FALSE, TRUE

# Most elements are in a loop for its first few passes, so only a pass that is dearer than this is worth a mask.
_CHEAP_PASS = 72


def range_of(writer: Writer, counter: Counter, count: Polynomial | None = None) -> list[Code]:
    """Return the arguments of `range` for a counter, which may be given another count."""
    stop = writer.integer(counter.first + (counter.count if count is None else count) * counter.step)
    if counter.step != 1:
        return [writer.integer(counter.first), stop, number(counter.step)]
    return [stop] if counter.first == 0 else [writer.integer(counter.first), stop]


@dataclass
class _Guess:
    """What a loop is taken to need. Printing its body shows whether that was enough."""

    axes: dict[Carried, Axes]
    # Whether some elements leave the loop before others.
    diverges: bool
    was_enough: bool = False

    def require(self, carried: Carried, code: Code) -> None:
        if not set(code.axes) <= set(self.axes[carried]):
            self.axes[carried] = in_depth_order([*self.axes[carried], *code.axes])
            self.was_enough = False

    def require_agreement(self, condition: Code) -> None:
        if condition.axes:
            self.diverges = True
            self.was_enough = False


def write_sequential(writer: Writer, loop: Loop) -> None:
    """Print a loop as a loop, whose body works on whole arrays if there are axes round it."""
    starts = {each: yielded(writer, each.start, each.value) for each in loop.carried}
    has_varying_count = loop.counter is not None and bool(writer.varying(loop.counter.count))
    guess = _Guess({each: start.axes for each, start in starts.items()}, has_varying_count)
    while not guess.was_enough:
        guess.was_enough = True
        statements: list[Statement] = []
        with writer.into(statements):
            _attempt(writer, loop, starts, guess)
    writer.statements += statements


def _attempt(writer: Writer, loop: Loop, starts: dict[Carried, Code], guess: _Guess) -> None:
    writer.location = loop.location
    variables = {}
    for each, start in starts.items():
        variables[each] = writer.variable(start.type, guess.axes[each], each.value)
        writer.assign(variables[each], expanded(start, guess.axes[each]))
        writer.scope.values[each.value] = writer.scope.values[each.final] = variables[each]
    block = Block("while", ALWAYS, [], location=loop.location)
    counter = loop.counter
    if counter and counter.index.value:
        count = counter.count
        if writer.varying(count):
            count = writer.as_atom(call("np.max", [writer.integer(count)], keywords="initial=0"))
        index = writer.variable(I64, (), counter.index.value, hint="i")
        writer.scope.values[counter.index.value] = index
        block = Block(
            "for", call("range", range_of(writer, counter, count)), [], index=index, location=loop.location
        )
    if guess.diverges:
        active = writer.variable(BOOL, writer.scope.axes, hint="active")
        writer.assign(active, expanded(literal(TRUE), active.axes))
        with writer.into(block.body):
            _write_diverging_pass(writer, loop, variables, active, guess)
    else:
        with writer.into(block.body):
            _write_pass(writer, loop, variables, guess)
    writer.statements.append(block)


def _leave_if(writer: Writer, condition: Code) -> None:
    writer.statements.append(Block("if", condition, [Effect(BREAK)]))


def _advance(
    writer: Writer, variables: dict[Carried, Variable], following: Sequence[Code], guess: _Guess
) -> None:
    """Set all the variables at once."""
    for each, code in zip(variables, following):
        guess.require(each, code)
    if not guess.was_enough:
        return
    copies = [writer.kept(expanded(code, each.axes)) for each, code in zip(variables.values(), following)]
    for variable, copy in zip(variables.values(), copies):
        writer.assign(variable, copy)


def _snapshot(writer: Writer, code: Code) -> Variable:
    """Return a variable that keeps the expression's value when the loop's variables change."""
    variable = writer.kept(code)
    variable.definition = None
    return variable


def _write_pass(writer: Writer, loop: Loop, variables: dict[Carried, Variable], guess: _Guess) -> None:
    writer.write(loop.head)
    if loop.condition != TRUE:
        condition = writer.operand(loop.condition)
        guess.require_agreement(condition)
        _leave_if(writer, negation(condition))
    writer.write(loop.body)
    stop = _snapshot(writer, writer.operand(loop.stop))
    guess.require_agreement(stop)
    _advance(writer, variables, [writer.operand(each.following or each.value) for each in variables], guess)
    if loop.stop != FALSE:
        _leave_if(writer, stop)


def _write_diverging_pass(
    writer: Writer, loop: Loop, variables: dict[Carried, Variable], active: Variable, guess: _Guess
) -> None:
    """Print a pass for the elements that are still in the loop. The others keep their values."""
    writer.write(loop.head)
    counter = loop.counter
    facts = loop.facts
    goes_on = None if loop.condition == TRUE else writer.operand(loop.condition)
    if counter and writer.varying(counter.count):
        goes_on = writer.is_negative(
            (Polynomial.of(counter.index) - counter.first) * counter.step - counter.count
        )
    elif counter:
        facts = facts.assuming(*counter.bounds)
    if goes_on:
        _narrow(writer, active, goes_on)
    is_active = writer.values.new(TRUE)
    writer.scope.values[is_active] = active
    stops = [] if loop.stop == FALSE else [loop.stop]
    results = [writer.values.new(each.value) for each in variables] + [writer.values.new(TRUE) for _ in stops]
    running_arm = Arm(loop.body, [*(each.following or each.value for each in variables), *stops])
    resting_arm = Arm([], [*(each.value for each in variables), *(None for _ in stops)])
    write_if(
        writer,
        If(is_active, running_arm, resting_arm, results, location=loop.location, facts=facts),
        _CHEAP_PASS,
    )
    remains = _snapshot(writer, negation(writer.operand(results[-1]))) if stops else None
    _advance(writer, variables, [writer.operand(result) for result in results[: len(variables)]], guess)
    if remains:
        _narrow(writer, active, remains)


def _narrow(writer: Writer, active: Variable, goes_on: Code) -> None:
    writer.assign(active, expanded(infix("&", active, goes_on, BOOL), active.axes))
    _leave_if(writer, negation(any_of(active)))
