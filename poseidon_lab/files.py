"""Reading users' files, and writing the lab's own."""

import functools
import hashlib
import io
import os
import uuid
from pathlib import Path

import platformdirs

from poseidon_lab.errors import LabError

MAX_FILE_BYTES = 64 * 2**20


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LabError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB, which is the limit.")
        return path.read_bytes()
    except OSError as error:
        raise LabError(f"{path} cannot be read: {error.strerror}.") from None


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
    return Path(os.environ.get("POSEIDON_LAB_CACHE") or platformdirs.user_cache_dir("poseidon-lab"))


@functools.cache
def code_digest() -> str:
    """Another version of the lab may answer differently, so its cache is another."""
    files = sorted(p for p in Path(__file__).parent.rglob("*") if p.suffix in (".py", ".txt"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
