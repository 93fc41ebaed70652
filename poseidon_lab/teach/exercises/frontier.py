"""Lesson 6: the cheapest choice under a limit on the worst error, which the frontier of means does not show."""

from typing import Any

from poseidon_lab.api import Choice, LabError, Study
from poseidon_lab.teach.exercises.answers import NotYet, described

# The exercise states this.
_MOST_ULPS = 1e7

# Two choices with the same operations differ in cost only by the rounding of a sum of prices.
_SAME_COST = 1e-6


def check(answer: Any, study: Study) -> str:
    """Accept a choice of `study` whose worst error is within the limit, if the study has no cheaper one."""
    if not isinstance(answer, Choice):
        raise NotYet(f"the answer is one choice, such as study.pick returns, not {described(answer)}.")
    try:
        # `compare` refuses a choice of another study. Its result is not needed.
        study.compare(answer)
    except LabError:
        raise NotYet("that choice belongs to another study. Take one from this lesson's study.") from None
    # Confirming attacks the choice, and may find a worse point than the sample has.
    if answer.max_ulp > _MOST_ULPS or answer.confirm().max_ulp > _MOST_ULPS:
        raise NotYet(
            f"its mean error is {answer.error:.1e}, but its worst point is {answer.max_ulp:.3g} ULPs off. "
            "See help(study.pick) for a target other than the mean."
        )
    try:
        cheapest = study.pick(max_ulp=_MOST_ULPS)
    except LabError:
        # The student combined candidates by hand, and did better than all that the study tried.
        cheapest = answer
    if answer.cost > cheapest.cost + _SAME_COST:
        raise NotYet(
            f"it is accurate enough and costs {answer.cost:.4f}, but {cheapest.cost:.4f} would do. "
            "The frontier and tau go by the mean. See help(study.pick) for a target that does not."
        )
    return f"it costs {answer.cost:.4f}, and the worst error seen is {answer.max_ulp:.3g} ULPs."
