"""Replaces a site's old expression: by the new one if that is safe, and otherwise by a call of a guarded helper."""

import ast

from poseidon_lab.ir.instructions import Store
from poseidon_lab.patches.changes import NotLocal
from poseidon_lab.patches.python.flow import Test, as_operation
from poseidon_lab.patches.python.guards import guards_of
from poseidon_lab.patches.python.inline import inline_text
from poseidon_lab.patches.python.outline import Outline
from poseidon_lab.patches.python.pieces import Piece
from poseidon_lab.patches.python.printing import Dialect
from poseidon_lab.patches.python.text import Edit, Parts, SourceText, Span

_GUARDED = "Where a guard fails, as for other types or other fixed values, the code as written runs."
_UNGUARDED = "A new formula without a guard fails at no special value at which the old one works."


def write(piece: Piece) -> None:
    """Add the piece's edits to its draft. If that raises NotLocal, the draft is as it was."""
    draft = piece.draft
    source = piece.source
    site = piece.site
    names = draft.names.saved()
    definitions = list(draft.definitions)
    try:
        inline = inline_text(piece)
        if piece.style.is_exact and not inline:
            raise NotLocal("its new code does not fit into the statement")
        new = [inline] if inline else _call(piece, Outline(piece).add())
    except NotLocal:
        draft.names.restore(names)
        draft.definitions = definitions
        raise
    draft.edits.append(Edit(source.span(site.node), _in_place(piece, new)))
    for statement in site.dead:
        # A helper has the dead statement with its comment. Otherwise the comment stays where it was.
        comment = source.after(statement).strip() if inline else ""
        kept = source.styled([comment], source.indentation(statement)) if comment else ""
        draft.edits.append(Edit(source.whole_lines(statement), [kept]))
    draft.statements.append(source.statement_of(site.node))
    is_guarded = not inline or site.tests or guards_of(site, tests_result=False, is_exact=True).before
    draft.outside[_GUARDED if is_guarded else _UNGUARDED] = None


def _call(piece: Piece, helper: str) -> Parts:
    parts: list[str | Span] = []
    for operand in piece.site.operands:
        node = operand.nodes[0]
        parts += [", ", node.id if isinstance(node, ast.Name) else piece.source.span(node)]
    return [f"{helper}(", *parts[1:], ")"]


def _in_place(piece: Piece, new: Parts) -> Parts:
    """Return what replaces the site's node: the new expression, under the earlier tests that it depends on."""
    source = piece.source
    node = piece.site.node
    if tests := piece.site.tests:
        old = ast.unparse(as_operation(node)) if isinstance(node, ast.AugAssign) else source.of(node)
        new = [*new, f" if {' and '.join(_test_text(source, test) for test in tests)} else {old}"]
        if isinstance(node, ast.expr) and not isinstance(source.parents[node], ast.stmt):
            new = ["(", *new, ")"]
    if isinstance(node, ast.expr):
        return new
    # If `x += y` changes an array in place, an assignment to `x` alone would not do.
    splice = piece.site.splice
    is_stored = any(isinstance(user, Store) for user in splice.written.users[splice.value])
    updates_an_array = (
        piece.dialect is Dialect.NUMPY and is_stored and not isinstance(node.target, ast.Subscript)
    )
    return [source.of(node.target), "[...] = " if updates_an_array else " = ", *new]


def _test_text(source: SourceText, test: Test) -> str:
    node = test.statement.test
    text = source.of(node)
    if isinstance(node, ast.BoolOp | ast.IfExp | ast.Lambda) or node.lineno != node.end_lineno:
        text = f"({text})"
    return text if test.outcome else f"not {text}"
