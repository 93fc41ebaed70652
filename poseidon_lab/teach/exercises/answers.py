"""Reading and running what a student hands in, so that whatever is wrong with it becomes a hint."""

import inspect
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.loading import kernel as make_kernel
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import ArgumentType, Kernel
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

_NUMBER = ArgumentType()


class NotYet(Exception):
    """The answer is refused. The message is the hint, and continues the words "Not yet:"."""


def described(answer: Any) -> str:
    """A few words for an answer of the wrong type, however large it is."""
    if answer is None or isinstance(answer, str | bool | float):
        return reprlib.repr(answer)
    return f"a value of type {type(answer).__name__}"


def python_function(answer: Any, arguments: Sequence[str]) -> Callable[..., Any]:
    """The student's own function, once it is known to take `arguments` by position."""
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
    answer: Any, arguments: Sequence[str], advice: str, argument_type: ArgumentType = _NUMBER
) -> Function:
    """The answer in the lab's IR, as a function that returns one number.

    The IR holds every path, and the format of every operation. It cannot hold a call to a library that would
    do the exercise. `advice` says what to write in place of code that the lab cannot read.
    """
    function = python_function(answer, arguments)
    names = list(inspect.signature(function).parameters)[: len(arguments)]
    try:
        body = make_kernel(function).specialized(dict.fromkeys(names, argument_type)).body
    except LabError as error:
        raise NotYet(f"the check cannot use this function.\n{error}\n{advice}") from None
    if len(body.results) != 1 or body.buffers:
        raise NotYet("the function must return one number, and change no argument.")
    return body


def run(body: Function, *arguments: Array) -> Array:
    """The results as float64. Compiled code stops an endless loop, where Python would hang the notebook."""
    try:
        results = CompiledKernel(CpuProgram(body, optimize=False), {})(*arguments)
    except LabError as error:
        raise NotYet(f"the function stops before it has a result:\n{error}") from None
    return np.asarray(results, np.float64)


def worst_of(errors: Array) -> tuple[int, float]:
    """The position and size of the largest error. A NaN counts as infinite."""
    sizes = np.where(np.isnan(errors), np.inf, np.abs(errors))
    position = int(sizes.argmax())
    return position, float(sizes[position])
