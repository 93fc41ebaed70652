"""Progress bars, drawn as a widget in a notebook and as text on a terminal."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def progress_bar(items: Sequence[T], title: str, show: bool, delay: float = 0.0) -> Iterable[T]:
    """The bar appears once the work has taken `delay` seconds, and goes when it is done."""
    if not show:
        return items
    from tqdm.auto import tqdm

    return tqdm(items, desc=title, leave=False, delay=delay, disable=None)
