"""Clang's warnings and errors, as `lab.load` passes them on."""

import warnings

import pytest
from support import ROOT, loaded

import poseidon_lab as lab

NO_RETURN = "double f(double x) {\n  if (x > 0) return x * x;\n}"


def refusal(*args, **options):
    with pytest.raises(lab.LabError) as caught:
        loaded(*args, **options)
    return str(caught.value).splitlines()


@pytest.mark.parametrize(("suffix", "prefix"), [(".c", ""), (".cpp", ""), (".cu", "__device__ ")])
def test_each_load_warns_at_the_callers_line(tmp_path, suffix, prefix):
    path = tmp_path / f"ramp{suffix}"
    path.write_text(prefix + NO_RETURN)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            lab.load(path)
    assert [(warning.category, warning.filename) for warning in caught] == [(lab.LabWarning, __file__)] * 2
    assert str(caught[1].message).startswith(f"ramp{suffix}:3:1: warning: non-void function")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["quaternion.c", "eigen3.cpp", "nbody.cu"])
def test_the_lab_adds_no_warning_of_its_own(name):
    assert lab.load(ROOT / "data" / name, flags="-Wall -Werror -lm").arguments


@pytest.mark.filterwarnings("error")
def test_flags_silence_a_warning_or_make_it_an_error(tmp_path):
    assert loaded(tmp_path, NO_RETURN, flags="-w").name == "f"
    assert refusal(tmp_path, NO_RETURN, flags="-Werror")[1].startswith("kernel.c:3:1: error: non-void")


def test_a_flood_of_warnings_does_not_hide_a_missing_return(tmp_path):
    source = "double f(double x) {\n" + "  x + 1;\n" * 30 + "  if (x > 0) return x * x;\n}"
    with pytest.warns(lab.LabWarning) as caught:
        loaded(tmp_path, source)
    assert len(caught) == 11 and "non-void" in str(caught[0].message)
    assert str(caught[-1].message) == "These are 10 of clang's 31 warnings about kernel.c."


@pytest.mark.parametrize("flags", ["", "-fcolor-diagnostics -fdiagnostics-format=msvc -fmessage-length=20"])
def test_only_the_first_error_is_given(tmp_path, flags):
    source = "double f(double x) {\n  x + 1;\n  return y; // a.c:1:1: error: no\n  return z;\n}"
    assert refusal(tmp_path, source, flags=flags) == [
        "clang cannot compile kernel.c:",
        "kernel.c:3:10: error: use of undeclared identifier 'y'",
        "    3 |   return y; // a.c:1:1: error: no",
        "      |          ^",
        "This is the first of 2 errors.",
    ]


def test_an_error_in_a_header_names_the_users_line(tmp_path):
    (tmp_path / "twice.h").write_text(
        "template <class T> T inner(T x) { return x.twice(); }\n"
        "template <class T> T outer(T x) { return inner(x); }"
    )
    lines = refusal(tmp_path, '#include "twice.h"\n\ndouble f(double x) { return outer(x); }', ".cpp")
    assert lines[1] == "In file included from kernel.cpp:1:" and lines[2].startswith("twice.h:1:")
    assert len(lines) == 6 and lines[-1].startswith("kernel.cpp:3:29: note: in instantiation")


def test_a_long_line_is_not_quoted(tmp_path):
    lines = refusal(tmp_path, f"double f(double x) {{ return {'x + ' * 200}y; }}")
    assert lines[1:] == ["kernel.c:1:829: error: use of undeclared identifier 'y'"]


def test_a_wrong_flag_is_shown_with_the_command_line(tmp_path):
    opening, cause = refusal(tmp_path, NO_RETURN, flags="-fno-such-thing")
    assert "with -O2" in opening and "-fno-such-thing" in cause
