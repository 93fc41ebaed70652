"""Lesson 1: the least positive integer that binary32 cannot hold."""

import numbers
from typing import Any

from poseidon_lab.api import bits
from poseidon_lab.teach.exercises.answers import NotYet, described

# The significand has 24 bits, so this is the first integer that needs one more.
_FIRST_MISSING = 2**24 + 1


def check(answer: Any) -> str:
    """Accept the least positive integer that binary32 cannot hold. Raise `NotYet` with a hint for any other answer."""
    count = _whole_number(answer)
    if count < 1:
        raise NotYet("the answer is a positive integer.")
    if bits(count, "binary32").value == count:
        raise NotYet(f"binary32 holds {count:,}. How many bits does lab.teach.bits(1, 'binary32') show?")
    if count > _FIRST_MISSING:
        raise NotYet("binary32 misses that one, but a smaller one too. Where does a ULP first exceed 1?")
    return "the count sticks just below it, however often 1 is added."


def _whole_number(answer: Any) -> int:
    if isinstance(answer, numbers.Integral) and not isinstance(answer, bool):
        return int(answer)
    if isinstance(answer, float) and answer.is_integer():
        return int(answer)
    raise NotYet(f"the answer is a positive integer, not {described(answer)}.")
