"""Builds a package with the compiler alone, which is quicker than pip, and imports it."""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import unittest
import warnings

import numpy as np
from support import explore


def explored(function, *inputs, **options):
    """Return a study without a search."""
    with warnings.catch_warnings(action="ignore"):
        return explore(function, *inputs, enable_rewrites=False, enable_pt=False, **options)


def build(folder):
    """Put the compiled binding beside the package's modules, and return their folder."""
    [package] = (path.parent for path in (folder / "src").glob("*/__init__.py"))
    includes = [f"-I{np.get_include()}", f"-I{sysconfig.get_path('include')}"]
    sources = [folder / "binding" / "binding.c", *(folder / "c").glob("*.c")]
    # These tests are about the calls, and the bits do not depend on the level of optimization.
    flags = ["-O0", "-Wall", "-Werror=implicit-function-declaration", "-shared", "-fPIC", "-pthread"]
    command = [os.environ.get("CC", "gcc"), *flags, *includes, *sources, "-lm", "-o", package / "_binding.so"]
    subprocess.run(command, check=True)
    return package


def load(path, name):
    for known in [each for each in sys.modules if each.partition(".")[0] == name]:
        del sys.modules[known]
    spec = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def imported(folder):
    package = build(folder)
    return load(package / "__init__.py", package.name)


def own_test(folder):
    """Run the test of a package that has been imported, and return its outcome."""
    [path] = folder.glob("test_*.py")
    tests = unittest.defaultTestLoader.loadTestsFromModule(load(path, "the_package_s_test"))
    outcome = unittest.TestResult()
    tests.run(outcome)
    assert outcome.testsRun
    return outcome


def packaged(choice, folder, **options):
    """Return the module of the choice's package, which has passed its own test."""
    module = imported(choice.package(folder, **options))
    outcome = own_test(folder)
    assert outcome.wasSuccessful(), "\n".join(text for _, text in outcome.failures + outcome.errors)
    return module
