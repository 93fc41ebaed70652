"""How new code spells the library's functions in a file, and the names, imports and helpers that it adds."""

import ast
import builtins
import copy
import importlib
import keyword
import re
import sys
from collections.abc import Container
from typing import Any

from poseidon_lab.ir import naming
from poseidon_lab.patches.python.subject import Subject, local_names
from poseidon_lab.patches.python.support import SUPPORT

_USUAL_ALIASES = {"numpy": "np"}
# In the text of a helper, this finds a docstring, a function of a module, another helper, or a builtin.
_GLOBAL_NAME = re.compile(
    r'""".*?"""|\b(?P<module>np|math)\.(?P<attribute>\w+)|(?<![\w.])(?P<helper>_[a-zA-Z]\w+)'
    r"|(?<![\w.\"])(?P<builtin>abs|all|any|float|int|isinstance|len|list|sum|type)\b(?=[(,): ])",
    re.DOTALL,
)


class Names:
    """Hands out spellings and new names for one draft of a patch."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        tree = subject.source.tree
        self._taken = local_names(tree) | {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        self._taken |= {*dir(builtins), *keyword.kwlist}
        self._imported = _imported_names(tree)
        # `lab.load` gives a file `math` and `np` although it may not import them.
        self._taken |= subject.globals.keys()
        self._taken -= {"math", "np"} - local_names(tree) if "*" not in self._imported else set()
        self._mentioned = {node.id for node in ast.walk(subject.tree) if isinstance(node, ast.Name)}
        # These have the line of each new import, and the name that it binds, by the module and its attribute.
        self._added: dict[tuple[str, str], list[str]] = {}
        self.imports: list[str] = []
        self._helper_names: dict[str, str] = {}
        # These are the definitions of the helpers in `SUPPORT` that the draft uses.
        self.support: list[str] = []

    @property
    def globals(self) -> set[str]:
        """The names that a new local variable must not hide."""
        added = {name for names in self._added.values() for name in names}
        return {*self._subject.globals, *dir(builtins), *keyword.kwlist, *added, *self._helper_names.values()}

    def saved(self) -> dict[str, Any]:
        """Return the present state, for `restore`."""
        return {
            name: value if name == "_subject" else copy.deepcopy(value) for name, value in vars(self).items()
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Forget the imports and helpers of code that was printed and not used."""
        vars(self).update(saved)

    def new(self, stem: str) -> str:
        """Return a name that nothing in the file has."""
        name = naming.unused(stem, self._taken)
        self._taken.add(name)
        return name

    def has_module(self, module: str) -> bool:
        return bool(self._known(sys.modules.get(module), ()))

    def module(self, module: str, hidden: Container[str] = ()) -> str:
        """Return the file's name for a module, and import it if it has none. `hidden` has the local variables."""
        names = self._known(importlib.import_module(module), hidden)
        names += [name for name in self._added.get((module, ""), []) if name not in hidden]
        if names:
            return names[0]
        usual = _USUAL_ALIASES.get(module, module)
        name = self.new(f"_{usual}" if usual in self._taken or usual in hidden else usual)
        self._added.setdefault((module, ""), []).append(name)
        self.imports.append(f"import {module}" if name == module else f"import {module} as {name}")
        return name

    def function(self, module: str, attribute: str, hidden: Container[str] = ()) -> str:
        """Spell a function or a constant of a module as the file does: by itself, or after the module's name."""
        library = importlib.import_module(module)
        bare = (
            self._known(getattr(library, attribute), hidden) if callable(getattr(library, attribute)) else []
        )
        prefixes = self._known(library, hidden)
        if bare and self._mentioned.isdisjoint(prefixes):
            return bare[0]
        if (module, attribute) in self._added and attribute not in hidden:
            return attribute
        has_prefix = prefixes or (module, "") in self._added
        imports_singly = not has_prefix and f"from {module}" in self._imported
        if imports_singly and attribute not in self._taken and attribute not in hidden:
            self._added[module, attribute] = [self.new(attribute)]
            self.imports.append(f"from {module} import {attribute}")
            return attribute
        return f"{self.module(module, hidden)}.{attribute}"

    def special_function(self, attribute: str, hidden: Container[str]) -> str | None:
        """Spell a function of `scipy.special`, or return None if the file does not import SciPy."""
        special = sys.modules.get("scipy.special")
        if not special or not any(name.startswith(("from scipy", "import scipy")) for name in self._imported):
            return None
        if self._known(special, hidden) or self._known(getattr(special, attribute), hidden):
            return self.function("scipy.special", attribute, hidden)
        if ("scipy.special", attribute) not in self._added:
            name = self.new(f"_{attribute}")
            self._added["scipy.special", attribute] = [name]
            self.imports.append(f"from scipy.special import {attribute} as {name}")
        return self._added["scipy.special", attribute][0]

    def builtin(self, name: str, hidden: Container[str] = ()) -> str:
        """Spell one of Python's builtins, which the file may have hidden."""
        if name in hidden or name in self._subject.globals:
            return f"{self.module('builtins', hidden)}.{name}"
        return name

    def helper(self, key: str) -> str:
        """Return the name of a helper of `SUPPORT`, which is then added to the file."""
        if key not in self._helper_names:
            self._helper_names[key] = self.new(key)
            text = _GLOBAL_NAME.sub(self._spelled, SUPPORT[key])
            self.support.append(text)
        return self._helper_names[key]

    def _spelled(self, found: re.Match[str]) -> str:
        if found["module"]:
            module = "numpy" if found["module"] == "np" else "math"
            return f"{self.module(module)}.{found['attribute']}"
        if found["helper"]:
            return self.helper(found["helper"])
        return self.builtin(found["builtin"]) if found["builtin"] else found[0]

    def _known(self, value: object, hidden: Container[str]) -> list[str]:
        """Return the names under which the file imports a value. Those that the function uses come first."""
        names = [name for name, each in self._subject.globals.items() if each is value and name not in hidden]
        names = [name for name in names if name in self._imported or "*" in self._imported]
        return sorted(names, key=lambda name: name not in self._mentioned)


def _imported_names(tree: ast.Module) -> set[str]:
    """Return the names that the imports at the top of a file bind, and the beginnings of those statements."""
    names = set()
    for node in tree.body:
        if isinstance(node, ast.Import):
            names |= local_names(node) | {f"import {alias.name}" for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= local_names(node) | {f"from {node.module}"}
    return names
