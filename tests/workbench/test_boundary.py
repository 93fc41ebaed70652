"""The workbench uses only the lab's public API."""

import ast

import pytest
from support import ROOT

from poseidon_lab.emit import PRINTERS
from poseidon_lab.targets.registry import TARGET_NAMES
from poseidon_lab.workbench.state import LANGUAGES, TARGETS

ALLOWED_IMPORTS = {"api", "views", "plots", "errors", "files", "progress", "excerpts", "workbench"}
FILES = sorted((ROOT / "poseidon_lab" / "workbench").rglob("*.py"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_no_file_reaches_below_the_public_api(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("poseidon_lab"):
            assert node.module.split(".")[1] in ALLOWED_IMPORTS
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__"):
            assert ast.unparse(node.value) == "self", ast.unparse(node)


def test_every_language_and_every_target_has_a_button():
    assert list(PRINTERS) == LANGUAGES
    assert list(TARGET_NAMES) == TARGETS
