"""The `%%poseidon` cell magic."""

import hashlib
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.files import cache_folder, write_text
from poseidon_lab.frontends.llvm.clang import split_flags
from poseidon_lab.frontends.loading import load
from poseidon_lab.ir.kernel import Kernel

_SUFFIXES = {
    "c": ".c",
    "cpp": ".cpp",
    "c++": ".cpp",
    "cuda": ".cu",
    "cu": ".cu",
    "llvm": ".ll",
    "fpcore": ".fpcore",
}


def load_cell(line: str, cell: str) -> Kernel:
    """`line` is the language, then perhaps the function's name, then compiler flags."""
    language, *words = split_flags(line) or [""]
    if language not in _SUFFIXES:
        raise LabError(
            f"Write %%poseidon LANGUAGE [NAME] [FLAGS], the language being one of {', '.join(_SUFFIXES)}."
        )
    name = words.pop(0) if words and not words[0].startswith("-") else None
    # The file stays, since an export's command line names it. The blank line keeps the cell's numbering.
    path = (
        cache_folder()
        / "cells"
        / hashlib.sha256(cell.encode()).hexdigest()[:16]
        / f"cell{_SUFFIXES[language]}"
    )
    write_text(path, f"\n{cell}")
    return load(path, name, flags=words)


def load_ipython_extension(shell: Any) -> None:
    def poseidon(line: str, cell: str) -> Kernel:
        """%%poseidon c [NAME] [FLAGS]: make a kernel of the cell's function, under the function's name."""
        kernel = load_cell(line, cell)
        shell.user_ns[kernel.name] = kernel
        return kernel

    shell.register_magic_function(poseidon, "cell")
