"""Lesson 3: is the problem bad, or the formula?"""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

from poseidon_lab.teach.errors import conditioning
from poseidon_lab.teach.exercises.answers import NotYet, described

_VERDICTS = ("accurate", "unstable formula", "ill-conditioned problem")
_CASES = {
    "a": (lambda x: math.sqrt(x * x + 1) - x, (1e4, 1e7)),
    "b": (lambda x: x - 1, (1.0001, 1.001)),
    "c": (lambda x: x - 1, (1e4, 1e7)),
    "d": (lambda x: math.sin(x), (1e4, 1e7)),
}


def check(answer: Any) -> str:
    if not isinstance(answer, Mapping):
        raise NotYet(f"the answer is a dict from each case's letter to its verdict, not {described(answer)}.")
    given = {case: _verdict_given(answer, case) for case in _CASES}
    for case in _CASES:
        verdict, condition, ulps = _typical_point(case)
        if given[case] != verdict:
            raise NotYet(
                f"in case {case}, a typical condition number is {condition:.2g}, and a typical error "
                f"{ulps:.2g} ULPs. Which of the two is large, if any?"
            )
    return "conditioning depends on the inputs as well as on the function."


def _verdict_given(answer: Mapping[Any, Any], case: str) -> str:
    if case not in answer:
        raise NotYet(f"the dict has no verdict for {case!r}.")
    given = answer[case]
    if isinstance(given, str) and given.strip().lower() in _VERDICTS:
        return given.strip().lower()
    listed = ", ".join(map(repr, _VERDICTS))
    raise NotYet(f"case {case} needs one of {listed}, not {described(given)}.")


@cache
def _typical_point(case: str) -> tuple[str, float, float]:
    """The commonest verdict, the median condition number and the median error."""
    formula, ends = _CASES[case]
    points = conditioning(formula, {"x": ends}).to_frame()
    return str(points["verdict"].mode()[0]), points["condition"].median(), points["error_ulps"].median()
