"""Herbie's syntax, and the matching by which the stand-in for Herbie recognises a question."""

import pytest

import poseidon_lab as lab
from poseidon_lab.ir.types import F64
from poseidon_lab.ir.values import Value
from poseidon_lab.upstream import replay
from poseidon_lab.upstream.herbie_syntax import answer, array_elements, question, read_answer

INPUTS = {"v0": ("x", Value(0, F64)), "v1": ("y", Value(1, F64))}
NAMES = {"x": "v0", "y": "v1"}


@pytest.mark.parametrize(
    "text",
    [
        "(fma.f64 v0 (neg.f64 v1) #s(literal 1/2 binary64))",
        "(binary32->binary64 (sqrt.f32 (binary64->binary32 v0)))",
        "(if.f64 (and (<=.f64 v0 v1) (not (==.f64 v0 v0))) v0 #s(literal +inf.0 binary64))",
    ],
)
def test_an_answer_is_written_as_it_was_read(text):
    assert answer(read_answer(text, INPUTS, F64), NAMES) == text


def test_an_approximation_stands_for_itself_and_a_question_has_no_formats():
    expr = read_answer("#s(approx (exp v0) (+.f64 v0 #s(literal 1 binary64)))", INPUTS, F64)
    assert question(expr, NAMES) == "(+ v0 1.0)"


@pytest.mark.parametrize("text", ["(sqrt.f64 v0 v1)", "(sqrt v0)", "v2", "v0 v1", "#s(literal 1/0 binary64)"])
def test_a_malformed_answer_is_refused(text):
    with pytest.raises(lab.LabError, match="no rewrite in Herbie's syntax over v0, v1"):
        read_answer(text, INPUTS, F64)


def test_an_array_is_split_into_its_answers():
    assert array_elements("(array v0 (neg.f64 v1))") == ["v0", "(neg.f64 v1)"]
    assert array_elements("(neg.f64 v1)") == []


@pytest.mark.parametrize(
    ("pattern", "expr", "single", "renamings"),
    [
        ("(- v0 v1)", "(- v3 v2)", False, [{"v0": "v3", "v1": "v2"}]),
        ("(+ v0 v1)", "(+ v0 v1)", False, [{"v0": "v0", "v1": "v1"}, {"v0": "v1", "v1": "v0"}]),
        ("(* 0.5 v0)", "(* v1 1/2)", False, [{"v0": "v1"}]),
        ("(- v0 v1)", "(- v2 v2)", False, []),
        ("(- v0 v0)", "(- v1 v2)", False, []),
        ("(- v0 v1)", "(- v0 (exp v1))", False, []),
        ("(- v0 0.1)", "(- v0 0.100000001)", False, []),
        ("(- v0 0.1)", "(- v0 0.100000001)", True, [{"v0": "v0"}]),
    ],
)
def test_questions_match_up_to_renaming_and_commuting(pattern, expr, single, renamings):
    assert list(replay.bindings(replay.parse(pattern)[0], replay.parse(expr)[0], {}, single)) == renamings
