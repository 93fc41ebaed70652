"""A candidate's formula, name or derivation, as HTML that fits a narrow cell of a table."""

import math
import re
import textwrap
from collections.abc import Iterable

from poseidon_lab.candidates.units import Candidate
from poseidon_lab.ir.display import name_terms, to_infix
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.expr import Expr, size
from poseidon_lab.ir.raising import conjuncts
from poseidon_lab.views import mathml
from poseidon_lab.views.markup import Raw, bold, code, text
from poseidon_lab.views.polynomials import abridged

# A formula or a name is short up to this length, which is a line and a half in a cell of 330 px.
_SHORT_LETTERS = 60
# A list of retyped operations is cut here. The drawn subgraph shows them all.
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


def described(pick: Candidate, typeset: bool) -> Raw | str:
    """A long formula has a line for each arm and each shared term, and its guard in a closed fold."""
    name = without_formats(pick)
    if not isinstance(pick.change, Replacement):
        return textwrap.shorten(name, _MAX_NAME_LETTERS, placeholder=" \u2026")
    if pick.kind != "approximation":
        if _is_short(pick.change.expr, name):
            return _short(pick.change.expr, name, typeset)
        return _long(_Listing(pick.change.expr, "t", typeset).formula() + _guard(pick, typeset))
    # An approximation's name says more than its coefficients do.
    if len(name) <= _SHORT_LETTERS:
        return name
    return _long(_lines(map(_wrapping, name.split("; "))) + _guard(pick, typeset))


def without_formats(pick: Candidate) -> str:
    return pick.name.partition("  [")[0]


def as_written(change: Replacement, typeset: bool) -> Raw:
    """The formula that the change would replace."""
    expr = change.subgraph.expressions[change.output]
    # Writing out a huge formula takes long, and one with more operations than this cannot be short.
    if size(expr) <= _SHORT_LETTERS:
        infix = to_infix(expr)
        if _is_short(expr, infix):
            return _short(expr, infix, typeset)
    return _long(_Listing(expr, "t", typeset).formula())


def derivation(pick: Candidate) -> str:
    """The numbered steps, and then the guard in a closed fold."""
    steps = "".join(f"<li>{_step(step)}</li>" for step in pick.derivation or [pick.name])
    return Raw(f'<div class="pl-derivation"><ol>{steps}</ol>{_guard(pick, False)}</div>')


def _is_short(expr: Expr, infix: str) -> bool:
    return len(infix) <= _SHORT_LETTERS and " where " not in infix and mathml.fits_a_cell(expr)


def _short(expr: Expr, infix: str, typeset: bool) -> Raw:
    body = mathml.to_mathml(expr) if typeset else code(infix)
    return Raw(f'<div class="pl-formula">{body}</div>')


def _long(body: str) -> Raw:
    return Raw(f'<div class="pl-formula pl-long">{body}</div>')


def _guard(pick: Candidate, typeset: bool) -> str:
    if not pick.holds_on:
        return ""
    guard = pick.change.guard if isinstance(pick.change, Replacement) else None
    if guard is None or pick.kind == "approximation":
        # An approximation's guard tests fitted values, which `holds_on` gives as the functions that they fit.
        tests = _lines(map(_code, re.split(r" (?=and )", pick.holds_on)))
    else:
        tests = _Listing(guard, "g", typeset).condition()
    body = _remark("It holds where") + tests
    if guard is None:
        return _fold("range", body + _remark("Nothing checks this when it runs."))
    return _fold("guard", body + _remark("Elsewhere the original runs."))


def _step(step: str) -> str:
    if len(step) <= _MAX_STEP_LETTERS and " where t" not in step:
        return _code(step)
    clauses = _lines(map(_code, _BEFORE_A_CLAUSE.split(step)))
    if len(step) <= _MAX_STEP_LETTERS:
        return clauses
    opening = textwrap.shorten(step, _OPENING_LETTERS, placeholder=" \u2026")
    return _fold(_code(opening), clauses)


class _Listing:
    """An expression in one notation, with its terms named by `letter` and a number."""

    def __init__(self, expr: Expr, letter: str, typeset: bool) -> None:
        self._typeset = typeset and mathml.can_break(expr)
        self._named = name_terms(abridged(expr) if self._typeset else expr, letter)

    def formula(self) -> str:
        """A branch has a line for each arm."""
        lines = []
        rest = self._named.main
        opening = ""
        while rest.op == "if" and rest.args[1].op not in ("if", "select"):
            test, arm, rest = rest.args
            condition = f'<span class="pl-condition">{self._word("if")}{self._shown(test)}</span>'
            lines.append(f"{opening}{self._shown(arm)} {condition}")
            opening = self._word("else")
        lines.append(opening + self._shown(rest))
        return _lines(lines) + self._terms()

    def condition(self) -> str:
        """A conjunction has a line for each test."""
        lines = []
        opening = ""
        for test in conjuncts(self._named.main):
            shown = self._shown(test)
            if test.op == "or":
                shown = f"({shown})"
            lines.append(opening + shown)
            opening = self._word("and")
        return _lines(lines) + self._terms()

    def _terms(self) -> str:
        """Of many terms, those on show are the nearest to the main formula."""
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
        wanted = set(names)
        return _lines(self._shown(term, name) for name, term in self._named.terms.items() if name in wanted)

    def _shown(self, expr: Expr, defined: str | None = None) -> str:
        if self._typeset:
            return mathml.breakable(expr, self._named.terms, defined)
        infix = to_infix(expr, repeatable=math.inf)
        return _code(f"{defined} = {infix}" if defined else infix)

    def _word(self, word: str) -> str:
        shown = Raw(f"{bold(word)} ")
        return shown if self._typeset else code(shown)


def _wrapping(words: str) -> str:
    """Escaped. A line may break between nested calls, but not after the sign of an exponent or a letter."""
    escaped = re.sub(r"\b\((?=\w+\()", "(<wbr>", text(words))
    return re.sub(r"\b\d[\d.]*e-\d+|\B-[a-z]\d*\b", r'<span class="pl-unbroken">\g<0></span>', escaped)


def _code(words: str) -> Raw:
    return code(Raw(_wrapping(words)))


def _lines(lines: Iterable[str]) -> str:
    return "".join(f'<div class="pl-line">{line}</div>\n' for line in lines)


def _remark(words: str) -> str:
    return f'<div class="pl-note">{text(words)}</div>\n'


def _fold(summary: str, body: str) -> str:
    return f'<details class="pl-fold"><summary>{text(summary)}</summary>\n{body}</details>'
