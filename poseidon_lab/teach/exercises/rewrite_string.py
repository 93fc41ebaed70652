"""Lesson 8: a -poseidon-apply-rewrites string of precision changes."""

import os
from typing import Any

from poseidon_lab.api import LabError, Study
from poseidon_lab.teach.exercises.answers import NotYet, described

# The exercise states this.
_MOST_ERROR = 1e-10

_ADVICE = "Give levels.apply a row of the table above, and take that choice's apply_rewrites."


def check(answer: Any, study: Study) -> str:
    """Accept a string that changes only precisions in `study`, and keeps the mean error within the limit."""
    if not isinstance(answer, str):
        raise NotYet(f"the answer is a string, not {described(answer)}. {_ADVICE}")
    if os.path.isdir(answer):
        raise NotYet(f"that names a folder, and the answer is the string itself. {_ADVICE}")
    try:
        choice = study.apply(answer)
    except LabError as error:
        raise NotYet(f"that is no string for this kernel. {_ADVICE}\n{error}") from None
    if not choice.rows:
        raise NotYet(f"the string changes nothing. {_ADVICE}")
    if set(choice.candidates["kind"]) != {"precision"}:
        raise NotYet("the string holds a rewrite. Only the PT units are precision changes.")
    # The test is negated so that an error of NaN fails it too.
    if not choice.error <= _MOST_ERROR:
        raise NotYet(f"its mean error is {choice.error:.1e}. Keep more operations in binary64.")
    return f"{answer.strip()} costs {choice.cost:.2f}, with a mean error of {choice.error:.1e}."
