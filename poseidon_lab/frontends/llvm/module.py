"""An LLVM module's functions, globals and debug information, read from its text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from poseidon_lab.frontends.llvm.syntax import LType, Reader, Statement, Typed
from poseidon_lab.ir.function import Location

NAME = r'(?:"[^"]*"|[-\w.$]+)'
DEFINITION = re.compile(rf"^define ([^@\n]*)(@{NAME})\((.*)\n((?s:.*?))^}}$", re.MULTILINE)
_MARKER = re.compile(rf"@{NAME}\([^@\n]*?(@{NAME})")
# In a mangled name: a name's length, a literal, a substitution, an array's extent, or one letter.
_MANGLED = re.compile(r"(?P<length>\d+)|L[a-z]n?\d+E|[STA][0-9A-Z]*_|.")
_MARKER_NAMES = ("fp_optimize", "__poseidon_optimize", "__poseidon_site")


@dataclass(frozen=True, eq=False)
class Line:
    """One instruction. It is parsed only when it is needed, since the rest of a module may hold anything."""

    result: str | None
    text: str
    # Its position in the function as laid out.
    rank: int
    structs: Mapping[str, str]

    @cached_property
    def statement(self) -> Statement:
        return Reader(self.text, self.structs).statement()


@dataclass(frozen=True, eq=False)
class Definition:
    symbol: str
    # What stands before the name, and after its opening parenthesis.
    head: str
    tail: str
    body: str
    structs: Mapping[str, str]

    @cached_property
    def params(self) -> list[Typed]:
        return Reader(self.tail, self.structs).listed(")")

    @cached_property
    def result(self) -> LType:
        reader = Reader(self.head, self.structs)
        reader.words()
        return reader.type()

    @cached_property
    def blocks(self) -> dict[str, list[Line]]:
        # An entry block without a label takes the first number that no argument has.
        label, blocks = f"%{sum(p.value[1:].isdigit() for p in self.params)}", dict[str, list[Line]]()
        for rank, text in enumerate(
            re.sub(r"\[\n(?s:.*?)\n  \]", lambda m: m[0].replace("\n", " "), self.body).split("\n")
        ):
            if named := re.match(rf"({NAME}):", text):
                label = f"%{named[1]}"
            elif (parts := re.fullmatch(rf"  (?:(%{NAME}) = )?(\w.*)", text)) is not None:
                blocks.setdefault(label, []).append(Line(parts[1], parts[2], rank, self.structs))
        return blocks

    @cached_property
    def lines(self) -> dict[str, Line]:
        return {line.result: line for block in self.blocks.values() for line in block if line.result}

    @cached_property
    def users(self) -> dict[str, list[Line]]:
        users: dict[str, list[Line]] = {}
        for line in (line for block in self.blocks.values() for line in block):
            for name in re.findall(rf"%{NAME}", line.text):
                users.setdefault(name, []).append(line)
        return users


class Module:
    def __init__(self, text: str, origin: str, source_lines: tuple[str, ...] = ()) -> None:
        """`origin` names the user's file, and `source_lines` are its lines."""
        self.text, self.origin, self._source_lines = text, origin, source_lines
        # Releases of format 1 gave a slot even to an operation whose operands upstream cannot sample.
        self.slots_as_in_format_1 = False
        self.structs = dict(re.findall(rf"^(%{NAME}) = type (.*)", text, re.MULTILINE))
        self.globals = dict(re.findall(rf"^(@{NAME}) = (.*)", text, re.MULTILINE))
        self.functions = {
            m[2]: Definition(m[2], m[1], m[3], m[4], self.structs) for m in DEFINITION.finditer(text)
        }
        self._metadata = dict(re.findall(r"^(!\d+) = (.*)", text, re.MULTILINE))

    def _field(self, node: str | None, key: str) -> str | None:
        found = re.search(rf'\b{key}: (?:"([^"]*)"|([^,)]*))', self._metadata.get(node or "", ""))
        return found and (found[1] or found[2])

    def location(self, text: str) -> Location | None:
        """Of an instruction. For code from a header, that is the user's line which called it."""
        node, found = next(iter(re.findall(r"!dbg (!\d+)", text)), None), None
        while node:
            file = PurePath(
                self._field(self._field(self._field(node, "scope"), "file"), "filename") or ""
            ).name
            if line := int(self._field(node, "line") or 0):
                if file == self.origin and line <= len(self._source_lines):
                    return Location(file, line, self._source_lines[line - 1].strip())
                found = Location(file or self.origin, line)
            node = self._field(node, "inlinedAt")
        return found

    def line_in_file(self, line: Line) -> Location | None:
        """For IR without debug information: where the user's own file defines the same value."""
        start = f"{line.result} = " if line.result else line.text.partition(", !")[0]
        numbers = self._definitions.get(start, [])
        return Location(self.origin, numbers[0]) if len(numbers) == 1 else None

    @cached_property
    def _definitions(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for number, text in enumerate(self._source_lines if self.origin.endswith(".ll") else (), 1):
            name, equals, _ = text.strip().partition(" = ")
            found.setdefault(name + equals if equals else name.partition(", !")[0], []).append(number)
        return found

    def variable_names(self, function: Definition) -> dict[str, str]:
        """What the source calls a value, according to the debug records."""
        records = re.findall(
            rf"#dbg_(?:value|declare)\([^,%]* (%{NAME}), (!\d+), !DIExpression\(\), (!\d+)", function.body
        )
        own_last = sorted(records, key=lambda record: bool(self._field(record[2], "inlinedAt")))[::-1]
        return {
            value: name
            for value, node, _ in own_last
            if (name := self._field(node, "name")) and name[:2] != "__"
        }

    def marked(self) -> list[str]:
        """The functions that a Poseidon marker is called on, or that carry its annotation."""
        calls = (
            line for line in self.text.split("\n") if "call" in line and any(m in line for m in _MARKER_NAMES)
        )
        names = [found[1] for line in calls if (found := _MARKER.search(line))] + self.annotated()
        return [name for name in dict.fromkeys(names) if name in self.functions]

    def annotated(self) -> list[str]:
        entries = re.findall(
            rf"{{ ptr (@{NAME}), [^@]*(@{NAME})", self.globals.get("@llvm.global.annotations", "")
        )
        return [function for function, label in entries if 'c"poseidon\\00"' in self.globals.get(label, "")]


def plain_names(symbol: str) -> list[str]:
    """The unqualified name first, then the qualified one and the symbol itself."""
    symbol = symbol.strip('@"')
    start = re.match(r"_Z(N[KVRO]*)?L?(?:St)?", symbol)
    parts, depth, rest = [], 0, symbol[start.end() :] if start else ""
    while start and (token := _MANGLED.match(rest)):
        rest = rest[token.end() :]
        if token["length"]:
            parts += [] if depth else [rest[: int(token["length"])]]
            rest = rest[int(token["length"]) :]
        elif token[0] == "I" or (depth and token[0] in "NJXFL"):
            depth += 1
        elif depth:
            depth -= token[0] == "E"
        elif token[0] != "L":
            parts += ["operator()"] if token[0] == "c" and rest.startswith("l") else []
            break
        if not start[1]:
            break
    return list(dict.fromkeys([*parts[-1:], "::".join(parts) or symbol, symbol]))
