"""The edits to a file that make one patch, and the file's text once they are made."""

import ast
import codecs
from collections.abc import Sequence
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_bytes
from poseidon_lab.frontends.python.syntax import mentioned_names
from poseidon_lab.patches.diff import ChangedFile
from poseidon_lab.patches.python.names import Names
from poseidon_lab.patches.python.subject import Subject
from poseidon_lab.patches.python.text import Edit, Span, first_line, insertion


class Draft:
    """Gathers edits inside the subject's functions, and new definitions for the top level of its file."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.names = Names(subject)
        self.edits: list[Edit] = []
        self.definitions: list[str] = []
        # The comment stands above the new definitions, or else above the first of these statements.
        self.statements: list[ast.stmt] = []
        # These are sentences on what the new code does outside the explored ranges.
        self.outside: dict[str, None] = {}
        # For each helper that other code calls too, this has the name of the copy that takes the edits.
        self.copies: dict[str, str] = {}

    @property
    def added(self) -> list[str]:
        return [*self.names.support, *self.definitions]

    def namespace(self) -> dict[str, Any]:
        """Return a copy of the file's globals, in which the new imports and definitions have been run."""
        namespace = dict(self.subject.globals)
        text = "\n".join([*self.names.imports, *self.added])
        exec(compile(text, f"<patch of {self.subject.path.name}>", "exec", dont_inherit=True), namespace)
        return namespace

    def copy_shared_helpers(self) -> None:
        """Give each changed helper that other code may call a private copy, and call that. Do this after all edits."""
        subject = self.subject
        source = subject.source
        shared = _shared_helpers(subject)
        edited = {
            name
            for name in shared
            if any(source.whole_lines(subject.helpers[name]).holds(e.span) for e in self.edits)
        }
        while callers := {
            name for name in shared - edited if edited & mentioned_names(subject.helpers[name])
        }:
            edited |= callers
        for name in sorted(edited):
            self.copies[name] = self.names.new(f"_{name.strip('_')}_for_{subject.name.strip('_')}")
        for tree in subject.trees:
            for node in ast.walk(tree):
                if isinstance(node, ast.Name) and node.id in edited - subject.hidden_at(tree):
                    self.edits.append(Edit(source.span(node), [self.copies[node.id]]))

    def text(self, comment: Sequence[str] = ()) -> str:
        """Return the whole new text, with these lines as its comment."""
        subject = self.subject
        source = subject.source
        edits = list(self.edits)
        # New definitions must exist by the time that any changed function can be called.
        tops = [subject.top_statement(statement) for statement in self.statements]
        first = min(tops, key=first_line, default=subject.top_statement(subject.tree))
        if self.names.imports:
            edits.append(self._imports_before(first))
        if self.added:
            edits.append(insertion(self._above_comments(first), self._block(comment)))
        elif comment:
            chain = source.ancestors(min(self.statements, key=first_line))
            statement = next(
                node for node in chain if isinstance(node, ast.stmt) and source.starts_its_line(node)
            )
            lines = source.styled([f"# {line}" for line in comment], source.indentation(statement))
            edits.append(insertion(source.line_start(first_line(statement)), lines))
        for name, copy in self.copies.items():
            edits = self._with_copy(subject.helpers[name], copy, edits)
        return source.edited(Span(0, len(source.text)), edits)

    def changed_file(self, comment: Sequence[str]) -> ChangedFile:
        source = self.subject.source
        added = [source.encoded(self._block(comment)).removeprefix(codecs.BOM_UTF8)] if self.added else []
        return ChangedFile(self.subject.path, self.subject.data, source.encoded(self.text(comment)), added)

    def _block(self, comment: Sequence[str]) -> str:
        """Return the new definitions, with the comment above those that are the choice's own."""
        marked = [f"# {line}" for line in comment]
        own = "\n".join([*marked, "\n\n\n".join(self.definitions)]).strip("\n")
        return self.subject.source.styled(["\n\n\n".join([*self.names.support, own]), "", ""])

    def _with_copy(self, helper: ast.FunctionDef, name: str, edits: list[Edit]) -> list[Edit]:
        """Take the edits out of a helper, and make them in a copy of it that is put below it."""
        source = self.subject.source
        span = source.whole_lines(helper)
        inside = [edit for edit in edits if span.holds(edit.span) and edit.span.end > span.start]
        text = source.edited(span, [*inside, Edit(source.name_span(helper), [name])])
        gap = source.styled(["", ""] if text.endswith(("\n", "\r")) else ["", "", ""])
        return [*(edit for edit in edits if edit not in inside), insertion(span.end, gap + text)]

    def _above_comments(self, statement: ast.stmt) -> int:
        """Return the place above a top-level statement and the comments that lead up to it."""
        source = self.subject.source
        body = source.tree.body
        position = body.index(statement)
        earliest = (body[position - 1].end_lineno or 0) + 1 if position else 1
        line = first_line(statement)
        # A file's first comments may name its interpreter, its encoding or its licence, and must stay first.
        start = line
        while start > earliest and source.lines[start - 2].startswith("#"):
            start -= 1
        return source.line_start(line if start == 1 else start)

    def _imports_before(self, statement: ast.stmt) -> Edit:
        """Put the new imports after the file's first run of imports, or else after its docstring."""
        source = self.subject.source
        earlier = source.tree.body[: source.tree.body.index(statement)]
        last = earlier[0] if earlier and ast.get_docstring(source.tree) is not None else None
        has_imports = False
        for node in earlier:
            if isinstance(node, ast.Import | ast.ImportFrom):
                last, has_imports = node, True
            elif has_imports:
                break
        if last is None:
            return insertion(
                self._above_comments(source.tree.body[0]), source.styled([*self.names.imports, "", ""])
            )
        lines = self.names.imports if has_imports else ["", *self.names.imports]
        return insertion(source.whole_lines(last).end, source.styled(lines))


def _shared_helpers(subject: Subject) -> set[str]:
    """Return the helpers that code other than the subject may call: public ones, and those that it names."""
    shared = {name for name in subject.helpers if not name.startswith("_") or _is_named_beside(subject, name)}
    while True:
        own = [subject.tree, *(tree for name, tree in subject.helpers.items() if name not in shared)]
        inside = {node for tree in own for node in ast.walk(tree)}
        outside = [node for node in ast.walk(subject.source.tree) if node not in inside]
        named = {node.id for node in outside if isinstance(node, ast.Name)}
        named |= {
            node.value for node in outside if isinstance(node, ast.Constant) and isinstance(node.value, str)
        }
        if named & subject.helpers.keys() <= shared:
            return shared
        shared |= named & subject.helpers.keys()


def _is_named_beside(subject: Subject, name: str) -> bool:
    """Whether another Python file in the same folder has the name, and so may import it."""
    try:
        others = [path for path in subject.path.parent.glob("*.py") if path != subject.path]
        return any(name.encode() in read_bytes(path) for path in others)
    except LabError:
        return True
