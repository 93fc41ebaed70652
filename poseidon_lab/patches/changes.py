"""Compares a choice's function with the kernel's, and finds the values that the choice computes in a new way.

The passes keep a value's id for as long as they keep its instruction. So an instruction is *kept* if both functions
have it, and the comparison walks back from the results, the stores and the branches through kept instructions. Where
one of them reads another operand than it did, the old operand is a *changed* value. Value numbering tells a mere copy
of the code as written, such as a guard's fall-back, from new code.
"""

from collections.abc import Hashable, Iterator

from poseidon_lab.errors import LabError
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Branch, Computation, Instr, Load, Operation, Phi, Return, Store
from poseidon_lab.ir.values import Const, Operand, Value

COMMUTATIVE = ("add", "mul")


class NotLocal(LabError):
    """A choice cannot be written as new expressions for some of the user's values. The message is a clause on why."""


class Changes:
    """What `chosen` changes in `written`. The constructor raises NotLocal if that includes loops or memory."""

    def __init__(self, written: Function, chosen: Function) -> None:
        self.written = written
        self.chosen = chosen
        _require_same_frame(written, chosen)
        self.kept = {value for value, instr in chosen.definition.items() if _is_kept(instr, written)}
        self.kept.update(written.argument_values)
        self._numbers: dict[Hashable, int] = {}
        self._written_numbers = self._numbered(written, {})
        known = {value: self._written_numbers[value] for value in self.kept}
        self._chosen_numbers = self._numbered(chosen, known)
        # For each changed value, this has what its readers read instead. With a guard, some may read it untested.
        self._versions: dict[Value, list[Operand]] = {}
        self._find_changed_values()
        self._drop_mere_tests()
        self._stale = self._stale_values()

    @property
    def changed(self) -> list[Value]:
        """The values of `written` that are computed in a new way, in program order."""
        return [value for value in self.written.home if value in self._versions]

    def counterpart(self, value: Value) -> Operand | None:
        """Return what stands for a written value in `chosen`, or None if nothing does."""
        if value not in self._versions:
            return value if value in self.kept else None
        # A tested version comes after the version that it tests.
        positions: dict[Operand, int] = {each: position for position, each in enumerate(self.chosen.home)}
        return max(self._versions[value], key=lambda version: positions.get(version, -1))

    def is_copy(self, operand: Operand, value: Value) -> bool:
        """Whether an operand of `chosen` is a written value, computed as it was written."""
        if operand == value and value in self._stale:
            return False
        return self._chosen_numbers.get(operand) == self._written_numbers[value]

    def held_by(self, value: Value) -> list[Operand]:
        """Return the operands of `chosen` that a written value equals, once every changed value has its new code."""
        if value in self._versions:
            return self._versions[value]
        if value in self._stale or value not in self._written_numbers:
            return []
        number = self._written_numbers[value]
        return [operand for operand, other in self._chosen_numbers.items() if other == number]

    def _numbered(self, function: Function, known: dict[Value, int]) -> dict[Operand, int]:
        """Give the same number to values that the same operations compute from the same operands."""
        numbers: dict[Operand, int] = {}

        def number_of(key: Hashable) -> int:
            return self._numbers.setdefault(key, len(self._numbers))

        for value in function.home:
            instr = function.definition.get(value)
            if value in known:
                numbers[value] = known[value]
            elif isinstance(instr, Computation) and not isinstance(instr, Load):
                args = [number_of(arg) if isinstance(arg, Const) else numbers[arg] for arg in instr.args]
                operands = sorted(args) if instr.op in COMMUTATIVE else args
                numbers[value] = number_of((instr.op, value.type, *operands))
            else:
                numbers[value] = number_of((function is self.written, value))
        return numbers

    def _find_changed_values(self) -> None:
        pending = [
            pair for old, new in _effects(self.written, self.chosen) for pair in zip(old.args, new.args)
        ]
        visited: set[tuple[Operand, Operand]] = set()
        while pending:
            old, new = pair = pending.pop()
            if pair in visited:
                continue
            visited.add(pair)
            if old == new and (isinstance(old, Const) or old in self.kept):
                pending += self._operand_pairs(old)
                continue
            if isinstance(old, Const):
                raise NotLocal("it changes a constant")
            if not self.is_copy(new, old):
                self._versions.setdefault(old, []).append(new)
            pending += [(source, source) for source in self._sources(new)]

    def _operand_pairs(self, kept: Operand) -> list[tuple[Operand, Operand]]:
        """Pair the operands that a kept value had with those that it has."""
        old = self.written.definition_of(kept)
        new = self.chosen.definition_of(kept)
        return list(zip(old.args, new.args)) if old and new else []

    def _sources(self, operand: Operand) -> Iterator[Value]:
        """Yield the kept values at which the arithmetic behind an operand of `chosen` begins."""
        pending = [operand]
        visited = set()
        while pending:
            value = pending.pop()
            instr = self.chosen.definition_of(value)
            if instr is None or value in visited:
                continue
            visited.add(value)
            if instr.value in self.kept and not isinstance(instr, Operation):
                yield instr.value
            elif isinstance(instr, Load) or not isinstance(instr, Computation | Phi):
                raise NotLocal("it needs arrays or array elements that the original does not read")
            else:
                pending += instr.args

    def _drop_mere_tests(self) -> None:
        """Forget each value whose only change is a test, because the changes that it reads have tests of their own."""
        for value in self.changed:
            merge = self.chosen.definition_of(self._versions[value][0])
            is_tested = isinstance(merge, Phi) and value in self.kept and value in merge.args
            if not merge or not is_tested or len(self._versions[value]) > 1:
                continue
            has_new_code = any(arg != value and not self._is_same(value, arg) for arg in merge.args)
            if not has_new_code and value not in self._stale_values():
                del self._versions[value]

    def _is_same(self, old: Operand, new: Operand) -> bool:
        return old == new or self._written_numbers.get(old, -1) == self._chosen_numbers.get(new)

    def _stale_values(self) -> set[Operand]:
        """Return the operations whose written code does not give what `chosen` has for them, even after the changes.

        They lie between new code and the changed value that this code is part of.
        """
        stale: set[Operand] = set()
        for value, instr in self.written.definition.items():
            if not isinstance(instr, Operation):
                continue
            if value in self.kept:
                pairs = [(old, new) for old, new in self._operand_pairs(value) if old not in self._versions]
                differs = any(old in stale or not self._is_same(old, new) for old, new in pairs)
            else:
                differs = any(arg in stale or arg in self._versions for arg in instr.args)
            if differs:
                stale.add(value)
        return stale


def _is_kept(instr: Instr, written: Function) -> bool:
    old = written.definition.get(instr.value)
    if old is None:
        return False
    return (old.op, len(old.args), old.location) == (instr.op, len(instr.args), instr.location)


def _require_same_frame(written: Function, chosen: Function) -> None:
    """Raise NotLocal unless the functions have the same arguments and loops, and their loops the same variables."""
    if [param.type for param in written.params] != [param.type for param in chosen.params]:
        raise NotLocal("it changes the format in which an argument is stored")
    headers = cfg.loops(chosen).keys()
    if headers != cfg.loops(written).keys():
        raise NotLocal("it changes the loops")
    if not all(_is_kept(phi, written) for header in headers for phi in chosen.block[header].phis):
        raise NotLocal("it gives a loop new variables")


def _effects(written: Function, chosen: Function) -> list[tuple[Instr, Instr]]:
    """Pair the stores, the return and the branches that the functions have in common."""
    old, new = (
        [instr for instr in function.instructions() if isinstance(instr, Store | Return)]
        for function in (written, chosen)
    )
    if [(instr.op, instr.location) for instr in old] != [(instr.op, instr.location) for instr in new]:
        raise NotLocal("it changes what is stored in arrays")
    pairs: list[tuple[Instr, Instr]] = list(zip(old, new))
    branches = {instr.targets: instr for instr in chosen.instructions() if isinstance(instr, Branch)}
    for instr in written.instructions():
        if isinstance(instr, Branch) and instr.targets in branches:
            pairs.append((instr, branches[instr.targets]))
    return pairs
