"""`lab.kernel` and `lab.load`: from what a user has to a `Kernel`."""

import hashlib
import linecache
import math
import re
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from textwrap import dedent
from typing import Any, overload

import numpy

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text, user_path
from poseidon_lab.frontends import fpcore, llvm
from poseidon_lab.frontends.llvm.clang import split_flags
from poseidon_lab.frontends.picking import pick
from poseidon_lab.frontends.python import python_kernel
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.types import BY_FORMAT_NAME, F64, Type

_SUFFIXES = (".py", ".fpcore", *llvm.SUFFIXES)
# A path from a home folder: alone, or as the value of a flag such as -I~/include or --sysroot=~/cross.
# In a macro's definition, such as -DMASK=~bits, the tilde is C's operator.
_FROM_HOME = re.compile(r"(-[ILFB]|-i[a-z]+|--?(?![DU])[\w-]+=|@|)(~.*)")


@overload
def kernel(*, name: str | None = None, precision: str = "binary64") -> Callable[[Any], Kernel]: ...
@overload
def kernel(
    source: Any, args: Sequence[Any] | None = None, *, name: str | None = None, precision: str = "binary64"
) -> Kernel: ...
def kernel(
    source: Any = None,
    args: Sequence[Any] | None = None,
    *,
    name: str | None = None,
    precision: str = "binary64",
) -> Kernel | Callable[[Any], Kernel]:
    """Make a kernel from a Python function, a SymPy expression, or Python or FPCore source text.

    Works as a decorator, with or without options. `args` orders the symbols of a SymPy expression.
    `precision="binary32"` is the format of the float arguments that have no annotation.
    `name` names the kernel, or picks one where the text holds several.
    """
    if source is None:
        return lambda function: kernel(function, None, name=name, precision=precision)
    if precision not in BY_FORMAT_NAME:
        raise LabError(f"precision={precision!r} is not one of {', '.join(BY_FORMAT_NAME)}.")
    type_ = BY_FORMAT_NAME[precision]
    if isinstance(source, Kernel):
        return source
    if isinstance(source, str):
        if source.lstrip().startswith(("(", ";")):
            return _from_fpcore(source, "<text>", name)
        if source.endswith(_SUFFIXES) and "\n" not in source:
            return load(source, name)
        # Each text gets a name of its own, since Python finds a function's source by that name.
        origin = f"<text {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
        return _from_python(dedent(source), origin, name, type_)
    if isinstance(function := getattr(source, "py_func", source), types.FunctionType):
        return python_kernel(function, name, type_)
    if isinstance(source, list | tuple) or type(source).__module__.startswith("sympy."):
        from poseidon_lab.frontends.symbolic import sympy_kernel

        listed = [args] if getattr(args, "is_Symbol", False) else args
        return sympy_kernel(source, listed, name or "kernel", type_)
    raise LabError(
        f"A kernel cannot be made from a {type(source).__name__}. Pass a plain Python function, a SymPy "
        "expression or source text, or use lab.load for a file."
    )


def load(
    path: str | PathLike[str], name: str | None = None, *, flags: str | Sequence[str] | None = None
) -> Kernel:
    """Read a kernel from a .py, .fpcore, .ll, .bc, .c, .cpp or .cu file; `name` picks one of several.

    A .py file is run, as by `import`, so that its constants and helpers exist. `flags` go to clang, after
    -O2 -g -fno-vectorize -fno-slp-vectorize.
    """
    file = user_path(path)
    if file.suffix.lower() in llvm.SUFFIXES:
        words = split_flags(flags) if isinstance(flags, str) else map(str, flags or ())
        return llvm.load_compiled(file, name, list(map(_with_home_folder, words)))
    if file.suffix.lower() not in _SUFFIXES:
        raise LabError(f"{file}: a kernel's file must end in one of {', '.join(_SUFFIXES)}.")
    if flags:
        raise LabError(f"flags= is for C, C++ and CUDA files, and {file.name} is none.")
    if file.suffix.lower() == ".fpcore":
        return _from_fpcore(read_text(file), file.name, name)
    folder = str(file.resolve().parent)
    sys.path.insert(0, folder)
    try:
        return _from_python(read_text(file), str(file.resolve()), name, F64)
    finally:
        sys.path.remove(folder)


def _with_home_folder(flag: str) -> str:
    """No shell sees the flags, and none would expand a tilde in the middle of a word."""
    found = _FROM_HOME.fullmatch(flag)
    return f"{found[1]}{user_path(found[2])}" if found else flag


def _from_fpcore(text: str, origin: str, name: str | None) -> Kernel:
    cores = fpcore.read_cores(text, origin)
    return fpcore.core_kernel(pick([((c.name, c.identifier), c) for c in cores], name, origin), cores)


def _from_python(text: str, file: str, name: str | None, precision: Type) -> Kernel:

    origin = Path(file).name
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    # Dataclasses look their module up by name, so the name is that of one that exists.
    namespace: dict[str, Any] = {"__name__": __name__, "__file__": file, "math": math, "np": numpy}
    try:
        exec(compile(text, file, "exec", dont_inherit=True), namespace)
    except LabError:
        raise
    except SyntaxError as error:
        # Python gives no line for a NUL, which is how UTF-16 without a byte-order mark looks.
        line = error.lineno or text.partition("\0")[0].count("\n") + 1
        raise LabError(f"{origin}, line {line}: {error.msg}.") from None
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        where = f"{origin}, line {lines[-1]}" if lines else origin
        raise LabError(f"{where}: running it raised {type(error).__name__}: {error}") from error
    functions = {
        key: function
        for key, value in namespace.items()
        if isinstance(function := getattr(value, "py_func", value), types.FunctionType)
        and function.__code__.co_filename == file
    }
    kernels = {key: value for key, value in namespace.items() if isinstance(value, Kernel)}
    if name is None:
        # A decorator marks the kernel; failing that, it is the function that no other calls.
        called = {used for function in functions.values() for used in function.__code__.co_names}
        functions = {} if kernels else {k: f for k, f in functions.items() if k not in called} or functions
    found: dict[str, Any] = functions | kernels
    key = pick([((key,), key) for key in found], name, origin)
    if key in kernels:
        return replace(kernels[key], name=key) if kernels[key].name == "kernel" else kernels[key]
    return python_kernel(found[key], key, precision)
