"""The base of the objects whose calls go through native entries."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.targets.cpu.entries.writer import EntryWriter, Unsupported

# An entry takes some milliseconds to compile, and some nanoseconds of each call that it misses.
_MOST_ENTRIES = 16


class Dispatcher:
    """Sends a call to its newest entry. Each miss goes to the entry before, and the last to a Python method."""

    __slots__ = ("_first", "_kinds")

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def __init__(self, in_python: Callable[..., Any]) -> None:
        self._first = in_python
        # These are the kinds of call that have an entry, or can have none.
        self._kinds: set[Hashable] = set()

    def _add_entry(self, kind: Hashable, write: Callable[[EntryWriter], Typed]) -> None:
        """Compile an entry for a kind of call, unless that has been tried. `write` returns the entry's result."""
        if kind in self._kinds or len(self._kinds) >= _MOST_ENTRIES:
            return
        self._kinds.add(kind)
        try:
            out = EntryWriter()
            result = write(out)
        except Unsupported:
            return
        self._first = out.finish(result, on_miss=self._first)


# Python calls whatever the class's `__call__` gives for the object. A slot gives the entry without running any
# bytecode, where a method that passed the call on would take longer than all the rest.
Dispatcher.__call__ = vars(Dispatcher)["_first"]  # type: ignore[method-assign]
