"""The checks of the course's exercises, in a file per lesson.

The entry point is `check`. A lesson's own `check` returns what to say of a right answer, and raises `NotYet` with
a hint for any other.
"""

from collections.abc import Callable
from typing import Any

from poseidon_lab.api import LabError, Study
from poseidon_lab.teach.exercises import (
    cancellation,
    conditioning,
    floats,
    frontier,
    mixed_precision,
    rewrite_string,
    strict_regions,
    summation,
    tensor_cores,
)
from poseidon_lab.teach.exercises.answers import NotYet

_CHECKS: dict[int, Callable[[Any], str]] = {
    1: floats.check,
    2: cancellation.check,
    3: conditioning.check,
    4: summation.check,
    5: mixed_precision.check,
    7: strict_regions.check,
    9: tensor_cores.check,
}
_CHECKS_IN_A_STUDY: dict[int, Callable[[Any, Study], str]] = {
    6: frontier.check,
    8: rewrite_string.check,
}


def check(lesson: int, answer: Any, study: Study | None = None) -> None:
    """Judge an answer to a lesson's exercise, and print "Right:" with a comment or "Not yet:" with a hint.

    Lessons 6 and 8 ask for something out of a study, and need that `study`.

    >>> lab.teach.check(1, 2**24)
    Not yet: binary32 holds 16,777,216. How many bits does lab.teach.bits(1, 'binary32') show?
    """
    lessons = sorted([*_CHECKS, *_CHECKS_IN_A_STUDY])
    if not isinstance(lesson, int) or lesson not in lessons:
        raise LabError(f"The lessons are numbered from {lessons[0]} to {lessons[-1]}, not {lesson!r}.")
    try:
        print("Right:", _praise_for(lesson, answer, study))
    except NotYet as hint:
        print("Not yet:", hint)


def _praise_for(lesson: int, answer: Any, study: Study | None) -> str:
    """Run the lesson's check. Return what to say of a right answer, and raise `NotYet` for a wrong one."""
    if lesson in _CHECKS:
        return _CHECKS[lesson](answer)
    if not isinstance(study, Study):
        raise NotYet("the check needs the lesson's study. Run again the cell that calls lab.explore.")
    return _CHECKS_IN_A_STUDY[lesson](answer, study)
