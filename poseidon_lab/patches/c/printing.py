"""Prints new code in the terms of the user's function, and collects the helpers and headers that it needs.

`emit.c` prints a function of its own. Its body is taken from that text, with each parameter replaced by the user's
spelling, and with new names wherever the user's file has a use for the printer's.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from poseidon_lab.emit.c_file import ReadableC
from poseidon_lab.emit.cuda_device import DevicePrinter
from poseidon_lab.emit.file_scope import FileScope
from poseidon_lab.emit.statements import Statement
from poseidon_lab.emit.structure import structure
from poseidon_lab.emit.tidying.preparing import Background, for_reader
from poseidon_lab.ir import naming, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import STRICT
from poseidon_lab.ir.values import Value, integer
from poseidon_lab.patches.c.draft import Draft, Edit
from poseidon_lab.patches.c.roundings import has_exact_steps, is_term
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.tokens import ASSIGNMENTS, ENCODING, CannotPatch, Text, names_in

# This spells an array's element, given the text of its index and whether it is written.
Element: TypeAlias = Callable[[str, bool], str]
_TYPE_WORDS = frozenset("double float int long short unsigned void const static union __restrict__".split())
_OUTPUT = "\0"
# Some printed code is dropped, so these headers are added only if the code that stays has a use for them.
_USES = {"float.h": r"\b(DBL|FLT)_M", "string.h": r"\bmemcpy\b"}
# The front end does not read arithmetic on a float's bits, so a trial gives these helpers formulas of the same value.
_FLOOR_OF_LOG = "floor(log2(fabs((double){x})))"
_STAND_INS = {
    "pow2": "exp2((double){x})",
    "exponent_of": f"{_FLOOR_OF_LOG} - (exp2({_FLOOR_OF_LOG}) > fabs((double){{x}}))",
}


class Spelling(NamedTuple):
    """The user's text for the parameters of a function that is printed. A scalar's needs no parentheses."""

    scalars: Mapping[Value, str]
    arrays: Mapping[Value, Element]


class _HostPrinter(ReadableC):
    # An evaluation must come to its last line, since the user's statement goes on from there.
    returns_early = True

    def branches_and_loops(self) -> list[Statement]:
        if self.returns_early:
            return super().branches_and_loops()
        return structure(self.variables, early_returns=False)

    def declarations(self) -> list[str]:
        """The user's function has other parameters, so none of these is marked as unused."""
        return [line for line in super().declarations() if not line.startswith("(void)")]


class _DevicePrinter(_HostPrinter, DevicePrinter):
    RESTRICT = DevicePrinter.RESTRICT
    HAS_STANDARD_HEADERS = False


class _HostAndDevicePrinter(_HostPrinter):
    QUALIFIER = "__host__ __device__ "
    HAS_STANDARD_HEADERS = False


class Printer:
    """Prints all the new code of one patch. Its lines are indented by four spaces a level."""

    def __init__(self, source: Source, background: Background) -> None:
        self._background = background
        self._scope = FileScope([])
        self._source = source
        self.includes = {"math.h": None}
        # The printer's own name for a helper is mapped to the name that it gets, and that to its definition.
        self._helper_names: dict[str, str] = {}
        self._helpers: dict[str, str] = {}
        # These are the definitions that a trial reads in place of some of those.
        self._stand_ins: dict[str, str] = {}
        self._class: type[_HostPrinter] = _HostPrinter
        if source.language == "cuda":
            head = source.text.names(range(source.outer.start, source.body.run.start))
            is_device_only = "__host__" not in head and not head.isdisjoint(["__device__", "__global__"])
            self._class = _DevicePrinter if is_device_only else _HostAndDevicePrinter

    @property
    def _has_exact_products(self) -> bool:
        """Whether products are printed as calls that no compiler contracts."""
        return self._class is _DevicePrinter

    def draft(self, edits: Sequence[Edit], function: Function, *, is_spliced: bool) -> Draft:
        """Return the edits, which were printed from `function`, with all that they need."""
        new_text = "\n".join(edit.text for edit in edits)
        helpers = self._helpers_for(names_in(new_text))
        code = "\n".join([new_text, *helpers])
        return Draft(
            self._source,
            edits,
            helpers=helpers,
            stand_ins=self._stand_ins,
            includes=[name for name in self.includes if re.search(_USES.get(name, "."), code)],
            is_delicate=bool(edits) and has_exact_steps(function),
            is_spliced=is_spliced,
            has_exact_products=self._has_exact_products,
        )

    def _helpers_for(self, names: Set[str]) -> list[str]:
        """Return the definitions that code with these names needs, each after those that it needs itself."""
        needed = set(names)
        kept = []
        for name, definition in reversed(self._helpers.items()):
            if name in needed:
                kept.append(definition)
                needed.update(re.findall(r"\w+", definition))
        return kept[::-1]

    def statements(
        self, function: Function, spelling: Spelling, taken: Set[str], *, returns_early: bool = True
    ) -> list[str]:
        """Return the lines of the function's body, in which no variable has a name that is `taken`."""
        text, body, parameters = self._printed(function, returns_early=returns_early)
        arguments = function.argument_values
        scalars = {
            name: spelling.scalars[each]
            for name, each in zip(parameters, arguments)
            if each in spelling.scalars
        }
        arrays = {
            name: spelling.arrays[each]
            for name, each in zip(parameters, arguments)
            if each in spelling.arrays
        }
        if not text.names(body).isdisjoint(set(parameters) - scalars.keys() - arrays.keys()):
            raise CannotPatch("the new code reads a value that has no name in the function")
        if any(text[index] in parameters and text[index + 1] in ASSIGNMENTS for index in body):
            raise CannotPatch("the new code would change one of the function's own variables")
        names = self._helper_names | self._renamed(text, body, taken, kept=set(parameters)) | scalars
        lines = _substituted(text, body, names, arrays).split("\n")[1:-1]
        return [line.removeprefix("    ") for line in lines]

    def evaluation(
        self, function: Function, spelling: Spelling, taken: Set[str]
    ) -> tuple[list[str], list[str]]:
        """Return the lines that prepare the function's results, and then an expression for each result."""
        builder = Builder.editing(function)
        builder.current = function.exit_block.label
        builder.blocks[builder.current].pop()
        arrays = dict(spelling.arrays)
        for position, result in enumerate(function.returned):
            output = builder.param(f"output{position}", result.type, rank=1, written=True).value
            builder.store(output, integer(0), result)
            arrays[output] = lambda index, is_written: _OUTPUT
        builder.ret()
        lines = self.statements(
            builder.finish(function.name, []), Spelling(spelling.scalars, arrays), taken, returns_early=False
        )
        count = len(function.returned)
        prelude, last = lines[:-count], lines[-count:]
        if not all(line.startswith(_OUTPUT) for line in last) or any(_OUTPUT in line for line in prelude):
            raise CannotPatch("the new code has no single end")
        return prelude, [line.removeprefix(f"{_OUTPUT} = ").removesuffix(";") for line in last]

    def helper(self, function: Function, stem: str) -> str:
        """Define a static function that takes only scalars, unless there is such a one already. Return its name."""
        text, _, _ = self._printed(function)
        run = text.all
        names = self._helper_names | self._renamed(text, run, frozenset(), kept=set())
        names[text[_declared(text, run)[0]]] = _OUTPUT
        definition = "static " + _substituted(text, run, names, {})
        for name, other in self._helpers.items():
            if other == definition.replace(_OUTPUT, name):
                return name
        name = naming.unused(naming.identifier(stem), self._source.all_names | self._helpers.keys())
        self._helpers[name] = definition.replace(_OUTPUT, name)
        return name

    def _printed(self, function: Function, *, returns_early: bool = True) -> tuple[Text, range, list[str]]:
        """Print the function, and keep its helpers. Return the text, the run of its body, and its parameters."""
        outlined = for_reader(self._prepared(function), self._background)
        printer = self._class(outlined, self._background.commentary, self._scope)
        printer.returns_early = returns_early
        for name in printer.variables.names.values():
            self._scope.reserve(name)
        text = Text(printer.own_definition().encode().decode(ENCODING))
        self.includes |= dict.fromkeys(
            line.partition("<")[2].removesuffix(">") for line in self._scope.imports
        )
        for definition in self._scope.helpers:
            self._keep_helper(Text(definition))
        own = text.all
        bracket = text.find(own, ["("])
        assert bracket is not None
        parameters = [text[run.stop - 1] for run in text.split(range(bracket + 1, text.partner(bracket)))]
        return text, range(text.after(bracket), own.stop), [name for name in parameters if name != "void"]

    def _keep_helper(self, text: Text) -> None:
        name = text[_declared(text, text.all)[0]]
        if name in self._helper_names:
            return
        new_name = naming.unused(name, self._source.all_names | self._helpers.keys())
        self._helper_names[name] = new_name
        names = self._renamed(text, text.all, frozenset(), kept={name}) | self._helper_names
        comment = text.text[: text.tokens[0].start]
        definition = comment + _substituted(text, text.all, names, {})
        self._helpers[new_name] = definition
        if formula := _STAND_INS.get(name) or _STAND_INS.get(name.removesuffix("f")):
            head, _, _ = definition.partition("{")
            parameter = re.findall(r"\w+", head)[-1]
            self._stand_ins[definition] = f"{head}{{ return {formula.format(x=parameter)}; }}"

    def _prepared(self, function: Function) -> Function:
        """Keep each parameter's variable to itself, and make each product in a sum a statement of its own.

        C allows contraction only within an expression.
        """
        function = passes.tidy(function)
        of_arguments = {param.value.id: param.name for param in function.params}
        of_arguments |= {each.id: f"extent{each.id}" for param in function.params for each in param.shape}
        names = {
            number: f"{name}_new" if name in of_arguments.values() else name
            for number, name in function.names.items()
        }
        names |= of_arguments
        products = {value for value, instr in function.definition.items() if is_term(instr, function)}
        if not self._has_exact_products:
            return replace(function, names={value.id: "product" for value in products} | names)
        strict = function.map_instructions(
            lambda instr: [
                replace(instr, flags=instr.flags | {STRICT}) if instr.result in products else instr
            ]
        )
        return replace(strict, names=names)

    def _renamed(self, text: Text, run: range, taken: Set[str], kept: Set[str]) -> dict[str, str]:
        """Return a new name for each variable that is declared in the run, and whose name is not free."""
        forbidden = {*taken, *self._source.macros, *self._helpers}
        in_use = forbidden | text.names(run)
        names = {}
        for name in dict.fromkeys(text[index] for index in _declared(text, run)):
            if name in forbidden and name not in kept:
                names[name] = _next_name(name, in_use)
                in_use.add(names[name])
        return names


def _next_name(name: str, in_use: Set[str]) -> str:
    """Return a free name. A temporary such as t1 gets the next free number."""
    if not re.fullmatch(r"t\d+", name):
        return naming.unused(name, in_use)
    return next(f"t{number}" for number in range(1, len(in_use) + 2) if f"t{number}" not in in_use)


def declared_names(lines: Iterable[str]) -> set[str]:
    """Return the variables that printed lines declare."""
    text = Text("\n".join(lines))
    return {text[index] for index in _declared(text, text.all)}


def _declared(text: Text, run: range) -> list[int]:
    """Return the tokens at which printed text declares a name."""
    found = []
    for index in run:
        if not text.is_name(index) or text[index] in _TYPE_WORDS or text[index].startswith("__"):
            continue
        before = index - 2 if text[index - 1] == "*" else index - 1
        follows_name = text[before] == "," and before - 1 in found
        follows_union = text[before] == "}" and text[index + 1] == "=" and not text.starts_line(index)
        if text[before] in _TYPE_WORDS or follows_name or follows_union:
            found.append(index)
    return found


def _substituted(text: Text, run: range, names: Mapping[str, str], arrays: Mapping[str, Element]) -> str:
    """Return the text of a run, with new text for its names and for the elements of its arrays."""
    parts = []
    index = run.start
    while index < run.stop:
        if index > run.start:
            parts.append(text.text[text.tokens[index - 1].end : text.tokens[index].start])
        word = text[index]
        index += 1
        if word not in arrays:
            parts.append(names.get(word, word))
            continue
        if text[index] != "[":
            raise CannotPatch("the new code needs the address of an array")
        close = text.partner(index)
        subscript = _substituted(text, range(index + 1, close), names, arrays)
        parts.append(arrays[word](subscript, text[close + 1] in ASSIGNMENTS))
        index = close + 1
    return "".join(parts)
