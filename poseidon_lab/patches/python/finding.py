"""Where a kernel's Python function is defined, and finding it there again for a saved study."""

import functools
import importlib
import linecache
import sys
import types
from pathlib import Path
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text
from poseidon_lab.frontends.python.scripts import run_script
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.patches.python.subject import is_cell, plain_function


def place_of(kernel: Kernel) -> tuple[str, str] | None:
    """Return the file and the name under which the file has the kernel's function, or None if there are none."""
    function = plain_function(kernel.python)
    if not isinstance(function, types.FunctionType):
        return kernel.python_place
    path = Path(function.__code__.co_filename)
    if is_cell(str(path)) or not path.is_file():
        return None
    # A lambda is known only by the variable that holds it.
    holders = [name for name, value in function.__globals__.items() if value is function]
    is_lambda = function.__name__ == "<lambda>" and holders
    return str(path.resolve()), holders[0] if is_lambda else function.__code__.co_qualname


def function_at(path: Path, name: str) -> Any:
    """Return what a file defines under a qualified name. The file is imported, unless it has been already."""
    first, *attributes = name.split(".")
    value = _namespace_of(path).get(first)
    for attribute in attributes:
        value = getattr(value, attribute, None)
    if not callable(value):
        raise LabError(
            f"{path} has no {name} at its top level, so a saved study cannot patch it. Explore it again."
        )
    return value.python if isinstance(value, Kernel) else value


def imported_function(file: str, name: str) -> Any:
    """Return what a file defines under a name, if the file has been imported. Otherwise return None."""
    value = (_imported(Path(file)) or {}).get(name)
    return value.python if isinstance(value, Kernel) else value


def _imported(path: Path) -> dict[str, Any] | None:
    modules = [vars(module) for module in list(sys.modules.values()) if type(module) is types.ModuleType]
    return next((each for each in modules if each.get("__file__") == str(path)), None)


def _namespace_of(path: Path) -> dict[str, Any]:
    if namespace := _imported(path):
        return namespace
    names = [] if path.stem == "__init__" else [path.stem]
    folder = path.parent
    while (folder / "__init__.py").is_file():
        names.insert(0, folder.name)
        folder = folder.parent
    sys.path.insert(0, str(folder))
    try:
        if folder == path.parent:
            # The cache of lines may hold another text of the file, from a later run.
            linecache.cache.pop(str(path), None)
            return _run_once(read_text(path), str(path))
        return vars(importlib.import_module(".".join(names)))
    except ImportError as error:
        raise LabError(f"{path} cannot be imported: {error}.") from error
    finally:
        sys.path.remove(str(folder))


@functools.cache
def _run_once(text: str, file: str) -> dict[str, Any]:
    """Run a file's top level once for each text that it has, however many patches are asked for."""
    return run_script(text, file)
