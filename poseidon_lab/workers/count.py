"""How many processes an exploration may keep busy."""

import math
import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from poseidon_lab.errors import LabError

_VARIABLE = "POSEIDON_LAB_WORKERS"
# Each worker comes to hold some 100 MB of its own, and few kernels have enough tasks to keep more than this busy.
_MOST_BY_DEFAULT = 16
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# Outside `using_workers`, all work stays in this process.
_count: ContextVar[int] = ContextVar("workers", default=1)


@contextmanager
def using_workers(count: int | None) -> Iterator[None]:
    """Within the block, let this thread keep `count` processes busy, or with None as many as suit the machine."""
    token = _count.set(count or default_count())
    try:
        yield
    finally:
        _count.reset(token)


def worker_count() -> int:
    """Return how many processes may work at once. Workers are forked, which is safe only on Linux."""
    return _count.get() if sys.platform == "linux" else 1


def default_count() -> int:
    """Return the number that the environment sets, or else that of the cores which this process may use."""
    if text := os.environ.get(_VARIABLE):
        if not text.isdecimal() or int(text) < 1:
            raise LabError(f"{_VARIABLE} must be a whole number from 1 up, not {text!r}.")
        return int(text)
    if multiprocessing.parent_process() is not None:
        # This process is itself one of a pool, whose others use the other cores.
        return 1
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    return min([cores, _MOST_BY_DEFAULT, *map(math.ceil, _quotas())])


def _quotas() -> Iterator[float]:
    """Yield each limit, in cores, that a control group sets on this process, as that of a container does."""
    folders = [_CGROUPS]
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            if line.startswith("0::/"):
                group = Path(line.removeprefix("0::/"))
                folders += [_CGROUPS / each for each in (group, *group.parents)]
    # Version 2 of control groups has the quota and its period in one file, and version 1 in two.
    sources = [[folder / "cpu.max"] for folder in folders]
    sources.append([_CGROUPS / "cpu" / "cpu.cfs_quota_us", _CGROUPS / "cpu" / "cpu.cfs_period_us"])
    for files in sources:
        try:
            quota, period = (int(word) for file in files for word in file.read_text().split())
        except (OSError, ValueError):
            # There is no such group, or its quota is "max".
            continue
        if quota > 0:
            yield quota / period
