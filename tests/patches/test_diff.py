"""Diffs are applied by git, and must give the new bytes exactly."""

import shutil
import subprocess
import sys

import pytest

from poseidon_lab import LabError
from poseidon_lab.patches.diff import ChangedFile, default_root, unified_diff

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")

CONTENTS = {
    "plain": b"a\nold\nb\n",
    "crlf": b"a\r\nold\r\nb\r\n",
    "mixed endings": b"a\r\nold\nb\rc\n",
    "no final newline": b"a\nold",
    "no final newline in the context": b"old\na",
    "byte order mark": b"\xef\xbb\xbfold\na\n",
    "latin-1": b"# caf\xe9 \x85\nold\n",
    "form feeds and tabs": b"\x0c\n\told \x0b\x1c\n\n-- a\n",
}


def applied(folder, name, old):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(old)
    diff = unified_diff([ChangedFile(path, old, old.replace(b"old", b"new"))], folder)
    subprocess.run(["git", "apply"], input=diff.encode("utf-8", "surrogateescape"), cwd=folder, check=True)
    return path.read_bytes()


@needs_git
@pytest.mark.parametrize("kind", CONTENTS)
def test_git_gives_the_new_bytes(tmp_path, kind):
    assert applied(tmp_path, "kernel.py", CONTENTS[kind]) == CONTENTS[kind].replace(b"old", b"new")


@needs_git
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such names")
@pytest.mark.parametrize("name", ["my models/a b.py", "größe.py", 'a "b"\t\\c.py'])
def test_git_finds_a_file_of_any_name(tmp_path, name):
    assert applied(tmp_path, name, b"old\n") == b"new\n"


def test_the_root_is_the_work_tree_or_the_current_folder_or_the_files_own(tmp_path, monkeypatch):
    path = tmp_path / "project" / "models" / "kernel.py"
    path.parent.mkdir(parents=True)
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    assert default_root(path) == path.parent
    monkeypatch.chdir(tmp_path)
    assert default_root(path) == tmp_path
    (tmp_path / "project" / ".git").mkdir()
    assert default_root(path) == tmp_path / "project"


def test_a_root_that_does_not_hold_the_file_is_refused(tmp_path):
    with pytest.raises(LabError, match="is not under"):
        unified_diff([ChangedFile(tmp_path / "a.py", b"a\n", b"b\n")], tmp_path / "other")


def test_an_unchanged_file_has_no_diff(tmp_path):
    assert unified_diff([ChangedFile(tmp_path / "a.py", b"a\n", b"a\n")]) == ""
