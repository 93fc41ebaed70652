"""The user's function in the text of its file, beside the kernel that was read from it."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_bytes
from poseidon_lab.frontends.llvm.clang import LANGUAGES
from poseidon_lab.frontends.llvm.loader import with_plain_loops
from poseidon_lab.frontends.llvm.rereading import Position, Reading, names_in_use, reread
from poseidon_lab.ir.axes import with_axes
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Check, Instr, Store, Table
from poseidon_lab.ir.kernel import Imported, Kernel
from poseidon_lab.ir.values import Location
from poseidon_lab.patches.c.statements import Statement, declarations, parse_statement
from poseidon_lab.patches.c.tokens import ASSIGNMENTS, ENCODING, STEPS, CannotPatch, Text

# The front end's message for a failed assert, a throw and their kin starts so. Its other checks are on what C leaves
# undefined.
_ERROR_PATH = "the kernel "


@dataclass(frozen=True, eq=False)
class Source:
    imported: Imported
    reading: Reading
    # This is the kernel's canonical body, with the positions and the names of `reading`.
    written: Function
    # Whether that has the values that the study's candidates refer to. It has not once its loops were divided.
    is_canonical: bool
    text: Text
    body: Statement
    # This is the file's declaration that holds the function: the function itself, or its class.
    outer: range

    @property
    def file(self) -> Path:
        return self.reading.file

    @property
    def language(self) -> str:
        return LANGUAGES[self.imported.file.suffix.lower()]

    @cached_property
    def with_plain_loops(self) -> "Source":
        """The same function, read without clang's unrolling. Its values are not those of the study."""
        reading = reread(replace(self.imported, flags=with_plain_loops(self.imported.flags)))
        return replace(self, reading=reading, written=reading.canonical, is_canonical=True)

    @cached_property
    def _names_in_use(self) -> tuple[frozenset[str], frozenset[str]]:
        return names_in_use(self.imported)

    @cached_property
    def all_names(self) -> frozenset[str]:
        """The names that a new helper must not have. Those of parts that #if leaves out are among them."""
        return self._names_in_use[0] | self.text.names(self.text.all)

    @property
    def macros(self) -> frozenset[str]:
        return self._names_in_use[1]

    @cached_property
    def newline(self) -> str:
        start, end = self.text.span(self.outer)
        return "\r\n" if "\r\n" in self.text.text[start : end + 2] else "\n"

    @cached_property
    def indent_step(self) -> str:
        """The commonest step of indentation in the function, or else in the file."""
        for run in (self.body.run, self.text.all):
            steps: Counter[str] = Counter()
            for index in run:
                if self.text[index] == "{" and index + 1 in run and self.text.starts_line(index + 1):
                    outer = self.text.indentation(self.text.after(index) - 1)
                    steps[self.text.indentation(index + 1).removeprefix(outer)] += 1
            if step := next((step for step, _ in steps.most_common() if step), ""):
                return step
        return "    "

    @property
    def body_indentation(self) -> str:
        first = next((each.run.start for each in self.body.children if each.kind != "directive"), None)
        if first is not None and self.text.starts_line(first):
            return self.text.indentation(first)
        return self.text.indentation(self.body.run.start) + self.indent_step

    def token_of(self, location: Location | None) -> int | None:
        """Return the token of the function's body at which an instruction of `reading` stands."""
        if not isinstance(location, Position):
            return None
        index = self.text.token_at(location.line, location.column)
        return index if index is not None and index in self.body.run else None

    @cached_property
    def effects(self) -> frozenset[int]:
        """The tokens at which the function writes memory, prints, or may take an error path."""
        instrs = [each for each in self.written.instructions() if isinstance(each, Store) or is_error(each)]
        locations = [*(instr.location for instr in instrs), *self.reading.printing]
        return frozenset(token for each in locations if (token := self.token_of(each)) is not None)

    @cached_property
    def assignments(self) -> dict[str, list[int]]:
        """For each variable, the tokens at which it or a part of it is set, stepped, or has its address taken.

        A write through a parameter that is a pointer does not count.
        """
        text = self.text
        found: dict[str, list[int]] = {}
        for index in self.body.run:
            if not text.is_name(index) or text[index - 1] in (".", "->"):
                continue
            end = index + 1
            while text[end] in ("[", "."):
                end = text.after(end) if text[end] == "[" else end + 2
            type_ = self.reading.parameters.get(text[index])
            is_indirect = type_ is not None and type_.kind in ("pointer", "reference")
            if is_indirect and (end > index + 1 or (text[index - 1] == "*" and text[end] not in STEPS)):
                continue
            is_operand = text.is_name(index - 2) or text[index - 2] in (")", "]")
            is_addressed = text[index - 1] == "&" and not is_operand
            if text[end] in ASSIGNMENTS or text[end] in STEPS or text[index - 1] in STEPS or is_addressed:
                found.setdefault(text[index], []).append(index)
        return found


def is_error(instr: Instr) -> bool:
    """Whether the instruction stands for one of the user's error paths, such as a failed assert."""
    return isinstance(instr, Check) and instr.message.startswith(_ERROR_PATH)


def has_source(kernel: Kernel) -> bool:
    """Whether the kernel came from a file of C, C++ or CUDA."""
    return kernel.imported is not None and kernel.imported.file.suffix.lower() in LANGUAGES


def read_source(kernel: Kernel) -> Source:
    """Find the kernel's function in its file. Raise a LabError unless that still reads to the same kernel."""
    imported = kernel.imported
    assert imported
    if not imported.file.is_file():
        raise LabError(
            f"{kernel.name} was read from {imported.file}, which is not there. "
            "A saved study looks for it in its own folder."
        )
    try:
        reading = reread(imported)
    except LabError as error:
        raise LabError(
            f"{imported.file.name} cannot be read as it was when it was explored. {error}"
        ) from None
    ranks = {param.name: param.rank for param in kernel.body.params}
    if _code(with_axes(reading.body, ranks)) != _code(kernel.body):
        raise LabError(
            f"{imported.file.name} no longer reads to the kernel that was explored: the file, a header or clang "
            "has changed. Explore it again."
        )
    if reading.is_template:
        raise CannotPatch("it is a template, whose text also serves types that were not explored")
    if not reading.file.is_file():
        raise CannotPatch(f"its debug information names the file {reading.file}, which is not there")
    text = Text(read_bytes(reading.file).decode(ENCODING))
    brace = _opening_brace(text, reading)
    outer = next(run for run in declarations(text) if brace in run)
    written = with_axes(reading.canonical, ranks)
    is_canonical = _code(written) == _code(kernel.canonical)
    return Source(imported, reading, written, is_canonical, text, parse_statement(text, brace), outer)


def _code(function: Function) -> list[object]:
    """Return what two readings of the same code have in common, wherever their lines are."""
    code: list[object] = [(param.name, param.type, param.value) for param in function.params]
    for instr in function.instructions():
        args = [getattr(arg, "spelling", arg) if arg.type.is_float else arg for arg in instr.args]
        table = repr(list(map(float, instr.values))) if isinstance(instr, Table) else None
        code.append((instr.op, instr.result, args, table))
    return code


def _opening_brace(text: Text, reading: Reading) -> int:
    """Return the brace that opens the function's body. One line may have the bodies of several overloads."""
    name = "operator" if reading.name.startswith("operator") else reading.name
    positions = (instr.location for instr in reading.body.instructions())
    inner = [text.token_at(each.line, each.column) for each in positions if isinstance(each, Position)]
    for index in text.all:
        if text[index] != name or text.line(index) != reading.line:
            continue
        # A definition in the style of K&R declares its parameters, with semicolons, in front of its body.
        brace = text.find(range(index, len(text.tokens)), ["{"])
        if brace is None or text.line(brace) != reading.brace_line:
            continue
        if not inner or any(token is not None and brace <= token < text.after(brace) for token in inner):
            return brace
    raise CannotPatch(f"line {reading.line} of {reading.file.name} does not spell out its definition")
