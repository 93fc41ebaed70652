"""Room on the call stack for deeply nested source."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from poseidon_lab.errors import LabError

# Enough for 2,000 levels. Calls between Python functions take no C stack.
_FRAMES = 15_000


@contextmanager
def deep_recursion(what: str) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        yield
    except RecursionError:
        raise LabError(f"{what} is nested too deeply. Split its longest expression into steps.") from None
    finally:
        sys.setrecursionlimit(limit)
