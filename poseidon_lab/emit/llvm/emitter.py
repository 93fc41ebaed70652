"""Translates single instructions to LLVM, as far as scalar code and SIMD code agree on them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import assert_never

from poseidon_lab.emit.llvm import arithmetic, library
from poseidon_lab.emit.llvm.writer import Typed, Writer, listed, number, under_one_type
from poseidon_lab.ir import naming
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.full_range.calls import routine_calls
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    CHECKED,
    FULL_RANGE,
    Alloca,
    Branch,
    Call,
    Cast,
    Check,
    Comparison,
    Computation,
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
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import EXPONENT_OPS, exponent_shift, spelled_out
from poseidon_lab.ir.types import BOOL, F32, I64
from poseidon_lab.ir.values import TRUE, Const, Operand, Value

# Each inlined routine takes LLVM some hundredths of a second. With more calls, vector code shares one copy of each.
_MAX_INLINED_ROUTINES = 12


def lowered(function: Function) -> Function:
    """Return the function in the formats and primitives that an emitter knows: those of a CPU."""
    return spelled_out(emulated(function), EXPONENT_OPS)


def routine_pointer(call: Call) -> str:
    """Name the global in which the JIT must put the address of the function that this instruction calls."""
    return f"product.{call.value.id}"


class Emitter(ABC):
    """Writes the instructions of a `lowered` function.

    A subclass writes the control flow and the phis, and says how memory is reached and how a kernel stops.
    """

    def __init__(
        self,
        function: Function,
        out: Writer,
        names: Mapping[Value, str] | None = None,
        *,
        is_for_jit: bool = True,
    ) -> None:
        self._is_for_jit = is_for_jit
        self._inlines_routines = len(routine_calls(function)) <= _MAX_INLINED_ROUTINES
        self.function = function
        self.out = out
        self.names = names or naming.unique_names(function)
        # This gives the global that holds each table of constants.
        self.tables: dict[Value, str] = {}

    @abstractmethod
    def stop_if(self, failed: str, instr: Instr) -> None:
        """Stop the point, on account of `instr`, where the truth value `failed` holds."""

    @abstractmethod
    def tick(self, instr: Tick) -> None:
        """Spend the instruction's steps, and stop the point if it has too few left."""

    @abstractmethod
    def alloca(self, instr: Alloca) -> None:
        """Define a local array, and fill it with zeros if it is `zeroed`."""

    @abstractmethod
    def load(self, instr: Load) -> str:
        """Return an expression for the element that is loaded."""

    @abstractmethod
    def store(self, instr: Store) -> None: ...

    def active_lanes(self) -> str:
        """Return the mask of the lanes whose results are needed, which are the only ones to call the library."""
        return self.out.constant(TRUE)

    def reference(self, operand: Operand) -> str:
        """Return the text by which an instruction refers to this operand."""
        if isinstance(operand, Const):
            return self.out.constant(operand)
        if operand in self.tables:
            return self.tables[operand]
        return f"%{self.names[operand]}"

    def typed(self, operand: Operand) -> Typed:
        return Typed(self.out.type(operand.type), self.reference(operand))

    def translate(self, instr: Instr) -> str | None:
        """Write the code for an instruction, and return the expression for its result, which the caller must name.

        Returns None if there is nothing to name, as for a store or a check. Phis and terminators are not accepted.
        """
        operands = [self.typed(arg) for arg in instr.args]
        match instr:
            case (
                Operation()
                | Primitive()
                | Comparison()
                | IntegerOperation()
                | Logic()
                | Cast()
                | Select()
                | Load()
            ):
                return self._computation(instr, operands)
            case Perturb():
                return arithmetic.perturbation(self.out, operands[0], instr.size)
            case Call():
                return self._call_routine(instr, operands)
            case Check() | Expect():
                failed = self.out.temporary(arithmetic.logic(self.out, "not", operands))
                self.stop_if(failed, instr)
            case Tick():
                self.tick(instr)
            case Alloca():
                self.alloca(instr)
            case Table():
                self._table(instr)
            case Store():
                self.store(instr)
            case Phi() | Jump() | Branch() | Return():
                raise AssertionError("A subclass writes the control flow.")
            case Touch() | Placeholder():
                raise AssertionError(f"The instruction {instr.op} cannot run on a CPU.")
            case _:
                assert_never(instr)
        return None

    def _computation(self, instr: Computation, operands: Sequence[Typed]) -> str:
        """Write the steps that a computation needs, and return the expression for its result."""
        type_ = instr.value.type
        match instr:
            case Operation() if OPERATORS[instr.op].is_libm_call:
                return self._library_call(instr, operands)
            case Operation():
                return arithmetic.operation(self.out, instr.op, type_, operands)
            case Primitive(op="pow2"):
                return self._power_of_two(instr, operands[0])
            case Primitive():
                assert instr.op == "logb", "All other primitives have been spelled out."
                return arithmetic.exponent_of(self.out, operands[0], type_)
            case Comparison():
                return arithmetic.comparison(instr.op, instr.left.type, operands)
            case IntegerOperation():
                return self._integer_operation(instr, operands)
            case Logic():
                return arithmetic.logic(self.out, instr.op, operands)
            case Cast():
                return arithmetic.cast(self.out, operands[0], instr.operand.type, type_)
            case Select():
                return f"select {listed(operands)}"
            case Load():
                return self.load(instr)
            case _:
                assert_never(instr)

    def _power_of_two(self, instr: Primitive, exponent: Typed) -> str:
        """Return the expression for 2**exponent. If the shift has just been subtracted, it is not added again."""
        type_ = instr.value.type
        source = self.function.definition.get(instr.args[0]) if isinstance(instr.args[0], Value) else None
        if source and self.function.home[source.value] == self.function.home.get(instr.value):
            shift = exponent_shift(type_)
            for op, amount in (("sub", shift), ("add", -shift)):
                if source.op == op and source.args[1] == Const(amount, type_):
                    return arithmetic.power_from_shifted(self.out, self.typed(source.args[0]), type_)
        return arithmetic.power_of_two(self.out, exponent, type_)

    def _library_call(self, instr: Operation, operands: Sequence[Typed]) -> str:
        """Return the expression for a call of libm, or of the routine that takes its place."""
        out = self.out
        type_ = instr.value.type
        has_routine = FULL_RANGE in instr.flags
        if out.lanes == 1:
            if has_routine:
                return library.scalar_routine(out, instr.op, type_, operands, is_shared=self._is_for_jit)
            return arithmetic.operation(out, instr.op, type_, operands)
        if has_routine and self._inlines_routines:
            return library.inlined_routine(out, instr.op, type_, operands, self.active_lanes())
        return library.shared_call(
            out, instr.op, type_, operands, self.active_lanes(), by_routine=has_routine
        )

    def _integer_operation(self, instr: IntegerOperation, operands: Sequence[Typed]) -> str:
        """Return the expression for an integer operation, after a test for overflow if it is `CHECKED`."""
        out = self.out
        if instr.op in ("idiv", "imod"):
            dividend, divisor = operands
            return arithmetic.floor_division(out, instr.op, dividend.text, divisor.text)
        opcode = arithmetic.INTEGER_OPCODES[instr.op]
        if CHECKED not in instr.flags:
            return f"{opcode} {under_one_type(operands)}"
        # The intrinsic gives the wrapped result, and whether it overflowed.
        pair_type = f"{{ {out.type(I64)}, {out.type(BOOL)} }}"
        pair = out.temporary(out.call(pair_type, f"llvm.s{opcode}.with.overflow.{out.suffix(I64)}", operands))
        overflowed = out.temporary(f"extractvalue {pair_type} {pair}, 1")
        self.stop_if(overflowed, instr)
        return f"extractvalue {pair_type} {pair}, 0"

    def _call_routine(self, instr: Call, operands: Sequence[Typed]) -> str:
        """Store the operands in an array of 64-bit words, and return an expression that calls the routine with it.

        The routine's address is read from the global that `routine_pointer` names.
        """
        out = self.out
        words = f"%words.{instr.value.id}"
        out.prologue.append(f"  {words} = alloca [{len(operands)} x i64]")
        out.declare(f"@{routine_pointer(instr)} = global ptr null")
        for position, operand in enumerate(operands):
            word = self._widened(operand)
            address = out.temporary(f"getelementptr i64, ptr {words}, i64 {position}")
            out.write(f"store {word}, ptr {address}")
        callee = out.temporary(f"load ptr, ptr @{routine_pointer(instr)}")
        return f"call i64 {callee}(ptr {words})"

    def _widened(self, scalar: Typed) -> Typed:
        """Return the same number in a type of 64 bits."""
        if scalar.type == F32:
            return Typed("double", self.out.temporary(f"fpext {scalar} to double"))
        if scalar.type == BOOL:
            return Typed("i64", self.out.temporary(f"zext {scalar} to i64"))
        return scalar

    def _table(self, instr: Table) -> None:
        """Declare a table of constants as a global, and record the global's name in `tables`."""
        type_ = instr.element_type
        name = f"@table.{self.names[instr.value]}"
        self.tables[instr.value] = name
        elements = listed(Typed(type_, number(Const(value, type_))) for value in instr.values)
        self.out.declare(f"{name} = private constant [{len(instr.values)} x {type_}] [{elements}]")
