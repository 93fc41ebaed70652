"""What the user wrote round a kernel's code, which printed source repeats: its docstring, comments and constants."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from poseidon_lab.ir.values import Location


class SourceComment(NamedTuple):
    """The comments above a statement and beside it, without their markers."""

    lines: tuple[str, ...]
    # These are the statement's lines from which instructions came.
    places: tuple[Location, ...]


@dataclass(frozen=True)
class Commentary:
    docstring: str = ""
    comments: tuple[SourceComment, ...] = ()
    # These are the numbers that the source calls by a name.
    constants: Mapping[str, float] = field(default_factory=dict)

    def write(self) -> dict[str, Any]:
        """Return it as data for JSON."""
        comments = [
            [lines, [[place.file, place.line, place.text] for place in places]]
            for lines, places in self.comments
        ]
        return {"docstring": self.docstring, "comments": comments, "constants": dict(self.constants)}


def read_commentary(data: Mapping[str, Any]) -> Commentary:
    comments = []
    for lines, rows in data["comments"]:
        places = (Location(str(file), int(line), str(text)) for file, line, text in rows)
        comments.append(SourceComment(tuple(map(str, lines)), tuple(places)))
    constants = {str(name): float(value) for name, value in data["constants"].items()}
    return Commentary(str(data["docstring"]), tuple(comments), constants)
