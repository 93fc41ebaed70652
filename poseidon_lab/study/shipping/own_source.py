"""Python source of a choice in the user's own statements, where those can be shown to give the JIT's bits."""

import inspect
import linecache
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from poseidon_lab.calls.origin import origin_of
from poseidon_lab.calls.running import OutOfTime, Tracer
from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.errors import LabError
from poseidon_lab.ir import naming
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import FULL_RANGE, Primitive
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.types import F32
from poseidon_lab.patches.changes import Changes
from poseidon_lab.patches.python.draft import Draft
from poseidon_lab.patches.python.finding import imported_function
from poseidon_lab.patches.python.pieces import Style
from poseidon_lab.patches.python.splicing import Splicer
from poseidon_lab.patches.python.standalone import Standalone
from poseidon_lab.patches.python.subject import Subject, is_cell
from poseidon_lab.patches.python.trial import SPECIAL_VALUES
from poseidon_lab.solve.scoring import STEPS_FACTOR
from poseidon_lab.study.shipping.printed import defined
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.points import KernelStopped, Points, execute

# The text is compared with the JIT at this many of the study's points, and at as many with special values.
_POINTS = 128
# Python takes about a second for so many steps of loops. A kernel with long loops is tried at fewer points.
_MOST_STEPS = 2**16
_FEWEST_POINTS = 8
# Only an endless loop gets to this limit.
_SECONDS = 10.0


def own_source(state: StudyState, picks: Picks, header: str) -> str | None:
    """Return a module with the user's function and the picks spliced into it, or None if the printer must serve."""
    kernel = state.request.kernel
    chosen = emulated(state.versions.function(picks))
    function = _function_of(kernel)
    if function is None or state.runs.scoring is None or not _is_plain(chosen):
        return None
    try:
        path = function.__code__.co_filename
        subject = Subject(function, {}, {}, "".join(linecache.getlines(path)) if is_cell(path) else None)
        draft = Draft(subject)
        if picks:
            changes = Changes(state.versions.local(()), chosen)
            if Splicer(subject, kernel.body).write(draft, changes, Style(is_exact=True)) or not draft.edits:
                return None
            draft.copy_shared_helpers()
        text = Standalone(draft, kernel.body).text()
    except LabError:
        return None
    if not _gives_the_same_bits(state, picks, defined(text, subject.name)):
        return None
    return "".join(f"# {line}\n" for line in header.split("\n")) + text


def _function_of(kernel: Kernel) -> types.FunctionType | None:
    """Return the kernel's function if it is at the top of a file or a cell, and is called as the kernel is."""
    function = kernel.python or (kernel.python_place and imported_function(*kernel.python_place))
    if not isinstance(function, types.FunctionType) or hasattr(function, "__wrapped__") or origin_of(kernel):
        return None
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    is_called_alike = names == [param.name for param in kernel.body.params] and len(names) == len(parameters)
    has_its_name = function.__code__.co_qualname == kernel.name == naming.function_name(kernel.name)
    return function if is_called_alike and has_its_name else None


def _is_plain(function: Function) -> bool:
    """Whether a function has only binary64 floats, and no routine or primitive of the lab's own."""
    if any(value.type is F32 for value in function.home) or any(
        param.type is F32 for param in function.params
    ):
        return False
    return not any(
        FULL_RANGE in instr.flags or isinstance(instr, Primitive) for instr in function.instructions()
    )


def _gives_the_same_bits(state: StudyState, picks: Picks, printed: Callable[..., Any]) -> bool:
    """Compare the text with the JIT wherever that does not stop."""
    sample = state.runs.needed_scoring().sample
    count = min(_POINTS, _MOST_STEPS // max(1, sample.steps))
    if count < _FEWEST_POINTS:
        return False
    jit = state.runs.programs.for_scoring(picks)
    body = state.request.kernel.body
    tracer = Tracer(_SECONDS)
    for point in _points(sample.points, count):
        try:
            expected = np.concatenate(
                [each.ravel() for each in execute(jit, point, STEPS_FACTOR * sample.steps)]
            )
        except KernelStopped:
            continue
        arguments = [point.arrays[param.name][0].copy() for param in body.params]
        try:
            returned = tracer.call(printed, arguments, {})
        except (Exception, OutOfTime):
            return False
        results = (
            list(returned)
            if type(returned) is tuple and len(returned) > 1
            else [returned] * bool(body.results)
        )
        is_shaped_alike = all(isinstance(each, float) for each in results) and (
            body.results or returned is None
        )
        buffers = [array.ravel() for param, array in zip(body.params, arguments) if param.written]
        if not is_shaped_alike or _spelled(np.concatenate([results, *buffers])) != _spelled(expected):
            return False
    return True


def _points(points: Points, count: int) -> Iterator[Points]:
    """Yield single points of a sample, each followed by a copy in which about half the floats are special values."""
    rng = np.random.default_rng(0)
    for number in range(count):
        row = number % points.count
        point = points.take(slice(row, row + 1))
        yield point
        arrays = {name: array.copy() for name, array in point.arrays.items()}
        floats = [array for array in arrays.values() if array.dtype.kind == "f" and array.size]
        for position, array in enumerate(floats):
            if position == number % len(floats) or rng.random() < 0.5:
                turn = number // len(floats) if position == number % len(floats) else rng.integers(2**16)
                array.flat[rng.integers(array.size)] = SPECIAL_VALUES[turn % len(SPECIAL_VALUES)]
        yield Points(1, arrays)


def _spelled(values: Any) -> list[str]:
    """Return text in which the two zeros differ, and all NaNs are alike."""
    return [repr(float(value)) for value in values]
