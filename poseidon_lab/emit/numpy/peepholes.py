"""Simpler forms of selects and of logic: a constant, an `and` or an `or`, a maximum or a minimum."""

from collections.abc import Mapping

from poseidon_lab.emit.numpy.tree import (
    Values,
)
from poseidon_lab.ir.instructions import (
    Instr,
    Logic,
    Operation,
    Select,
)
from poseidon_lab.ir.types import BOOL
from poseidon_lab.ir.values import FALSE, TRUE, Const, Operand, Value

# Beside the IR's operators, an `Operation` in a tree may have one of these. The first two pass on a NaN, as NumPy's do.
# "greater" gives its second operand if that is greater than its first, and else the first; "lesser" is its mirror.
_PASSING_NAN = {"fmax": "maximum", "fmin": "minimum"}


class Peepholes:
    """Each method returns an operand or instructions that stand for its instruction, or None if it knows none."""

    def __init__(self, definitions: Mapping[Operand, Instr], values: Values) -> None:
        self._definitions = definitions
        self._values = values

    def logic(self, instr: Logic) -> Operand | None:
        if instr.op == "not":
            (operand,) = instr.args
            inner = self._definitions.get(operand)
            if isinstance(operand, Const):
                return FALSE if operand.value else TRUE
            return inner.args[0] if inner and inner.op == "not" else None
        neutral = TRUE if instr.op == "and" else FALSE
        for one, other in (instr.args, instr.args[::-1]):
            if isinstance(one, Const):
                return other if one == neutral else one
        return None

    def select(self, instr: Select) -> Operand | list[Instr] | None:
        condition, if_true, if_false = instr.args
        if isinstance(condition, Const) or if_true == if_false:
            return if_false if condition == FALSE else if_true
        test = self._definitions.get(condition)
        if test and test.op == "not":
            return [instr.with_args([test.args[0], if_false, if_true])]
        if instr.value.type is BOOL:
            return self._as_logic(instr)
        if not test or not instr.value.type.is_float:
            return None
        extreme = self._extreme(test, if_true, if_false)
        return [Operation(*extreme, instr.value, location=instr.location)] if extreme else None

    def _as_logic(self, instr: Select) -> list[Instr] | None:
        condition, if_true, if_false = instr.args
        if if_true in (TRUE, condition):
            return [Logic("or", (condition, if_false), instr.value)]
        if if_false in (FALSE, condition):
            return [Logic("and", (condition, if_true), instr.value)]
        if isinstance(if_true, Value) and isinstance(if_false, Value):
            return None
        negated = self._values.new(TRUE)
        op, other = ("and", if_false) if if_true == FALSE else ("or", if_true)
        return [Logic("not", (condition,), negated), Logic(op, (negated, other), instr.value)]

    def _extreme(
        self, test: Instr, if_true: Operand, if_false: Operand
    ) -> tuple[str, tuple[Operand, ...]] | None:
        """Return the operator and the operands of the maximum or the minimum that a select amounts to."""
        if test.op in ("gt", "lt") and set(test.args) == {if_true, if_false}:
            takes_greater = (test.op == "gt") == (test.args[0] == if_true)
            return "greater" if takes_greater else "lesser", (if_false, if_true)
        inner = self._definitions.get(if_false)
        if test.op != "ne" or test.args != (if_true, if_true) or not inner:
            return None
        if inner.op in _PASSING_NAN and if_true in inner.args:
            other = inner.args[1] if inner.args[0] == if_true else inner.args[0]
            if isinstance(other, Const) and other.value == other.value:
                return _PASSING_NAN[inner.op], inner.args
        if isinstance(inner, Select):
            second_test = self._definitions.get(inner.condition)
            last = self._definitions.get(inner.if_false)
            tests_for_nan = (
                second_test and second_test.op == "ne" and set(second_test.args) == {inner.if_true}
            )
            if (
                tests_for_nan
                and last
                and last.op in _PASSING_NAN
                and set(last.args) == {if_true, inner.if_true}
            ):
                return _PASSING_NAN[last.op], last.args
        return None
