"""LLVM IR, and through clang C, C++ and CUDA, to kernels."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_bytes, read_text
from poseidon_lab.frontends.llvm.canonical import PREPARING, canonical_text, transformed
from poseidon_lab.frontends.llvm.clang import DEFAULT_FLAGS, LANGUAGES, compile_to_ir, split_flags
from poseidon_lab.frontends.llvm.contraction import with_contraction
from poseidon_lab.frontends.llvm.driver import driver_for
from poseidon_lab.frontends.llvm.importer import import_function
from poseidon_lab.frontends.llvm.memory import Knowledge
from poseidon_lab.frontends.llvm.module import NAME, Module, plain_names
from poseidon_lab.frontends.llvm.shapes import shape_losses
from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.frontends.picking import SeveralKernels, pick
from poseidon_lab.ir import passes
from poseidon_lab.ir.kernel import Imported, Kernel, Launch

SUFFIXES = (".ll", ".bc", *LANGUAGES)
_ONE_THREAD = Launch((1, 1, 1), (1, 1, 1))


def load_compiled(path: Path, name: str | None, flags: str | Sequence[str] | None) -> Kernel:
    given = tuple(split_flags(flags) if isinstance(flags, str) else map(str, flags or ()))
    # Further flags are added to the defaults, and the later of two wins.
    used = with_contraction((*DEFAULT_FLAGS, *given), "on") if path.suffix.lower() in LANGUAGES else ()
    if given and not used:
        raise LabError(f"{path.name} is compiled already, so flags= does not apply to it.")
    module, canonical, symbol = _modules(path, name, used)
    return _kernel(module, canonical, symbol, path.resolve(), used, None)


def readings_of_format_1(imported: Imported) -> Iterator[Kernel]:
    """The kernel as a release of format 1 may have read its file. In CUDA, clang's own default then applied."""
    variants = [imported.flags]
    if LANGUAGES.get(imported.file.suffix.lower()) == "cuda":
        variants.append((*imported.flags, "-ffp-contract=fast"))
    for flags in variants:
        # The file's warnings were shown when it was loaded.
        quiet = (*flags, "-w") if flags else ()
        module, canonical, symbol = _modules(imported.file, imported.symbol, quiet)
        module.slots_as_in_format_1 = True
        canonical.slots_as_in_format_1 = True
        yield _kernel(module, canonical, symbol, imported.file, flags, imported.launch)


def _modules(path: Path, name: str | None, used: tuple[str, ...]) -> tuple[Module, Module, str]:
    """The file as written and in its canonical form, and the kernel's symbol."""
    if path.suffix.lower() == ".bc":
        source: str | bytes = read_bytes(path)
        lines: tuple[str, ...] = ()
    else:
        # Only the compiler needs to understand a comment, in whatever encoding.
        source = read_text(path, errors="replace" if used else "strict")
        source, lines = compile_to_ir(path, used) if used else source, tuple(source.split("\n"))
    module = Module(transformed(source, path.name, PREPARING), path.name, lines)
    symbol = _choose(module, name)
    canonical = Module(canonical_text(module.text, symbol, path.name), path.name, lines)
    return module, canonical, symbol


def _is_cuda_kernel(module: Module, symbol: str) -> bool:
    return "ptx_kernel" in module.functions[symbol].head or f'{symbol}, !"kernel"' in module.text


def _needs_a_launch(module: Module, symbol: str) -> bool:
    """A CUDA kernel does, and so does a device function that asks which thread it runs on."""
    reached = {symbol}
    pending = [symbol]
    while pending:
        for callee in re.findall(rf"(@{NAME})\(", module.functions[pending.pop()].body):
            if callee.startswith("@llvm.nvvm.read.ptx.sreg."):
                return True
            if callee in module.functions and callee not in reached:
                reached.add(callee)
                pending.append(callee)
    return _is_cuda_kernel(module, symbol)


def _choose(module: Module, name: str | None) -> str:
    """Without a name: the marked function, else the CUDA kernel, else the one that no other calls."""
    symbols = list(module.functions)
    if name is None:
        heads = {s: module.functions[s].head for s in symbols if s != "@main"}
        own = [s for s in heads if not re.search(r"internal|linkonce|available", heads[s])]
        # An explicit instantiation of a template is weak.
        visible = [s for s in own if "weak" not in heads[s]] or own
        outermost = [
            s for s in visible if not any(f"{s}(" in module.functions[other].body for other in visible)
        ]
        symbols = (
            module.marked() or [s for s in symbols if _is_cuda_kernel(module, s)] or outermost or visible
        )
    try:
        return pick([(plain_names(symbol), symbol) for symbol in symbols], name, module.origin)
    except SeveralKernels:
        raise
    except LabError as error:
        overloads = [symbol.strip('@"') for symbol in symbols if name in plain_names(symbol)]
        if overloads:
            raise LabError(f"{name} is overloaded. Pick one by its symbol: {', '.join(overloads)}.") from None
        hint = " A static, inline or template function is there only if it is marked, or was not inlined."
        raise LabError(f"{error}{hint if name or not symbols else ''}") from None


def _kernel(
    module: Module, canonical: Module, symbol: str, path: Path, flags: tuple[str, ...], launch: Launch | None
) -> Kernel:
    is_cuda, knowledge = _needs_a_launch(module, symbol), Knowledge()
    with deep_recursion(module.origin):
        while True:
            before = knowledge.size()
            (body, accesses), (optimized, _) = (
                import_function(own, symbol, knowledge, (launch or _ONE_THREAD) if is_cuda else None)
                for own in (module, canonical)
            )
            if knowledge.size() == before:
                untyped = [key for key in knowledge.guesses if not knowledge.views.get(key)]
                if not untyped:
                    break
                # One at a time, since its type may settle that of the others.
                key = next((key for key in untyped if key[0] == "global"), untyped[0])
                knowledge.views[key] = {knowledge.guesses[key]}
    if not body.results and not body.buffers:
        raise LabError(f"{body.name} returns no number and writes no array, so there is nothing to explore.")
    processor = re.search(r'"their-target-cpu"="([^"]*)"', module.text)
    imported = Imported(
        symbol.strip('@"'),
        path,
        flags,
        processor[1] if processor else None,
        symbol in module.marked(),
        symbol in module.annotated(),
        passes.tidy(passes.share_common_values(optimized)),
        tuple(dict.fromkeys(accesses)),
        launch,
        partial(_kernel, module, canonical, symbol, path, flags) if is_cuda else None,
        tuple(shape_losses(module, module.functions[symbol])),
        driver_for(module, symbol, knowledge, body),
    )
    return Kernel(body.name, body, imported=imported)
