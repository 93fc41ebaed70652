"""The names in a printed wrapper: its variables, and the imports, helpers and constants that it needs."""

import builtins
import keyword
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from poseidon_lab.calls.printing.literals import Literals, NoLiteral
from poseidon_lab.ir import naming

# A wrapper may need these modules, so none of its variables has such a name.
_MODULES = frozenset({"np", "builtins", "collections", "math", "types"})
# A constant array with more elements than this would bury the code.
_MOST_ELEMENTS = 4096


def is_identifier(name: Any) -> bool:
    """Tell whether this text can stand in Python source as a name, and means itself there."""
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        return False
    return unicodedata.normalize("NFKC", name) == name


class Scope(Literals):
    """Hands out names, and notes what must stand before the function."""

    def __init__(self, helpers: Mapping[str, str], reserved: Iterable[str]) -> None:
        """`reserved` has the global names that the function's body reads, beside those that it asks this scope for."""
        super().__init__("np", _MOST_ELEMENTS)
        self._helpers = helpers
        self._taken = {*_MODULES, *helpers, *reserved}
        self._used_helpers: set[str] = set()
        self.modules: set[str] = set()
        # Each is a line that binds a global name.
        self.constants: list[str] = []

    def variable(self, wanted: str) -> str:
        """Return a new name, which is `wanted` if that is possible."""
        stem = wanted if is_identifier(wanted) else naming.identifier(wanted)
        name = naming.unused(f"{stem}_" if stem in _MODULES else stem, self._taken)
        self._taken.add(name)
        return name

    @property
    def names(self) -> frozenset[str]:
        """The names that are in use."""
        return frozenset(self._taken)

    def reserve(self, names: Iterable[str]) -> None:
        """Note names that other code in the function has bound."""
        self._taken.update(names)

    def builtin(self, name: str) -> str:
        """Spell one of Python's builtins, which a parameter may hide."""
        if name not in self._taken:
            return name
        return self.imported("builtins", name)

    def imported(self, module: str, name: str) -> str:
        self.modules.add(module)
        return f"{module}.{name}"

    def constant(self, wanted: str, text: str) -> str:
        """Bind a global name to an expression, and return the name."""
        name = self.variable(wanted)
        self.constants.append(f"{name} = {text}")
        return name

    def call(self, helper: str, *arguments: str) -> str:
        """Spell a call of a helper, which is then printed along with those that it calls."""
        self._use(helper)
        return f"{helper}({', '.join(arguments)})"

    def _use(self, helper: str) -> None:
        if helper in self._used_helpers:
            return
        self._used_helpers.add(helper)
        for callee in re.findall(r"\b(_\w+)\(", self._helpers[helper]):
            if callee in self._helpers:
                self._use(callee)

    def helper_definitions(self) -> list[str]:
        return [text for name, text in self._helpers.items() if name in self._used_helpers]

    def further_literal(self, value: Any) -> str:
        """Spell a function or a class of NumPy, of `math` or of Python itself."""
        name = getattr(value, "__name__", None)
        if not isinstance(name, str):
            raise NoLiteral
        if vars(np).get(name) is value:
            return f"np.{name}"
        if vars(math).get(name) is value:
            return self.imported("math", name)
        if vars(builtins).get(name) is value:
            return self.builtin(name)
        raise NoLiteral
