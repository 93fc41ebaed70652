"""What a value is on one path through a function, and the variables that this is written in."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from poseidon_lab.candidates.inlining.recording import Records
from poseidon_lab.ir.expr import Expr, call, flatten, var, walk
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.naming import unique_names, unused
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.raising import conjunction
from poseidon_lab.ir.types import BOOL, F64, I64, Array
from poseidon_lab.ir.values import Value
from poseidon_lab.targets.arrays import evaluate

_INTEGER_FUNCTIONS = {
    "iadd": operator.add,
    "isub": operator.sub,
    "imul": operator.mul,
    "idiv": operator.floordiv,
    "imod": operator.mod,
    "iand": operator.and_,
    "ior": operator.or_,
    "ixor": operator.xor,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    **{name: getattr(operator, name) for name in COMPARISONS},
}


@dataclass(frozen=True)
class Element:
    """An element of an argument's array that the kernel only reads. The index is an expression of integers."""

    array: Value
    index: Expr


# What a variable stands for: the latest result of an instruction, an argument, or an element.
Input: TypeAlias = Value | Element


@dataclass(frozen=True)
class Term:
    """A value as an expression, which holds wherever all the `tests` do."""

    # The real function, and the same with the formats that the kernel computes it in. For an integer or a truth
    # value, the two are one typed expression.
    real: Expr
    written: Expr
    # A test is a truth value, its negation, or a comparison of integers or of floats.
    tests: frozenset[Expr] = frozenset()
    # Whether the expression reaches past the border of a subgraph.
    crosses: bool = False

    def across(self, tests: Iterable[Expr] = ()) -> "Term":
        """Return the term as it is beyond a border, which it passes if the tests hold."""
        return replace(self, tests=self.tests.union(tests), crosses=True)


def combined(real: Expr, written: Expr, operands: Iterable[Term]) -> Term:
    """Return the term of an expression that is made of the operands' expressions."""
    operands = list(operands)
    tests: frozenset[Expr] = frozenset().union(*(operand.tests for operand in operands))
    return Term(real, written, tests, any(operand.crosses for operand in operands))


def holding(test: Expr, outcome: Any) -> Expr:
    """Return the test that holds where this one has the outcome."""
    return test if outcome else call("not", test)


def all_of(tests: Iterable[Expr]) -> Expr | None:
    """Return the conjunction of the tests, in an order that is the same in every run."""
    return conjunction(sorted(tests, key=lambda test: repr(flatten(test))))


def is_discrete(expr: Expr) -> bool:
    """Whether the expression reads no float."""
    return all(node.type in (I64, BOOL, None) for node in walk(expr))


class Variables:
    """Names the inputs of one root's terms, and gives the values of expressions in the root's records."""

    def __init__(self, function: Function, records: Records) -> None:
        self.records = records
        self.inputs: dict[str, Input] = {}
        self._names: dict[Input, str] = {}
        self._stems = unique_names(function)
        self._params = {param.value: param for param in function.params}
        self._integers: dict[Expr, Array] = {}
        self._columns: dict[str, Array] = {}

    def term(self, source: Input) -> Term:
        """Return the term that is just the variable for an input."""
        if isinstance(source, Element):
            type_ = self._params[source.array].type
            position = source.index.value if source.index.op == "num" else "i"
            stem = f"{self._stems[source.array]}_{position}"
        else:
            type_ = source.type
            stem = self._stems[source]
        if source not in self._names:
            self._names[source] = unused(stem, self.inputs)
            self.inputs[self._names[source]] = source
        name = self._names[source]
        return Term(var(name) if type_.is_float else var(name, type_), var(name, type_))

    def column(self, name: str) -> Array:
        if name not in self._columns:
            source = self.inputs[name]
            if isinstance(source, Element):
                param = self._params[source.array]
                elements = self.records.elements(param.name, self.values(source.index))
                self._columns[name] = elements.astype(param.type.dtype)
            else:
                self._columns[name] = self.records.column(source)
        return self._columns[name]

    def columns(self, *exprs: Expr) -> dict[str, Array]:
        """Return the column of each variable in the expressions."""
        return {node.value: self.column(node.value) for node in walk(*exprs) if node.op == "var"}

    def values(self, expr: Expr) -> Array:
        """Return the value of a typed expression in each record."""
        if not is_discrete(expr):
            return np.broadcast_to(evaluate(expr, self.columns(expr), F64), self.records.count)
        known = self._integers
        for node in walk(expr, known=known):
            if node.op == "var":
                known[node] = self.column(node.value)
            elif node.op == "num":
                known[node] = np.full(self.records.count, int(node.value))
            else:
                # A record of another path may have a divisor of 0.
                with np.errstate(all="ignore"):
                    known[node] = _INTEGER_FUNCTIONS[node.op](*(known[arg] for arg in node.args))
        return known[expr]

    def needed_by(self, exprs: Iterable[Expr]) -> Mapping[str, Input]:
        """Return the inputs of the expressions, each element after the inputs of its index."""
        needed: dict[str, Input] = {}
        for node in walk(*exprs):
            if node.op == "var":
                source = self.inputs[node.value]
                if isinstance(source, Element):
                    needed |= self.needed_by([source.index])
                needed[node.value] = source
        return needed
