"""A candidate's formula or name, as HTML."""

import textwrap

from poseidon_lab.candidates.units import Candidate
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.expr import Expr, size
from poseidon_lab.views.markup import Raw, code
from poseidon_lab.views.mathml import to_mathml

_MAX_TYPESET, _MAX_LETTERS = 20, 600


def described(pick: Candidate, typeset: bool) -> Raw | str:
    """An approximation's name says more than its coefficients do."""
    if not isinstance(pick.change, Replacement) or pick.kind == "approximation":
        return textwrap.shorten(without_formats(pick), _MAX_LETTERS // 3, placeholder=" \u2026")
    return _formula(pick.change.expr, without_formats(pick), typeset)


def without_formats(pick: Candidate) -> str:
    return pick.name.partition("  [")[0]


def as_written(change: Replacement, typeset: bool) -> Raw:
    """The formula that the change would replace."""
    expr = change.subgraph.expressions[change.output]
    return _formula(expr, to_infix(expr), typeset)


def _formula(expr: Expr, name: str, typeset: bool) -> Raw:
    letters = _MAX_LETTERS // 8 if typeset else _MAX_LETTERS
    shown = textwrap.shorten(name, letters + 20, placeholder=f" \u2026 ({size(expr)}\u00a0operations)")
    body = to_mathml(expr) if typeset and size(expr) <= _MAX_TYPESET else code(shown)
    return Raw(f'<div class="pl-formula">{body}</div>')
