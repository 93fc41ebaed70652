"""Formulas and derivations, as they stand in a narrow cell."""

import html
import random
import re
from dataclasses import replace

import pytest
from browser import QUIET, chromium
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT_INPUTS, explore, root

from poseidon_lab.frontends.formula import formula
from poseidon_lab.ir.display import name_terms, to_infix
from poseidon_lab.ir.edits import typed
from poseidon_lab.ir.expr import call, num, substitute, template, var
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.study.candidate_text import view_of
from poseidon_lab.views import formulas, markup, mathml
from poseidon_lab.views.formulas import CandidateView

GUARD = template("(and (>= x 0.5) (<= x 3))")
SHARED = "(sqrt(x * x + 1.25) - x * x) / (sqrt(x * x + 1.25) + 0.0123456789) + exp(x * x)"
notations = pytest.mark.parametrize("typeset", [False, True], ids=["code", "maths"])


def candidate(expr, guard=GUARD, **fields):
    if isinstance(expr, str):
        expr = formula(expr, ["x", "y", "t1"])
    holds_on = to_infix(guard) if guard else ""
    name = to_infix(expr)
    view = CandidateView(name=name, expr=expr, guard=guard, holds_on=holds_on, derivation=[name])
    return replace(view, **fields)


def words(page):
    return html.unescape(re.sub("<[^>]*>", "", page)).strip()


def lines(page):
    return [words(line) for line in re.findall('<div class="pl-line">(.*?)</div>', page)]


def on_show(page):
    return page.partition("<details")[0]


def generated(draw, operations, names=("x", "y", "wavenumber", "MAXIMUM")):
    """Return an expression made by the generator `draw`. Operands are among the latest terms, so many are shared."""
    leaves = [*map(var, names), num(2.0), num(1.2345678901234567e-112), num(0.041666666666666664)]
    arities = {
        "add": 2,
        "sub": 2,
        "mul": 2,
        "div": 2,
        "pow": 2,
        "fma": 3,
        "sqrt": 1,
        "neg": 1,
        "fabs": 1,
        "if": 4,
    }
    terms = [leaves[0]]
    for _ in range(operations):
        op = draw.choice(list(arities))
        args = [terms[-1], *draw.choices(leaves + terms[-6:], k=arities[op] - 1)]
        draw.shuffle(args)
        if op == "if":
            args = [call("lt", *args[:2]), *args[2:]]
        terms.append(call(op, *args))
    return terms[-1]


def test_a_short_formula_is_one_line_with_no_fold():
    pick = candidate("x * x / (x * x + 1)")
    assert (
        formulas.described(pick, typeset=False)
        == '<div class="pl-formula"><code>x * x / (x * x + 1)</code></div>'
    )
    typeset = formulas.described(pick, typeset=True)
    assert typeset == f'<div class="pl-formula">{mathml.to_mathml(pick.expr)}</div>'
    assert formulas.as_written(pick.expr, typeset=True) == typeset


def test_shared_terms_are_named_one_a_line():
    pick = candidate(SHARED)
    expected = ["(t2 - t1) / (t2 + 0.0123456789) + exp(t1)", "t1 = x * x", "t2 = sqrt(t1 + 1.25)"]
    assert lines(on_show(formulas.described(pick, typeset=False))) == expected
    assert lines(formulas.as_written(pick.expr, typeset=False)) == expected
    typeset = on_show(formulas.described(pick, typeset=True))
    assert lines(typeset)[1:] == ["t1=x\u00b7x", "t2=t1+1.25"]
    assert "<mfrac>" in typeset and "<code>" not in typeset


@pytest.mark.parametrize(
    ("typeset", "tests"), [(False, ["x >= 0.5", "and x <= 3"]), (True, ["x\u22650.5", "and x\u22643"])]
)
def test_the_guard_is_in_a_closed_fold(typeset, tests):
    page = formulas.described(candidate(SHARED), typeset=typeset)
    shown, fold = page.split('<details class="pl-fold">')
    assert lines(fold) == tests and "0.5" not in shown
    assert "<details" not in formulas.described(candidate(SHARED, guard=None), typeset=typeset)


def test_a_range_that_is_not_checked_is_not_called_a_guard():
    page = words(formulas.described(candidate(SHARED, guard=None, holds_on="x <= 3"), typeset=False))
    assert "x <= 3" in page and "Nothing checks this" in page and "original runs" not in page


def test_a_long_approximation_keeps_its_name():
    parts = [f"{function}: 11 terms after range reduction" for function in "exp log sin cos tan erf".split()]
    pick = candidate(SHARED, is_approximation=True, name="; ".join(parts))
    assert lines(formulas.described(pick, typeset=True)) == [*parts, "x >= 0.5", "and x <= 3"]
    assert formulas.described(replace(pick, name=parts[0]), typeset=True) == parts[0]


def test_each_arm_has_a_line():
    pick = candidate("1 + x * 0.5 if x < 1e-8 else expm1(x) / x if x < 700 else exp(x - log(x))", guard=None)
    expected = ["1 + x * 0.5 if x < 1e-08", "else expm1(x) / x if x < 700", "else exp(x - log(x))"]
    assert lines(formulas.described(pick, typeset=False)) == expected


def test_names_pass_over_the_users_own_and_casts_get_none():
    expr = typed(formula("exp(t1 * x) / (t1 * x) + x", ["t1", "x"]), F32, {"t1": F64, "x": F64}, F64)
    named = name_terms(expr)
    assert to_infix(named.main) == "exp(t2) / t2 + x"
    assert {name: to_infix(term) for name, term in named.terms.items()} == {"t2": "t1 * x"}


@settings(max_examples=25)
@given(st.randoms(use_true_random=True), st.integers(15, 170))
def test_the_lines_of_code_add_up_to_the_formula(draw, operations):
    expr = generated(draw, operations, "xy")
    shown = lines(formulas.described(candidate(expr, guard=None), typeset=False))
    terms = dict(line.split(" = ") for line in shown if " = " in line)
    names = ["x", "y", *terms]
    known = {}
    for name in sorted(terms, key=lambda name: int(name[1:])):
        known[var(name)] = substitute(formula(terms[name], names), known)
    main = formula(" ".join(line for line in shown if " = " not in line), names)
    assert substitute(main, known) is expr


def test_of_many_terms_those_of_the_main_formula_are_on_show():
    expr = var("x")
    for _ in range(40):
        expr = expr * expr + 1
    page = formulas.described(candidate(expr, guard=None), typeset=False)
    shown = lines(on_show(page))
    assert shown[0] == "t39 * t39 + 1" and shown[-1] == "t39 = t38 * t38 + 1"
    assert "31 more terms" in page and len(lines(page)) == 40


@notations
def test_a_huge_formula_gives_a_page_of_bounded_size(typeset):
    expr = var("x")
    for term in range(30_000):
        expr = expr + term
    page = formulas.as_written(expr, typeset=typeset)
    assert len(lines(page)) == 301 and "These are 300 of 499 terms" in page


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("(+ A (/ (+ A B) (* C D)))", "A+(A+B)/(C\u00b7D)"),
        ("(* (/ (+ A B) C) D)", "((A+B)/C)\u00b7D"),
        ("(- A (- B (- (+ C D))))", "A\u2212(B\u2212(\u2212(C+D)))"),
        ("(sqrt (pow (+ A B) C))", "sqrt(pow(A+B,C))"),
        ("(* (if (< A B) C D) A)", "(C\u00a0if\u00a0A<B\u00a0else\u00a0D)\u00b7A"),
        ("(and (or (< A B) (< A C)) (< A D))", "(A<B\u2228A<C)\u2227A<D"),
    ],
)
def test_broken_maths_keeps_its_brackets(source, expected):
    long_names = {var(letter): var(letter * 10) for letter in "ABCD"}
    page = mathml.breakable(substitute(template(source), long_names), ())
    assert re.sub(r"([A-D])\1+", r"\1", words(page)) == expected


def test_a_wide_fraction_keeps_its_bar():
    page = mathml.breakable(formula("x / (0.123456789012345 * x + 0.987654321098765 * y)", "xy"), ())
    above, below = re.fullmatch("<math><mfrac>(.*?</mtable>)(.*)</mfrac></math>", page).groups()
    assert words(above) == "x"
    rows = [words(row) for row in re.findall("<mtr>.*?</mtr>", below)]
    assert rows == ["0.123456789012345\u00b7x", "+0.987654321098765\u00b7y"]


def test_a_derivation_folds_its_guard_and_its_long_steps():
    long_step = "compensate the rounding errors of " + " + ".join(f"sin({n} * x)" for n in range(80))
    steps = ("neg-mul: -(a * b)", "factor: t1 + t2 where t1 = exp(x); t2 = t1 * x becomes y", long_step)
    page = formulas.derivation(candidate(SHARED, derivation=steps))
    plain, named, folded = re.findall("(?s)<li>(.*?)</li>", page)
    assert words(plain) == steps[0] and "<details" not in plain + named
    assert lines(named) == ["factor: t1 + t2", "where t1 = exp(x)", "t2 = t1 * x", "becomes y"]
    assert folded.startswith("<details") and lines(folded) == [long_step]
    guard = page.partition("</ol>")[2]
    assert guard.startswith("<details") and lines(guard) == ["x >= 0.5", "and x <= 3"]


@notations
@pytest.mark.parametrize("operations", [0, 30])
def test_a_users_text_stays_text(typeset, operations):
    name = "<i>$x$&"
    pick = candidate(
        generated(random.Random(1), operations, [name]),
        call("lt", var(name), 1),
        derivation=(name, name * 99),
    )
    pages = [formulas.described(pick, typeset=typeset), formulas.as_written(pick.expr, typeset=typeset)]
    pages += [
        formulas.derivation(pick),
        formulas.described(replace(pick, is_approximation=True), typeset=typeset),
    ]
    for page in map(markup.text, pages):
        assert "<i>" not in page and "$x$" not in page and name in words(page)


@pytest.fixture(scope="module")
def page():
    from playwright.sync_api import sync_playwright

    executable = chromium()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
        yield browser.new_page()
        browser.close()


def test_nothing_is_cut_off_in_a_narrow_cell(page):
    picks = [view_of(candidate) for candidate in explore(root, ROOT_INPUTS)._state.findings.candidates]
    picks += [candidate(generated(random.Random(seed), seed // 3)) for seed in range(120)]
    picks.append(
        candidate(generated(random.Random(0), 9, ["a_name_that_is_far_too_long_for_any_cell_of_the_table"]))
    )
    cells = [formulas.described(pick, typeset=typeset) for pick in picks for typeset in (False, True)]
    cells += map(formulas.derivation, picks)
    table = markup.table([""], [[cell] for cell in cells])
    page.set_content(markup.styled(f'<div style="width:330px">{table}</div>'))
    page.evaluate("document.querySelectorAll('details').forEach((fold) => { fold.open = true; })")
    assert page.locator("table").bounding_box()["width"] == 330
    overflowing = """(boxes) => boxes
        .filter((box) => box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight)
        .map((box) => box.textContent)"""
    assert page.locator("td, .pl-formula:not(.pl-long)").evaluate_all(overflowing) == []


@pytest.mark.parametrize("step", ["fma({}, x, {})", "({} * x + {})", "({1} + x * {0})"])
def test_a_long_polynomial_is_abridged_in_maths_and_whole_in_code(step):
    text = "-0.001388888888888889"
    for coefficient in (0.008333333333333333, 0.041666666666666664, 0.16666666666666666, 0.5, -0.25, 3.0):
        text = step.format(text, coefficient)
    pick = candidate(text, guard=None)
    assert words(formulas.described(pick, typeset=True)) == "(\u22120.00138889)\xb7x6+\u22ef\u22120.25\xb7x+3"
    assert "0.041666666666666664" in formulas.described(pick, typeset=False)


def test_a_chain_in_two_arguments_is_no_polynomial():
    text = "fma(fma(fma(fma(fma(0.1234567, x, 0.2345678), x, 0.3456789), y, 0.4567891), x, 0.5678912), x, 1)"
    assert "\u22ef" not in words(formulas.described(candidate(text, guard=None), typeset=True))
