"""Whether clang may fuse a product into a sum, which decides both a kernel's bits and its slots."""

from collections.abc import Sequence

_FLAG = "-ffp-contract="
# The flags that choose a mode without naming it.
_IMPLIED = {
    "-ffast-math": "fast",
    "-funsafe-math-optimizations": "fast",
    "-Ofast": "fast",
    "-ffp-model=fast": "fast",
    "-ffp-model=aggressive": "fast",
    "-ffp-model=precise": "on",
    "-ffp-model=strict": "off",
}


def with_contraction(flags: Sequence[str], default: str) -> tuple[str, ...]:
    """The flags with their mode spelled out, since the default differs between languages and drivers."""
    mode = default
    for flag in flags:
        if flag.startswith(_FLAG):
            return tuple(flags)
        mode = default if flag == "-fno-fast-math" else _IMPLIED.get(flag, mode)
    return (*flags, _FLAG + mode)
