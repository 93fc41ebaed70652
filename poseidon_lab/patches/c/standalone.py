"""Cuts a patched function out of its file, with the helpers, types, macros and headers that it needs."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from poseidon_lab.files import read_bytes
from poseidon_lab.frontends.llvm.clang import INCLUDE
from poseidon_lab.patches.c.draft import Draft, Edit, applied, introduction
from poseidon_lab.patches.c.statements import declarations, function_name
from poseidon_lab.patches.c.tokens import ENCODING, CannotPatch, Text, directive_word

# This comment shows where the function is, once the headers have been put into the text.
_MARK = "/*\0*/"
_INCLUDED = re.compile(r'#\s*include\s*(?P<quote>["<])(?P<name>[^">]*)')


def standalone(draft: Draft) -> str:
    """Return the text that compiles alone, without the user's own headers and -D flags. Its lines end in line feeds."""
    source = draft.source
    flags = source.imported.flags
    brace = source.text.tokens[source.body.run.start].end
    patched = replace(draft, edits=[Edit(brace, brace, _MARK), *draft.edits]).data()
    flattener = _Flattener(_values_of(flags, "-I"), {source.file.resolve(): patched})
    macros = [
        f"#define {name} {value if equals else 1}\n"
        for name, equals, value in (each.partition("=") for each in _values_of(flags, "-D"))
    ]
    text = Text("".join(macros).encode().decode(ENCODING) + flattener.text_of(source.imported.file))
    if _MARK not in text.text:
        raise CannotPatch("its header is included in a way that the text does not show")
    kept = _without_empty_conditionals(text, _needed(text))
    return _joined(text, kept).replace(_MARK, "").encode(ENCODING).decode(errors="replace")


def _values_of(flags: Sequence[str], option: str) -> list[str]:
    """Return the values of an option, which may stand in the same word or in the next."""
    return [
        flag[len(option) :] or following
        for flag, following in zip(flags, [*flags[1:], ""])
        if flag.startswith(option)
    ]


class _Flattener:
    """Puts the text of each of the user's headers in place of its first #include."""

    def __init__(self, folders: Sequence[str], contents: dict[Path, bytes]) -> None:
        self._folders = [*map(Path, folders), INCLUDE]
        self._contents = contents
        self._included: set[Path] = set()

    def text_of(self, path: Path) -> str:
        path = path.resolve()
        if path in self._included:
            return ""
        self._included.add(path)
        data = self._contents.get(path) or read_bytes(path)
        text = Text(data.removeprefix(b"\xef\xbb\xbf").decode(ENCODING).replace("\r\n", "\n"))
        edits = []
        for token in text.tokens:
            if token.kind != "directive" or not (match := _INCLUDED.match(token.text)):
                continue
            folders = [path.parent, *self._folders] if match["quote"] == '"' else self._folders
            if header := next(
                (each / match["name"] for each in folders if (each / match["name"]).is_file()), None
            ):
                edits.append(Edit(token.start, token.end, self.text_of(header)))
        return applied(text.text, edits)


def _needed(text: Text) -> list[range]:
    """Return the declaration with the mark, those that it names, and so on, and the directives around them."""
    mark = text.text.index(_MARK)
    runs = declarations(text)
    declared = {run: _declared_by(text, run) for run in runs}
    kept = {run for run in runs if declared[run] is None or text.span(run)[0] < mark < text.span(run)[1]}
    pending = list(kept)
    while pending:
        words = set(re.findall(r"\w+", text.spelled(pending.pop())))
        named = [run for run in runs if run not in kept and not words.isdisjoint(declared[run] or ())]
        kept.update(named)
        pending += named
    return [run for run in runs if run in kept]


def _declared_by(text: Text, run: range) -> set[str] | None:
    """Return the names that a declaration may introduce, or None if it is kept in any case."""
    first = text.tokens[run.start]
    if directive_word(first) in ("define", "undef"):
        return set(re.findall(r"\w+", first.text)[1:2])
    if first.kind == "directive":
        return set() if re.match(r"#\s*pragma\s+(once|omp)", first.text) else None
    outermost = list(text.outermost(run))
    words = [text[index] for index in outermost]
    is_scope = text[run.stop - 1] == "{" or words == ["}"]
    if is_scope or "operator" in words or words[:2] == ["using", "namespace"]:
        return None
    name = function_name(text, run)
    if name and "typedef" not in words:
        return {name}
    names = {
        text[index]
        for index in outermost
        if text.is_name(index) and text[index + 1] in (";", ",", "=", "[", "{", ":")
    }
    return names | text.names(run) - set(words) if "enum" in words or name else names


def _without_empty_conditionals(text: Text, runs: Sequence[range]) -> list[range]:
    kept: list[range] = []
    for run in runs:
        if directive_word(text.tokens[run.start]) != "endif":
            kept.append(run)
            continue
        start = len(kept) - 1
        while start > 0 and directive_word(text.tokens[kept[start].start]).startswith("el"):
            start -= 1
        if kept and directive_word(text.tokens[kept[start].start]).startswith("if"):
            del kept[start:]
        else:
            kept.append(run)
    return kept


def _joined(text: Text, runs: Sequence[range]) -> str:
    """Return the declarations with their comments. Those that were not neighbours have an empty line between them."""
    parts = []
    done = 0
    for run in runs:
        start, end = text.span(run)
        if text.starts_line(run.start):
            above = [
                comment.start for comment in text.comments if comment.start >= introduction(text, run.start)
            ]
            start = max(done, text.line_start(min([start, *above])))
        end = text.end_of_line(end) or end
        between = text.text[done:start]
        parts += [
            between if not between.strip() and between.count("\n") <= 1 else "\n\n",
            text.text[start:end],
        ]
        done = end
    return "".join(parts).strip("\n") + "\n"
