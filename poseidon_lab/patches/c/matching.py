"""Matches the values of a choice with those of the kernel as written, through loops and memory too.

`patches.changes` does this for choices that leave the loops alone. In C, clang has unrolled and merged statements, and
a loop may get new variables, so here the match is made statement by statement. Equal computations get equal numbers.
A statement needs no change if the number that it gives, from what the variables now hold, is the one that is wanted.
"""

from collections.abc import Hashable, Iterable, Iterator

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    FULL_RANGE,
    USUALLY_TRUE,
    Branch,
    Computation,
    Instr,
    Load,
    Phi,
    Store,
)
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.patches.c.tokens import CannotPatch

_COMMUTATIVE = ("add", "mul", "fma")


class Matching:
    """`written` is the kernel and `chosen` the choice, both without their checks."""

    def __init__(self, written: Function, chosen: Function) -> None:
        self.written = written
        self.chosen = chosen
        self._numbers: dict[Hashable, int] = {}
        self._wanted: dict[Operand, int] = {}
        for value in chosen.home:
            instr = chosen.definition.get(value)
            self._wanted[value] = self._numbered(value, instr, self._wanted, is_shared=self.is_kept(value))
        # These are the numbers of the roots whose statements have been replaced.
        self._held: dict[Operand, int] = {}
        self._given: dict[Operand, int] = {}
        # These operands have been replaced where they are read. Each is its reader's identity and a position.
        self._replaced: set[tuple[int, int]] = set()
        self._headers = cfg.loops(written)
        self.stores = self._paired_stores()
        self._branches = list(self._paired_branches())
        self._counterparts: dict[Operand, Operand] = {}
        self._pair_values()

    def is_kept(self, value: Operand) -> bool:
        """Whether both functions have the value, from the same kind of instruction."""
        old = self.written.definition_of(value)
        new = self.chosen.definition_of(value)
        if old is None or new is None:
            return value in self.written.argument_values
        if isinstance(old, Load) and old.args[:1] != new.args[:1]:
            return False
        return (old.op, len(old.args)) == (new.op, len(new.args))

    def wanted(self, operand: Operand) -> int:
        """Return the number of an operand of the choice."""
        return self._number_of(operand) if isinstance(operand, Const) else self._wanted[operand]

    def given(self, operand: Operand) -> int:
        """Return the number that the text gives for an operand of the kernel, with the replacements so far."""
        if isinstance(operand, Const):
            return self._number_of(operand)
        if not self._given:
            for value in self.written.home:
                instr = self.written.definition.get(value)
                is_shared = self.is_kept(value)
                if is_shared and isinstance(instr, Phi) and self.written.home[value] not in self._headers:
                    is_shared = self._reads_as_wanted(instr, self.chosen.definition[value])
                number = self._numbered(value, instr, self._given, is_shared=is_shared, is_written=True)
                self._given[value] = self._held.get(value, number)
        return self._given[operand]

    def _reads_as_wanted(self, old: Instr, new: Instr) -> bool:
        return all(
            (id(old), position) in self._replaced or self.given(given) == self.wanted(wanted)
            for position, (given, wanted) in enumerate(zip(old.args, new.args))
        )

    def hold(self, pairs: Iterable[tuple[Value, Operand]], uses: Iterable[tuple[int, int]]) -> None:
        """Note that the text now gives these operands of the choice for values of the kernel, and at these uses."""
        self._replaced.update(uses)
        self._held |= {old: self.wanted(new) for old, new in pairs}
        self._given = {}

    def counterpart(self, value: Value) -> Operand | None:
        """Return what the choice has in place of a value of the kernel, or None if it does without it."""
        return self._counterparts.get(value)

    def _number_of(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _numbered(
        self,
        value: Value,
        instr: Instr | None,
        known: dict[Operand, int],
        *,
        is_shared: bool,
        is_written: bool = False,
    ) -> int:
        if not isinstance(instr, Computation) or isinstance(instr, Load):
            return self._number_of((value, is_written and not is_shared))
        args = [self._number_of(arg) if isinstance(arg, Const) else known[arg] for arg in instr.args]
        if instr.op in _COMMUTATIVE:
            args[:2] = sorted(args[:2])
        return self._number_of((instr.op, value.type, FULL_RANGE in instr.flags, *args))

    def _paired_stores(self) -> dict[int, tuple[Store, Store]]:
        """Pair the stores, by the identity of the kernel's."""
        old, new = (
            [instr for instr in function.instructions() if isinstance(instr, Store)]
            for function in (self.written, self.chosen)
        )
        if [(store.pointer, store.stored.type) for store in old] != [(s.pointer, s.stored.type) for s in new]:
            raise CannotPatch("it changes what is stored in arrays")
        return {id(first): (first, second) for first, second in zip(old, new)}

    def _paired_branches(self) -> Iterator[tuple[Branch, Branch]]:
        branches = {instr.targets: instr for instr in self.chosen.instructions() if isinstance(instr, Branch)}
        for instr in self.written.instructions():
            if isinstance(instr, Branch) and instr.targets in branches:
                yield instr, branches[instr.targets]

    def _effects(self) -> list[tuple[Instr, Instr]]:
        """Pair the branches, the variables of loops, the stores and the return, in this order."""
        phis = [phi for header in self._headers for phi in self.written.block[header].phis]
        carried = [(phi, self.chosen.definition[phi.value]) for phi in phis if self.is_kept(phi.value)]
        end = (self.written.exit_block.terminator, self.chosen.exit_block.terminator)
        return [*self._branches, *carried, *self.stores.values(), end]

    def _pair_values(self) -> None:
        """Find each value's counterpart from its readers. A variable has one value, and decisions have first say."""
        for old, new in self._effects():
            self._pair(zip(old.args, new.args))
        self._pair((value, value) for value in reversed(self.written.definition) if self.is_kept(value))

    def _pair(self, pairs: Iterable[tuple[Operand, Operand]]) -> None:
        for pair in pairs:
            pending = [pair]
            while pending:
                old, new = pending.pop()
                if isinstance(old, Const) or old in self._counterparts:
                    continue
                self._counterparts[old] = new
                if old == new and old in self.written.definition and self.is_kept(old):
                    pending += zip(self.written.definition[old].args, self.chosen.definition[old].args)

    def require_complete(self) -> None:
        """Raise unless the text now gives all that the choice stores, returns, decides on and carries round a loop."""
        for old, new in self._effects():
            if not self._reads_as_wanted(old, new):
                place = f" on line {old.location.line}" if old.location else ""
                raise CannotPatch(f"it changes a value{place} that no statement computes by itself")

    def usual_numbers(self) -> set[int]:
        """Return the numbers that the choice computes even if no guard fails."""
        dominator = cfg.immediate_dominators(self.chosen)
        rare = set()
        for block in self.chosen.blocks:
            if dominator.get(block.label) in rare:
                rare.add(block.label)
            if isinstance(block.terminator, Branch) and USUALLY_TRUE in block.terminator.flags:
                rare.add(block.terminator.if_false)
        return {self._wanted[value] for value, label in self.chosen.home.items() if label not in rare}
