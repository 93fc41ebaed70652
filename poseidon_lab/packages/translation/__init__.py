"""Translates an optimized LLVM module into C with GNU vector extensions, which gcc and clang compile to like code.

`reading` parses the module, and `module.translate` writes the file. `registers` says how a value is divided among
registers, and `frame` holds the values and statements of one function. `functions` writes its control flow, and
`instructions` hands each other instruction to the file for its kind. Those ask `prelude` for small helpers, which hide
all that differs between the instruction sets. `ordering`, `branch_odds` and `mask_widths` serve only speed.
"""

from poseidon_lab.packages.translation.module import translate
from poseidon_lab.packages.translation.reading import Untranslatable

__all__ = ["Untranslatable", "translate"]
