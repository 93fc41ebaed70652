"""The folds that LLVM's InstCombine makes without fast-math, so that the lab counts the slots that upstream will.

None of them changes a bit of any result but the sign of a NaN. In the comments, C is a constant.
"""

import math
from dataclasses import replace
from typing import TypeAlias

from poseidon_lab.ir import passes
from poseidon_lab.ir.expr import num
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Operation
from poseidon_lab.ir.types import F32
from poseidon_lab.ir.values import Const, Operand, Value

# A fold gives a simpler operation, or an operand that is the whole result, or None if it does not apply.
_Folded: TypeAlias = Operation | Operand | None


def fold_operations(function: Function) -> Function:
    """Fold each operation that is not strict, in program order, for as long as a fold applies."""
    folder = _Folder(function)
    draft = function.map_instructions(lambda instr: [folder.fold(instr)])
    return passes.replace_values(draft, folder.replacements)


class _Folder:
    """Folds instructions one at a time. They must come in program order."""

    def __init__(self, function: Function) -> None:
        self._function = function
        # These are the non-strict operations so far, as they stand after folding, by their results.
        self._operations: dict[Operand, Operation] = {}
        self.replacements: dict[Value, Operand] = {}

    def fold(self, instr: Instr) -> Instr:
        """Return the instruction in its simplest form.

        If it folds to a mere operand, that operand is entered in `replacements`, by which the caller deletes it.
        """
        instr = instr.with_args(passes.replaced_args(instr, self.replacements))
        if not (isinstance(instr, Operation) and instr.is_free):
            return instr
        while folded := self._fold_once(instr):
            if not isinstance(folded, Operation):
                self.replacements[instr.value] = folded
                break
            instr = folded
        self._operations[instr.value] = instr
        return instr

    def _fold_once(self, instr: Operation) -> _Folded:
        """Apply one fold, if any applies. The first case moves the constant of a sum or a product to the right."""
        match instr.op, instr.args:
            case "add" | "mul", (Const() as constant, Value() as other):
                return instr.with_args([other, constant])
            case "neg", _:
                return self._fold_negation(instr)
            case "add", _:
                return self._fold_addition(instr)
            case "sub", _:
                return self._fold_subtraction(instr)
            case "mul" | "div", _:
                return self._fold_product_or_quotient(instr)
        return None

    def _fold_negation(self, instr: Operation) -> _Folded:
        """Fold -(-x) to x, and -(x * C) to x * (-C) if nothing else uses the product. A quotient folds likewise."""
        (operand,) = instr.args
        source = self._operations.get(operand)
        if source and source.op in ("mul", "div") and len(self._function.users[source.value]) == 1:
            a, b = source.args
            if isinstance(b, Const):
                return replace(instr, op=source.op, args=(a, _negative(b)))
            if isinstance(a, Const):
                return replace(instr, op=source.op, args=(_negative(a), b))
        return self._negated_operand(operand)

    def _fold_addition(self, instr: Operation) -> _Folded:
        """Fold x + (-y) and (-y) + x to x - y."""
        a, b = instr.args
        if minus_b := self._negated_operand(b):
            return replace(instr, op="sub", args=(a, minus_b))
        if minus_a := self._negated_operand(a):
            return replace(instr, op="sub", args=(b, minus_a))
        return None

    def _fold_subtraction(self, instr: Operation) -> _Folded:
        """Fold x - (-y) to x + y, and x - C to x + (-C)."""
        a, b = instr.args
        if minus_b := self._opposite(b):
            return replace(instr, op="add", args=(a, minus_b))
        return None

    def _fold_product_or_quotient(self, instr: Operation) -> _Folded:
        """Apply the first of three folds that fits a product or a quotient.

        (-x) * (-y) becomes x * y and (-x) * C becomes x * (-C), and likewise for a quotient. x * 1 and x / 1 become
        x. x / C becomes x * (1 / C) if C is a power of two.
        """
        a, b = instr.args
        if self._negated_operand(a) or self._negated_operand(b):
            minus_a = self._opposite(a)
            minus_b = self._opposite(b)
            if minus_a and minus_b:
                return instr.with_args([minus_a, minus_b])
        if not isinstance(b, Const):
            return None
        if b.meaning is num(1):
            return a
        if instr.op == "div" and _has_exact_reciprocal(b):
            return replace(instr, op="mul", args=(a, Const(1 / b.value, b.type)))
        return None

    def _negated_operand(self, operand: Operand) -> Operand | None:
        """The x for which the operand is the result of -x, if there is one."""
        source = self._operations.get(operand)
        return source.args[0] if source and source.op == "neg" else None

    def _opposite(self, operand: Operand) -> Operand | None:
        """The operand with the other sign, if that takes no instruction."""
        return _negative(operand) if isinstance(operand, Const) else self._negated_operand(operand)


def _negative(constant: Const) -> Const:
    exact = -constant.exact if constant.exact else None
    return Const(-constant.value, constant.type, exact)


def _has_exact_reciprocal(constant: Const) -> bool:
    """Whether the constant is exactly a power of two, and both it and its reciprocal are normal in binary32."""
    size = abs(constant.value)
    significand, _ = math.frexp(size)
    smallest = F32.format.smallest_normal
    return constant.exact is None and significand == 0.5 and smallest <= size <= 1 / smallest
