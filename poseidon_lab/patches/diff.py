"""From the old and the new bytes of files to a unified diff that `git apply` and `patch -p1` take.

The diff is made of the files' own bytes, so their encodings and line endings do not matter. As text it is read as
UTF-8, and a byte that is not UTF-8 becomes a lone surrogate, which `errors="surrogateescape"` writes back.
"""

import difflib
import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from poseidon_lab.errors import LabError

_NO_FINAL_NEWLINE = b"\n\\ No newline at end of file\n"
# Bytes are compared as Latin-1 letters. This letter is none of those, so a line that has it matches no old line.
_UNMATCHED = "\u0100"
_HEADER_LINES = 2
# Git puts a path that has one of these bytes in quotes, and escapes them as C does.
_NEEDS_ESCAPE = re.compile(rb'[\x00-\x1f\x7f"\\]')


@dataclass(frozen=True)
class ChangedFile:
    """A file, with the bytes that it has and the bytes that it should have."""

    path: Path
    old: bytes
    new: bytes
    # These pieces of `new` are shown as added lines, even where they repeat lines that were removed elsewhere.
    added: Sequence[bytes] = ()


def unified_diff(files: Sequence[ChangedFile], root: Path | None = None) -> str:
    """Return the diff of the files, with paths relative to `root`. It is empty if nothing changes."""
    changed = [file for file in files if file.old != file.new]
    if not changed:
        return ""
    root = (root or default_root(changed[0].path)).resolve()
    diff = b"".join(line for file in changed for line in _diff_lines(file, root))
    return diff.decode("utf-8", "surrogateescape")


def default_root(path: Path) -> Path:
    """Return the git work tree that holds the file, or else the current folder if that does, or else its own."""
    path = path.resolve()
    for folder in path.parents:
        if (folder / ".git").exists():
            return folder
    current = Path.cwd().resolve()
    return current if path.is_relative_to(current) else path.parent


def _diff_lines(file: ChangedFile, root: Path) -> Iterator[bytes]:
    path = file.path.resolve()
    if root not in path.parents:
        raise LabError(f"{path} is not under {root}. Give a root that holds it, or none.")
    name = os.fsencode(path.relative_to(root).as_posix())
    old_name = _quoted(b"a/" + name)
    new_name = _quoted(b"b/" + name)
    # With this line, git takes the paths from the top of the work tree, in whichever of its folders it is run.
    yield b"diff --git %s %s\n" % (old_name, new_name)
    # A tab shows where a name with spaces ends.
    end = b"\t" if b" " in name else b""
    yield from (b"--- %s%s\n" % (old_name, end), b"+++ %s%s\n" % (new_name, end))
    new = file.new.decode("latin-1")
    for piece in (each.decode("latin-1") for each in file.added):
        new = new.replace(piece, "".join(_UNMATCHED + line for line in _lines(piece)), 1)
    hunks = difflib.unified_diff(_lines(file.old.decode("latin-1")), _lines(new))
    for text in itertools.islice(hunks, _HEADER_LINES, None):
        line = text.replace(_UNMATCHED, "").encode("latin-1")
        yield line if line.endswith(b"\n") else line + _NO_FINAL_NEWLINE


def _lines(text: str) -> list[str]:
    """Split at line feeds only, as git does. `splitlines` would also split at a lone carriage return."""
    return io.StringIO(text, newline="\n").readlines()


def _quoted(name: bytes) -> bytes:
    escaped = _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], name)
    return name if escaped == name else b'"%s"' % escaped
