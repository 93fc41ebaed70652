"""Runs a nest of loops for given integers, a whole range of passes at a time.

A pass is run once with a counter in place of its number, and then stands for as many passes as take the
same path. So the work depends on the code and not on the sizes, and an unrolled loop, its remainder and an
edge tile are just further ranges.
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import STRICT, Const, Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Branch, Check, Jump
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.operators import COMPARISONS, INTEGER_OPS, OPERATORS
from poseidon_lab.ir.types import I64, PTR
from poseidon_lab.products.recognition import sums
from poseidon_lab.products.recognition.affine import Affine, Assumptions, Miss
from poseidon_lab.products.recognition.sums import Element, Scale, Store, Sum, Term

_MAX_INSTRUCTIONS = 100_000
_MINUS = Scale(negative=True)
# The block that is left, and the one that is entered: None after a `ret`.
Edge = tuple[int, int | None]


class _Regroup(Exception):
    """A loop's passes turned out to come in groups, as threads do in blocks."""


class Walk:
    """`stores` is what the blocks write, `visits` how often each runs, and `loop_of` each counter's loop."""

    def __init__(self, function: Function, blocks: frozenset[int], integers: Mapping[Value, int]) -> None:
        self._function, self._blocks, self._integers = function, blocks, integers
        self._loops = cfg.loops(function)
        self._groups: dict[int, list[int]] = {header: [] for header in self._loops}
        self._steps = {
            phi.value: _likely_step(function, phi) for h in self._loops for phi in function.block[h].phis
        }
        self._spent, self._counters = 0, itertools.count()
        self.loop_of: dict[int, int] = {}

    def run(self, edge: Edge) -> None:
        """From the edge into the blocks until they are left."""
        while True:
            self.stores: list[Store] = []
            self.visits = Counter[int]()
            self._values: dict[Value, Any] = {v: Affine(n) for v, n in self._integers.items()}
            self._assumed, self._clock = Assumptions(self._divided), 0
            self._outermost: set[int] = set()
            self._output: Value | None = None
            try:
                self._follow(edge, None)
            except _Regroup:
                continue
            return

    def _divided(self, counter: int, step: int, divisor: int) -> None:
        if counter in self._outermost:
            self._groups[self.loop_of[counter]].append(divisor // math.gcd(step, divisor))
            raise _Regroup

    def _get(self, operand: Operand) -> Any:
        if isinstance(operand, Value) and operand in self._values:
            return self._values[operand]
        if operand.type.is_float:
            return sums.scalar(operand)
        return Affine(int(operand.value)) if isinstance(operand, Const) else operand

    def _follow(self, edge: Edge, loop: int | None) -> Edge:
        """Up to an edge that leaves the blocks or the loop, or that ends the loop's pass."""
        while (label := edge[1]) is not None and label in (
            self._blocks if loop is None else self._loops[loop]
        ):
            copies = self._function.block[label].edge_copies(edge[0])
            self._values |= {phi: self._get(source) for phi, source in copies}
            if label == loop:
                break
            if label in self._loops:
                while (edge := self._passes(label, len(self._groups[label]), None)[0])[1] == label:
                    pass
            else:
                edge = self._block(label)
        return edge

    def _passes(self, header: int, level: int, limit: int | None) -> tuple[Edge, int]:
        """One range of passes, or at a higher `level`, of groups of them. Returns its last edge and length."""
        values, groups, counter = self._values, self._groups[header][:level], next(self._counters)
        self.loop_of[counter] = header
        self._outermost |= {counter} if limit is None else set()
        phis = [phi.value for phi in self._function.block[header].phis]
        before = {phi: values[phi] for phi in phis}
        moves = {phi: self._steps[phi] * math.prod(groups) for phi in phis if not phi.type.is_float}
        for phi in phis:
            moved = phi in moves and before[phi].plus(Affine(0, ((counter, moves[phi]),)))
            values[phi] = moved or (Term(carried=phi),)
        entered = {phi: values[phi] for phi in moves}
        outer = self.stores, self.visits, len(self._assumed.nonnegative), self._clock
        self.stores, self.visits = [], Counter()
        if level:
            left, edge = groups[-1], (header, header)
            while left and edge[1] == header:
                edge, done = self._passes(header, level - 1, left)  # type: ignore[assignment]
                left -= done
        else:
            edge = self._follow(self._block(header), header)  # type: ignore[assignment]
        made = {phi: values[phi].plus(entered[phi], -1) for phi in moves}
        extent: int | None = 1
        if edge[1] == header and all(made[phi] == Affine(move) for phi, move in moves.items()):
            extent = self._assumed.longest(counter, outer[2], limit)
        elif edge[1] == header and not level:
            self._steps |= {phi: move.start for phi, move in made.items()}
        if extent is None:
            raise Miss(
                "a loop does not count up to a limit", self._function.block[header].instrs[-1].location
            )
        self._close(counter, extent, before, edge[1] != header, *outer)
        return edge, extent

    def _close(
        self,
        counter: int,
        extent: int,
        before: Mapping[Value, Any],
        has_ended: bool,
        stores: list[Store],
        visits: Counter[int],
        assumed: int,
        began: int,
    ) -> None:
        """Let the pass that was run stand for `extent` of them."""
        values, last = self._values, extent - 1
        gains = {phi: _gain(phi, values[phi], before) for phi in before if phi.type.is_float}

        def total(phi: Value, passes: int) -> Sum:
            if not passes:
                return before[phi]
            gain = sums.substituted(gains[phi], lambda t: (replace(t, over=(*t.over, (counter, passes))),))
            return sums.add(before[phi], gain)

        def at_last(term: Term) -> Sum:
            if term.carried and term.carried in before:
                return sums.scaled(total(term.carried, last), term.scale)
            return (term.at(counter, last),)

        body = self._loops[self.loop_of[counter]]
        for value in [v for v in values if self._function.home[v] in body] if has_ended else before:
            if isinstance(values[value], Affine):
                values[value] = values[value].at(counter, last)
            else:
                values[value] = total(value, extent) if last else sums.substituted(values[value], at_last)
        self._assumed.close(counter, assumed, extent)
        period, own = self._clock - began, self.stores
        self._clock += period * last
        self.stores, self.visits = stores, visits + Counter({b: n * extent for b, n in self.visits.items()})
        # Where every pass overwrites the same places without reading them, only the last one counts.
        reads = [store.read for store in own]
        moves = any(store.over or store.index.step(counter) for store in own)
        only_last = not last or not (moves or any(read is not None and read >= began for read in reads))
        for store, read in zip(own, reads):
            time = store.time.plus(Affine(0, ((counter, period),)))
            if only_last:
                terms, index = _stored(sums.substituted(store.terms, at_last)), store.index.at(counter, last)
                final = replace(store, terms=terms, index=index, time=time.at(counter, last))
                self.stores = sums.after(self.stores, final)
            elif store.waits or (read is not None and read < began):
                raise Miss("it stores a sum that runs on from one element to the next", store.location)
            else:
                self.stores.append(replace(store, time=time, over=(*store.over, (counter, extent))))

    def _block(self, label: int) -> Edge:
        block = self._function.block[label]
        *body, end = block.instrs
        self.visits[label] += 1
        self._spent += len(block.instrs)
        if self._spent > _MAX_INSTRUCTIONS:
            raise Miss("its bounds or indices do not move in equal steps, as in a triangle", end.location)
        for instr in body:
            if instr.op not in ("phi", "tick"):
                result = self._instruction(instr, [self._get(arg) for arg in instr.args])
                if instr.result:
                    self._values[instr.result] = result
        match end:
            case Jump():
                return label, end.target
            case Branch():
                return label, end.if_true if self._get(end.condition).start else end.if_false
        return label, None

    def _instruction(self, instr: Instr, args: list[Any]) -> Any:
        """A truth value is a constant 0 or 1, whose condition has been assumed."""
        op, at, on_floats = instr.op, instr.location, any(arg.type.is_float for arg in instr.args)
        if op in INTEGER_OPS:
            return self._assumed.operation(op, *args)
        if op in OPERATORS:
            return _arithmetic(instr, args)
        if op in COMPARISONS and not on_floats:
            return Affine(int(self._assumed.compare(op, *args)))
        match op:
            case "and" | "or" | "not":
                truths = [arg.start for arg in args]
                return Affine(
                    int(not truths[0] if op == "not" else all(truths) if op == "and" else any(truths))
                )
            case "select":
                return args[1] if args[0].start else args[2]
            case _ if isinstance(instr, Check):
                if not args[0].start:
                    raise Miss(instr.message, at)
                return None
            case "cast" if on_floats == instr.value.type.is_float:
                return args[0]
            case "cast" if not on_floats:
                return Miss("it computes with an integer as a float", at)
            case "load" if instr.value.type.is_float:
                return (Term(elements=(Element(*args, self._clock),), location=at),)  # type: ignore[call-arg]
            case "load":
                raise Miss(f"an index or a bound is read from the array {self._name(args[0])}", at)
            case "store" if on_floats:
                return self._store(instr, *args)
        if op == "store" or instr.value.type is PTR:
            raise Miss("it also makes or fills another array", at)
        if instr.value.type is I64:
            raise Miss("an index depends on the value of a float", at)
        raise Miss("it tests the value of a float; a threshold on the result needs a loop of its own", at)

    def _store(self, instr: Instr, pointer: Value, index: Affine, value: Sum) -> None:
        if self._output not in (None, pointer):
            raise Miss(f"it writes both {self._name(self._output)} and {self._name(pointer)}", instr.location)
        store = Store(pointer, index, _stored(value), Affine(self._clock), self._clock, instr.location)
        self.stores, self._output, self._clock = sums.after(self.stores, store), pointer, self._clock + 1

    def _name(self, pointer: Any) -> str:
        return unique_names(self._function)[pointer]


def _likely_step(function: Function, phi: Instr) -> int:
    """A wrong guess costs one more range, and is then put right."""
    for user in function.users[phi.value]:
        if user.op == "iadd" and user.result in phi.args and isinstance(step := user.args[1], Const):
            return int(step.value)
    return 0


def _arithmetic(instr: Instr, args: list[Sum]) -> Sum:
    at = instr.location
    if STRICT in instr.flags:
        return Miss("an operation is strict", at)
    match instr.op:
        case "add" | "sub":
            return sums.add(args[0], args[1] if instr.op == "add" else sums.scaled(args[1], _MINUS))
        case "neg":
            return sums.scaled(args[0], _MINUS)
        case "mul" | "fma":
            return sums.add(args[2] if args[2:] else (), sums.multiply(args[0], args[1], at))
    earlier = (arg for arg in args if isinstance(arg, Miss))
    return next(earlier, Miss(f"what it stores goes through {instr.op}, not only sums and products", at))


def _gain(phi: Value, value: Sum, phis: Mapping[Value, Any]) -> Sum:
    """What one pass adds to a running sum."""
    if isinstance(value, Miss):
        return value
    if [term for term in value if term.carried in phis] != [Term(carried=phi)]:
        return Miss("a value is handed from one pass to the next, and is no plain sum")
    rest = tuple(term for term in value if term.carried != phi)
    return Miss("it sums up running sums") if any(term.carried for term in rest) else rest


def _stored(value: Sum) -> tuple[Term, ...]:
    if isinstance(value, Miss):
        raise Miss(value.reason, value.location)
    return value
