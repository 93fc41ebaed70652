"""Rewrites structured statements without `break`, `continue` and `return`, for FPCore, which has none of them.

A jump becomes an assignment to a flag of its loop, and whatever would have been jumped over tests that flag.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from poseidon_lab.emit.statements import Assign, FlagTest, If, Loop, LoopJump, Statement, set_flag
from poseidon_lab.ir.instructions import Return

# These are the values of a loop's flag.
_RUNNING = 0
_CONTINUED = 1
_BROKEN = 2


def without_jumps(
    statements: Sequence[Statement], result_names: Sequence[str], fresh_name: Callable[[str], str]
) -> list[Statement]:
    """Remove the jumps from statements that return only at their end. That return assigns to `result_names`.

    `fresh_name` makes an unused variable's name from a stem.
    """
    # No jump stands outside a loop, so the outermost statements need no flag.
    return _JumpRemover(result_names, fresh_name).rewrite(statements, flag="").statements


class _Rewritten(NamedTuple):
    statements: list[Statement]
    sets_flag: bool


class _JumpRemover:
    def __init__(self, result_names: Sequence[str], fresh_name: Callable[[str], str]) -> None:
        self._result_names = result_names
        self._fresh_name = fresh_name

    def rewrite(self, statements: Sequence[Statement], flag: str) -> _Rewritten:
        """Remove the jumps from statements whose innermost loop has this flag."""
        result: list[Statement] = []
        for position, statement in enumerate(statements):
            match statement:
                case LoopJump():
                    result.append(set_flag(flag, _BROKEN if statement is LoopJump.BREAK else _CONTINUED))
                    return _Rewritten(result, sets_flag=True)
                case If():
                    if_true = self.rewrite(statement.if_true, flag)
                    if_false = self.rewrite(statement.if_false, flag)
                    result.append(
                        replace(statement, if_true=if_true.statements, if_false=if_false.statements)
                    )
                    if if_true.sets_flag or if_false.sets_flag:
                        rest = self.rewrite(statements[position + 1 :], flag)
                        result.append(If(FlagTest(flag, _RUNNING), rest.statements, []))
                        return _Rewritten(result, sets_flag=True)
                case Loop():
                    result += self._loop(statement)
                case Return():
                    for name, operand in zip(self._result_names, statement.args):
                        result.append(Assign(name, operand.type, operand))
                case _:
                    result.append(statement)
        return _Rewritten(result, sets_flag=False)

    def _loop(self, loop: Loop) -> list[Statement]:
        """Return the statements for a loop without jumps.

        A loop that had jumps, or had no condition, gets a flag and runs until the flag says that it was broken.
        """
        flag = self._fresh_name("done")
        body, sets_flag = self.rewrite(loop.body, flag)
        if loop.condition is not None and not sets_flag:
            return [Loop(loop.condition, body)]
        reset = set_flag(flag, _RUNNING)
        body.append(If(FlagTest(flag, _CONTINUED), [reset], []))
        if loop.condition is not None:
            body = [If(loop.condition, body, [set_flag(flag, _BROKEN)])]
        return [reset, Loop(FlagTest(flag, _RUNNING), body)]
