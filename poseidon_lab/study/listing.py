"""The lines of the user's source that a kernel came from."""

from collections.abc import Iterator
from contextlib import suppress

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text
from poseidon_lab.frontends.python.capture import Captured
from poseidon_lab.ir.kernel import Kernel


def listing(kernel: Kernel) -> dict[tuple[str, int], str]:
    """By file and line. Where the whole text is not at hand, only the lines that hold an instruction."""
    if kernel.saved:
        return dict(kernel.saved[1])
    places = (instr.location for instr in kernel.body.instructions())
    lines = {(place.file, place.line): place.text for place in places if place and place.text}
    for function in _functions(getattr(kernel.definition, "captured", None)):
        lines |= {(function.file, line): text.rstrip() for line, text in function.lines.items()}
    if kernel.imported and (own := [line for file, line in lines if file == kernel.imported.file.name]):
        with suppress(LabError):
            name, texts = kernel.imported.file.name, read_text(kernel.imported.file, "replace").split("\n")
            whole = {(name, n): text for n, text in enumerate(texts, 1) if min(own) - 1 <= n <= max(own) + 1}
            # The file may have been edited since.
            if all(whole.get((name, line), "").strip() == lines[name, line] for line in own):
                lines |= whole
    return dict(sorted(lines.items()))


def _functions(captured: object) -> Iterator[Captured]:
    if isinstance(captured, Captured):
        for value in captured.free.values():
            yield from _functions(value)
        yield captured
