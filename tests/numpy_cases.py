"""Reads the cases of frontends/partial/numpy_cases.txt, draws arguments for them, and compares outcomes."""

import ast
import linecache
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.linalg

DTYPES = {
    "any": ["float64", "float32", "int64", "int32", "bool", "complex128", "complex64"],
    "numbers": ["float64", "float32", "int64", "int32", "complex128"],
    "inexact": ["float64", "float32", "complex128"],
    "ordered": ["float64", "float32", "int64", "int32", "bool"],
    "real": ["float64", "float32", "int64", "int32"],
    "floats": ["float64", "float32"],
    "integers": ["int64", "int32"],
    "float64": ["float64"],
}
# These are the shapes of the variables, over the sizes n, m and k, which are variables too. `_draw` says which
# have special values. x and y are Python's floats.
SHAPES = {
    **{"s": "", "v": "n", "w": "n", "u": "m", "p": "3", "t": "n"},
    **{"A": "nm", "B": "nm", "C": "mk", "P": "n3", "T": "knm", "S": "nn", "Q": "knn", "N": "nm", "G": "nm"},
    **{"mask": "n", "M": "nm", "i": "k", "j": "n", "J": "nm"},
}
VARIABLES = [*SHAPES, "n", "m", "k", "x", "y"]


@dataclass(frozen=True)
class Case:
    text: str
    dtypes: tuple
    is_slow: bool = False

    @property
    def names(self):
        """The names in the table that the case may call."""
        attributes = [node for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.Attribute)]
        names = set()
        for node in attributes:
            spelled = ast.unparse(node)
            if re.fullmatch(r"np\.[\w.]+", spelled):
                names.add("numpy" + spelled.removeprefix("np"))
            else:
                names |= {f"numpy.ndarray.{node.attr}", f"numpy.{node.attr}"}
        return names

    @property
    def parameters(self):
        used = {node.id for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.Name)}
        return [name for name in VARIABLES if name in used]

    @property
    def source(self):
        statements = ast.parse(self.text).body
        if isinstance(statements[-1], ast.Expr):
            statements[-1] = ast.Return(statements[-1].value)
        lines = [f"def case({', '.join(self.parameters)}):", *map(ast.unparse, statements)]
        return "\n    ".join(lines) + "\n"

    @property
    def is_specialized(self):
        """Whether the kernel serves only the sizes that it was compiled for."""
        return self.text.endswith("# specialized")

    @property
    def parts(self):
        """A case for each of the expressions in a line that is a tuple."""
        [*others, last] = ast.parse(self.text).body
        if others or not isinstance(getattr(last, "value", None), ast.Tuple) or self.is_specialized:
            return [self]
        return [Case(ast.unparse(part), self.dtypes) for part in last.value.elts]

    def function(self):
        """Return the function, with its source where `inspect` finds it."""
        name = f"<case {self.text}>"
        linecache.cache[name] = (len(self.source), None, self.source.splitlines(keepends=True), name)
        namespace = {"np": np, "scipy": scipy, "__name__": __name__}
        exec(compile(self.source, name, "exec"), namespace)
        return namespace["case"]

    def arguments(self, dtype, sizes, rng):
        sizes = dict(zip("nmk", sizes))
        return [_draw(name, np.dtype(dtype), sizes, rng) for name in self.parameters]


def read_cases():
    cases = []
    for line in (Path(__file__).parent / "frontends/partial/numpy_cases.txt").read_text().splitlines():
        if line.startswith("["):
            heading = line.strip("[]").split(", ")
        elif line and not line.startswith("#"):
            cases.append(Case(line, tuple(DTYPES[heading[0]]), "slow" in heading))
    return cases


def _numbers(shape, dtype, rng):
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "i":
        return np.asarray(rng.integers(-4, 5, shape), dtype)
    if dtype.kind == "c":
        return np.asarray(rng.uniform(-2, 2, shape) + 1j * rng.uniform(-2, 2, shape), dtype)
    return np.asarray(rng.uniform(-3, 3, shape), dtype)


def _draw(name, dtype, sizes, rng):
    if name in sizes:
        return sizes[name]
    if name in ("x", "y"):
        return float(rng.uniform(-2, 2))
    shape = tuple(sizes[letter] if letter in sizes else int(letter) for letter in SHAPES[name])
    n = sizes["n"]
    values = _numbers(shape, dtype, rng)
    if name == "s":
        # A single truth value is fixed, so it must not differ between calls.
        return np.True_ if dtype.kind == "b" else values[()]
    if name in ("mask", "M"):
        values = rng.random(shape) < 0.6
    elif name in ("i", "J"):
        # These are indices into an axis of length n.
        values = rng.integers(0, max(n, 1), shape)
    elif name == "j":
        values = rng.integers(0, 4, shape)
    elif name == "t":
        # This rises, and is never 0.
        values = np.cumsum(rng.uniform(0.3, 1, shape)) - 2
    elif name in ("S", "Q"):
        # These are far from singular, and need pivoting.
        values = (values + 6 * n * np.eye(n)[rng.permutation(n)]).astype(dtype)
    elif name in ("N", "G"):
        # G has gaps, and N has infinities too.
        special = [np.nan, np.nan, np.inf, -np.inf] if name == "N" else [np.nan]
        values = np.where(rng.random(shape) < 0.25, rng.choice(special, shape), values).astype(dtype)
    return _with_strides(values, rng)


def _with_strides(values, rng):
    """Return the same elements in C order, in Fortran order, reversed in memory, or with gaps between them."""
    layout = rng.integers(4)
    if layout == 0:
        return values
    if layout == 1:
        return np.asfortranarray(values)
    if layout == 2:
        return np.flip(np.flip(values).copy())
    return np.repeat(values, 2, axis=-1)[..., ::2]


def outcome(function, arguments):
    """Return the function's result and what it left in its arguments, or else the exception that it raised."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            return function(*arguments), arguments
        except Exception as error:
            return error


def assert_same(got, expected, where, tolerance):
    """Compare structure, types, dtypes and shapes exactly, and floats to within the tolerance of the largest."""
    assert type(got) is type(expected), f"{where}: {got!r} is not of the type of {expected!r}"
    if isinstance(expected, tuple | list):
        assert len(got) == len(expected), where
        for position, (left, right) in enumerate(zip(got, expected)):
            assert_same(left, right, f"{where}[{position}]", tolerance)
        return
    got = np.asarray(got)
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), f"{where}: {got!r} is not {expected!r}"
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, expected, err_msg=where)
        return
    tolerance = max(tolerance, 200 * float(np.finfo(expected.dtype).eps))
    sizes = np.abs(expected[np.isfinite(expected)])
    scale = max(float(np.median(sizes)), 1.0) if sizes.size else 1.0
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * scale, err_msg=where)
