"""Runs clang: the user's own, or else the one in the ziglang package."""

import functools
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.llvm.diagnostics import compile_error, pass_on_warnings

DEFAULT_FLAGS = ("-O2", "-g", "-fno-vectorize", "-fno-slp-vectorize")
LANGUAGES = {".c": "c", ".cpp": "c++", ".cc": "c++", ".cxx": "c++", ".cu": "cuda"}
_INCLUDE = Path(__file__).with_name("include")
_SECONDS = 120
# These follow the user's flags, so that messages keep the form that the lab reads. Zig adds a -c that goes
# unused, as a build's linker flags do, and -Werror would make an error of that.
_DIAGNOSTIC_FLAGS = (
    "-fno-color-diagnostics",
    "-fdiagnostics-format=clang",
    "-fmessage-length=0",
    "-Wno-unused-command-line-argument",
)
# Headers of the CUDA toolkit, for which the prelude stands in.
_TOOLKIT_HEADERS = (
    "cuda.h",
    "cuda_runtime.h",
    "cuda_runtime_api.h",
    "device_launch_parameters.h",
    "vector_types.h",
)


def split_flags(text: str) -> list[str]:
    """The words of a command line. On Windows a backslash belongs to a path, and escapes nothing."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    if sys.platform == "win32":
        lexer.escape = ""
    try:
        return list(lexer)
    except ValueError as error:
        raise LabError(f"The flags {text} cannot be split into words: {error}.") from None


def _own_clang() -> str | None:
    chosen = os.environ.get("POSEIDON_LAB_CLANG")
    if chosen == "ziglang":
        return None
    return os.path.expanduser(chosen) if chosen else shutil.which("clang")


def _zig() -> Path | None:
    package = importlib.util.find_spec("ziglang")
    if not package or not package.origin:
        return None
    return Path(package.origin).with_name("zig.exe" if sys.platform == "win32" else "zig")


def has_clang() -> bool:
    return bool(_own_clang() or _zig())


@functools.cache
def _header_flags(zig: Path) -> tuple[str, ...]:
    """Only `zig clang` takes CUDA, and unlike `zig cc` it does not know where zig keeps its headers."""
    listing = subprocess.run([zig, "libc", "-includes"], capture_output=True, encoding="utf-8")
    flags = ["-isystem", str(zig.parent / "lib" / "include")]
    for folder in listing.stdout.splitlines():
        flags += ["-idirafter", folder]
    return tuple(flags)


def _driver(language: str, flags: Sequence[str]) -> list[str]:
    if own := _own_clang():
        return [own]
    if not (zig := _zig()):
        raise LabError("Reading C, C++ or CUDA needs clang. Put one on the PATH, or run pip install '.[c]'.")
    if language == "cuda":
        return [str(zig), "clang", *_header_flags(zig)]
    # Unlike clang, zig compiles for this very processor, adds checks and debug data, and drops asserts.
    generic = [] if any(flag.startswith(("-march", "-mcpu")) for flag in flags) else ["-mcpu=baseline"]
    # It also takes every -O for -O2, unless the level goes past it to clang.
    generic += [word for flag in flags if flag.startswith("-O") for word in ("-Xclang", flag)][-2:]
    generic += [] if any(flag.startswith("-g") for flag in flags) else ["-g0"]
    undone = ["-fno-sanitize=undefined", "-UNDEBUG"]
    return [str(zig), "cc" if language == "c" else "c++", *generic, *undone]


def _cuda_flags(folder: Path, flags: Sequence[str]) -> list[str]:
    """For device code without a toolkit. Empty stand-ins for its headers are put in `folder`."""
    for header in _TOOLKIT_HEADERS:
        (folder / header).touch()
    words = ["-x", "cuda", "--cuda-device-only", "-nocudainc", "-nocudalib", "-Wno-unknown-cuda-version"]
    words += ["-I", str(folder), "-include", str(_INCLUDE / "cuda_prelude.h")]
    if not any("arch=" in flag for flag in flags):
        words.append("--cuda-gpu-arch=sm_80")
    return words


def _command(path: Path, flags: Sequence[str], output: Path) -> list[str]:
    language = LANGUAGES[path.suffix.lower()]
    command = [*_driver(language, flags), "-S", "-emit-llvm", "-fno-discard-value-names"]
    command += ["-idirafter", str(_INCLUDE)]
    if language == "cuda":
        command += _cuda_flags(output.parent, flags)
    for flag in flags:
        if flag == "-fenable-matrix":
            # Given to the driver, this flag also lowers the matrix intrinsics, and their shapes would be lost.
            command.append("-Xclang")
        command.append(flag)
    return [*command, *_DIAGNOSTIC_FLAGS, str(path.resolve()), "-o", str(output)]


def compile_to_ir(path: Path, flags: Sequence[str]) -> str:
    """Each of clang's warnings becomes a `LabWarning`."""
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
                timeout=_SECONDS,
                env=environment,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise LabError(f"clang could not compile {path.name}: {error}") from None
        if run.returncode or not output.exists():
            raise compile_error(run.stderr, path, flags)
        pass_on_warnings(run.stderr, path)
        return output.read_text(encoding="utf-8", errors="replace")
