import re

import pytest
from support import ROOT_INPUTS, as_written, root

import poseidon_lab as lab
from poseidon_lab.excerpts import excerpt
from poseidon_lab.upstream.check_selection import shown

NUMBER = r"-?\d[\d.e+-]*"
TEXT = "(fma v0 -1.2345678e-09 (* 0.33333333 (+ v1 6.02e+23)))"


@pytest.mark.parametrize("cut", [excerpt, shown])
def test_a_cut_is_marked_and_leaves_numbers_whole(cut):
    assert cut(TEXT, len(TEXT)) == TEXT
    for limit in range(4, len(TEXT)):
        start, mark = cut(TEXT, limit).rsplit(" ", 1)
        assert mark == "[...]" and TEXT.startswith(start) and limit - 16 < len(start) <= limit
        assert set(re.findall(NUMBER, start)) <= set(re.findall(NUMBER, TEXT))


def test_one_long_word_keeps_its_start():
    assert excerpt("x" * 50, 5) == "xxxxx [...]"


def test_messages_say_where_they_cut(tmp_path):
    long = "0.123456789 " * 40
    with pytest.raises(lab.LabError, match=r"0\.123456789 \[\.\.\.\] is no rewrite"):
        as_written(root, ROOT_INPUTS).apply(f"R0=(+ {long})")
    (path := tmp_path / "bad.fpprofile").write_text(long)
    with pytest.raises(lab.LabError, match=r"0\.123456789 \[\.\.\.\]"):
        lab.read_profile(path)
