"""Finds the fewest words with which a kernel is accurate, by running it, and then the fewest operations."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from poseidon_lab.candidates.candidate import NO_SUCH_UNIT, Candidate, Picks
from poseidon_lab.candidates.wide import operations
from poseidon_lab.candidates.wide.change import MOST_WORDS, Widening
from poseidon_lab.candidates.wide.numbers import Width
from poseidon_lab.candidates.wide.real_call import RealCall
from poseidon_lab.candidates.wide.trimming import ALLOWED_BITS, trimmed
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample

# A width suffices if its mean error is below this many bits, and its largest within so many ULPs.
_ENOUGH_BITS = 0.1
_ENOUGH_ULPS = 4
# If one more word changes the mean error by less than this many bits, the error does not come from rounding.
_NO_CHANGE = 0.005
# From this many bits of mean error on, a result may have no digit left, even in binary32.
_BITS_OF_A_RUINED_RESULT = 12
# Compiling takes time in proportion to size, so no width is tried that makes more instructions than this.
_MOST_INSTRUCTIONS = 60_000
# An exponent of their own makes operations up to this many times as long.
_GROWTH_WITH_EXPONENTS = 2
# Trimming compiles the kernel up to three more times, so it is done only up to this size.
_MOST_INSTRUCTIONS_TO_TRIM = 12_000
# One real call may be this many bits off through the few roundings that trimming allows.
_NOTABLE_BITS = 2


class Accuracy(NamedTuple):
    bits: float
    max_ulp: float

    @property
    def suffices(self) -> bool:
        return self.bits < _ENOUGH_BITS and self.max_ulp <= _ENOUGH_ULPS


@dataclass(frozen=True, eq=False)
class WideSearch:
    domain: Domain
    profile: Profile
    sample: Sample
    metric: Metric
    # All widenings of a kernel are alternatives, and so share this unit.
    unit: str
    copies_buffers: bool
    # This offers the picks, of which the last is a widening, and returns their accuracy on the sample.
    attempt: Callable[[Picks], Accuracy]

    @property
    def function(self) -> Function:
        return self.domain.kernel.canonical

    def alone(self) -> dict[Candidate, Accuracy]:
        """Try each carrier with more and more words, until they suffice. Return what was tried of the whole kernel."""
        tried: dict[Candidate, Accuracy] = {}
        for widths in self._ladders():
            of_carrier = dict(self._climb(widths))
            tried |= of_carrier
            if of_carrier:
                self._try_trimmed(of_carrier)
        return tried

    def with_exponents(self) -> None:
        """Try more and more words that have an exponent of their own, for as long as that helps."""
        last_bits = math.inf
        for words in range(2, MOST_WORDS + 1):
            width = Width(F64, words)
            if not self._whole.operations or _GROWTH_WITH_EXPONENTS * self._size(width) > _MOST_INSTRUCTIONS:
                return
            change = replace(self._whole, width=width, has_exponents=True)
            accuracy = self.attempt((self._candidate(change),))
            if accuracy.suffices or abs(accuracy.bits - last_bits) < _NO_CHANGE:
                return
            last_bits = accuracy.bits

    def leaves_the_range_at_full_size(self) -> bool:
        """Whether a real call overflows or vanishes even in wide arithmetic, as a long product does."""
        return bool(self._whole.operations) and self._real_call.is_out_of_range(self._whole)

    def beside(self, picks: Picks, tried: dict[Candidate, Accuracy], bits: float) -> None:
        """Try the widenings after other picks, for as long as each gains on the last. The first must beat `bits`.

        A rewrite may cure what no number of words does, such as the cancellation of terms that agree to 1,000 bits.
        """
        for candidate in tried:
            accuracy = self.attempt((*picks, candidate))
            if accuracy.suffices or accuracy.bits > bits - _ENOUGH_BITS:
                return
            bits = accuracy.bits

    def helps_at_full_size(self) -> bool:
        """Whether a real call loses digits, although windows of it may not: a binary32 count stops at 2**24."""
        if not self.domain.surrogate or not cfg.loops(self.function) or not self._whole.operations:
            return False
        narrowest, *_ = next(self._ladders())
        if self.is_too_large(narrowest):
            return False
        as_written = replace(self._whole, narrow=frozenset(self.function.home), follows_decisions=False)
        return self._real_call.tells_apart(as_written, replace(self._whole, width=narrowest), _NOTABLE_BITS)

    def is_too_large(self, width: Width) -> bool:
        return self._size(width) > _MOST_INSTRUCTIONS

    @cached_property
    def _whole(self) -> Widening:
        return Widening(self.function, Width(F64, 2), copies_buffers=self.copies_buffers)

    @cached_property
    def _real_call(self) -> RealCall:
        return RealCall(self.domain, self.profile)

    def _ladders(self) -> Iterator[list[Width]]:
        """Yield the widths to try of each carrier. A kernel that is all binary32 may stay in that format."""
        formats = {instr.value.type for instr in self._whole.operations}
        if not formats:
            return
        yield [Width(F64, words) for words in range(1 if F32 in formats else 2, MOST_WORDS + 1)]
        if formats == {F32}:
            yield [Width(F32, words) for words in range(2, MOST_WORDS + 1)]

    def _climb(self, widths: list[Width]) -> Iterator[tuple[Candidate, Accuracy]]:
        """Try the widths in turn. One that is too narrow for a real call is skipped, since windows may hide that."""
        widths = [width for width in widths if not self.is_too_large(width)]
        changes = [replace(self._whole, width=width) for width in widths]
        last_bits = math.inf
        for change, wider in zip(changes, [*changes[1:], None]):
            if wider and self._real_call.tells_apart(change, wider, _ENOUGH_BITS):
                continue
            candidate = self._candidate(change)
            accuracy = self.attempt((candidate,))
            yield candidate, accuracy
            # A recurrence may lose every digit of two widths alike, and yet be cured by a third.
            may_be_unstable = bool(cfg.loops(self.function)) and accuracy.bits > _BITS_OF_A_RUINED_RESULT
            is_stuck = abs(accuracy.bits - last_bits) < _NO_CHANGE and not may_be_unstable
            if accuracy.suffices or is_stuck:
                return
            last_bits = accuracy.bits

    def _try_trimmed(self, tried: dict[Candidate, Accuracy]) -> None:
        """Trim the narrowest widening that is accurate, if there is one."""
        for candidate, accuracy in tried.items():
            whole = candidate.change
            assert isinstance(whole, Widening)
            if accuracy.bits > ALLOWED_BITS or self._size(whole.width) > _MOST_INSTRUCTIONS_TO_TRIM:
                continue
            change = trimmed(whole, self.sample, self.metric, self.profile)
            if change and change.operations and not self._real_call.tells_apart(change, whole, _NOTABLE_BITS):
                self.attempt((self._candidate(change),))
            return

    def _size(self, width: Width) -> int:
        return sum(operations.size(instr.op, width) for instr in self._whole.operations)

    def _candidate(self, change: Widening) -> Candidate:
        count = len(change.operations)
        total = len(self._whole.operations)
        share = f"all {total}" if count == total else f"{count} of {total}"
        width = change.width
        held = (
            f"in {width}"
            if width.words == 1
            else f"as a sum of {width.words} {width.carrier.format.name} numbers"
        )
        steps = [f"carry each value {held}, through loops and arrays, and round only the results"]
        if change.has_exponents:
            steps.append("give each value an exponent of its own, so that none overflows or underflows")
        if change.slice_in(self.function).followed:
            steps.append("let each decision follow those values where an error bound shows that it is right")
        return Candidate(
            unit=self.unit,
            kind="wide",
            name=f"{share} operations in {change.format_name}",
            change=change,
            location=change.operations[0].location,
            why_not_exportable=NO_SUCH_UNIT,
            derivation=tuple(steps),
        )
