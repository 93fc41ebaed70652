"""Functions of the IR: immutable, typed SSA in basic blocks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from poseidon_lab.ir.instructions import (
    CHECKED,
    FOREIGN,
    GUARD,
    PASSES_NAN,
    STRICT,
    WHILE_TICKS,
    WRAPS,
    Call,
    Instr,
    Phi,
    Slot,
    Terminator,
)
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import FALSE, TRUE, Const, Location, Operand, Value, integer

__all__ = [
    "CHECKED",
    "FALSE",
    "FOREIGN",
    "GUARD",
    "PASSES_NAN",
    "STRICT",
    "TRUE",
    "WHILE_TICKS",
    "WRAPS",
    "Block",
    "Const",
    "Function",
    "Instr",
    "Location",
    "Operand",
    "Param",
    "Slot",
    "Value",
    "calls",
    "integer",
]


@dataclass(frozen=True)
class Block:
    label: int
    instrs: tuple[Instr, ...]

    @property
    def terminator(self) -> Terminator:
        last = self.instrs[-1]
        assert isinstance(last, Terminator)
        return last

    @property
    def successors(self) -> tuple[int, ...]:
        return self.terminator.targets

    @property
    def phis(self) -> list[Phi]:
        return [instr for instr in self.instrs if isinstance(instr, Phi)]

    def edge_copies(self, predecessor: int) -> list[tuple[Value, Operand]]:
        """What the phis receive, all at once, on the edge from `predecessor`."""
        return [(phi.value, phi.operand_from(predecessor)) for phi in self.phis]


@dataclass(frozen=True)
class Param:
    """An argument: a scalar, or a row-major array of `type` whose extents are `shape`."""

    name: str
    type: Type
    value: Value
    shape: tuple[Value, ...] = ()
    written: bool = False
    default: float | None = None
    # The length of a flat buffer, where its source says so, as for a reference to a struct.
    extent: int | None = None
    # For an array that the kernel makes and returns: each extent, or the argument and axis that it is taken from.
    made: tuple[int | tuple[str, int], ...] = ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    def made_shape(self, shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
        return tuple(own if isinstance(own, int) else shapes[own[0]][own[1]] for own in self.made)


@dataclass(frozen=True, eq=False)
class Function:
    """Blocks come in reverse postorder. The last holds the only `ret`, unless no path returns."""

    name: str
    params: tuple[Param, ...]
    results: tuple[Type, ...]
    blocks: tuple[Block, ...]
    # What the user called a value, by its id.
    names: Mapping[int, str] = field(default_factory=dict)

    def instructions(self) -> Iterator[Instr]:
        for block in self.blocks:
            yield from block.instrs

    @cached_property
    def block(self) -> dict[int, Block]:
        return {block.label: block for block in self.blocks}

    @cached_property
    def definition(self) -> dict[Value, Instr]:
        return {instr.result: instr for instr in self.instructions() if instr.result}

    @cached_property
    def home(self) -> dict[Value, int]:
        """The block that defines each value; arguments belong to the entry."""
        homes = {v: self.blocks[0].label for p in self.params for v in (p.value, *p.shape)}
        return homes | {i.result: b.label for b in self.blocks for i in b.instrs if i.result}

    @cached_property
    def users(self) -> dict[Value, list[Instr]]:
        """One entry per use, in program order."""
        users: dict[Value, list[Instr]] = {value: [] for value in self.home}
        for instr in self.instructions():
            for arg in instr.args:
                if isinstance(arg, Value):
                    users[arg].append(instr)
        return users

    @property
    def next_id(self) -> int:
        return max((value.id for value in self.home), default=-1) + 1

    @property
    def buffers(self) -> list[Param]:
        """The arrays that the kernel writes."""
        return [param for param in self.params if param.written]

    def map_instructions(self, change: Callable[[Instr], Iterable[Instr]]) -> "Function":
        blocks = (Block(b.label, tuple(new for i in b.instrs for new in change(i))) for b in self.blocks)
        return replace(self, blocks=tuple(blocks))


def calls(function: Function) -> list[Call]:
    return [instr for instr in function.instructions() if isinstance(instr, Call)]
