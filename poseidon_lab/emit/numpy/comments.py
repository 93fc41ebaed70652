"""Puts the user's comments above the printed statements that came from their lines."""

from collections.abc import Iterable, Sequence

from poseidon_lab.emit.numpy.code import RAISE, Block, Code, Effect, Statement, all_statements, expressions
from poseidon_lab.ir.commentary import SourceComment
from poseidon_lab.ir.values import Location


def comments_for(
    statements: Sequence[Statement], comments: Sequence[SourceComment]
) -> dict[Statement, list[str]]:
    """Give each comment to the first statement that holds something of its lines."""
    waiting = list(comments)
    placed: dict[Statement, list[str]] = {}
    for statement in all_statements(statements):
        if not waiting or _is_made_up_test(statement):
            continue
        places = {statement.location} | _places(expressions(statement))
        for comment in [each for each in waiting if not places.isdisjoint(each.places)]:
            waiting.remove(comment)
            placed.setdefault(statement, []).extend(comment.lines)
    return placed


def _places(codes: Iterable[Code]) -> set[Location | None]:
    return {place for code in codes for place in (*code.places, *_places(code.args))}


def _is_made_up_test(statement: Statement) -> bool:
    """Whether the statement tests shapes or indices, which the user's line did not spell out."""
    first = statement.body[0] if isinstance(statement, Block) and statement.body else statement
    words = statement.location.words if statement.location else frozenset()
    return (
        isinstance(first, Effect) and first.code.op == RAISE and words.isdisjoint(("if", "raise", "assert"))
    )
