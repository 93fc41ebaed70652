"""A loop as gcc compiles it: with -Ofast as the peer, and in long double as the reference."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np

from poseidon_lab.ir.operators import OPERATORS

FAST = ["-Ofast", "-march=native"]
SCALARS = {
    "int": ctypes.c_int,
    "long": ctypes.c_long,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "long double": ctypes.c_longdouble,
    "void": None,
}
FUNCTION = re.compile(rf"\b({'|'.join(OPERATORS)}|fmin|fmax)f?\(")


class GccLoop:
    """A compiled function. `bound` gives a call of it, which changes the arrays in place."""

    def __init__(self, text, name, path, flags):
        path.with_suffix(".c").write_text(text)
        # Linking with -Ofast would make this whole process flush subnormal numbers.
        subprocess.run(["gcc", *flags, "-fPIC", "-c", path.with_suffix(".c"), "-o", f"{path}.o"], check=True)
        subprocess.run(["gcc", "-shared", f"{path}.o", "-o", f"{path}.so", "-lmvec", "-lm"], check=True)
        result, parameters = re.search(rf"(?m)^([\w ]+) {name}\(([^)]*)\)", text).groups()
        self._function = getattr(ctypes.CDLL(f"{path}.so"), name)
        self._function.restype = SCALARS[result]
        self._types = {}
        for parameter in parameters.split(","):
            *words, argument = parameter.replace("*", " * ").split()
            self._types[argument] = ctypes.c_void_p if "*" in words else SCALARS[" ".join(words)]

    def bound(self, arguments):
        values = [
            type_(arguments[name].ctypes.data if type_ is ctypes.c_void_p else arguments[name])
            for name, type_ in self._types.items()
        ]
        return lambda: self._function(*values)


def peers(loop, folder):
    """Return the loop at gcc's own vector width, and at the widest."""
    widths = {"own": [], "widest": ["-mprefer-vector-width=512"]}
    return [
        GccLoop(loop.text, loop.name, Path(folder, f"{loop.name}_{width}"), FAST + flags)
        for width, flags in widths.items()
    ]


def reference(loop, folder):
    """Return a function that runs the loop in long double, and gives its result and its arrays afterwards."""
    text = FUNCTION.sub(r"\1l(", re.sub(r"\b(float|double)\b", "long double", loop.text))
    compiled = GccLoop(text, loop.name, Path(folder, f"{loop.name}_reference"), ["-O1"])

    def run(arguments):
        wide = {
            name: value.astype(np.longdouble) if isinstance(value, np.ndarray) else value
            for name, value in arguments.items()
        }
        return compiled.bound(wide)(), wide

    return run
