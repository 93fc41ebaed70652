"""The ways in which evaluation leaves the code that it is in, and the refusal that lists a function's obstacles.

These exceptions are not derived from `Exception`, since they may pass through library code that catches it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from poseidon_lab.errors import SourceError
from poseidon_lab.ir.values import Location

# A refusal lists this many obstacles, and counts the others.
_MOST_LISTED = 12


class Restart(BaseException):
    """The pass has made a decision that it needed earlier, so evaluation starts again."""


class NotPointwise(BaseException):
    """The function does more than map over its arrays."""


class PathEnded(BaseException):
    """No path leads on from here, because every one has stopped or jumped elsewhere."""


class Raised(BaseException):
    """The user's code raises this exception on the present path."""

    def __init__(self, exception: BaseException) -> None:
        self.exception = exception
        self.calls: tuple[Call, ...] = ()


@dataclass(frozen=True)
class Call:
    """A function that is being inlined, and the line that it has reached."""

    name: str
    location: Location
    # The user's code is whatever does not lie in an installed package.
    is_installed: bool


class Obstacle(BaseException):
    """Something that a kernel cannot do. `calls` lead from the explored function down to it.

    An obstacle that `stands_alone` is worth reporting even if an operand is unknown because of an earlier one.
    """

    def __init__(self, cause: str, calls: Sequence[Call], *, stands_alone: bool = False) -> None:
        self.cause = cause
        self.calls = tuple(calls)
        self.stands_alone = stands_alone

    @property
    def users_call(self) -> Call | None:
        """The innermost call that is in the user's own code, or else the outermost."""
        in_users_code = [call for call in self.calls if not call.is_installed]
        if in_users_code:
            return in_users_code[-1]
        return self.calls[0] if self.calls else None

    @property
    def is_intended(self) -> bool:
        """Whether the function itself raises or warns here, so that nothing is lost by leaving that to it."""
        return self.cause.startswith(("the function raises", "the function warns"))

    def __str__(self) -> str:
        sentence = f"{self.cause}."
        call = self.users_call
        if call is None:
            return sentence
        lines = [call.location.explain(sentence)]
        if len(self.calls) > 1:
            chain = " -> ".join(f"{each.name} ({each.location})" for each in self.calls)
            lines.append(f"    Calls: {chain}")
        if self.calls[-1] is not call:
            lines.append(f"    There: {self.calls[-1].location.text}")
        return "\n".join(lines)


class SideEffect(Obstacle):
    """An obstacle that remains even if all the operands are fixed, since Python would have to do it in every call."""


class TooLarge(BaseException):
    """The pass has grown past a limit, and cannot go on to look for other obstacles."""

    def __init__(self, obstacle: Obstacle) -> None:
        self.obstacle = obstacle


class Refusal(SourceError):
    """The function cannot be made into a kernel."""


def refusal(name: str, obstacles: Sequence[Obstacle], explorable: Sequence[str]) -> Refusal:
    """Return the error that lists the obstacles, and the inner functions that have none."""
    # Several calls inside a library are one obstacle to the user, if one line of theirs leads to them all.
    distinct: dict[object, Obstacle] = {}
    for obstacle in obstacles:
        call = obstacle.users_call
        distinct.setdefault((obstacle.cause, call.location if call else None), obstacle)
    texts = [str(obstacle) for obstacle in distinct.values()]
    count = "1 obstacle" if len(texts) == 1 else f"{len(texts)} obstacles"
    paragraphs = [f"{name} cannot be compiled. It has {count}:", *texts[:_MOST_LISTED]]
    if len(texts) > _MOST_LISTED:
        paragraphs.append(f"The other {len(texts) - _MOST_LISTED} are not shown.")
    if explorable:
        paragraphs.append(
            f"These functions, which it calls, can be explored in its place: {', '.join(explorable)}. "
            "lab.record collects their calls."
        )
    return Refusal("\n\n".join(paragraphs))
