"""Tokens, statements and declarations of C text, before any compiler has seen it."""

import pytest

from poseidon_lab.patches.c.statements import declarations, function_name, is_declaration, parse_statement
from poseidon_lab.patches.c.tokens import Text


def test_brackets_in_comments_strings_and_directives_do_not_count():
    text = Text('{ /* } */ f("}\\"", \'}\', R"x()")x"); // } \\\n } \n#define CLOSE } /* \n } */\n } after')
    assert text[text.after(0)] == "after"
    assert len(text.comments) == 2


def test_each_arm_of_an_if_directive_may_open_the_same_bracket():
    text = Text("{\n#ifdef A\nif (a) {\n#else\nif (b) {\n#endif\nx = 1; } } after")
    assert text[text.after(0)] == "after"


def test_statements_nest_as_in_c():
    text = Text(
        """{ double p[2] = {1, 2};
        if (a) for (;;) x++; else do { y--; } while (y);
        EACH(i) { z = 1; }
        switch (k) { case 1: break; }
        end: return (point){x, y}; }"""
    )
    body = parse_statement(text, 0)
    assert [child.kind for child in body.children] == ["simple", "if", "loop", "other", "label", "simple"]
    assert [text.spelled(child.run) for child in body.children[1].children] == [
        "for (;;) x++;",
        "do { y--; } while (y);",
    ]


@pytest.mark.parametrize(
    ("statement", "declares"),
    [
        ("double x = 1;", True),
        ("const real *p, q;", True),
        ("std::array<double, 3> v{};", True),
        ("x = y;", False),
        ("*p = y;", False),
        ("p->x = y;", False),
        ("ns::g = y;", False),
        ("return x;", False),
    ],
)
def test_a_declaration_is_told_from_an_assignment(statement, declares):
    text = Text(statement)
    assert is_declaration(text, text.all) == declares


def test_the_declarations_of_a_namespace_count_singly():
    text = Text(
        """namespace a { struct __attribute__((packed)) S { int f() { return 1; } } s;
        static const double table[] = {1, 2};
        __attribute__((hot)) static inline double g(double x) { return x; } }"""
    )
    assert [function_name(text, run) for run in declarations(text)] == [None, None, None, "g", None]
