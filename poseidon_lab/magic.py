"""The `%%poseidon` cell magic, which makes a kernel of a notebook cell in C, C++, CUDA, LLVM IR or FPCore.

The entry point is `load_ipython_extension`. A cell is written to a file and loaded from there. Whatever is taken
out of it leaves blank lines, so that a compiler's line numbers are those of the cell.
"""

import hashlib
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from poseidon_lab.api import Kernel, load
from poseidon_lab.errors import LabError, LabWarning, SourceError
from poseidon_lab.files import cache_folder, split_flags, write_text

_SUFFIXES = {
    "c": ".c",
    "cpp": ".cpp",
    "c++": ".cpp",
    "cuda": ".cu",
    "cu": ".cu",
    "llvm": ".ll",
    "fpcore": ".fpcore",
}
_SUFFIXES_WITH_HEADERS = (".c", ".cpp", ".cu")
# A cell's folder is named by this many hex digits of its text's hash, which are too many to collide.
_DIGEST_DIGITS = 16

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


def load_ipython_extension(shell: Any) -> None:
    """Register `%%poseidon` with an IPython shell. `%load_ext poseidon_lab` calls this, as does importing the lab.

    >>> from IPython.core.interactiveshell import InteractiveShell
    >>> from traitlets.config import Config
    >>> shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    >>> lab.load_ipython_extension(shell)
    >>> shell.run_cell_magic("poseidon", "fpcore", "(FPCore square (x) (* x x))").arguments
    ('x',)
    """

    def poseidon(line: str, cell: str) -> Kernel:
        """%%poseidon c [NAME] [FLAGS]: make a kernel of the cell's function, under the function's name."""
        with _reported_as_by_a_compiler():
            kernel = _load_cell(line, cell)
        shell.user_ns[kernel.name] = kernel
        return kernel

    shell.register_magic_function(poseidon, "cell")
    if _move_magic_to_top not in shell.input_transformers_cleanup:
        # It runs before IPython drops leading blank lines, which count in the cell's numbering.
        shell.input_transformers_cleanup.insert(0, _move_magic_to_top)


class _MagicLine(NamedTuple):
    """What the words after `%%poseidon` say."""

    # The language is given by the suffix of its files.
    suffix: str
    function_name: str | None
    flags: list[str]


def _load_cell(line: str, cell: str) -> Kernel:
    """Make a kernel of a cell, given the rest of the magic's line and the text below it."""
    suffix, function_name, flags = _parse_line(line)
    body = re.sub(r"\r\n?", "\n", cell)
    # The blank line takes the place of the `%%poseidon` line, so that the file's line numbers are the cell's.
    text = "\n" + _without_opening_comments(body)
    # The file is kept in the cache, since the compiler command that an export writes refers to it.
    digest = hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_DIGITS]
    path = cache_folder() / "cells" / digest / f"cell{suffix}"
    write_text(path, text)
    if suffix in _SUFFIXES_WITH_HEADERS and "include" in text:
        # The cell finds headers as a file in the notebook's working folder would.
        flags = ["-iquote", str(Path.cwd()), *flags]
    return load(path, function_name, flags=flags)


def _parse_line(line: str) -> _MagicLine:
    """Read the language, then perhaps the function's name, then compiler flags. Comments are passed over."""
    without_comments = _QUOTED_OR_COMMENT.sub(lambda match: match["quoted"] or " ", line)
    words = split_flags(without_comments)
    if not words or words[0] not in _SUFFIXES:
        raise LabError(
            f"Write %%poseidon LANGUAGE [NAME] [FLAGS], the language being one of {', '.join(_SUFFIXES)}."
        )
    language, *flags = words
    function_name = None
    if flags and not flags[0].startswith("-"):
        function_name = flags.pop(0)
    return _MagicLine(_SUFFIXES[language], function_name, flags)


def _without_opening_comments(cell: str) -> str:
    """Blank out the comments at the top, so that any language may open with Python's kind of comment, or C's."""
    comments = _OPENING_COMMENTS.match(cell)
    assert comments
    return re.sub(r"[^\n]", " ", comments[0]) + cell[comments.end() :]


def _move_magic_to_top(lines: list[str]) -> list[str]:
    """Move a `%%poseidon` that stands below comments to the first line, the only place where IPython finds it.

    The comments are replaced by blank lines below the magic. Any other cell is returned as it is.
    """
    cell = "".join(lines)
    match = _MAGIC_BELOW_COMMENTS.match(cell)
    if not match:
        return lines
    magic, *body = cell[match.end("above") :].splitlines(keepends=True)
    blank_lines = ["\n"] * match["above"].count("\n")
    return [magic, *blank_lines, *body]


@contextmanager
def _reported_as_by_a_compiler() -> Iterator[None]:
    """Within the block, report the lab's warnings and errors without Python's file names and traceback.

    Their messages already name a line of the cell. A LabWarning is printed to stderr, and a LabError is raised
    again as a SourceError. Other warnings are shown as usual.
    """
    try:
        # `errors.collected_warnings` would miss clang's warnings, and would ignore the user's filters.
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
