"""Gathers all the files of a package."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources

from poseidon_lab.calls.launching import Version
from poseidon_lab.calls.passing import Passing
from poseidon_lab.emit.notes import Notes
from poseidon_lab.emit.numba.printer import string_literal
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.packages.binding_header import binding_header
from poseidon_lab.packages.calling import Calling
from poseidon_lab.packages.cupy.submodule import PAGE_SECTION, TEST_ON_THE_GPU, cuda_submodule
from poseidon_lab.packages.library import c_library
from poseidon_lab.packages.names import Names
from poseidon_lab.packages.page import page
from poseidon_lab.packages.python.example_call import example_call
from poseidon_lab.packages.python.module import python_module
from poseidon_lab.packages.stored_points import StoredPoints, archive
from poseidon_lab.solve.scoring import Score

_PYPROJECT = """\
[build-system]
requires = ["setuptools>=61", "numpy>=2.0"]
build-backend = "setuptools.build_meta"

[project]
name = "{distribution}"
version = "1.0+{digest}"
description = "{function} as compiled code"
readme = "README.md"
requires-python = ">=3.10"
dependencies = ["numpy>=2.0"]

[tool.setuptools]
packages = {packages}
package-dir = {{"" = "src"}}
package-data = {{"*" = ["*.cu", "*.json"]}}
"""
_END_OF_TESTS = '\n\nif __name__ == "__main__":'
# So many hexadecimal digits of a hash tell one package from another.
_DIGEST_DIGITS = 12
_MANIFEST = """\
graft binding
graft c
include test_*.py stored_points.npz
"""


@dataclass(frozen=True, eq=False)
class Contents:
    """All that a package is made from."""

    names: Names
    version: Version
    calling: Calling
    # This is the original's docstring, or empty.
    doc: str
    notes: Notes
    stated: Score
    stored: StoredPoints
    # The study held these scalar parameters at one value.
    constants: frozenset[str]
    # For a choice that was made for a GPU, this is its version there, and the launch that a CUDA kernel has.
    on_gpu: Version | None = None
    launch: Launch | None = None
    # These are the study's own notes, which differ from the CPU code's if a GPU scored the choice.
    gpu_notes: Notes | None = None


def package_files(contents: Contents) -> dict[str, bytes]:
    """Return each file by its path in the folder."""
    names = contents.names
    calling = contents.calling
    needs_zeros = calling.interface is None or calling.interface.needs_zeros
    library = c_library(
        contents.version, names.module, _shared_sets(contents), contents.notes, needs_zeros=needs_zeros
    )
    module = python_module(names, calling, library.function, contents.doc, contents.notes)

    modules = {"__init__.py": module.text, **_gpu_modules(contents)}
    for helper in {"_support", *module.helpers} - {"_binding"}:
        modules[f"{helper}.py"] = _shipped(f"{helper}.py")
    texts = {f"src/{names.module}/{name}": text for name, text in modules.items()}
    texts |= {f"c/{name}": text for name, text in library.files.items()}
    texts["binding/kernel.h"] = binding_header(names, calling, library, module.ufunc)
    texts["binding/binding.c"] = _shipped("binding.c")
    if module.ufunc:
        texts["binding/ufunc.inc"] = _shipped("ufunc.inc")

    texts["setup.py"] = _filled(
        "setup.py",
        {
            '"the package"': string_literal(names.module),
            '"the library"': string_literal(f"c/{library.prefix}.c"),
        },
    )
    texts["MANIFEST.in"] = _MANIFEST
    example = "\n    ".join(example_call(names, calling, library.function))
    test = _filled("self_test.py", {"raise NotImplementedError": example})
    readme = page(names, calling, module, library, contents.notes, contents.stored)
    if contents.on_gpu:
        test = test.replace(_END_OF_TESTS, TEST_ON_THE_GPU + _END_OF_TESTS)
        readme += PAGE_SECTION.format(module=names.module, function=names.function, test_file=names.test_file)
    texts[names.test_file] = test
    texts["README.md"] = readme

    # pip keeps an installed wheel of the same version, and an editable install keeps its compiled code.
    digest = hashlib.sha256(json.dumps(texts, sort_keys=True).encode()).hexdigest()[:_DIGEST_DIGITS]
    texts["pyproject.toml"] = _pyproject(names, list(modules), digest)
    texts["binding/kernel.h"] += f'#define DIGEST "{digest}"\n'
    texts[f"src/{names.module}/_support.py"] = _filled(
        "_support.py", {'"the digest"': string_literal(digest)}
    )

    files = {name: text.encode() for name, text in sorted(texts.items())}
    files["stored_points.npz"] = archive(contents.stored, library.function, contents.stated, names.module)
    return files


def _gpu_modules(contents: Contents) -> dict[str, str]:
    """Return the files of the submodule for CuPy, by their paths inside the Python package."""
    if contents.on_gpu is None:
        return {}
    name = contents.names.function
    shared_sets = _shared_sets(contents)
    files = cuda_submodule(
        contents.on_gpu,
        contents.calling,
        name,
        shared_sets,
        contents.gpu_notes or contents.notes,
        contents.launch,
    )
    return {f"cuda/{file}": text for file, text in files.items()}


def _shared_sets(contents: Contents) -> list[frozenset[str]]:
    """Return the sets of scalars that all the points of a call are likely to share."""
    function = contents.version.function
    interface = contents.calling.interface
    scalars = frozenset(param.name for param in function.params if not param.rank)
    if interface and any(param.rank for param in function.params):
        # Each call is one point.
        return [scalars]
    shared = [contents.constants]
    if interface:
        shared.append(frozenset(Passing(function, interface).number_names))
    # A set of all the scalars would tell the library that no call has several points.
    return [each for each in shared if each != scalars]


def _pyproject(names: Names, modules: list[str], digest: str) -> str:
    folders = {f"{names.module}/{path}".rpartition("/")[0] for path in modules}
    packages = ", ".join(string_literal(folder.replace("/", ".")) for folder in sorted(folders))
    return _PYPROJECT.format(
        distribution=names.distribution, function=names.function, packages=f"[{packages}]", digest=digest
    )


def _shipped(name: str) -> str:
    return (resources.files("poseidon_lab.packages.shipped") / name).read_text(encoding="utf-8")


def _filled(name: str, replacements: Mapping[str, str]) -> str:
    """Return a shipped file with its placeholders replaced."""
    text = _shipped(name)
    for placeholder, replacement in replacements.items():
        assert text.count(placeholder) == 1
        text = text.replace(placeholder, replacement)
    return text
