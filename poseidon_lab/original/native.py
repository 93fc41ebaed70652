"""Runs a C, C++ or LLVM kernel as its compiler wrote it, in a child process."""

import pickle
import subprocess
import sys
import tempfile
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
    columns = [points.column(param.name).reshape(points.count, -1) for param in function.params]
    columns += [np.zeros((points.count, 1)) for _ in function.results]
    for param, column, dtype in zip(function.params, columns, map(np.dtype, driver.dtypes)):
        bits = 8 * dtype.itemsize
        if dtype.kind == "i" and not -(2 ** (bits - 1)) <= int(column.min()) <= int(column.max()) < 2**bits:
            raise LabError(
                f"{param.name} is an integer of {bits} bits in the source, which its input does not fit."
            )
    arrays = [np.ascontiguousarray(column.astype(dtype)) for column, dtype in zip(columns, driver.dtypes)]
    rows = [[array[row].tobytes() for array in arrays] for row in range(points.count)]
    data = _answer_of_child((driver.text, driver.entry, dict(driver.globals), rows), seconds)
    layout = np.dtype([(f"f{slot}", array.dtype, array.shape[1:]) for slot, array in enumerate(arrays)])
    records = np.frombuffer(data, layout, len(data) // layout.itemsize)
    if not len(records):
        raise CannotRun("it did not compile for this machine, crashed, or took too long")
    count = len(function.params)
    written = [slot for slot, param in enumerate(function.params) if param.written]
    outputs: list[Array] = [records[f"f{slot}"] for slot in [*range(count, len(arrays)), *written]]
    values = np.hstack([output.astype(np.float64) for output in outputs])
    moduli = [2.0 ** (8 * own.itemsize) if own.dtype.kind == "i" else np.inf for own in outputs]
    widths = [output.shape[1] for output in outputs]
    return Answers(np.arange(len(records)), values, driver.assumes_finite, moduli=np.repeat(moduli, widths))


def _answer_of_child(job: object, seconds: float) -> bytes:
    """What it wrote before it ended, for whatever reason."""
    with tempfile.TemporaryDirectory() as folder:
        job_file, answers = Path(folder, "job"), Path(folder, "answers")
        job_file.write_bytes(pickle.dumps(job))
        answers.touch()
        # -P keeps the script's neighbours from hiding modules of the standard library.
        command = [sys.executable, "-P", str(_CHILD), str(job_file), str(answers)]
        with suppress(subprocess.TimeoutExpired, OSError):
            subprocess.run(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_SECONDS_TO_START + seconds,
            )
        return answers.read_bytes()
