"""The tests that a placed splice needs in Python, in the form in which a person would write them."""

from typing import NamedTuple

from poseidon_lab.ir.expr import Expr, converted, num, var, walk
from poseidon_lab.ir.types import BOOL, F32, F64
from poseidon_lab.patches.python.matching import is_constant
from poseidon_lab.patches.python.placing import Operand, Site
from poseidon_lab.patches.splices import is_finite


class Guards(NamedTuple):
    """The tests that come before the new code, and those of its result."""

    before: list[Expr]
    after: list[Expr]


def guards_of(site: Site, *, tests_result: bool, is_exact: bool) -> Guards:
    """Return the splice's conditions, after tests that the fixed values are those of the study.

    With `tests_result`, the result must be finite even if the choice does not ask for that. Unless the code `is_exact`,
    it must also be if it has an fma, whose helper overflows early.
    """
    expr = site.splice.expr
    guards = Guards([], [])
    for operand in site.operands:
        if operand.is_fixed:
            guards.before.append(_is_as_fixed(operand))
    for condition in site.splice.conditions:
        if is_constant(condition):
            continue
        tests = guards.after if expr.args and expr in walk(condition) else guards.before
        # A bound at the largest float only says that a value is finite.
        tests.append(is_finite(condition.args[0]) if _is_at_largest(condition) else condition)
    is_bounded = {condition.op for condition in guards.after if condition.args[0] is expr} >= {"ge", "le"}
    has_helper = not is_exact and any(node.op == "fma" for node in walk(expr))
    if not is_bounded and (tests_result or has_helper):
        guards.after.append(is_finite(expr))
    return Guards(list(dict.fromkeys(guards.before)), list(dict.fromkeys(guards.after)))


def _is_as_fixed(operand: Operand) -> Expr:
    present = var(operand.name, F64)
    constant = operand.expr
    if constant.type is F32:
        present = converted(present, F32)
    elif constant.op == "num":
        # Without a type it is a node of its own, which is printed as a number and not by the user's name for it.
        constant = num(constant.value)
    return Expr("eq", (present, constant), type_=BOOL)


def _is_at_largest(condition: Expr) -> bool:
    if condition.op not in ("ge", "le") or condition.args[0].op == "fabs":
        return False
    limit = condition.args[1]
    if limit.op != "num" or limit.type is None or not limit.type.is_float:
        return False
    return bool(limit.value == (1 if condition.op == "le" else -1) * limit.type.format.largest)
