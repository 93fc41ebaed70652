"""Shows the progress of slow work, and lets a caller cancel it or give it a deadline.

`progress_bar` draws a bar in a notebook or on a terminal. A caller with a display of its own, such as the workbench,
installs a watcher with `watched`, which may also cancel the work. `until` sets a deadline. The work itself only has
to call `pulse` often. `provisional_display` shows the result so far beside the bars.
"""

import html
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")
# Jupyter's server drops output that comes too fast.
_SECONDS_BETWEEN_UPDATES = 0.1
# A watcher is called with a stage: a title and the share of the work that is done. None means no new stage.
Watcher: TypeAlias = Callable[[tuple[str, float] | None], None]
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class Provisional(NamedTuple):
    """The result so far, as a few words for a terminal and as HTML."""

    text: str
    html: str


# It is called with each new provisional result, and with None when the work has ended.
Viewer: TypeAlias = Callable[[Provisional | None], None]
_viewer: ContextVar[Viewer | None] = ContextVar("viewer", default=None)
_terminal: ContextVar["_TerminalViewer | None"] = ContextVar("terminal", default=None)


class OutOfTime(Exception):
    """The time budget is spent."""


class Cancelled(BaseException):
    """A watcher raises this to end the work. Like KeyboardInterrupt, it is not caught by `except Exception`."""


@contextmanager
def watched(watcher: Watcher, viewer: Viewer | None = None) -> Iterator[None]:
    """Within the block, have this thread report to `watcher` and draw no bars. `viewer` gets provisional results."""
    token = _watcher.set(watcher)
    viewer_token = _viewer.set(viewer)
    try:
        yield
    finally:
        _viewer.reset(viewer_token)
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
    """Raise Cancelled if the work has been cancelled, or OutOfTime if its deadline has passed.

    Slow work calls this often, at places where it can safely be ended. The deadline is tested first. Then the
    watcher, if there is one, is called with `stage`, and it is the watcher that raises Cancelled.
    """
    if time.monotonic() > _deadline.get():
        raise OutOfTime
    if watcher := _watcher.get():
        watcher(stage)


def progress_bar(items: Sequence[T], title: str, show: bool, delay: float = 0.0) -> Iterable[T]:
    """Return the items, wrapped so that a loop over them reports its progress.

    If a watcher is installed, it is told of each item and may raise Cancelled. Otherwise, if `show` is set, a bar
    appears once the loop has taken `delay` seconds, and disappears when the loop ends.
    """
    if watcher := _watcher.get():
        return _reporting_to_watcher(items, title, watcher)
    if not show:
        return items
    if _in_notebook():
        return _with_notebook_bar(items, title, delay)
    from tqdm import tqdm

    # With `disable=None`, tqdm draws only on a terminal.
    bar = tqdm(items, desc=title, leave=False, delay=delay, disable=None)
    if terminal := _terminal.get():
        terminal.follow(bar)
    return bar


@contextmanager
def provisional_display(show: bool) -> Iterator[Viewer | None]:
    """Yield a function that shows a provisional result until the block ends, or None if nobody would see one."""
    viewer: Viewer | None = None
    if _watcher.get():
        viewer = _viewer.get()
    elif show and _in_notebook():
        viewer = _NotebookViewer()
    elif show and sys.stderr and sys.stderr.isatty():
        viewer = _TerminalViewer()
    token = _terminal.set(viewer if isinstance(viewer, _TerminalViewer) else None)
    try:
        yield viewer
    finally:
        _terminal.reset(token)
        if viewer:
            viewer(None)


class _NotebookViewer:
    """Keeps one output of the cell up to date, and leaves it empty."""

    def __init__(self) -> None:
        self._output: Any = None

    def __call__(self, result: Provisional | None) -> None:
        content = {"text/html": result.html, "text/plain": result.text} if result else {"text/plain": ""}
        if self._output:
            self._output.update(content, raw=True)
        elif result:
            self._output = sys.modules["IPython.display"].DisplayHandle()
            self._output.display(content, raw=True)


class _TerminalViewer:
    """Puts the latest result at the end of the bar that is drawn, in place of the bar's rate."""

    def __init__(self) -> None:
        self._text = ""
        self._bar: Any = None

    def __call__(self, result: Provisional | None) -> None:
        self._text = result.text if result else ""
        self.follow(self._bar)

    def follow(self, bar: Any) -> None:
        self._bar = bar
        # A bar that has ended is disabled.
        if self._text and bar is not None and not bar.disable:
            bar.delay = 0
            bar.bar_format = "{desc}: {n_fmt}/{total_fmt}{postfix}"
            bar.set_postfix_str(self._text)


def _in_notebook() -> bool:
    """Tell whether this runs in a Jupyter kernel. A kernel has already imported IPython, so this imports nothing."""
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
    """Yield the items, and before each one tell the watcher what share of them is done."""
    for done, item in enumerate(items):
        watcher((title, done / len(items)))
        yield item
