"""The instructions of the IR: one immutable class for each kind.

Every instruction has a mnemonic `op`, its operands in `args`, and a `result` unless it is there only for its
effect, so a pass that cares only for the flow of data treats them all alike. `Instr` is the union of the kinds:
a `match` on it that ends in `assert_never` makes the type checker name any kind that was left out.
"""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, Self, TypeAlias

from poseidon_lab.ir.operators import COMPARISONS, INTEGER_OPS, LOGIC_OPS, OPERATORS, PRIMITIVE_OPS
from poseidon_lab.ir.routines import Routine
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Location, Operand, Value, integer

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
# This flag marks the instructions of a guard on a whole call's arguments and results. A trace leaves them out.
GUARD = "guard"
# A branch with this flag is a guard's. It takes its first target, except for inputs unlike those that were explored.
USUALLY_TRUE = "usually_true"
# A branch with this flag takes its second target to run a whole call again as written. Only the printers read it.
RESTARTS = "restarts"
# These flags on a terminator say that hardly any vector of points needs its block, or that nearly every one does.
SELDOM_RUN = "seldom_run"
OFTEN_RUN = "often_run"
# A call of the library with this flag is computed by the lab's own routine, which `ir.full_range` has.
FULL_RANGE = "full_range"
# A decision reads the result of a call with this flag, so it must keep the library's bits.
DECIDES = "decides"
# A pass of a loop with no trip count spends this many steps (see `Tick`), since such a loop may be endless.
WHILE_TICKS = 16


@dataclass(frozen=True)
class Slot:
    """How upstream knows an imported operation that it optimizes."""

    # This is its place in the function as LLVM lays it out, which is not the order of the lab's blocks.
    rank: int
    # This is its part of the text that upstream hashes.
    signature: str


@dataclass(frozen=True)
class _Instruction:
    """What all kinds have in common."""

    args: tuple[Operand, ...] = ()
    result: Value | None = None
    _: KW_ONLY
    location: Location | None = None
    flags: frozenset[str] = frozenset()

    @property
    def value(self) -> Value:
        """The result of an instruction that is known to have one."""
        assert self.result is not None
        return self.result

    @property
    def has_effect(self) -> bool:
        """Whether it must run even if nothing uses its result."""
        return self.result is None or CHECKED in self.flags

    @property
    def is_free(self) -> bool:
        """Whether it is a floating-point operation that a candidate may change."""
        return False

    @property
    def has_slot(self) -> bool:
        """Whether it is among the operations that upstream numbers and optimizes."""
        return False

    @property
    def layout_rank(self) -> int:
        """Its place in LLVM's layout of an imported function, or 0 if it has none."""
        return 0

    def with_args(self, args: Iterable[Operand]) -> Self:
        return replace(self, args=tuple(args))

    def relabelled(self, labels: Mapping[int, int]) -> Self:
        """The same instruction with each block that it names renamed as `labels` says. Most kinds name none."""
        return self


@dataclass(frozen=True)
class _Family:
    """A kind with several mnemonics. Listed last among a dataclass's bases, it puts `op` first in the constructor."""

    op: str


@dataclass(frozen=True, kw_only=True)
class Operation(_Instruction, _Family):
    """A floating-point operator, which is a row of `OPERATORS`."""

    slot: Slot | None = None

    @property
    def is_free(self) -> bool:
        """Whether a candidate may change it, which holds unless it is strict."""
        return STRICT not in self.flags

    @property
    def has_slot(self) -> bool:
        is_visible_upstream = self.slot is not None or FOREIGN not in self.flags
        return is_visible_upstream and self.is_free and OPERATORS[self.op].optimizable

    @property
    def layout_rank(self) -> int:
        return self.slot.rank if self.slot else 0


class _Unary(_Instruction):
    """An instruction with one operand."""

    @property
    def operand(self) -> Operand:
        return self.args[0]


class _Binary(_Instruction):
    """An instruction with two operands."""

    @property
    def left(self) -> Operand:
        return self.args[0]

    @property
    def right(self) -> Operand:
        return self.args[1]


class _Conditional(_Instruction):
    """An instruction whose first operand is a truth value."""

    @property
    def condition(self) -> Operand:
        return self.args[0]


class _Access(_Instruction):
    """An instruction on the element `index` of the array at `pointer`."""

    @property
    def pointer(self) -> Operand:
        return self.args[0]

    @property
    def index(self) -> Operand:
        return self.args[1]


@dataclass(frozen=True)
class Primitive(_Unary, _Family):
    """One of `PRIMITIVE_OPS`, which only candidates use. `ir.primitives` says what each computes."""


@dataclass(frozen=True)
class Comparison(_Binary, _Family):
    """One of `COMPARISONS`, on two floats or on two integers."""


@dataclass(frozen=True)
class IntegerOperation(_Binary, _Family):
    """One of `INTEGER_OPS`. The flags `CHECKED` and `WRAPS` say what an overflow does."""


@dataclass(frozen=True)
class Logic(_Instruction, _Family):
    """`and`, `or` or `not`, on truth values."""


@dataclass(frozen=True)
class Cast(_Unary):
    """Converts its operand to the type of its result."""

    op: ClassVar[str] = "cast"


@dataclass(frozen=True)
class Select(_Conditional):
    """Gives one of two operands, both of which have been computed."""

    op: ClassVar[str] = "select"

    @property
    def if_true(self) -> Operand:
        return self.args[1]

    @property
    def if_false(self) -> Operand:
        return self.args[2]


@dataclass(frozen=True, kw_only=True)
class Phi(_Instruction):
    """Gives `args[i]` when control comes from the block `sources[i]`."""

    op: ClassVar[str] = "phi"
    sources: tuple[int, ...]

    def operand_from(self, source: int) -> Operand:
        return self.args[self.sources.index(source)]

    def with_incoming(self, source: int, operand: Operand) -> Self:
        """The same phi with an operand for one more predecessor."""
        return replace(self, args=(*self.args, operand), sources=(*self.sources, source))

    def relabelled(self, labels: Mapping[int, int]) -> Self:
        return replace(self, sources=tuple(labels.get(source, source) for source in self.sources))


@dataclass(frozen=True, kw_only=True)
class Alloca(_Instruction):
    """Gives a pointer to a local array. Its length is `count`, or the only operand if `count` is None.

    The instruction has one buffer, which it hands out again each time that it runs. A negative length counts as 0.
    If there is no room for the array, the kernel stops.
    """

    op: ClassVar[str] = "alloca"
    element_type: Type
    count: int | None = None
    # The array starts as zeros. If this is False, each element is written before it is read, and may start as anything.
    zeroed: bool = True

    @property
    def length(self) -> Operand:
        return self.args[0] if self.count is None else integer(self.count)


@dataclass(frozen=True, kw_only=True)
class Table(_Instruction):
    """Gives a pointer to an array of constants."""

    op: ClassVar[str] = "table"
    element_type: Type
    values: tuple[float, ...]


@dataclass(frozen=True)
class Load(_Access):
    """Gives an element of an array. It does not check the index."""

    op: ClassVar[str] = "load"


@dataclass(frozen=True)
class Store(_Access):
    """Writes an element of an array. It does not check the index."""

    op: ClassVar[str] = "store"

    @property
    def stored(self) -> Operand:
        return self.args[2]


@dataclass(frozen=True, kw_only=True)
class Touch(_Access):
    """Records in a shadow array that a thread reads or writes an element, to detect races. It is for CUDA only."""

    op: ClassVar[str] = "touch"
    writes: bool

    @property
    def thread(self) -> Operand:
        return self.args[2]

    @property
    def raced(self) -> Operand:
        """The pointer to the integer that is set when a race between two threads is found."""
        return self.args[3]


@dataclass(frozen=True, kw_only=True)
class Check(_Conditional):
    """Stops the kernel with the message unless the condition holds."""

    op: ClassVar[str] = "check"
    message: str


@dataclass(frozen=True)
class Expect(_Conditional):
    """Unless the condition holds, has the point run again by code that is not speculative. It is for SIMD only."""

    op: ClassVar[str] = "expect"


@dataclass(frozen=True)
class Tick(_Instruction):
    """Spends some of the steps that a call of the kernel may take, so that no loop is endless."""

    op: ClassVar[str] = "tick"

    @property
    def steps(self) -> Operand:
        return self.args[0]


@dataclass(frozen=True, kw_only=True)
class Perturb(_Unary):
    """Multiplies its operand by 1 + size or 1 - size, as a hash of its bits decides. It is for the CPU only."""

    op: ClassVar[str] = "perturb"
    size: float


@dataclass(frozen=True, kw_only=True)
class Call(_Instruction):
    """Hands its operands to a routine, and gives the routine's status as an integer."""

    op: ClassVar[str] = "product"
    routine: Routine


@dataclass(frozen=True)
class Placeholder(_Instruction, _Family):
    """Stands for a value that no instruction computes, for the reason that `op` names.

    A front end uses one while it translates, and a trace for a rounding outside the code. No back end meets one.
    """


@dataclass(frozen=True, kw_only=True)
class Jump(_Instruction):
    """Goes on in the block with the label `target`."""

    op: ClassVar[str] = "jump"
    target: int

    @property
    def targets(self) -> tuple[int, ...]:
        return (self.target,)

    def relabelled(self, labels: Mapping[int, int]) -> Self:
        return replace(self, target=labels.get(self.target, self.target))


@dataclass(frozen=True, kw_only=True)
class Branch(_Conditional):
    """Goes on in one of two blocks, which are given by their labels."""

    op: ClassVar[str] = "branch"
    if_true: int
    if_false: int

    @property
    def targets(self) -> tuple[int, ...]:
        return self.if_true, self.if_false

    def relabelled(self, labels: Mapping[int, int]) -> Self:
        if_true, if_false = (labels.get(target, target) for target in self.targets)
        return replace(self, if_true=if_true, if_false=if_false)


@dataclass(frozen=True)
class Return(_Instruction):
    """Ends the kernel, with its operands as the kernel's results."""

    op: ClassVar[str] = "ret"

    @property
    def targets(self) -> tuple[int, ...]:
        return ()


# These are the kinds that a mnemonic, the operands and the result describe in full.
Computation: TypeAlias = Operation | Primitive | Comparison | IntegerOperation | Logic | Cast | Select | Load
Terminator: TypeAlias = Jump | Branch | Return
Instr: TypeAlias = (
    Computation
    | Phi
    | Alloca
    | Table
    | Store
    | Touch
    | Check
    | Expect
    | Tick
    | Perturb
    | Call
    | Placeholder
    | Terminator
)


def computation(
    op: str,
    args: tuple[Operand, ...],
    result: Value,
    location: Location | None = None,
    flags: frozenset[str] = frozenset(),
) -> Computation:
    """Make the instruction of the kind that has the mnemonic `op`, such as the `op` of an expression's node."""
    if op in _FAMILIES:
        return _FAMILIES[op](op, args, result, location=location, flags=flags)
    return _SINGLE_KINDS[op](args, result, location=location, flags=flags)


_FAMILIES: dict[str, type[Operation | Primitive | Comparison | IntegerOperation | Logic]] = {
    **dict.fromkeys(OPERATORS, Operation),
    **dict.fromkeys(PRIMITIVE_OPS, Primitive),
    **dict.fromkeys(COMPARISONS, Comparison),
    **dict.fromkeys(INTEGER_OPS, IntegerOperation),
    **dict.fromkeys(LOGIC_OPS, Logic),
}
_SINGLE_KINDS: dict[str, type[Cast | Select | Load]] = {Cast.op: Cast, Select.op: Select, Load.op: Load}
