"""Integers as affine forms in loop counters, and the conditions under which those forms are right.

A counter is a symbol for the number of a loop's pass, or iteration, counted from 0. Counters are known by their
integer ids.
"""

from collections.abc import Callable
from dataclasses import dataclass

# A smaller divisor takes a counter apart, as `thread // 16` does. One of this size or more is a word size,
# which indices stay within.
_WORD = 2**31


@dataclass(frozen=True)
class Affine:
    """`start` plus each counter times its step."""

    start: int
    # These are pairs of a counter and its step, sorted by counter.
    steps: tuple[tuple[int, int], ...] = ()

    def plus(self, other: "Affine", factor: int = 1) -> "Affine":
        """Return `self + factor * other`."""
        start = self.start + factor * other.start
        if not other.steps:
            return Affine(start, self.steps)
        steps = dict(self.steps)
        for counter, step in other.steps:
            steps[counter] = steps.get(counter, 0) + factor * step
        return Affine(start, tuple((counter, step) for counter, step in sorted(steps.items()) if step))

    def minus(self, other: "Affine") -> "Affine":
        return self.plus(other, -1)

    def times(self, factor: int) -> "Affine":
        return Affine(0).plus(self, factor)

    def advancing(self, counter: int, step: int) -> "Affine":
        """Return `self + step * counter`."""
        return self.plus(Affine(0, ((counter, step),)))

    def step(self, counter: int) -> int:
        """Return how much the form grows when this counter grows by 1."""
        return next((step for named, step in self.steps if named == counter), 0)

    def at(self, counter: int, value: int) -> "Affine":
        """Return the form with `value` in place of this counter."""
        step = self.step(counter)
        if not step:
            return self
        others = tuple(pair for pair in self.steps if pair[0] != counter)
        return Affine(self.start + step * value, others)


class Assumptions:
    """Answers questions about affine forms as if all counters were 0, and notes what keeps each answer true.

    The notes are the path condition of a concolic execution. `longest` then cuts a counter's range to where every
    answer still holds. So an exit test, an edge tile, a bounds check and a 32-bit wrap are all the same thing.
    """

    def __init__(self, on_division: Callable[[int, int, int], None]) -> None:
        """Start with no assumptions.

        `on_division(counter, step, divisor)` will be called whenever a small divisor does not divide a counter's
        step.
        """
        # Every answer so far holds as long as all these forms are 0 or more.
        self.nonnegative: list[Affine] = []
        self._on_division = on_division

    def is_nonnegative(self, form: Affine) -> bool:
        """Decide whether the form is 0 or more, and assume that it stays on that side."""
        answer = form.start >= 0
        if form.steps:
            self.nonnegative.append(form if answer else Affine(-1).minus(form))
        return answer

    def constant(self, form: Affine) -> int:
        """Return the form's value, and assume that it keeps that value."""
        self._are_equal(form, Affine(form.start))
        return form.start

    def compare(self, op: str, a: Affine, b: Affine) -> bool:
        """Decide one of the IR's comparisons, and assume that its answer stays the same."""
        match op:
            case "ge":
                return self.is_nonnegative(a.minus(b))
            case "lt":
                return not self.is_nonnegative(a.minus(b))
            case "le":
                return self.is_nonnegative(b.minus(a))
            case "gt":
                return not self.is_nonnegative(b.minus(a))
            case "eq":
                return self._are_equal(a, b)
            case _:
                return not self._are_equal(a, b)

    def _are_equal(self, a: Affine, b: Affine) -> bool:
        """Decide equality. For unequal forms, the one assumption is that the lesser stays the lesser."""
        lesser, greater = (a, b) if a.start <= b.start else (b, a)
        return self.is_nonnegative(lesser.minus(greater)) and self.is_nonnegative(greater.minus(lesser))

    def divide(self, form: Affine, divisor: int) -> tuple[Affine, Affine]:
        """Return the quotient and remainder as `divmod` does, and assume that the remainder does not wrap round."""
        if divisor < 0:
            quotient, remainder = self.divide(form.times(-1), -divisor)
            return quotient, remainder.times(-1)
        quotient = Affine(form.start // divisor)
        for counter, step in form.steps:
            quotient = quotient.advancing(counter, _divided_towards_zero(step, divisor))
        remainder = form.plus(quotient, -divisor)
        if divisor < _WORD:
            for counter, step in remainder.steps:
                self._on_division(counter, step, divisor)
        # These two calls only record the assumption that 0 <= remainder < divisor.
        self.is_nonnegative(remainder)
        self.is_nonnegative(Affine(divisor - 1).minus(remainder))
        return quotient, remainder

    def masked(self, form: Affine, mask: int) -> Affine:
        """Return `form & mask`. Each run of ones in the mask keeps a difference of two remainders."""
        if mask < 0:
            return form.minus(self.masked(form, ~mask))
        result = Affine(0)
        while mask:
            # The lowest run of ones starts at the bit of value `low`, and ends just below that of value `high`.
            low = _lowest_bit(mask)
            high = _lowest_bit(mask + low)
            _, below_high = self.divide(form, high)
            _, below_low = self.divide(form, low)
            result = result.plus(below_high).minus(below_low)
            mask -= high - low
        return result

    def operation(self, op: str, a: Affine, b: Affine) -> Affine:
        """Return the result of an integer operation. Where that is not affine, one operand is assumed constant."""
        match op:
            case "iadd":
                return a.plus(b)
            case "isub":
                return a.minus(b)
            case "idiv" | "imod":
                # A check in the kernel stops it at a zero divisor, so that result is never used.
                quotient, remainder = self.divide(a, self.constant(b) or 1)
                return quotient if op == "idiv" else remainder
        # The other operations commute, so the operand that is assumed constant can be the one that already is.
        if b.steps and not a.steps:
            a, b = b, a
        constant = self.constant(b)
        if op == "imul":
            return a.times(constant)
        return self._bitwise(op, a, constant)

    def _bitwise(self, op: str, form: Affine, constant: int) -> Affine:
        """Return the result of the operation "iand", "ior" or "ixor" on a form and a constant.

        It uses `x | c == x + c - (x & c)` and `x ^ c == x + c - 2 * (x & c)`.
        """
        common = self.masked(form, constant)
        if op == "iand":
            return common
        return form.plus(Affine(constant)).plus(common, -1 if op == "ior" else -2)

    def longest(self, counter: int, since: int, limit: int | None) -> int | None:
        """Return how many values the counter can take before an assumption fails, up to `limit`, or None if endless.

        The outer counters are taken as 0. Only the assumptions from position `since` on can involve the counter.
        """
        ends = [limit] if limit else []
        for form in self.nonnegative[since:]:
            step = form.step(counter)
            if step < 0:
                ends.append(form.start // -step + 1)
        return min(ends, default=None)

    def close(self, counter: int, since: int, extent: int) -> None:
        """Take a counter with `extent` values out of the assumptions from position `since` on.

        Each must hold at the counter's worst value, and is kept only if an outer counter could still break it.
        """
        remaining = []
        for form in self.nonnegative[since:]:
            worst_value = extent - 1 if form.step(counter) < 0 else 0
            at_worst = form.at(counter, worst_value)
            if any(step < 0 for _, step in at_worst.steps):
                remaining.append(at_worst)
        # The dict drops duplicates, and keeps the order.
        self.nonnegative[since:] = dict.fromkeys(remaining)


def _divided_towards_zero(number: int, divisor: int) -> int:
    quotient = abs(number) // divisor
    return quotient if number > 0 else -quotient


def _lowest_bit(number: int) -> int:
    """Return the value of the lowest bit that is set, such as 4 for 12."""
    return number & -number
