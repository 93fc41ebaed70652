"""Finds the error paths of a function, such as failed asserts and throws.

What such a path calls is of no numeric interest, so it is translated as a check that fails.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from poseidon_lab.frontends.llvm.functions import base_name
from poseidon_lab.frontends.llvm.mangling import plain_names
from poseidon_lab.frontends.llvm.module import Definition, Line
from poseidon_lab.frontends.llvm.syntax import NAME
from poseidon_lab.ir.operators import OPERATORS

_PRINTING = re.compile(r"(__)?(v?f?printf|f?puts|f?putc|putchar|fwrite|fflush|perror)(_chk)?")
_C_STREAM = re.compile(r"load ptr, ptr @(std(out|err)|__std(out|err)p),")
# This matches the symbols of the standard streams in libstdc++ and in libc++.
_CPP_STREAM = re.compile(r"@_ZN?St(?:3__1)?4(?P<name>cout|cerr|clog)")
_CALL = re.compile(rf"(?:\w*tail )?call [^@]*(?P<callee>@{NAME})\(")
# These are the base names of the functions that end a program, on any platform.
_ABORTS = ("abort", "assert_fail", "assertfail", "_assert", "_wassert", "trap", "ubsantrap", "exit")


class Failure(NamedTuple):
    """The line at which a block's translation stops, and the words that follow "the kernel" in the error."""

    line: Line
    description: str


def is_printing(symbol: str) -> bool:
    return bool(_PRINTING.fullmatch(symbol))


def loads_a_c_stream(line: Line) -> bool:
    """Say whether the instruction loads C's stdout or stderr."""
    return bool(_C_STREAM.match(line.text))


def failing_blocks(function: Definition) -> dict[str, Failure]:
    """Return the failure of each block that has one, by the block's label."""
    returning = _blocks_that_can_return(function)
    failures = {}
    for label, lines in function.blocks.items():
        if failure := _first_failure(function, lines, can_return=label in returning):
            failures[label] = failure
    return failures


def _blocks_that_can_return(function: Definition) -> set[str]:
    """Return the labels of the blocks from which some path leads to a ret."""
    returning = {label for label, lines in function.blocks.items() if lines[-1].text.startswith("ret ")}
    while True:
        others = function.blocks.keys() - returning
        predecessors = {label for label in others if returning.intersection(function.successors(label))}
        if not predecessors:
            return returning
        returning |= predecessors


def _first_failure(function: Definition, lines: Iterable[Line], *, can_return: bool) -> Failure | None:
    """Return the first failure among the `lines` of a block, or None.

    A failure is a use of a C++ stream, the recursion of std::sort, or a call that ends the program. In a block from
    which the function cannot return, so is every call but those of intrinsics, math functions and C's printing.
    """
    for line in lines:
        if stream := _CPP_STREAM.search(line.text):
            description = (
                f"writes to std::{stream['name']}, which is supported only on paths that are not taken"
            )
            return Failure(line, description)
        call = _CALL.match(line.text)
        if not call:
            continue
        callee = call["callee"]
        name = base_name(callee)
        # std::sort recurses only on long ranges.
        if callee == function.symbol and "__introsort" in name:
            return Failure(line, "sorts more elements than std::sort does without recursion")
        is_harmless = callee.startswith("@llvm.") or name in OPERATORS or is_printing(callee[1:])
        if name in _ABORTS or (not can_return and not is_harmless):
            if "cxa_allocate_exception" in name:
                return Failure(line, "throws an exception")
            return Failure(line, f"calls {plain_names(callee)[0]}")
    return None
