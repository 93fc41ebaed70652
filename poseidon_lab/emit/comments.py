"""Puts comments among structured statements: the user's own, and one above each fall-back on the original code."""

from collections.abc import Sequence
from dataclasses import replace

from poseidon_lab.emit.liveness import own_operands
from poseidon_lab.emit.statements import Assign, Comment, For, If, Loop, Statement, nested, with_blocks
from poseidon_lab.emit.variables import Variables
from poseidon_lab.ir.commentary import SourceComment
from poseidon_lab.ir.instructions import RESTARTS, USUALLY_TRUE, Alloca, Computation, Return, Store
from poseidon_lab.ir.values import Location

_FALL_BACKS = {
    USUALLY_TRUE: Comment(
        "Fall-back: the new code does not hold here, so this is computed as written.", is_heading=True
    ),
    RESTARTS: Comment(
        "Fall-back: a guard has failed, so the original code computes the call again.", is_heading=True
    ),
}


def fall_back_comments(branch: If) -> list[Comment]:
    """Return the comment for the second arm if the `if` is a guard's, and otherwise none."""
    return [comment for flag, comment in _FALL_BACKS.items() if branch.origin and flag in branch.origin.flags]


def with_fall_backs_marked(statements: Sequence[Statement]) -> list[Statement]:
    """Return what `structure` gave, with a comment in each arm that a guard takes when it fails."""
    result = []
    for statement in statements:
        statement = with_blocks(statement, with_fall_backs_marked)
        if isinstance(statement, If) and statement.if_false:
            statement = replace(statement, if_false=[*fall_back_comments(statement), *statement.if_false])
        result.append(statement)
    return result


def with_user_comments(
    statements: Sequence[Statement], variables: Variables, comments: Sequence[SourceComment]
) -> list[Statement]:
    """Return the statements with each of the user's comments above the first one that came from its lines."""
    waiting = list(comments)

    def commented(block: Sequence[Statement]) -> list[Statement]:
        result: list[Statement] = []
        for statement in block:
            places = _places(statement, variables)
            for comment in [each for each in waiting if not places.isdisjoint(each.places)]:
                waiting.remove(comment)
                result += map(Comment, comment.lines)
            result.append(with_blocks(statement, commented))
        return result

    return commented(statements)


def _places(statement: Statement, variables: Variables) -> set[Location | None]:
    """Return the user's lines from which a statement came, without those of the statements in its blocks.

    A loop that an array operation was made into also stands for the lines of its body.
    """
    places = {instr.location for instr in variables.written_out(own_operands(statement))}
    match statement:
        case Assign(source=source) if isinstance(source, Computation):
            places.add(source.location)
        case Assign() | Store() | Return() | Alloca():
            places.add(statement.location)
        case If(origin=origin) | Loop(origin=origin) | For(origin=origin) if origin:
            places.add(origin.location)
    if isinstance(statement, For) and not _is_written_loop(statement):
        for inner in nested(statement.body):
            if not isinstance(inner, For):
                places |= _places(inner, variables)
    return places


def _is_written_loop(loop: For) -> bool:
    location = loop.origin.location if loop.origin else None
    return location is None or not location.words.isdisjoint(("for", "while"))
