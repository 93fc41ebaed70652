import pytest

import poseidon_lab as lab
from poseidon_lab.files import write_text


def test_writing_replaces_a_file_and_keeps_its_newlines(tmp_path):
    path = tmp_path / "new" / "notes.txt"
    write_text(path, "old")
    write_text(path, "θ\n")
    assert path.read_bytes() == "θ\n".encode()
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_write_leaves_no_draft(tmp_path):
    taken = tmp_path / "folder"
    taken.mkdir()
    with pytest.raises(lab.LabError, match="cannot be written"):
        write_text(taken, "text")
    assert list(tmp_path.iterdir()) == [taken]
