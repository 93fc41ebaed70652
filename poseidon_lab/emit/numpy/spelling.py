"""Gives variables their names, and turns statements into lines of text."""

import itertools
import keyword
import math
import unicodedata
from collections.abc import Container, Iterable, Sequence

from poseidon_lab.emit.infix import Expression, Precedence, decimal
from poseidon_lab.emit.numpy.arrays import numpy_type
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
from poseidon_lab.ir import naming
from poseidon_lab.ir.types import BOOL

BUILTINS = frozenset({"len", "max", "min", "range", "ValueError", "IndexError"})
# No variable gets one of these names.
RESERVED = frozenset({"np", "math", "builtins", *BUILTINS, *HELPERS})
_INDENT = "    "


def python_name(text: str) -> str:
    """Return the user's name if Python can have it, and otherwise one that is close to it."""
    is_plain = text.isidentifier() and unicodedata.normalize("NFKC", text) == text and text != "__debug__"
    return text if is_plain and not keyword.iskeyword(text) else naming.identifier(text)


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
    stem = python_name(variable.hint)
    first = "jklm" if stem == "i" else [f"{stem}_"] if stem in RESERVED else []
    return itertools.chain([stem], first, (f"{stem}_{number}" for number in itertools.count(2)))


class _Lifetimes:
    """Finds the first and the last statement at which each variable must keep its name."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.spans: dict[Variable, tuple[int, int]] = {}
        # This has the variable that each is first copied from, if it is.
        self.copied: dict[Variable, Variable] = {}
        self._position = 0
        self._visit(statements)

    def _visit(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            self._position += 1
            start = self._position
            for variable in variables_in(expressions(statement)):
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

    def __init__(self, names: dict[Variable, str], hidden: Container[str]) -> None:
        self._names = names
        self._hidden = hidden
        self.helpers: set[str] = set()
        self.modules: set[str] = set()

    def expression(self, code: Code) -> Expression:
        if isinstance(code, Variable):
            return Expression(self._names[code])
        if isinstance(code, Literal):
            return _literal(code)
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

    def _global(self, name: str) -> str:
        if name in HELPERS:
            self.helpers.add(name)
        elif name in self._hidden:
            self.modules.add("builtins")
            return f"builtins.{name}"
        return name

    def lines(self, statements: Sequence[Statement]) -> list[str]:
        return [line for statement in statements for line in self._statement(statement)]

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
        head = self.expression(block.head).text
        if block.index:
            head = f"{self._names[block.index]} in {head}"
        lines = [f"{block.keyword} {head}:", *_indented(self.lines(block.body) or ["pass"])]
        otherwise = self.lines(block.otherwise)
        match block.otherwise:
            case []:
                return lines
            case [Block(keyword="if")] if otherwise[0].startswith("if "):
                return [*lines, "el" + otherwise[0], *otherwise[1:]]
        return [*lines, "else:", *_indented(otherwise)]


def _indented(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line for line in lines]


def _literal(code: Literal) -> Expression:
    constant = code.constant
    if constant.type is BOOL:
        return Expression(str(bool(constant.value)) if code.is_bare else f"np.{bool(constant.value)}_")
    text = decimal(constant).text.replace("inf", "np.inf").replace("nan", "np.nan")
    if not code.is_bare:
        return Expression(f"{numpy_type(constant.type)}({text})")
    return Expression(text, Precedence.UNARY if text.startswith("-") else Precedence.ATOM)
