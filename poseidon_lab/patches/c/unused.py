"""Removes the variables that only replaced code has read, and marks what else is left unused.

It goes by names alone, and keeps a statement whenever it is in doubt. Code that was dead before stays.
"""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from poseidon_lab.patches.c.draft import Edit, applied, lines_before
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.statements import (
    Statement,
    declarations,
    declarator_name,
    function_name,
    is_declaration,
    is_jump,
)
from poseidon_lab.patches.c.tokens import ASSIGNMENTS, STEPS, Text, names_in


class _Part(NamedTuple):
    """A declarator, or an assignment between commas."""

    run: range
    # This is the local variable that it only sets. Without one, the part must stay.
    variable: str | None


def with_unused_removed(source: Source, edits: Sequence[Edit]) -> list[Edit]:
    """Return the edits together with those that keep a compiler from warning of anything unused."""
    before = _Liveness(source, [])
    after = _Liveness(source, edits)
    removals = list(_removals(source.body, before, after))
    kept = [
        edit
        for edit in edits
        if not any(each.start < edit.end and edit.start < each.end for each in removals)
    ]
    return [*_marks(source, [*kept, *removals]), *kept, *removals]


class _Liveness:
    """The names that matter to the function's results and effects, once the edits are made."""

    def __init__(self, source: Source, edits: Sequence[Edit]) -> None:
        self.text = source.text
        self._source = source
        self._edits = edits
        self._locals = self._local_variables()
        self.parts = {each: self._parts(each) for each in source.body.walk() if each.kind == "simple"}
        self._live: set[str] = set()
        count = -1
        while len(self._live) > count:
            count = len(self._live)
            for statement in source.body.walk():
                if self.is_live(statement):
                    self._live |= self._read_by(statement)

    def _local_variables(self) -> set[str]:
        """Return the variables that the body declares, but for those through which other memory may be written."""
        text = self.text
        plain: set[str] = set()
        others = set(self._source.reading.parameters)
        for statement in self._source.body.walk():
            if statement.kind != "simple" or not is_declaration(text, statement.run):
                continue
            for run in text.split(range(statement.run.start, statement.run.stop - 1)):
                name = declarator_name(text, run)
                words = {text[index] for index in [*range(run.start, name), statement.run.start]}
                is_plain = words.isdisjoint(["*", "&", "static", "volatile", "extern", "typedef", "struct"])
                (plain if is_plain else others).add(text[name])
        return plain - others

    def _parts(self, statement: Statement) -> list[_Part]:
        text = self.text
        if is_jump(text, statement) or text[statement.run.stop - 1] != ";":
            return [_Part(statement.run, None)]
        parts = []
        for run in text.split(range(statement.run.start, statement.run.stop - 1)):
            operator = text.find(run, ASSIGNMENTS)
            if is_declaration(text, statement.run):
                variable = text[declarator_name(text, run)]
            else:
                variable = text[run.start] if operator is not None else ""
            is_pure = all(index == operator or not self._has_effect(index) for index in run)
            parts.append(_Part(run, variable if is_pure and variable in self._locals else None))
        return parts

    def _has_effect(self, index: int) -> bool:
        text = self.text
        takes_address = text[index] == "&" and text[index - 1] in ("(", ",")
        is_designator = text[index - 2] == "." and text[index - 3] in ("{", ",")
        assigns = (text[index] in ASSIGNMENTS and not is_designator) or text[index] in STEPS
        return assigns or takes_address or (index in self._source.effects and text[index + 1] == "(")

    def is_live_part(self, part: _Part) -> bool:
        return part.variable is None or part.variable in self._live

    def is_live(self, statement: Statement) -> bool:
        if statement.kind == "simple":
            parts = self.parts[statement]
            return not parts or any(map(self.is_live_part, parts)) or self._has_insertion(statement)
        if statement.kind not in ("block", "loop", "if") or any(map(self.is_live, statement.children)):
            return True
        text = self.text
        header = [index for run in statement.own_runs() for index in run]
        first = range(statement.run.start + 2, statement.run.stop)
        declares_counter = text[statement.run.start] == "for" and is_declaration(text, first)
        changes_outside = not declares_counter and any(map(self._has_effect, header))
        follows_pragma = text.tokens[statement.run.start - 1].kind == "directive"
        return changes_outside or follows_pragma or not self._source.effects.isdisjoint(header)

    def _has_insertion(self, statement: Statement) -> bool:
        """Whether new statements were put in front of this one. Later code may read their variables."""
        start, end = self.text.span(statement.run)
        return any(start <= edit.start < end and ";" in edit.text for edit in self._edits)

    def _read_by(self, statement: Statement) -> set[str]:
        runs = statement.own_runs()
        if statement.kind == "simple":
            start = self.text.tokens[statement.run.start].start
            inserted = [edit.text for edit in self._edits if edit.start == edit.end == start]
            parts = [part for part in self.parts[statement] if self.is_live_part(part)]
            return names_in(" ".join([*inserted, *(self._edited(part.run) for part in parts)]))
        return names_in("\n".join(map(self._edited, runs)))

    def _edited(self, run: range) -> str:
        start, end = self.text.span(run)
        inside = [edit for edit in self._edits if edit.start < end and start < edit.end]
        shifted = [Edit(max(edit.start - start, 0), edit.end - start, edit.text) for edit in inside]
        return applied(self.text.text[start:end], shifted)


def _removals(statement: Statement, before: _Liveness, after: _Liveness) -> Iterator[Edit]:
    text = after.text
    if not before.is_live(statement):
        return
    if not after.is_live(statement):
        yield from _statement_removal(text, statement)
        return
    for child in statement.children:
        yield from _removals(child, before, after)
    parts = after.parts.get(statement, [])
    dead = [before.is_live_part(part) and not after.is_live_part(part) for part in parts]
    if all(dead):
        return
    first_kept = dead.index(False)
    if first_kept:
        first = parts[0].run
        start = declarator_name(text, first) if is_declaration(text, statement.run) else first.start
        yield Edit(text.tokens[start].start, text.tokens[parts[first_kept].run.start].start, "")
    for position in range(first_kept + 1, len(parts)):
        if dead[position]:
            yield Edit(text.span(parts[position - 1].run)[1], text.span(parts[position].run)[1], "")


def _statement_removal(text: Text, statement: Statement) -> Iterator[Edit]:
    """Remove a statement, with its line if nothing else stands there. Its comments stay."""
    start, end = text.span(statement.run)
    assert statement.parent
    follows_label = text[statement.run.start - 1] == ":"
    is_needed = statement.parent.kind != "block" or follows_label
    comments = [token.text for token in text.comments if start < token.start < end]
    line_end = text.text.find("\n", end) + 1 or end
    rest = text.text[end:line_end]
    if is_needed or comments:
        indentation = text.indentation(statement.run.start)
        lines = [*comments, "{}"] if is_needed else comments
        is_open = lines[-1].startswith("//") and rest.strip()
        yield Edit(start, end, f"\n{indentation}".join([*lines, ""] if is_open else lines))
    elif text.starts_line(statement.run.start) and not rest.strip():
        yield Edit(text.line_start(start), line_end, "")
    else:
        yield Edit(start, end + len(rest) - len(rest.lstrip(" \t")), "")


def _marks(source: Source, edits: Sequence[Edit]) -> list[Edit]:
    lines = unused_marks(source, edits)
    if not lines:
        return []
    # The marks go last among the body's first lines, since an edit may already stand at its first statement.
    brace = source.body.run.start
    if not source.text.starts_line(brace + 1):
        end = source.text.tokens[brace].end
        return [Edit(end, end, " " + " ".join(lines))]
    return [lines_before(source.text, brace + 1, [source.body_indentation + line for line in lines])]


def unused_marks(source: Source, edits: Sequence[Edit]) -> list[str]:
    """Return a statement `(void)name;` for each parameter and each static name that the edits leave unused."""
    text = source.text
    start, end = text.span(source.body.run)
    shifted = [Edit(edit.start - start, edit.end - start, edit.text) for edit in edits]
    lost = text.names(source.body.run) - names_in(applied(text.text[start:end], shifted))
    parameters = [name for name in source.reading.parameters if name in lost and name != "this"]
    return [f"(void){name};" for name in [*parameters, *sorted(_only_used_here(source, lost))]]


def _only_used_here(source: Source, names: Set[str]) -> set[str]:
    """Return those names of static functions and variables that nothing but the function mentions."""
    text = source.text
    static = set()
    mentioned = set()
    for run in declarations(text):
        if run == source.outer:
            continue
        declared = function_name(text, run) or text[declarator_name(text, range(run.start, run.stop - 1))]
        head = {text[index] for index in text.outermost(run)}
        if "static" in head and "inline" not in head:
            static.add(declared)
        mentioned |= text.names(run) - {declared}
    return static.intersection(names) - mentioned - set(source.reading.parameters)
