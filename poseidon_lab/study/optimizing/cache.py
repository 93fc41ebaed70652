"""What `lab.optimize` keeps on disk. Each file is written whole or not at all, and holds only plain data.

    KEY.json     the verdict, which is written last
    KEY.study    the saved study, whose latest pick the verdict is on
    KEY.lines    the lines that the recorded calls executed, if the function is read otherwise once those are known
    KEY.lock     the file that a process locks while it searches

A file that is damaged counts as missing.
"""

import errno
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from poseidon_lab.calls.running import Line
from poseidon_lab.errors import LabError
from poseidon_lab.files import cache_folder, read_text, write_text

# A lock that another process holds is refused with one of these.
_HELD_ELSEWHERE = (errno.EACCES, errno.EAGAIN, errno.EDEADLK)


@dataclass(frozen=True)
class Verdict:
    # This says whether the study's latest pick takes the original's place.
    replaces: bool
    # These are sentences for the user, which say why it does or does not.
    reason: str


def path_of(key: str, suffix: str) -> Path:
    return cache_folder() / "optimized" / f"{key}{suffix}"


def read_verdict(key: str) -> Verdict | None:
    try:
        verdict = Verdict(**json.loads(read_text(path_of(key, ".json"))))
    except (LabError, ValueError, TypeError):
        return None
    is_sound = isinstance(verdict.replaces, bool) and isinstance(verdict.reason, str)
    return verdict if is_sound else None


def write_verdict(key: str, verdict: Verdict) -> None:
    write_text(path_of(key, ".json"), json.dumps(asdict(verdict)))


def read_lines(key: str) -> set[Line] | None:
    try:
        return {(str(file), int(line)) for file, line in json.loads(read_text(path_of(key, ".lines")))}
    except (LabError, ValueError, TypeError, OverflowError):
        return None


def write_lines(key: str, lines: set[Line]) -> None:
    write_text(path_of(key, ".lines"), json.dumps(sorted(lines)))


@contextmanager
def search_lock(key: str) -> Iterator[bool]:
    """Yield whether this process may search, which it may unless another holds the lock.

    The system releases the lock when its process ends in any way, and a forked process does not inherit it. Where no
    lock can be made, as in a read-only cache, each process may search.
    """
    path = path_of(key, ".lock")
    may_search = True
    with ExitStack() as files:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            may_search = _try_to_lock(files.enter_context(path.open("ab")).fileno())
        yield may_search


def _try_to_lock(descriptor: int) -> bool:
    """Lock a file until it is closed. Return False if another process has locked it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _HELD_ELSEWHERE
    return True
