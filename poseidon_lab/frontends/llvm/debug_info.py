"""Where an instruction stands in the user's file, and what the source calls its value."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePath

from poseidon_lab.frontends.llvm.syntax import NAME
from poseidon_lab.ir.values import Location

# This matches a debug record which says that a value is a whole variable of the source.
VARIABLE_RECORD = re.compile(
    rf"#dbg_(?:value|declare)\([^,%]* (?P<value>%{NAME}), (?P<variable>!\d+), !DIExpression\(\), "
    r"(?P<location>!\d+)"
)


class DebugInfo:
    """The metadata nodes of a module, beside the lines of the user's file `origin`."""

    def __init__(self, module_text: str, origin: str, source_lines: Sequence[str]) -> None:
        self._nodes = dict(re.findall(r"^(!\d+) = (.*)", module_text, re.MULTILINE))
        self._origin = origin
        self._source_lines = source_lines

    def field(self, node: str, key: str) -> str:
        """Return a field of a node such as `!DILocation(line: 3, scope: !7)`, or "" if there is none."""
        match = re.search(rf'\b{key}: (?:"(?P<quoted>[^"]*)"|(?P<bare>[^,)]*))', self._nodes.get(node, ""))
        if not match:
            return ""
        return match["quoted"] or match["bare"] or ""

    def text(self, node: str) -> str:
        return self._nodes.get(node, "")

    def kind(self, node: str) -> str:
        """Return a node's class, such as "DILocation", or "" if it has none."""
        match = re.search(r"!(\w+)\(", self.text(node))
        return match[1] if match else ""

    def listed(self, node: str, key: str) -> list[str]:
        """Return the nodes of the list that a field refers to. An empty place in it is "null"."""
        return re.findall(r"!\d+|null", self.text(self.field(node, key)))

    def location(self, instruction: str) -> Location | None:
        """Return the source line of an instruction, given its text, or None if it has no debug location.

        For code that was inlined from a header, the result is the user's line that called the code. Where no line of
        the user's file is involved, the result is the outermost line in a header, without that line's text.
        """
        attached = re.search(r"!dbg (!\d+)", instruction)
        node = attached[1] if attached else ""
        outermost = None
        while node:
            if line := int(self.field(node, "line") or 0):
                file = self._file_name(node)
                if file == self._origin and line <= len(self._source_lines):
                    return Location(file, line, self._source_lines[line - 1].strip())
                outermost = Location(file or self._origin, line)
            node = self.field(node, "inlinedAt")
        return outermost

    def _file_name(self, location_node: str) -> str:
        scope = self.field(location_node, "scope")
        file = self.field(scope, "file")
        return PurePath(self.field(file, "filename")).name

    def location_in_ll_file(self, instruction: str) -> Location | None:
        """Return the line of the user's .ll file that holds the instruction, or None unless exactly one matches."""
        numbers = self._ll_line_numbers.get(_identifying_text(instruction), [])
        return Location(self._origin, numbers[0]) if len(numbers) == 1 else None

    @cached_property
    def _ll_line_numbers(self) -> dict[str, list[int]]:
        """The numbers of the lines of the user's .ll file, by `_identifying_text`. It is empty for other files."""
        numbers: dict[str, list[int]] = {}
        if self._origin.endswith(".ll"):
            for number, text in enumerate(self._source_lines, start=1):
                numbers.setdefault(_identifying_text(text.strip()), []).append(number)
        return numbers

    def variable_names(self, function_body: str) -> dict[str, str]:
        """Map the LLVM name of each value of a function to its name in the source, where it has one.

        A value with several names gets the first, and the function's own variables come before those of inlined
        callees. Names that start with two underscores belong to the standard library, and are left out.
        """
        records = list(VARIABLE_RECORD.finditer(function_body))
        inlined = [record for record in records if self.field(record["location"], "inlinedAt")]
        not_inlined = [record for record in records if not self.field(record["location"], "inlinedAt")]
        names: dict[str, str] = {}
        for record in not_inlined + inlined:
            name = self.field(record["variable"], "name")
            if name and not name.startswith("__"):
                names.setdefault(record["value"], name)
        return names


def _identifying_text(instruction: str) -> str:
    """Return what LLVM's passes leave alone in an instruction: its result's name, else its text up to the metadata."""
    result, equals, _ = instruction.partition(" = ")
    if equals:
        return result + equals
    return instruction.partition(", !")[0]
