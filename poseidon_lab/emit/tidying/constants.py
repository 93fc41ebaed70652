"""Names constants: the user's own, the limits of guards, and those of mathematics and of the formats."""

import decimal
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache

from poseidon_lab.emit.variables import IS_FINITE
from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    GUARD,
    USUALLY_TRUE,
    Branch,
    Cast,
    Comparison,
    Instr,
    Load,
    Logic,
    Select,
)
from poseidon_lab.ir.primitives import exponent_shift
from poseidon_lab.ir.types import F32, FORMATS, Type, round_to
from poseidon_lab.ir.values import Const, Operand, Value

_PI = "3.14159265358979323846264338327950288419716939937510582097494"
_DIGITS = 60
# A number is taken for the leading part of a constant only if they have so many bits in common.
_LEAST_BITS = 16
_PART_SUFFIXES = ("_LO", "_LO2")
# A number with fewer digits is too common to be known for one of the user's constants by its value alone.
_TELLING_DIGITS = 4
_LIMIT_WORDS = {"lt": "UPPER", "le": "UPPER", "gt": "LOWER", "ge": "LOWER"}


@dataclass(frozen=True)
class NamedConst(Const):
    """A constant that is printed by a name. With `is_negated`, the name stands for its negative."""

    name: str = ""
    is_negated: bool = False


@cache
def _mathematical() -> dict[str, Fraction]:
    context = decimal.Context(prec=_DIGITS)
    pi = Fraction(_PI)
    ln2 = Fraction(context.ln(2))
    ln10 = Fraction(context.ln(10))
    root2 = Fraction(context.sqrt(2))
    return {
        "PI": pi,
        "TWO_PI": 2 * pi,
        "HALF_PI": pi / 2,
        "QUARTER_PI": pi / 4,
        "ONE_OVER_PI": 1 / pi,
        "TWO_OVER_PI": 2 / pi,
        "EULER_E": Fraction(context.exp(1)),
        "LN_2": ln2,
        "LN_10": ln10,
        "LOG2_E": 1 / ln2,
        "LOG10_E": 1 / ln10,
        "LOG10_2": ln2 / ln10,
        "SQRT_2": root2,
        "SQRT_HALF": root2 / 2,
    }


def _known_names(numbers: set[float], type_: Type) -> dict[float, str]:
    """Return the names of those positive numbers that are well known. A name's value may be a number's negative."""
    fmt = type_.format
    names = {
        fmt.largest: "LARGEST",
        fmt.smallest_normal: "SMALLEST_NORMAL",
        exponent_shift(type_): "ROUNDING_SHIFT",
    }
    for name, real in _mathematical().items():
        for number in sorted(numbers):
            if number == round_to(real, type_):
                names[number] = name
            elif _is_leading_part(number, real, type_):
                names[number] = f"{name}_HI"
            else:
                continue
            rest = real - Fraction(number)
            for suffix in _PART_SUFFIXES:
                part = round_to(rest, type_)
                names[part] = name + suffix
                rest -= Fraction(part)
    return {number: name + "_F" if type_ is F32 else name for number, name in names.items()}


def _is_leading_part(number: float, real: Fraction, type_: Type) -> bool:
    """Tell whether the number is the constant rounded to fewer bits, as for a product that is to be exact."""
    if not math.isclose(number, real, rel_tol=2.0**-_LEAST_BITS):
        return False
    numerator, denominator = number.as_integer_ratio()
    has_spare_bits = numerator.bit_length() <= type_.format.precision - 2
    return has_spare_bits and abs(Fraction(number) - real) <= Fraction(1, 2 * denominator)


def with_named_constants(function: Function, own: Mapping[str, float]) -> Function:
    """Return the function with a `NamedConst` for each constant that has a name. `own` has the user's constants."""
    function = _with_finiteness_marked(function)
    constants = [arg for instr in function.instructions() for arg in instr.args if _is_number(arg)]
    known = {}
    for type_ in FORMATS:
        numbers = {abs(each.value) for each in constants if isinstance(each, Const) and each.type is type_}
        known[type_] = _known_names(numbers, type_)
    tests_of_guards = set(_tests_of_guards(function))

    def named(operand: Operand, instr: Instr) -> Operand:
        if not isinstance(operand, Const) or not _is_number(operand) or IS_FINITE in instr.flags:
            return operand
        for sign in (1, -1):
            value = sign * operand.value
            if name := _own_name(value, operand.type, instr, own) or known[operand.type].get(value):
                return NamedConst(operand.value, operand.type, operand.exact, name, is_negated=sign < 0)
        if instr.result in tests_of_guards and (name := _limit_name(instr, function)):
            return NamedConst(operand.value, operand.type, operand.exact, name)
        return operand

    return function.map_instructions(lambda instr: [instr.with_args(named(arg, instr) for arg in instr.args)])


def _is_number(operand: Operand) -> bool:
    """Tell whether it is a finite floating-point constant other than 0."""
    return isinstance(operand, Const) and operand.type in FORMATS and 0 < abs(operand.value) < math.inf


def _own_name(number: float, type_: Type, instr: Instr, own: Mapping[str, float]) -> str | None:
    """Return the user's name for a number, if the instruction's line has that name or the number's digits tell."""
    namesakes = [name for name, value in own.items() if round_to(value, type_) == number]
    words = instr.location.words if instr.location and namesakes else frozenset()
    if on_the_line := [name for name in namesakes if name in words]:
        return on_the_line[0] if len(on_the_line) == 1 and not _is_spelled(number, words) else None
    digits = f"{number:.15e}".partition("e")[0].replace(".", "").strip("-0")
    return namesakes[0] if len(namesakes) == 1 and len(digits) >= _TELLING_DIGITS else None


def _is_spelled(number: float, words: frozenset[str]) -> bool:
    """Tell whether one of a line's words is this number, which then need not be the constant of that value."""
    for word in words:
        if word[0].isdigit() or word[0] == ".":
            try:
                if math.isclose(float(word), abs(number), rel_tol=F32.format.unit_roundoff):
                    return True
            except ValueError:
                continue
    return False


def _tests_of_guards(function: Function) -> Iterator[Value]:
    """Yield the comparisons that decide whether new code may run."""
    pending = [instr for instr in function.instructions() if instr.flags & {GUARD, USUALLY_TRUE}]
    while pending:
        instr = pending.pop()
        if isinstance(instr, Comparison):
            yield instr.value
        elif isinstance(instr, Branch | Logic):
            pending += filter(None, map(function.definition_of, instr.args))


def _limit_name(test: Instr, function: Function) -> str | None:
    """Return a name such as X_UPPER_LIMIT for the constant in a guard's test."""
    if test.op not in _LIMIT_WORDS or not isinstance(test.args[1], Const):
        return None
    tested = test.args[0]
    limit = f"{_LIMIT_WORDS[test.op]}_LIMIT"
    while isinstance(tested, Value) and tested.id not in function.names:
        source = function.definition[tested]
        if source.op == "fabs":
            limit = f"ABS_{limit}"
        elif not isinstance(source, Cast | Load):
            # The guards round a whole call test its arguments, which have names, and its results.
            return f"RESULT_{limit}" if GUARD in test.flags else f"OPERAND_{limit}"
        tested = source.args[0]
    return f"{function.names[tested.id].upper()}_{limit}" if isinstance(tested, Value) else None


def _with_finiteness_marked(function: Function) -> Function:
    """Put the flag `IS_FINITE` on each comparison that only asks whether a number is finite."""
    builder = Builder.extending(function)

    def change(instr: Instr) -> list[Instr]:
        if (
            not isinstance(instr, Comparison)
            or not isinstance(instr.right, Const)
            or instr.left.type not in FORMATS
        ):
            return [instr]
        magnitude = function.definition_of(instr.left)
        limits = {"le": instr.left.type.format.largest, "lt": math.inf}
        if not magnitude or magnitude.op != "fabs" or limits.get(instr.op) != instr.right.value:
            return [instr]
        # C's isfinite may give any number for "true", so only its truth may be read.
        for user in function.users[instr.value]:
            is_condition = isinstance(user, Select) and instr.value not in user.args[1:]
            if not is_condition and not isinstance(user, Branch | Logic):
                return [instr]
        if len(function.users[magnitude.value]) == 1:
            return [replace(instr, flags=instr.flags | {IS_FINITE})]
        # The test needs a magnitude of its own, since it is printed without one.
        copy = replace(magnitude, result=builder.value(magnitude.value.type))
        return [copy, replace(instr, args=(copy.value, instr.right), flags=instr.flags | {IS_FINITE})]

    return passes.remove_dead_code(function.map_instructions(change))
