"""What the header of printed source says, and how any text is made safe to stand in a comment."""

import re
import textwrap
from dataclasses import dataclass

# With a comment's marker in front, a line of this many characters stays within 100 columns.
_WIDTH = 97
_CONTINUATION = "  "


@dataclass(frozen=True)
class Notes:
    """What a reader must know about a version of a kernel. Any field but `error` may be empty."""

    # The figures, without a full stop: "mean relative error 4.4e-17, 0.29 bits, worst seen 2 ULPs".
    error: str
    # Sentences on what the figures rest on.
    evidence: str = ""
    # The explored inputs, without a full stop: "b log-uniform in [10, 1e+09]; k = 1".
    ranges: str = ""
    # Sentences on what happens outside those ranges.
    outside: str = ""
    # Sentences on how the code was derived from the original.
    derivation: str = ""

    def paragraphs(self) -> list[str]:
        """Return each part with its heading, as unwrapped text that has not been made safe for a comment."""
        parts = {
            "Evidence": self.evidence,
            "Ranges": self.ranges and f"{self.ranges}.",
            "Outside them": self.outside,
            "Derivation": self.derivation,
        }
        headed = [f"{heading}: {text}" for heading, text in parts.items() if text]
        return [f"From poseidon-lab: {self.error}.", *headed]

    def lines(self, width: int = _WIDTH) -> list[str]:
        """Return wrapped lines that are safe in any language's comment. The caller adds the comment's marker."""
        return [line for text in self.paragraphs() for line in comment_lines(text, width, _CONTINUATION)]


def comment_lines(text: str, width: int = _WIDTH, indent: str = "") -> list[str]:
    """Wrap text into lines that are safe in a comment. All but the first begin with `indent`."""
    words = "".join(letter if letter.isprintable() else " " for letter in text)
    lines = textwrap.wrap(words, width, subsequent_indent=indent, break_on_hyphens=False)
    return [comment_safe(line) for line in lines]


def commented(marker: str, text: str, *, wraps: bool = False) -> list[str]:
    """Return text as lines that each begin with a comment's marker. It keeps its line breaks, unless it `wraps`."""
    lines = comment_lines(text) if wraps else map(comment_safe, text.splitlines())
    return [f"{marker} {line}".rstrip() for line in lines]


def comment_safe(text: str) -> str:
    """Return the text as one line that can neither end a comment, nor extend it, nor instruct a compiler."""
    line = "".join(letter if letter.isprintable() else " " for letter in text).rstrip()
    # These open or close a C comment, or begin a trigraph.
    line = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line)
    # Python reads this near the top of a file as the file's encoding.
    line = re.sub(r"coding(?=[:=])", "coding ", line)
    # In C, a backslash at the end draws the next line into the comment.
    return f"{line} ." if line.endswith("\\") else line
