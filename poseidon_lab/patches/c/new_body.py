"""Puts a whole new body under the user's own signature.

Statements at the start that check or print stay in front of it. The others stay behind it if it needs them: a failed
guard, an error path and overlapping arrays all lead there.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from poseidon_lab.emit.tidying.preparing import Background
from poseidon_lab.frontends.llvm.rereading import RESULT, Place
from poseidon_lab.ir import cfg, naming
from poseidon_lab.ir.commentary import Commentary
from poseidon_lab.ir.function import Function, Param, has_heap_arrays
from poseidon_lab.ir.instructions import (
    Check,
    Load,
    Store,
)
from poseidon_lab.ir.values import Value
from poseidon_lab.patches.c import overlap, places
from poseidon_lab.patches.c.draft import Draft, Edit, indented
from poseidon_lab.patches.c.exits import AS_WRITTEN, with_exits, with_jumps
from poseidon_lab.patches.c.printing import Element, Printer, Spelling, declared_names
from poseidon_lab.patches.c.source import Source, is_error
from poseidon_lab.patches.c.statements import Statement, declarator_name, is_declaration
from poseidon_lab.patches.c.tables import tests_of_globals, with_global_tables
from poseidon_lab.patches.c.tokens import CannotPatch, directive_word, names_in
from poseidon_lab.patches.c.unused import unused_marks

# This stands for the array whose stores are spelled as jumps.
_LEAVING = "\1"


def new_body(
    source: Source,
    function: Function,
    background: Background,
    *,
    keeps_original: bool = True,
    fixes_globals: bool = False,
) -> Draft:
    """Write `function` as the body.

    Without `keeps_original`, a guard's second run is printed too, and the arrays are taken to lie apart.
    `fixes_globals` says that the function may have the first values of globals that another file can change.
    """
    _require_one_meaning(source)
    leading = _leading_checks(source)
    last_kept_line = source.text.line(leading[-1].run.stop - 1) if leading else 0
    function = with_jumps(
        function, last_kept_line, for_restart=keeps_original and not has_heap_arrays(function)
    )
    writer = _Writer(
        source,
        function,
        leading,
        replace(background, commentary=Commentary(comments=background.commentary.comments)),
    )
    lines = tests_of_globals(source) if fixes_globals else []
    lines += writer.lines(tests_overlap=keeps_original)
    return writer.printer.draft(_edits(source, lines, leading), function, is_spliced=False)


def _require_one_meaning(source: Source) -> None:
    """Raise unless the kernel stands for the function in every build and at every launch."""
    text = source.text
    if source.imported.launch:
        raise CannotPatch("a whole new body would be right for one launch only")
    if source.reading.result_places is None or source.reading.result_type.kind == "reference":
        raise CannotPatch("it returns a pointer")
    for index in source.body.run:
        word = directive_word(text.tokens[index])
        if word and word != "pragma":
            raise CannotPatch(f"a whole new body would drop the #{word} on line {text.line(index)}")
        if word and re.search(r"\b(omp|acc)\b", text[index]):
            raise CannotPatch(f"a whole new body would drop the #pragma on line {text.line(index)}")


def _leading_checks(source: Source) -> list[Statement]:
    """Return the first statements, up to the last one that asserts, throws or prints before anything is changed."""
    text = source.text
    errors = {source.token_of(instr.location) for instr in source.written.instructions() if is_error(instr)}
    printing = {source.token_of(location) for location in source.reading.printing}
    stores = [instr for instr in source.written.instructions() if isinstance(instr, Store)]
    changes = {source.token_of(store.location) for store in stores}
    changes |= {index for name in source.reading.parameters for index in source.assignments.get(name, [])}
    count = 0
    for position, statement in enumerate(source.body.children):
        if not changes.isdisjoint(statement.run) or any(
            each.kind in ("loop", "label") for each in statement.walk()
        ):
            break
        if text[statement.run.start] == "return":
            break
        if "assert" in text.names(statement.run) or not (errors | printing).isdisjoint(statement.run):
            count = position + 1
    leading = source.body.children[:count]
    if printing - {index for statement in leading for index in statement.run}:
        raise CannotPatch("a whole new body would drop what the function prints")
    return leading


class _Writer:
    """Spells a function's parameters and results in the user's terms, and prints its statements."""

    def __init__(
        self, source: Source, function: Function, leading: Sequence[Statement], background: Background
    ) -> None:
        self.printer = Printer(source, background)
        self._source = source
        self._function = function
        self._taken = {AS_WRITTEN, *source.reading.parameters}
        self._taken |= {place.variable for place in source.reading.places.values()}
        self._taken |= names_in(source.reading.result_type.name)
        for statement in leading:
            self._taken |= source.text.names(statement.run)
        self._result = naming.unused("result", self._taken | source.macros)
        self._taken.add(self._result)
        self._lengths: dict[str, str] = {}

    def lines(self, *, tests_overlap: bool) -> list[str]:
        self._require_unchanged_inputs()
        lines = self._length_lines(tests_overlap=tests_overlap)
        function, leaving = with_exits(with_global_tables(self._function, self._source))
        spelling = self._spelling(function)
        spelling = spelling._replace(arrays={**spelling.arrays, leaving: lambda index, is_written: _LEAVING})
        return [
            line.replace(f"{_LEAVING} = 0;", f"goto {AS_WRITTEN};")
            for line in [*lines, *self._body(function, spelling)]
        ]

    def _body(self, function: Function, spelling: Spelling) -> list[str]:
        reading = self._source.reading
        in_memory = any(place.variable == RESULT for place in reading.places.values())
        if not in_memory and (reading.result_type.is_number or not function.results):
            body = self.printer.statements(function, spelling, self._taken)
            return body if function.results else [*body, "return;"]
        if not reading.result_type.name:
            raise CannotPatch("the type that it returns has no name")
        if in_memory:
            body = self.printer.statements(function, spelling, self._taken)
            body = [re.sub(r"^(\s*return);$", rf"\1 {self._result};", line) for line in body]
        else:
            body, results = self.printer.evaluation(function, spelling, self._taken)
            for place, result in zip(reading.result_places or (), results):
                body.append(f"{places.scalar(self._named(place))} = {result};")
        return [f"{reading.result_type.name} {self._result};", *body, f"return {self._result};"]

    def _named(self, place: Place) -> Place:
        return place._replace(variable=self._result) if place.variable == RESULT else place

    def _require_unchanged_inputs(self) -> None:
        """Raise if the user's statements could be run after the new code has overwritten what they read."""
        function = self._function
        body = self._source.reading.body
        read = {instr.pointer for instr in body.instructions() if isinstance(instr, Load)}
        names = {buffer.name for buffer in body.buffers if buffer.value in read}
        updated = {param.value for param in function.params if param.name in names}
        loops = cfg.loops(function).values()
        has_written = False
        for block in function.blocks:
            repeated = [function.block[label] for loop in loops if block.label in loop for label in loop]
            earlier = [instr for each in repeated for instr in each.instrs]
            has_written |= any(isinstance(instr, Store) and instr.pointer in updated for instr in earlier)
            for instr in block.instrs:
                has_written |= isinstance(instr, Store) and instr.pointer in updated
                if has_written and isinstance(instr, Check):
                    raise CannotPatch("a whole new body would drop an error path that follows a write")

    def _length_lines(self, *, tests_overlap: bool) -> list[str]:
        """Return the lines that find the arrays' lengths and test for overlap, as far as the new code needs that."""
        function = self._function
        may_run_twice = any(isinstance(instr, Check) for instr in function.instructions())
        pairs = []
        if tests_overlap and (may_run_twice or not overlap.keeps_accesses(self._source, function)):
            pairs = overlap.pairs_that_may_overlap(self._source)
        paired = {param.name for pair in pairs for param in pair}
        arrays = [param for param in function.params if param.name in paired or self._reads_length(param)]
        if not arrays:
            return []
        dry_run = with_global_tables(
            overlap.dry_run(self._source.with_plain_loops.written, arrays), self._source
        )
        lines, lengths = self.printer.evaluation(dry_run, self._spelling(dry_run), self._taken)
        self._taken |= declared_names(lines)
        for array, length in zip(arrays, lengths):
            self._lengths[array.name] = length if re.fullmatch(r"\w+", length) else f"({length})"
        where = self._source.reading.places
        for first, second in pairs:
            self.printer.includes["stdint.h"] = None
            test = overlap.overlap_test(
                where[first.name], self._lengths[first.name], where[second.name], self._lengths[second.name]
            )
            lines += [f"if ({test}) {{", f"    goto {AS_WRITTEN};", "}"]
        return ["/* The new code is for arrays that do not overlap. */", *lines] if pairs else lines

    def _reads_length(self, param: Param) -> bool:
        if param.rank > 1 and any(self._function.users[extent] for extent in param.shape):
            raise CannotPatch(f"a guard tests the shape of {param.name}, which the function is not told")
        return any(self._function.users[extent] for extent in param.shape)

    def _spelling(self, function: Function) -> Spelling:
        scalars: dict[Value, str] = {}
        arrays: dict[Value, Element] = {}
        for param in function.params:
            if param.name in self._lengths:
                scalars[param.shape[0]] = self._lengths[param.name]
            place = self._source.reading.places.get(param.name)
            if place and param.rank:
                arrays[param.value] = places.elements(self._named(place))
            elif place and function.users[param.value]:
                scalars[param.value] = places.operand(place, function, param.value)
        return Spelling(scalars, arrays)


def _edits(source: Source, lines: list[str], leading: Sequence[Statement]) -> list[Edit]:
    """Put the lines after the leading statements: in front of the others if a jump leads there, else in their place."""
    text = source.text
    indentation = source.body_indentation
    last_kept = leading[-1].run.stop - 1 if leading else source.body.run.start
    start = text.tokens[last_kept].end
    start = text.end_of_line(start) or start
    if any(f"goto {AS_WRITTEN};" in line for line in lines):
        if AS_WRITTEN in text.names(source.body.run):
            raise CannotPatch("it has been given a new body before")
        block = indented(source, ["{", *(f"    {line}" for line in lines), "}"], indentation)
        label = f"{text.indentation(source.body.run.start)}{AS_WRITTEN}:;"
        return [Edit(start, start, "".join(f"\n{line}" for line in [*block, label]))]
    if lines[-1] == "return;":
        lines = lines[:-1]
    close = text.tokens[source.body.run.stop - 1].start
    end = f"\n{text.indentation(source.body.run.start)}"

    def replacement(marks: Sequence[str]) -> Edit:
        body = indented(source, [*marks, *lines], indentation)
        return Edit(start, close, "".join(f"\n{line}" for line in body) + end)

    declared = [f"(void){name};" for name in _declared_and_unread(source, leading)]
    return [replacement([*unused_marks(source, [replacement([])]), *declared])]


def _declared_and_unread(source: Source, leading: Sequence[Statement]) -> list[str]:
    """Return the variables of the leading statements that only the replaced statements read."""
    text = source.text
    stop = leading[-1].run.stop if leading else 0
    names = []
    for statement in leading:
        if statement.kind != "simple" or not is_declaration(text, statement.run):
            continue
        for run in text.split(range(statement.run.start, statement.run.stop - 1)):
            name = declarator_name(text, run)
            writes = source.assignments.get(text[name], [])
            mentions = [index for index in range(name + 1, stop) if text[index] == text[name]]
            if set(mentions) <= set(writes):
                names.append(text[name])
    return names
