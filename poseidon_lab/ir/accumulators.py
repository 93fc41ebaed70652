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
    """The outermost phi of each running sum."""
    covered: set[Value] = set()
    for header in cfg.loops(function):
        for phi in function.block[header].phis:
            if not phi.value.type.is_float or phi.value in covered:
                continue
            partial_sums = _partial_sums(function, phi.value)
            covered |= partial_sums
            if any(isinstance(function.definition[value], Operation) for value in partial_sums):
                yield phi.value


def compensate(function: Function, phi: Value) -> Function:
    """Carry beside the sum what its additions and products lose, and add that wherever the sum is read."""
    return passes.tidy(_Compensation(function, phi).run())


def _carried_operands(instr: Instr) -> Sequence[Operand]:
    """The operands whose error passes unchanged into the result."""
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


def _partial_sums(function: Function, phi: Value) -> set[Value]:
    """The values through which the phi is carried round its loop and back to itself, if it is."""
    downstream = _carriers_of(function, phi)
    if phi not in downstream:
        return set()
    partial_sums = {phi}
    pending = [phi]
    while pending:
        for operand in _carried_operands(function.definition[pending.pop()]):
            if isinstance(operand, Value) and operand in downstream and operand not in partial_sums:
                partial_sums.add(operand)
                pending.append(operand)
    return partial_sums


def _carriers_of(function: Function, start: Value) -> set[Value]:
    """The values into which the error of `start` passes unchanged, in one or more steps."""
    carriers: set[Value] = set()
    pending = [start]
    while pending:
        value = pending.pop()
        for user in function.users[value]:
            if value in _carried_operands(user) and user.value not in carriers:
                carriers.add(user.value)
                pending.append(user.value)
    return carriers


class _Compensation(Rewriter):
    def __init__(self, function: Function, phi: Value) -> None:
        super().__init__(function)
        self._type = phi.type
        # An earlier edit may have deleted the sum.
        self._partial_sums = _partial_sums(function, phi) if phi in function.definition else set()
        in_order = sorted(self._partial_sums, key=lambda value: value.id)
        # Each partial sum has a value for its error, and one for its corrected self. They are reserved
        # here, since a phi may need them before the instructions that compute them are emitted.
        self._error: dict[Operand, Value] = {value: self.builder.value(phi.type) for value in in_order}
        self._corrected = {value: self.builder.value(phi.type) for value in in_order}
        self._not_yet_corrected: list[Value] = []
        if phi in self._error:
            self.builder.name(self._error[phi], function.names.get(phi.id, "sum") + "_lost")

    def visit(self, instr: Instr) -> None:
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
        """Correct the latest partial sums where they are defined, for phis, in front of which nothing can stand."""
        while self._not_yet_corrected:
            value = self._not_yet_corrected.pop()
            self.replacements[self._corrected[value]] = self._emit_corrected(value)

    def _operand(self, operand: Operand, user: Instr) -> Operand:
        """What the user reads in place of the operand: a partial sum is corrected, unless it is only carried on."""
        if not isinstance(operand, Value) or operand not in self._partial_sums:
            return operand
        if user.result in self._partial_sums and operand in _carried_operands(user):
            return operand
        if isinstance(user, Phi):
            return self._corrected[operand]
        return self._emit_corrected(operand)

    def _emit_corrected(self, partial_sum: Value) -> Operand:
        """Add its error to a partial sum. After an overflow the error is NaN, and the sum alone is better."""
        emit = self.builder.operation
        error = self._error[partial_sum]
        is_finite = emit("lt", emit("fabs", error), Const(math.inf, self._type))
        return emit("select", is_finite, emit("add", partial_sum, error), partial_sum)

    def _emit_merge(self, instr: Instr) -> None:
        """Emit a phi or a select, and another like it that merges the errors. A value from outside has no error."""
        zero = Const(0.0, self._type)
        errors = tuple(self._error.get(arg, zero) if arg.type is self._type else arg for arg in instr.args)
        self.builder.append(instr)
        self.builder.append(replace(instr, args=errors, result=self._error[instr.value]))

    def _emit_addition(self, instr: Operation) -> None:
        """Emit an add, sub or fma, and its error: its own rounding, that of its products, and what it carries."""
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
        for operand in _carried_operands(instr):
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
        return self.builder.operation("fma", *factors, self.builder.operation("neg", product))
