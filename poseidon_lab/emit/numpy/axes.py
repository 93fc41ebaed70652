"""Prints a loop as an axis of arrays, with the reductions, scans and searches that it carries."""

import math

from poseidon_lab.emit.infix import Precedence
from poseidon_lab.emit.numpy.arrays import (
    aligned,
    bare,
    call,
    expanded,
    in_depth_order,
    infix,
    joint_axes,
    literal,
    suffixed,
)
from poseidon_lab.emit.numpy.branches import yielded
from poseidon_lab.emit.numpy.code import Axis, Block, Code, Statement
from poseidon_lab.emit.numpy.facts import Facts
from poseidon_lab.emit.numpy.folds import SUM
from poseidon_lab.emit.numpy.loops import range_of
from poseidon_lab.emit.numpy.operations import operation, truth_behind
from poseidon_lab.emit.numpy.planning import Plan, Scan, varying_in
from poseidon_lab.emit.numpy.polynomials import Polynomial
from poseidon_lab.emit.numpy.reductions import along_last, neutral, reduced, running
from poseidon_lab.emit.numpy.searches import Search
from poseidon_lab.emit.numpy.tree import (
    Carried,
    Counter,
    If,
    Loop,
    Node,
    Requirement,
    defined_by,
    defined_in,
    read_in,
    steering,
    walk,
)
from poseidon_lab.emit.numpy.writer import Writer
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Const, Location, Operand, integer


def write_axis_unless_empty(writer: Writer, loop: Loop, counter: Counter, plan: Plan) -> None:
    """Print a loop as an axis. An index that all passes share may be out of bounds if there are no passes."""
    certain = writer.scope.certain or loop.facts
    varying = varying_in(loop)
    requirements = [node for node in walk(loop.body) if isinstance(node, Requirement)]
    if certain.prove(counter.count - 1) or all(varying.intersection(steering(each)) for each in requirements):
        _write_axis(writer, loop, counter, plan)
        return
    block = Block("if", writer.is_negative(-counter.count), [], location=loop.location)
    with writer.into(block.body), writer.within(certain=certain.assuming(counter.count - 1)):
        _write_axis(writer, loop, counter, plan)
    for each in loop.carried:
        start = yielded(writer, each.start, each.value)
        final = writer.operand(each.final)
        variable = writer.variable(final.type, joint_axes([final, start]), each.final)
        writer.assign(variable, expanded(start, variable.axes))
        with writer.into(block.body):
            writer.assign(variable, expanded(final, variable.axes))
        writer.scope.values[each.final] = variable
    writer.statements.append(block)


def _write_axis(writer: Writer, loop: Loop, counter: Counter, plan: Plan) -> None:
    """Print a loop as statements on arrays that have an axis for its passes."""
    scope = writer.scope
    certain = scope.certain or loop.facts
    axis = writer.new_axis(writer.kept(writer.integer(certain.clamped(counter.count))), counter)
    assert counter.index.value
    writer.define(counter.index.value, call("np.arange", range_of(writer, counter), I64, (axis,)))
    starts = {each: yielded(writer, each.start, each.value) for each in loop.carried}
    with writer.within(
        axes=(*scope.axes, axis),
        certain=certain,
        counters=(*scope.counters, counter),
        places=(*scope.places, *_written_at(loop)),
        updates={**scope.updates, **plan.updates},
        scatters=scope.scatters | plan.scatters,
    ):
        done: set[Node] = set(plan.search.nodes if plan.search else ())
        if plan.scans:
            # A scan's loads come before the rest of the body, and so must the tests of their bounds.
            inside = defined_in(loop.body)
            tests = [
                each
                for each in loop.body
                if isinstance(each, Requirement) and inside.isdisjoint(steering(each))
            ]
            writer.write(tests)
            done.update(tests)
        for scan in plan.scans:
            done |= _write_scan(writer, scan, starts[scan.carried], axis, done)
        for each, fold in plan.reductions.items():
            writer.define(each.value, neutral(fold, each.value.type))
        writer.write([node for node in loop.body if node not in done])
    writer.location = loop.location
    for each, fold in plan.reductions.items():
        total = writer.kept(reduced(fold, yielded(writer, each.following, each.value), (axis,)))
        start = starts[each]
        if each.start == fold.neutral_in(each.value.type) and fold.op not in ("greater", "lesser"):
            start = neutral(fold, start.type)
        combined = operation(fold.op, [start, total], total.type)
        writer.scope.values[each.final] = writer.kept(combined, each.final)
    if plan.search:
        _write_search(writer, plan.search, starts, axis, loop.facts)
    for each in plan.overwritten:
        _write_last(writer, each, starts[each], axis, loop)


def _written_at(loop: Loop) -> list[Location]:
    location = loop.location
    return [location] if location and not location.words.isdisjoint(("for", "while")) else []


def _write_scan(writer: Writer, scan: Scan, start: Code, axis: Axis, done: set[Node]) -> set[Node]:
    """Compute a variable's value in all passes. Return the nodes that need not be printed again."""
    carried = scan.carried
    assert carried.following
    nodes = [node for node in scan.nodes if node not in done]
    writer.define(carried.value, neutral(scan.fold, start.type))
    writer.write(nodes)
    hint = f"{writer.values.name_of(carried.value) or 'total'}_so_far"
    terms = writer.operand(carried.following)
    partial = writer.kept(running(scan.fold, start, terms, axis), hint=hint)
    for value, subscript in ((carried.value, ":-1"), (carried.final, "-1")):
        writer.define(value, along_last(partial, subscript))
    if scan.fold is SUM and start.type is I64:
        # Integers may be added in any order, and often only their total is needed.
        total = infix("+", start, reduced(SUM, terms, (axis,)), I64) if carried.start != integer(0) else None
        writer.define(carried.final, total or reduced(SUM, terms, (axis,)))
        if (mask := truth_behind(terms)) and mask.axes == (axis,) and not start.axes:
            writer.tallies[carried.value] = start, mask
    finished: set[Node] = set()
    stale = {carried.value}
    for node in nodes:
        if isinstance(node, If | Loop):
            stale.update(defined_by(node) if not stale.isdisjoint(read_in([node])) else ())
        elif carried.following in defined_by(node):
            writer.define(defined_by(node)[0], along_last(partial, "1:"))
            finished.add(node)
        elif stale.isdisjoint(read_in([node])):
            finished.add(node)
        else:
            stale.update(defined_by(node))
    return finished


def _write_search(
    writer: Writer, search: Search, starts: dict[Carried, Code], axis: Axis, facts: Facts
) -> None:
    """Find the place of the best among the start and the terms, and give each variable its value from there."""
    news = {search.best: search.term, **search.companions}
    terms = {each: writer.operand(new) for each, new in news.items()}
    codes = [*terms.values(), *(starts[each] for each in news)]
    others = tuple(each for each in joint_axes(codes) if each is not axis)

    def entrants(each: Carried) -> Code:
        args = [bare(aligned(starts[each], others)), expanded(terms[each], (*others, axis))]
        return writer.kept(call("_after", args, each.value.type, (*others, axis)))

    ranked = entrants(search.best)
    if not search.takes_nan:
        worst = literal(Const(-math.inf if search.kind == "max" else math.inf, ranked.type))
        ranked = call("_without_nan", [ranked, bare(worst)], ranked.type, ranked.axes)
    place = writer.as_atom(suffixed(ranked, f".arg{search.kind}({'axis=-1' if others else ''})", I64, others))
    winner = writer.integer(place)
    for each, new in news.items():
        if (position := _position_at(writer, each, new, place, axis, facts)) is not None:
            writer.define(each.final, writer.integer(position))
        elif others:
            form = "np.take_along_axis({0}, {1}[..., None], -1)[..., 0]"
            args = (entrants(each), winner)
            writer.define(each.final, Code(form, args, each.value.type, others, needs=(0, Precedence.ATOM)))
        else:
            writer.define(each.final, suffixed(entrants(each), "[{1}]", each.value.type, (), args=[winner]))


def _position_at(
    writer: Writer, carried: Carried, new: Operand, place: Polynomial, axis: Axis, facts: Facts
) -> Polynomial | None:
    """Return an integer of a search in terms of the winner's place, if it is just that place on another scale."""
    counter = axis.counter
    if carried.value.type is not I64 or carried.start is None or counter is None:
        return None
    linear = writer.integers.of(new, facts).linear_in(counter.index)
    if linear is None or any(axis in writer.integer(part).axes for part in linear):
        return None
    slope, rest = linear
    before_first = rest + slope * (counter.first - counter.step)
    if before_first != writer.integers.of(carried.start, facts):
        return None
    return before_first + slope * counter.step * place


def _write_last(writer: Writer, carried: Carried, start: Code, axis: Axis, loop: Loop) -> None:
    """Give a variable its value from the last pass, or leave it its start if there is none."""
    assert axis.counter
    values = yielded(writer, carried.following, carried.value)
    others = tuple(each for each in values.axes if each is not axis)
    last = along_last(expanded(values, (*others, axis)), "-1") if axis in values.axes else values
    if (writer.scope.certain or loop.facts).prove(axis.counter.count - 1):
        writer.define(carried.final, last)
        return
    variable = writer.variable(last.type, in_depth_order([*others, *start.axes]), carried.final)
    writer.assign(variable, expanded(start, variable.axes))
    body: list[Statement] = []
    with writer.into(body):
        writer.assign(variable, expanded(last, variable.axes))
    writer.statements.append(Block("if", writer.is_negative(-axis.counter.count), body))
    writer.scope.values[carried.final] = variable
