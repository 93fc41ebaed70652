"""Which step of a trace answers for a result's error.

The step that makes an error is often not the one to mend: a subtraction that cancels makes none. So each
contribution is followed on its way to the result. A step is charged with the bits that it loses and that are
never regained, in proportion to the share of the error that passes through it.

`precision` is always the kernel's, in significand bits, and mappings are by a step's position.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from poseidon_lab.reference import causes
from poseidon_lab.reference.contributions import Contributions
from poseidon_lab.reference.lockstep import Step
from poseidon_lab.reference.pairs import Pair

# The steps with a cause must explain this share of the wrong bits. Otherwise plain rounding explains more.
_EXPLAINED_SHARE = 0.5
# A step with one of these causes makes its error outright, and does not magnify an earlier one.
_OUTRIGHT_CAUSES = ("approximation", "overflow", "outside the domain")


@dataclass(frozen=True)
class Blame:
    position: int
    # A key of `causes.EXPLANATIONS`. It is empty where the result is as good as a rounding or two leave it.
    cause: str
    # How many of the result's bits the step's loss comes to, if it is blamed for a loss.
    bits: float = 0.0


def shares_made(contributions: Contributions) -> dict[int, float]:
    """Return the size of each contribution, as a share of the sum of all their sizes.

    If any contribution is infinite or NaN, the first such one has the whole share.
    """
    made = contributions.made
    for position, amount in made.items():
        if not amount.is_finite():
            return {position: 1.0}
    total = sum(abs(amount) for amount in made.values())
    return {position: float(abs(amount) / total) for position, amount in made.items() if amount != 0}


def shares_carried(contributions: Contributions, made: Mapping[int, float]) -> dict[int, float]:
    """Return the share of the error that each step makes or passes on, given the shares that are `made`.

    A value's share splits among its uses by their effects. A use that works against the value's net effect
    corrects its error, as the low part of a compensated sum does, and so carries none of it.
    """
    shares = defaultdict(float, made)
    for position in sorted(contributions.routes):
        share = shares[position]
        if not share > 0:
            continue
        routes = contributions.routes[position]
        net_effect = sum(route.effect for route in routes)
        harmful = [route for route in routes if route.effect * net_effect > 0]
        harmful_effect = sum(route.effect for route in harmful)
        for route in harmful:
            shares[route.user] += share * float(route.effect / harmful_effect)
    for position, removable in contributions.removable.items():
        # Errors that meet at a step may cancel there, and then it passes on less than it was given.
        most = max(abs(removable), made.get(position, 0.0))
        shares[position] = min(shares[position], most)
    return {position: min(1.0, share) for position, share in shares.items() if share > 0}


def blame(steps: Sequence[Step], contributions: Contributions, result: Pair, precision: int) -> Blame | None:
    """Name the step that answers for most of the error of `result`, or return None if it has no error.

    If the result has more wrong bits than rounding leaves, and the steps' losses explain enough of them, the blame
    goes to the largest loss. Otherwise it goes to the largest contribution, as an absorption or as plain rounding.
    """
    made = shares_made(contributions)
    if not made:
        return None
    wrong_bits = causes.wrong_bits(result, precision)
    is_harmful = wrong_bits > causes.ROUNDING_BITS
    if is_harmful:
        charges = _charges(steps, contributions, made, wrong_bits, precision)
        if sum(charges.values()) >= _EXPLAINED_SHARE * wrong_bits:
            return _blame_for_loss(steps, _worst_step(steps, charges), wrong_bits, precision)
    position = _worst_step(steps, made)
    step = steps[position]
    # A harmless absorption is reported only if its operands are exact. Otherwise it is an ordinary last rounding.
    is_notable = is_harmful or all(operand.is_exact for operand in step.operands)
    if is_notable and causes.cause(step, precision) == "absorption":
        return Blame(position, "absorption")
    return Blame(position, "rounding" if is_harmful else "")


def _blame_for_loss(steps: Sequence[Step], position: int, wrong_bits: float, precision: int) -> Blame:
    """Return the blame for the step at `position`. If it has no cause, it was charged for its narrow format."""
    step = steps[position]
    cause = causes.cause(step, precision)
    if cause in ("", "narrowing"):
        return Blame(position, "narrowing")
    return Blame(position, cause, bits=min(causes.bits_lost(step, precision), wrong_bits))


def _charges(
    steps: Sequence[Step],
    contributions: Contributions,
    made: Mapping[int, float],
    wrong_bits: float,
    precision: int,
) -> dict[int, float]:
    """Return how many of the result's `wrong_bits` each step is charged with.

    A decision, or a step that makes its error outright, is charged in proportion to the share that it makes. Any
    other step gets the larger of two charges: for the bits that its format lacks, and for the bits that it loses for
    good.
    """
    carried = shares_carried(contributions, made)
    last_to_first = sorted({*carried, *contributions.removable}, reverse=True)
    lasting = _lasting_wrong_bits(steps, contributions, last_to_first, wrong_bits, precision)
    charges: dict[int, float] = {}
    for position in last_to_first:
        step = steps[position]
        cause = causes.cause(step, precision)
        share_made = made.get(position, 0.0)
        if step.is_decision or cause in _OUTRIGHT_CAUSES:
            charges[position] = share_made * wrong_bits
            continue
        # Every rounding to a narrower format costs its bits, and not only the first on a path.
        missing_bits = max(0, precision - step.instr.value.type.format.precision)
        charge = share_made * min(wrong_bits, missing_bits)
        # An error that offsets the other steps' errors is not the one to mend first.
        adds_to_the_error = contributions.removable.get(position, 1.0) > 0
        if cause not in ("", "absorption") and adds_to_the_error:
            lost_for_good = lasting[position] - causes.wrong_bits_before(step, precision)
            charge = max(charge, carried.get(position, 0.0) * lost_for_good)
        if charge > 0:
            charges[position] = charge
    return charges


def _lasting_wrong_bits(
    steps: Sequence[Step],
    contributions: Contributions,
    last_to_first: Sequence[int],
    wrong_bits: float,
    precision: int,
) -> dict[int, float]:
    """Return, for each of these steps, how many of its wrong bits stay wrong on some route to the result."""
    lasting: dict[int, float] = {}
    for position in last_to_first:
        routes = contributions.routes.get(position, ())
        in_users = max((lasting[route.user] for route in routes if route.user in lasting), default=wrong_bits)
        lasting[position] = min(causes.wrong_bits(steps[position].result, precision), in_users, wrong_bits)
    return lasting


def _worst_step(steps: Sequence[Step], amounts: Mapping[int, float]) -> int:
    """Find the instruction whose steps' amounts add up to most, and return its step with the largest amount."""
    by_instruction = defaultdict(list)
    for position in sorted(amounts):
        # The steps of a loop's passes all refer to the same instruction object.
        by_instruction[id(steps[position].instr)].append(position)

    def total(positions: Sequence[int]) -> float:
        return sum(amounts[position] for position in positions)

    worst_instruction = max(by_instruction.values(), key=total)
    return max(worst_instruction, key=lambda position: amounts[position])
