"""Cuts long text short for a message."""

import re

# This matches a character of a name, or of a number with its sign and exponent.
_WORD = r"[\w.+-]"


def excerpt(text: str, limit: int) -> str:
    """Return at most the first `limit` characters, followed by a mark if any are left out.

    The cut falls between words where it can, since half a number would read as another number.
    """
    if len(text) <= limit:
        return text
    start = text[:limit]
    if re.match(_WORD, text[limit]):
        whole_words = re.sub(f"{_WORD}+$", "", start)
        # Text that is all one word is cut anyway, since the mark alone would say nothing.
        if whole_words:
            start = whole_words
    return f"{start.rstrip()} [...]"
