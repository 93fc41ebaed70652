"""The names and definitions that the functions of one printed file share."""

from collections.abc import Hashable, Iterable

from poseidon_lab.ir import naming


class FileScope:
    """Gives helpers and constants names that none of the kernel's own names hides."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._names: dict[Hashable, str] = {}
        # These hold lines and definitions as keys, in the order in which they are printed.
        self.imports: dict[str, None] = {}
        self.constants: dict[str, None] = {}
        self.helpers: dict[str, None] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._names

    def reserve(self, name: str) -> None:
        self._taken.add(name)

    def name_for(self, key: Hashable, stem: str) -> str:
        """Return the name of what `key` stands for. The first call for a key makes that name from `stem`."""
        if key not in self._names:
            self._names[key] = naming.unused(stem, self._taken)
            self._taken.add(self._names[key])
        return self._names[key]
