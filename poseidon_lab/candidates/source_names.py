"""Which input of a site is meant by the words of the kernel's source, such as `w[0]` or `m[i, j + 1]`.

The IR holds an element's place as arithmetic on counters and extents. To compare a typed index with that,
both are computed with one large random number standing in for each counter and extent.
"""

import ast
import operator
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from poseidon_lab.candidates.sites import Site
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value
from poseidon_lab.ir.operators import COMPARISONS

# With numbers this long, two different indices practically never agree by chance.
_STAND_IN_BITS = 48
_INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "iadd": operator.add,
    "isub": operator.sub,
    "imul": operator.mul,
    "idiv": lambda a, b: a // b if b else 0,
    "imod": lambda a, b: a % b if b else 0,
    "select": lambda test, yes, no: yes if test else no,
    **{name: getattr(operator, name) for name in COMPARISONS},
}
_SYNTAX = {ast.Add: "iadd", ast.Sub: "isub", ast.Mult: "imul", ast.FloorDiv: "idiv", ast.Mod: "imod"}


def input_meant(site: Site, node: ast.expr) -> str | None:
    """The name of the input that a variable or an array element stands for, if the site reads it."""
    function, names = site.subgraph.function, site.subgraph.names
    inputs = [value for value in site.subgraph.inputs if names[value] in site.columns]
    matches = [names[value] for value in inputs if _stands_for(node, function, value)]
    if not matches:
        return None
    # An element that is read twice is two inputs. They differ only if it was written in between.
    first = site.columns[matches[0]]
    if not all(np.array_equal(first, site.columns[name]) for name in matches):
        raise LabError(f"{ast.unparse(node)} has several values here. Write one of {', '.join(matches)}.")
    return matches[0]


def _stands_for(node: ast.expr, function: Function, value: Value) -> bool:
    source = function.definition.get(value)
    if isinstance(node, ast.Name) and function.names.get(value.id) == node.id:
        return True
    if source and source.op == "cast" and isinstance(source.args[0], Value):
        return _stands_for(node, function, source.args[0])
    if source and source.op == "load" and isinstance(node, ast.Subscript):
        return _reads(source, node, function)
    return False


def _reads(load: Instr, element: ast.Subscript, function: Function) -> bool:
    array, indices = _array_and_indices(element)
    pointer, place = load.args
    if not isinstance(pointer, Value) or function.names.get(pointer.id) != array:
        return False
    numbers = _StandIns(function)
    loaded = numbers.of_operand(place)
    shape = next((param.shape for param in function.params if param.value == pointer), None)
    if shape is None:
        # An array of the kernel's own has no extents in the IR.
        return len(indices) == 1 and numbers.of_text(indices[0]) == loaded
    if len(indices) != len(shape):
        return False
    typed = 0
    for index, extent in zip(indices, map(numbers.of_operand, shape)):
        position = numbers.of_text(index)
        if position is None:
            return False
        if position < 0:
            position += extent
        typed = typed * extent + position
    return typed == loaded


def _array_and_indices(element: ast.Subscript) -> tuple[str, list[ast.expr]]:
    """`m[i][j]` is taken as `m[i, j]`."""
    indices: list[ast.expr] = []
    node: ast.expr = element
    while isinstance(node, ast.Subscript):
        indices[:0] = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        node = node.value
    return ast.unparse(node), indices


class _StandIns:
    """Integers of one function as numbers. Typed text may use the names of those that were computed."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._by_value: dict[Value, int] = {}
        self._by_name: dict[str, int] = {}

    def of_operand(self, operand: Operand) -> int:
        if isinstance(operand, Const):
            return int(operand.value)
        if operand not in self._by_value:
            self._by_value[operand] = self._computed(operand)
            # Operands come first, so `i` is the counter itself, and not the `i + 1` that is also called `i`.
            if name := self._function.names.get(operand.id):
                self._by_name.setdefault(name, self._by_value[operand])
        return self._by_value[operand]

    def _computed(self, value: Value) -> int:
        source = self._function.definition.get(value)
        if source and source.op in _INSTRUCTIONS and not any(arg.type.is_float for arg in source.args):
            return int(_INSTRUCTIONS[source.op](*map(self.of_operand, source.args)))
        return random.Random(value.id).getrandbits(_STAND_IN_BITS)

    def of_text(self, node: ast.expr) -> int | None:
        match node:
            case ast.Constant(int() as number):
                return number
            case ast.Name(name):
                return self._by_name.get(name)
            case ast.UnaryOp(ast.USub(), operand):
                negated = self.of_text(operand)
                return None if negated is None else -negated
            case ast.BinOp(left, op, right) if type(op) in _SYNTAX:
                operands = [self.of_text(left), self.of_text(right)]
                return None if None in operands else _INSTRUCTIONS[_SYNTAX[type(op)]](*operands)
        return None
