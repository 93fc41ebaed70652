"""The `%%poseidon` cell magic."""

import hashlib
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from poseidon_lab.errors import LabError, LabWarning
from poseidon_lab.files import cache_folder, write_text
from poseidon_lab.frontends.llvm.clang import LANGUAGES, split_flags
from poseidon_lab.frontends.llvm.diagnostics import SourceError
from poseidon_lab.frontends.loading import load
from poseidon_lab.ir.kernel import Kernel

_SUFFIXES = {
    "c": ".c",
    "cpp": ".cpp",
    "c++": ".cpp",
    "cuda": ".cu",
    "cu": ".cu",
    "llvm": ".ll",
    "fpcore": ".fpcore",
}
_BLOCK_COMMENT = r"/\*(?s:.*?)\*/"
# On the magic's line a comment starts a word, so -DN=# and -Ia//b are flags. Quoted text is passed over.
_QUOTED_OR_COMMENT = re.compile(
    rf"""(?P<quoted>"[^"]*"|'[^']*')|(?<!\S)(?:{_BLOCK_COMMENT}|(?:#|//|/\*).*)"""
)
# These are the directives with which a C file can sensibly begin.
_DIRECTIVE = r"""(?:define|undef|if|ifdef|ifndef|pragma)\b|include[ \t]*[<"]"""
# The space tells Python's kind of comment from a misspelt directive, which the compiler should report.
_HASH_COMMENT = rf"#(?:#.*|[ \t]++(?!{_DIRECTIVE}).*|$)"
_OPENING_COMMENTS = re.compile(rf"(?:\s|{_HASH_COMMENT}|//.*|{_BLOCK_COMMENT})*+", re.MULTILINE)
# A directive above the magic is no comment, and must not be dropped as one.
_COMMENT_ABOVE = rf"#(?!{_DIRECTIVE}).*|//.*|{_BLOCK_COMMENT}"
_MAGIC_BELOW_COMMENTS = re.compile(rf"(?P<above>(?:\s|{_COMMENT_ABOVE})++)%%poseidon[ \n]")


def load_cell(line: str, cell: str) -> Kernel:
    """`line` is the language, then perhaps the function's name, then compiler flags, then a comment."""
    command = _QUOTED_OR_COMMENT.sub(lambda found: found["quoted"] or " ", line)
    language, *flags = split_flags(command) or [""]
    if language not in _SUFFIXES:
        raise LabError(
            f"Write %%poseidon LANGUAGE [NAME] [FLAGS], the language being one of {', '.join(_SUFFIXES)}."
        )
    name = None
    if flags and not flags[0].startswith("-"):
        name = flags.pop(0)
    suffix = _SUFFIXES[language]
    body = re.sub(r"\r\n?", "\n", cell)
    # The blank line stands for the magic's own, and keeps the cell's numbering.
    text = "\n" + _without_opening_comments(body)
    # The file stays, since an export's command line names it.
    path = cache_folder() / "cells" / hashlib.sha256(text.encode()).hexdigest()[:16] / f"cell{suffix}"
    write_text(path, text)
    if suffix in LANGUAGES and "include" in text:
        # The cell finds headers as a file in the notebook's working folder would.
        flags = ["-iquote", str(Path.cwd()), *flags]
    return load(path, name, flags=flags)


def _without_opening_comments(cell: str) -> str:
    """They become blank lines, so any language may open with Python's kind of comment, or with C's."""
    comments = _OPENING_COMMENTS.match(cell)
    assert comments
    return re.sub(r"[^\n]", " ", comments[0]) + cell[comments.end() :]


def _magic_first(lines: list[str]) -> list[str]:
    """IPython takes a cell magic only from the first line. Blank lines replace the comments above it."""
    cell = "".join(lines)
    found = _MAGIC_BELOW_COMMENTS.match(cell)
    if not found:
        return lines
    magic, *body = cell[found.end("above") :].splitlines(keepends=True)
    blank_lines = ["\n"] * found["above"].count("\n")
    return [magic, *blank_lines, *body]


@contextmanager
def _reported_as_by_a_compiler() -> Iterator[None]:
    """Warnings and errors name a line of the cell, so Python's own file names and frames are left out."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except LabError as error:
        raise SourceError(str(error)) from None
    finally:
        for warning in caught:
            if issubclass(warning.category, LabWarning):
                print(warning.message, file=sys.stderr)
            else:
                warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)


def load_ipython_extension(shell: Any) -> None:
    def poseidon(line: str, cell: str) -> Kernel:
        """%%poseidon c [NAME] [FLAGS]: make a kernel of the cell's function, under the function's name."""
        with _reported_as_by_a_compiler():
            kernel = load_cell(line, cell)
        shell.user_ns[kernel.name] = kernel
        return kernel

    shell.register_magic_function(poseidon, "cell")
    if _magic_first not in shell.input_transformers_cleanup:
        # It runs before IPython drops leading blank lines, which count in the cell's numbering.
        shell.input_transformers_cleanup.insert(0, _magic_first)
