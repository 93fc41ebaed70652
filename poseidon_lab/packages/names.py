"""The names of a package, of its function and of its distribution."""

import importlib.util
import keyword
import re
import sys
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from poseidon_lab.errors import LabError

# Every package's module has these beside its function.
PUBLIC_NAMES = ("UnsupportedCall", "instruction_set", "set_threads", "threads", "use_instruction_set")
PRIVATE_NAMES = ("_batches", "_binding", "_builtins", "_np", "_series", "_support", "_ufunc")
# A package of one of these names would replace or hide what builds, tests or runs it.
_TOOLS = (
    "build cupy numpy pandas pip pkg_resources poseidon_lab pytest scipy setup setuptools test wheel".split()
)


@dataclass(frozen=True)
class Names:
    module: str
    function: str

    @property
    def test_file(self) -> str:
        return f"test_{self.module}.py"

    @property
    def distribution(self) -> str:
        """The name that pip knows, which has only ASCII letters, digits and hyphens."""
        spelled = "".join(letter if letter.isascii() else f"u{ord(letter):x}" for letter in self.module)
        return re.sub("_+", "-", spelled.strip("_")) or "kernel"


def python_name(text: str) -> str:
    """Return the identifier that is closest to the text."""
    # Python normalizes the names in code in this way.
    name = unicodedata.normalize("NFKC", text)
    if not name.isidentifier():
        letters = "".join(letter if f"_{letter}".isidentifier() else " " for letter in name)
        name = "_".join(letters.split()) or "kernel"
    if not name.isidentifier():
        name = f"v{name}"
    return f"{name}_" if keyword.iskeyword(name) else name


def names_for(kernel_name: str, module: str | None) -> Names:
    """Return the names for a kernel. `module` is the user's name for the package, which is checked."""
    function = python_name(kernel_name)
    if function.startswith("__") or function in PRIVATE_NAMES:
        function = python_name(function.strip("_"))
    if function in PUBLIC_NAMES:
        function += "_"
    if module is None:
        return Names(f"{function}_kernel" if _hides_a_module(function) else function, function)
    if not isinstance(module, str) or python_name(module) != module or module.startswith("__"):
        raise LabError(f"{module!r} cannot be the name of a module. Give one such as fast_{function}.")
    if _hides_a_module(module):
        raise LabError(f"A package called {module} would hide another. Give a name such as fast_{function}.")
    return Names(module, function)


def namesake_of(module: str) -> Path | None:
    """Return the file that `import` finds under this name here, unless it is that of an earlier package."""
    try:
        spec = importlib.util.find_spec(module)
    except ValueError:
        # The module was made by a program, and has no file.
        return None
    if spec is None or spec.origin is None or not spec.has_location:
        return None
    path = Path(spec.origin)
    is_a_package = path.with_name("_support.py").exists() and any(path.parent.glob("_binding.*"))
    return None if is_a_package else path


def _hides_a_module(name: str) -> bool:
    # pip ignores case and the underscores at a name's ends, and some file systems ignore case.
    return name in sys.stdlib_module_names or name.strip("_").lower() in _TOOLS
