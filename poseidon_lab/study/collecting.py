"""Has Python look for cyclic garbage less often during an exploration."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# The searches make millions of objects and hardly any cycles. At Python's default of 700 allocations between
# collections, the collector takes a twentieth of their time.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Raise the collector's threshold for the block, unless the program or another thread has raised or cleared it."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _ALLOCATIONS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
