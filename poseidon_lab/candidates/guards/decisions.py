"""Comparisons, indices and roundings read the values that the kernel as written would give them.

A changed value that reaches a decision is computed a second time, as written. That copy is its shadow.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from poseidon_lab.candidates.guards.radii import without_roots
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value
from poseidon_lab.ir.operators import COMPARISONS, ROUNDINGS
from poseidon_lab.ir.types import I64

_LOGIC = ("and", "or", "not")


def roundings_of(function: Function) -> frozenset[Value]:
    return frozenset(instr.value for instr in function.instructions() if _is_rounding(instr, function))


def _is_rounding(instr: Instr, function: Function) -> bool:
    """Whether it is a floating-point operation that decides. Taking a computed value's sign counts as one."""
    if instr.op != "copysign":
        return instr.op in ROUNDINGS
    source = _definition(instr.args[1], function)
    while source and source.op in ("neg", "cast"):
        source = _definition(source.args[0], function)
    if source and source.op == "load" and isinstance(array := source.args[0], Value):
        return any(_stores_into(user, array) for user in function.users[array])
    return source is not None


def _definition(operand: Operand, function: Function) -> Instr | None:
    return function.definition.get(operand) if isinstance(operand, Value) else None


def is_decision(instr: Instr, function: Function) -> bool:
    if not instr.args or not instr.args[0].type.is_float:
        return False
    if instr.op in COMPARISONS:
        return not _picks_an_extreme(instr, instr.value, function)
    if instr.op == "cast":
        return instr.value.type is I64
    return _is_rounding(instr, function)


def _picks_an_extreme(comparison: Instr, condition: Value, function: Function) -> bool:
    """Whether it only serves a minimum or a maximum, whose result hardly moves if it goes the other way."""
    for user in function.users[condition]:
        if user.op in _LOGIC:
            harmless = _picks_an_extreme(comparison, user.value, function)
        elif user.op != "select":
            harmless = False
        elif comparison.op == "ne" and comparison.args[0] == comparison.args[1]:
            # NumPy's maximum tests for NaN in order to pass it on.
            harmless = user.args[1] == comparison.args[0]
        else:
            harmless = set(user.args[1:]) == set(comparison.args)
        if not harmless:
            return False
    return True


def affected(function: Function, changed: Iterable[Value]) -> set[Value]:
    """The values and arrays that the changed values flow into, up to but without the decisions."""
    found = set(changed)
    pending = list(found)
    while pending:
        for user in function.users[pending.pop()]:
            reached = user.args[0] if user.op == "store" else user.result
            if isinstance(reached, Value) and reached not in found and not is_decision(user, function):
                found.add(reached)
                pending.append(reached)
    return found


def decisions_on(function: Function, values: set[Value]) -> list[Instr]:
    readers = (instr for instr in function.instructions() if not values.isdisjoint(instr.args))
    return [instr for instr in readers if is_decision(instr, function)]


def feeding_results(function: Function) -> set[Value]:
    """The values that reach a result or an array otherwise than through a decision."""
    found: set[Value] = set()
    pending = [arg for instr in function.instructions() if instr.op in ("ret", "store") for arg in instr.args]
    while pending:
        value = pending.pop()
        if isinstance(value, Const) or value in found:
            continue
        source = function.definition.get(value)
        if source and not is_decision(source, function):
            found.add(value)
            pending += source.args
    return found


def with_shadows(function: Function, changed: Iterable[Value]) -> Function:
    """The same function, in which no decision depends on the `changed` values any more."""
    differing = affected(function, changed)
    decisions = decisions_on(function, differing)
    if not decisions:
        return function
    needed = _read_by(decisions, differing, function)
    builder = Builder.extending(function)
    shadows: dict[Operand, Value] = {}
    for value in sorted(needed, key=lambda value: value.id):
        if _can_be_copied(value, function):
            shadows[value] = builder.value(value.type)
            if value.id in function.names:
                builder.name(shadows[value], f"{function.names[value.id]}_as_written")
    deciding = {instr.value for instr in decisions}

    def on_shadows(instr: Instr) -> Instr:
        return instr.with_args(shadows.get(arg, arg) for arg in instr.args)

    def change(instr: Instr) -> Iterator[Instr]:
        if instr.result in deciding:
            yield on_shadows(instr)
        elif instr.op == "store" and instr.args[0] in needed:
            # An array that has no shadow must itself hold the values as written.
            if instr.args[0] in shadows:
                yield instr
            yield on_shadows(instr)
        else:
            yield instr
            if instr.result in shadows:
                yield replace(on_shadows(instr), result=shadows[instr.value])

    return without_roots(replace(function.map_instructions(change), names=builder.names), deciding)


def _read_by(decisions: Iterable[Instr], differing: set[Value], function: Function) -> set[Value]:
    """Those of the `differing` values and arrays that the decisions depend on."""
    found: set[Value] = set()
    pending = [arg for instr in decisions for arg in instr.args]
    while pending:
        value = pending.pop()
        if isinstance(value, Const) or value not in differing or value in found:
            continue
        found.add(value)
        if value in function.definition:
            pending += function.definition[value].args
        pending += [user.args[2] for user in function.users[value] if _stores_into(user, value)]
    return found


def _stores_into(instr: Instr, array: Value) -> bool:
    return instr.op == "store" and instr.args[0] == array


def _can_be_copied(value: Value, function: Function) -> bool:
    """There is no room for a copy of an argument's array, and a matrix product would not fill a copy."""
    if value not in function.definition or function.definition[value].op == "product":
        return False
    is_array = function.definition[value].op == "alloca"
    return not (is_array and any(user.op == "product" for user in function.users[value]))
