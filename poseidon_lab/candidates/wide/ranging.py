"""The pass of `widening`, for twins that have an exponent of their own as one more channel."""

from collections.abc import Sequence

from poseidon_lab.candidates.wide import exponents, operations
from poseidon_lab.candidates.wide.decisions import Decision
from poseidon_lab.candidates.wide.exponents import Ranged
from poseidon_lab.candidates.wide.numbers import Width
from poseidon_lab.candidates.wide.slices import Slice
from poseidon_lab.candidates.wide.widening import Twinning
from poseidon_lab.candidates.wide.words import Formulas, rounded
from poseidon_lab.ir import passes
from poseidon_lab.ir.expr import Expr, num
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Comparison, Instr, Operation
from poseidon_lab.ir.operators import ROUNDINGS
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Operand, Value


def with_exponents(function: Function, slice_: Slice, width: Width) -> Function:
    return passes.simplify(_Ranging(function, slice_, width).run())


class _Ranging(Twinning):
    """A wide value's entry in `twins` is its mantissa, and its bound is that of the mantissa's error."""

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

    def _bound(self, operand: Operand) -> Operand | None:
        """Return the error bound of the operand as a plain wide number, which may have underflowed."""
        bound = super()._bound(operand)
        if bound is None or operand not in self._exponents:
            return bound
        formulas = Formulas(self.builder, self.width)
        number = self._ranged(operand, formulas)
        tiny = self.width.carrier.format.smallest_normal
        return formulas.emit(number.rescaled(formulas.word(bound), number.exponent) + tiny)[0]

    def _bound_of_mantissa(self, operand: Operand, formulas: Formulas) -> Expr:
        bound = super()._bound(operand)
        if bound is None:
            return num(0)
        if operand in self._exponents:
            return formulas.word(bound)
        number = self._ranged(operand, formulas)
        return number.rescaled(formulas.word(bound), -number.exponent)

    def _channel_types(self, holder: Value, own_type: Type) -> list[Type]:
        types = super()._channel_types(holder, own_type)
        return [*types, self.width.carrier] if holder in self.slice.wide else types

    def _channels(self, operand: Operand, holder: Operand) -> list[Operand]:
        if holder not in self.slice.wide:
            return super()._channels(operand, holder)
        formulas = Formulas(self.builder, self.width)
        mantissa, exponent = self._ranged(operand, formulas)
        bounds = [self._bound_of_mantissa(operand, formulas)] if holder in self.slice.bounded else []
        return [*self.padded(formulas.emit(*mantissa.words)), *formulas.emit(*bounds, exponent)]

    def _set_channels(self, value: Value, channels: Sequence[Operand]) -> None:
        if value in self.slice.wide:
            *channels, self._exponents[value] = channels
        super()._set_channels(value, channels)

    def emit_twin(self, instr: Instr) -> None:
        is_wide = instr.value in self.slice.wide
        if isinstance(instr, Comparison):
            formulas = Formulas(self.builder, self.width)
            x, y, _ = exponents.aligned(*(self._ranged(arg, formulas) for arg in instr.args))
            self.twins[instr.value] = formulas.emit(operations.compare(instr.op, x, y))
        elif is_wide and isinstance(instr, Cast):
            self._set_channels(instr.value, self._channels(instr.operand, instr.value))
        elif is_wide and isinstance(instr, Operation) and instr.op not in (*ROUNDINGS, "copysign"):
            self._emit_ranged_operation(instr)
        else:
            super().emit_twin(instr)

    def _emit_ranged_operation(self, instr: Operation) -> None:
        formulas = Formulas(self.builder, self.width)
        operands = tuple(self._ranged(arg, formulas) for arg in instr.args)
        plain, plain_bounds = self._operands(instr, formulas)
        result = exponents.operate(instr.op, operands, plain)
        *self.twins[instr.value], self._exponents[instr.value] = formulas.emit(
            *result.mantissa.words, result.exponent
        )
        if instr.value not in self.slice.bounded:
            return
        bounds = [self._bound_of_mantissa(arg, formulas) for arg in instr.args]
        bound = exponents.error_bound(instr.op, operands, bounds, result)
        if bound is None:
            of_plain = operations.error_bound(
                instr.op, plain, plain_bounds, operations.operate(instr.op, plain)
            )
            bound = result.rescaled(of_plain, -result.exponent)
        (self._bounds[instr.value],) = formulas.emit(bound)

    def _decision(self, instr: Instr, formulas: Formulas) -> Decision:
        """A comparison is made on one scale, since its operands may be out of range."""
        if not isinstance(instr, Comparison):
            return super()._decision(instr, formulas)
        operands = [self._ranged(arg, formulas) for arg in instr.args]
        x, y, exponent = exponents.aligned(*operands)
        bounds = [
            operand.rescaled(self._bound_of_mantissa(arg, formulas), operand.exponent - exponent)
            for operand, arg in zip(operands, instr.args)
        ]
        return Decision(instr.op, (x, y), bounds, None)
