"""Prints expressions as Python in a file's own names: with `math` for numbers, or with NumPy for whole arrays."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, IntEnum
from typing import NamedTuple

import numpy as np

from poseidon_lab.ir import naming
from poseidon_lab.ir.expr import SYMBOLS, Expr, walk
from poseidon_lab.ir.lowering import unconditional_nodes
from poseidon_lab.ir.operators import COMPARISONS, INTEGER_OPS, OPERATORS
from poseidon_lab.ir.types import BOOL, F32, I64
from poseidon_lab.patches.changes import NotLocal
from poseidon_lab.patches.python.names import Names
from poseidon_lab.patches.python.text import indented

# A longer operand gets a variable, so that two of them and their operator fit on an indented line.
_LONGEST_OPERAND = 44
# A whole number up to this is printed without a point, as people write it.
_LARGEST_PLAIN_INTEGER = 10**6
_NAMED_CONSTANTS = {math.pi: "pi", math.e: "e"}
_SCALAR_BUILTINS = {"fabs": "abs", "fmax": "max", "fmin": "min"}
_SPECIAL_FUNCTIONS = {"erf": "erf", "erfc": "erfc", "lgamma": "gammaln", "tgamma": "gamma"}


class Binding(IntEnum):
    """How tightly Python's operators bind."""

    CONDITIONAL = 1
    OR = 2
    AND = 3
    NOT = 4
    COMPARISON = 5
    BITWISE = 6
    SUM = 7
    PRODUCT = 8
    SIGN = 9
    ATOM = 10


_BINDINGS = {"+": Binding.SUM, "-": Binding.SUM} | dict.fromkeys(["*", "/", "//", "%"], Binding.PRODUCT)


class Text(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM

    def within(self, binding: int) -> str:
        """Return the text for a place that needs at least this binding."""
        return self.text if self.binding >= binding else f"({self.text})"


class Dialect(Enum):
    MATH = "Python's numbers, with `math`"
    NUMPY = "whole arrays"
    EXACT = "NumPy's scalars, with a stand-in for `math` that has every operator"


class Printer:
    """Prints the expressions of one site. Each call of `text` may add lines, which must run first.

    `known` has the text of the variables, and `hidden` the names that do not mean the file's globals. `hints` has the
    user's names for other nodes. If it is None, there are no lines, and a shared node is written out each time.
    """

    def __init__(
        self,
        names: Names,
        dialect: Dialect,
        roots: Sequence[Expr],
        known: Mapping[Expr, Text],
        hidden: Iterable[str],
        hints: Mapping[Expr, str] | None,
    ) -> None:
        self._lines: list[str] = []
        self.hidden = {*hidden}
        self._names = names
        self._texts = dict(known)
        self._on_arrays = dialect is Dialect.NUMPY
        self._is_exact = dialect is Dialect.EXACT
        self._hints = hints or {}
        self._uses_variables = hints is not None
        self._uses = Counter(arg for node in walk(*roots) for arg in node.args)
        self._temporaries = 0
        # An `if` that is assigned to a variable assigns that variable in its arms.
        self._targets: dict[Expr, str] = {}

    def text(self, expr: Expr) -> Text:
        # NumPy computes both arms of an `if`, and Python only the one that it takes.
        order = walk(expr, known=self._texts) if self._on_arrays else unconditional_nodes(expr, self._texts)
        for node in order:
            if node in self._texts:
                continue
            self._texts[node] = self._branches(node) if node.op == "if" else self._operation(node)
            if node is not expr and self._needs_variable(node):
                self.assign(node, self._new_variable(node))
        return self._texts[expr]

    def take_lines(self) -> list[str]:
        lines = self._lines
        self._lines = []
        return lines

    def assign(self, expr: Expr, name: str) -> None:
        """Add a line that gives a variable the value of an expression, and use the variable from then on."""
        self._targets[expr] = name
        text = self.text(expr).text
        if text != name:
            self._lines.append(f"{name} = {text}")
        self.hidden.add(name)
        self._texts[expr] = Text(name)

    def all_of(self, conditions: Sequence[Expr]) -> list[Text]:
        """Return tests that must all hold. For numbers, two bounds on one value make one chain."""
        tests: list[Text] = []
        for position, condition in enumerate(conditions):
            earlier = conditions[position - 1] if position else None
            if not self._on_arrays and earlier and _are_bounds(earlier, condition):
                lower, value, upper = (self.text(each) for each in (earlier.args[1], *condition.args))
                parts = [each.within(Binding.BITWISE) for each in (lower, value, upper)]
                tests[-1] = Text(" <= ".join(parts), Binding.COMPARISON)
            else:
                tests.append(self.text(condition))
        return tests

    def _needs_variable(self, node: Expr) -> bool:
        text = self._texts[node].text
        if not self._uses_variables or not node.args or text.removeprefix("-").isidentifier():
            return False
        is_signed_literal = node.op == "neg" and not node.args[0].args
        return (self._uses[node] > 1 and not is_signed_literal) or len(text) > _LONGEST_OPERAND

    def _new_variable(self, node: Expr) -> str:
        self._temporaries += node not in self._hints
        stem = self._hints.get(node, f"t{self._temporaries}")
        name = naming.unused(stem, self.hidden | self._names.globals)
        self.hidden.add(name)
        return name

    def _branches(self, node: Expr) -> Text:
        """Print an `if`: as a call of `where`, as a conditional expression, or as a statement."""
        test = self._texts[node.args[0]]
        if self._on_arrays:
            arms = [self._typed(arm) for arm in node.args[1:]]
            return self._call(self._numpy("where"), [test, *arms])
        outer_lines, outer_texts = self._lines, self._texts
        blocks, arms = [], []
        for arm in node.args[1:]:
            self._lines, self._texts = [], dict(outer_texts)
            arms.append(self.text(arm))
            blocks.append(self._lines)
        self._lines, self._texts = outer_lines, outer_texts
        is_short = sum(len(each.text) for each in (test, *arms)) <= _LONGEST_OPERAND
        if not self._uses_variables or (is_short and not any(blocks)):
            text = f"{arms[0].within(Binding.OR)} if {test.within(Binding.OR)} else {arms[1].text}"
            return Text(text, Binding.CONDITIONAL)
        name = self._targets.get(node) or self._new_variable(node)
        for heading, block, result in zip([f"if {test.text}:", "else:"], blocks, arms):
            self._lines += [heading, *indented([*block, f"{name} = {result.text}"])]
        return Text(name)

    def _operation(self, node: Expr) -> Text:
        if not node.args:
            return self._constant(node)
        args = [self._texts[arg] for arg in node.args]
        match node.op:
            case "neg":
                return Text(f"-{args[0].within(Binding.ATOM)}", Binding.SIGN)
            case "cast":
                return self._cast(node, args[0])
            case "and" | "or" | "not":
                return self._logic(node.op, args)
            case "le" if _is_test_of_finiteness(node):
                return self._call(self._library("isfinite"), [self._texts[node.args[0].args[0]]])
            case "add" if _is_negative(node.args[1]):
                return _infix(args[0], "-", Text(args[1].text[1:]))
            case "mul" if node.args[1].op == "num":
                return _infix(args[1], "*", args[0])
            case "fma" if not self._is_exact:
                return self._call(self._names.helper("_fma32" if node.type is F32 else "_fma"), args)
        if node.op in COMPARISONS:
            left, right = (arg.within(Binding.SUM) for arg in args)
            return Text(f"{left} {SYMBOLS[node.op]} {right}", Binding.COMPARISON)
        if symbol := SYMBOLS.get(node.op) or INTEGER_OPS.get(node.op):
            return _infix(args[0], symbol, args[1])
        return self._array_function(node, args) if self._on_arrays else self._scalar_function(node.op, args)

    def _constant(self, node: Expr) -> Text:
        if node.op != "num":
            return Text(self._library("inf" if node.op == "INFINITY" else "nan"))
        value = float(node.value)
        is_plain_integer = value.is_integer() and abs(value) <= _LARGEST_PLAIN_INTEGER and not self._is_exact
        if node.type is I64 or is_plain_integer:
            text = str(int(node.value))
        elif value in _NAMED_CONSTANTS:
            text = self._library(_NAMED_CONSTANTS[value])
        else:
            text = str(np.float32(value)) if node.type is F32 else repr(value)
        return Text(text, Binding.SIGN if value < 0 else Binding.ATOM)

    def _typed(self, node: Expr) -> Text:
        """Return the text of a node, with a format if it is a literal that nothing else gives one."""
        text = self._texts[node]
        if node.op != "num" or not node.type or not node.type.is_float:
            return text
        return (
            self._call(self._numpy("float32"), [text]) if node.type is F32 else Text(repr(float(node.value)))
        )

    def _cast(self, node: Expr, operand: Text) -> Text:
        source = node.args[0].type
        assert node.type
        if node.type.is_float and source is I64 and node.type is not F32 and not self._is_exact:
            return operand
        if self._on_arrays:
            return self._call(self._numpy(node.type.dtype.name), [operand])
        if F32 in (source, node.type) or node.type is BOOL:
            raise NotLocal(f"Python's own numbers have no conversion from {source} to {node.type}")
        return self._call(
            self._names.builtin("float" if node.type.is_float else "int", self.hidden), [operand]
        )

    def _logic(self, op: str, args: Sequence[Text]) -> Text:
        if self._on_arrays and op == "not":
            return self._call(self._numpy("logical_not"), args)
        if self._on_arrays:
            return Text(
                f" {'&' if op == 'and' else '|'} ".join(a.within(Binding.SUM) for a in args), Binding.BITWISE
            )
        binding = Binding[op.upper()]
        operands = [arg.within(binding) for arg in args]
        return Text(f"not {operands[0]}" if op == "not" else f" {op} ".join(operands), binding)

    def _scalar_function(self, op: str, args: Sequence[Text]) -> Text:
        if self._is_exact and op in OPERATORS:
            return self._call(f"{self._names.module('math', self.hidden)}.{OPERATORS[op].math or op}", args)
        if op in _SCALAR_BUILTINS:
            return self._call(self._names.builtin(_SCALAR_BUILTINS[op], self.hidden), args)
        if op == "rint":
            return self._call(self._names.builtin("round", self.hidden), [*args, Text("0")])
        if op not in OPERATORS or not OPERATORS[op].math:
            raise NotLocal(f"Python's math has no {op}")
        return self._call(self._library(OPERATORS[op].math), args)

    def _array_function(self, node: Expr, args: Sequence[Text]) -> Text:
        if node.op in OPERATORS and OPERATORS[node.op].numpy:
            return self._call(self._numpy("abs" if node.op == "fabs" else OPERATORS[node.op].numpy), args)
        if node.op not in _SPECIAL_FUNCTIONS:
            raise NotLocal(f"NumPy has no {node.op}")
        if special := self._names.special_function(_SPECIAL_FUNCTIONS[node.op], self.hidden):
            return self._call(special, args)
        scalar = self._names.function("math", OPERATORS[node.op].math, self.hidden)
        return self._call(self._names.helper("_at_each"), [Text(scalar), *args])

    def _library(self, name: str) -> str:
        return self._numpy(name) if self._on_arrays else self._names.function("math", name, self.hidden)

    def _numpy(self, name: str) -> str:
        return self._names.function("numpy", name, self.hidden)

    @staticmethod
    def _call(function: str, args: Iterable[Text]) -> Text:
        return Text(f"{function}({', '.join(arg.text for arg in args)})")


def _infix(left: Text, symbol: str, right: Text) -> Text:
    if symbol not in _BINDINGS:
        raise NotLocal(f"it needs the operator {symbol} on integers")
    binding = _BINDINGS[symbol]
    return Text(f"{left.within(binding)} {symbol} {right.within(binding + 1)}", binding)


def _is_negative(node: Expr) -> bool:
    return node.op == "num" and node.value < 0


def _is_test_of_finiteness(node: Expr) -> bool:
    magnitude, limit = node.args
    if magnitude.op != "fabs" or limit.op != "num" or not limit.type:
        return False
    return bool(limit.value == limit.type.format.largest)


def _are_bounds(lower: Expr, upper: Expr) -> bool:
    return (lower.op, upper.op) == ("ge", "le") and lower.args[0] is upper.args[0]
