"""New code as one expression, which stands in the place of the old one."""

import ast
from collections.abc import Sequence

from poseidon_lab.ir.expr import Expr, size, walk
from poseidon_lab.patches.python.guards import guards_of
from poseidon_lab.patches.python.pieces import Piece
from poseidon_lab.patches.python.placing import Operand
from poseidon_lab.patches.python.printing import Binding, Dialect, Text
from poseidon_lab.patches.python.text import LONGEST_LINE

# No expression of more operations fits on a line. Written out without variables, it could be huge.
_MOST_OPERATIONS = 24


def inline_text(piece: Piece) -> str | None:
    """Return the new expression if it is short, takes the same types as the old, and fails nowhere anew."""
    site = piece.site
    guards = guards_of(site, tests_result=False, is_exact=piece.style.is_exact)
    can_fall_back = piece.dialect is not Dialect.NUMPY and not site.dead and isinstance(site.node, ast.expr)
    if size(site.splice.expr) > _MOST_OPERATIONS or guards.after or (guards.before and not can_fall_back):
        return None
    # Exact source has each of the choice's operations once, as its size counts them.
    if piece.style.is_exact and _repeats_work([site.splice.expr, *guards.before]):
        return None
    names = piece.draft.names
    before = names.saved()
    text = _printed(
        piece, [_text_of(piece, operand) for operand in site.operands], piece.source.of(site.node)
    )
    line = piece.source.lines[site.node.lineno - 1].rstrip()
    fits = site.node.col_offset + len(text.text) <= max(LONGEST_LINE, len(line)) and "\n" not in text.text
    if fits and (piece.style.is_exact or _passes_trial(piece)):
        return text.within(_binding_needed(piece))
    names.restore(before)
    return None


def _repeats_work(roots: Sequence[Expr]) -> bool:
    operands = [arg for node in walk(*roots) for arg in node.args if arg.args]
    return len(set(operands)) < len(operands)


def _passes_trial(piece: Piece) -> bool:
    old = piece.as_written[-1].removeprefix("return ")
    text = _printed(piece, [Text(name) for name in piece.parameters], old)
    new = piece.defined([f"return {text.text}"])
    return piece.trial.takes_the_same(new) and not piece.trial.fails_anew(new)


def _printed(piece: Piece, operands: Sequence[Text], old: str) -> Text:
    site = piece.site
    tests = guards_of(site, tests_result=False, is_exact=piece.style.is_exact).before
    hidden = piece.draft.subject.hidden_at(site.node) | set(piece.parameters)
    printer = piece.printer([site.splice.expr, *tests], operands, hidden, inline=True)
    new = printer.text(site.splice.expr)
    if not tests:
        return new
    test = " and ".join(each.within(Binding.AND) for each in printer.all_of(tests))
    return Text(f"{new.within(Binding.OR)} if {test} else {old}", Binding.CONDITIONAL)


def _text_of(piece: Piece, operand: Operand) -> Text:
    node = operand.nodes[0]
    if isinstance(node, ast.Name):
        return Text(node.id)
    is_atom = isinstance(node, ast.Attribute | ast.Subscript | ast.Call)
    return Text(piece.source.of(node), Binding.ATOM if is_atom else Binding.CONDITIONAL)


def _binding_needed(piece: Piece) -> Binding:
    """Return how tightly the new expression must bind to stand where the old one does."""
    source = piece.source
    node = piece.site.node
    if piece.site.tests:
        return Binding.OR
    takes_any = isinstance(source.parents[node], ast.stmt | ast.Lambda | ast.Tuple | ast.List | ast.Call)
    span = source.span(node)
    is_enclosed = source.text[: span.start].endswith("(") and source.text[span.end :].startswith(")")
    return Binding.CONDITIONAL if isinstance(node, ast.stmt) or takes_any or is_enclosed else Binding.ATOM
