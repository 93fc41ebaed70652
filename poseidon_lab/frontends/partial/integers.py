"""Run-time integers as sizes and back, and the assumptions that a kernel makes about them."""

from typing import Any, NoReturn

import numpy as np

from poseidon_lab.frontends.partial import sizes
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.obstacles import NotPointwise, Raised
from poseidon_lab.frontends.partial.sizes import Applied, Atom, Computed, Given, Size
from poseidon_lab.frontends.partial.values import describe
from poseidon_lab.frontends.python.conversions import truncate
from poseidon_lab.frontends.python.values import Scalar, int_scalar
from poseidon_lab.ir.instructions import Comparison, IntegerOperation, Logic, Select
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Const, Operand, Value, integer

# A loop is unrolled up to this length where its body needs the counter to be fixed.
MAX_UNROLLED = 2048
# A product of integers is followed up to this degree. Beyond it, repeated squaring would give huge polynomials.
_MAX_DEGREE = 4
OTHER_SIZES = "the sizes or integers differ from those that the kernel was made for"


def emit(context: PassContext, size: Size) -> Operand:
    """Emit the instructions that compute a size."""
    if isinstance(size, int):
        return integer(size)
    builder = context.builder
    key = builder.current, size
    if key in context.emitted_sizes:
        return context.emitted_sizes[key]
    total: Operand | None = None
    for monomial, coefficient in size.terms:
        factors = [_emit_atom(context, atom) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(integer(coefficient))
        term = factors[0]
        for factor in factors[1:]:
            term = builder.operation("imul", term, factor)
        total = term if total is None else builder.operation("iadd", total, term)
    assert isinstance(total, Value)
    context.known_sizes.setdefault(total, size)
    context.emitted_sizes[key] = total
    return total


def _emit_atom(context: PassContext, atom: Atom) -> Operand:
    if isinstance(atom, Given):
        return context.given_values[atom]
    if isinstance(atom, Computed):
        return atom.value
    builder = context.builder
    left = emit(context, atom.left)
    right = emit(context, atom.right)
    if atom.op == "//":
        return builder.operation("idiv", left, _nonzero(context, atom, right))
    takes_left = builder.operation("lt" if atom.op == "min" else "gt", left, right)
    return builder.operation("select", takes_left, left, right)


def _nonzero(context: PassContext, quotient: Applied, divisor: Operand) -> Operand:
    """Return 1 in place of a divisor of 0. A size may be emitted ahead of the check that rules that out."""
    if isinstance(quotient.right, int):
        return divisor
    is_zero = context.builder.operation("eq", divisor, integer(0))
    return context.builder.operation("select", is_zero, integer(1), divisor)


def refuse_extents_in_a_map(context: PassContext, count: Size) -> None:
    """End a pointwise pass at a loop over an array's extent, which a map cannot have."""
    if context.pointwise and sizes.leaves(count) & sizes.leaves(*context.pointwise.shape):
        raise NotPointwise


def as_value(context: PassContext, size: Size) -> int | Scalar:
    """Return the size as the int that the user's code sees."""
    return size if isinstance(size, int) else int_scalar(emit(context, size))


def is_integer(value: Any) -> bool:
    if isinstance(value, Scalar):
        return value.kind.is_integral
    return isinstance(value, int | np.integer)


def as_size(context: PassContext, value: Any) -> Size:
    """Return an integer as a size. For any other value the user's code raises a TypeError."""
    if not is_integer(value):
        raise Raised(TypeError(f"{describe(value)} cannot be interpreted as an integer"))
    if isinstance(value, Scalar):
        return size_of(context, truncate(context, value).operand)
    return int(value)


def size_of(context: PassContext, operand: Operand) -> Size:
    """Return an integer operand as a size, by looking at the instructions that compute it."""
    if isinstance(operand, Const):
        return int(operand.value)
    if operand not in context.known_sizes:
        context.known_sizes[operand] = _derived_size(context, operand)
    return context.known_sizes[operand]


def _derived_size(context: PassContext, value: Value) -> Size:
    instr = context.builder.definition.get(value)
    if isinstance(instr, IntegerOperation):
        left = size_of(context, instr.left)
        right = size_of(context, instr.right)
        match instr.op:
            case "iadd":
                return left + right
            case "isub":
                return left - right
            case "imul" if _degree(left) + _degree(right) <= _MAX_DEGREE:
                return left * right
            case "idiv" if right != 0:
                return sizes.quotient(left, right)
            case "imod" if right != 0 and sizes.is_given(left, right):
                return left - right * sizes.quotient(left, right)
            case "imod" if sizes.is_nonnegative(right):
                return sizes.of(Computed(value, 0, right - 1))
    if isinstance(instr, Select) and (extreme := _selected_extreme(context, instr)) is not None:
        return extreme
    return sizes.of(Computed(value))


def _selected_extreme(context: PassContext, select: Select) -> Size | None:
    """Return the selection as a minimum or a maximum, if it is one, as in `min`, `max` and `abs`."""
    test = context.builder.definition.get(select.args[0]) if isinstance(select.args[0], Value) else None
    if not isinstance(test, Comparison) or test.left.type is not I64 or test.op in ("eq", "ne"):
        return None
    # The first operand is selected where this is positive.
    margin = size_of(context, test.left) - size_of(context, test.right)
    if test.op in ("lt", "le"):
        margin = -margin
    first = size_of(context, select.if_true)
    second = size_of(context, select.if_false)
    if first - second in (margin, 2 * margin):
        return sizes.maximum(first, second)
    if second - first in (margin, 2 * margin):
        return sizes.minimum(first, second)
    return None


def _degree(size: Size) -> int:
    return 0 if isinstance(size, int) else max(len(monomial) for monomial, _ in size.terms)


def bounded(context: PassContext, value: Value, least: Size, most: Size) -> Computed:
    """Declare that an integer lies in a closed range wherever it is used, and return its atom."""
    atom = Computed(value, least, most)
    context.known_sizes[value] = sizes.of(atom)
    return atom


def known_comparison(op: str, difference: Size) -> bool | None:
    """Return how `difference` compares with zero, if that is certain. `op` is one of the IR's comparisons."""
    match op:
        case "ge":
            if sizes.is_nonnegative(difference):
                return True
            return False if sizes.is_nonnegative(-difference - 1) else None
        case "gt":
            return known_comparison("ge", difference - 1)
        case "le" | "lt":
            return known_comparison("ge" if op == "le" else "gt", -difference)
    if difference == 0:
        return op == "eq"
    if known_comparison("gt", difference) or known_comparison("lt", difference):
        return op == "ne"
    return None


def expected_truth(context: PassContext, condition: Operand) -> bool | None:
    """Return the condition's value in the example call, if it depends only on extents and integer arguments."""
    if isinstance(condition, Const):
        return bool(condition.value)
    instr = context.builder.definition.get(condition)
    if isinstance(instr, Comparison) and instr.left.type is I64:
        difference = context.example_of(size_of(context, instr.left) - size_of(context, instr.right))
        return None if difference is None else known_comparison(instr.op, difference)
    if not isinstance(instr, Logic):
        return None
    operands = [expected_truth(context, arg) for arg in instr.args]
    if None in operands:
        return None
    if instr.op == "not":
        return not operands[0]
    return all(operands) if instr.op == "and" else any(operands)


def assume(context: PassContext, left: Size, op: str, right: Size, message: str = OTHER_SIZES) -> bool:
    """Return whether a comparison holds, and emit a check that the answer is right where it is not certain.

    The answer is the one in the example call. Where the example does not tell, it is True.
    """
    assert op in COMPARISONS
    known = known_comparison(op, left - right)
    if known is not None:
        return known
    builder = context.builder
    condition = builder.operation(op, emit(context, left), emit(context, right))
    if expected_truth(context, condition) is False:
        builder.check(builder.operation("not", condition), OTHER_SIZES)
        return False
    builder.check(condition, message)
    return True


def fixed(context: PassContext, size: Size, role: str) -> int:
    """Return the size as an int. If it is not one yet, start again with whatever it depends on as constants."""
    if isinstance(size, int):
        return size
    leaves = sizes.leaves(size)
    if sizes.is_given(size) and not context.is_unlikely:
        context.decide(context.decisions.fixed, *leaves)
    counted = [loop for loop in context.loops if loop.counter in leaves]
    if counted and counted[0].site is not None and not context.is_unlikely:
        unroll(context, counted[0].site, counted[0].count)
    needs_fixed_values(
        context, f"{role} must be known before the kernel runs, but it is computed at run time"
    )


def unroll(context: PassContext, site: Any, count: Size | None) -> None:
    """Start again with the loop unrolled. Return if it is too long for that, or if it has been tried."""
    if count is None:
        can_unroll = site in context.decisions.rolled
    else:
        length = context.example_of(count)
        can_unroll = length is not None and length <= MAX_UNROLLED
    if can_unroll:
        context.decide(context.decisions.unrolled, site)


def needs_fixed_values(context: PassContext, cause: str) -> NoReturn:
    """Fail for a cause that unrolling the loops round this code may remove, which is therefore tried first."""
    if not context.is_unlikely:
        for loop in reversed(context.loops):
            if loop.site is not None:
                unroll(context, loop.site, loop.count)
    context.fail(cause)
