"""How the importer refuses what it cannot translate, and tells the user where that is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from poseidon_lab.errors import LabError
from poseidon_lab.excerpts import excerpt
from poseidon_lab.ir.builder import Builder

# An instruction with large constants or many arguments is cut to a few lines of the screen.
_MAX_QUOTED_LENGTH = 300


class Unsupported(Exception):
    """The IR holds something that the lab cannot translate. The message says what, but not where."""


@contextmanager
def explaining_refusals(instruction: str, builder: Builder, origin: str) -> Iterator[None]:
    """Turn `Unsupported` into a `LabError` that quotes `instruction` and the builder's source location.

    Where no location is known, the error names the file `origin`.
    """
    try:
        yield
    except Unsupported as error:
        without_metadata = re.sub(r",? +[!#].*", "", instruction)
        message = f"{error}.\n    {excerpt(without_metadata, _MAX_QUOTED_LENGTH)}"
        if builder.location:
            raise LabError(builder.location.explain(message)) from None
        raise LabError(f"{origin}: {message}") from None
