"""Gives each instruction its meaning for the evaluator, by translating a function to Python.

Each SSA value becomes a local variable, an array a flat list, and each block an arm of one loop:

    def run(constants, steps, v0):
        block = 0
        ...
        while True:
            ...
            if block == 0:
                evaluator.executed += 3
                v1 = v0 * constants[0]
                v2 = bound3(v1)
                return [v2]

`bound3` is the function that the arithmetic gave for an instruction. The text holds only such numbered names, so
nothing of the user's reaches `exec`. Integers are Python's: they wrap where an instruction says so, and never
overflow.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, assert_never

from poseidon_lab.errors import LabError
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Block, Function, Param
from poseidon_lab.ir.instructions import (
    WRAPS,
    Alloca,
    Branch,
    Call,
    Cast,
    Check,
    Comparison,
    Expect,
    Instr,
    IntegerOperation,
    Jump,
    Load,
    Logic,
    Operation,
    Perturb,
    Phi,
    Placeholder,
    Primitive,
    Return,
    Select,
    Store,
    Table,
    Tick,
    Touch,
)
from poseidon_lab.ir.operators import COMPARISONS, INTEGER_OPS
from poseidon_lab.ir.types import BOOL
from poseidon_lab.ir.values import Const, Operand
from poseidon_lab.progress import pulse
from poseidon_lab.reference.arithmetic import Arithmetic, unchanged

# So many instructions take a few hundredths of a second, which is soon enough to notice a cancellation.
_INSTRUCTIONS_PER_PULSE = 2**15
# A list of this many elements takes 1 GiB, and the evaluator would need many minutes to compute them.
_MAX_LOCAL_ELEMENTS = 2**27
# Up to this many blocks are tested for one after another, which costs less than an instruction on balls.
_ARMS_IN_A_ROW = 6
# If an arithmetic gives one of these functions, its text is written inline, which is quicker than a call.
_INLINED: dict[Callable[..., Any], str] = {
    operator.add: "{} + {}",
    operator.sub: "{} - {}",
    operator.mul: "{} * {}",
    unchanged: "{}",
}
_LOGIC = {"and": "{} and {}", "or": "{} or {}", "not": "not {}"}
_FUNCTION = """\
def run(constants, steps, {parameters}):
    {unpacking}
    block = {entry}
    next_pulse = evaluator.executed + {per_pulse}
    while True:
        if evaluator.executed > next_pulse:
            pulse()
            next_pulse = evaluator.executed + {per_pulse}
        {blocks}
"""


class TooLong(Exception):
    """The loops of a run take more steps than were allowed."""


class CheckFailed(LabError):
    """A `Check` has stopped the run, as one does at an index that is out of bounds."""

    def __init__(self, check: Check) -> None:
        super().__init__(check.location.explain(check.message) if check.location else check.message)


class Translator:
    """Writes a function as Python text, and collects the objects and the constants that the text refers to.

    The text calls `call_routine(routine, *arguments)` for a `Call`, and `before_jump()` before a jump or a branch.
    """

    def __init__(
        self,
        function: Function,
        arithmetic: Arithmetic[Any],
        call_routine: Callable[..., int],
        before_jump: Callable[[], None] | None,
    ) -> None:
        self._function = function
        # In the text, a block is known by its position.
        self._ranks = cfg.ranks(function)
        self._arithmetic = arithmetic
        self._call_routine = call_routine
        self._before_jump = before_jump
        # The objects that the text uses, by their names in it.
        self.bound: dict[str, Any] = {"pulse": pulse, "TooLong": TooLong, "CheckFailed": CheckFailed}
        self.constant_positions: dict[Const, int] = {}

    def translate(self) -> str:
        """Return the source of `run`. It needs the names in `bound`, and the `evaluator` that counts."""
        function = self._function
        unpacking = [self._unpack(param) for param in function.params if param.rank]
        blocks = self._arms(function.blocks)
        return _FUNCTION.format(
            parameters=", ".join(self._operand(param.value) for param in function.params),
            unpacking="; ".join(unpacking),
            entry=self._ranks[function.entry_block.label],
            per_pulse=_INSTRUCTIONS_PER_PULSE,
            blocks="\n        ".join(blocks),
        )

    def _unpack(self, param: Param) -> str:
        """Return the statement that splits an `ArrayArgument` into its elements and its extents."""
        pointer = self._operand(param.value)
        extents = ", ".join(map(self._operand, param.shape))
        return f"{pointer}, [{extents}] = {pointer}"

    def _arms(self, blocks: Sequence[Block]) -> list[str]:
        """Return the arms of consecutive blocks. Many are split in halves, so that a jump skips most at once."""
        if len(blocks) <= _ARMS_IN_A_ROW:
            return [line for block in blocks for line in self._block(block)]
        middle = len(blocks) // 2
        rank = self._ranks[blocks[middle].label]
        first_half = [f"    {line}" for line in self._arms(blocks[:middle])]
        second_half = [f"    {line}" for line in self._arms(blocks[middle:])]
        return [f"if block < {rank}:", *first_half, f"if block >= {rank}:", *second_half]

    def _block(self, block: Block) -> list[str]:
        """Return the arm of the loop that counts a block's instructions and executes them."""
        lines = [f"evaluator.executed += {len(block.instrs)}"]
        for instr in block.instrs:
            if self._before_jump and isinstance(instr, Jump | Branch):
                lines.append(self._apply(self._before_jump, []))
            lines += self._statements(instr, block)
        return [f"if block == {self._ranks[block.label]}:", *(f"    {line}" for line in lines)]

    def _statements(self, instr: Instr, block: Block) -> list[str]:
        """Return the lines that execute one instruction."""
        if isinstance(instr, Phi):
            # A phi gets its value on the edge that leads to its block.
            return []
        args = [self._operand(arg) for arg in instr.args]
        match instr:
            case Operation() | Comparison() | Cast() | IntegerOperation() | Logic() | Load():
                return [self._assign(instr, self._computation(instr, args))]
            case Alloca() | Table():
                return [self._assign(instr, self._array(instr))]
            case Select():
                # Both operands are read, so that an arithmetic which records the use of a constant sees both.
                choice = f"if_true if {args[0]} else if_false"
                return [f"if_true = {args[1]}", f"if_false = {args[2]}", self._assign(instr, choice)]
            case Call():
                call = functools.partial(self._call_routine, instr.routine)
                return [self._assign(instr, self._apply(call, args))]
            case Store():
                return [f"{args[0]}[{args[1]}] = {args[2]}"]
            case Check():
                return [f"if not {args[0]}: raise CheckFailed({self._bind(instr)})"]
            case Tick():
                return [f"steps -= {args[0]}", "if steps < 0: raise TooLong"]
            case Jump():
                return [self._edge(block, instr.target)]
            case Branch():
                taken = self._edge(block, instr.if_true)
                not_taken = self._edge(block, instr.if_false)
                return [f"if {args[0]}: {taken}", f"else: {not_taken}"]
            case Return():
                buffers = [f"*{self._operand(param.value)}" for param in self._function.buffers]
                return [f"return [{', '.join(args + buffers)}]"]
            case Primitive() | Perturb() | Expect() | Touch() | Placeholder():
                raise ValueError(f"The instruction {instr.op} must be lowered before it is evaluated.")
            case _:
                assert_never(instr)

    def _computation(
        self, instr: Operation | Comparison | Cast | IntegerOperation | Logic | Load, args: Sequence[str]
    ) -> str:
        """Return the expression for an instruction's result. The arithmetic is asked wherever a float is in play."""
        match instr:
            case Operation():
                return self._apply(self._arithmetic.operation(instr), args)
            case Comparison():
                if instr.left.type.is_float:
                    return self._apply(self._arithmetic.comparison(instr), args)
                return f"{args[0]} {COMPARISONS[instr.op]} {args[1]}"
            case Cast():
                source = f"(1 if {args[0]} else 0)" if instr.operand.type is BOOL else args[0]
                if instr.operand.type.is_float or instr.value.type.is_float:
                    return self._apply(self._arithmetic.conversion(instr), [source])
                return source
            case IntegerOperation():
                exact = f"{args[0]} {INTEGER_OPS[instr.op]} {args[1]}"
                return _wrapped_to_64_bits(exact) if WRAPS in instr.flags else exact
            case Logic():
                return _LOGIC[instr.op].format(*args)
            case Load():
                return f"{args[0]}[{args[1]}]"
            case _:
                assert_never(instr)

    def _array(self, instr: Alloca | Table) -> str:
        """Return the expression for a new list of zeros, or for a table, which all runs share."""
        values = [0] if isinstance(instr, Alloca) else list(instr.values)
        if instr.element_type.is_float:
            name = self._bind([self._arithmetic.number(float(value)) for value in values])
        else:
            name = self._bind(values)
        if isinstance(instr, Table):
            return name
        return f"{self._bind(_repeated)}({name}, {self._operand(instr.length)})"

    def _edge(self, source: Block, target: int) -> str:
        """Return the statement that goes to a block and sets its phis, all at once since one may read another."""
        copies = self._function.block[target].edge_copies(source.label)
        variables = ["block", *(self._operand(phi) for phi, _ in copies)]
        values = [str(self._ranks[target]), *(self._operand(incoming) for _, incoming in copies)]
        return f"{', '.join(variables)} = {', '.join(values)}"

    def _assign(self, instr: Instr, expression: str) -> str:
        return f"{self._operand(instr.value)} = {expression}"

    def _apply(self, function: Callable[..., Any], args: Sequence[str]) -> str:
        """Return the expression that applies a Python function to the operands."""
        if function in _INLINED:
            return _INLINED[function].format(*args)
        return f"{self._bind(function)}({', '.join(args)})"

    def _bind(self, obj: object) -> str:
        """Give an object a name in the text, and return the name."""
        name = f"bound{len(self.bound)}"
        self.bound[name] = obj
        return name

    def _operand(self, operand: Operand) -> str:
        """Return the text of an operand. A floating-point constant gets its position when it is first met."""
        if not isinstance(operand, Const):
            return f"v{operand.id}"
        if not operand.type.is_float:
            return f"({operand.value!r})"
        position = self.constant_positions.setdefault(operand, len(self.constant_positions))
        return f"constants[{position}]"


def _repeated(zero: list[Any], count: int) -> list[Any]:
    """Return the list for a local array. A run that needs an enormous one counts as too long."""
    if count > _MAX_LOCAL_ELEMENTS:
        raise TooLong
    return zero * count


def _wrapped_to_64_bits(expression: str) -> str:
    """Return the expression for an integer taken modulo 2**64, into the range of a signed one."""
    return f"(({expression} + {2**63}) & {2**64 - 1}) - {2**63}"
