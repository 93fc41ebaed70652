"""Integers as affine forms in loop counters, and the conditions under which they are right."""

from collections.abc import Callable
from dataclasses import dataclass

from poseidon_lab.ir.function import Location

# Below this, a divisor takes a counter apart. From it on, it is a word size that indices stay within.
_WORD = 2**31


class Miss(Exception):
    """Why some code is no product. The reason continues "It was not raised, since"."""

    def __init__(self, reason: str, location: Location | None = None) -> None:
        super().__init__(reason)
        self.reason, self.location = reason, location


@dataclass(frozen=True)
class Affine:
    """`start` plus each counter times its step. Counters run from 0."""

    start: int
    steps: tuple[tuple[int, int], ...] = ()

    def plus(self, other: "Affine", factor: int = 1) -> "Affine":
        if not other.steps:
            return Affine(self.start + factor * other.start, self.steps)
        steps = dict(self.steps)
        for counter, step in other.steps:
            steps[counter] = steps.get(counter, 0) + factor * step
        return Affine(self.start + factor * other.start, tuple(sorted(x for x in steps.items() if x[1])))

    def step(self, counter: int) -> int:
        return next((step for own, step in self.steps if own == counter), 0)

    def at(self, counter: int, value: int) -> "Affine":
        if not (step := self.step(counter)):
            return self
        return Affine(self.start + step * value, tuple(x for x in self.steps if x[0] != counter))


ZERO, ONE = Affine(0), Affine(1)


class Assumptions:
    """Decides each question as it falls where all counters are 0, and notes what keeps the answer true.

    `longest` then cuts a counter's range to where every answer still holds. So an exit test, an edge tile,
    a bounds check and a 32-bit wrap are all the same thing.
    """

    def __init__(self, divided: Callable[[int, int, int], None]) -> None:
        """`divided` hears of each counter, with its step, that a small divisor cuts across."""
        self.nonnegative: list[Affine] = []
        self._divided = divided

    def holds(self, form: Affine) -> bool:
        """Whether it is 0 or more."""
        if form.steps:
            self.nonnegative.append(form if form.start >= 0 else Affine(-1).plus(form, -1))
        return form.start >= 0

    def fixed(self, form: Affine) -> int:
        self.compare("eq", form, Affine(form.start))
        return form.start

    def compare(self, op: str, a: Affine, b: Affine) -> bool:
        if op in ("ge", "lt"):
            return self.holds(a.plus(b, -1)) == (op == "ge")
        if op in ("le", "gt"):
            return self.holds(b.plus(a, -1)) == (op == "le")
        first, second = (a, b) if a.start <= b.start else (b, a)
        return (self.holds(first.plus(second, -1)) and self.holds(second.plus(first, -1))) == (op == "eq")

    def divide(self, form: Affine, divisor: int) -> tuple[Affine, Affine]:
        """As `divmod`."""
        if divisor < 0:
            quotient, rest = self.divide(ZERO.plus(form, -1), -divisor)
            return quotient, ZERO.plus(rest, -1)
        whole = ((counter, abs(step) // divisor * (1 if step > 0 else -1)) for counter, step in form.steps)
        quotient = Affine(form.start // divisor, tuple(x for x in whole if x[1]))
        rest = form.plus(quotient, -divisor)
        for counter, step in rest.steps if divisor < _WORD else ():
            self._divided(counter, step, divisor)
        self.holds(rest)
        self.holds(Affine(divisor - 1).plus(rest, -1))
        return quotient, rest

    def masked(self, form: Affine, mask: int) -> Affine:
        if mask < 0:
            return form.plus(self.masked(form, ~mask), -1)
        result = ZERO
        while mask:  # Each run of ones is a difference of two remainders.
            low = mask & -mask
            high = (mask + low) & -(mask + low)
            result = result.plus(self.divide(form, high)[1]).plus(self.divide(form, low)[1], -1)
            mask -= high - low
        return result

    def operation(self, op: str, a: Affine, b: Affine) -> Affine:
        if op in ("iadd", "isub"):
            return a.plus(b, 1 if op == "iadd" else -1)
        if op in ("idiv", "imod"):
            return self.divide(a, self.fixed(b) or 1)[op == "imod"]
        a, b = (b, a) if b.steps and not a.steps else (a, b)
        constant = self.fixed(b)
        if op == "imul":
            return ZERO.plus(a, constant)
        common = self.masked(a, constant)
        return common if op == "iand" else a.plus(Affine(constant)).plus(common, -1 if op == "ior" else -2)

    def longest(self, counter: int, since: int, limit: int | None) -> int | None:
        """The most values that the counter can take while outer ones are 0. None if nothing ends it."""
        steps = ((form, form.step(counter)) for form in self.nonnegative[since:])
        ends = [form.start // -step + 1 for form, step in steps if step < 0]
        return min(ends + ([limit] if limit else []), default=None)

    def close(self, counter: int, since: int, extent: int) -> None:
        """Leave to the outer counters what must hold at this one's worst value."""
        worst = (f.at(counter, (extent - 1) * (f.step(counter) < 0)) for f in self.nonnegative[since:])
        self.nonnegative[since:] = dict.fromkeys(f for f in worst if any(step < 0 for _, step in f.steps))
