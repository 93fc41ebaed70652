"""Finds the error-free transformations, by which compensated code recovers what an operation lost to rounding."""

from typing import NamedTuple

from poseidon_lab.emit.tidying.helpers import Calls, Helper
from poseidon_lab.ir.accumulators import TWO_SUM
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import Expr, template
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import STRICT, Instr, Operation
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.types import FORMATS
from poseidon_lab.ir.values import Operand, Value


class _Transformation(NamedTuple):
    name: str
    # The pattern gives the error of r, which is the result of this operation on a and b.
    op: str
    pattern: Expr
    purpose: str


_RESULT_NAMES = {"add": "total", "sub": "difference", "mul": "product"}
_FAST_PURPOSE = "Return what a + b lost when it was rounded to total. That is exact if |a| >= |b| (Dekker)."
_TRANSFORMATIONS = (
    _Transformation(
        "two_sum_error",
        "add",
        TWO_SUM["add"],
        "Return exactly what a + b lost when it was rounded to total (Knuth).",
    ),
    _Transformation(
        "two_difference_error",
        "sub",
        TWO_SUM["sub"],
        "Return exactly what a - b lost when it was rounded to difference (Knuth).",
    ),
    _Transformation("fast_two_sum_error", "add", template("(- b (- r a))"), _FAST_PURPOSE),
    _Transformation("fast_two_sum_error", "add", template("(+ (- a r) b)"), _FAST_PURPOSE),
    _Transformation(
        "two_product_error",
        "mul",
        template("(fma a b (- r))"),
        "Return exactly what a * b lost when it was rounded to product.",
    ),
)


def transformation_helpers(function: Function) -> Calls:
    """Return a call for each value that is the error of an error-free transformation."""
    calls = {value: _transformation_at(instr, function) for value, instr in function.definition.items()}
    return {value: call for value, call in calls.items() if call}


def _transformation_at(instr: Instr, function: Function) -> tuple[Helper, list[Operand]] | None:
    """Return a helper and its operands, if the instruction gives the error of an error-free transformation."""
    if not isinstance(instr, Operation) or instr.value.type not in FORMATS:
        return None
    for transformation in _TRANSFORMATIONS:
        bound: dict[str, Operand] = {}
        if not _matches(transformation.pattern, instr, function, bound):
            continue
        a, b, r = (bound[name] for name in "abr")
        rounded = function.definition_of(r)
        if not rounded or rounded.op != transformation.op:
            continue
        terms = [_identity(operand, function) for operand in (a, b)]
        actual = [_identity(operand, function) for operand in rounded.args]
        if actual == terms or (transformation.op != "sub" and actual == terms[::-1]):
            return _helper(transformation, instr), [a, b, r]
    return None


def _identity(operand: Operand, function: Function) -> object:
    """Return what equal operands have in common. Each use of a negation has a copy of its own."""
    instr = function.definition_of(operand)
    return (instr.op, instr.args) if instr and instr.op == "neg" else operand


def _matches(pattern: Expr, instr: Instr, function: Function, bound: dict[str, Operand]) -> bool:
    """Tell whether the instruction has the pattern's form, and enter the pattern's variables in `bound`."""
    if instr.op != pattern.op:
        return False
    for part, operand in zip(pattern.args, instr.args):
        if part.op == "var":
            if _identity(bound.setdefault(part.value, operand), function) != _identity(operand, function):
                return False
            continue
        inner = function.definition_of(operand)
        # A step that has a name is the user's own, and stays as it was written.
        if not inner or not isinstance(operand, Value) or operand.id in function.names:
            return False
        if (STRICT in inner.flags) != (STRICT in instr.flags) or not _matches(part, inner, function, bound):
            return False
    return True


def _helper(transformation: _Transformation, error: Operation) -> Helper:
    type_ = error.value.type
    builder = Builder()
    builder.flags = error.flags & {STRICT}
    names = {"a": "a", "b": "b", "r": _RESULT_NAMES[transformation.op]}
    operands = {variable: builder.param(name, type_).value for variable, name in names.items()}
    builder.ret(lower(builder, transformation.pattern, operands, type_))
    name = transformation.name + ("" if not type_.format.libm_suffix else "_f")
    return Helper(builder.finish(name, [type_]), transformation.purpose, "error")
