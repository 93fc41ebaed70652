"""Runs a C, C++ or LLVM kernel as its compiler wrote it, in a child process.

The `Driver` is LLVM text with an entry function, which takes an array for each argument and return value.
"""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Driver
from poseidon_lab.ir.types import Array
from poseidon_lab.original.answers import Answers, CannotRun
from poseidon_lab.targets.points import Points

_CHILD = Path(__file__).with_name("child.py")
# Starting Python and LLVM takes under a second, unless the machine is busy.
_SECONDS_TO_START = 10


def run_natively(driver: Driver, function: Function, points: Points, seconds: float) -> Answers:
    """Run the driver at one point after another, and return its answers up to a crash or the time limit.

    Raise CannotRun if it answers no point.
    """
    before = _driver_arrays(driver, function, points)
    request = {
        "text": driver.text,
        "entry": driver.entry,
        "globals": dict(driver.globals),
        "points": [[array[row].tobytes() for array in before] for row in range(points.count)],
    }
    after = _parse_arrays(_run_child(request, seconds), like=before)
    answered = len(after[0])
    if not answered:
        raise CannotRun("it did not compile for this machine, crashed, or took too long")
    returned = after[len(function.params) :]
    written = [array for param, array in zip(function.params, after) if param.written]
    outputs = [*returned, *written]
    return Answers(
        rows=np.arange(answered),
        values=np.hstack([output.astype(np.float64) for output in outputs]),
        assumes_finite=driver.assumes_finite,
        moduli=np.concatenate([_moduli(output) for output in outputs]),
    )


def _driver_arrays(driver: Driver, function: Function, points: Points) -> list[Array]:
    """Return an array for each argument and then for each return value, in its C type and with a row per point."""
    arguments = [points.column(param.name).reshape(points.count, -1) for param in function.params]
    for param, argument, dtype in zip(function.params, arguments, driver.dtypes):
        _check_fits(param.name, argument, np.dtype(dtype))
    results = [np.zeros((points.count, 1)) for _ in function.results]
    return [array.astype(dtype) for array, dtype in zip([*arguments, *results], driver.dtypes)]


def _check_fits(name: str, values: Array, dtype: np.dtype[np.generic]) -> None:
    """Raise LabError if an integer argument's values lie outside the joint range of the signed and the unsigned type.

    LLVM gives only an integer's width, and not whether it is signed.
    """
    if dtype.kind != "i":
        return
    bits = 8 * dtype.itemsize
    if int(values.min()) < -(2 ** (bits - 1)) or int(values.max()) >= 2**bits:
        raise LabError(f"{name} is an integer of {bits} bits in the source, which its input does not fit.")


def _parse_arrays(data: bytes, like: Sequence[Array]) -> list[Array]:
    """Split the child's output into arrays of the same types and widths, with a row for each whole answer."""
    fields = [(f"array{position}", array.dtype, array.shape[1:]) for position, array in enumerate(like)]
    record = np.dtype(fields)
    records = np.frombuffer(data, record, count=len(data) // record.itemsize)
    return [records[name] for name, _, _ in fields]


def _moduli(output: Array) -> Array:
    """Return, for each column, the number at which it wraps round. That is infinite for floats."""
    modulus = 2.0 ** (8 * output.itemsize) if output.dtype.kind == "i" else np.inf
    return np.full(output.shape[1], modulus)


def _run_child(request: object, seconds: float) -> bytes:
    """Run child.py with `request` as its JOB file, and return what it wrote before it ended, crashed or timed out."""
    with tempfile.TemporaryDirectory() as folder:
        job_file = Path(folder, "job")
        job_file.write_bytes(pickle.dumps(request))
        answers_file = Path(folder, "answers")
        answers_file.touch()
        # -P keeps the script's neighbours from hiding modules of the standard library.
        command = [sys.executable, "-P", str(_CHILD), str(job_file), str(answers_file)]
        with suppress(subprocess.TimeoutExpired, OSError):
            subprocess.run(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_SECONDS_TO_START + seconds,
            )
        return answers_file.read_bytes()
