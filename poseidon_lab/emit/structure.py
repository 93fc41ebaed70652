"""Recovers `if` and loops from basic blocks.

Each block is written inside or after its immediate dominator. A jump becomes nothing, `break` or
`continue` where it can; any other sets the variable `skip`, which the code in between tests.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import TypeAlias

from poseidon_lab.emit.variables import Variables
from poseidon_lab.ir import cfg, naming
from poseidon_lab.ir.function import Instr, Operand, Value, integer
from poseidon_lab.ir.types import I64, Type

SKIP = "skip"


@dataclass(frozen=True)
class Flag:
    """The condition `name == value`."""

    name: str
    value: int


@dataclass(frozen=True)
class Assign:
    """`source` is an instruction to compute, an operand to copy, or a variable's name."""

    name: str
    type: Type
    source: Instr | Operand | str


@dataclass(frozen=True)
class If:
    condition: Operand | Flag
    yes: list["Statement"]
    no: list["Statement"]


@dataclass(frozen=True)
class Loop:
    condition: Operand | Flag | None
    body: list["Statement"]


@dataclass(frozen=True)
class Jump:
    keyword: str


@dataclass(frozen=True)
class Return:
    values: tuple[Operand, ...]


# A bare instruction is one that is there for its effect, or declares memory.
Statement: TypeAlias = Assign | If | Loop | Jump | Return | Instr
BREAK, CONTINUE = Jump("break"), Jump("continue")


@dataclass(frozen=True)
class _Place:
    """Where falling off the end, `continue` and `break` lead, and the labels ahead within the loop."""

    follow: int | None = None
    header: int | None = None
    exit: int | None = None
    ahead: frozenset[int] = frozenset()


def structure(variables: Variables, early_returns: bool = True) -> list[Statement]:
    builder = _Structurer(variables, early_returns)
    statements, _ = builder.tree(variables.function.blocks[0].label, _Place())
    return [_set_skip(0)] * builder.uses_skip + statements


def _set_skip(value: int) -> Assign:
    return Assign(SKIP, I64, integer(value))


class _Structurer:
    def __init__(self, variables: Variables, early_returns: bool) -> None:
        self.variables = variables
        self.function = function = variables.function
        self.uses_skip = False
        self.rank, self.loops = cfg.ranks(function), cfg.loops(function)
        sources, dominator = cfg.predecessors(function), cfg.immediate_dominators(function)
        last = function.blocks[-1]
        only_returns = all(i.op == "phi" for i in last.instrs[:-1]) and last.instrs[-1].op == "ret"
        self.inline_return = (
            last.label if early_returns and only_returns and sources[last.label][1:] else None
        )
        self.after_block: dict[int, list[int]] = defaultdict(list)
        self.after_loop: dict[int, list[int]] = defaultdict(list)
        self.labels: set[int] = set()

        def place(label: int) -> None:
            left = [h for h, body in self.loops.items() if dominator[label] in body and label not in body]
            siblings = self.after_loop[left[0]] if left else self.after_block[dominator[label]]
            siblings[:] = sorted([*siblings, label], key=self.rank.__getitem__)
            self.labels.add(label)

        for label in dominator:
            merges = sum(self.rank[source] < self.rank[label] for source in sources[label]) > 1
            if label != self.inline_return and (
                merges or not (early_returns or function.block[label].successors)
            ):
                place(label)
        for header, body in self.loops.items():
            # The code that follows a loop belongs after it, even if only one exit leads there.
            order = [header, *sorted(body, key=self.rank.__getitem__, reverse=True)]
            exits = [t for label in order for t in function.block[label].successors if t not in body]
            if exits and not self.after_loop[header] and exits[0] not in self.labels:
                place(exits[0])

    def tree(self, label: int, place: _Place) -> tuple[list[Statement], set[int]]:
        """The statements for a block and all that it dominates, and the targets left pending in `skip`."""
        if label not in self.loops:
            return self.sequence(label, self.after_block[label], place, is_loop=False)
        return self.sequence(label, self.after_loop[label], place, is_loop=True)

    def sequence(
        self, first: int, labels: list[int], place: _Place, is_loop: bool
    ) -> tuple[list[Statement], set[int]]:
        def before(index: int) -> _Place:
            follow = labels[index] if index < len(labels) else place.follow
            return _Place(follow, place.header, place.exit, place.ahead.union(labels[index:]))

        statements, pending = (self.loop if is_loop else self.block)(first, before(0))
        for index, label in enumerate(labels):
            part, left = self.tree(label, before(index + 1))
            if label in pending:
                statements.append(self.resume(label, pending))
            pending.discard(label)
            statements += [If(Flag(SKIP, 0), part, [])] if pending and part else part
            pending |= left
        return statements, pending

    def resume(self, label: int, pending: set[int]) -> Statement:
        clear = _set_skip(0)
        return If(Flag(SKIP, self.rank[label] + 1), [clear], []) if pending - {label} else clear

    def loop(self, header: int, place: _Place) -> tuple[list[Statement], set[int]]:
        inside = _Place(header, header, place.follow)
        body, pending = self.sequence(header, self.after_block[header], inside, is_loop=False)
        if header in pending:
            body.append(self.resume(header, pending))
        pending.discard(header)
        # Only an inner loop can have set `skip` without leaving this one.
        if pending and any(other != header and other in self.loops[header] for other in self.loops):
            body.append(If(Flag(SKIP, 0), [], [BREAK]))
        match body:
            case [If(condition, yes, [Jump("break")])]:
                return [Loop(condition, yes)], pending
        return [Loop(None, body)], pending

    def block(self, label: int, place: _Place) -> tuple[list[Statement], set[int]]:
        names, statements = self.variables.names, list[Statement]()
        *body, last = self.function.block[label].instrs
        for instr in body:
            if instr.result is None or instr.op in ("alloca", "table"):
                statements.append(instr)
            elif instr.op != "phi" and instr.result in names:
                statements.append(Assign(names[instr.result], instr.result.type, instr))
        if last.op == "ret":
            return [*statements, Return(last.args)], set()
        arms, pending = zip(
            *(self.goto(label, target, place) for target in self.function.block[label].successors)
        )
        statements += arms[0] if last.op == "jump" else [If(last.args[0], *arms)]
        return statements, set().union(*pending)

    def goto(self, source: int, target: int, place: _Place) -> tuple[list[Statement], set[int]]:
        copies = self.function.block[target].edge_copies(source)
        if target == self.inline_return:
            received: dict[Operand, Operand] = dict(copies)
            returned = self.function.block[target].instrs[-1].args
            return [Return(tuple(received.get(value, value) for value in returned))], set()
        statements = self.copy_at_once(copies)
        if target not in self.labels and self.rank[target] > self.rank[source]:
            rest, pending = self.tree(target, place)
            return statements + rest, pending
        if target == place.follow:
            return statements, set()
        if target in (place.header, place.exit):
            return [*statements, CONTINUE if target == place.header else BREAK], set()
        self.uses_skip = True
        leave = [BREAK] * (target not in place.ahead)
        return [*statements, _set_skip(self.rank[target] + 1), *leave], {target}

    def copy_at_once(self, copies: list[tuple[Value, Operand]]) -> list[Statement]:
        """Order the copies so that none overwrites a variable that another still reads."""
        names, statements = self.variables.names, list[Statement]()
        waiting: list[tuple[Assign, set[str]]] = [
            (Assign(names[phi], phi.type, source), {names[v] for v in self.variables.reads([source])})
            for phi, source in copies
            if not (isinstance(source, Value) and names.get(source) == names[phi])
        ]
        while waiting:
            for index, (copy, _) in enumerate(waiting):
                if not any(copy.name in reads for other, reads in waiting if other is not copy):
                    statements.append(waiting.pop(index)[0])
                    break
            else:
                copy = next(copy for copy, reads in waiting if reads)
                spare = naming.unused(f"{copy.name}_next", set(names.values()))
                statements.append(Assign(spare, copy.type, copy.source))
                waiting = [w for w in waiting if w[0] is not copy] + [
                    (Assign(copy.name, copy.type, spare), set())
                ]
        return statements


def flattened(statements: list[Statement]) -> list[Statement]:
    """The same program, with no `else` after an arm that never reaches its end."""
    result: list[Statement] = []
    for statement in statements:
        if isinstance(statement, If):
            yes, no = flattened(statement.yes), flattened(statement.no)
            if _leaves(no) and not (_leaves(yes) and len(yes) <= len(no)):
                result += [If(statement.condition, [], no), *yes]
            elif _leaves(yes):
                result += [If(statement.condition, yes, []), *no]
            elif yes or no:
                result.append(If(statement.condition, yes, no))
        else:
            is_loop = isinstance(statement, Loop)
            result.append(Loop(statement.condition, flattened(statement.body)) if is_loop else statement)  # type: ignore[union-attr]
    return result


def _leaves(statements: list[Statement]) -> bool:
    return bool(statements) and isinstance(statements[-1], Jump | Return)


def assignments(statements: list[Statement]) -> dict[str, Type]:
    """Every variable that the statements assign, however deep."""
    found: dict[str, Type] = {}
    for statement in statements:
        if isinstance(statement, Assign):
            found[statement.name] = statement.type
        elif isinstance(statement, If):
            found |= assignments(statement.yes + statement.no)
        elif isinstance(statement, Loop):
            found |= assignments(statement.body)
    return found
