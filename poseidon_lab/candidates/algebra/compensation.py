"""Compensation: computes the rounding error of each value beside it, and adds the total error to the result.

The rounding error of a sum or a product is itself a float, which an error-free transformation computes: Knuth's
two-sum, or one fma (Ogita, Rump and Oishi, "Accurate Sum and Dot Product", 2005). An fma also gives the residual
of a quotient or a root. These errors are propagated to the result to first order, and added there (Langlois,
"Automatic Linear Correction of Rounding Errors", 2001).

Throughout, an error is the true value minus the computed one, and None stands for an error of 0.
"""

from fractions import Fraction
from typing import NamedTuple

from poseidon_lab.candidates.algebra.constants import fold, is_power_of_two
from poseidon_lab.ir.accumulators import TWO_SUM
from poseidon_lab.ir.expr import Expr, call, num, partial_derivative, substitute, var, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import Type, round_to

_ROUNDS_TO_INTEGER = ("floor", "ceil", "trunc", "rint", "round")
_KEEPS_INTEGERS = ("neg", "add", "sub", "mul", "fmax", "fmin", "fabs")


class Compensated(NamedTuple):
    value: Expr
    # Adding this to the value undoes its rounding errors. It is None if there are none to undo.
    correction: Expr | None


def compensated(expr: Expr, type_: Type) -> Compensated:
    """Return `expr` as a value and a correction, both to be computed in `type_`.

    Arithmetic and roots come out as in about twice the precision. A library function or an fma keeps
    its own rounding error, but the errors of its operands are corrected to first order.
    """
    nodes = walk(expr)
    used_nonlinearly = {arg for node in nodes if node.op not in ("add", "sub", "neg") for arg in node.args}
    compensator = _Compensator(type_)
    results: dict[Expr, Compensated] = {}
    for node in nodes:
        operands = [results[arg] for arg in node.args]
        result = compensator.compensate(node, operands)
        inherits_errors = any(operand.correction for operand in operands)
        if node.op in ("add", "sub") and inherits_errors and node in used_nonlinearly:
            # After cancellation the correction may be the larger part, and first order would then fail.
            result = _renormalised(result)
        results[node] = result
    value, correction = results[expr]
    return Compensated(value, fold(correction) if correction else None)


def _renormalised(x: Compensated) -> Compensated:
    """Move as much of the correction into the value as fits, by Dekker's fast two-sum."""
    if x.correction is None:
        return x
    total = x.value + x.correction
    return Compensated(total, x.correction - (total - x.value))


def _plus(total: Expr, error: Expr | None) -> Expr:
    return total + error if error else total


def _sum(a: Expr | None, b: Expr | None) -> Expr | None:
    return _plus(a, b) if a else b


def _difference(a: Expr | None, b: Expr | None) -> Expr | None:
    if b is None:
        return a
    return a - b if a else -b


def _plus_product(total: Expr | None, factor: Expr, error: Expr | None) -> Expr | None:
    """Return total + factor * error."""
    if error is None or factor is num(0):
        return total
    return call("fma", factor, error, total) if total else factor * error


class _Compensator:
    """Builds the correction of each node in the format `type_`. It must be given operands before their users."""

    def __init__(self, type_: Type) -> None:
        self._type = type_
        # Integers are taken to be small, as the exponents in a rescaled expression are. Arithmetic on
        # them is exact.
        self._integers: set[Expr] = set()

    def compensate(self, node: Expr, operands: list[Compensated]) -> Compensated:
        """Return one node's value and correction, given its compensated operands, and note if it is an integer."""
        if node.op == "num":
            return self._constant(node)
        value = node.with_args(operand.value for operand in operands)
        errors = [operand.correction for operand in operands]
        if self._is_integer(value):
            self._integers.add(value)
            return Compensated(value, None)
        if node.op == "if":
            _, true_error, false_error = errors
            if true_error or false_error:
                condition = value.args[0]
                return Compensated(value, call("if", condition, true_error or num(0), false_error or num(0)))
        if node.op in OPERATORS:
            return Compensated(value, self._error(value, errors))
        return Compensated(value, None)

    def _constant(self, node: Expr) -> Compensated:
        """Return a number as the nearest float and the remainder.

        A number that is a float already, or is too large for the format, stays as it is. If such a number is whole,
        it is noted as an integer.
        """
        if abs(node.value) <= self._type.format.largest:
            rounded = num(Fraction(round_to(node.value, self._type)))
            if rounded is not node:
                return Compensated(rounded, num(node.value - rounded.value))
        if node.value.denominator == 1:
            self._integers.add(node)
        return Compensated(node, None)

    def _is_integer(self, value: Expr) -> bool:
        """Return whether `value` is always a whole number, given the integers that have been noted so far."""
        if value.op == "if":
            return self._integers.issuperset(value.args[1:])
        if value.op in _KEEPS_INTEGERS:
            return self._integers.issuperset(value.args)
        return value.op in _ROUNDS_TO_INTEGER

    def _is_power_of_two(self, x: Expr) -> bool:
        if x.op == "num":
            return is_power_of_two(x.value)
        return x.op == "exp2" and x.args[0] in self._integers

    def _error(self, result: Expr, errors: list[Expr | None]) -> Expr | None:
        """Return the error of the operation `result`, given the errors of its operands."""
        match result.op:
            case "neg":
                return _difference(None, errors[0])
            case "add" | "sub":
                return self._sum_error(result, *errors)
            case "mul":
                return self._product_error(result, *errors)
            case "div":
                return self._quotient_error(result, *errors)
            case "sqrt" | "cbrt":
                return self._root_error(result, *errors)
        # Any other operator only passes on its operands' errors, each times its partial derivative.
        total = None
        for index, error in enumerate(errors):
            total = _plus_product(total, partial_derivative(result.op, index, result.args, result), error)
        return total

    def _sum_error(self, result: Expr, a_error: Expr | None, b_error: Expr | None) -> Expr:
        """Return the error of a + b or a - b: its own rounding, by two-sum, plus the errors of its operands."""
        a, b = result.args
        rounding = substitute(TWO_SUM[result.op], {var("a"): a, var("b"): b, var("r"): result})
        inherited = _sum(a_error, b_error) if result.op == "add" else _difference(a_error, b_error)
        return _plus(rounding, inherited)

    def _product_error(self, result: Expr, a_error: Expr | None, b_error: Expr | None) -> Expr | None:
        """Return the error of a * b: its own rounding, by an fma, plus a * b_error + b * a_error."""
        a, b = result.args
        is_exact = self._is_power_of_two(a) or self._is_power_of_two(b)
        rounding = None if is_exact else call("fma", a, b, -result)
        if a is b:
            return _plus_product(rounding, a + a, a_error)
        return _plus_product(_plus_product(rounding, a, b_error), b, a_error)

    def _quotient_error(self, result: Expr, a_error: Expr | None, b_error: Expr | None) -> Expr | None:
        """Return the error of r = a / b, which is the residual a - r * b of the true operands, over b."""
        a, b = result.args
        residual = None if self._is_power_of_two(b) else call("fma", -result, b, a)
        residual = _plus_product(_sum(residual, a_error), -result, b_error)
        return residual / b if residual else None

    def _root_error(self, root: Expr, a_error: Expr | None) -> Expr:
        """Return the error of a square or cube root of a, which is one step of Newton's method."""
        (a,) = root.args
        square = root * root
        if root.op == "sqrt":
            residual = call("fma", -root, root, a)
            slope = root + root
        else:
            square_error = call("fma", root, root, -square)
            residual = call("fma", -root, square_error, call("fma", -root, square, a))
            slope = square * 3
        # The slope is kept from 0, so that the root of 0 gets the error 0 and not NaN.
        return _plus(residual, a_error) / call("fmax", slope, self._type.format.smallest_normal)
