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
_ABSOLUTE_PATH = re.compile(
    r"""
    (?P<flag>
        -[ILFB] | -i(?:system|quote|dirafter|nclude|macros|sysroot)  # The path follows these directly.
        | -[^/\\]*?[=,"]                                             # Any other flag has a separator.
        |                                                            # Or there is no flag.
    )
    (?P<path> (?: / | [A-Za-z]:[\\/] | \\\\ ) .* )                   # POSIX, a Windows drive, or a share.
    """,
    re.VERBOSE,
)
# A key is this many hexadecimal digits of a hash, which is ample for the folders of one machine.
_KEY_DIGITS = 16
_PLACEHOLDER = re.compile(rf"\{{folder (?P<key>[0-9a-f]{{{_KEY_DIGITS}}})\}}")


def without_folder(text: str) -> str:
    """Return a path or a compiler's flag with a placeholder for its absolute folder, and note the folder."""
    match = _ABSOLUTE_PATH.fullmatch(text)
    if match is None:
        return text
    path = Path(match["path"])
    # A folder's own name may be the author's, so only a file keeps its name.
    if path.is_dir():
        folder = path
        file_name = ""
    else:
        folder = path.parent
        file_name = f"/{path.name}"
    key = hashlib.sha256(str(folder).encode()).hexdigest()[:_KEY_DIGITS]
    # A cache that cannot be written leaves the author where any other reader is.
    with suppress(LabError):
        write_text(_entry(key), str(folder))
    return f"{match['flag']}{{folder {key}}}{file_name}"


def with_folder(text: str, study_folder: Path) -> str:
    """Put a folder back for each placeholder. One that this machine does not know is taken to be the study's."""

    def folder_for(placeholder: re.Match[str]) -> str:
        with suppress(LabError):
            known = read_text(_entry(placeholder["key"]))
            if Path(known).is_dir():
                return known
        return str(study_folder)

    return _PLACEHOLDER.sub(folder_for, text)


def _entry(key: str) -> Path:
    """Return the file in the cache that holds the folder for this key."""
    return cache_folder() / "folders" / key
