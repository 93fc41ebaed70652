"""Whether clang may fuse a product into a sum, which decides both a kernel's bits and its slots."""

from collections.abc import Sequence

_FLAG = "-ffp-contract="
# These flags choose a mode without naming it.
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
    """Return the flags with an explicit -ffp-contract, since clang's default differs between languages and drivers.

    If the flags have none, the mode is the one that a flag such as -ffast-math implies, or else `default`.
    """
    if any(flag.startswith(_FLAG) for flag in flags):
        return tuple(flags)
    mode = default
    for flag in flags:
        if flag == "-fno-fast-math":
            mode = default
        elif flag in _IMPLIED:
            mode = _IMPLIED[flag]
    return (*flags, _FLAG + mode)
