"""Turns a loop's own tests, and its checks of indices, into bounds on the number of passes.

SIMD code then runs that many passes without any of those tests, and leaves the rest to the scalar code.
"""

from poseidon_lab.ir.instructions import CHECKED, Cast, Check, Comparison, Logic
from poseidon_lab.ir.values import Const, Operand, Value, integer
from poseidon_lab.targets.simd_loops.body import Unsuited
from poseidon_lab.targets.simd_loops.linear import Linear, Progression
from poseidon_lab.targets.simd_loops.progressions import Progressions

_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
# An imported comparison of unsigned integers flips this bit of both, and compares them with a sign.
_SIGN_BIT = -(2**63)
INT32_MAX = 2**31 - 1


class Bounds:
    """What must hold in all the passes that run as SIMD code. Raises `Unsuited` if the loop is not counted."""

    def __init__(self, progressions: Progressions) -> None:
        self._progressions = progressions
        self._function = progressions.body.function
        # Each is an invariant truth value, with the outcome that it must have.
        self.truths: list[tuple[Operand, bool]] = []
        self.not_negative: list[Progression] = []
        # Each of these has a constant stride.
        self.not_zero: list[Progression] = []
        # These values must be small, or else some sum may overflow.
        self.small: set[Value] = set()
        # These conditions hold in all the passes, so a check of one is needless.
        self.settled: set[Operand] = set()

        body = progressions.body
        if not body.tests or not all(self._require(*test) for test in body.tests):
            raise Unsuited("its number of passes is not known when it starts")
        # These come from the loop's own tests, and so are mostly the ones that end the SIMD code.
        self.own = _strongest(self.not_negative)
        if not any(each.falls for each in self.own) and not self.not_zero:
            raise Unsuited("its counter has no constant step")
        for assumption in progressions.assumptions:
            if isinstance(assumption, Progression):
                self._require_not_negative(assumption)
            elif not self._require(*assumption):
                raise Unsuited("an index depends on a test that holds in a single pass")
        for label, instr in body.instructions():
            if isinstance(instr, Check) and label in body.always and self._require(instr.condition, True):
                self.settled.add(instr.condition)
            elif CHECKED in instr.flags and (progression := progressions.of(instr.value)):
                self.small.update(progression.values)
            elif isinstance(instr, Cast) and not progressions.is_invariant(instr.value):
                self._require_32_bits(instr.operand)
        self.not_negative = _strongest(self.not_negative)

    def _require(self, condition: Operand, outcome: bool) -> bool:
        """Add bounds under which the condition has this outcome. Return False if there are none to be had."""
        if self._progressions.is_invariant(condition):
            self.truths.append((condition, outcome))
            return True
        instr = self._function.definition_of(condition)
        if isinstance(instr, Comparison):
            return self._require_comparison(instr.op if outcome else _NEGATED[instr.op], *instr.args)
        if not isinstance(instr, Logic):
            return False
        if instr.op == "not":
            return self._require(instr.args[0], not outcome)
        needs_both = instr.op == ("and" if outcome else "or")
        return needs_both and all(self._require(operand, outcome) for operand in instr.args)

    def _require_comparison(self, op: str, *operands: Operand) -> bool:
        unsigned = [operand for operand in map(self._without_flipped_sign, operands) if operand]
        is_unsigned = len(unsigned) == len(operands)
        left, right = map(self._progressions.of, unsigned if is_unsigned else operands)
        if not left or not right or op == "eq":
            return False
        excess = left.minus(right) if op in ("gt", "ge") else right.minus(left)
        if op == "ne" and not excess.stride.is_constant:
            return False
        # A value that cancels in the difference may still make both sides overflow.
        self.small.update(left.values + right.values)
        if is_unsigned:
            # Integers that are not negative compare alike with a sign and without one.
            self._require_not_negative(left)
            self._require_not_negative(right)
        if op == "ne":
            self.not_zero.append(excess)
        else:
            self._require_not_negative(excess.shifted(-1) if op in ("lt", "gt") else excess)
        return True

    def _require_32_bits(self, converted: Operand) -> None:
        """Let a progression that becomes a float do so from 32 bits, for which every processor has an instruction."""
        if progression := self._progressions.of(converted):
            self._require_not_negative(progression.shifted(INT32_MAX))
            self._require_not_negative(Progression(Linear(INT32_MAX)).minus(progression))

    def _require_not_negative(self, progression: Progression) -> None:
        self.not_negative.append(progression)
        self.small.update(progression.values)

    def _without_flipped_sign(self, operand: Operand) -> Operand | None:
        if isinstance(operand, Const):
            is_flipped = isinstance(operand.value, int) and operand.value < 0
            return integer(int(operand.value) - _SIGN_BIT) if is_flipped else None
        flip = self._function.definition_of(operand)
        if flip and flip.op == "ixor" and flip.args[1] == integer(_SIGN_BIT):
            return flip.args[0]
        return None

    def constant_count(self, starts: dict[Value, Operand]) -> int | None:
        """Return the most passes that the bounds allow, if that is a constant when the inductions have these starts."""
        counts = []
        for progression in self.not_negative + self.not_zero:
            first = progression.first
            for value, coefficient in first.terms:
                start = starts.get(value)
                if isinstance(start, Const):
                    first += (Linear(int(start.value)) - Linear.of(value)) * coefficient
            stride = progression.stride
            if first.is_constant and stride.is_constant and first.constant * stride.constant < 0:
                counts.append(first.constant // -stride.constant + 1)
        return min(counts, default=None)


def _strongest(progressions: list[Progression]) -> list[Progression]:
    """Keep the least of any progressions that differ by a constant, since the others are not negative if it is not."""
    least: dict[Progression, int] = {}
    for progression in progressions:
        constant = progression.first.constant
        rest = progression.shifted(-constant)
        least[rest] = min(constant, least.get(rest, constant))
    return [rest.shifted(constant) for rest, constant in least.items()]
