"""Runs every check, each in a process of its own, and prints a line for it."""

import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from poseidon_lab.doctor import gpu, host
from poseidon_lab.doctor.outcomes import NotApplicable, NotInstalled
from poseidon_lab.errors import LabError
from poseidon_lab.targets.cuda import runtime as cuda

# A check takes seconds, but zig builds its C++ headers at first use. One that takes this long has hung.
_SECONDS = 300
_PACKAGES = (
    "poseidon-lab numpy llvmlite mpmath python-flint egglog sympy pandas plotly ipywidgets anywidget jupyterlab "
    "ziglang cupy cupy-cuda12x cupy-cuda13x cuda-bindings cuda-toolkit"
).split()
_REINSTALL = "In the clone of poseidon-lab, run pip install --force-reinstall ."


@dataclass(frozen=True)
class _Check:
    run: Callable[[], str]
    of_gpu: bool = False
    # The checks without which it cannot run.
    needs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    status: Literal["ok", "missing", "skipped", "FAILED"]
    detail: str


_ON_DEVICE = ("GPU", "GPU compile")
CHECKS = {
    "JIT": _Check(host.jit),
    "reference": _Check(host.reference),
    "search": _Check(host.search),
    "clang": _Check(host.clang),
    "widgets": _Check(host.widgets),
    "GPU": _Check(gpu.device, of_gpu=True),
    "GPU compile": _Check(gpu.compiler, of_gpu=True),
    "GPU exact bits": _Check(gpu.exact_bits, of_gpu=True, needs=_ON_DEVICE),
    "GPU subnormals": _Check(gpu.subnormals, of_gpu=True, needs=_ON_DEVICE),
    "GPU grids": _Check(gpu.grids, of_gpu=True, needs=_ON_DEVICE),
    "cuBLAS": _Check(gpu.cublas, of_gpu=True, needs=_ON_DEVICE),
    "tensor cores": _Check(gpu.tensor_cores, of_gpu=True, needs=_ON_DEVICE),
}


def report(target: str) -> bool:
    """Prints as it goes. True if all that is installed works, and for "cuda", if the GPU's parts all are."""
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(textwrap.fill(", ".join(_versions()), 100, break_on_hyphens=False), end="\n\n", flush=True)
    working, failed = set(), []
    for name, check in CHECKS.items():
        if lacking := [other for other in check.needs if other not in working]:
            outcome = Outcome("skipped", f"It needs the check {lacking[0]!r} to pass.")
        else:
            outcome = in_own_process(name)
        if outcome.status == "missing" and check.of_gpu and target == "cuda":
            outcome = Outcome("FAILED", outcome.detail)
        if outcome.status == "ok":
            working.add(name)
        elif outcome.status == "FAILED":
            failed.append(name)
        print(f"{outcome.status:8} {name:15} {' '.join(outcome.detail.split())}", flush=True)
    print(f"\nFailed: {', '.join(failed)}." if failed else "\nAll that is installed works.")
    return not failed


def _versions() -> Iterator[str]:
    """Read from metadata, since importing a broken package could end the process."""
    for package in _PACKAGES:
        try:
            yield f"{package}=={importlib.metadata.version(package)}"
        except importlib.metadata.PackageNotFoundError:
            continue


def in_own_process(name: str) -> Outcome:
    """A compiler or a driver can crash or hang, and one fault on a GPU spoils all later work of a process."""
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
        for line in reversed(run.stdout.splitlines()):
            if line.startswith('["'):
                return Outcome(*json.loads(line))
    last_words = run.stderr.strip().rpartition("\n")[2]
    return Outcome("FAILED", f"Its process ended with status {run.returncode} and no result. {last_words}")


def attempt(name: str) -> Outcome:
    """In this process."""
    try:
        return Outcome("ok", CHECKS[name].run())
    except (NotInstalled, cuda.Absent) as error:
        return Outcome("missing", str(error))
    except NotApplicable as error:
        return Outcome("skipped", str(error))
    except LabError as error:
        return Outcome("FAILED", str(error))
    except ImportError as error:
        return Outcome("FAILED", f"A package that it needs cannot be imported ({error}). {_REINSTALL}")
    except Exception as error:
        return Outcome("FAILED", f"{type(error).__name__}: {error}")
