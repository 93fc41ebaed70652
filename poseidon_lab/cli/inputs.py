"""Reads the values of the flag --input, such as x=0:1, x=log:1e-9:1, x=3 and y[3,3]=output."""

import re
from collections.abc import Iterable
from typing import Any

from poseidon_lab.api import LabError, all_floats, log_uniform, output, uniform

_INPUT = re.compile(
    r"""
    \s* (?P<argument>[^=]+?) \s* = \s*
    (?: (?P<distribution>uniform|log_uniform|log|all_floats) : )?
    (?P<lo>[^:]+)
    (?: : (?P<hi>[^:]+) )?
    """,
    re.VERBOSE,
)
_DISTRIBUTIONS = {
    "uniform": uniform,
    "log": log_uniform,
    "log_uniform": log_uniform,
    "all_floats": all_floats,
}


def parse_inputs(texts: Iterable[str]) -> dict[str, Any]:
    """Parse the values of --input into the dict that `lab.explore` takes. Raise a LabError for a malformed one."""
    inputs = {}
    for text in texts:
        try:
            name, spec = _parse_input(text)
        except ValueError:
            raise LabError(f"--input {text!r} is not understood. Write x=0:1, x=log:1e-9:1 or x=3.") from None
        inputs[name] = spec
    return inputs


def _parse_input(text: str) -> tuple[str, Any]:
    """Return the argument's name and its input. Raise ValueError for text that is malformed."""
    match = _INPUT.fullmatch(text)
    if not match:
        raise ValueError(text)
    name, shape = _name_and_shape(match["argument"])
    if match["lo"] == "output":
        return name, output(*shape)
    is_constant = not (match["hi"] or match["distribution"] or shape)
    if is_constant:
        return name, _number(match["lo"])
    distribution = _DISTRIBUTIONS[match["distribution"] or "uniform"]
    # One number alone is a range of no width, which fills an array with that number.
    lo = float(match["lo"])
    hi = float(match["hi"] or match["lo"])
    return name, distribution(lo, hi, shape=shape)


def _name_and_shape(argument: str) -> tuple[str, tuple[int, ...]]:
    """Split "y[3,3]" into "y" and (3, 3). A name alone has the shape of a scalar."""
    name, _, extents = argument.removesuffix("]").partition("[")
    if not extents:
        return name, ()
    return name, tuple(int(extent) for extent in extents.split(","))


def _number(text: str) -> int | float:
    is_integer = text.strip().lstrip("+-").isdigit()
    return int(text) if is_integer else float(text)
