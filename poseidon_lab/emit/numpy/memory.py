"""Prints what has to do with memory or may fail: allocations, loads, stores and requirements."""

import re
from collections.abc import Sequence
from dataclasses import replace

from poseidon_lab.emit.numpy.arrays import aligned, bare, call, expanded, infix, numpy_type, tuple_of
from poseidon_lab.emit.numpy.code import RAISE, ZEROS, Block, Code, Effect, Global, Literal, Write
from poseidon_lab.emit.numpy.facts import Facts
from poseidon_lab.emit.numpy.folds import Fold
from poseidon_lab.emit.numpy.operations import cast, negation, operation, selection, truth_behind
from poseidon_lab.emit.numpy.places import Places
from poseidon_lab.emit.numpy.polynomials import Polynomial
from poseidon_lab.emit.numpy.reductions import neutral, reduced
from poseidon_lab.emit.numpy.spelling import EXCEPTIONS
from poseidon_lab.emit.numpy.tree import Access, Requirement
from poseidon_lab.emit.numpy.writer import Storage, Writer, any_of
from poseidon_lab.ir.types import BOOL, Type
from poseidon_lab.ir.values import Value

# A front end words the message in this way if the user's own code raises an exception.
_RAISED = re.compile(r"the function raises (?P<kind>\w+)(?:: (?P<message>.*))?", re.DOTALL)


def allocate(writer: Writer, array: Value, type_: Type, shape: Sequence[Polynomial], facts: Facts) -> None:
    """Make an array of zeros, with a copy for each pass of the loops that have become axes."""
    scope = writer.scope
    facts = scope.certain or facts
    if any(writer.varying(extent) for extent in shape):
        # Each point gets room for the longest.
        lengths = writer.integer(shape[0]) if len(shape) == 1 else None
        assert lengths, "An array whose length varies has one axis."
        shape = [writer.as_atom(call("np.max", [lengths], keywords="initial=0"))]
    extents = [facts.clamped(extent) for extent in [*(counter.count for counter in scope.counters), *shape]]
    zeros = call("np.zeros", [tuple_of([writer.integer(extent) for extent in extents])], type_)
    if type_ is not Type.F64:
        zeros = call("np.zeros", zeros.args, type_, keywords=numpy_type(type_))
    variable = writer.variable(type_, (), array)
    writer.assign(variable, replace(zeros, op=ZEROS))
    writer.arrays[array] = Storage(variable, shape, scope.counters)


def load(writer: Writer, access: Access) -> None:
    value = access.instr.value
    if fold := writer.scope.updates.get(access):
        writer.define(value, neutral(fold, value.type))
        return
    code = Places(writer, access).best().code
    if code.type is not value.type:
        code = cast(writer.kept(code), value.type)
    writer.define(value, code)


def store(writer: Writer, access: Access) -> None:
    scope = writer.scope
    assert access.stored
    places = Places(writer, access)
    array = places.array
    value = writer.operand(access.stored)
    if array.type is BOOL:
        value = truth_behind(value) or cast(value, BOOL)
    if fold := scope.updates.get(access):
        _update(writer, places, fold, value)
        return
    counter = access.index.as_atom
    tally = writer.tallies.get(counter.value) if counter and counter.value else None
    if tally and tally[1].axes == scope.axes and not scope.mask and not writer.arrays[access.array].counters:
        args = [places.flat_array(), *tally, expanded(value, scope.axes)]
        writer.statements.append(Effect(call("_compress", args), array, writer.location))
        return
    place = places.best()
    target = place.code
    has_all_axes = len(target.axes) == len(scope.axes)
    if not has_all_axes or (access in scope.scatters and not place.is_slice):
        # Unlike an assignment, np.put is sure to store in order.
        args = [array, expanded(places.flat_index(), scope.axes), expanded(value, scope.axes)]
        writer.statements.append(Effect(call("np.put", args), array, writer.location))
    elif scope.mask:
        args = [target, bare(aligned(value, target.axes)), aligned(scope.mask, target.axes)]
        copy = Code("np.copyto({0}, {1}, where={2})", tuple(args))
        writer.statements.append(Effect(copy, array, writer.location))
    else:
        value = bare(aligned(value, target.axes))
        writer.statements.append(Write(array, target, value, writer.location, is_whole=place.is_whole))


def _update(writer: Writer, places: Places, fold: Fold, terms: Code) -> None:
    """Fold terms into elements, several of which may meet in one."""
    scope = writer.scope
    array = places.array
    if scope.mask:
        terms = selection(scope.mask, terms, neutral(fold, terms.type))
    place = places.sliced()
    index = None if place else places.flat_index()
    axes = place.code.axes if place else index.axes if index else ()
    if others := tuple(axis for axis in scope.axes if axis not in axes):
        terms = reduced(fold, terms, others)
    if place is None:
        assert index
        args = [places.flat_array(), index, aligned(terms, axes)]
        writer.statements.append(Effect(call(f"np.{fold.ufunc}.at", args), array, writer.location))
    elif fold.op in ("add", "mul"):
        symbol = "+" if fold.op == "add" else "*"
        terms = bare(aligned(terms, axes))
        writer.statements.append(Write(array, place.code, terms, writer.location, symbol, place.is_whole))
    else:
        value = aligned(operation(fold.op, [place.code, terms], terms.type), axes)
        writer.statements.append(Write(array, place.code, value, writer.location))


def require(writer: Writer, requirement: Requirement) -> None:
    """Raise an error in the printed code where the kernel would stop."""
    scope = writer.scope
    condition = requirement.condition
    if isinstance(condition, Polynomial):
        if not scope.mask:
            condition = _at_worst(writer, condition, requirement.facts)
        fails = writer.is_negative(condition)
    else:
        fails = negation(writer.operand(condition))
    if scope.mask:
        fails = operation("and", [scope.mask, fails], BOOL)
    test = any_of(fails)
    for axis in scope.axes:
        if axis.counter and axis not in fails.axes and scope.certain:
            if_empty = scope.certain.assuming(-axis.counter.count)
            is_harmless = isinstance(condition, Polynomial) and if_empty.prove(condition)
            if not is_harmless and not scope.certain.prove(axis.counter.count - 1):
                test = infix("and", writer.is_negative(-axis.counter.count), test, BOOL)
    failure = Effect(_raising(requirement.message))
    is_certain = isinstance(test, Literal)
    writer.statements.append(
        failure if is_certain else Block("if", test, [failure], location=writer.location)
    )


def _raising(message: str) -> Code:
    """Return the statement that raises the user's own kind of exception, if that is one of Python's."""
    kind = "IndexError" if "index" in message.lower() else "ValueError"
    if (raised := _RAISED.fullmatch(message)) and raised["kind"] in EXCEPTIONS:
        kind = raised["kind"]
        message = raised["message"] or ""
    text = repr(message)
    if '"' not in text:
        text = f'"{text[1:-1]}"'
    quoted = Code(text.replace("{", "{{").replace("}", "}}"))
    return Code("raise {0}({1})", (Global(kind), quoted), op=RAISE)


def _at_worst(writer: Writer, margin: Polynomial, facts: Facts) -> Polynomial:
    """Return the margin in the first or the last pass of each axis along which it only grows or only falls."""
    for leaf in reversed(writer.varying(margin)):
        axis = writer.axis_of(leaf)
        linear = margin.linear_in(leaf)
        if not axis or not axis.counter or not linear:
            continue
        slope, rest = linear
        depends_on_it = any(
            axis in writer.integer(Polynomial.of(each)).axes for each in (slope + rest).leaves
        )
        if depends_on_it or writer.varying(slope):
            continue
        if facts.prove(slope * axis.counter.step):
            margin = rest + slope * axis.counter.first
        elif facts.prove(-slope * axis.counter.step):
            margin = rest + slope * axis.counter.last
    return facts.normal(margin)
