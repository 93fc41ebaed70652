"""Long text, cut for a message."""

import re

# The characters of a name, or of a number with its sign and exponent.
_WORD = r"[\w.+-]"


def excerpt(text: str, limit: int) -> str:
    """At most `limit` characters, and a mark if any are left out. Half a number would read as another."""
    if len(text) <= limit:
        return text
    start = text[:limit]
    if re.match(_WORD, text[limit]):
        # Text that is all one word is cut anyway, since the mark alone would say nothing.
        start = re.sub(f"{_WORD}+$", "", start) or start
    return f"{start.rstrip()} [...]"
