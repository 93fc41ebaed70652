"""Streams: the data that a term's sums run over, such as x[i] or log(y[i]), which can be shifted or scaled.

Arithmetic is looked into. What lies below it is an atom, and an atom with the sums round it is a stream. An atom that
no sum runs over, such as the x[3] in x[3] - mean(x), is a stream without ranges.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

from poseidon_lab.candidates.reductions import terms
from poseidon_lab.candidates.reductions.terms import ONE, ZERO
from poseidon_lab.ir.expr import Expr, call, flatten, transform

_ARITHMETIC = ("neg", "add", "sub", "mul", "div", "sqrt", "cbrt", "fabs", "hypot", "fmax", "fmin")


@dataclass(frozen=True)
class Range:
    index: Expr
    count: Expr
    # Only the elements that meet this condition count.
    mask: Expr | None

    def reduced(self, op: str, body: Expr) -> Expr:
        masked = call("if", self.mask, body, ZERO) if self.mask else body
        return terms.reduction(op, self.index, self.count, masked)


@dataclass(frozen=True)
class Stream:
    # The outermost comes first.
    ranges: tuple[Range, ...]
    atom: Expr
    # These are all the sums round the atom, including the outer ones that it does not depend on.
    enclosing: tuple[Range, ...] = ()

    def reduced(self, op: str, body: Expr) -> Expr:
        """Return the reduction of the body over the ranges, in which an element that is masked counts as 0."""
        for each in reversed(self.ranges):
            body = each.reduced(op, body)
        return body

    @cached_property
    def key(self) -> Expr:
        """This tells one stream from another, however their indices are spelled."""
        return transform(self.reduced("sum", self.atom), _with_sorted_operands)

    @cached_property
    def source(self) -> Expr:
        """The atom without its indices. Streams with one source read the same arrays in the same way."""
        return transform(self.atom, lambda node: node.args[0] if node.op == "load" else node)

    def mean(self) -> Expr:
        """Return the mean of the elements, or 0 if there are none."""
        is_plain = len(self.ranges) == 1 and self.ranges[0].mask is None
        count = self.ranges[0].count if is_plain else self.reduced("sum", ONE)
        return self.reduced("sum", self.atom) / call("fmax", count, ONE)

    def largest(self) -> Expr:
        """Return the largest magnitude. An atom without ranges is read only if the sums round it would read it."""
        stream = self if self.ranges else Stream(self.enclosing, self.atom)
        return stream.reduced("maximum", call("fabs", self.atom))

    def first(self) -> Expr | None:
        """Return the first element, or 0 if there is none. Return None if a mask hides which that is."""
        if any(each.mask for each in self.ranges):
            return None
        return self.reduced("first", self.atom)


def _with_sorted_operands(node: Expr) -> Expr:
    """Return a chain of additions, or one of multiplications, with its operands in a fixed order."""
    if node.op not in ("add", "mul"):
        return node
    operands = []
    pending = list(node.args)
    while pending:
        operand = pending.pop()
        if operand.op == node.op:
            pending += operand.args
        else:
            operands.append(operand)
    return reduce(lambda a, b: call(node.op, a, b), sorted(operands, key=lambda each: str(flatten(each))))


@dataclass(frozen=True)
class Family:
    """Streams that are shifted or scaled together. The `leaders` are those that the pivot is taken from."""

    # These are all the streams, by their keys.
    members: Mapping[Expr, Stream]
    leaders: tuple[Stream, ...]

    def __contains__(self, stream: Stream) -> bool:
        return stream.key in self.members


def with_streams(term: Expr, change: Callable[[Stream], Expr]) -> Expr:
    """Return the term with each stream's atom replaced. What `change` adds may use the term's free variables."""
    done: dict[tuple[Expr, tuple[Range, ...]], Expr] = {}

    def visit(node: Expr, ranges: tuple[Range, ...]) -> Expr:
        if (node, ranges) not in done:
            done[node, ranges] = rebuilt(node, ranges)
        return done[node, ranges]

    def rebuilt(node: Expr, ranges: tuple[Range, ...]) -> Expr:
        if node.op in _ARITHMETIC:
            return node.with_args(visit(arg, ranges) for arg in node.args)
        if node.op == "pow":
            base, exponent = node.args
            return call("pow", visit(base, ranges), exponent)
        if node.op == "sum":
            count = node.args[0]
            index = terms.fresh_index(term, *(outer.index for outer in ranges))
            mask, body = terms.without_mask(terms.body_at(node, index))
            inner = Range(index, count, mask)
            return inner.reduced("sum", visit(body, (*ranges, inner)))
        if not terms.free_variables(node):
            return node
        return change(Stream(_needed(ranges, node), node, enclosing=ranges))

    return visit(term, ())


def _needed(ranges: tuple[Range, ...], atom: Expr) -> tuple[Range, ...]:
    """Return the ranges from the first whose index the atom, or a range inside it, depends on."""
    parts = [atom]
    first = len(ranges)
    for position in reversed(range(len(ranges))):
        each = ranges[position]
        if any(terms.depends_on(part, each.index) for part in parts):
            first = position
        if first < len(ranges):
            parts += [each.count, each.mask or ZERO]
    return ranges[first:]


def families(term: Expr) -> Iterator[Family]:
    """Yield each summed stream alone, then with the others of its source, and last all sources together."""
    found: dict[Expr, Stream] = {}

    def note(stream: Stream) -> Expr:
        found.setdefault(stream.key, stream)
        return stream.atom

    with_streams(term, note)
    summed = [stream for stream in found.values() if stream.ranges]
    leaders: dict[Expr, Stream] = {}
    for stream in summed:
        leaders.setdefault(stream.source, stream)
        yield Family({stream.key: stream}, (stream,))

    def of_sources(*sources: Expr) -> dict[Expr, Stream]:
        return {key: stream for key, stream in found.items() if stream.source in sources}

    for source, leader in leaders.items():
        if len(of_sources(source)) > 1:
            yield Family(of_sources(source), (leader,))
    if len(leaders) > 1:
        yield Family(of_sources(*leaders), tuple(leaders.values()))


def with_family(term: Expr, family: Family, change: Callable[[Expr], Expr]) -> Expr:
    """Return the term with `change` applied to the atoms of the family."""
    return with_streams(term, lambda stream: change(stream.atom) if stream in family else stream.atom)
