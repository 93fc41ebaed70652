"""Lesson 3: is the problem bad, or the formula?"""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from poseidon_lab.api import conditioning
from poseidon_lab.teach.exercises.answers import NotYet, described

_VERDICTS = ("accurate", "unstable formula", "ill-conditioned problem")
# Each case is a formula and the range of its argument.
_CASES = {
    "a": (lambda x: math.sqrt(x * x + 1) - x, (1e4, 1e7)),
    "b": (lambda x: x - 1, (1.0001, 1.001)),
    "c": (lambda x: x - 1, (1e4, 1e7)),
    "d": (lambda x: math.sin(x), (1e4, 1e7)),
}


class _TypicalPoint(NamedTuple):
    """The commonest verdict among a case's points, their median condition number, and their median error."""

    verdict: str
    condition: float
    ulps: float


def check(answer: Any) -> str:
    """Accept a dict that gives each case the verdict that `conditioning` gives to most of its points."""
    if not isinstance(answer, Mapping):
        raise NotYet(f"the answer is a dict from each case's letter to its verdict, not {described(answer)}.")
    given = {case: _verdict_given(answer, case) for case in _CASES}
    for case in _CASES:
        typical = _typical_point(case)
        if given[case] != typical.verdict:
            raise NotYet(
                f"in case {case}, a typical condition number is {typical.condition:.2g}, and a typical error "
                f"{typical.ulps:.2g} ULPs. Which of the two is large, if any?"
            )
    return "conditioning depends on the inputs as well as on the function."


def _verdict_given(answer: Mapping[Any, Any], case: str) -> str:
    """Return the student's verdict on a case, without regard to letter case or to spaces around it."""
    if case not in answer:
        raise NotYet(f"the dict has no verdict for {case!r}.")
    given = answer[case]
    if isinstance(given, str) and given.strip().lower() in _VERDICTS:
        return given.strip().lower()
    listed = ", ".join(map(repr, _VERDICTS))
    raise NotYet(f"case {case} needs one of {listed}, not {described(given)}.")


@cache
def _typical_point(case: str) -> _TypicalPoint:
    formula, ends = _CASES[case]
    points = conditioning(formula, {"x": ends}).to_frame()
    return _TypicalPoint(
        verdict=str(points["verdict"].mode()[0]),
        condition=points["condition"].median(),
        ulps=points["error_ulps"].median(),
    )
