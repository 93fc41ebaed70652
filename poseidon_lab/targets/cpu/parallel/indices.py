"""Emits code, in front of a loop, that bounds the integers which the loop computes.

The bounds are interval arithmetic at run time, so that they need no assumption on the arrays' shapes. They are
computed in binary64, where nothing wraps round. `Bounder.conditions` says that none is large enough to be rounded.
"""

from dataclasses import replace
from typing import NamedTuple

from poseidon_lab.ir import cfg
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.counted_loops import CountedLoop, counted_loop
from poseidon_lab.ir.instructions import Comparison, Instr, IntegerOperation, Logic, Phi, Select
from poseidon_lab.ir.nests import LoopNest
from poseidon_lab.ir.types import F64, I64
from poseidon_lab.ir.values import Const, Operand, integer

# No array has this many elements, and sums of hundreds of such numbers are still exact in binary64.
_LARGEST = Const(2.0**44, F64)
ZERO = Const(0.0, F64)
ONE = Const(1.0, F64)


class Unbounded(Exception):
    """An integer depends on memory, on floats, or on something else that is not known in front of the loop."""


class Band(NamedTuple):
    """In pass k of the loop, an integer lies from `stride * k + low` to `stride * k + high`."""

    stride: Operand
    low: Operand
    high: Operand


class Bounder:
    """Emits the bounds for one counted loop into the builder's current block, which must come just before it."""

    def __init__(self, builder: Builder, nest: LoopNest, loop: CountedLoop) -> None:
        self._builder = builder
        self._nest = nest
        self._function = nest.function
        self._loop = loop
        self._bodies = cfg.loops(nest.function)
        # The bounds mean something only if all these truth values hold.
        self.conditions: list[Operand] = []
        self._emitted: dict[tuple[object, ...], Operand] = {}
        self._invariants: dict[Operand, Operand | None] = {}
        self._bands: dict[tuple[Operand, int], Band] = {}
        self.count = self._pass_count()

    def emit(self, op: str, *args: Operand) -> Operand:
        """Emit an operation on bounds, unless it has been emitted before or its result is plain."""
        if op in ("mul", "sub") and (args[0] == args[1] if op == "sub" else ZERO in args):
            return ZERO
        if op in ("add", "sub") and args[1] == ZERO:
            return args[0]
        if op == "add" and args[0] == ZERO:
            return args[1]
        if op in ("fmin", "fmax") and args[0] == args[1]:
            return args[0]
        if op == "select" and args[1] == args[2]:
            return args[1]
        if (op, *args) not in self._emitted:
            self._emitted[op, *args] = self._builder.operation(op, *args)
        return self._emitted[op, *args]

    def _small(self, bound: Operand) -> Operand:
        if not isinstance(bound, Const) or abs(bound.value) > _LARGEST.value:
            self.conditions.append(self.emit("le", self.emit("fabs", bound), _LARGEST))
        return bound

    def _pass_count(self) -> Operand:
        """Return the loop's number of passes, as `counted_loops.pass_count` does but without a way to stop."""
        test = self._loop.test
        tested, limit = test.instr.args
        start, step, end = (self._number(each) for each in (test.counter.start, test.counter.step, limit))
        gap = self.emit("sub", end, start)
        if tested == test.counter.following:
            gap = self.emit("sub", gap, step)
        quotient = self.emit("div", gap, step)
        times_held = self.emit("fmax", self.emit("ceil", quotient), ZERO)
        if test.comparison == "ne":
            self.conditions.append(self.emit("eq", quotient, times_held))
        return self.emit("add", times_held, ONE) if self._loop.tests_last else times_held

    def _number(self, invariant: Operand) -> Operand:
        if isinstance(invariant, Const):
            return self._small(Const(float(invariant.value), F64))
        if ("cast", invariant) not in self._emitted:
            self._emitted["cast", invariant] = self._small(self._builder.cast(invariant, F64))
        return self._emitted["cast", invariant]

    def _invariant(self, operand: Operand) -> Operand | None:
        """Return the operand as the code in front of the loop has it, or None if it may change from pass to pass."""
        if operand not in self._nest.values:
            return operand
        if operand not in self._invariants:
            instr = self._function.definition_of(operand)
            assert instr
            self._invariants[operand] = self._copied(instr)
        return self._invariants[operand]

    def _copied(self, instr: Instr) -> Operand | None:
        if not isinstance(instr, IntegerOperation | Comparison | Logic | Select):
            return None
        args = [copy for arg in instr.args if (copy := self._invariant(arg))]
        if len(args) < len(instr.args):
            return None
        if instr.op in ("idiv", "imod"):
            # The loop may check the divisor first, or never come to the division.
            is_positive = self.emit("gt", args[1], integer(0))
            self.conditions.append(is_positive)
            args[1] = self.emit("select", is_positive, args[1], integer(1))
        copied = replace(
            instr.with_args(args), result=self._builder.value(instr.value.type), flags=frozenset()
        )
        self._builder.append(copied)
        return copied.value

    def band(self, operand: Operand, label: int) -> Band:
        """Bound an integer as the block `label` sees it, or raise Unbounded."""
        if (operand, label) not in self._bands:
            self._bands[operand, label] = self._new_band(operand, label)
        return self._bands[operand, label]

    def _new_band(self, operand: Operand, label: int) -> Band:
        if operand.type is not I64:
            raise Unbounded
        if invariant := self._invariant(operand):
            return Band(ZERO, self._number(invariant), self._number(invariant))
        instr = self._function.definition_of(operand)
        if isinstance(instr, Phi):
            return self._of_phi(instr, label)
        if isinstance(instr, Select):
            return self._of_select(instr, label)
        if not isinstance(instr, IntegerOperation):
            raise Unbounded
        left, right = (self.band(arg, label) for arg in instr.args)
        if instr.op in ("iadd", "isub"):
            return self._sum(left, right) if instr.op == "iadd" else self._difference(left, right)
        if instr.op == "imul":
            return self._product(left, right)
        if instr.op == "imod" and right.low == right.high and right.stride == ZERO:
            self.conditions.append(self.emit("gt", right.low, ZERO))
            return self._wrapped(left, self.emit("sub", right.low, ONE))
        mask = instr.args[1]
        if instr.op == "iand" and isinstance(mask, Const) and not int(mask.value) & int(mask.value + 1):
            self.conditions.append(self.emit("ge", right.low, ZERO))
            return self._wrapped(left, right.low)
        raise Unbounded

    def _sum(self, left: Band, right: Band) -> Band:
        return Band(*(self.emit("add", ours, theirs) for ours, theirs in zip(left, right)))

    def _difference(self, left: Band, right: Band) -> Band:
        subtrahends = right.stride, right.high, right.low
        return Band(*(self.emit("sub", ours, theirs) for ours, theirs in zip(left, subtrahends)))

    def _product(self, left: Band, right: Band) -> Band:
        if left.stride == ZERO and left.low == left.high:
            left, right = right, left
        if right.stride != ZERO or right.low != right.high:
            left, right = self.with_stride(left, ZERO), self.with_stride(right, ZERO)
        corners = [self._small(self.emit("mul", a, b)) for a in left[1:] for b in right[1:]]
        low = high = corners[0]
        for corner in corners:
            low = self.emit("fmin", low, corner)
            high = self.emit("fmax", high, corner)
        return Band(self._small(self.emit("mul", left.stride, right.low)), low, high)

    def with_stride(self, band: Band, stride: Operand) -> Band:
        """Return a band of that stride which holds the given one in all the passes."""
        last_pass = self.emit("sub", self.count, ONE)
        drift = self._small(self.emit("mul", self.emit("sub", band.stride, stride), last_pass))
        low = self.emit("add", band.low, self.emit("fmin", drift, ZERO))
        high = self.emit("add", band.high, self.emit("fmax", drift, ZERO))
        return Band(stride, low, high)

    def union(self, first: Band, second: Band) -> Band:
        second = self.with_stride(second, first.stride)
        low = self.emit("fmin", first.low, second.low)
        return Band(first.stride, low, self.emit("fmax", first.high, second.high))

    def _chosen(self, condition: Operand, if_true: Band, if_false: Band) -> Band:
        return Band(*(self.emit("select", condition, *arms) for arms in zip(if_true, if_false)))

    def _wrapped(self, band: Band, highest: Operand) -> Band:
        """Bound an integer that wraps round to stay from 0 to `highest`."""
        whole = self.with_stride(band, ZERO)
        fits = self.emit("and", self.emit("ge", whole.low, ZERO), self.emit("le", whole.high, highest))
        return self._chosen(fits, band, Band(ZERO, ZERO, highest))

    def _ordered(self, select: Select) -> tuple[Operand, Operand] | None:
        """Return `a` and `b` if the select's condition is `a < b` or `a <= b` on integers."""
        test = self._function.definition_of(select.condition)
        if not isinstance(test, Comparison) or test.left.type is not I64 or test.op in ("eq", "ne"):
            return None
        left, right = test.args
        return (left, right) if test.op in ("lt", "le") else (right, left)

    def _of_select(self, select: Select, label: int) -> Band:
        if_true, if_false = self.band(select.if_true, label), self.band(select.if_false, label)
        if condition := self._invariant(select.condition):
            return self._chosen(condition, if_true, if_false)
        ordered = self._ordered(select)
        if ordered in ((select.if_true, select.if_false), (select.if_false, select.if_true)):
            extreme = "fmin" if ordered == (select.if_true, select.if_false) else "fmax"
            return self._extreme(extreme, if_true, if_false)
        either = self.union(if_true, if_false)
        if not ordered:
            return either
        # Python's index from the end is such a select, whose condition mostly fails in every pass.
        try:
            lesser, greater = (self.band(side, label) for side in ordered)
        except Unbounded:
            return either
        gap = self.with_stride(self._difference(greater, lesser), ZERO)
        test = self._function.definition_of(select.condition)
        assert test
        least_true = ONE if test.op in ("lt", "gt") else ZERO
        if_not_always = self._chosen(self.emit("lt", gap.high, least_true), if_false, either)
        return self._chosen(self.emit("ge", gap.low, least_true), if_true, if_not_always)

    def _extreme(self, op: str, first: Band, second: Band) -> Band:
        """Bound a minimum or a maximum, along the stride of whichever operand gives the narrower band."""
        bands = []
        for stride in (first.stride, second.stride):
            ours, theirs = self.with_stride(first, stride), self.with_stride(second, stride)
            bands.append(
                Band(stride, self.emit(op, ours.low, theirs.low), self.emit(op, ours.high, theirs.high))
            )
        widths = [self.emit("sub", band.high, band.low) for band in bands]
        return self._chosen(self.emit("le", *widths), *bands)

    def _of_phi(self, phi: Phi, label: int) -> Band:
        header = self._function.home[phi.value]
        if header not in self._bodies:
            first, *others = (self.band(arg, label) for arg in phi.args)
            for other in others:
                first = self.union(first, other)
            return first
        loop = counted_loop(self._function, header, may_carry=True)
        if not loop or phi.value not in loop.inductions:
            raise Unbounded
        induction = loop.inductions[phi.value]
        start, step = self.band(induction.start, label), self.band(induction.step, label)
        if header == self._nest.header:
            return Band(step.low, start.low, start.high)
        last_pass = self.last_pass(loop, label)
        band = self._sum(start, self._product(Band(ZERO, ZERO, last_pass), step))
        if induction != loop.test.counter or not self._has_passed_test(loop, label):
            return band
        # Where the start is uncertain, the limit itself is the closer bound.
        below_limit = self.emit("sub", self._highest(loop.test.instr.args[1], band.stride, label), ONE)
        return band._replace(high=self.emit("fmax", self.emit("fmin", band.high, below_limit), band.low))

    def _has_passed_test(self, loop: CountedLoop, label: int) -> bool:
        """Tell whether the block runs only in the passes of an inner loop that have begun by passing its test."""
        header = loop.blocks.header
        return not loop.tests_last and label != header and label in self._bodies[header]

    def last_pass(self, loop: CountedLoop, label: int) -> Operand:
        """Bound the number of an inner loop's pass, counted from 0, as the block `label` sees its inductions."""
        test = loop.test
        tested, limit = test.instr.args
        step = self._number(test.counter.step)
        start = self.band(test.counter.start, label)
        gap = self.emit("sub", self._highest(limit, start.stride, label), start.low)
        if tested == test.counter.following:
            gap = self.emit("sub", gap, step)
        times_held = self.emit("ceil", self.emit("div", gap, step))
        if self._has_passed_test(loop, label):
            times_held = self.emit("sub", times_held, ONE)
        return self.emit("fmax", times_held, ZERO)

    def _highest(self, limit: Operand, stride: Operand, label: int) -> Operand:
        """Return the upper bound of a limit along a stride. The end of a tile is the lesser of two such."""
        instr = self._function.definition_of(limit)
        if isinstance(instr, Select) and self._ordered(instr) == (instr.if_true, instr.if_false):
            return self.emit("fmin", *(self._highest(arm, stride, label) for arm in instr.args[1:]))
        return self.with_stride(self.band(limit, label), stride).high
