"""Runs a function on large arrays as a series of launches. The host follows its control flow and its integers."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import cupy
import numpy as np

from ._grids import run_on_grid
from ._kernels import SETTINGS, is_on_device, launch

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "iadd": operator.add,
    "isub": operator.sub,
    "imul": operator.mul,
    # A check stands in front of each division whose result is used, and reports a divisor of 0.
    "idiv": lambda a, b: a // b if b else 0,
    "imod": lambda a, b: a % b if b else 0,
    **dict.fromkeys(["iand", "and"], operator.and_),
    **dict.fromkeys(["ior", "or"], operator.or_),
    "ixor": operator.xor,
    "not": operator.not_,
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "select": lambda condition, a, b: a if condition else b,
    "cast": int,
}


class Run:
    """One point's way through the blocks. Its numbers are on the host, and its arrays on the device."""

    def __init__(self, stages: Mapping[str, Any], arguments: Mapping[str, Any], point: int) -> None:
        self._stages = stages
        self._values: dict[str, Any] = dict(stages["constants"])
        for name, (value, *extents) in stages["params"].items():
            argument = arguments[name]
            if is_on_device(argument):
                # An argument that all the points share has one row.
                row = argument[point % len(argument)]
                self._values.update(zip(extents, row.shape))
                argument = row.reshape(1, row.size) if extents else cupy.asnumpy(row)[()]
            self._values[value] = argument

    def results(self) -> list[Any]:
        blocks = self._stages["blocks"]
        label = self._stages["entry"]
        while edge := self._run_from(blocks[label]):
            self._values |= {phi: self._values[operand] for phi, operand in edge["copies"].items()}
            label = edge["target"]
        return [self._values[operand] for operand in self._stages["returned"]]

    def _run_from(self, block: Mapping[str, Any]) -> Any:
        """Run a block, or the whole loop that it heads. Return the edge that is taken next, or None at the end."""
        loop = block["loop"]
        # The host follows a loop that repeats work on an array that is worth a launch in each pass.
        if loop and all(self._values[array].size < SETTINGS["min_elements"] for array in loop["repeats_on"]):
            exit_numbers = self._run_stage(loop)
            return loop["exits"][exit_numbers[0] if exit_numbers else 0]
        for step in block["steps"]:
            if "program" in step:
                self._run_stage(step)
            elif "allocate" in step:
                self._allocate(step)
            else:
                self._compute(step)
        if not block["edges"]:
            return None
        takes_first = block["condition"] is None or self._values[block["condition"]]
        return block["edges"][0 if takes_first else 1]

    def _run_stage(self, stage: Mapping[str, Any]) -> list[Any]:
        """Run a stage and keep its outputs. Return the results that come after those."""
        arguments = {}
        for name, (value, dtype) in stage["inputs"].items():
            held = self._values[value]
            arguments[name] = np.dtype(dtype).type(held) if dtype else held
        program = stage["program"]
        results = [cupy.empty(1, dtype) for dtype in program["kernel"]["results"]]
        if "phases" in program:
            run_on_grid(program, arguments, results, 1)
        else:
            launch(program["kernel"], arguments, results)
        numbers = [cupy.asnumpy(result)[0] for result in results]
        self._values.update(zip(stage["outputs"], numbers))
        return numbers[len(stage["outputs"]) :]

    def _allocate(self, step: Mapping[str, Any]) -> None:
        shape = (1, max(1, int(self._values[step["length"]])))
        allocate = cupy.zeros if step["zeroed"] else cupy.empty
        # The last buffer goes back to CuPy's pool first, so that it can be used again.
        self._values.pop(step["allocate"], None)
        self._values[step["allocate"]] = allocate(shape, step["dtype"])

    def _compute(self, step: Mapping[str, Any]) -> None:
        """Carry out an instruction on integers and truth values. One with a `message` may stop the call."""
        operands = [int(self._values[operand]) for operand in step["operands"]]
        if step["op"] == "check":
            if not operands[0]:
                raise ValueError(step["message"])
            return
        exact = _OPERATIONS[step["op"]](*operands)
        wrapped = (exact + 2**63) % 2**64 - 2**63
        if wrapped != exact and step["message"]:
            raise ValueError(step["message"])
        self._values[step["result"]] = wrapped
