"""An LLVM module's functions and globals, found in its text as LLVM prints it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from poseidon_lab.frontends.llvm.debug_info import DebugInfo
from poseidon_lab.frontends.llvm.llvm_types import LLVMType
from poseidon_lab.frontends.llvm.syntax import NAME, Parser, Statement, TypedValue

DEFINITION = re.compile(
    rf"^define (?P<head>[^@\n]*)(?P<symbol>@{NAME})\((?P<tail>.*)\n(?P<body>(?s:.*?))^}}$", re.MULTILINE
)
_LABEL = re.compile(rf"({NAME}):")
_INSTRUCTION = re.compile(rf"  (?:(?P<result>%{NAME}) = )?(?P<text>\w.*)")
# LLVM prints each case of a switch on a line of its own.
_SWITCH_CASES = re.compile(r"\[\n(?s:.*?)\n  \]")
# A program marks a function for Poseidon by passing it to a function whose name contains one of these.
_MARKER_NAMES = ("fp_optimize", "__poseidon_optimize", "__poseidon_site")
_FIRST_SYMBOL_PASSED = re.compile(rf"@{NAME}\([^@\n]*?(@{NAME})")
# An entry of @llvm.global.annotations starts with the function, and the global that holds the annotation.
_ANNOTATION = re.compile(rf"{{ ptr (@{NAME}), [^@]*(@{NAME})")


@dataclass(frozen=True, eq=False)
class Line:
    """One instruction. It is parsed only when it is needed, since the rest of a module may hold anything."""

    # This is the name that it defines, with its %, and `text` is what follows the equals sign.
    result: str | None
    text: str
    # This is its position in the function as laid out.
    rank: int
    structs: Mapping[str, str]

    @cached_property
    def statement(self) -> Statement:
        return Parser(self.text, self.structs).statement()

    def __str__(self) -> str:
        return f"{self.result} = {self.text}" if self.result else self.text


@dataclass(frozen=True, eq=False)
class Definition:
    """A function with a body. Its text is `define HEAD SYMBOL(TAIL`, a newline, and `BODY}`."""

    symbol: str
    head: str
    tail: str
    body: str
    structs: Mapping[str, str]

    @cached_property
    def params(self) -> list[TypedValue]:
        return Parser(self.tail, self.structs).typed_values(")")

    @cached_property
    def result_type(self) -> LLVMType:
        parser = Parser(self.head, self.structs)
        parser.keywords()
        return parser.type()

    @cached_property
    def blocks(self) -> dict[str, list[Line]]:
        """The instructions of each basic block, by label, with the entry block first."""
        # An entry block without a label takes the first number that no parameter has.
        numbered_params = [param for param in self.params if param.value[1:].isdigit()]
        label = f"%{len(numbered_params)}"
        body = _SWITCH_CASES.sub(lambda cases: cases[0].replace("\n", " "), self.body)
        blocks: dict[str, list[Line]] = {}
        for rank, text in enumerate(body.split("\n")):
            if new_label := _LABEL.match(text):
                label = f"%{new_label[1]}"
            elif instruction := _INSTRUCTION.fullmatch(text):
                line = Line(instruction["result"], instruction["text"], rank, self.structs)
                blocks.setdefault(label, []).append(line)
        return blocks

    def lines(self) -> Iterator[Line]:
        for block in self.blocks.values():
            yield from block

    def phis(self, label: str) -> list[Line]:
        return [line for line in self.blocks[label] if line.text.startswith("phi ")]

    def successors(self, label: str) -> list[str]:
        terminator = self.blocks[label][-1]
        return re.findall(rf"label (%{NAME})", terminator.text)

    def defining_line(self, value: object) -> Line | None:
        """Return the instruction whose result is named `value`, or None for a constant, a parameter or a global."""
        return self._lines_by_result.get(value) if isinstance(value, str) else None

    def users(self, name: str | None) -> list[Line]:
        """Return the instructions that mention a local name, each as often as it does."""
        return self._users.get(name, []) if name else []

    @cached_property
    def _lines_by_result(self) -> dict[str, Line]:
        return {line.result: line for line in self.lines() if line.result}

    @cached_property
    def _users(self) -> dict[str, list[Line]]:
        users: dict[str, list[Line]] = {}
        for line in self.lines():
            for name in re.findall(rf"%{NAME}", line.text):
                users.setdefault(name, []).append(line)
        return users


class Module:
    """The named types, globals and functions of a module, each under its name with the sigil."""

    def __init__(self, text: str, origin: str, source_lines: Sequence[str] = ()) -> None:
        """Index the module's `text`. `origin` names the user's file, and `source_lines` are that file's lines."""
        self.text = text
        self.origin = origin
        self.structs: dict[str, str] = dict(re.findall(rf"^(%{NAME}) = type (.*)", text, re.MULTILINE))
        self.globals: dict[str, str] = dict(re.findall(rf"^(@{NAME}) = (.*)", text, re.MULTILINE))
        self.functions = {
            match["symbol"]: Definition(**match.groupdict(), structs=self.structs)
            for match in DEFINITION.finditer(text)
        }
        self.debug_info = DebugInfo(text, origin, source_lines)
        # Exports of format 1 count a slot even for an operation whose operands upstream cannot sample.
        self.slots_as_in_format_1 = False

    def marked(self) -> list[str]:
        """Return the functions that are passed to one of Poseidon's marker functions, or that carry its annotation."""
        symbols = []
        for line in self.text.split("\n"):
            if "call" not in line or not any(marker in line for marker in _MARKER_NAMES):
                continue
            if argument := _FIRST_SYMBOL_PASSED.search(line):
                symbols.append(argument[1])
        symbols += self.annotated()
        return [symbol for symbol in dict.fromkeys(symbols) if symbol in self.functions]

    def annotated(self) -> list[str]:
        """Return the functions that have the attribute `annotate("poseidon")`."""
        entries = _ANNOTATION.findall(self.globals.get("@llvm.global.annotations", ""))
        return [symbol for symbol, label in entries if 'c"poseidon\\00"' in self.globals.get(label, "")]

    def pointee_size(self, param: TypedValue) -> int | None:
        """Return the size in bytes of what a pointer parameter points to, if its attributes say."""
        if tokens := param.attributes.get("sret") or param.attributes.get("byval"):
            return Parser(" ".join(tokens), self.structs).type().size
        if tokens := param.attributes.get("dereferenceable"):
            return int(tokens[0])
        return None
