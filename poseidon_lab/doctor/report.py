"""Runs every check, each in a process of its own, and prints a line for it."""

import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Literal

from poseidon_lab.doctor import gpu, host
from poseidon_lab.doctor.outcomes import NotApplicable, NotInstalled
from poseidon_lab.errors import LabError
from poseidon_lab.targets.cuda import runtime
from poseidon_lab.targets.registry import CUDA, target_named
from poseidon_lab.targets.target import Target

# A check takes seconds, but zig builds its C++ headers at first use. One that takes this long has hung.
_SECONDS = 300
# The report names the version of each of these that is installed.
_PACKAGES = (
    "poseidon-lab numpy llvmlite mpmath python-flint egglog sympy pandas plotly ipywidgets anywidget jupyterlab "
    "ziglang cupy cupy-cuda12x cupy-cuda13x cuda-bindings cuda-toolkit"
).split()
_LINE_WIDTH = 100
_REINSTALL = "In the clone of poseidon-lab, run pip install --force-reinstall ."


@dataclass(frozen=True)
class _Check:
    """A check, with the conditions under which it runs and must pass."""

    run: Callable[[], str]
    # The part that is checked is optional, unless the user asks for this target.
    required_for: Target | None = None
    # It cannot run unless the checks of these names have passed.
    needs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """How a check ended, with what it saw or what went wrong."""

    status: Literal["ok", "missing", "skipped", "FAILED"]
    detail: str


_ON_DEVICE = ("GPU", "GPU compile")
CHECKS = {
    "JIT": _Check(host.jit),
    "reference": _Check(host.reference),
    "search": _Check(host.search),
    "clang": _Check(host.clang),
    "widgets": _Check(host.widgets),
    "GPU": _Check(gpu.device, required_for=CUDA),
    "GPU compile": _Check(gpu.compiler, required_for=CUDA),
    "GPU exact bits": _Check(gpu.exact_bits, required_for=CUDA, needs=_ON_DEVICE),
    "GPU subnormals": _Check(gpu.subnormals, required_for=CUDA, needs=_ON_DEVICE),
    "GPU grids": _Check(gpu.grids, required_for=CUDA, needs=_ON_DEVICE),
    "cuBLAS": _Check(gpu.cublas, required_for=CUDA, needs=_ON_DEVICE),
    "tensor cores": _Check(gpu.tensor_cores, required_for=CUDA, needs=_ON_DEVICE),
}


def report(target: str) -> bool:
    """Run all checks, and print each outcome as it comes.

    Returns whether all that is installed works, and all that the named target needs is installed.
    """
    wanted = target_named(target)
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(textwrap.fill(", ".join(_versions()), _LINE_WIDTH, break_on_hyphens=False), end="\n\n", flush=True)
    passed: set[str] = set()
    failed = []
    for name in CHECKS:
        outcome = _outcome(name, wanted, passed)
        if outcome.status == "ok":
            passed.add(name)
        elif outcome.status == "FAILED":
            failed.append(name)
        on_one_line = " ".join(outcome.detail.split())
        print(f"{outcome.status:8} {name:15} {on_one_line}", flush=True)
    print(f"\nFailed: {', '.join(failed)}." if failed else "\nAll that is installed works.")
    return not failed


def _outcome(name: str, target: Target, passed: Container[str]) -> Outcome:
    """Run a check, or skip it if a check that it needs has not passed.

    A missing part counts as a failure if the target requires it.
    """
    check = CHECKS[name]
    for other in check.needs:
        if other not in passed:
            return Outcome("skipped", f"It needs the check {other!r} to pass.")
    outcome = in_own_process(name)
    if outcome.status == "missing" and check.required_for == target:
        return Outcome("FAILED", outcome.detail)
    return outcome


def _versions() -> Iterator[str]:
    """Yield the installed packages' versions from their metadata, since importing a broken one could crash."""
    for package in _PACKAGES:
        try:
            yield f"{package}=={importlib.metadata.version(package)}"
        except importlib.metadata.PackageNotFoundError:
            continue


def in_own_process(name: str) -> Outcome:
    """Run a check in a new process, and return its outcome. A crash or a hang counts as a failure.

    A compiler or a driver can crash or hang, and one fault on a GPU spoils all later work of a process.
    """
    # With -P, nothing in the current folder can take the place of a package.
    command = [sys.executable, "-P", "-m", "poseidon_lab.doctor", name]
    # With an empty cache, nothing passes on the strength of an earlier run.
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"POSEIDON_LAB_CACHE": cache}
        try:
            run = subprocess.run(
                command, env=environment, capture_output=True, text=True, errors="replace", timeout=_SECONDS
            )
        except subprocess.TimeoutExpired:
            return Outcome("FAILED", f"It did not end within {_SECONDS} seconds.")
    if run.returncode == 0:
        # The outcome is a JSON list on a line of its own. Libraries may print before it, and at exit.
        for line in reversed(run.stdout.splitlines()):
            if line.startswith('["'):
                return Outcome(*json.loads(line))
    last_error_line = run.stderr.strip().rpartition("\n")[2]
    return Outcome(
        "FAILED", f"Its process ended with status {run.returncode} and no result. {last_error_line}"
    )


def attempt(name: str) -> Outcome:
    """Run a check in this process, and turn whatever it raises into an outcome."""
    try:
        return Outcome("ok", CHECKS[name].run())
    except (NotInstalled, runtime.Absent) as error:
        return Outcome("missing", str(error))
    except NotApplicable as error:
        return Outcome("skipped", str(error))
    except LabError as error:
        return Outcome("FAILED", str(error))
    except ImportError as error:
        return Outcome("FAILED", f"A package that it needs cannot be imported ({error}). {_REINSTALL}")
    except Exception as error:
        return Outcome("FAILED", f"{type(error).__name__}: {error}")
