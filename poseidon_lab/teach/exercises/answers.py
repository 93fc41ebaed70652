"""Reading and running what a student hands in, so that whatever is wrong with it becomes a hint."""

import inspect
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from poseidon_lab.api import Disassembly, Kernel, LabError, disassemble

Array: TypeAlias = NDArray[Any]
# This is what `Disassembly.jit` returns.
Compiled: TypeAlias = Callable[..., Any]


class NotYet(Exception):
    """The answer is refused. The message is the hint, and continues the words "Not yet:"."""


def described(answer: Any) -> str:
    """Describe an answer of the wrong type in a few words, however large it is."""
    if answer is None or isinstance(answer, str | bool | float):
        return reprlib.repr(answer)
    return f"a value of type {type(answer).__name__}"


def python_function(answer: Any, arguments: Sequence[str]) -> Callable[..., Any]:
    """Return the student's function, or refuse an answer that cannot be called with `arguments` by position."""
    function = answer.python if isinstance(answer, Kernel) else answer
    listed = ", ".join(arguments)
    if not inspect.isfunction(function):
        raise NotYet(f"the answer is a function of ({listed}) that you write, not {described(answer)}.")
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise NotYet(f"the function must take the arguments ({listed}).") from None
    return function


def read_function(
    answer: Any, arguments: Sequence[str], advice: str, example: float | Array = 0.0
) -> Disassembly:
    """Read the answer as a kernel that returns one number, and whose `arguments` each have the type of `example`.

    Raise `NotYet` for any other answer. `advice` goes into the hint, and says what to write in place of code that
    the lab cannot read. Reading the answer as a kernel lets a check see every path and every operation's format,
    and rules out a call to a library that would do the exercise.
    """
    function = python_function(answer, arguments)
    # The student may have renamed the arguments, and added others with defaults.
    names = list(inspect.signature(function).parameters)[: len(arguments)]
    try:
        code = disassemble(function, dict.fromkeys(names, example))
    except LabError as error:
        raise NotYet(f"the check cannot use this function.\n{error}\n{advice}") from None
    has_one_scalar_result = code.result_ranks == (0,)
    if not has_one_scalar_result:
        raise NotYet("the function must return one number, and change no argument.")
    return code


def run(compiled: Compiled, *arguments: Array) -> Array:
    """Call the compiled answer and return its results as float64. Raise `NotYet` if it stops with an error.

    Answers are run compiled because compiled code stops an endless loop, where Python would hang the notebook.
    """
    try:
        results = compiled(*arguments)
    except LabError as error:
        raise NotYet(f"the function stops before it has a result:\n{error}") from None
    return np.asarray(results, np.float64)


def worst_of(errors: Array) -> tuple[int, float]:
    """Return the position and the size of the largest error. A NaN counts as infinite."""
    sizes = np.where(np.isnan(errors), np.inf, np.abs(errors))
    position = int(sizes.argmax())
    return position, float(sizes[position])
