"""The cell magic, run as a notebook runs it."""

import os

import pytest
from IPython.core.interactiveshell import InteractiveShell
from support import as_written
from traitlets.config import Config

import poseidon_lab as lab

TWICE = "double f(double x) { return 2 * x; }"
NO_RETURN = "double f(double x) {\n  if (x > 0) return x * x;\n}"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    lab.load_ipython_extension(made)
    return made


def at_three(shell, cell):
    shell.run_cell(cell).raise_error()
    return as_written(shell.user_ns["f"], {"x": (1, 4)}).baseline.jit()(3.0)


@pytest.mark.parametrize(
    "opening",
    [
        "%%poseidon c -DN=2",
        "%%poseidon c -DN=2 # it's twice -DN=5",
        '%%poseidon c f -DN=2 //the 2" pipe',
        "%%poseidon c /* it's -DN=5 */ f -DN=2 /* again */",
        "%%poseidon c '-DN=(1 /* one */ + 1)' -DUNUSED=# -Ia//b",
        "%%poseidon c -DN=2\n# It's twice x.\n#\n## More",
        "%%poseidon c -DN=2\n# error analysis\n# include the factor",
        "%%poseidon c -DN=2\n// twice",
        "%%poseidon c\r\n#\r\n# twice\r#define N 2",
        "%%poseidon c -DN=2\n/* twice\n# of x */",
        "%%poseidon c\n# A comment, then a directive.\n#  define N 2",
        "%%poseidon c\n# include <float.h>\n#define N FLT_RADIX",
        "# twice\n%%poseidon c -DN=2",
        "// twice\n\n/* of\nx */\n%%poseidon c -DN=2",
    ],
)
def test_comments_and_flags(shell, opening):
    assert at_three(shell, opening + "\ndouble f(double x) { return N * x; }") == 6


@pytest.mark.parametrize("comment", ["# twice", "// twice", "/* twice */"])
@pytest.mark.parametrize(
    ("language", "body"),
    [
        ("fpcore", "(FPCore f (x) (* 2 x))"),
        ("llvm", "define double @f(double %x) {\n  %y = fmul double %x, 2.0\n  ret double %y\n}"),
    ],
)
def test_comments_in_the_other_languages(shell, comment, language, body):
    assert at_three(shell, f"%%poseidon {language} {comment}\n{comment}\n{body}") == 6


def test_python_that_mentions_the_magic_is_left_alone(shell):
    shell.run_cell('# %%poseidon c\ntext = """\n%%poseidon c\n"""').raise_error()
    assert shell.user_ns["text"] == "\n%%poseidon c\n"


@pytest.mark.parametrize(
    ("opening", "line"), [("%%poseidon c", 4), ("\n# above\n%%poseidon c\n# below", 7), ("%%poseidon cpp", 4)]
)
def test_each_run_warns_with_the_cells_line(shell, capsys, opening, line):
    for _ in range(2):
        shell.run_cell(f"{opening}\n{NO_RETURN}").raise_error()
        headline, source, _ = capsys.readouterr().err.splitlines()
        assert headline.startswith("cell.c") and f":{line}:1: warning: non-void function" in headline
        assert source.split() == [str(line), "|", "}"]


def test_a_warning_is_shown_before_the_refusal_that_it_explains(shell, capsys):
    result = shell.run_cell("%%poseidon c\nvoid f(double x) { x * x; }")
    assert "nothing to explore" in str(result.error_in_exec)
    assert "expression result unused" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("%%poseidon c\ndouble f(double x) {\n  return y * z;\n}", "cell.c:3:10: error: use of undeclared"),
        (f"%%poseidon c\n#inclde <math.h>\n{TWICE}", "cell.c:2:2: error: invalid preprocessing directive"),
        ("%%poseidon c\ndouble g(double);\ndouble f(double x) { return g(x); }", "cell.c, line 3"),
        (f"%%poseidon fortran\n{TWICE}", "Write %%poseidon LANGUAGE"),
    ],
)
def test_an_error_takes_a_few_lines(shell, capsys, cell, words):
    assert isinstance(shell.run_cell(cell).error_in_exec, lab.LabError)
    shown = capsys.readouterr().out
    assert words in shown and len(shown.splitlines()) <= 5
    assert "Traceback" not in shown and ".py" not in shown


def test_local_headers_are_found_and_read_again(shell, tmp_path, monkeypatch):
    cell = '%%poseidon c\n#include "factor.h"\ndouble f(double x) { return N * x; }'
    header = tmp_path / "factor.h"
    for factor in (2, 5):
        header.write_text(f"#define N {factor}")
        # Neither the size nor the time tells the two versions apart.
        os.utime(header, (1e9, 1e9))
        assert at_three(shell, cell) == 3 * factor
    other = tmp_path / "another folder"
    other.mkdir()
    (other / "factor.h").write_text("#define N 7")
    monkeypatch.chdir(other)
    assert at_three(shell, cell) == 21
