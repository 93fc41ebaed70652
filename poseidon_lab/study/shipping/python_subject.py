"""The Python function of a study, as the subject of a patch. A saved study finds it in its file again."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from poseidon_lab.calls.call import Call
from poseidon_lab.calls.origin import origin_of
from poseidon_lab.calls.printed_program import value_of
from poseidon_lab.calls.reading import read_calls
from poseidon_lab.errors import LabError
from poseidon_lab.files import read_bytes
from poseidon_lab.frontends.partial.nodes import Fixed
from poseidon_lab.frontends.python import python_kernel
from poseidon_lab.frontends.python.capture import Builtin, Captured, NamedReal, Opaque
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.kernel import ArgumentType, Kernel
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.ir.values import Const
from poseidon_lab.patches.python.finding import function_at
from poseidon_lab.patches.python.subject import Subject, plain_function
from poseidon_lab.patches.python.text import SourceText
from poseidon_lab.study.listing import listing
from poseidon_lab.study.state import StudyState

# A function is read again from so many of the study's points, which show the lines that its calls execute.
_POINTS_READ = 64


def kernel_with_function(state: StudyState) -> Kernel | None:
    """Return the study's kernel with its Python function, or None if it came from none."""
    kernel = state.request.kernel
    if kernel.python is None and kernel.python_place:
        return _read_again(state, *kernel.python_place)
    return kernel if kernel.python else None


def subject_of(kernel: Kernel) -> Subject:
    return Subject(kernel.python, _fixed_arguments(kernel), _constants(kernel))


def _fixed_arguments(kernel: Kernel) -> dict[str, Any]:
    origin = origin_of(kernel)
    arguments = origin.needed_interface().pattern.arguments if origin else ()
    return {node.path[0]: node.value for node in arguments if isinstance(node, Fixed)}


def _constants(kernel: Kernel) -> Mapping[str, Any]:
    """Return the values that the kernel has taken from outside its arguments, by name."""
    if origin := origin_of(kernel):
        return {each.name: each.expected for each in origin.needed_interface().constants}
    # Only the definition of a Python kernel has the attribute `captured`.
    pending = [getattr(kernel.definition, "captured", None)]
    constants = {}
    while pending:
        captured = pending.pop()
        for name, value in captured.free.items() if isinstance(captured, Captured) else ():
            pending.append(value)
            if not isinstance(value, Captured | Builtin | NamedReal | Opaque):
                constants[name] = value
    return constants


def _read_again(state: StudyState, file: str, name: str) -> Kernel:
    """Return the kernel that a file gives now. Raise a LabError unless it is the study's."""
    path = Path(file)
    saved = state.request.kernel
    if not path.is_file():
        raise LabError(f"The patch needs {path}, which is not there. Put the source beside the saved study.")
    changed = LabError(f"{path} has changed since {saved.name} was read from it. Explore it again.")
    # The file is run only if it has the lines that the study came from.
    lines = [line.strip() for line in SourceText(read_bytes(path), path.name).lines]
    for (listed_file, number), text in listing(saved).items():
        if listed_file == path.name and lines[number - 1 : number] != [text.strip()]:
            raise changed
    function = function_at(path, name)
    if origin_of(saved):
        kernel = read_calls(function, _calls_of(state)).kernel
    else:
        precision = F32 if all(param.type is not F64 for param in saved.body.params) else F64
        signature = {param.name: ArgumentType(param.type, param.rank) for param in saved.body.params}
        kernel = python_kernel(plain_function(function), saved.name, precision).specialized(signature)
    if _computations(kernel.body) != _computations(saved.body):
        raise changed
    return replace(kernel, name=saved.name)


def _calls_of(state: StudyState) -> list[Call]:
    origin = origin_of(state.request.kernel)
    assert origin
    pattern = origin.needed_interface().pattern
    points = state.runs.needed_scoring().sample.points
    calls = []
    for row in range(0, points.count, max(1, points.count // _POINTS_READ)):
        values = {one.name: value_of(one, points.take(slice(row, row + 1)), {}) for one in pattern.inputs}
        built = pattern.build(lambda one, values=values: values[one.name])  # type: ignore[misc]
        calls.append(Call(built.args, built.kwargs))
    return calls


def _computations(function: Function) -> list[tuple[Any, ...]]:
    """Return the floating-point operations with their constants and lines, which other example calls do not alter."""
    operations = [instr for instr in function.instructions() if isinstance(instr, Operation)]
    return [
        (instr.op, instr.location, [arg.spelling for arg in instr.args if isinstance(arg, Const)])
        for instr in operations
    ]
