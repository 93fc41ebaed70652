"""What `--patch` does with a pick's patch: it writes the exact bytes, to a file or to standard output."""

import sys

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_bytes, user_path, write_bytes

STANDARD_OUTPUT = "-"
EMPTY = "The patch is empty, since the pick is the kernel as written."


def refuse_to_overwrite(destination: str) -> None:
    """Raise a LabError if the destination is a file that holds anything but an earlier patch."""
    path = user_path(destination)
    if destination == STANDARD_OUTPUT or not path.exists():
        return
    held = read_bytes(path)
    if held and not held.startswith(b"diff --git "):
        raise LabError(f"{path} exists and is not a patch. Give --patch the name of a new file.")


def write_patch(patch: str, destination: str) -> None:
    # Text mode would change the line endings, and would refuse the bytes of a file that is not UTF-8.
    data = patch.encode("utf-8", "surrogateescape")
    if destination != STANDARD_OUTPUT:
        write_bytes(user_path(destination), data)
        return
    sys.stdout.flush()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
    if not patch:
        print(f"poseidon-lab: {EMPTY}", file=sys.stderr)
