"""Is a call's work done in Python, or handed to compiled code that has no Python source?

Python's standard library, NumPy's core and the ufuncs of `scipy.special` are the operations that numeric
Python is written in. Any other compiled function counts as a hand-over: a package's extension, LAPACK, an
FFT, a random generator. So does opening a file. Nothing here depends on what the lab supports.

A profiler hook sees no call of a ufunc, or of Cython or Fortran code. So each line that runs is also
searched for names, such as `_backend.solve`, that stand for such a function.
"""

import dis
import inspect
import io
import sys
import types

import numpy as np
import scipy.special

ELEMENTARY_UFUNCS = {
    value
    for module in (np, np._core.umath, scipy.special, scipy.special._ufuncs)
    for value in vars(module).values()
    if isinstance(value, np.ufunc)
}
COMPILED_TYPES = (
    "builtin_function_or_method",
    "cython_function_or_method",
    "fused_cython_function",
    "fortran",
)
# Numba compiles Python source, so its own workings are not looked into. Neither are those of an import.
UNWATCHED_PACKAGES = ("numba", "llvmlite", "importlib")


def home_of(function):
    """Return the name of the module that a compiled function or method comes from."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, types.ModuleType):
        return owner.__name__
    if getattr(function, "__module__", None):
        return function.__module__
    if owner is None:
        return "an extension"
    classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
    for each in classes:
        # A method in Python of the same name is an override, which has called this one through `super`.
        method = vars(each).get(function.__name__)
        if method is not None and not inspect.isfunction(method):
            return each.__module__
    return "builtins"


def hand_over(value):
    """Name the value if it is a compiled function beyond the elementary ones, or return None."""
    if isinstance(value, classmethod | staticmethod | types.MethodType):
        return hand_over(value.__func__)
    if value is io.open:
        return "open"
    if isinstance(value, np.ufunc):
        wraps_python = all("O" in signature for signature in value.types)
        if value in ELEMENTARY_UFUNCS or wraps_python:
            return None
        return value.__name__
    if type(value).__name__ not in COMPILED_TYPES:
        return None
    home = home_of(value)
    if home.partition(".")[0] in (*sys.stdlib_module_names, *UNWATCHED_PACKAGES):
        return None
    if home == "numpy" or home.startswith("numpy._core"):
        return None
    return f"{home}.{getattr(value, '__name__', '')}"


def named_values(frame):
    """Yield what the names and dotted names on the frame's current line stand for, running no code."""
    value = None
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.positions.lineno != frame.f_lineno:
            continue
        if instruction.opname == "LOAD_GLOBAL":
            value = frame.f_globals.get(instruction.argval)
        elif instruction.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            value = frame.f_locals.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            value = inspect.getattr_static(value, instruction.argval, None)
        else:
            value = None
        yield value


def first_hand_over(run):
    """Call `run`, and name the first compiled function that it hands work to, or return None."""
    found = []
    seen_lines = set()

    def is_watched(frame):
        return frame.f_globals.get("__name__", "").partition(".")[0] not in UNWATCHED_PACKAGES

    def on_c_call(frame, event, function):
        if event == "c_call" and is_watched(frame):
            found.extend(filter(None, [hand_over(function)]))

    def on_line(frame, event, _):
        if found or not is_watched(frame):
            return None
        line = (frame.f_code, frame.f_lineno)
        if event == "line" and line not in seen_lines:
            seen_lines.add(line)
            found.extend(filter(None, map(hand_over, named_values(frame))))
        return on_line

    sys.setprofile(on_c_call)
    sys.settrace(on_line)
    try:
        run()
    finally:
        sys.settrace(None)
        sys.setprofile(None)
    return found[0] if found else None
