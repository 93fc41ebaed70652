"""Lowering a whole function, in as many passes as its types take to settle."""

import numbers
from dataclasses import replace
from typing import Any

from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.frontends.python import columns, lists, signed_zeros
from poseidon_lab.frontends.python.capture import Captured
from poseidon_lab.frontends.python.context import Context, Learned, ListsChanged, Restart
from poseidon_lab.frontends.python.interpreter import interpret
from poseidon_lab.frontends.python.results import kernel_results
from poseidon_lab.frontends.python.syntax import signature_of
from poseidon_lab.frontends.python.values import KIND_OF_ARGUMENT, ArrayRef, Scalar, Variables
from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.kernel import ArgumentType, Signature
from poseidon_lab.ir.types import Type


def lower_function(
    source: Captured, signature: Signature, precision: Type, whole_arrays: frozenset[str]
) -> Function:
    """Return the function's IR. The scalar arguments in `whole_arrays` are read as arrays (see `columns`).

    An argument's type comes from its annotation, or else from `signature`, or else it is `precision`. Use then
    refines it: what is indexed is an array, and what indexes is an integer. Passes are repeated until one
    learns nothing that it needed earlier.
    """
    learned = Learned(_initial_argument_types(source, signature, precision))
    with deep_recursion(source.name):
        while True:
            assumed_arguments = dict(learned.arguments)
            context = Context(Builder(), learned)
            try:
                function = _lower_once(context, source, whole_arrays)
            except Restart as restart:
                _forget_stale_facts(
                    learned, restart, arguments_changed=learned.arguments != assumed_arguments
                )
                continue
            may_have_missed_an_update = context.columns.has_missed_aliases and context.columns.has_updates
            # If so, the next pass knows the aliases that this one found too late.
            if not may_have_missed_an_update:
                columns.refuse_unknown_elements(function)
                return function


def _initial_argument_types(
    source: Captured, signature: Signature, precision: Type
) -> dict[str, ArgumentType]:
    arguments = {}
    for name in signature_of(source.tree).parameters:
        given = signature.get(name, ArgumentType())
        arguments[name] = replace(given, type=source.annotations.get(name) or given.type or precision)
    return arguments


def _forget_stale_facts(learned: Learned, restart: Restart, *, arguments_changed: bool) -> None:
    """Drop what was learned under an assumption that the restart has overturned."""
    # Columns are known by their numbers, which any change may shift.
    learned.column_roots.clear()
    if arguments_changed:
        learned.list_types.clear()
    if arguments_changed or isinstance(restart, ListsChanged):
        learned.loop_layouts.clear()


def _lower_once(context: Context, source: Captured, whole_arrays: frozenset[str]) -> Function:
    """Make one pass over the function and return its IR, or raise `Restart` if an assumed type turns out wrong."""
    builder = context.builder
    heading = source.location(source.tree)
    builder.location = heading
    if source.tree.args.vararg or source.tree.args.kwarg:
        context.fail("a kernel cannot take *args or **kwargs; name each argument")
    returned = interpret(context, source, _declare_arguments(context, whole_arrays))
    results = kernel_results(context, returned)
    lists.restart_if_stale(context)
    if not results and not context.written_arguments and not context.made_arrays:
        context.fail(
            f"{source.name} returns nothing and writes no array, so there is nothing to measure", heading
        )
    builder.ret(*results)
    builder.params = [_finished_param(context, source, param) for param in builder.params]
    function = passes.tidy(builder.finish(source.name, [result.type for result in results]))
    return signed_zeros.without_needless_selections(function, context.zero_selections)


def _declare_arguments(context: Context, whole_arrays: frozenset[str]) -> Variables:
    """Add a parameter to the IR for each argument, and return the variables that the function starts with."""
    variables: Variables = {}
    for name, argument in context.learned.arguments.items():
        assert argument.type is not None
        param = context.builder.param(name, argument.type, argument.rank)
        kind = KIND_OF_ARGUMENT[argument.type]
        if param.rank:
            context.nonnegative.update(param.shape)
            variables[name] = ArrayRef(param.value, kind, param.shape, argument=name)
            continue
        number = Scalar(param.value, kind, origins=frozenset([name]), argument=name)
        variables[name] = number
        if name in whole_arrays:
            variables[name] = columns.new_column(context, variables, number, is_always_array=True)
    return variables


def _finished_param(context: Context, source: Captured, param: Param) -> Param:
    """Return the parameter with its default, if that is a number, and with whether the kernel writes it."""
    default: Any = source.defaults.get(param.name)
    if not isinstance(default, numbers.Real):
        default = None
    return replace(param, written=param.written or param.name in context.written_arguments, default=default)
