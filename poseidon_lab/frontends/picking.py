"""Choosing one of a file's kernels by name."""

import difflib
from collections.abc import Sequence
from typing import TypeVar

from poseidon_lab.errors import LabError

T = TypeVar("T")


class SeveralKernels(LabError):
    def __init__(self, message: str, titles: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.titles = titles


def pick(options: Sequence[tuple[Sequence[str], T]], name: str | None, origin: str) -> T:
    """The option that has `name` among its names, or the only one."""
    titles = [names[0] for names, _ in options]
    matches = [option for names, option in options if name is None or name in names]
    if len(matches) == 1:
        return matches[0]
    listing = ", ".join(map(repr, titles))
    if not options:
        raise LabError(f"{origin} defines no function.")
    if name is None:
        raise SeveralKernels(f"{origin} holds {len(options)} kernels. Pick one by name: {listing}.", titles)
    if matches:
        raise LabError(f"{origin} holds {len(matches)} kernels named {name!r}. Give each its own name.")
    close = difflib.get_close_matches(name, titles, n=1)
    raise LabError(
        f"{origin} has no kernel {name!r}. " + (f"Is it {close[0]!r}?" if close else f"It has {listing}.")
    )
