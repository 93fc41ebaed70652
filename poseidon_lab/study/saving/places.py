"""A saved study names no folder of its author's machine, only a key for each.

The author's cache says which folder a key means. On another machine it means the study's own folder.
"""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from poseidon_lab.errors import LabError
from poseidon_lab.files import cache_folder, read_text, write_text

# An absolute path, alone or as the value of a flag such as -I/usr/include or --sysroot=/opt/cross.
_ABSOLUTE = re.compile(
    r"(-[ILFB]|-i(?:system|quote|dirafter|nclude|macros|sysroot)|-[^/\\]*?[=,\"]|)((?:/|[A-Za-z]:[\\/]|\\\\).*)"
)
_KEY = re.compile(r"\{folder ([0-9a-f]{16})\}")


def without_folder(text: str) -> str:
    """`text` is a path or a compiler's flag."""
    if not (found := _ABSOLUTE.fullmatch(text)):
        return text
    flag, path = found[1], Path(found[2])
    # A folder's own name may be the author's, so only a file keeps its name.
    folder, name = (path, "") if path.is_dir() else (path.parent, f"/{path.name}")
    key = hashlib.sha256(str(folder).encode()).hexdigest()[:16]
    # A cache that cannot be written leaves the author where any other reader is.
    with suppress(LabError):
        write_text(_entry(key), str(folder))
    return f"{flag}{{folder {key}}}{name}"


def with_folder(text: str, study_folder: Path) -> str:
    def folder(found: re.Match[str]) -> str:
        with suppress(LabError):
            if Path(known := read_text(_entry(found[1]))).is_dir():
                return known
        return str(study_folder)

    return _KEY.sub(folder, text)


def _entry(key: str) -> Path:
    return cache_folder() / "folders" / key
