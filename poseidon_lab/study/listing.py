"""The lines of the user's source that a kernel came from."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text
from poseidon_lab.frontends.python.capture import Captured
from poseidon_lab.ir.kernel import Kernel

# The name of a file, and the number of a line in it.
_Line: TypeAlias = tuple[str, int]


def listing(kernel: Kernel) -> dict[_Line, str]:
    """Return the text of the kernel's source by file and line, in order.

    Where the whole text is not at hand, only the lines that hold an instruction are listed.
    """
    if kernel.saved:
        _, saved_lines = kernel.saved
        return dict(saved_lines)
    lines = {}
    for instr in kernel.body.instructions():
        if instr.location and instr.location.text:
            lines[instr.location.file, instr.location.line] = instr.location.text
    # Only the definition of a Python kernel has the attribute `captured`, which holds its source.
    for function in _python_functions(getattr(kernel.definition, "captured", None)):
        for number, text in function.lines.items():
            lines[function.file, number] = text.rstrip()
    if kernel.imported:
        # The kernel came from a file by way of LLVM IR, which records only the lines of its instructions.
        lines |= _surrounding_lines(kernel.imported.file, lines)
    return dict(sorted(lines.items()))


def _python_functions(captured: object) -> Iterator[Captured]:
    """Yield a captured Python function and all that it calls. Any other value yields nothing."""
    if isinstance(captured, Captured):
        for value in captured.free.values():
            yield from _python_functions(value)
        yield captured


def _surrounding_lines(file: Path, known: Mapping[_Line, str]) -> dict[_Line, str]:
    """Return the file's lines from just before the first of its `known` lines to just after the last.

    The result is empty if no known line is in the file, if the file cannot be read, or if a known line has been
    edited since the kernel was loaded.
    """
    numbers = [number for name, number in known if name == file.name]
    if not numbers:
        return {}
    try:
        texts = read_text(file, errors="replace").split("\n")
    except LabError:
        return {}
    wanted = range(min(numbers) - 1, max(numbers) + 2)
    lines = {(file.name, number): text for number, text in enumerate(texts, 1) if number in wanted}
    is_unchanged = all(lines.get((file.name, n), "").strip() == known[file.name, n] for n in numbers)
    return lines if is_unchanged else {}
