"""`lab.read_inputs`."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from poseidon_lab.calls.named_inputs import parameters_of
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.loading import read_kernel
from poseidon_lab.frontends.partial.signatures import signature_or_none
from poseidon_lab.inputs.tables import from_file


def read_inputs(
    path: str | PathLike[str], kernel: Any, given: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return inputs for `explore`: those that are `given`, and data from a file for the kernel's other arguments.

    The file is read as `explore` reads one, but it needs no column for an argument that is given.

    >>> np.savez("points.npz", b=[10.0, 20.0])
    >>> lab.read_inputs("points.npz", root, given={"k": (1, 2)})
    {'k': (1, 2), 'b': array([10., 20.])}
    """
    inputs = dict(given or {})
    try:
        params = list(read_kernel(kernel).body.params)
    except LabError as refusal:
        # Such a function is read once its inputs are known.
        signature = signature_or_none(refusal.function)
        if signature is None:
            raise
        params = parameters_of(signature)
    remaining = [param for param in params if param.name not in inputs]
    return inputs | from_file(Path(path), remaining)
