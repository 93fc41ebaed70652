"""A candidate's formula, name or derivation, as HTML that fits a narrow cell of a table.

There are two notations. With `typeset`, a formula is MathML, and otherwise it is code in Python's syntax.

A *fold* is a <details> element, which hides its body until it is clicked. A *term* is a subexpression that is given
a name, such as t1, and is defined below the formula.
"""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from poseidon_lab.ir.display import name_terms, to_infix
from poseidon_lab.ir.expr import Expr, size
from poseidon_lab.ir.raising import conjuncts
from poseidon_lab.views import mathml
from poseidon_lab.views.markup import Raw, bold, code, text
from poseidon_lab.views.polynomials import abridged

# A formula or a name is short up to this length, which is a line and a half in a cell of 330 px.
_SHORT_LETTERS = 60
# The name of a candidate without a formula may list many operations, and is cut here.
_MAX_NAME_LETTERS = 200
# With more terms than this, one candidate would overfill the table's window, so only a few stay on show.
_MAX_UNFOLDED_TERMS = 14
_TERMS_ON_SHOW = 8
# A table is sent again at each click, so even a fold must not hold thousands of lines.
_MAX_TERMS = 300
# A step of a derivation that takes more than about six lines is folded behind its opening words.
_MAX_STEP_LETTERS = 280
_OPENING_LETTERS = 80

# The lab writes the terms of a formula in a sentence as "... where t1 = ...; t2 = ...".
_BEFORE_A_CLAUSE = re.compile(r" (?=where t\d+ = |becomes |on \[)|; (?=t\d+ = )")
# This is the bracket in "exp(sqrt(": it opens a call whose first argument is another call.
_BRACKET_BETWEEN_CALLS = re.compile(r"\b\((?=\w+\()")
# A browser would break a line after the minus sign in "1e-8" or "-x", as if it were a hyphen.
_WORD_WITH_A_MINUS = re.compile(r"\b\d[\d.]*e-\d+|\B-[a-z]\d*\b")


@dataclass(frozen=True, kw_only=True)
class CandidateView:
    """What is shown of a candidate."""

    name: str
    # The formula that it puts in a value's place. A candidate without one is shown by its name.
    expr: Expr | None = None
    # An approximation is shown by its name too, which says more than its coefficients do.
    is_approximation: bool = False
    # The range on which it is valid, as text, and the test for that range if one is made at run time.
    holds_on: str = ""
    guard: Expr | None = None
    derivation: Sequence[str] = ()


def described(candidate: CandidateView, *, typeset: bool) -> Raw:
    """Return HTML for a candidate: its formula, or its name if it is an approximation or has no formula.

    A long formula has a line for each arm and each shared term. A long formula, or an approximation's long name, is
    followed by its guard in a fold.
    """
    name = candidate.name
    if candidate.expr is None:
        return Raw(text(textwrap.shorten(name, _MAX_NAME_LETTERS, placeholder=" \u2026")))
    if candidate.is_approximation:
        if len(name) <= _SHORT_LETTERS:
            return Raw(text(name))
        body = _lines(_with_line_breaks(part) for part in name.split("; "))
    elif _is_short(candidate.expr, name):
        return _short_formula(candidate.expr, name, typeset=typeset)
    else:
        body = _Listing(candidate.expr, letter="t", typeset=typeset).formula()
    return _long_formula(body + _guard_fold(candidate, typeset=typeset))


def as_written(expr: Expr, *, typeset: bool) -> Raw:
    """Show the user's own formula, in the same way as `described` shows a candidate's formula."""
    # Writing out a huge formula takes long, and one with more operations than this cannot be short.
    if size(expr) <= _SHORT_LETTERS:
        infix = to_infix(expr)
        if _is_short(expr, infix):
            return _short_formula(expr, infix, typeset=typeset)
    return _long_formula(_Listing(expr, letter="t", typeset=typeset).formula())


def derivation(candidate: CandidateView) -> Raw:
    """Show the numbered steps by which a candidate was found, and then its guard in a fold."""
    items = "".join(f"<li>{_step(step)}</li>" for step in candidate.derivation)
    return Raw(f'<div class="pl-derivation"><ol>{items}</ol>{_guard_fold(candidate, typeset=False)}</div>')


def _is_short(expr: Expr, infix: str) -> bool:
    """Whether the formula, whose text is `infix`, can stand in one piece in both notations."""
    has_named_terms = " where " in infix
    return len(infix) <= _SHORT_LETTERS and not has_named_terms and mathml.fits_a_cell(expr)


def _short_formula(expr: Expr, infix: str, *, typeset: bool) -> Raw:
    body = mathml.to_mathml(expr) if typeset else code(infix)
    return Raw(f'<div class="pl-formula">{body}</div>')


def _long_formula(body: str) -> Raw:
    return Raw(f'<div class="pl-formula pl-long">{body}</div>')


def _guard_fold(candidate: CandidateView, *, typeset: bool) -> str:
    """Return a fold that says where the candidate is valid, and whether a guard checks that at run time.

    For a candidate that is valid everywhere, return an empty string.
    """
    if not candidate.holds_on:
        return ""
    # An approximation's guard is full of fitted polynomials. `holds_on` names the original functions instead.
    if candidate.guard is None or candidate.is_approximation:
        tests = _lines(_breakable_code(test) for test in re.split(r" (?=and )", candidate.holds_on))
    else:
        tests = _Listing(candidate.guard, letter="g", typeset=typeset).condition()
    body = _remark("It holds where") + tests
    if candidate.guard is None:
        return _fold("range", body + _remark("Nothing checks this when it runs."))
    return _fold("guard", body + _remark("Elsewhere the original runs."))


def _step(step: str) -> str:
    """Show one step of a derivation.

    A step that names terms gets a line per clause. A long step gets such lines too, inside a fold.
    """
    is_long = len(step) > _MAX_STEP_LETTERS
    has_named_terms = " where t" in step
    if not is_long and not has_named_terms:
        return _breakable_code(step)
    clauses = _lines(_breakable_code(clause) for clause in _BEFORE_A_CLAUSE.split(step))
    if not is_long:
        return clauses
    opening = textwrap.shorten(step, _OPENING_LETTERS, placeholder=" \u2026")
    return _fold(_breakable_code(opening), clauses)


class _Listing:
    """A long expression as lines: the main formula, and then its shared terms, named by `letter` and a number."""

    def __init__(self, expr: Expr, letter: str, *, typeset: bool) -> None:
        """Name the shared terms.

        The listing is typeset only if the formula can be broken to fit a cell. Long polynomials are then abridged.
        """
        self._typeset = typeset and mathml.can_break(expr)
        if self._typeset:
            expr = abridged(expr)
        self._named = name_terms(expr, letter)

    def formula(self) -> str:
        """Show the expression as a value, with a line for each arm of a chain of conditionals."""
        lines = []
        rest = self._named.main
        opening = ""
        # A conditional whose first arm branches again is no link of a chain, and is shown in one piece.
        while rest.op == "if" and rest.args[1].op not in ("if", "select"):
            test, arm, rest = rest.args
            condition = f'<span class="pl-condition">{self._keyword("if")}{self._show(test)}</span>'
            lines.append(f"{opening}{self._show(arm)} {condition}")
            opening = self._keyword("else")
        lines.append(opening + self._show(rest))
        return _lines(lines) + self._terms()

    def condition(self) -> str:
        """Show the expression as a test, with a line for each operand of a conjunction."""
        lines = []
        opening = ""
        for test in conjuncts(self._named.main):
            line = self._show(test)
            if test.op == "or":
                line = f"({line})"
            lines.append(opening + line)
            opening = self._keyword("and")
        return _lines(lines) + self._terms()

    def _terms(self) -> str:
        """Return the definitions of the shared terms. Of many, only the nearest to the main formula stay unfolded."""
        names = self._named.nearest_first()
        if not names:
            return ""
        if len(names) <= _MAX_UNFOLDED_TERMS:
            return f'<div class="pl-terms">{self._definitions(names)}</div>'
        folded = self._definitions(names[_TERMS_ON_SHOW:_MAX_TERMS])
        if len(names) > _MAX_TERMS:
            folded += _remark(f"These are {_MAX_TERMS} of {len(names):,} terms. The source has them all.")
        fold = _fold(f"{len(names) - _TERMS_ON_SHOW:,} more terms", folded)
        return f'<div class="pl-terms">{self._definitions(names[:_TERMS_ON_SHOW])}{fold}</div>'

    def _definitions(self, names: list[str]) -> str:
        """Define these terms, a line each, in the order in which they are computed."""
        wanted = set(names)
        return _lines(
            self._show(term, defined=name) for name, term in self._named.terms.items() if name in wanted
        )

    def _show(self, expr: Expr, defined: str | None = None) -> str:
        """Show an expression in this listing's notation. Given a term's name as `defined`, show "name = expression"."""
        if self._typeset:
            return mathml.breakable(expr, self._named.terms, defined)
        # The shared terms are named already, so `to_infix` must not name any more.
        infix = to_infix(expr, repeatable=math.inf)
        return _breakable_code(f"{defined} = {infix}" if defined else infix)

    def _keyword(self, word: str) -> str:
        keyword = Raw(f"{bold(word)} ")
        return keyword if self._typeset else code(keyword)


def _with_line_breaks(source: str) -> str:
    """Escape the text, and let a line break between nested calls but not after the minus sign within a word."""
    escaped = _BRACKET_BETWEEN_CALLS.sub("(<wbr>", text(source))
    return _WORD_WITH_A_MINUS.sub(r'<span class="pl-unbroken">\g<0></span>', escaped)


def _breakable_code(source: str) -> Raw:
    return code(Raw(_with_line_breaks(source)))


def _lines(lines: Iterable[str]) -> str:
    return "".join(f'<div class="pl-line">{line}</div>\n' for line in lines)


def _remark(sentence: str) -> str:
    return f'<div class="pl-note">{text(sentence)}</div>\n'


def _fold(summary: str, body: str) -> str:
    """Hide the HTML `body` until the user clicks on `summary`."""
    return f'<details class="pl-fold"><summary>{text(summary)}</summary>\n{body}</details>'
