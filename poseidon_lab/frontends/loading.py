"""`lab.kernel` and `lab.load`: from what a user has to a `Kernel`."""

import hashlib
import re
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from textwrap import dedent
from typing import Any, overload

from poseidon_lab.errors import LabError, refusal_of
from poseidon_lab.files import read_text, split_flags, user_path
from poseidon_lab.frontends import fpcore, llvm
from poseidon_lab.frontends.picking import pick
from poseidon_lab.frontends.python import python_kernel, script_kernel
from poseidon_lab.frontends.python.capture import without_numba
from poseidon_lab.frontends.symbolic import sympy_kernel
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.types import BY_FORMAT_NAME, F64, Type

_SUFFIXES = (".py", ".fpcore", *llvm.SUFFIXES)
# This matches a path from a home folder: alone, or as the value of a flag such as -I~/include or --sysroot=~/cross.
# It leaves out a macro's definition, such as -DMASK=~bits, where the tilde is C's operator.
_PATH_FROM_HOME = re.compile(r"(?P<flag>-[ILFB]|-i[a-z]+|--?(?![DU])[\w-]+=|@|)(?P<path>~.*)")
_GIVE_A_CALL = (
    "Without an example call, the lab reads only plain scalar Python. It reads NumPy and much more if you give it "
    "the function itself, with no @lab.kernel, and a call: lab.explore(function, lab.call(x, y))."
)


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

    It works as a decorator, with or without options. `args` orders the symbols of a SymPy expression.
    `precision="binary32"` is the format of the float arguments that have no annotation.
    `name` names the kernel, or picks one where the text holds several.

    >>> import poseidon_lab as lab
    >>> lab.kernel("(FPCore gap (x) (- (sqrt (+ x 1)) (sqrt x)))")
    <Kernel gap(x): 4 operations>
    """
    if source is None:
        return lambda function: kernel(function, None, name=name, precision=precision)
    with pointing_to_calls():
        return _make(source, args, name, precision)


def _make(source: Any, args: Sequence[Any] | None, name: str | None, precision: str) -> Kernel:
    if precision not in BY_FORMAT_NAME:
        raise LabError(f"precision={precision!r} is not one of {', '.join(BY_FORMAT_NAME)}.")
    type_ = BY_FORMAT_NAME[precision]
    if isinstance(source, Kernel):
        return source
    if isinstance(source, str):
        return _from_text(source, name, type_)
    function = without_numba(source)
    if isinstance(function, types.FunctionType):
        return python_kernel(function, name, type_)
    if isinstance(source, list | tuple) or type(source).__module__.startswith("sympy."):
        return sympy_kernel(source, args, name or "kernel", type_)
    raise refusal_of(
        source if callable(source) else None,
        f"A kernel cannot be made from a {type(source).__name__}. Pass a plain Python function, a SymPy "
        "expression or source text, or use lab.load for a file.",
    )


def load(
    path: str | PathLike[str], name: str | None = None, *, flags: str | Sequence[str] | None = None
) -> Kernel:
    """Read a kernel from a .py, .fpcore, .ll, .bc, .c, .cpp or .cu file; `name` picks one of several.

    A .py file is run, as by `import`, so that its constants and helpers exist. `flags` go to clang, after
    -O2 -g -fno-vectorize -fno-slp-vectorize.

    >>> lab.load("data/examples.fpcore", "unit vector").arguments
    ('x', 'y')
    """
    with pointing_to_calls():
        return _load(path, name, flags)


def _load(path: str | PathLike[str], name: str | None, flags: str | Sequence[str] | None = None) -> Kernel:
    file = user_path(path)
    suffix = file.suffix.lower()
    if suffix in llvm.SUFFIXES:
        return llvm.load_compiled(file, name, _clang_arguments(flags or ()))
    if suffix not in _SUFFIXES:
        raise LabError(f"{file}: a kernel's file must end in one of {', '.join(_SUFFIXES)}.")
    if flags:
        raise LabError(f"flags= is for C, C++ and CUDA files, and {file.name} is none.")
    if suffix == ".fpcore":
        return _from_fpcore(read_text(file), file.name, name)
    return _from_python_file(file, name)


@contextmanager
def pointing_to_calls() -> Iterator[None]:
    """If the block refuses a Python function that it read without calls, say in the error how to give one."""
    try:
        yield
    except LabError as refusal:
        if refusal.function is not None and _GIVE_A_CALL not in str(refusal):
            refusal.args = (f"{refusal}\n{_GIVE_A_CALL}",)
        raise


def read_kernel(source: Any, name: str | None = None) -> Kernel:
    """Load the kernel if `source` is a path, and otherwise make it as `lab.kernel` does."""
    if isinstance(source, PathLike):
        return _load(source, name)
    if source is None:
        raise LabError("None is not a kernel.")
    return _make(source, None, name, "binary64")


def _from_text(text: str, name: str | None, precision: Type) -> Kernel:
    """Make a kernel from a string, which is FPCore, the path of a file, or Python."""
    if text.lstrip().startswith(("(", ";")):
        return _from_fpcore(text, "<text>", name)
    if text.endswith(_SUFFIXES) and "\n" not in text:
        return _load(text, name)
    # Each text gets a distinct file name, since Python finds a function's source by that name.
    digest = hashlib.sha256(text.encode()).hexdigest()
    return script_kernel(dedent(text), f"<text {digest[:8]}>", name, precision)


def _from_fpcore(text: str, origin: str, name: str | None) -> Kernel:
    """Make a kernel from the FPCore called `name` in the text. `origin` names the text in errors."""
    cores = fpcore.read_cores(text, origin)
    options = [((core.name, core.identifier), core) for core in cores]
    return fpcore.core_kernel(pick(options, name, origin), cores)


def _from_python_file(file: Path, name: str | None) -> Kernel:
    """Make a kernel from a Python file, which may import the modules beside it, and its package, while it runs."""
    path = file.resolve()
    package: list[str] = []
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        package.insert(0, root.name)
        root = root.parent
    folders = [str(path.parent), str(root)]
    sys.path[:0] = folders
    try:
        return script_kernel(read_text(file), str(path), name, F64, package=".".join(package))
    finally:
        for folder in folders:
            sys.path.remove(folder)


def _clang_arguments(flags: str | Sequence[str]) -> list[str]:
    """Return the user's flags as a list of arguments for clang."""
    words = split_flags(flags) if isinstance(flags, str) else [str(flag) for flag in flags]
    return [_with_home_expanded(word) for word in words]


def _with_home_expanded(flag: str) -> str:
    """Return the flag with `~` expanded where it begins a path, since no shell is there to expand it."""
    if match := _PATH_FROM_HOME.fullmatch(flag):
        return f"{match['flag']}{user_path(match['path'])}"
    return flag
