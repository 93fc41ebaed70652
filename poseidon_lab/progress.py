"""Shows how long work is going, and lets it be ended.

`progress_bar` draws a bar in a notebook or on a terminal. A caller with a display of its own, such as the workbench,
installs a watcher with `watched`, which may also cancel the work. `until` sets a deadline. The work itself only has
to call `pulse` often.
"""

import html
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

T = TypeVar("T")
# Jupyter's server drops output that comes too fast.
_SECONDS_BETWEEN_UPDATES = 0.1
# A watcher is told what is being done and the share that is finished, or None if that has not changed.
Watcher: TypeAlias = Callable[[tuple[str, float] | None], None]
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """The time budget is spent."""


class Cancelled(BaseException):
    """A watcher raises this to end the work. Like an interrupt, it passes `except Exception`."""


@contextmanager
def watched(watcher: Watcher) -> Iterator[None]:
    """Within the block, have this thread report to `watcher` and draw no bars."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Within the block, have this thread's `pulse` raise OutOfTime once the monotonic clock has passed `deadline`."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def pulse(stage: tuple[str, float] | None = None) -> None:
    """Raise OutOfTime if the deadline has passed, and otherwise report to the watcher, which may raise Cancelled.

    Long work calls this often, at places where it may be ended. `stage` is what the watcher is told.
    """
    if time.monotonic() > _deadline.get():
        raise OutOfTime
    if watcher := _watcher.get():
        watcher(stage)


def progress_bar(items: Sequence[T], title: str, show: bool, delay: float = 0.0) -> Iterable[T]:
    """Return the items for a loop whose progress is shown as a bar, if `show` is set and nobody watches.

    The bar appears once the loop has taken `delay` seconds, and goes when it is done. A watcher is told of each
    item whatever `show` says.
    """
    if watcher := _watcher.get():
        return _reporting_to_watcher(items, title, watcher)
    if not show:
        return items
    if _in_notebook():
        return _with_notebook_bar(items, title, delay)
    from tqdm import tqdm

    # With `disable=None`, tqdm draws only on a terminal.
    return tqdm(items, desc=title, leave=False, delay=delay, disable=None)


def _in_notebook() -> bool:
    """Whether this runs in a Jupyter kernel. That has imported IPython already, so nothing is imported to tell."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _with_notebook_bar(items: Sequence[T], title: str, delay: float) -> Iterator[T]:
    """Yield the items, and keep a bar up to date in the cell's output.

    The bar is plain HTML, since a widget would leave "model not found" in the saved notebook.
    """
    output = sys.modules["IPython.display"].DisplayHandle()
    next_update = time.monotonic() + delay
    is_shown = False
    try:
        for done, item in enumerate(items):
            if time.monotonic() >= next_update:
                text = f"{title}: {done} of {len(items)}"
                bar = f'<progress value="{done}" max="{len(items)}"></progress> {html.escape(text)}'
                show = output.update if is_shown else output.display
                show({"text/html": bar, "text/plain": text}, raw=True)
                is_shown = True
                next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES
            yield item
    finally:
        if is_shown:
            output.update({"text/plain": ""}, raw=True)


def _reporting_to_watcher(items: Sequence[T], title: str, watcher: Watcher) -> Iterator[T]:
    for done, item in enumerate(items):
        watcher((title, done / len(items)))
        yield item
