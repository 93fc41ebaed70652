"""Checks the installed package at stored points, whose exact values are known.

Install the package, and then run this file as a script, with `python -m unittest` or with pytest.
"""

import collections
import importlib
import json
import platform
import unittest
from pathlib import Path
from typing import Any

import numpy as np

INSTRUCTION_SETS = ("plain", "avx2", "avx512")
# Another C library rounds some functions differently, so an error may be this many times the recorded one.
SLACK = 2
# A single point's error varies more than a mean does.
SLACK_AT_A_POINT = 4
# The function itself is called at so many points, one at a time.
CALLED_POINTS = 16


def call_function(package: Any, point: dict[str, Any]) -> dict[int, Any]:
    """Call the function at one point, and return the kernel's outputs that it hands back, by their positions."""
    raise NotImplementedError


def held(point: dict[str, Any], names: list[str], dtype: str, rank: int, container: str) -> Any:
    """Return one argument at a point, held as a caller holds it. A complex number has two names, or a last axis."""
    parts = [np.array(point.get(name, 1)) for name in names]
    if np.dtype(dtype).kind == "c" and len(parts) == 1:
        parts = [parts[0][..., 0], parts[0][..., 1]]
    value = parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]
    array = np.array(value, dtype, ndmin=rank)
    if container == "array":
        return array
    return array[()] if container == "scalar" else array.tolist()


def stand_in(name: str, base: type, entries: dict[Any, Any]) -> Any:
    """Return an object or a dict of a class with this name, which is all that the function asks of a class."""
    made = type(name, (base,), {})()
    (made if base is dict else vars(made)).update(entries)
    return made


def named(name: str, fields: tuple[str, ...], *items: Any) -> Any:
    return collections.namedtuple(name, fields, rename=True)(*items)


def this_machine() -> str:
    """Name the CPU and the C library, on which the last bits of a library function depend."""
    processor = platform.processor()
    description = Path("/proc/cpuinfo")
    if description.exists():
        lines = description.read_text().splitlines()
        processor = next((line.partition(":")[2] for line in lines if line.startswith("model name")), "")
    library = platform.mac_ver()[0] or " ".join(platform.libc_ver())
    return f"{platform.machine()} {processor.strip()}, {platform.system()} {library}"


def ulps(got: Any, exact: Any) -> Any:
    """Return how many floats lie between each pair of numbers. A NaN or an infinity is as far off as can be."""
    if got.dtype.kind != "f":
        return np.abs(got - exact)
    ordinals = []
    for numbers in (got, exact.astype(got.dtype)):
        magnitude = np.abs(numbers).view(f"i{got.itemsize}").astype(np.int64)
        ordinals.append(np.where(numbers < 0, -magnitude, magnitude))
    distance = np.maximum(*ordinals).view(np.uint64) - np.minimum(*ordinals).view(np.uint64)
    return np.where(np.isfinite(got), distance, 2.0 ** (8 * got.itemsize) - 1)


def real_numbers(value: Any) -> Any:
    """Return a number or an array as a flat array of reals, in which a complex number takes two places."""
    array = np.ravel(value)
    return array.view(array.real.dtype)


class StoredPoints(unittest.TestCase):
    def setUp(self) -> None:
        with np.load(Path(__file__).with_name("stored_points.npz")) as archive:
            self.stored = dict(archive)
        self.facts = json.loads(self.stored["facts"].tobytes())
        self.package = importlib.import_module(self.facts["package"])
        self.rows = np.arange(len(self.stored["exact"]))
        self.addCleanup(self.package.set_threads, self.package.threads())
        self.addCleanup(self.package.use_instruction_set, self.package.instruction_set())
        self.package.set_threads(1)

    def instruction_sets(self) -> Any:
        """Switch to each instruction set that this CPU has, and yield its name."""
        for name in INSTRUCTION_SETS:
            try:
                self.package.use_instruction_set(name)
            except ValueError:
                continue
            yield name

    def outputs(self, rows: Any) -> list[Any]:
        """Run the compiled code, and return its results and the arrays that it writes, with a row for each point."""
        operands = []
        written = []
        for position, param in enumerate(self.facts["params"]):
            values = self.stored[f"param{position}"]
            if len(values) == 1 and not param["is_written"]:
                operands.append(values[0])
                continue
            operands.append(values[rows % len(values)].astype(param["dtype"]))
            if param["is_written"]:
                written.append(operands[-1])
        results = self.package._binding.run((len(rows),), (), *operands)
        return [output.reshape(len(rows), -1) for output in (*results, *written)]

    def assert_same_bits(self, got: Any, expected: Any, what: str) -> None:
        np.testing.assert_array_equal(got, expected, what)
        is_zero = expected == 0
        np.testing.assert_array_equal(np.signbit(got[is_zero]), np.signbit(expected[is_zero]), what)

    def assert_within_stated_error(self, outputs: list[Any], what: str) -> None:
        exact = self.stored["exact"]
        weights = self.stored["weights"]
        ends = np.cumsum([output.shape[1] for output in outputs])[:-1]
        with np.errstate(all="ignore"):
            outputs = [output.astype(dtype) for output, dtype in zip(outputs, self.facts["scored_as"])]
            distances = np.hstack(list(map(ulps, outputs, np.split(exact, ends, axis=1))))
            sizes = np.maximum(np.abs(exact), self.stored["least_size"])
            relative = np.fmin(1, np.abs(np.hstack(outputs) - exact) / sizes)

        worst = distances[:, weights > 0].max(axis=1, initial=0)
        allowed = SLACK_AT_A_POINT * np.maximum(self.stored["most_ulps"], 1)
        row = int((worst / allowed).argmax())
        self.assertLessEqual(worst[row], allowed[row], f"{what}: too many ULPs at {self.point(row)}")
        ordinary = slice(self.facts["ordinary_points"])
        allowed_mean = SLACK * max(self.facts["mean_relative_error"], np.finfo(np.float64).eps)
        mean = (relative[ordinary] @ weights).mean()
        self.assertLessEqual(mean, allowed_mean, f"{what}: the mean relative error is too large")
        bits = (np.log2(1 + distances[ordinary]) @ weights).mean()
        allowed_bits = self.facts["mean_bits"] + np.log2(SLACK)
        self.assertLessEqual(bits, allowed_bits, f"{what}: too many bits are wrong in the mean")

    def point(self, row: int) -> dict[str, Any]:
        columns = [self.stored[f"param{position}"] for position in range(len(self.facts["params"]))]
        names = [param["name"] for param in self.facts["params"]]
        return {name: column[row % len(column)] for name, column in zip(names, columns)}

    def test_each_instruction_set_has_the_stated_error(self) -> None:
        for name in self.instruction_sets():
            self.assert_within_stated_error(self.outputs(self.rows), name)

    def test_threads_change_no_bit(self) -> None:
        # Threads share only a large call, and a call of one point is shared in another way.
        for rows in (np.tile(self.rows, self.facts["repeats"]), self.rows[:1]):
            for name in self.instruction_sets():
                self.package.set_threads(1)
                alone = self.outputs(rows)
                self.package.set_threads(3)
                for got, expected in zip(self.outputs(rows), alone):
                    self.assert_same_bits(got, expected, f"{name} on three threads")

    def test_it_gives_the_recorded_bits_on_the_machine_that_recorded_them(self) -> None:
        if this_machine() != self.facts["machine"]:
            self.skipTest(f"The bits were recorded on {self.facts['machine']}.")
        for position, got in enumerate(self.outputs(self.rows)):
            self.assert_same_bits(got, self.stored[f"output{position}"], f"output {position}")

    def test_the_function_hands_back_what_the_compiled_code_computes(self) -> None:
        outputs = self.outputs(self.rows)
        finite_rows = self.rows[np.isfinite(np.hstack(outputs)).all(axis=1)]
        for row in finite_rows[:CALLED_POINTS]:
            try:
                handed_back = call_function(self.package, self.point(row))
            except self.package.UnsupportedCall as error:
                if "cannot be imported" in str(error):
                    self.skipTest(str(error))
                raise
            for position, value in handed_back.items():
                got = real_numbers(value)
                self.assert_same_bits(got, outputs[position][row].astype(got.dtype), f"at {self.point(row)}")


if __name__ == "__main__":
    unittest.main()
