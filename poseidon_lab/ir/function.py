"""The IR: immutable, typed SSA in basic blocks.

Besides the operator table's rows, the primitives, comparisons and integer operations, the instructions are:

    cast x              convert to the result's type
    and, or, not        on truth values
    select c, x, y
    phi x...            `attr` holds the predecessor that each operand comes from
    alloca              zeroed local memory; `attr` is (element type, count)
    table               constant memory; `attr` is (element type, values)
    load p, i           element i of p
    store p, i, x
    check c             stop the kernel unless c holds; `attr` is the message
    expect c            where c fails, the point is run again by other code; only the SIMD back end knows it
    perturb x           x times 1 + `attr` or 1 - `attr`, by a hash of its bits; only the CPU JIT knows it
    product x...        a matrix product in place of the loops that follow; see `products.nests`
    tick n              spend n of the steps that a call may take, so that no loop is endless
    jump; branch c      `attr` holds the target blocks
    ret x...
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from poseidon_lab.ir.expr import Expr, num
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import BOOL, I64, Type

# An integer operation with this flag stops the kernel if it overflows.
CHECKED = "checked"
# An addition, subtraction or product with this flag is taken modulo 2**64. Any other never overflows.
WRAPS = "wraps"
# Nothing may rewrite, retype or fuse an operation with this flag. It sits on the operation itself, so
# that it survives when the operation is shared with other code.
STRICT = "strict"
# Upstream does not see an imported operation with this flag, unless the operation has a `Slot`.
FOREIGN = "foreign"
# A maximum or minimum with this flag stands for a comparison and a select, which pass on a NaN in the last
# operand that is no constant.
PASSES_NAN = "passes_nan"
# This marks the test of a whole call's arguments and results, which a trace leaves out.
GUARD = "guard"
# A pass of a loop with no trip count spends this many steps, since it is the likelier to be endless.
WHILE_TICKS = 16


@dataclass(frozen=True)
class Value:
    id: int
    type: Type

    def __hash__(self) -> int:
        # Every pass keeps values in sets, and hashing the type too would double their time.
        return self.id


@dataclass(frozen=True)
class Const:
    """`exact` is the real number that was meant, where that is not the float `value`."""

    value: float = field(compare=False)
    type: Type
    exact: Expr | None = None
    # Compared in place of `value`, so that the two zeros differ and NaN equals itself.
    spelling: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spelling", repr(self.value))

    @property
    def meaning(self) -> Expr:
        return self.exact or self.literal()

    def literal(self, type_: Type | None = None) -> Expr:
        negative_zero = self.value == 0 and math.copysign(1, self.value) < 0
        node = num(self.value, type_)
        return Expr("neg", (node,), type_=type_) if negative_zero else node


Operand: TypeAlias = Value | Const
TRUE, FALSE = Const(True, BOOL), Const(False, BOOL)


def integer(value: int) -> Const:
    return Const(value, I64)


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"

    def explain(self, message: str) -> str:
        return f"{self}: {message}" + (f"\n    {self.text}" if self.text else "")


@dataclass(frozen=True)
class Slot:
    """The `attr` of an imported operation that upstream optimizes."""

    # Its place in the function as LLVM lays it out, which is not the order of the lab's blocks.
    rank: int
    # Its part of the text that is hashed.
    signature: str


@dataclass(frozen=True)
class Instr:
    op: str
    args: tuple[Operand, ...] = ()
    result: Value | None = None
    attr: Any = None
    location: Location | None = None
    flags: frozenset[str] = frozenset()

    @property
    def value(self) -> Value:
        assert self.result is not None
        return self.result

    @property
    def has_slot(self) -> bool:
        return (
            self.is_free and OPERATORS[self.op].optimizable and (bool(self.attr) or FOREIGN not in self.flags)
        )

    @property
    def is_free(self) -> bool:
        """Whether it is a floating-point operation that a candidate may change."""
        return self.op in OPERATORS and STRICT not in self.flags

    @property
    def layout_rank(self) -> int:
        return self.attr.rank if isinstance(self.attr, Slot) else 0

    @property
    def has_effect(self) -> bool:
        return self.result is None or CHECKED in self.flags

    def with_args(self, args: Iterable[Operand]) -> "Instr":
        return replace(self, args=tuple(args))


@dataclass(frozen=True)
class Block:
    label: int
    instrs: tuple[Instr, ...]

    @property
    def successors(self) -> tuple[int, ...]:
        return self.instrs[-1].attr or ()

    @property
    def phis(self) -> list[Instr]:
        return [instr for instr in self.instrs if instr.op == "phi"]

    def edge_copies(self, predecessor: int) -> list[tuple[Value, Operand]]:
        """What the phis receive, all at once, on the edge from `predecessor`."""
        return [(phi.value, phi.args[phi.attr.index(predecessor)]) for phi in self.phis]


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
