"""Proves ties over the reals, such as that of `t < end` after n steps of `end / n`.

No error bound can show that two numbers are equal. But a value that is made from scalar arguments by sums, products and
divisions by arguments is a fraction with a known denominator. It is then either 0 or at least some distance from 0,
its gap. A value that is nearer is 0. Such separation bounds are those of Burnikel and others, "A Separation Bound for
Real Algebraic Expressions", 2001.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction

from poseidon_lab.candidates.guards.decisions import stores_into
from poseidon_lab.ir.expr import Expr, call, num, walk
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Cast, Instr, Load, Phi, Select
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import PTR
from poseidon_lab.ir.values import Const, Operand, Value

# A gap is about 2**(-53 * degree) / scale. Beyond these limits no width could resolve it, so the analysis gives up.
# They also end its iteration round a loop that multiplies.
_MOST_DEGREE = 4
_MOST_SCALE = 2**128
_MOST_DIVISORS = 4
_ARITHMETIC = ("neg", "add", "sub", "mul", "div")


@dataclass(frozen=True)
class Lattice:
    """A set of numbers P / (scale * product of the divisors), where P is a polynomial with whole coefficients.

    P is of this `degree` in the `arguments` and in constants that are multiples of `granule`, which is a power of two.
    Each argument is a multiple of its last bit. So P is a multiple of the least of all those, to that degree.
    """

    degree: int = 0
    arguments: frozenset[Value] = frozenset()
    granule: Fraction = Fraction(1)
    scale: int = 1
    # These are scalar arguments, or integers that the entry computes, each with its power.
    divisors: Counter[Value] = field(default_factory=Counter)

    def __mul__(self, other: "Lattice") -> "Lattice":
        return Lattice(
            self.degree + other.degree,
            self.arguments | other.arguments,
            min(self.granule, other.granule),
            self.scale * other.scale,
            self.divisors + other.divisors,
        )

    def __add__(self, other: "Lattice") -> "Lattice":
        """Return a lattice that holds both, and their sums. Each is expanded by the divisors that it lacks."""
        divisors = self.divisors | other.divisors

        def expanded_degree(term: Lattice) -> int:
            lacking = divisors - term.divisors
            return term.degree + sum(power for value, power in lacking.items() if value.type.is_float)

        degree = max(expanded_degree(self), expanded_degree(other))
        return replace(
            self * other, degree=degree, scale=math.lcm(self.scale, other.scale), divisors=divisors
        )

    def gap(self, size_of: Callable[[Value], Expr]) -> Expr:
        """Return a number that no member is nearer to 0 than, but 0 itself. `size_of` gives an operand's magnitude."""
        finest = num(self.granule)
        for argument in sorted(self.arguments, key=lambda value: value.id):
            size = size_of(argument)
            last_bit = call("select", call("eq", size, 0), 1, size * argument.type.format.unit_roundoff)
            finest = call("fmin", finest, last_bit)
        gap = num(Fraction(1, self.scale))
        for _ in range(self.degree):
            gap = gap * finest
        for divisor in self.divisors.elements():
            gap = gap / size_of(divisor)
        return gap

    @property
    def is_usable(self) -> bool:
        return (
            self.degree <= _MOST_DEGREE
            and self.scale <= _MOST_SCALE
            and self.divisors.total() <= _MOST_DIVISORS
        )


class Lattices:
    """The lattice of each value of a function, where it has one."""

    def __init__(self, function: Function) -> None:
        self._function = function
        # Every value starts as a whole number, and its lattice grows until nothing changes. None is any number.
        self._found: dict[Value, Lattice | None] = {
            param.value: None if param.rank else Lattice(1, frozenset([param.value]))
            for param in function.params
            if param.type.is_float
        }
        instrs = function.definition.values()
        floats = [instr for instr in instrs if instr.value.type.is_float or instr.value.type is PTR]
        has_changed = True
        while has_changed:
            has_changed = False
            for instr in floats:
                lattice = self._of_instruction(instr)
                if lattice and not lattice.is_usable:
                    lattice = None
                has_changed |= lattice != self._of(instr.value)
                self._found[instr.value] = lattice

    def _of(self, operand: Operand) -> Lattice | None:
        if isinstance(operand, Const):
            number = _rational(operand)
            return None if number is None else _of_fraction(number)
        return self._found.get(operand, Lattice())

    def of_decision(self, instr: Instr) -> Lattice | None:
        """Return the lattice of the distance between a decision's operand and its threshold."""
        if instr.op in ("fmod", "remainder"):
            lattice = self._of_quotient(*instr.args)
        else:
            lattice = self._of_sum(instr.args)
        return lattice if lattice and lattice.is_usable else None

    def _of_sum(self, operands: Iterable[Operand]) -> Lattice | None:
        total = Lattice()
        for operand in operands:
            lattice = self._of(operand)
            if lattice is None:
                return None
            total += lattice
        return total

    def _of_quotient(self, dividend: Operand, divisor: Operand) -> Lattice | None:
        lattice = self._of(dividend)
        reciprocal = self._of_reciprocal(divisor)
        return lattice * reciprocal if lattice and reciprocal else None

    def _of_instruction(self, instr: Instr) -> Lattice | None:
        match instr:
            case Alloca():
                return self._of_sum(store.stored for store in stores_into(instr.value, self._function))
            case Load():
                return self._of(instr.pointer)
            case Phi() | Select() | Cast():
                return self._of_sum(instr.args)
        match instr.op:
            case (
                "add" | "sub" | "neg" | "fabs" | "fmax" | "fmin" | "fdim" | "copysign" | "fmod" | "remainder"
            ):
                return self._of_sum(instr.args)
            case "floor" | "ceil" | "trunc" | "rint" | "round":
                return Lattice()
            case "mul" | "fma":
                left, right = map(self._of, instr.args[:2])
                addend = self._of_sum(instr.args[2:])
                return left * right + addend if left and right and addend else None
            case "div":
                return self._of_quotient(*instr.args)
        return None

    def _of_reciprocal(self, divisor: Operand) -> Lattice | None:
        """The divisor must be the same in all passes of all loops, and at hand wherever the quotient is."""
        function = self._function
        while isinstance(cast := function.definition_of(divisor), Cast) and divisor.type.is_float:
            divisor = cast.operand
        if isinstance(divisor, Const):
            number = _rational(divisor)
            return _of_fraction(1 / number) if number else None
        if not divisor.type.is_float and function.home[divisor] == function.entry_block.label:
            return Lattice(divisors=Counter([divisor]))
        if divisor not in function.definition:
            return Lattice(arguments=frozenset([divisor]), divisors=Counter([divisor]))
        return None


def _of_fraction(number: Fraction) -> Lattice:
    """Split the denominator into an odd scale and a power of two, which counts as the last bit of an argument does."""
    power_of_two = number.denominator & -number.denominator
    return Lattice(
        degree=int(power_of_two > 1),
        granule=Fraction(1, power_of_two),
        scale=number.denominator // power_of_two,
    )


def _rational(constant: Const) -> Fraction | None:
    """Return the number that a constant means, if it is made of fractions by the four operations."""
    values: dict[Expr, Fraction] = {}
    for node in walk(constant.meaning):
        operands = [values[arg] for arg in node.args]
        if node.op == "num":
            values[node] = node.value
        elif node.op in _ARITHMETIC and not (node.op == "div" and operands[1] == 0):
            values[node] = OPERATORS[node.op].ball(*operands)
        else:
            return None
    return values[constant.meaning]
