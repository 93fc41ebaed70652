"""Sums that a loop carries, and their compensation by error-free transformations.

A compensated sum has a second accumulator beside it, which adds up the exact rounding error of each addition and
product. The result is as accurate as if it were computed in twice the precision. These are the algorithms Sum2 and
Dot2 of Ogita, Rump and Oishi, "Accurate Sum and Dot Product", 2005.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.expr import template
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import STRICT, Instr, Operation, Phi, Select
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.values import Const, Operand, Value

# This is what r = a + b or r = a - b lost to rounding, by Knuth's two-sum.
TWO_SUM = {
    "add": template("(+ (- a (- r (- r a))) (- b (- r a)))"),
    "sub": template("(- (- a (- r (- r a))) (+ b (- r a)))"),
}


def accumulators(function: Function) -> Iterator[Value]:
    """Yield the phi of each running sum. A sum that nested loops carry is given by its outermost phi."""
    covered: set[Value] = set()
    for header in cfg.loops(function):
        for phi in function.block[header].phis:
            if not phi.value.type.is_float or phi.value in covered:
                continue
            values = partial_sums(function, phi.value)
            covered |= values
            # A cycle of phis and selects alone carries a value without adding to it.
            has_addition = any(isinstance(function.definition[value], Operation) for value in values)
            if has_addition:
                yield phi.value


def compensate(function: Function, phi: Value) -> Function:
    """Return the function with the running sum of `phi` compensated.

    A second accumulator collects the rounding errors of the sum's additions and products, and is added to the sum
    wherever the sum is read.
    """
    return passes.tidy(_Compensation(function, phi).run())


def carried_operands(instr: Instr) -> Sequence[Operand]:
    """The operands whose error passes unchanged into the result. A strict operation counts as having none."""
    if STRICT in instr.flags:
        return ()
    match instr:
        case Phi() | Operation(op="add"):
            return instr.args
        case Select():
            return instr.if_true, instr.if_false
        case Operation(op="sub", args=(minuend, _)):
            return (minuend,)
        case Operation(op="fma", args=(_, _, addend)):
            return (addend,)
    return ()


def partial_sums(function: Function, phi: Value) -> set[Value]:
    """The values on the cycles that carry the phi round its loop, the phi included. Empty if it is on none."""
    downstream = _carriers_of(function, phi)
    if phi not in downstream:
        return set()
    found = {phi}
    pending = [phi]
    while pending:
        for operand in carried_operands(function.definition[pending.pop()]):
            if isinstance(operand, Value) and operand in downstream and operand not in found:
                found.add(operand)
                pending.append(operand)
    return found


def _carriers_of(function: Function, start: Value) -> set[Value]:
    """The values into which the error of `start` passes unchanged, in one or more steps."""
    carriers: set[Value] = set()
    pending = [start]
    while pending:
        value = pending.pop()
        for user in function.users[value]:
            if value in carried_operands(user) and user.value not in carriers:
                carriers.add(user.value)
                pending.append(user.value)
    return carriers


class _Compensation(Rewriter):
    """The pass behind `compensate`. A partial sum is "corrected" by adding its accumulated error to it."""

    def __init__(self, function: Function, phi: Value) -> None:
        super().__init__(function)
        self._type = phi.type
        # An earlier edit may have deleted the sum.
        self._partial_sums = partial_sums(function, phi) if phi in function.definition else set()
        in_order = sorted(self._partial_sums, key=lambda value: value.id)
        # Each partial sum has a value for its error, and one for the corrected sum. Both are reserved
        # here, since a phi may need them before the instructions that compute them are emitted.
        self._error: dict[Operand, Value] = {value: self.builder.value(phi.type) for value in in_order}
        self._corrected = {value: self.builder.value(phi.type) for value in in_order}
        self._not_yet_corrected: list[Value] = []
        if phi in self._error:
            self.builder.name(self._error[phi], function.names.get(phi.id, "sum") + "_lost")

    def visit(self, instr: Instr) -> None:
        """Emit the instruction so that it reads corrected sums. If it gives a partial sum, emit its error too."""
        if not isinstance(instr, Phi):
            self._define_corrected_sums()
        instr = instr.with_args(self._operand(arg, instr) for arg in instr.args)
        if instr.result not in self._partial_sums:
            self.builder.append(instr)
            return
        if isinstance(instr, Operation):
            self._emit_addition(instr)
        else:
            self._emit_merge(instr)
        self._not_yet_corrected.append(instr.value)

    def _define_corrected_sums(self) -> None:
        """Emit the corrected value of each partial sum that was just defined, for later phis to read.

        Other users get a correction just in front of them, but no instruction can stand in front of a phi.
        """
        while self._not_yet_corrected:
            value = self._not_yet_corrected.pop()
            self.replacements[self._corrected[value]] = self._emit_corrected(value)

    def _operand(self, operand: Operand, user: Instr) -> Operand:
        """Return what `user` reads in place of the operand, which may take emitting a correction.

        A partial sum is read corrected, except by a user that carries it on into the next partial sum.
        """
        if not isinstance(operand, Value) or operand not in self._partial_sums:
            return operand
        if user.result in self._partial_sums and operand in carried_operands(user):
            return operand
        if isinstance(user, Phi):
            return self._corrected[operand]
        return self._emit_corrected(operand)

    def _emit_corrected(self, partial_sum: Value) -> Operand:
        """Emit a partial sum plus its error, or the sum alone if an overflow has left the error not finite."""
        emit = self.builder.operation
        error = self._error[partial_sum]
        is_finite = emit("lt", emit("fabs", error), Const(math.inf, self._type))
        return emit("select", is_finite, emit("add", partial_sum, error), partial_sum)

    def _emit_merge(self, instr: Instr) -> None:
        """Emit a phi or a select, and a second one that merges the errors. Only partial sums have an error."""
        zero = Const(0.0, self._type)
        # The operand of another type is a select's condition, which both selects share.
        errors = tuple(self._error.get(arg, zero) if arg.type is self._type else arg for arg in instr.args)
        self.builder.append(instr)
        self.builder.append(replace(instr, args=errors, result=self._error[instr.value]))

    def _emit_addition(self, instr: Operation) -> None:
        """Emit an add, sub or fma, and the accumulated error of its result.

        That error is the sum of the addition's rounding error, the rounding errors of the terms that are products,
        and the errors of the partial sums that it carries. An fma is split into a product and an addition.
        """
        emit = self.builder.operation
        if instr.op == "fma":
            *factors, addend = instr.args
            product = emit("mul", *factors)
            addition = replace(instr, op="add", args=(addend, product))
            products: dict[Operand, Sequence[Operand]] = {product: factors}
        else:
            addition = instr
            products = self._products_among(instr.args)
        self.builder.append(addition)

        a, b = addition.args
        error = lower(self.builder, TWO_SUM[addition.op], {"a": a, "b": b, "r": instr.value}, self._type)
        if b in products:
            error = emit(addition.op, error, self._emit_product_error(b, products[b]))
        if a in products:
            error = emit("add", error, self._emit_product_error(a, products[a]))
        for operand in carried_operands(instr):
            if operand in self._error:
                error = emit("add", self._error[operand], error)
        self.replacements[self._error[instr.value]] = error

    def _products_among(self, terms: Sequence[Operand]) -> dict[Operand, Sequence[Operand]]:
        """The factors of each term that is the result of a multiplication that is not strict."""
        products: dict[Operand, Sequence[Operand]] = {}
        for term in terms:
            source = self.function.definition_of(term)
            if source and source.op == "mul" and source.is_free:
                products[term] = source.args
        return products

    def _emit_product_error(self, product: Operand, factors: Sequence[Operand]) -> Operand:
        """Emit the exact rounding error of a product, which is fma(x, y, -product)."""
        return self.builder.operation("fma", *factors, self.builder.operation("neg", product))
