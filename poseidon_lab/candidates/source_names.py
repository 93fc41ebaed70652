"""Finds the input of a site that a user means by the words of the kernel's source, such as `w[0]` or `m[i, j + 1]`.

The IR holds an element's index as arithmetic on loop counters and extents, which need not look like the user's text.
So both are evaluated with one large random number for each counter and extent, and are taken for the same index if
the results agree. This is the randomized identity test of Schwartz, "Fast probabilistic algorithms for verification
of polynomial identities" (1980).
"""

import ast
import operator
import random
from collections.abc import Callable, Sequence

import numpy as np

from poseidon_lab.candidates.sites import Site
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Load
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.values import Const, Operand, Value

# With random numbers this long, two different indices practically never agree by chance.
_RANDOM_BITS = 48
# How to evaluate each instruction that an index may be computed with.
_INDEX_OPERATIONS: dict[str, Callable[..., int]] = {
    "iadd": operator.add,
    "isub": operator.sub,
    "imul": operator.mul,
    "idiv": lambda dividend, divisor: dividend // divisor if divisor else 0,
    "imod": lambda dividend, divisor: dividend % divisor if divisor else 0,
    "select": lambda condition, if_true, if_false: if_true if condition else if_false,
    **{name: getattr(operator, name) for name in COMPARISONS},
}
_MNEMONICS = {ast.Add: "iadd", ast.Sub: "isub", ast.Mult: "imul", ast.FloorDiv: "idiv", ast.Mod: "imod"}


def input_meant(site: Site, node: ast.expr) -> str | None:
    """Return the name of the site's input that a variable or an array element stands for, or None if it has none."""
    subgraph = site.subgraph
    inputs = [value for value in subgraph.inputs if subgraph.names[value] in site.columns]
    matches = [subgraph.names[value] for value in inputs if _stands_for(node, subgraph.function, value)]
    if not matches:
        return None
    # An element that is read twice is two inputs. They differ only if it was written in between.
    first = site.columns[matches[0]]
    if not all(np.array_equal(first, site.columns[name]) for name in matches):
        raise LabError(f"{ast.unparse(node)} has several values here. Write one of {', '.join(matches)}.")
    return matches[0]


def _stands_for(node: ast.expr, function: Function, value: Value) -> bool:
    """Whether the text is the value's name, or the element that it is loaded from. Conversions are looked through."""
    if isinstance(node, ast.Name) and function.names.get(value.id) == node.id:
        return True
    definition = function.definition_of(value)
    if isinstance(definition, Cast) and isinstance(definition.operand, Value):
        return _stands_for(node, function, definition.operand)
    if isinstance(definition, Load) and isinstance(node, ast.Subscript):
        return _loads_element(definition, node, function)
    return False


def _loads_element(load: Load, element: ast.Subscript, function: Function) -> bool:
    """Whether the load reads the array element that the user wrote."""
    array_name, indices = _array_and_indices(element)
    if not isinstance(load.pointer, Value) or function.names.get(load.pointer.id) != array_name:
        return False
    evaluator = _IndexEvaluator(function)
    # This comes first, since it makes the names of the counters known.
    loaded_index = evaluator.of_operand(load.index)
    shape = next((param.shape for param in function.params if param.value == load.pointer), None)
    if shape is None:
        # A local array has no extents in the IR, so only a single index can be compared.
        return len(indices) == 1 and evaluator.of_text(indices[0]) == loaded_index
    return len(indices) == len(shape) and evaluator.flat_index(indices, shape) == loaded_index


def _array_and_indices(element: ast.Subscript) -> tuple[str, list[ast.expr]]:
    """Split `m[i, j]`, or equally `m[i][j]`, into the array's name and the indices."""
    indices: list[ast.expr] = []
    node: ast.expr = element
    while isinstance(node, ast.Subscript):
        in_brackets = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        indices = [*in_brackets, *indices]
        node = node.value
    return ast.unparse(node), indices


class _IndexEvaluator:
    """Evaluates integers of one function, with a fixed random number for each that is no arithmetic on others."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._by_value: dict[Value, int] = {}
        # The user's text may name any integer that has been evaluated.
        self._by_name: dict[str, int] = {}

    def of_operand(self, operand: Operand) -> int:
        """Evaluate an integer of the IR, and remember its name."""
        if isinstance(operand, Const):
            return int(operand.value)
        if operand not in self._by_value:
            self._by_value[operand] = self._evaluate(operand)
            # Operands come first, so `i` is the counter itself, and not the `i + 1` that is also called `i`.
            if name := self._function.names.get(operand.id):
                self._by_name.setdefault(name, self._by_value[operand])
        return self._by_value[operand]

    def _evaluate(self, value: Value) -> int:
        definition = self._function.definition_of(value)
        if definition and definition.op in _INDEX_OPERATIONS:
            reads_a_float = any(arg.type.is_float for arg in definition.args)
            if not reads_a_float:
                operands = [self.of_operand(arg) for arg in definition.args]
                return int(_INDEX_OPERATIONS[definition.op](*operands))
        return random.Random(value.id).getrandbits(_RANDOM_BITS)

    def of_text(self, node: ast.expr) -> int | None:
        """Evaluate an index that the user wrote. It is None if it has an unknown name, or is no integer arithmetic."""
        match node:
            case ast.Constant(int() as number):
                return number
            case ast.Name(name):
                return self._by_name.get(name)
            case ast.UnaryOp(ast.USub(), operand):
                number_negated = self.of_text(operand)
                return None if number_negated is None else -number_negated
            case ast.BinOp(left, op, right) if type(op) in _MNEMONICS:
                operands = [self.of_text(left), self.of_text(right)]
                if None not in operands:
                    return _INDEX_OPERATIONS[_MNEMONICS[type(op)]](*operands)
        return None

    def flat_index(self, indices: Sequence[ast.expr], shape: Sequence[Operand]) -> int | None:
        """Return the row-major position of the user's indices, of which a negative one counts from the end."""
        flat = 0
        for index, extent_operand in zip(indices, shape):
            extent = self.of_operand(extent_operand)
            position = self.of_text(index)
            if position is None:
                return None
            if position < 0:
                position += extent
            flat = flat * extent + position
        return flat
