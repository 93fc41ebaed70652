"""Progress: a bar in a notebook or on a terminal, or a watcher that may also cancel the work; and deadlines."""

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
# Told what is being done and the share that is finished, or None if that has not changed.
Watcher: TypeAlias = Callable[[tuple[str, float] | None], None]
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """The time budget is spent."""


class Cancelled(BaseException):
    """A watcher raises this to end the work. Like an interrupt, it passes `except Exception`."""


@contextmanager
def watched(watcher: Watcher) -> Iterator[None]:
    """Within this thread, `watcher` takes the place of the bars."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Within this thread, `pulse` raises OutOfTime once the monotonic clock has passed `deadline`."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def pulse(stage: tuple[str, float] | None = None) -> None:
    """Long work calls this often, at places where it may be ended."""
    if time.monotonic() > _deadline.get():
        raise OutOfTime
    if watcher := _watcher.get():
        watcher(stage)


def progress_bar(items: Sequence[T], title: str, show: bool, delay: float = 0.0) -> Iterable[T]:
    """The bar appears once the work has taken `delay` seconds, and goes when it is done."""
    if watcher := _watcher.get():
        return _reported(items, title, watcher)
    if not show:
        return items
    if _in_notebook():
        return _displayed(items, title, delay)
    from tqdm import tqdm

    return tqdm(items, desc=title, leave=False, delay=delay, disable=None)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _displayed(items: Sequence[T], title: str, delay: float) -> Iterator[T]:
    """The bar is plain HTML, since a widget would leave "model not found" in the saved notebook."""
    output = sys.modules["IPython.display"].DisplayHandle()
    due = time.monotonic() + delay
    is_shown = False
    try:
        for done, item in enumerate(items):
            if time.monotonic() >= due:
                text = f"{title}: {done} of {len(items)}"
                bar = f'<progress value="{done}" max="{len(items)}"></progress> {html.escape(text)}'
                show = output.update if is_shown else output.display
                show({"text/html": bar, "text/plain": text}, raw=True)
                is_shown = True
                due = time.monotonic() + _SECONDS_BETWEEN_UPDATES
            yield item
    finally:
        if is_shown:
            output.update({"text/plain": ""}, raw=True)


def _reported(items: Sequence[T], title: str, watcher: Watcher) -> Iterator[T]:
    for done, item in enumerate(items):
        watcher((title, done / len(items)))
        yield item
