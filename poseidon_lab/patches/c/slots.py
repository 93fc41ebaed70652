"""The expressions of a function that can be replaced.

A slot is an initializer, the right-hand side of an assignment, a returned expression, or a part of one of those.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.values import Value
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.statements import Statement, is_declaration, is_jump
from poseidon_lab.patches.c.tokens import ASSIGNMENTS, STEPS, Text


@dataclass(frozen=True, eq=False)
class Slot:
    kind: Literal["assignment", "return", "part"]
    run: range
    statement: Statement
    # An assignment has the token of its operator, and the run that it assigns to.
    operator: int = 0
    target: range = range(0)
    # Whether it is evaluated first whenever its statement runs, so that new statements may stand in front of that.
    is_first: bool = True

    @property
    def extent(self) -> range:
        """The tokens at which its instructions may stand."""
        return range(self.target.start, self.run.stop) if self.kind == "assignment" else self.run


def slots_of(source: Source) -> list[Slot]:
    """Return the slots in the order of the text, each after its own parts."""
    text = source.text
    slots: list[Slot] = []
    for statement in source.body.walk():
        if statement.kind != "simple" or text[statement.run.stop - 1] != ";":
            continue
        run = range(statement.run.start, statement.run.stop - 1)
        if text[run.start] == "return" and len(run) > 1:
            slots += _with_parts(text, Slot("return", run[1:], statement))
        if is_jump(text, statement):
            continue
        declares = is_declaration(text, statement.run)
        for position, piece in enumerate(text.split(run)):
            operator = text.find(piece, ASSIGNMENTS)
            if operator is None:
                slots += _parts(text, Slot("part", piece, statement, is_first=not position))
                continue
            target = range(operator - 1 if declares else piece.start, operator)
            slot = Slot(
                "assignment", range(operator + 1, piece.stop), statement, operator, target, not position
            )
            if text[operator] != "=":
                slots += _with_parts(text, Slot("part", slot.run, statement, is_first=not position))
                slots.append(slot)
            else:
                slots += _with_parts(text, slot)
    return [slot for slot in slots if slot.run and _is_pure(source, slot)]


def _with_parts(text: Text, slot: Slot) -> list[Slot]:
    return [*_parts(text, slot), slot]


def _parts(text: Text, slot: Slot) -> Iterator[Slot]:
    """Yield the arms of a conditional, the items of a list in braces, or the arguments of a function of the user's."""
    run = without_parentheses(text, slot.run)
    if not run:
        return
    question = text.find(run, ["?"])
    colon = text.find(run, [":"])
    if question is not None and colon is not None and text.find(range(question + 1, colon), ["?"]) is None:
        for arm in (range(question + 1, colon), range(colon + 1, run.stop)):
            yield from _with_parts(text, Slot("part", arm, slot.statement, is_first=False))
        return
    *head, last = text.outermost(run)
    is_call = text[last] == "(" and bool(head) and all(text.is_name(i) or text[i] in "::<>" for i in head)
    if text[last] == "{" or (is_call and not _is_library(text[last - 1])):
        for item in text.split(range(last + 1, run.stop - 1)):
            designation = text.find(item, ["="])
            item = item if designation is None else range(designation + 1, item.stop)
            yield from _with_parts(text, Slot("part", item, slot.statement, is_first=slot.is_first))


def _is_library(name: str) -> bool:
    return name in OPERATORS or name.removesuffix("f") in OPERATORS


def without_parentheses(text: Text, run: range) -> range:
    while run and text[run.start] == "(" and text.after(run.start) == run.stop:
        run = run[1:-1]
    return run


def _is_pure(source: Source, slot: Slot) -> bool:
    """Whether the slot only computes a value, so that nothing is lost with its text."""
    text = source.text
    for index in slot.run:
        takes_address = text[index] == "&" and text[index - 1] in ("(", ",")
        is_directive = text.tokens[index].kind == "directive"
        if text[index] in ASSIGNMENTS or text[index] in STEPS or takes_address or is_directive:
            return False
    return source.effects.isdisjoint(slot.run)


def variables_of(function: Function, value: Value) -> list[tuple[str, int]]:
    """Return the variables that hold a value at some time, each with the line of its declaration."""
    pairs = (word.rpartition(":") for word in function.names.get(value.id, "").split())
    return [(name, int(line)) for name, colon, line in pairs if colon]
