"""Finds the roots of each slot: the kernel's instructions for it, with what the choice has in their place.

A slot has several roots if clang has unrolled a loop around it, and none if clang has merged it into other code.
"""

from collections.abc import Iterator, Sequence

from poseidon_lab.frontends.llvm.rereading import Position
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Operation, Phi, Select, Store
from poseidon_lab.ir.values import Operand, Value
from poseidon_lab.patches.c.matching import Matching
from poseidon_lab.patches.c.replacement import Root
from poseidon_lab.patches.c.slots import Slot, variables_of, without_parentheses
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.tokens import Text

_OPS_OF_SYMBOL = {"+": ("add", "sub", "fma"), "-": ("add", "sub", "fma"), "*": ("mul",), "/": ("div", "mul")}


def roots_of(
    source: Source, matching: Matching, slots: Sequence[Slot]
) -> tuple[dict[Slot, list[Root]], dict[Value, Slot]]:
    """Return the roots that the choice still needs, by slot, and the slot of each value that one computes."""
    written = matching.written
    finder = _Finder(source, written)
    returned = list(_returned(source, matching, [slot for slot in slots if slot.kind == "return"]))
    roots: dict[Slot, list[Root]] = {}
    defining: dict[Value, Slot] = {}
    for slot in slots:
        found = [root for root in returned if root.slot is slot]
        for store in finder.stores(slot):
            _, new = matching.stores[id(store)]
            found.append(Root(slot, store, store.stored, new.stored, use=(id(store), len(store.args) - 1)))
        if not found and slot.kind != "return":
            for value in finder.values(slot):
                defining[value] = slot
                if wanted := matching.counterpart(value):
                    found.append(Root(slot, written.definition[value], value, wanted))
        if found:
            roots[slot] = found
    return roots, defining


def _returned(source: Source, matching: Matching, slots: Sequence[Slot]) -> Iterator[Root]:
    """Follow the returned number back through the merges of paths, to the statements that return it."""
    written = matching.written
    text = source.text
    if len(written.results) != 1 or source.reading.result_type.kind != "float":
        return
    is_alone = sum(text[index] == "return" for index in source.body.run) == 1
    headers = cfg.loops(written)
    pending: list[tuple[Instr, Instr, int]] = [
        (written.exit_block.terminator, matching.chosen.exit_block.terminator, 0)
    ]
    found: dict[Slot, list[Root]] = {}
    while pending:
        reader, new_reader, position = pending.pop()
        given = reader.args[position]
        instr = written.definition_of(given)
        slot = _returning(source, written, given, slots)
        is_merge = isinstance(instr, Phi | Select) and written.home[instr.value] not in headers
        is_exit = isinstance(instr, Phi) and instr.location is None and instr.value.id not in written.names
        is_kept = given == new_reader.args[position] and matching.is_kept(given)
        if slot is None and is_alone and slots and instr and not (is_exit and is_kept):
            slot = slots[0]
        if slot:
            anchor = written.block[reader.sources[position]].terminator if isinstance(reader, Phi) else reader
            root = Root(slot, anchor, given, new_reader.args[position], use=(id(reader), position))
            found.setdefault(slot, []).append(root)
        elif instr and is_merge and is_kept:
            positions = range(isinstance(instr, Select), len(instr.args))
            pending += [(instr, matching.chosen.definition[instr.value], each) for each in positions]
    for slot, roots in found.items():
        # Several values with different places are the arms of a conditional, which have slots of their own.
        places = {
            source.token_of(instr.location) for root in roots if (instr := written.definition_of(root.given))
        }
        if len(places) <= 1 or len(slot.run) == 1:
            yield from roots


def _returning(source: Source, written: Function, operand: Operand, slots: Sequence[Slot]) -> Slot | None:
    """Return the statement that computes the operand, or else the only one that returns its variable."""
    instr = written.definition_of(operand)
    if instr is None:
        return None
    token = source.token_of(instr.location)
    for slot in slots:
        if token in slot.run and _is_own(instr):
            is_arm = source.text.find(slot.run, ["?"]) is not None and not isinstance(instr, Phi | Select)
            return None if is_arm else slot
    names = dict(variables_of(written, instr.value))
    naming = [
        slot for slot in slots if source.text.spelled(without_parentheses(source.text, slot.run)) in names
    ]
    return naming[0] if len(naming) == 1 else None


class _Finder:
    """Finds the instructions of the kernel, without its checks, that stand for each slot."""

    def __init__(self, source: Source, written: Function) -> None:
        self._text = source.text
        self._written = written
        self._located = [
            (token, instr)
            for instr in written.instructions()
            if (token := source.token_of(instr.location)) is not None
        ]

    def stores(self, slot: Slot) -> list[Store]:
        """Return the stores of an assignment to memory, unless it copies a whole struct."""
        if slot.kind != "assignment":
            return []
        stores = [
            instr for token, instr in self._located if token == slot.operator and isinstance(instr, Store)
        ]
        is_scalar = all(getattr(store.location, "instruction", "").startswith("store ") for store in stores)
        return stores if is_scalar and all(store.stored.type.is_float for store in stores) else []

    def values(self, slot: Slot) -> list[Value]:
        """Return the values that the slot computes: those that its variable gets, or those of its top operator."""
        text = self._text
        inside = [(token, instr) for token, instr in self._located if token in slot.extent and instr.result]
        inside = [(token, instr) for token, instr in inside if instr.value.type.is_float]
        named = [
            (token, instr)
            for token, instr in inside
            if len(slot.target) == 1
            and text[slot.target.start] in dict(variables_of(self._written, instr.value))
        ]
        # A loop's own variable has no place, and borrows that of the statement that reads it.
        named = [(token, instr) for token, instr in named if not isinstance(instr, Phi) or _is_own(instr)]
        if named:
            last = named[-1][0]
            return [instr.value for token, instr in named if token == last and _is_own(instr)]
        is_compound = slot.kind == "assignment" and text[slot.operator] != "="
        top = slot.operator if is_compound else _top_operator(text, slot.run)
        at_top = [instr for token, instr in inside if token == top and _is_own(instr)]
        found = [instr for instr in at_top if top is not None and self._is_operation_of(top, instr)]
        # A contracted difference has a negation or a product at the same place, which its root reads.
        return [instr.value for instr in found if instr.op == found[-1].op]

    def _is_operation_of(self, token: int, instr: Instr) -> bool:
        word = self._text[token]
        if not isinstance(instr, Operation):
            return False
        if self._text.is_name(token):
            return instr.op in (word, word.removesuffix("f"))
        is_inlined = isinstance(instr.location, Position) and instr.location.is_inlined
        return instr.op in _OPS_OF_SYMBOL.get(word[0], ()) and not is_inlined


def _is_own(instr: Instr) -> bool:
    """Whether an instruction's position is its own, and not borrowed from a user, as far as its kind shows."""
    text = getattr(instr.location, "instruction", "")
    return isinstance(instr, Phi) == text.startswith("phi ") and not text.startswith(
        ("store ", "ret ", "br ")
    )


def _top_operator(text: Text, run: range) -> int | None:
    """Return the token at which clang puts an expression's last operation, if that is arithmetic or a call."""
    run = without_parentheses(text, run)
    outermost = list(text.outermost(run))
    if any(text[index] in ("?", ",", "{") for index in outermost):
        return None
    binary = [
        index
        for index in outermost
        if index > run.start and (text.tokens[index - 1].kind != "symbol" or text[index - 1] in (")", "]"))
    ]
    for symbols in (("+", "-"), ("*", "/")):
        if found := [index for index in binary if text[index] in symbols]:
            return found[-1]
    return (
        run.start if len(outermost) == 2 and text.is_name(run.start) and text[run.start + 1] == "(" else None
    )
