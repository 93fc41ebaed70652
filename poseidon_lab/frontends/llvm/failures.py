"""Error paths. What they call is of no numeric interest, so reaching one is a failed check."""

import re
from collections.abc import Iterable

from poseidon_lab.frontends.llvm.functions import base_name
from poseidon_lab.frontends.llvm.module import NAME, Definition, Line, plain_names
from poseidon_lab.ir.operators import OPERATORS

_PRINTING = re.compile(r"(__)?(v?f?printf|f?puts|f?putc|putchar|fwrite|fflush|perror)(_chk)?")
_C_STREAM = re.compile(r"load ptr, ptr @(std(out|err)|__std(out|err)p),")
_CPP_STREAM = re.compile(r"@_ZN?St(?:3__1)?4(cout|cerr|clog)")
_CALL = re.compile(rf"(?:\w*tail )?call [^@]*(@{NAME})\(")
_ABORTS = ("abort", "assert_fail", "assertfail", "_assert", "_wassert", "trap", "ubsantrap", "exit")


def prints(symbol: str) -> bool:
    return bool(_PRINTING.fullmatch(symbol))


def names_a_stream(line: Line) -> bool:
    return bool(_C_STREAM.match(line.text))


def targets(lines: list[Line]) -> list[str]:
    return re.findall(rf"label (%{NAME})", lines[-1].text)


def dead_ends(function: Definition) -> dict[str, tuple[Line, str]]:
    """For each block that fails: the first line that is not run, and what the kernel does there."""
    blocks = function.blocks
    returning = {label for label, lines in blocks.items() if lines[-1].text.startswith("ret ")}
    while more := {
        label for label in blocks.keys() - returning if returning.intersection(targets(blocks[label]))
    }:
        returning |= more
    found = {label: _failure(function, lines, label not in returning) for label, lines in blocks.items()}
    return {label: end for label, end in found.items() if end}


def _failure(function: Definition, lines: Iterable[Line], is_doomed: bool) -> tuple[Line, str] | None:
    for line in lines:
        if stream := _CPP_STREAM.search(line.text):
            return line, f"writes to std::{stream[1]}, which is supported only on paths that are not taken"
        if not (call := _CALL.match(line.text)):
            continue
        name = base_name(call[1])
        # std::sort recurses only on long ranges.
        if call[1] == function.symbol and "__introsort" in name:
            return line, "sorts more elements than std::sort does without recursion"
        is_harmless = call[1].startswith("@llvm.") or name in OPERATORS or prints(call[1][1:])
        if name in _ABORTS or (is_doomed and not is_harmless):
            throws = "cxa_allocate_exception" in name
            return line, "throws an exception" if throws else f"calls {plain_names(call[1])[0]}"
    return None
