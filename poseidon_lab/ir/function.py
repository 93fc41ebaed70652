"""Functions of the IR: immutable, typed SSA in basic blocks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from poseidon_lab.ir import extents
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.instructions import (
    Alloca,
    Call,
    Instr,
    Phi,
    Return,
    Terminator,
)
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Operand, Value


@dataclass(frozen=True)
class Block:
    """A basic block: its phis, then other instructions, and last its terminator."""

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
        """Pair each phi's result with its operand on the edge from `predecessor`. These copies are simultaneous."""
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
    # This is the length of a flat array if the source code fixes it, as a reference to a struct does.
    extent: int | None = None
    # This is set only for an array that the kernel makes and returns. It has an entry for each axis.
    made: tuple[extents.Extent, ...] = ()
    # This is the length of the last axis in a large example call, if it was short. It is only a hint for speed.
    short_axis: int | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def sizing_arguments(self) -> list[str]:
        """The names of the integer arguments on whose values the shape of a made array depends."""
        return [name for extent in self.made for name in extents.integer_arguments(extent)]

    def made_shape(
        self, shapes: Mapping[str, tuple[int, ...]], integers: Mapping[str, int]
    ) -> tuple[int, ...]:
        """The shape of a made array, given the arguments' shapes and the values of its `sizing_arguments`."""
        return tuple(max(0, extents.evaluate(extent, shapes, integers)) for extent in self.made)


@dataclass(frozen=True)
class ComplexResults:
    """Which of a function's results are the parts of complex numbers."""

    # Each is the position of a real part among the return values. The imaginary part comes next.
    returned: tuple[int, ...] = ()
    # These name the arrays whose last axis holds the two parts.
    buffers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Formula:
    """The plain mathematics of a value that the code computes in a roundabout way, as it does to avoid overflow."""

    expr: Expr
    # This has the operand for each variable. An operand that the function no longer has voids the formula.
    operands: Mapping[str, Operand]


@dataclass(frozen=True, eq=False)
class Function:
    """A kernel's code. `verify` has the rules that it obeys.

    The blocks come in reverse postorder, so the first is the entry. The last holds the only `Return`, unless no
    path returns.
    """

    name: str
    params: tuple[Param, ...]
    results: tuple[Type, ...]
    blocks: tuple[Block, ...]
    # These are the names that the user gave to values, by their ids.
    names: Mapping[int, str] = field(default_factory=dict)
    # Only the search reads these, so a saved function need not keep them.
    formulas: Mapping[Value, Formula] = field(default_factory=dict)
    # Results are scored against a kernel's body as written, so the functions derived from it need not keep this.
    complex_results: ComplexResults = ComplexResults()
    # Nor this. It names each made array of which the data decide how much is used, with the positions of the return
    # values that hold its true extents.
    true_extents: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    @property
    def entry_block(self) -> Block:
        return self.blocks[0]

    @property
    def exit_block(self) -> Block:
        """The last block, which ends in the only `Return`. If no path returns, it ends in a jump or a branch."""
        return self.blocks[-1]

    @property
    def returns(self) -> bool:
        """Whether any path returns, as opposed to all of them looping for ever."""
        return isinstance(self.exit_block.terminator, Return)

    @property
    def returned(self) -> tuple[Operand, ...]:
        """The operands of the function's `Return`. There are none if no path returns."""
        return self.exit_block.terminator.args if self.returns else ()

    def instructions(self) -> Iterator[Instr]:
        for block in self.blocks:
            yield from block.instrs

    @cached_property
    def block(self) -> dict[int, Block]:
        """The blocks by their labels."""
        return {block.label: block for block in self.blocks}

    @cached_property
    def definition(self) -> dict[Value, Instr]:
        """The instruction that defines each value, in program order. Arguments have none."""
        return {instr.result: instr for instr in self.instructions() if instr.result}

    def definition_of(self, operand: Operand) -> Instr | None:
        """The instruction that defines the operand, or None for a constant or an argument."""
        return self.definition.get(operand) if isinstance(operand, Value) else None

    @property
    def argument_values(self) -> list[Value]:
        """The values that the caller supplies: each argument, followed by its extents if it is an array."""
        return [value for param in self.params for value in (param.value, *param.shape)]

    @cached_property
    def home(self) -> dict[Value, int]:
        """The label of the block that defines each value. Arguments belong to the entry."""
        homes = dict.fromkeys(self.argument_values, self.entry_block.label)
        for block in self.blocks:
            for instr in block.instrs:
                if instr.result:
                    homes[instr.result] = block.label
        return homes

    @cached_property
    def users(self) -> dict[Value, list[Instr]]:
        """The instructions that read each value, in program order, with one entry for each use."""
        users: dict[Value, list[Instr]] = {value: [] for value in self.home}
        for instr in self.instructions():
            for arg in instr.args:
                if isinstance(arg, Value):
                    users[arg].append(instr)
        return users

    @property
    def next_id(self) -> int:
        """One more than the highest id of a value, so that this id and all later ones are unused."""
        return max((value.id for value in self.home), default=-1) + 1

    @property
    def buffers(self) -> list[Param]:
        """The arrays that the kernel writes."""
        return [param for param in self.params if param.written]

    def map_instructions(self, change: Callable[[Instr], Iterable[Instr]]) -> "Function":
        """The function with each instruction replaced by the instructions that `change` returns for it."""
        blocks = []
        for block in self.blocks:
            instrs = tuple(new for old in block.instrs for new in change(old))
            blocks.append(Block(block.label, instrs))
        return replace(self, blocks=tuple(blocks))


def calls(function: Function) -> list[Call]:
    """The instructions by which the function calls routines, in program order."""
    return [instr for instr in function.instructions() if isinstance(instr, Call)]


def has_heap_arrays(function: Function) -> bool:
    """Whether the function has a local array whose length is known only at run time."""
    return any(isinstance(instr, Alloca) and instr.count is None for instr in function.instructions())
