"""Writes a package's `__init__.py`."""

import inspect
import re
from dataclasses import dataclass

from poseidon_lab.calls.printing.literals import tuple_text
from poseidon_lab.emit.notes import Notes
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.naming import unused
from poseidon_lab.ir.types import F64
from poseidon_lab.packages.calling import Calling
from poseidon_lab.packages.names import PUBLIC_NAMES, Names
from poseidon_lab.packages.other_arrays import reads_dtypes
from poseidon_lab.packages.python.drop_in_function import drop_in_function
from poseidon_lab.packages.python.jit_function import jit_function
from poseidon_lab.packages.python.literals import docstring, literal, numpy_type
from poseidon_lab.packages.python.scope import Scope
from poseidon_lab.packages.python.ufuncs import Ufunc, ufunc_for

# These modules of `packages.shipped` go into a package that uses them.
_HELPERS = ("_batches", "_binding", "_series", "_support", "_ufunc")


@dataclass(frozen=True, eq=False)
class PythonModule:
    text: str
    # These are the function's parameters, as in "(x, step=1.0)".
    parameters: str
    ufunc: Ufunc | None
    # These are the shipped modules that it imports, and the user's objects that a call imports.
    helpers: tuple[str, ...]
    imports: tuple[str, ...]


def python_module(names: Names, calling: Calling, function: Function, doc: str, notes: Notes) -> PythonModule:
    """Return the module. `function` is the one that the C library runs, and `doc` the original's docstring."""
    doc = doc or f"Compute {names.function} with compiled code."
    ufunc = ufunc_for(calling, function)
    if ufunc and ufunc.is_the_function:
        scope = _inputs_function(names, ufunc)
        code = _ufunc_definition(scope, names.function, doc, ufunc, calling)
    else:
        write = drop_in_function if calling.interface else jit_function
        scope = write(names, calling, function)
        code = scope.definition(names.function, doc)
        if ufunc:
            name = unused(f"{names.function}_ufunc", [names.module])
            ufunc_doc = f"Apply the arithmetic of {names.function} to each element."
            code += "\n" + _ufunc_definition(_inputs_function(names, ufunc), name, ufunc_doc, ufunc, calling)
            code += f"\n\n{names.function}.ufunc = {name}\n"

    helpers = tuple(name for name in _HELPERS if _uses(code, name))
    imports = []
    if _uses(code, "_builtins"):
        imports.append("import builtins as _builtins\n")
    if _uses(code, "_np"):
        imports.append("import numpy as _np\n")
    imports += [f"from . import {', '.join(helpers)}", f"from ._binding import {', '.join(PUBLIC_NAMES)}\n"]
    summary = "\n".join(
        [f"{names.function} as compiled code. README.md in its source says more.", "", *notes.lines()]
    )
    exported = f"__all__ = {literal(sorted([names.function, *PUBLIC_NAMES]))}\n"
    text = "\n".join([f"{docstring(summary)}\n", *imports, exported, code])
    return PythonModule(text, scope.parameters, ufunc, helpers, tuple(dict.fromkeys(scope.imports)))


def _uses(code: str, module: str) -> bool:
    return bool(re.search(rf"\b{module}\.", code))


def _inputs_function(names: Names, ufunc: Ufunc) -> Scope:
    """Return the function that `_ufunc.ufunc` decorates, which only puts the inputs in order."""
    scope = Scope(names, inspect.Signature(list(ufunc.signature.parameters.values())))
    scope.add("# This only puts the inputs in order. The decorator hands them to the compiled code.")
    scope.add(f"return {tuple_text(list(ufunc.signature.parameters))}")
    return scope


def _stores_narrower(body: Function, ufunc: Ufunc) -> bool:
    """Whether the choice takes float32 where the kernel as written takes float64, as `storage=` lets it."""
    return any(param.type is F64 for param in body.params) and "float64" not in ufunc.dtypes


def _ufunc_definition(scope: Scope, name: str, doc: str, ufunc: Ufunc, calling: Calling) -> str:
    dtypes = ", ".join(map(numpy_type, ufunc.dtypes[: ufunc.input_count]))
    # `jit()` rounds a float to the kernel's precision, where a Python original would have computed in the wider one.
    rounds = calling.interface is None or (calling.converts and _stores_narrower(calling.body, ufunc))
    casting = ""
    if rounds:
        casting = ', "same_kind"'
    elif calling.interface and reads_dtypes(calling.interface):
        casting = ', "equiv"'
    return f"\n@_ufunc.ufunc([{dtypes}]{casting}){scope.definition(name, doc)}"
