"""Choosing one of a file's kernels by name."""

import difflib
from collections.abc import Sequence
from typing import TypeVar

from poseidon_lab.errors import LabError

T = TypeVar("T")


class SeveralKernels(LabError):
    """A file holds several kernels and none was named. A caller that wants them all can load each of `titles`."""

    def __init__(self, message: str, titles: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.titles = titles


def pick(options: Sequence[tuple[Sequence[str], T]], name: str | None, origin: str) -> T:
    """Return the option that goes by `name`, or the only one if no name is given. Otherwise raise a LabError.

    Each option comes with its names, of which the first is shown in messages. `origin` names the file.
    """
    if not options:
        raise LabError(f"{origin} defines no function.")
    matches = [option for names, option in options if name is None or name in names]
    if len(matches) == 1:
        return matches[0]
    titles = [names[0] for names, _ in options]
    listing = ", ".join(map(repr, titles))
    if name is None:
        raise SeveralKernels(f"{origin} holds {len(options)} kernels. Pick one by name: {listing}.", titles)
    if matches:
        raise LabError(f"{origin} holds {len(matches)} kernels named {name!r}. Give each its own name.")
    similar = difflib.get_close_matches(name, titles, n=1)
    hint = f"Is it {similar[0]!r}?" if similar else f"It has {listing}."
    raise LabError(f"{origin} has no kernel {name!r}. {hint}")
