"""The polynomial of each integer value, and what a truth value says about the integers."""

import itertools

from poseidon_lab.emit.numpy.facts import Facts
from poseidon_lab.emit.numpy.polynomials import Atom, Polynomial
from poseidon_lab.emit.numpy.tree import Integer
from poseidon_lab.ir.extents import Extent
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import WRAPS, Comparison, Instr, IntegerOperation, Select
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import FALSE, TRUE, Const, Operand, Value

# A larger polynomial is no index, and multiplying it out would only make the code longer.
_MOST_TERMS = 24
_HIGHEST_DEGREE = 6
_LARGEST_FACTOR = 2**40


class Integers:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._polynomials: dict[Value, Polynomial] = {}
        self._ranks = itertools.count(1)
        # These define the values that have no polynomial.
        self.definitions: dict[Operand, Instr] = {}
        # These have the extents of the arrays among the parameters. That of a made array may be negative for 0.
        self.shapes: dict[Operand, list[Polynomial]] = {}
        given = [param for param in function.params if not param.made]
        for param in given:
            self.shapes[param.value] = [self.leaf(extent) for extent in param.shape]
        self.at_start = Facts(extent for shape in self.shapes.values() for extent in shape)
        self.extents = {extent for param in given for extent in param.shape}
        for param in given:
            if not param.rank and param.type is I64:
                self.leaf(param.value)
        for param in function.params:
            if param.made:
                self.shapes[param.value] = [self._extent(extent) for extent in param.made]
                self._polynomials |= zip(param.shape, map(self.at_start.clamped, self.shapes[param.value]))

    def _extent(self, extent: Extent) -> Polynomial:
        facts = self.at_start
        if isinstance(extent, int):
            return Polynomial.of(extent)
        if len(extent) == 2:
            name, axis = extent
            param = next(param for param in self._function.params if param.name == name)
            return self.of(param.value if axis is None else param.shape[axis], facts)
        op, left, right = extent
        operations = {"+": Polynomial.__add__, "*": Polynomial.__mul__, "//": facts.quotient}
        return (operations | {"min": facts.minimum, "max": facts.maximum})[op](
            self._extent(left), self._extent(right)
        )

    def leaf(self, value: Value) -> Polynomial:
        """Make the value an atom of its own, which ranks above all earlier ones."""
        self._polynomials[value] = Polynomial.of(Atom((next(self._ranks), 0), value))
        return self._polynomials[value]

    def define(self, value: Value, polynomial: Polynomial) -> Integer:
        self._polynomials[value] = polynomial
        return Integer(value, polynomial)

    def of(self, operand: Operand, facts: Facts) -> Polynomial:
        if isinstance(operand, Const):
            return Polynomial.of(int(operand.value))
        return facts.normal(
            self._polynomials[operand] if operand in self._polynomials else self.leaf(operand)
        )

    def computed(self, instr: Instr, facts: Facts) -> Polynomial | None:
        """Return the polynomial that the instruction computes, or None if it is better kept as it is."""
        polynomial = None
        if isinstance(instr, Select) and instr.value.type is I64:
            polynomial = self._extreme(instr, facts)
        elif isinstance(instr, IntegerOperation):
            polynomial = self._operation(instr, facts)
        if polynomial is None or len(polynomial.terms) > _MOST_TERMS:
            return None
        for monomial, factor in polynomial.terms.items():
            if len(monomial) > _HIGHEST_DEGREE or abs(factor) > _LARGEST_FACTOR:
                return None
        return polynomial

    def _operation(self, instr: IntegerOperation, facts: Facts) -> Polynomial | None:
        if WRAPS in instr.flags:
            return None
        left = self.of(instr.left, facts)
        right = self.of(instr.right, facts)
        match instr.op:
            case "iadd":
                return left + right
            case "isub":
                return left - right
            case "imul":
                return left * right
            case "idiv":
                return facts.quotient(left, right)
            case "imod":
                return facts.remainder(left, right)
        return None

    def _extreme(self, instr: Select, facts: Facts) -> Polynomial | None:
        """Return a select as a maximum or a minimum, if it is one."""
        margin = self.margin(instr.condition, facts)
        if margin is None:
            return None
        if_true = self.of(instr.if_true, facts)
        if_false = self.of(instr.if_false, facts)
        if (if_true - if_false - margin).constant in (0, 1):
            return facts.maximum(if_true, if_false)
        if (if_false - if_true - margin).constant in (0, 1):
            return facts.minimum(if_true, if_false)
        return None

    def margin(self, condition: Operand, facts: Facts) -> Polynomial | None:
        """Return a polynomial that is negative exactly where the condition fails, if there is one."""
        test = self.definitions.get(condition)
        if test and test.op == "not":
            negated = self.margin(test.args[0], facts)
            return None if negated is None else -negated - 1
        return self._margin_of(test, facts) if test else None

    def _margin_of(self, test: Instr, facts: Facts) -> Polynomial | None:
        difference = self._difference(test, facts)
        if difference is None:
            return None
        return {"ge": difference, "gt": difference - 1, "le": -difference, "lt": -difference - 1}.get(test.op)

    def _difference(self, test: Instr, facts: Facts) -> Polynomial | None:
        if not isinstance(test, Comparison) or test.left.type is not I64:
            return None
        return self.of(test.left, facts) - self.of(test.right, facts)

    def decided(self, test: Comparison, facts: Facts) -> Const | None:
        """Return the outcome of a comparison, if the facts decide it."""
        if (margin := self._margin_of(test, facts)) is not None:
            if facts.prove(margin):
                return TRUE
            return FALSE if facts.prove(-margin - 1) else None
        difference = self._difference(test, facts)
        if difference is None:
            return None
        if difference == 0:
            return TRUE if test.op == "eq" else FALSE
        if facts.prove(difference - 1) or facts.prove(-difference - 1):
            return FALSE if test.op == "eq" else TRUE
        return None

    def assuming(self, condition: Operand, holds: bool, facts: Facts) -> Facts:
        """Return the facts, with what follows if the condition has this outcome."""
        test = self.definitions.get(condition)
        if test is None:
            return facts
        if test.op == "not":
            return self.assuming(test.args[0], not holds, facts)
        if test.op == ("and" if holds else "or"):
            return self.assuming(test.args[1], holds, self.assuming(test.args[0], holds, facts))
        if (margin := self._margin_of(test, facts)) is not None:
            return facts.assuming(margin if holds else -margin - 1)
        difference = self._difference(test, facts)
        if difference is None:
            return facts
        if holds == (test.op == "eq"):
            return facts.assuming_zero(difference)
        for signed in (difference, -difference):
            if facts.prove(signed):
                return facts.assuming(signed - 1)
        return facts
