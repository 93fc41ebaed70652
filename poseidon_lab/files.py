"""Reading users' files, and writing the lab's own."""

import functools
import hashlib
import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import platformdirs

from poseidon_lab.errors import LabError

# Source, profiles and reports are held whole, and take many times their size once they are parsed.
MAX_FILE_BYTES = 64 * 2**20
# Of a data file, only the numbers that a kernel takes are held.
MAX_DATA_BYTES = 2**30


def user_path(path: str | os.PathLike[str]) -> Path:
    """A path that a user gave, with a leading `~` or `~name` as a shell reads it."""
    # Path.expanduser would raise for a file such as ~draft.csv, whose name is no user's.
    return Path(os.path.expanduser(path))


@contextmanager
def reading(path: Path, limit: int) -> Iterator[None]:
    """Refuses a file of more than `limit` bytes, and explains a failure to read it."""
    try:
        if path.stat().st_size > limit:
            raise LabError(f"{path} is larger than {size_text(limit)}, which is the limit.")
        yield
    except OSError as error:
        raise LabError(f"{path} cannot be read: {error.strerror}.") from None


def size_text(size: int) -> str:
    return f"{size / 2**30:.3g} GiB" if size >= 2**30 else f"{size / 2**20:.3g} MiB"


def read_bytes(path: Path) -> bytes:
    with reading(path, MAX_FILE_BYTES):
        return path.read_bytes()


@contextmanager
def opened_data_text(path: Path) -> Iterator[TextIO]:
    """Only names and numbers are read from data, so the encoding of a title does not matter."""
    with reading(path, MAX_DATA_BYTES), path.open(encoding="utf-8-sig", errors="replace") as file:
        yield file


def read_text(path: Path, errors: str = "strict") -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), "utf-8-sig", errors).read()
    except UnicodeDecodeError:
        raise LabError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, data: bytes) -> None:
    """Write all of `data` or nothing: a reader never sees half a file."""
    # On Windows a file made in one of tempfile's folders would stay unreadable to other users.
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
    return user_path(os.environ.get("POSEIDON_LAB_CACHE") or platformdirs.user_cache_dir("poseidon-lab"))


@functools.cache
def code_digest() -> str:
    """Another version of the lab may answer differently, so its cache is another."""
    files = sorted(p for p in Path(__file__).parent.rglob("*") if p.suffix in (".py", ".txt"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
