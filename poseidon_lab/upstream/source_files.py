"""Predicts a compile (one run of clang with Poseidon) of a kernel that was loaded from a file.

Poseidon is given that file as it is.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from poseidon_lab.frontends.llvm.clang import LANGUAGES
from poseidon_lab.frontends.llvm.contraction import with_contraction
from poseidon_lab.ir.kernel import Imported
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.cost_files import filed_under
from poseidon_lab.upstream.dialects import ANNOTATED

# The processor that is compiled for when neither the kernel nor the cost model names one.
DEFAULT_PROCESSOR = "x86-64"
# Clang's flags whose next word is a path.
_PATH_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "-include")


def with_source_file(compile_: Compile, imported: Imported) -> Compile:
    """Return `compile_` set up for the user's file: its path, clang's flags, the processor and the profile's name."""
    # A file of LLVM IR has no language.
    language = LANGUAGES.get(imported.file.suffix.lower())
    flags = tuple(_with_absolute_paths(imported.flags))
    if language:
        # The flags of a study that an earlier release saved (format 1) may lack -ffp-contract. That release used
        # clang's default for the language.
        flags = with_contraction(flags, "fast" if language == "cuda" else "on")

    processor = imported.processor or compile_.costs.header.get("native_arch", DEFAULT_PROCESSOR)
    if language == "cuda" and not any("arch=" in flag for flag in flags):
        # The user's flags name no GPU. If the prices are a GPU's, the kernel is compiled for that GPU.
        if compile_.costs.is_gpu:
            processor = compile_.costs.header["native_arch"]
        flags = (*flags, f"--cuda-gpu-arch={processor}")
    costs = filed_under(compile_.costs, processor)

    profile = compile_.profile
    if not costs.is_gpu:
        # G2 moves an annotated body into a function of another name only on a GPU.
        profile = replace(profile, name=profile.name.removesuffix(ANNOTATED))
    return replace(compile_, source=imported.file, compiler_flags=flags, costs=costs, profile=profile)


def _with_absolute_paths(flags: Sequence[str]) -> Iterator[str]:
    """Yield the flags with each include path made absolute, so that the export compiles from any folder."""
    for previous, flag in itertools.pairwise(["", *flags]):
        if previous in _PATH_FLAGS and Path(flag).exists():
            yield str(Path(flag).resolve())
        elif flag.startswith("-I") and flag != "-I":
            yield f"-I{Path(flag.removeprefix('-I')).resolve()}"
        else:
            yield flag
