"""The pass of `widening`, for twins that have an exponent of their own as one more channel."""

from collections.abc import Sequence

from poseidon_lab.candidates.wide import exponents, operations
from poseidon_lab.candidates.wide.exponents import Ranged
from poseidon_lab.candidates.wide.numbers import Width
from poseidon_lab.candidates.wide.slices import Slice
from poseidon_lab.candidates.wide.widening import Twinning
from poseidon_lab.candidates.wide.words import Formulas, rounded
from poseidon_lab.ir import passes
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Comparison, Instr, Operation
from poseidon_lab.ir.operators import ROUNDINGS
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Operand, Value


def with_exponents(function: Function, slice_: Slice, width: Width) -> Function:
    assert not slice_.followed
    return passes.simplify(_Ranging(function, slice_, width).run())


class _Ranging(Twinning):
    """A wide value's entry in `twins` is its mantissa."""

    def __init__(self, function: Function, slice_: Slice, width: Width) -> None:
        self._exponents: dict[Operand, Operand] = {}
        super().__init__(function, slice_, width)

    def words(self, operand: Operand) -> list[Operand]:
        if operand not in self._exponents:
            return super().words(operand)
        formulas = Formulas(self.builder, self.width)
        return formulas.emit(*self._ranged(operand, formulas).plain().words)

    def narrow(self, operand: Operand) -> Operand:
        if operand not in self._exponents:
            return super().narrow(operand)
        return rounded(self.builder, self.words(operand), operand.type)

    def _ranged(self, operand: Operand, formulas: Formulas) -> Ranged:
        if operand in self._exponents:
            return Ranged(formulas.wide(self.twins[operand]), formulas.word(self._exponents[operand]))
        return exponents.ranged(formulas.wide(super().words(operand)))

    def _channel_types(self, holder: Value, own_type: Type) -> list[Type]:
        types = super()._channel_types(holder, own_type)
        return [*types, self.width.carrier] if holder in self.slice.wide else types

    def _channels(self, operand: Operand, holder: Operand) -> list[Operand]:
        if holder not in self.slice.wide:
            return super()._channels(operand, holder)
        formulas = Formulas(self.builder, self.width)
        mantissa, exponent = self._ranged(operand, formulas)
        *words, emitted_exponent = formulas.emit(*mantissa.words, exponent)
        return [*self.padded(words), emitted_exponent]

    def _set_channels(self, value: Value, channels: Sequence[Operand]) -> None:
        super()._set_channels(value, channels)
        if value in self.slice.wide:
            self._exponents[value] = channels[-1]

    def emit_twin(self, instr: Instr) -> None:
        formulas = Formulas(self.builder, self.width)
        is_wide = instr.value in self.slice.wide
        if isinstance(instr, Comparison):
            x, y, _ = exponents.aligned(*(self._ranged(arg, formulas) for arg in instr.args))
            self.twins[instr.value] = formulas.emit(operations.compare(instr.op, x, y))
        elif is_wide and isinstance(instr, Cast):
            self._set_channels(instr.value, self._channels(instr.operand, instr.value))
        elif is_wide and isinstance(instr, Operation) and instr.op not in (*ROUNDINGS, "copysign"):
            operands = tuple(self._ranged(arg, formulas) for arg in instr.args)
            plain = tuple(formulas.wide(self.words(arg)) for arg in instr.args)
            mantissa, exponent = exponents.operate(instr.op, operands, plain)
            *self.twins[instr.value], self._exponents[instr.value] = formulas.emit(*mantissa.words, exponent)
        else:
            super().emit_twin(instr)
