"""Find a package's public functions, and capture the calls that their docstrings' examples make."""

import ast
import contextlib
import copy
import dataclasses
import doctest
import importlib
import inspect
import linecache
import os
import pkgutil
import random
import re
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

from ..comparison import is_floating, leaves

CACHE = Path(tempfile.gettempdir(), "poseidon-lab-libraries")
# A module is not searched if its name starts with one of these. The last three are where some packages
# repeat all their functions under wrappers.
UNSEARCHED = ("_", "test", "conftest", "setup", "example", "plot", "numba", "vectorized", "units")


@dataclasses.dataclass(frozen=True)
class DocumentedCall:
    args: tuple
    kwargs: dict
    source: str


def public_modules(name):
    """Yield a module and the public modules below it, each before its children."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = importlib.import_module(name)
    except Exception:
        if "." not in name:
            raise
        # This module needs an optional dependency.
        return
    yield module
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not child.name.startswith(UNSEARCHED):
            yield from public_modules(f"{name}.{child.name}")


def documented_functions(package):
    """Return the names of the package's public Python functions that have examples, one name for each."""
    names = {}
    for module in public_modules(package):
        for attribute in sorted(getattr(module, "__all__", vars(module))):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    function = getattr(module, attribute)
                inner = inspect.unwrap(function)
            except Exception:
                continue
            if attribute.startswith("_") or not inspect.isfunction(inner):
                continue
            is_its_own = (inner.__module__ or "").partition(".")[0] == package
            if is_its_own and ">>>" in (function.__doc__ or ""):
                names.setdefault(inner, f"{module.__name__}:{attribute}")
    return list(names.values())


def function_named(name):
    module, _, attribute = name.partition(":")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return getattr(importlib.import_module(module), attribute)


def is_plain_float(value):
    """A subclass of the array, which may carry units or a mask, does not count."""
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
        return False
    return is_floating(value)


def is_all_floats(result):
    if isinstance(result, tuple | list):
        return bool(result) and all(map(is_all_floats, result))
    return is_plain_float(result)


class WatchCalls(ast.NodeTransformer):
    """Turn `f(x)` into `__watch__(f)(x)`, but leave the functions that an example defines as they are."""

    def visit_Call(self, node):
        self.generic_visit(node)
        node.func = ast.Call(ast.Name("__watch__", ast.Load()), [node.func], [])
        return node

    def visit_Lambda(self, node):
        return node

    def visit_FunctionDef(self, node):
        return node


@contextlib.contextmanager
def example_surroundings():
    """Seed what examples draw at random, and keep the files that they write in a folder of their own."""
    home = CACHE / "home"
    home.mkdir(parents=True, exist_ok=True)
    default_rng = np.random.default_rng
    random.seed(0)
    np.random.seed(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, HOME=str(home), XDG_CACHE_HOME=str(home), MPLBACKEND="agg"),
        mock.patch("numpy.random.default_rng", lambda seed=None: default_rng(0 if seed is None else seed)),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        yield


def examples_of(function):
    # Some packages have doctest options of their own, which the parser refuses unless it knows them.
    for option in re.findall(r"[+-]([A-Z_]+)", function.__doc__):
        doctest.register_optionflag(option)
    return doctest.DocTestParser().get_examples(function.__doc__)


def run_example(source, filename, namespace):
    # With this entry, `inspect` finds the source of a function that the example defines.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    tree = ast.fix_missing_locations(WatchCalls().visit(ast.parse(source)))
    exec(compile(tree, filename, "exec"), namespace)


def first_float_call(function):
    """Return the examples' first call that takes a float and returns only floats, or None."""
    calls = []

    def recorded(*args, **kwargs):
        before = copy.deepcopy((args, kwargs))
        result = function(*args, **kwargs)
        takes_float = any(is_plain_float(leaf) for _, leaf in leaves(before))
        if takes_float and is_all_floats(result):
            calls.append(before)
        return result

    # The examples see what doctest would give them. Many also take NumPy and their own package as imported.
    inner = inspect.unwrap(function)
    package = inner.__module__.partition(".")[0]
    namespace = {"np": np, package: importlib.import_module(package), **inner.__globals__}
    namespace[function.__name__] = function
    namespace["__watch__"] = lambda callee: recorded if callee is function else callee
    with example_surroundings():
        for index, example in enumerate(examples_of(function)):
            if example.options.get(doctest.SKIP):
                continue
            with contextlib.suppress(Exception):
                run_example(example.source, f"<example {index} of {function.__name__}>", namespace)
            if calls:
                return DocumentedCall(*calls[0], example.source.strip())
    return None
