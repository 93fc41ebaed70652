"""Gives variables their names, and turns statements into lines of text."""

import itertools
import math
from collections.abc import Container, Iterable, Mapping, Sequence, Set

import numpy as np

from poseidon_lab.emit.infix import Expression, Precedence, decimal
from poseidon_lab.emit.notes import commented
from poseidon_lab.emit.numpy.arrays import literal, numpy_type, prefixed
from poseidon_lab.emit.numpy.code import (
    Assign,
    Block,
    Code,
    Global,
    Literal,
    Statement,
    Variable,
    Write,
    assigned_by,
    expressions,
    variables_in,
)
from poseidon_lab.emit.numpy.helpers import HELPERS
from poseidon_lab.emit.tidying.constants import NamedConst
from poseidon_lab.ir import naming
from poseidon_lab.ir.types import BOOL, F32
from poseidon_lab.ir.values import Const

_KINDS_OF_ERROR = (
    "Arithmetic Assertion FloatingPoint Index NotImplemented Overflow Runtime Type Value ZeroDivision"
)
# Printed code may raise these.
EXCEPTIONS = frozenset(f"{kind}Error" for kind in _KINDS_OF_ERROR.split())
BUILTINS = frozenset({"len", "max", "min", "range", *EXCEPTIONS})
# No variable gets one of these names.
RESERVED = frozenset({"np", "math", "builtins", *BUILTINS, *HELPERS})
_INDENT = "    "


def names_for(
    statements: Sequence[Statement], taken: Container[str], spare: Container[str]
) -> dict[Variable, str]:
    """Name the variables. One whose value is no longer needed hands its name on, which also frees its memory.

    Of the names that are `taken`, only those of the `spare` arguments are handed on.
    """
    lifetimes = _Lifetimes(statements)
    spans = lifetimes.spans
    names = {variable: variable.hint for variable in spans if variable.is_fixed}
    free_from = {name: spans[variable][1] if name in spare else math.inf for variable, name in names.items()}
    for variable, (first, last) in sorted(spans.items(), key=lambda entry: entry[1]):
        if variable.is_fixed:
            continue
        if variable in lifetimes.unread_indices and "_" not in taken:
            names[variable] = "_"
            continue
        source = lifetimes.copied.get(variable)
        # A copy that goes on under the name of its source needs no line.
        inherited = [names[source]] if source in names and not variable.is_users else []
        for name in itertools.chain(inherited, _candidates(variable)):
            is_free = free_from[name] <= first if name in free_from else name not in taken
            if is_free and name not in RESERVED:
                names[variable] = name
                free_from[name] = max(last, first + 1)
                break
    return names


def _candidates(variable: Variable) -> Iterable[str]:
    if not variable.hint:
        return (f"t{number}" for number in itertools.count(1))
    stem = "i" if variable.hint == "_" else naming.python_identifier(variable.hint)
    first = "jklm" if stem == "i" else [f"{stem}_"] if stem in RESERVED else []
    return itertools.chain([stem], first, (f"{stem}_{number}" for number in itertools.count(2)))


class _Lifetimes:
    """Finds the first and the last statement at which each variable must keep its name."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.spans: dict[Variable, tuple[int, int]] = {}
        # This has the variable that each is first copied from, if it is.
        self.copied: dict[Variable, Variable] = {}
        self.unread_indices: set[Variable] = set()
        self._read: set[Variable] = set()
        self._position = 0
        self._visit(statements)

    def _visit(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            self._position += 1
            start = self._position
            for variable in variables_in(expressions(statement)):
                self._read.add(variable)
                first, _ = self.spans.get(variable, (0, 0))
                self.spans[variable] = first, start
            if assigned := assigned_by(statement):
                source = expressions(statement)[0]
                if assigned not in self.spans and isinstance(source, Variable) and not source.is_fixed:
                    self.copied[assigned] = source
                first, _ = self.spans.get(assigned, (start, 0))
                self.spans[assigned] = first, start + 1
            if isinstance(statement, Block):
                self._visit([*statement.body, *statement.otherwise])
                if statement.index and statement.index not in self._read:
                    self.unread_indices.add(statement.index)
                self._position += 1
                if statement.is_loop:
                    self._extend_over_loop(start, statement)

    def _extend_over_loop(self, start: int, loop: Block) -> None:
        """Keep what comes from before a loop and is used in it, until the loop has ended."""
        for variable, (first, last) in self.spans.items():
            is_used_again = last > start or (last == start and loop.keyword == "while")
            if first <= start and is_used_again:
                self.spans[variable] = first, self._position


class Speller:
    """`hidden` has the names that the code round the statements has bound, which may be those of builtins."""

    def __init__(
        self, names: dict[Variable, str], hidden: Set[str], comments: Mapping[Statement, list[str]]
    ) -> None:
        self._comments = comments
        self._constant_names: dict[tuple[str, Const], str] = {}
        # This has the line that defines each named constant.
        self.constants: dict[str, str] = {}
        self._names = names
        self._hidden = hidden
        self.helpers: set[str] = set()
        self.modules: set[str] = set()

    def expression(self, code: Code) -> Expression:
        if isinstance(code, Variable):
            return Expression(self._names[code])
        if isinstance(code, Literal):
            return self._named(code.constant) if isinstance(code.constant, NamedConst) else _literal(code)
        if isinstance(code, Global):
            return Expression(self._global(code.form))
        if code.form == "{0}":
            return self.expression(code.args[0])
        needs = [*code.needs, *[0] * len(code.args)]
        args = [self.expression(arg) for arg in code.args]
        if code.op in ("&", "|", "and", "or") and code.args[0].op == code.op:
            needs[0] = 0
        texts = [arg.at_least(need) for arg, need in zip(args, needs)]
        return Expression(code.form.format(*texts), code.precedence)

    def _named(self, constant: NamedConst) -> Expression:
        number = Const(-constant.value if constant.is_negated else constant.value, constant.type)
        key = constant.name, number
        if key not in self._constant_names:
            taken = {*self._hidden, *self._names.values(), *self.constants, *RESERVED}
            self._constant_names[key] = name = naming.unused(
                naming.python_function_name(constant.name), taken
            )
            self.constants[name] = f"{name} = {_literal(literal(number)).text}"
        name = self._constant_names[key]
        return Expression(f"-{name}", Precedence.UNARY) if constant.is_negated else Expression(name)

    def _global(self, name: str) -> str:
        if name in HELPERS:
            self.helpers.add(name)
        elif name in self._hidden:
            self.modules.add("builtins")
            return f"builtins.{name}"
        return name

    def lines(self, statements: Sequence[Statement]) -> list[str]:
        return [line for each in statements for line in [*self.comments_on(each), *self._statement(each)]]

    def comments_on(self, statement: Statement) -> list[str]:
        return _commented(*self._comments.get(statement, ()))

    def _statement(self, statement: Statement) -> list[str]:
        if isinstance(statement, Assign):
            name = self._names[statement.variable]
            text = self.expression(statement.value).text
            return [] if text == name else [f"{name} = {text}"]
        if isinstance(statement, Write):
            return [self._write(statement)]
        if isinstance(statement, Block):
            return self._block(statement)
        return [self.expression(statement.code).text]

    def _write(self, write: Write) -> str:
        target = self.expression(write.target).text
        value = write.value
        op = write.op
        if (
            not op
            and value.op in ("add", "sub", "mul", "div")
            and self.expression(value.args[0]).text == target
        ):
            op = value.form.split()[1]
            value = value.args[1]
        if write.is_whole and not op:
            target += "[:]"
        return f"{target} {op}= {self.expression(value).text}"

    def _block(self, block: Block) -> list[str]:
        inside = self.lines(block.body)
        if block.otherwise and not inside:
            # The first arm only copies variables that have got the same names.
            opposite = prefixed("not ", block.head, "not")
            return self._block(Block("if", opposite, block.otherwise, remarks=block.remarks[::-1]))
        head = self.expression(block.head).text
        if block.index:
            head = f"{self._names[block.index]} in {head}"
        body = [*_commented(block.remarks[0]), *inside]
        if all(line.startswith("#") for line in body):
            body.append("pass")
        lines = [f"{block.keyword} {head}:", *_indented(body)]
        otherwise = self.lines(block.otherwise)
        if all(line.startswith("#") for line in otherwise):
            return lines
        if len(block.otherwise) == 1 and otherwise[0].startswith("if ") and not block.remarks[1]:
            return [*lines, "el" + otherwise[0], *otherwise[1:]]
        return [*lines, "else:", *_indented([*_commented(block.remarks[1]), *otherwise])]


def _commented(*texts: str) -> list[str]:
    return [line for text in texts for line in commented("#", text)]


def _indented(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line for line in lines]


def _literal(code: Literal) -> Expression:
    constant = code.constant
    if constant.type is BOOL:
        return Expression(str(bool(constant.value)) if code.is_bare else f"np.{bool(constant.value)}_")
    text = decimal(constant).text
    if constant.type is F32 and np.float32(float(text)) != constant.value:
        # The shortest digits for binary32 would be rounded twice on the way.
        text = repr(constant.value)
    text = text.replace("inf", "np.inf").replace("nan", "np.nan")
    if not code.is_bare:
        return Expression(f"{numpy_type(constant.type)}({text})")
    return Expression(text, Precedence.UNARY if text.startswith("-") else Precedence.ATOM)
