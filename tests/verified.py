"""Runs the IR's verifier on what each front end and each pass returns, in every test.

A front end or a pass is any function or method of the package that is annotated to return a `Function`, so a new one
is covered without being listed. `conftest.py` calls `install` before any test module imports one.
"""

import functools
import importlib
import inspect
import pkgutil
import sys
import weakref

from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.verify import verify

# `import poseidon_lab` need not load all of these.
_PACKAGES = ("ir", "frontends", "emit", "targets", "reference", "profiling", "products")
# Passes make drafts with these, in which a value may still lack its definition. The clean-ups in
# `passes` are left out for the sake of time: every pass ends with some, and is verified then.
_STEPS_OF_PASSES = {Builder.finish, Function.map_instructions, Rewriter.run}

_verified = weakref.WeakSet()


def install():
    for package in _PACKAGES:
        path = importlib.import_module(f"poseidon_lab.{package}").__path__
        for module in pkgutil.walk_packages(path, f"poseidon_lab.{package}."):
            importlib.import_module(module.name)
    # A function has one wrapper however many modules import it, so that it still pickles by its name.
    wrapper = functools.cache(verifying)
    for namespace in _namespaces():
        for name, member in list(vars(namespace).items()):
            if is_pass(member):
                setattr(namespace, name, wrapper(member))


def _namespaces():
    """The package's loaded modules, and the classes that they define."""
    for name, module in list(sys.modules.items()):
        if name.startswith("poseidon_lab."):
            yield module
            yield from (x for x in vars(module).values() if inspect.isclass(x) and x.__module__ == name)


def is_pass(member):
    if not inspect.isfunction(member) or member.__annotations__.get("return") not in (Function, "Function"):
        return False
    return member not in _STEPS_OF_PASSES and member.__module__ != passes.__name__


def verifying(make):
    """`make`, with a verification of each function that it returns."""

    @functools.wraps(make)
    def wrapper(*args, **kwargs):
        function = make(*args, **kwargs)
        if function not in _verified:
            verify(function)
            _verified.add(function)
        return function

    return wrapper
