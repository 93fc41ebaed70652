"""Makes a kernel's decisions read the values that the kernel as written would give them.

A decision is an instruction whose result can jump when a floating-point operand changes in its last bit: a
comparison, a conversion to an integer, or a rounding such as `floor`. A changed value that reaches a decision is
computed a second time, as written, and the decision reads that copy. The copy is called the value's shadow.

The shadows needed are the forward slice of the changed values, intersected with the backward slice of the
decisions (Weiser, "Program Slicing", 1981). An array counts as one value.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from poseidon_lab.candidates.guards.radii import without_roots
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    Alloca,
    Call,
    Cast,
    Comparison,
    Instr,
    Load,
    Logic,
    Return,
    Select,
    Store,
)
from poseidon_lab.ir.operators import ROUNDINGS
from poseidon_lab.ir.types import BOOL, I64
from poseidon_lab.ir.values import FALSE, Const, Operand, Value


def roundings_of(function: Function) -> frozenset[Value]:
    """Return the results of those decisions that give a float, such as `floor` and `fmod`."""
    return frozenset(instr.value for instr in function.instructions() if _is_rounding(instr, function))


def is_decision(instr: Instr, function: Function) -> bool:
    """Whether the instruction's result can jump when a floating-point operand changes in its last bit."""
    match instr:
        case Comparison():
            return instr.left.type.is_float and not _only_selects_an_extreme(instr, instr.value, function)
        case Cast():
            return instr.operand.type.is_float and instr.value.type is I64
        case _:
            return _is_rounding(instr, function)


def _is_rounding(instr: Instr, function: Function) -> bool:
    """Whether the instruction is a decision with a floating-point result, such as `floor`.

    A `copysign` counts as one if the sign comes from a computed value.
    """
    if instr.op == "copysign":
        _, sign = instr.args
        return _has_computed_sign(sign, function)
    return instr.op in ROUNDINGS


def _has_computed_sign(operand: Operand, function: Function) -> bool:
    """Whether a change could flip the operand's sign.

    No change can flip the sign of a constant, an argument, or an element of an array that is never written.
    """
    source = function.definition_of(operand)
    while source and source.op in ("neg", "cast"):
        source = function.definition_of(source.args[0])
    if isinstance(source, Load) and isinstance(source.pointer, Value):
        return bool(stores_into(source.pointer, function))
    return source is not None


def _only_selects_an_extreme(comparison: Comparison, condition: Value, function: Function) -> bool:
    """Whether `condition`, which stems from the comparison, is only used to select a minimum or a maximum.

    The minimum or maximum of two values hardly moves if their comparison goes the other way, so such a
    comparison is no decision.
    """
    for user in function.users[condition]:
        match user:
            case Logic():
                is_harmless = _only_selects_an_extreme(comparison, user.value, function)
            case Select() if comparison.op == "ne" and comparison.left == comparison.right:
                # NumPy's maximum tests for NaN in order to pass it on.
                is_harmless = user.if_true == comparison.left
            case Select():
                is_harmless = {user.if_true, user.if_false} == {comparison.left, comparison.right}
            case _:
                is_harmless = False
        if not is_harmless:
            return False
    return True


def stores_into(array: Value, function: Function) -> list[Store]:
    """Return the instructions that write to the array. There are none if the value is no array."""
    return [user for user in function.users[array] if isinstance(user, Store) and user.pointer == array]


def affected(function: Function, changed: Iterable[Value]) -> set[Value]:
    """Return the changed values, and all values and arrays that they flow into without passing a decision."""
    reached = set(changed)
    pending = list(reached)
    while pending:
        for user in function.users[pending.pop()]:
            written = user.pointer if isinstance(user, Store) else user.result
            if isinstance(written, Value) and written not in reached and not is_decision(user, function):
                reached.add(written)
                pending.append(written)
    return reached


def decisions_on(function: Function, values: set[Value]) -> list[Instr]:
    """Return the decisions that have one of the values as an operand, in program order."""
    readers = (instr for instr in function.instructions() if not values.isdisjoint(instr.args))
    return [instr for instr in readers if is_decision(instr, function)]


def feeding_results(function: Function) -> set[Value]:
    """Return the computed values that reach a result or an array without passing a decision."""
    outputs = [instr for instr in function.instructions() if isinstance(instr, Return | Store)]
    pending = [arg for instr in outputs for arg in instr.args]
    feeding: set[Value] = set()
    while pending:
        value = pending.pop()
        if isinstance(value, Const) or value in feeding:
            continue
        source = function.definition.get(value)
        if source and not is_decision(source, function):
            feeding.add(value)
            pending += source.args
    return feeding


def with_shadows(function: Function, changed: Iterable[Value], following: Container[Value] = ()) -> Function:
    """Return an equivalent function in which no decision depends on the `changed` values.

    The shadows have new ids, so changes that are applied afterwards do not reach them. A comparison among the
    `following` is made on the changed values too, and becomes a select of which `following.with_filters` says more.
    """
    differing = affected(function, changed)
    decisions = decisions_on(function, differing)
    if not decisions:
        return function
    needed = _backward_slice(decisions, differing, function)
    builder = Builder.extending(function)
    shadows = _new_shadows(builder, needed, function)
    decided = {instr.value for instr in decisions}

    def reading_shadows(instr: Instr) -> Instr:
        return instr.with_args(shadows.get(arg, arg) for arg in instr.args)

    def shadowed(instr: Instr) -> Iterator[Instr]:
        """Yield what replaces the instruction: itself, a version that reads shadows, or both."""
        if instr.result in following:
            on_changed = replace(instr, result=builder.value(BOOL))
            on_shadows = replace(reading_shadows(instr), result=builder.value(BOOL))
            yield on_changed
            yield on_shadows
            yield Select((FALSE, on_changed.value, on_shadows.value), instr.result, location=instr.location)
        elif instr.result in decided:
            yield reading_shadows(instr)
        elif isinstance(instr, Store) and instr.pointer in needed:
            # If the array has a shadow, the changed value goes into the array and the value as written into
            # the shadow. An array that cannot have a shadow must itself hold the values as written.
            if instr.pointer in shadows:
                yield instr
            yield reading_shadows(instr)
        else:
            yield instr
            if instr.result in shadows:
                yield replace(reading_shadows(instr), result=shadows[instr.value])

    function = replace(function.map_instructions(shadowed), names=builder.names)
    return without_roots(function, decided)


def deciding_values(function: Function) -> set[Value]:
    """Return the values and arrays on which any decision depends."""
    decisions = [instr for instr in function.instructions() if is_decision(instr, function)]
    return _backward_slice(decisions, set(function.home), function)


def _backward_slice(decisions: Iterable[Instr], differing: set[Value], function: Function) -> set[Value]:
    """Return those of the `differing` values and arrays that the decisions depend on."""
    needed: set[Value] = set()
    pending = [arg for instr in decisions for arg in instr.args]
    while pending:
        value = pending.pop()
        if isinstance(value, Const) or value not in differing or value in needed:
            continue
        needed.add(value)
        if value in function.definition:
            pending += function.definition[value].args
        pending += [store.stored for store in stores_into(value, function)]
    return needed


def _new_shadows(builder: Builder, values: set[Value], function: Function) -> dict[Operand, Value]:
    """Return a new value of the builder for each of the `values` that can be copied, named after that value."""
    shadows: dict[Operand, Value] = {}
    for value in sorted(values, key=lambda value: value.id):
        if not _can_be_copied(value, function):
            continue
        shadows[value] = builder.value(value.type)
        if value.id in function.names:
            builder.name(shadows[value], f"{function.names[value.id]}_as_written")
    return shadows


def _can_be_copied(value: Value, function: Function) -> bool:
    """Whether the value can have a shadow.

    An argument cannot, since there is no room for a copy of its array. A `Call` is made only once, so neither its
    result nor a local array that is passed to it can have one.
    """
    match function.definition.get(value):
        case None | Call():
            return False
        case Alloca():
            return not any(isinstance(user, Call) for user in function.users[value])
        case _:
            return True
