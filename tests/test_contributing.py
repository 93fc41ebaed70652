"""Follows the contributors' page: makes its edits in a copy of the package, and runs its examples there."""

import os
import re
import shutil
import subprocess
import sys

from support import ROOT

PAGE = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', PAGE, re.MULTILINE | re.DOTALL)


def blocks(language):
    return [(file, text) for kind, file, text in BLOCKS if kind == language]


def test_every_block_is_of_a_kind_that_is_checked():
    assert {language for language, _, _ in BLOCKS} == {"diff", "pycon", "python"}


def test_the_excerpts_are_from_the_files_that_they_name():
    for file, text in blocks("python"):
        assert text in (ROOT / file).read_text(encoding="utf-8")


def test_the_layout_names_every_package():
    names = {path.name.removesuffix(".py") for path in (ROOT / "poseidon_lab").glob("[a-z]*")}
    assert not [name for name in names if f"`{name}`" not in PAGE]


def test_an_operator_and_a_rule_can_be_added_as_the_page_says(tmp_path):
    for folder in ("poseidon_lab", "data"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file, diff in blocks("diff"):
        lines = diff.splitlines(keepends=True)
        before = "".join(line[1:] for line in lines if not line.startswith("+"))
        after = "".join(line[1:] for line in lines)
        text = (tmp_path / file).read_text(encoding="utf-8")
        assert text.count(before) == 1
        (tmp_path / file).write_text(text.replace(before, after), encoding="utf-8")
    (tmp_path / "examples.txt").write_text("".join(text for _, text in blocks("pycon")), encoding="utf-8")
    command = [sys.executable, "-m", "doctest", "examples.txt"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
