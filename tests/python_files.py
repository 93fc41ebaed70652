"""Writes a Python file, explores a function of it, and applies the patch with git."""

import importlib.util
import linecache
import shutil
import subprocess
import textwrap

import pytest
from support import as_written


def imported(path):
    """Run a file as a new module. It is compiled from its text, since cached bytecode may miss a quick edit."""
    linecache.checkcache(str(path))
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(path.stem, path))
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


class File:
    """A user's file. `old` is its module, and after `apply`, `new` is the patched one."""

    def __init__(self, folder, text, name="model.py"):
        self.path = folder / name
        self.before = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
        self.path.write_bytes(self.before)
        self.old = imported(self.path)

    def rewrite(self, function, inputs, formula):
        """Apply the patch that puts a formula in the place of a function's own."""
        return self.apply(as_written(function, inputs).add_rewrite(formula))

    def apply(self, choice):
        if not shutil.which("git"):
            pytest.skip("needs git")
        self.patch = choice.patch(self.path.parent)
        data = self.patch.encode("utf-8", "surrogateescape")
        subprocess.run(["git", "apply"], input=data, cwd=self.path.parent, check=True)
        self.after = self.path.read_bytes()
        self.new = imported(self.path)
        return self.new

    @property
    def removed(self):
        lines = self.patch.split("\n")[3:]
        return [line[1:].strip() for line in lines if line.startswith("-")]
