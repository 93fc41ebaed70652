"""Executes single instructions symbolically."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    STRICT,
    Cast,
    Check,
    Comparison,
    Instr,
    IntegerOperation,
    Load,
    Logic,
    Operation,
    Select,
    Store,
)
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.types import I64, PTR
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.products.recognition import sums
from poseidon_lab.products.recognition.affine import Affine, Assumptions
from poseidon_lab.products.recognition.failure import NotAProduct
from poseidon_lab.products.recognition.stores import SymbolicStore, with_store
from poseidon_lab.products.recognition.sums import Element, Sum, Term

# An integer is an affine form, a float is a sum, and a pointer stands for itself. A truth value is the constant
# 0 or 1, whose condition has been assumed.
Symbolic: TypeAlias = Affine | Sum | Value

_FILLS_ANOTHER_ARRAY = "it also makes or fills another array"


class SymbolicState:
    """What a nest has computed and stored so far, and what had to be assumed on the way."""

    def __init__(
        self, function: Function, integers: Mapping[Value, int], on_division: Callable[[int, int, int], None]
    ) -> None:
        """Start with only `integers` known, which are the nest's integer inputs. `Assumptions` calls `on_division`."""
        self._function = function
        self.values: dict[Value, Symbolic] = {value: Affine(number) for value, number in integers.items()}
        self.assumptions = Assumptions(on_division)
        self.stores: list[SymbolicStore] = []
        # This counts the stores that have been made, dead ones included.
        self.clock = 0
        # A product writes one array only.
        self._output: Value | None = None

    def get(self, operand: Operand) -> Symbolic:
        """Return what an operand holds, whether it is a constant, an input or a value of the nest."""
        if isinstance(operand, Value) and operand in self.values:
            return self.values[operand]
        if operand.type.is_float:
            return sums.scalar(operand)
        if isinstance(operand, Const):
            return Affine(int(operand.value))
        return operand

    def integer(self, operand: Operand) -> Affine:
        held = self.get(operand)
        assert isinstance(held, Affine)
        return held

    def is_true(self, operand: Operand) -> bool:
        return bool(self.integer(operand).start)

    def sum(self, operand: Operand) -> Sum:
        held = self.get(operand)
        assert isinstance(held, tuple | NotAProduct)
        return held

    def _pointer(self, operand: Operand) -> Value:
        held = self.get(operand)
        assert isinstance(held, Value)
        return held

    def execute(self, instr: Instr) -> None:
        """Take one instruction that is no phi, tick or terminator. Raise `NotAProduct` if no product has it."""
        match instr:
            case Check():
                if not self.is_true(instr.condition):
                    raise NotAProduct(instr.message, instr.location)
            case Store():
                self._store(instr)
            case _:
                self.values[instr.value] = self._result(instr)

    def _result(self, instr: Instr) -> Symbolic:
        """Return the symbolic value of an instruction's result.

        For a float that is no sum of products, that value is a `NotAProduct`, which matters only if the float is
        stored. An instruction that no product may contain at all raises `NotAProduct`.
        """
        takes_floats = any(arg.type.is_float for arg in instr.args)
        match instr:
            case IntegerOperation():
                return self.assumptions.operation(
                    instr.op, self.integer(instr.left), self.integer(instr.right)
                )
            case Operation():
                return _arithmetic(instr, [self.sum(arg) for arg in instr.args])
            case Comparison() if not takes_floats:
                holds = self.assumptions.compare(
                    instr.op, self.integer(instr.left), self.integer(instr.right)
                )
                return Affine(int(holds))
            case Logic():
                return Affine(int(_logic(instr.op, [self.is_true(arg) for arg in instr.args])))
            case Select():
                return self.get(instr.if_true if self.is_true(instr.condition) else instr.if_false)
            case Cast() if takes_floats == instr.value.type.is_float:
                # A cast from float to float, or from integer to integer, keeps the symbolic value.
                return self.get(instr.operand)
            case Cast() if not takes_floats:
                return NotAProduct("it computes with an integer as a float", instr.location)
            case Load():
                return self._load(instr)
        raise NotAProduct(_why_unsupported(instr), instr.location)

    def _load(self, instr: Load) -> Sum:
        """Return the loaded element as a sum of one term. Raise `NotAProduct` if it is not a float."""
        pointer = self._pointer(instr.pointer)
        if not instr.value.type.is_float:
            raise NotAProduct(
                f"an index or a bound is read from the array {self._name(pointer)}", instr.location
            )
        element = Element(pointer, self.integer(instr.index), time=self.clock)
        return (Term(elements=(element,), location=instr.location),)

    def _store(self, instr: Store) -> None:
        """Record a store, and advance the clock.

        Raise `NotAProduct` unless it puts a sum of products into the one array that the nest writes.
        """
        if not instr.stored.type.is_float:
            raise NotAProduct(_FILLS_ANOTHER_ARRAY, instr.location)
        pointer = self._pointer(instr.pointer)
        if self._output and self._output != pointer:
            raise NotAProduct(
                f"it writes both {self._name(self._output)} and {self._name(pointer)}", instr.location
            )
        self._output = pointer
        store = SymbolicStore(
            pointer=pointer,
            index=self.integer(instr.index),
            terms=sums.terms_of(self.sum(instr.stored)),
            time=Affine(self.clock),
            begun=self.clock,
            location=instr.location,
        )
        self.stores = with_store(self.stores, store)
        self.clock += 1

    def _name(self, pointer: Value) -> str:
        return unique_names(self._function)[pointer]


def _logic(op: str, truths: list[bool]) -> bool:
    match op:
        case "not":
            return not truths[0]
        case "and":
            return all(truths)
        case _:
            return any(truths)


def _arithmetic(instr: Operation, args: list[Sum]) -> Sum:
    """Return the sum that a floating-point operation gives, or the reason why it gives none."""
    location = instr.location
    if STRICT in instr.flags:
        return NotAProduct("an operation is strict", location)
    match instr.op:
        case "add":
            return sums.add(args[0], args[1])
        case "sub":
            return sums.add(args[0], sums.negated(args[1]))
        case "neg":
            return sums.negated(args[0])
        case "mul":
            return sums.multiply(args[0], args[1], location)
        case "fma":
            return sums.add(args[2], sums.multiply(args[0], args[1], location))
    # The earliest reason is the one that the user is told.
    for arg in args:
        if isinstance(arg, NotAProduct):
            return arg
    return NotAProduct(f"what it stores goes through {instr.op}, not only sums and products", location)


def _why_unsupported(instr: Instr) -> str:
    """Say why no product has this instruction, which makes an array, or an integer or a truth value from floats."""
    if instr.value.type is PTR:
        return _FILLS_ANOTHER_ARRAY
    if instr.value.type is I64:
        return "an index depends on the value of a float"
    return "it tests the value of a float; a threshold on the result needs a loop of its own"
