"""Reads users' paths, command lines and files, and writes the lab's own files."""

import functools
import hashlib
import io
import os
import shlex
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import platformdirs

from poseidon_lab.errors import LabError

_MIB = 2**20
_GIB = 2**30
# Source, profiles and reports are held whole, and take many times their size once they are parsed.
MAX_FILE_BYTES = 64 * _MIB
# Of a data file, only the numbers that a kernel takes are held, so it may be larger.
MAX_DATA_BYTES = _GIB


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return a path that a user gave, with a leading `~` or `~name` expanded as a shell would."""
    if not isinstance(path, str | os.PathLike):
        raise LabError(f"A path must be a string or a Path, not {type(path).__name__}.")
    # Path.expanduser would raise for a file such as ~draft.csv, whose name is no user's.
    return Path(os.path.expanduser(path))


def split_flags(text: str) -> list[str]:
    """Split a command line into words. On Windows a backslash belongs to a path, and escapes nothing."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    if sys.platform == "win32":
        lexer.escape = ""
    try:
        return list(lexer)
    except ValueError as error:
        raise LabError(f"The flags {text} cannot be split into words: {error}.") from None


@contextmanager
def reading(path: Path, limit: int) -> Iterator[None]:
    """Wrap the reading of a file: refuse one of over `limit` bytes, and turn an OSError into a LabError."""
    try:
        if path.stat().st_size > limit:
            raise LabError(f"{path} is larger than {size_text(limit)}, which is the limit.")
        yield
    except OSError as error:
        raise LabError(f"{path} cannot be read: {error.strerror}.") from None


def size_text(size: int) -> str:
    """Return a number of bytes as a text such as "64 MiB"."""
    if size >= _GIB:
        return f"{size / _GIB:.3g} GiB"
    return f"{size / _MIB:.3g} MiB"


def read_bytes(path: Path) -> bytes:
    """Return a file's bytes, or raise a LabError if it is unreadable or larger than `MAX_FILE_BYTES`."""
    with reading(path, MAX_FILE_BYTES):
        return path.read_bytes()


@contextmanager
def opened_data_text(path: Path) -> Iterator[TextIO]:
    """Open a text file of data. Bytes that are not UTF-8 are replaced, since only names and numbers are read."""
    with reading(path, MAX_DATA_BYTES), path.open(encoding="utf-8-sig", errors="replace") as file:
        yield file


def read_text(path: Path, errors: str = "strict") -> str:
    """Return a UTF-8 file's text, with plain newlines and no byte order mark, or raise a LabError.

    `errors` says what to do with bytes that are not UTF-8, as it does for `open`.
    """
    data = io.BytesIO(read_bytes(path))
    try:
        return io.TextIOWrapper(data, encoding="utf-8-sig", errors=errors).read()
    except UnicodeDecodeError:
        raise LabError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, data: bytes) -> None:
    """Write all of `data` or nothing, so that a reader never sees half a file. Missing folders are made."""
    # This avoids tempfile: on Windows, a file made in one of its folders would stay unreadable to other users.
    draft = path.parent / f".{uuid.uuid4().hex}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise LabError(f"{path} cannot be written: {error.strerror}.") from None


def cache_folder() -> Path:
    """Return the folder that POSEIDON_LAB_CACHE names, or else the platform's cache folder for the lab."""
    return user_path(os.environ.get("POSEIDON_LAB_CACHE") or platformdirs.user_cache_dir("poseidon-lab"))


@functools.cache
def code_digest() -> str:
    """Return a hash of the lab's own source. It goes into cache keys, since other code may give other results."""
    package = Path(__file__).parent
    files = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".txt"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
