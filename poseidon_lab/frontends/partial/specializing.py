"""Makes a kernel from a function and the pattern of its calls, in as many passes as that takes."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.frontends.partial import cleanup, outputs, parameters
from poseidon_lab.frontends.partial.decisions import Decisions
from poseidon_lab.frontends.partial.heap import attributes_of
from poseidon_lab.frontends.partial.interpreter import edges, jax_calls, stored_lists
from poseidon_lab.frontends.partial.interpreter.driver import Driver
from poseidon_lab.frontends.partial.interpreter.state import Coverage
from poseidon_lab.frontends.partial.obstacles import (
    NotPointwise,
    Obstacle,
    Refusal,
    Restart,
    TooLarge,
    refusal,
)
from poseidon_lab.frontends.partial.outside import Constant
from poseidon_lab.frontends.partial.patterns import Built, Pattern, Update
from poseidon_lab.frontends.partial.signatures import name_of
from poseidon_lab.frontends.python import signed_zeros
from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import MAX_INSTRUCTIONS
from poseidon_lab.ir.convention import Input
from poseidon_lab.ir.dead_loops import without_dead_loops
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Check

# A study saves its remarks as text, and knows those on paths that are not compiled by these words.
LEFT_TO_THE_ORIGINAL = "is left to the original"
# Each pass takes at least one new decision. A program with dozens of loops needs about a hundred.
_MOST_PASSES = 1000
# Beyond this many inputs, as in a table of coefficients, those that the kernel does not use get no parameter.
_MOST_INPUTS_KEPT = 32


@dataclass(frozen=True, eq=False)
class Specialized:
    """A function as a kernel, with all that is needed to call the kernel in its place. See `ir.convention`."""

    function: Function
    # This is the given pattern, with those inputs fixed that had to be.
    pattern: Pattern
    # These are the returned value, and the changes to the arguments' objects, with an `Output` for each run-time value.
    result: Any
    updates: tuple[Update, ...]
    is_pointwise: bool
    constants: tuple[Constant, ...]
    # An array is written through a reshaped view, which NumPy makes only if these inputs are contiguous.
    needs_contiguous: frozenset[str]
    # This is true if Python's own arithmetic is used, which raises where the kernel gives an infinity or a NaN.
    python_may_raise: bool
    remarks: tuple[str, ...]


def specialize(pattern: Pattern, covered: Coverage | None = None) -> Specialized:
    """Return the most general kernel that can be made for the pattern, or raise a LabError with the obstacles.

    `covered` has the lines that the original executes on the example calls, if those are known.
    """
    with (
        deep_recursion(name_of(pattern.function)),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        for variant in _variants(pattern):
            try:
                general = _general_kernel(variant, covered)
            except Refusal as error:
                last_refusal = error
                continue
            return _as_pointwise(general, covered) or general
    # What is left when all that can be fixed has been is what the user must change.
    raise last_refusal


def _general_kernel(pattern: Pattern, covered: Coverage | None) -> Specialized:
    """Make the kernel with loops over its arrays. If lists of run-time length may be in the way, try without them."""
    decisions = Decisions()
    try:
        return _run_passes(pattern, covered, decisions)
    except Refusal:
        if decisions.has_run_time_lists:
            # Without such lists there are more obstacles, which are not the real cause.
            with contextlib.suppress(Refusal):
                return _run_passes(pattern, covered, Decisions(may_grow_lists=False))
        raise


def _variants(pattern: Pattern) -> Iterator[Pattern]:
    """Yield the pattern, and then patterns with more and more of its optional inputs fixed."""
    yield pattern
    optional = [each for each in pattern.inputs if each.may_be_fixed]
    integers = [each for each in optional if np.dtype(each.form.dtype).kind in "biu"]
    single_integers = [each for each in integers if not each.form.rank]
    tried = {0, len(pattern.inputs)}
    for group in (single_integers, integers, optional):
        if len(group) not in tried:
            tried.add(len(group))
            yield pattern.fixing(each.name for each in group)


def _as_pointwise(general: Specialized, covered: Coverage | None) -> Specialized | None:
    if not parameters.may_be_pointwise(general.pattern) or general.updates:
        return None
    try:
        return _run_passes(general.pattern, covered, Decisions(), is_pointwise=True)
    except (NotPointwise, Refusal):
        return None


def _run_passes(
    pattern: Pattern, covered: Coverage | None, decisions: Decisions, *, is_pointwise: bool = False
) -> Specialized:
    name = name_of(pattern.function)
    for _ in range(_MOST_PASSES):
        fixed_integers = {atom.name for atom in decisions.fixed if atom.axis is None}
        if any(each.name in fixed_integers for each in pattern.inputs):
            pattern = pattern.fixing(fixed_integers & {each.name for each in pattern.inputs})
            decisions.forget_sizes()
        if is_pointwise and any(atom.axis is not None for atom in decisions.fixed):
            raise NotPointwise
        context = Driver(decisions, parameters.example_sizes(pattern), covered)
        try:
            return _run_pass(context, pattern, name, is_pointwise=is_pointwise)
        except Restart:
            continue
        except TooLarge as error:
            raise refusal(name, [*context.obstacles, error.obstacle], []) from None
        finally:
            context.heap.undo()
    raise refusal(name, [Obstacle("the types in its loops do not settle", ())], [])


def _run_pass(context: Driver, pattern: Pattern, name: str, *, is_pointwise: bool) -> Specialized:
    """Evaluate the call once. Raise Restart if that has led to a decision which was needed earlier."""
    if is_pointwise:
        parameters.begin_pointwise(context, pattern)
    if any(each.form.is_jax for each in pattern.inputs):
        jax_calls.begin(context)
    values = {each.name: parameters.declare(context, each) for each in pattern.inputs}
    built = pattern.build(lambda each: values[each.name])
    _follow_arguments(context, built)
    found = outputs.Outputs(context, values)

    def with_outputs(value: Any) -> Any:
        return built.map_leaves(value, found.convert, outputs.is_leaf)

    def run() -> tuple[Any, tuple[Update, ...]]:
        returned = context.call(built.function, *built.args, **built.kwargs)
        if context.obstacles:
            return None, ()
        if context.outermost_call:
            context.calls.append(context.outermost_call)
        result = with_outputs(returned)
        return result, tuple(replace(each, value=with_outputs(each.value)) for each in built.changes())

    try:
        ends = edges.follow(context, run)
    except Obstacle as obstacle:
        context.obstacles.append(obstacle)
        ends = []
    stored_lists.settle_capacities(context)
    if context.is_stale:
        raise Restart
    if context.obstacles or not ends:
        stops = cleanup.reached_stops(context, context.builder.entry)
        unintended = [each for each in stops if not each.is_intended]
        _refuse(context, name, context.obstacles or unintended or stops)

    result, updates = ends[0].value
    function = _finished_function(context, pattern, name, found)
    constants = tuple(each for each in context.outside.constants.values() if each.is_unchanged())
    needs_contiguous = frozenset(context.contiguous_arguments)
    if context.needs_row_major_arguments:
        needs_contiguous |= {each.name for each in pattern.inputs if each.form.rank > 1}
    remarks = _remarks(context, function)
    return Specialized(
        function,
        pattern,
        result,
        updates,
        is_pointwise,
        constants,
        needs_contiguous,
        context.python_may_raise,
        remarks,
    )


def _refuse(context: Driver, name: str, reasons: list[Obstacle]) -> NoReturn:
    explorable = [inner for inner, has_compiled in context.inner_functions.items() if has_compiled]
    raise refusal(name, reasons, explorable) from (reasons[0].__cause__ if reasons else None)


def _follow_arguments(context: Driver, built: Built) -> None:
    """Have the heap follow the copies of the arguments' containers. Any other object must not be changed."""
    for path, holder in built.holders.items():
        for container in (holder, attributes_of(holder)):
            if isinstance(container, list | dict):
                context.heap.add(container, (path, container is holder))
    context.held += [built.function, *built.args, *built.kwargs.values()]
    for each in context.heap.reachable(context.held):
        is_copy = id(each) in context.heap.containers or id(attributes_of(each)) in context.heap.containers
        if not is_copy and not outputs.is_leaf(each) and not isinstance(each, tuple):
            context.outside.add(each)


def _finished_function(context: Driver, pattern: Pattern, name: str, found: outputs.Outputs) -> Function:
    builder = context.builder
    has_output = found.results or context.written_arguments or any(param.made for param in builder.params)
    if not has_output:
        cause = "its result does not depend on any float or array among its arguments, so there is nothing to measure"
        # The paths that do compute something may all have stopped.
        stops = [each for each in context.stops.values() if not each.is_intended]
        _refuse(context, name, stops or [Obstacle(cause, ())])
    builder.ret(*found.results)
    cleanup.replace_stops_by_checks(context)
    builder.params = [
        replace(param, written=True) if param.name in context.written_arguments else param
        for param in builder.params
    ]
    function = passes.tidy(builder.finish(name, [result.type for result in found.results]))
    function = signed_zeros.without_needless_selections(function, context.zero_selections)
    if context.pointwise:
        cleanup.require_pointwise(function, context.pointwise.quantified)
    function = cleanup.finished(function, found.replaced)
    if context.selected:
        # The positions that a mask selects are not read if the mask is used only in assignments.
        function = without_dead_loops(function)
    if sum(1 for _ in function.instructions()) > MAX_INSTRUCTIONS:
        raise refusal(name, [Obstacle(f"it has more than {MAX_INSTRUCTIONS:,} instructions", ())], [])
    if context.has_dropped_zero_parts and cleanup.reads_signs_of_zeros(function):
        context.decisions.keeps_zero_parts = True
        raise Restart
    function = _without_unused_inputs(function, pattern.inputs)
    return replace(function, complex_results=found.complex_results(), true_extents=found.true_extents())


def _without_unused_inputs(function: Function, inputs: tuple[Input, ...]) -> Function:
    """Leave out the parameters of the dispensable inputs that neither the code nor a result's shape needs."""
    shapes = repr([param.made for param in function.params])
    unused: set[str] = set()
    for each in inputs:
        names = {each.name, *each.part_names}
        params = [param for param in function.params if param.name in names]
        is_used = any(function.users[value] for param in params for value in (param.value, *param.shape))
        is_dispensable = each.may_be_fixed or len(inputs) > _MOST_INPUTS_KEPT
        if is_dispensable and not is_used and repr(each.name) not in shapes:
            unused |= names
    return replace(function, params=tuple(param for param in function.params if param.name not in unused))


def _remarks(context: Driver, function: Function) -> tuple[str, ...]:
    """Say which paths could not be compiled, apart from those that raise anyway."""
    checked = {instr.message for instr in function.instructions() if isinstance(instr, Check)}
    remarks = []
    for reason in context.stops.values():
        if reason.cause in checked and not reason.is_intended:
            place = f" at {reason.users_call.location}" if reason.users_call else ""
            remarks.append(f"A path{place} {LEFT_TO_THE_ORIGINAL}, since {reason.cause}.")
    return tuple(dict.fromkeys(remarks))
