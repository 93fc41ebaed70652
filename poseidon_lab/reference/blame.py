"""Which step of a trace answers for a result's error.

The step that makes an error is often not the one to mend: a subtraction that cancels makes none. So each
contribution is followed on its way to the result. A step is charged with the bits that it loses and that are
never regained, in proportion to the share of the error that passes through it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from poseidon_lab.reference import causes
from poseidon_lab.reference.contributions import Contributions
from poseidon_lab.reference.lockstep import Both, Step

# The steps with a cause must explain this share of the wrong bits. Otherwise plain rounding explains more.
_EXPLAINED = 0.5


@dataclass(frozen=True)
class Blame:
    position: int
    # It is empty where the result is as good as a rounding or two leave it.
    cause: str
    # How many of the result's bits the step's loss comes to, if it is blamed for a loss.
    bits: float = 0.0


def sizes(found: Contributions) -> dict[int, float]:
    """The size of each contribution, as a share of the sum of all their sizes."""
    infinite = [position for position, amount in found.made.items() if not amount.is_finite()]
    if infinite:
        return {infinite[0]: 1.0}
    total = sum(abs(amount) for amount in found.made.values())
    return {position: float(abs(amount) / total) for position, amount in found.made.items() if amount != 0}


def carried(found: Contributions, made: Mapping[int, float]) -> dict[int, float]:
    """The share that each step makes or passes on.

    A value's share splits among its uses by their effects. A use that works against the value's net effect
    corrects its error, as the low part of a compensated sum does, and so carries none of it.
    """
    shares = defaultdict(float, made)
    for position in sorted(found.routes):
        routes = found.routes[position]
        net = sum(effect for _, effect in routes)
        harmful = [(user, effect) for user, effect in routes if effect * net > 0]
        total = sum(effect for _, effect in harmful)
        if shares[position] > 0:
            for user, effect in harmful:
                shares[user] += shares[position] * float(effect / total)
    for position, removable in found.removable.items():
        # Errors that meet at a step may cancel there, and then it passes on less than it was given.
        shares[position] = min(shares[position], max(abs(removable), made.get(position, 0.0)))
    return {position: min(1.0, share) for position, share in shares.items() if share > 0}


def blame(steps: Sequence[Step], found: Contributions, result: Both, precision: int) -> Blame | None:
    """`precision` is the kernel's, in bits. There is nothing to blame for an exact result."""
    made = sizes(found)
    if not made:
        return None
    wrong = causes.wrong_bits(result, precision)
    charges = _charges(steps, found, made, wrong, precision)
    if wrong > causes.ROUNDING_BITS and sum(charges.values()) >= _EXPLAINED * wrong:
        position = _worst(steps, charges)
        cause = causes.cause(steps[position], precision) or "narrowing"
        if cause == "narrowing":
            return Blame(position, cause)
        lost = causes.bits_lost(steps[position], precision)
        return Blame(position, cause, min(lost, wrong))
    position = _worst(steps, made)
    step = steps[position]
    is_harmful = wrong > causes.ROUNDING_BITS
    # An absorbed correction is an ordinary last rounding. An exact operand that is absorbed is worth a word.
    is_notable = is_harmful or all(operand.relative == 0 for operand in step.operands)
    if is_notable and causes.cause(step, precision) == "absorption":
        return Blame(position, "absorption")
    return Blame(position, "rounding" if is_harmful else "")


def _charges(
    steps: Sequence[Step], found: Contributions, made: Mapping[int, float], wrong: float, precision: int
) -> dict[int, float]:
    """In bits of the result, of which `wrong` are wrong."""
    charges: dict[int, float] = {}
    # For each step, how many of its wrong bits stay wrong all the way to the result.
    lasting: dict[int, float] = {}
    shares = carried(found, made)
    for position in sorted({*shares, *found.removable}, reverse=True):
        step = steps[position]
        share = shares.get(position, 0.0)
        later = [lasting[user] for user, _ in found.routes.get(position, ()) if user in lasting]
        lasting[position] = min(causes.wrong_bits(step.result, precision), max(later, default=wrong), wrong)
        cause = causes.cause(step, precision)
        own = made.get(position, 0.0)
        if step.is_decision or cause in ("approximation", "overflow", "outside the domain"):
            charges[position] = own * wrong
            continue
        # Every rounding to a narrower format costs its bits, and not only the first on a path.
        charge = own * min(wrong, max(0, precision - step.instr.value.type.format.precision))
        # An error that offsets the others is not the one to mend first.
        if cause not in ("", "absorption") and found.removable.get(position, 1.0) > 0:
            lost = lasting[position] - causes.wrong_bits_before(step, precision)
            charge = max(charge, share * lost)
        if charge > 0:
            charges[position] = charge
    return charges


def _worst(steps: Sequence[Step], amounts: Mapping[int, float]) -> int:
    """The worst pass of the operation whose passes add up to most."""
    passes = defaultdict(list)
    for position in sorted(amounts):
        passes[id(steps[position].instr)].append(position)
    worst = max(passes.values(), key=lambda positions: sum(amounts[position] for position in positions))
    return max(worst, key=lambda position: amounts[position])
