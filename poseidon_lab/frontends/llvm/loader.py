"""Makes a kernel of a source file or of a file of LLVM IR."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_bytes, read_text, split_flags
from poseidon_lab.frontends.llvm.addresses import BufferFacts
from poseidon_lab.frontends.llvm.canonical import canonical_text
from poseidon_lab.frontends.llvm.clang import DEFAULT_FLAGS, LANGUAGES, compile_to_ir
from poseidon_lab.frontends.llvm.contraction import with_contraction
from poseidon_lab.frontends.llvm.driver import driver_for
from poseidon_lab.frontends.llvm.importer import Translation, import_function
from poseidon_lab.frontends.llvm.llvm_passes import PREPARING_PASSES, run_passes
from poseidon_lab.frontends.llvm.module import Module
from poseidon_lab.frontends.llvm.selection import kernel_symbol, needs_launch
from poseidon_lab.frontends.llvm.shapes import shape_losses
from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.ir import passes
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Imported, Kernel, Launch

SUFFIXES = (".ll", ".bc", *LANGUAGES)
# A CUDA kernel is read for this launch until the user gives another.
ONE_THREAD = Launch((1, 1, 1), (1, 1, 1))
# With these, clang neither unrolls a loop, nor moves its test to its end, nor rewrites that test. The file's warnings
# were shown when it was loaded.
_PLAIN_LOOPS = ("-fno-unroll-loops", "-mllvm", "-rotation-max-header-size=0", "-mllvm", "-disable-lftr", "-w")
# These are the same, except that clang may still unroll a short loop in full, such as one over x, y and z.
_LOOPS_FOR_SIMD = (
    *("-mllvm", "-unroll-runtime=false"),
    *("-mllvm", "-unroll-allow-partial=false"),
    *("-mllvm", "-unroll-allow-peeling=false"),
    *("-mllvm", "-rotation-max-header-size=0"),
    *("-mllvm", "-disable-lftr"),
)


@dataclass(frozen=True)
class ParsedFile:
    """A file's module, as written and with the kernel in canonical form."""

    path: Path
    as_written: Module
    canonical: Module
    # The kernel's symbol, with its @.
    symbol: str
    source_lines: Sequence[str]


def load_compiled(path: Path, name: str | None, flags: str | Sequence[str] | None) -> Kernel:
    """Read the function `name` from a file with one of the `SUFFIXES`. `flags` are passed to clang."""
    if isinstance(flags, str):
        flags = split_flags(flags)
    user_flags = [str(flag) for flag in flags or ()]
    clang_flags: tuple[str, ...] = ()
    if path.suffix.lower() in LANGUAGES:
        # Of two flags that disagree the later wins, so the user's come last.
        clang_flags = with_contraction((*DEFAULT_FLAGS, *user_flags), "on")
    elif user_flags:
        raise LabError(f"{path.name} is compiled already, so flags= does not apply to it.")
    return kernel_of(parse_file(path, name, clang_flags), clang_flags, launch=None)


def readings_of_format_1(imported: Imported) -> Iterator[Kernel]:
    """Yield each kernel that an earlier release, whose exports have format 1, may have read from the same file.

    That release numbered slots differently, and may have left contraction in CUDA at clang's default.
    """
    variants = [_without_simd_flags(imported.flags)]
    if LANGUAGES.get(imported.file.suffix.lower()) == "cuda":
        variants.append((*imported.flags, "-ffp-contract=fast"))
    for flags in variants:
        # The file's warnings were shown when it was loaded. A file of IR has no flags, and must get none.
        quiet_flags = (*flags, "-w") if flags else ()
        parsed = parse_file(imported.file, imported.symbol, quiet_flags)
        parsed.as_written.slots_as_in_format_1 = True
        parsed.canonical.slots_as_in_format_1 = True
        yield _as_final(kernel_of(parsed, flags, imported.launch))


def other_reading_of_loops(imported: Imported) -> Kernel | None:
    """Return the kernel with clang's unrolling if it was read without, and the other way round."""
    usual_flags = _without_simd_flags(imported.flags)
    if usual_flags == imported.flags:
        return imported.for_simd() if imported.for_simd else None
    parsed = parse_file(imported.file, imported.symbol, (*usual_flags, "-w"))
    return _as_final(kernel_of(parsed, usual_flags, None))


def with_plain_loops(flags: tuple[str, ...]) -> tuple[str, ...]:
    """Return the flags with which clang leaves the loops as they are written."""
    return (*_without_simd_flags(flags), *_PLAIN_LOOPS)


def _without_simd_flags(flags: tuple[str, ...]) -> tuple[str, ...]:
    count = len(_LOOPS_FOR_SIMD)
    return flags[:-count] if flags[-count:] == _LOOPS_FOR_SIMD else flags


def _as_final(kernel: Kernel) -> Kernel:
    """Return the kernel such that `explore` does not read its loops again."""
    assert kernel.imported
    return replace(kernel, imported=replace(kernel.imported, for_simd=None))


def parse_file(path: Path, name: str | None, clang_flags: tuple[str, ...]) -> ParsedFile:
    """Read a file and find its kernel. Without `clang_flags`, the file is IR already."""
    ir: str | bytes
    if path.suffix.lower() == ".bc":
        ir = read_bytes(path)
        source_lines = []
    elif clang_flags:
        # Only the compiler needs to understand a comment, in whatever encoding.
        source_lines = read_text(path, errors="replace").split("\n")
        ir = compile_to_ir(path, clang_flags)
    else:
        ir = read_text(path)
        source_lines = ir.split("\n")
    as_written = Module(run_passes(ir, path.name, PREPARING_PASSES), path.name, source_lines)
    symbol = kernel_symbol(as_written, name)
    canonical = Module(canonical_text(as_written.text, symbol, path.name), path.name, source_lines)
    return ParsedFile(path.resolve(), as_written, canonical, symbol, source_lines)


def kernel_of(parsed: ParsedFile, flags: tuple[str, ...], launch: Launch | None) -> Kernel:
    """Translate the kernel of a parsed file, which clang compiled with `flags`. Raise if it computes nothing.

    One call of a CUDA kernel runs all the threads of `launch`, or a single thread if that is None.
    """
    module = parsed.as_written
    symbol = parsed.symbol
    is_cuda = needs_launch(module, symbol)
    threads = None
    if is_cuda:
        threads = launch or ONE_THREAD
    facts = BufferFacts()
    with deep_recursion(module.origin):
        as_written, canonical = translate_to_fixed_point(parsed, facts, threads)
    body = as_written.function
    if not body.results and not body.buffers:
        raise LabError(f"{body.name} returns no number and writes no array, so there is nothing to explore.")
    # `run_passes` has renamed the attribute "target-cpu".
    processor = re.search(r'"their-target-cpu"="([^"]*)"', module.text)
    # A flag on unrolling, the user's or the lab's, settles how the loops are read.
    may_read_again = bool(flags) and not is_cuda and not any("unroll" in flag for flag in flags)
    imported = Imported(
        symbol=symbol.strip('@"'),
        file=parsed.path,
        flags=flags,
        processor=processor[1] if processor else None,
        marked=symbol in module.marked(),
        annotated=symbol in module.annotated(),
        canonical=passes.tidy(passes.share_common_values(canonical.function)),
        accesses=tuple(dict.fromkeys(as_written.accesses)),
        launch=launch,
        relaunched=partial(kernel_of, parsed, flags) if is_cuda else None,
        plain_loops=partial(_plain_loops, parsed.path, symbol, flags, parsed.source_lines)
        if flags and not is_cuda
        else None,
        for_simd=partial(_for_simd, parsed.path, symbol, flags, parsed.source_lines)
        if may_read_again
        else None,
        shape_losses=tuple(shape_losses(module, module.functions[symbol])),
        driver=driver_for(module, symbol, facts, body),
    )
    return Kernel(body.name, body, imported=imported)


def _plain_loops(
    path: Path, symbol: str, flags: tuple[str, ...], source_lines: Sequence[str]
) -> Function | None:
    """Compile the kernel again without clang's transformations of loops. Give None if the file has changed since."""
    try:
        parsed = parse_file(path, symbol.strip('@"'), with_plain_loops(flags))
        if parsed.source_lines != source_lines:
            return None
        with deep_recursion(parsed.as_written.origin):
            _, canonical = translate_to_fixed_point(parsed, BufferFacts(), None)
    except LabError:
        return None
    return passes.simplify(canonical.function)


def _for_simd(path: Path, symbol: str, flags: tuple[str, ...], source_lines: Sequence[str]) -> Kernel | None:
    """Read the kernel again with its long loops as they are written. Give None if the file has changed since."""
    flags = (*flags, *_LOOPS_FOR_SIMD)
    try:
        parsed = parse_file(path, symbol.strip('@"'), (*flags, "-w"))
        return kernel_of(parsed, flags, None) if parsed.source_lines == source_lines else None
    except LabError:
        return None


def translate_to_fixed_point(
    parsed: ParsedFile, facts: BufferFacts, launch: Launch | None
) -> tuple[Translation, Translation]:
    """Return the kernel's translations as written and in canonical form, repeated until `facts` stop growing.

    LLVM's pointers have no types, so only a buffer's loads and stores show what it holds. But the types are needed
    earlier, to declare the kernel's parameters and to translate a memcpy. When a round learns nothing new, the type
    of one untyped buffer is guessed, until none is left.
    """
    while True:
        known_before = facts.count()
        as_written = import_function(parsed.as_written, parsed.symbol, facts, launch)
        canonical = import_function(parsed.canonical, parsed.symbol, facts, launch)
        if facts.count() > known_before:
            continue
        if not facts.guess_one_type():
            return as_written, canonical
