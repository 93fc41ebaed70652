"""Keeps the sizes of the explored CUDA launch, which are constants in the kernel, out of the user's text."""

from poseidon_lab.patches.c.slots import Slot
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.tokens import CannotPatch, names_in

_REGISTERS = frozenset(["threadIdx", "blockIdx", "blockDim", "gridDim"])


def require_any_launch(source: Source, slot: Slot, new_code: str) -> None:
    """Raise if the slot's value depends on the launch through a name that its new code no longer reads."""
    if (_depending_on_launch(source) & source.text.names(slot.run)) - names_in(new_code):
        line = source.text.line(slot.run.start)
        raise CannotPatch(f"the new code for line {line} may be right for one launch only")


def _depending_on_launch(source: Source) -> set[str]:
    """Return the registers, and the variables that are computed from them other than through an index."""
    names = set(_REGISTERS)
    for statement in source.body.walk():
        if statement.kind != "simple" or names.isdisjoint(_names_outside_subscripts(source, statement.run)):
            continue
        for name, writes in source.assignments.items():
            if any(write in statement.run for write in writes):
                names.add(name)
    return names


def _names_outside_subscripts(source: Source, run: range) -> set[str]:
    text = source.text
    inside = {each for index in run if text[index] == "[" for each in range(index, text.after(index))}
    return {text[index] for index in run if index not in inside}
