"""Reads a kernel's source file again, for what a patch must know and a study does not keep.

That is the column of each operation, every variable that holds each value, and where the kernel's parameters are
among the function's own. `with_text` reads the kernel from a changed text, which never goes into the user's folder.
"""

import os
import re
import tempfile
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.llvm import failures
from poseidon_lab.frontends.llvm.addresses import BufferFacts, argument_key
from poseidon_lab.frontends.llvm.clang import LANGUAGES, compile_to_ir
from poseidon_lab.frontends.llvm.debug_info import VARIABLE_RECORD, DebugInfo
from poseidon_lab.frontends.llvm.global_variables import global_name
from poseidon_lab.frontends.llvm.loader import ONE_THREAD, kernel_of, parse_file, translate_to_fixed_point
from poseidon_lab.frontends.llvm.module import Definition, Module
from poseidon_lab.frontends.llvm.selection import needs_launch
from poseidon_lab.frontends.llvm.source_types import SourceType, TypeReader, from_llvm
from poseidon_lab.frontends.llvm.syntax import NAME, Parser
from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.ir import passes
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Computation, Load
from poseidon_lab.ir.kernel import Imported, Kernel
from poseidon_lab.ir.values import Location, Operand, Value

_ATTACHED = re.compile(r"!dbg (!\d+)")
# Clang passes a small struct `p` in registers named p.coerce0 and p.coerce1, of this many bytes each.
_REGISTER_PART = re.compile(r"(?P<name>.*?)(?:\.coerce(?P<part>\d*))?")
_REGISTER_BYTES = 8
# This stands for the variable in which a function builds the struct that it returns.
RESULT = "(result)"


@dataclass(frozen=True)
class Position(Location):
    """A place in the text of the kernel's own function. What was inlined stands at its call."""

    column: int = 0
    # This is the LLVM instruction that has the place. One that has none borrows that of a user.
    instruction: str = ""
    is_inlined: bool = False


class Place(NamedTuple):
    """Where one of the kernel's scalars or arrays is in the source."""

    variable: str
    type: SourceType
    # This is the LLVM type of the scalar, or of the array's elements.
    view: str
    # This is a scalar's distance in bytes from the start of its variable.
    offset: int = 0
    is_global: bool = False


@dataclass(frozen=True, eq=False)
class Reading:
    """A kernel whose instructions have `Position`s, with the declaration of its function.

    Its functions name a value by all the variables that hold it, as in "t:7 x:3", where numbers are the lines of
    their declarations.
    """

    body: Function
    canonical: Function
    # The canonical form reads an element once. These are the later loads that it drops, by the one that it keeps.
    repeated_loads: Mapping[Value, Sequence[Load]]
    # This file has the definition. It may be a header.
    file: Path
    name: str
    line: int
    brace_line: int
    is_template: bool
    parameters: Mapping[str, SourceType]
    # These are listed by the name of the kernel's parameter or table.
    places: Mapping[str, Place]
    # These tables are globals that are not constant, although this file never writes them.
    mutable_tables: frozenset[str]
    result_type: SourceType
    # There is one for each of the kernel's results. Without them, the function returns a pointer.
    result_places: tuple[Place, ...] | None
    # The lab drops printing. These are the calls that may print.
    printing: tuple[Location | None, ...]


def reread(imported: Imported) -> Reading:
    """Compile the kernel's file as it is now, with the flags that it had. Raise if that gives no debug information."""
    flags = [*imported.flags, "-w"]
    if LANGUAGES[imported.file.suffix.lower()] == "cuda":
        # Optimized device code otherwise gets only lines, and no variables or types.
        flags.append("--cuda-noopt-device-debug")
    parsed = parse_file(imported.file, imported.symbol, tuple(flags))
    module = parsed.as_written
    for each in (module, parsed.canonical):
        each.debug_info = _PositionInfo(each, each.functions[parsed.symbol])
    launch = (imported.launch or ONE_THREAD) if needs_launch(module, parsed.symbol) else None
    facts = BufferFacts()
    with deep_recursion(module.origin):
        as_written, canonical = translate_to_fixed_point(parsed, facts, launch)
    is_c = LANGUAGES[imported.file.suffix.lower()] == "c"
    declaration = _Declaration(module, module.functions[parsed.symbol], facts, is_c=is_c)
    return declaration.reading(as_written.function, canonical.function)


def with_text(imported: Imported, file: Path, text: bytes, flags: Sequence[str] = ()) -> Kernel:
    """Read the kernel as if `file`, which is its own or a header, held the text. `flags` follow the kernel's."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "changed")
        copy.write_bytes(text)
        remapping = ("-Xclang", "-remap-file", "-Xclang", f"{file};{copy}")
        parsed = parse_file(imported.file, imported.symbol, (*imported.flags, *flags, *remapping, "-w"))
    return kernel_of(parsed, (), imported.launch)


def names_in_use(imported: Imported) -> tuple[frozenset[str], frozenset[str]]:
    """Return all the names that the kernel's file and its headers mention, and those among them that are macros."""
    text = compile_to_ir(imported.file, (*imported.flags, "-w", "-E", "-dD"))
    macros = re.findall(r"^#define (\w+)", text, re.MULTILINE)
    return frozenset(re.findall(r"[A-Za-z_]\w*", text)), frozenset(macros)


def _repeated_loads(function: Function) -> dict[Value, list[Load]]:
    numbers: dict[Hashable, int] = {}
    number_of: dict[Operand, int] = {}
    equal_loads: dict[int, list[Load]] = {}
    for value, instr in function.definition.items():
        is_pure = isinstance(instr, Computation)
        key = (instr.op, *(number_of.get(arg, arg) for arg in instr.args)) if is_pure else value
        number_of[value] = numbers.setdefault(key, len(numbers))
        if isinstance(instr, Load):
            equal_loads.setdefault(number_of[value], []).append(instr)
    written = {buffer.value for buffer in function.buffers}
    arguments = set(function.argument_values) - written
    groups = [loads for loads in equal_loads.values() if loads[0].pointer in arguments]
    return {load.value: loads[position + 1 :] for loads in groups for position, load in enumerate(loads)}


class _PositionInfo(DebugInfo):
    """Gives `Position`s within one function, and names values by that function's own variables."""

    def __init__(self, module: Module, definition: Definition) -> None:
        super().__init__(module.text, module.origin, ())
        attached = _ATTACHED.search(definition.tail)
        if not attached:
            raise LabError(f"A patch needs debug information, which the flags of {module.origin} turn off.")
        self._subprogram = attached[1]

    def _is_own(self, node: str) -> bool:
        """Whether a location or a variable belongs to the function."""
        while node and self.kind(node) != "DISubprogram":
            node = self.field(node, "scope")
        return node == self._subprogram

    def location(self, instruction: str) -> Location | None:
        attached = _ATTACHED.search(instruction)
        if not attached:
            return None
        node = attached[1]
        while caller := self.field(node, "inlinedAt"):
            node = caller
        line = int(self.field(node, "line") or 0)
        if not line:
            return None
        if not self._is_own(node):
            # The inliner puts the call's position in place of a location that has no text.
            return Location(self._origin, line)
        column = int(self.field(node, "column") or 0)
        return Position(self._origin, line, "own", column, instruction, is_inlined=node != attached[1])

    def variable_names(self, function_body: str) -> dict[str, str]:
        variables: dict[str, dict[str, None]] = {}
        for record in VARIABLE_RECORD.finditer(function_body):
            variable = record["variable"]
            if self._is_own(variable):
                name = f"{self.field(variable, 'name')}:{self.field(variable, 'line') or 0}"
                variables.setdefault(record["value"], {})[name] = None
        return {value: " ".join(names) for value, names in variables.items()}


class _Declaration:
    """Reads a function's declaration from the debug information."""

    def __init__(self, module: Module, definition: Definition, facts: BufferFacts, *, is_c: bool) -> None:
        self._module = module
        self._info = module.debug_info
        self._definition = definition
        self._facts = facts
        self._types = TypeReader(self._info, is_c=is_c)
        self._node = _ATTACHED.findall(definition.tail)[0]
        signature = self._info.listed(self._info.field(self._node, "type"), "types")
        self._result_type = self._types.read(signature[0] if signature else "")
        self._parameters = dict(self._read_parameters())

    def reading(self, body: Function, canonical: Function) -> Reading:
        field = self._info.field
        file = field(self._node, "file")
        places = {param.name: place for param, place in zip(body.params, self._argument_places()) if place}
        global_places, mutable = self._global_places()
        leaves = list(self._definition.result_type.leaves())
        results = [Place(RESULT, self._result_type, leaf.name, offset) for offset, leaf in leaves]
        results = [place for place in results if place.view != "void"]
        name = field(self._node, "name")
        return Reading(
            body=body,
            canonical=passes.simplify(canonical),
            repeated_loads=_repeated_loads(canonical),
            file=Path(_unescaped(field(file, "directory")), _unescaped(field(file, "filename"))),
            name=name,
            line=int(field(self._node, "line") or 0),
            brace_line=int(field(self._node, "scopeLine") or 0),
            is_template=bool(field(self._node, "templateParams")) or "<" in self._scope_name(),
            parameters=self._parameters,
            places=global_places | places,
            mutable_tables=frozenset(mutable),
            result_type=self._result_type,
            result_places=None if any(place.view == "ptr" for place in results) else tuple(results),
            printing=tuple(self._printing_calls()),
        )

    def _scope_name(self) -> str:
        scope = self._info.field(self._node, "scope")
        return self._types.qualified_name(scope)

    def _read_parameters(self) -> Iterator[tuple[str, SourceType]]:
        field = self._info.field
        # Without optimization, the variables are not listed with their function.
        recorded = re.findall(r"#dbg_\w+\(.*?, (!\d+), !DIExpression", self._definition.body)
        for node in dict.fromkeys([*self._info.listed(self._node, "retainedNodes"), *recorded]):
            if field(node, "arg") and field(node, "name") and field(node, "scope") == self._node:
                yield field(node, "name"), self._types.read(field(node, "type"))

    def _argument_places(self) -> Iterator[Place | None]:
        """Yield the place of each of the kernel's parameters that is no global, or None where it is unknown."""
        for position, param in enumerate(self._definition.params):
            parts = _REGISTER_PART.fullmatch(param.value.strip('%"'))
            assert parts
            variable = parts["name"]
            type_ = self._parameters.get(variable)
            if "sret" in param.attributes:
                variable = RESULT
                type_ = self._result_type
            if param.type.name == "ptr":
                for view in sorted(self._facts.views.get(argument_key(position), ())):
                    yield Place(variable, type_, view) if type_ else None
                continue
            start = _REGISTER_BYTES * int(parts["part"] or 0)
            for offset, leaf in param.type.leaves():
                yield Place(variable, type_, leaf.name, start + offset) if type_ else None

    def _global_places(self) -> tuple[dict[str, Place], list[str]]:
        """Return the places of the globals that the kernel uses, and the names of those that are not constant."""
        places = {}
        mutable = []
        for key, views in self._facts.views.items():
            if key.kind != "global":
                continue
            text = self._module.globals[key.name]
            parser = Parser(text, self._module.structs)
            is_constant = "constant" in parser.keywords()
            attached = _ATTACHED.search(text)
            node = self._info.field(attached[1], "var") if attached else ""
            variable = self._types.qualified_name(node) or global_name(key.name)
            type_ = self._types.read(self._info.field(node, "type")) if node else from_llvm(parser.type())
            is_static_local = self._info.kind(self._info.field(node, "scope")) == "DISubprogram"
            for position, view in enumerate(sorted(views)):
                suffix = {"double": "f64", "float": "f32"}.get(view, view)
                name = f"{global_name(key.name)}_{suffix}" if position else global_name(key.name)
                if not is_static_local:
                    places[name] = Place(variable, type_, view, is_global=True)
                if not is_constant:
                    mutable.append(name)
        return places, mutable

    def _printing_calls(self) -> Iterator[Location | None]:
        for line in self._definition.lines():
            if self._prints(line.text, set()):
                yield self._info.location(line.text)

    def _prints(self, text: str, visited: set[str]) -> bool:
        for callee in set(re.findall(rf"(@{NAME})\(", text)) - visited:
            visited.add(callee)
            if failures.is_printing(callee[1:]):
                return True
            if callee in self._module.functions and self._prints(
                self._module.functions[callee].body, visited
            ):
                return True
        return False


def _unescaped(text: str) -> str:
    """Undo LLVM's escapes in a string, which spell a byte as a backslash and two hexadecimal digits."""
    data = re.sub(rb"\\([0-9A-F]{2}|\\)", _escaped_byte, text.encode())
    return os.fsdecode(data)


def _escaped_byte(escape: re.Match[bytes]) -> bytes:
    return b"\\" if escape[1] == b"\\" else bytes([int(escape[1], 16)])
