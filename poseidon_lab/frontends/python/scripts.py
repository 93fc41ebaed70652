"""Running Python source text, and finding the kernel among what it defines."""

import dis
import inspect
import linecache
import math
import traceback
import types
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.picking import pick
from poseidon_lab.frontends.python.capture import without_numba
from poseidon_lab.frontends.python.kernels import python_kernel
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.types import Type


def script_kernel(text: str, file: str, name: str | None, precision: Type, *, package: str = "") -> Kernel:
    """Run the text as a module, and return its kernel or function called `name`.

    Without a name, the kernel is the one that `lab.kernel` or `lab.optimize` marks, or else the function that no other
    calls. A function without parameters, such as a script's `main`, counts neither as a kernel nor as a caller.
    """
    namespace = run_script(text, file, package)
    functions = _functions_defined_in(file, namespace)
    kernels = {key: value for key, value in namespace.items() if isinstance(value, Kernel)}
    optimized = [key for key in functions if getattr(namespace[key], "_marks_a_kernel", False)]
    if name is not None:
        eligible = [*functions, *kernels]
    elif kernels or optimized:
        eligible = [*kernels, *optimized]
    else:
        with_parameters = {key: each for key, each in functions.items() if inspect.signature(each).parameters}
        eligible = _uncalled(with_parameters) or list(functions)
    chosen = pick([((key,), key) for key in eligible], name, Path(file).name)
    if chosen in functions:
        return python_kernel(functions[chosen], chosen, precision)
    kernel = kernels[chosen]
    has_default_name = kernel.name == "kernel"
    return replace(kernel, name=chosen) if has_default_name else kernel


def run_script(text: str, file: str, package: str = "") -> dict[str, Any]:
    """Execute the text, with `math` and `np` already imported, and return its global variables.

    Whatever the text raises becomes a LabError that gives the line. A relative import starts from `package`.
    """
    origin = Path(file).name
    # The line cache is where `capture` will look for the source of the functions.
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    # Dataclasses look their module up by name, so `__name__` must name a module that exists.
    namespace: dict[str, Any] = {"__name__": __name__, "__file__": file, "math": math, "np": numpy}
    namespace["__package__"] = package
    try:
        exec(compile(text, file, "exec", dont_inherit=True), namespace)
    except LabError:
        raise
    except SyntaxError as error:
        # Python gives no line for a NUL, which is how UTF-16 without a byte-order mark looks.
        line = error.lineno or text.partition("\0")[0].count("\n") + 1
        raise LabError(f"{origin}, line {line}: {error.msg}.") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        where = f"{origin}, line {lines[-1]}" if lines else origin
        raise LabError(f"{where}: running it raised {type(error).__name__}: {error}") from error
    return namespace


def _functions_defined_in(file: str, namespace: dict[str, Any]) -> dict[str, types.FunctionType]:
    functions = {}
    for name, value in namespace.items():
        function = without_numba(value)
        if isinstance(function, types.FunctionType) and function.__code__.co_filename == file:
            functions[name] = function
    return functions


def _uncalled(functions: dict[str, types.FunctionType]) -> list[str]:
    """Return the names of the functions that no other among them mentions."""
    mentioned: set[str] = set()
    for name, function in functions.items():
        mentioned |= _globals_read(function.__code__) - {name}
    return [name for name in functions if name not in mentioned]


def _globals_read(code: types.CodeType) -> set[str]:
    """Return the global names that the code reads. An attribute, as in `np.sinc`, is none."""
    names = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    nested = [_globals_read(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return names.union(*nested)
