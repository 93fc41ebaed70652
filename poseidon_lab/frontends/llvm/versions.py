"""Which clang wrote some IR, and what to do if llvmlite cannot read that version."""

import re
import string

from poseidon_lab.errors import LabError

# Older versions print constant expressions, such as the address of a vtable, that LLVM no longer parses.
_OLDEST_CLANG = 19
# Bitcode opens with a record of its writer, such as "LLVM22.1.8": a length, then characters of 6 bits each.
_WRITER_BYTES = slice(16, 22)
_CHAR6 = string.ascii_lowercase + string.ascii_uppercase + string.digits + "._"


def _newest_clang() -> int:
    """Return the major version of llvmlite's own LLVM, which cannot read the IR of a later one."""
    import llvmlite.binding as llvm

    return llvm.llvm_version_info[0]


def _advice(version: int) -> str:
    return (
        f"It comes from clang {version}, and llvmlite reads the IR of clang {_OLDEST_CLANG} to "
        f"{_newest_clang()}. Use one of those: set POSEIDON_LAB_CLANG to its path, or install the c extra "
        "and set POSEIDON_LAB_CLANG=ziglang."
    )


def version_advice(text: str) -> str:
    """Return a line to add to the error for IR `text` that does not parse, or "" if its clang version is supported.

    The result is also "" if the text names no version.
    """
    writer = re.search(r"clang version (\d+)", text)
    if not writer or _OLDEST_CLANG <= int(writer[1]) <= _newest_clang():
        return ""
    return "\n" + _advice(int(writer[1]))


def refuse_newer_bitcode(bitcode: bytes, origin: str) -> None:
    """Raise an error for bitcode from a later LLVM, since parsing that may abort the process."""
    writer = re.match(r"LLVM(\d+)", _start_of_writer_name(bitcode))
    if writer and int(writer[1]) > _newest_clang():
        raise LabError(f"{origin} cannot be read. {_advice(int(writer[1]))}")


def _start_of_writer_name(bitcode: bytes) -> str:
    """Decode the first seven characters of the name of the program that wrote the bitcode."""
    bits = int.from_bytes(bitcode[_WRITER_BYTES], "little")
    _length, *characters = [(bits >> shift) & 0b111111 for shift in range(0, 48, 6)]
    return "".join(_CHAR6[character] for character in characters)
