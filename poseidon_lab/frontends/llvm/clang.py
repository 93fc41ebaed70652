"""Runs clang: the user's own, or else the one in the ziglang package."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.llvm.diagnostics import compile_error, pass_on_warnings

# Debug information gives source lines. Vectorizing is off, since Poseidon optimizes only scalar operations.
DEFAULT_FLAGS = ("-O2", "-g", "-fno-vectorize", "-fno-slp-vectorize")
LANGUAGES = {".c": "c", ".cpp": "c++", ".cc": "c++", ".cxx": "c++", ".cu": "cuda"}
INCLUDE = Path(__file__).with_name("include")
# This is meant to outlast a compile of heavy templates, and still to end one that hangs.
_TIMEOUT_SECONDS = 120
# These follow the user's flags, so that messages keep the form that the lab reads. Zig adds a -c that goes
# unused, as a build's linker flags do, and -Werror would make an error of that.
_DIAGNOSTIC_FLAGS = (
    "-fno-color-diagnostics",
    "-fdiagnostics-format=clang",
    "-fmessage-length=0",
    "-Wno-unused-command-line-argument",
)
# The prelude stands in for these headers of the CUDA toolkit.
_TOOLKIT_HEADERS = (
    "cuda.h",
    "cuda_runtime.h",
    "cuda_runtime_api.h",
    "device_launch_parameters.h",
    "vector_types.h",
)


def _users_clang() -> str | None:
    """Return the clang that POSEIDON_LAB_CLANG names, else the one on the PATH, or None if zig is to be used."""
    chosen = os.environ.get("POSEIDON_LAB_CLANG")
    if chosen == "ziglang":
        return None
    return os.path.expanduser(chosen) if chosen else shutil.which("clang")


def _zig() -> Path | None:
    """Return the path of the zig program, which has a clang built in, if the ziglang package is installed."""
    package = importlib.util.find_spec("ziglang")
    if not package or not package.origin:
        return None
    return Path(package.origin).with_name("zig.exe" if sys.platform == "win32" else "zig")


def has_clang() -> bool:
    return bool(_users_clang() or _zig())


@functools.cache
def _zig_header_flags(zig: Path) -> tuple[str, ...]:
    """Return the flags that tell `zig clang` where zig keeps its C headers, which `zig cc` knows by itself.

    `zig libc -includes` lists them too, but zig first builds that subcommand from source, which takes minutes.
    """
    preprocess_nothing = [str(zig), "cc", "-E", "-v", "-x", "c", "-"]
    log = subprocess.run(preprocess_nothing, input="", capture_output=True, encoding="utf-8").stderr
    _, _, rest = log.partition("#include <...> search starts here:\n")
    search_list, _, _ = rest.partition("End of search list.")
    flags = ["-isystem", str(zig.parent / "lib" / "include")]
    for folder in search_list.splitlines():
        flags += ["-idirafter", folder.strip()]
    return tuple(flags)


def _compiler(language: str, flags: Sequence[str]) -> list[str]:
    """Return the start of a command line that behaves as clang would, given that `flags` will follow.

    This raises if there is neither a clang nor zig.
    """
    if clang := _users_clang():
        return [clang]
    zig = _zig()
    if not zig:
        raise LabError("Reading C, C++ or CUDA needs clang. Put one on the PATH, or run pip install '.[c]'.")
    if language == "cuda":
        # Only `zig clang` takes CUDA.
        return [str(zig), "clang", *_zig_header_flags(zig)]
    return [str(zig), "cc" if language == "c" else "c++", *_undoing_zig_defaults(flags)]


def _undoing_zig_defaults(flags: Sequence[str]) -> list[str]:
    """Return the flags that make `zig cc` compile as clang does with `flags`."""
    undoing = []
    # Zig compiles for this very processor.
    if not any(flag.startswith(("-march", "-mcpu")) for flag in flags):
        undoing.append("-mcpu=baseline")
    # Zig treats every -O flag as -O2, unless -Xclang hands the flag straight to clang.
    if levels := [flag for flag in flags if flag.startswith("-O")]:
        undoing += ["-Xclang", levels[-1]]
    # Zig adds debug information and run-time checks, and drops asserts.
    if not any(flag.startswith("-g") for flag in flags):
        undoing.append("-g0")
    return [*undoing, "-fno-sanitize=undefined", "-UNDEBUG"]


def _cuda_flags(folder: Path, flags: Sequence[str]) -> list[str]:
    """Return the flags that compile device code without the CUDA toolkit.

    This also creates empty files in `folder` in place of the toolkit's headers, since the lab's prelude declares
    their contents.
    """
    for header in _TOOLKIT_HEADERS:
        (folder / header).touch()
    words = ["-x", "cuda", "--cuda-device-only", "-nocudainc", "-nocudalib", "-Wno-unknown-cuda-version"]
    words += ["-I", str(folder), "-include", str(INCLUDE / "cuda_prelude.h")]
    if not any("arch=" in flag for flag in flags):
        words.append("--cuda-gpu-arch=sm_80")
    return words


def _command(path: Path, flags: Sequence[str], output: Path) -> list[str]:
    """Return the command line that compiles `path` to the text of LLVM IR in `output`.

    For CUDA, this also creates empty headers beside `output`.
    """
    language = LANGUAGES[path.suffix.lower()]
    command = [*_compiler(language, flags), "-S", "-emit-llvm", "-fno-discard-value-names"]
    command += ["-idirafter", str(INCLUDE)]
    if language == "cuda":
        command += _cuda_flags(output.parent, flags)
    for flag in flags:
        if flag == "-fenable-matrix":
            # Given to the driver, this flag also lowers the matrix intrinsics, and their shapes would be lost.
            command.append("-Xclang")
        command.append(flag)
    return [*command, *_DIAGNOSTIC_FLAGS, str(path.resolve()), "-o", str(output)]


def compile_to_ir(path: Path, flags: Sequence[str]) -> str:
    """Compile a source file and return the text of its IR, or raise. Clang's warnings become `LabWarning`s."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "kernel.ll")
        # From its cache, zig would give no warnings, and would miss a new header that hides an older one.
        environment = os.environ | {"ZIG_LOCAL_CACHE_DIR": str(Path(folder, "zig"))}
        try:
            run = subprocess.run(
                _command(path, flags, output),
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
                env=environment,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise LabError(f"clang could not compile {path.name}: {error}") from None
        if run.returncode or not output.exists():
            raise compile_error(run.stderr, path, flags)
        pass_on_warnings(run.stderr, path)
        return output.read_text(encoding="utf-8", errors="replace")
