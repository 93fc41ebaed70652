"""The options that shape a study's units, checked."""

import difflib
import math
import numbers
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.expr import operator_named
from poseidon_lab.ir.kernel import Kernel, Launch
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import BY_UPSTREAM_NAME
from poseidon_lab.products.recognition.nests import suspects
from poseidon_lab.profiling.profile import Profile

_MAX_THREADS = 2**20


def check_counts(**options: tuple[Any, int]) -> None:
    """Each is given with its least value."""
    for name, (value, least) in options.items():
        if not isinstance(value, numbers.Integral) or int(value) < least:
            raise LabError(f"{name}= must be a whole number from {least} up, not {value!r}.")


def operators(names: Iterable[str]) -> frozenset[str]:
    found = frozenset(operator_named(str(name), 2) for name in ([names] if isinstance(names, str) else names))
    for name in sorted(found - {*OPERATORS, "if"}):
        close = difflib.get_close_matches(name, list(OPERATORS), 1)
        raise LabError(
            f"exclude= names {name!r}, which is no operator." + (f" Is it {close[0]!r}?" if close else "")
        )
    return found


def launched(kernel: Kernel, launch: Any, needed: bool) -> Kernel:
    """A CUDA kernel as the function that runs one whole launch."""
    imported = kernel.imported
    if not imported or not imported.relaunched:
        if launch is not None:
            raise LabError(f"launch= is for CUDA kernels, and {kernel.name} is none.")
        return kernel
    if launch is None:
        if needed and imported.launch is None:
            raise LabError(
                f"{kernel.name} is a CUDA kernel. Give its geometry as launch=(grid, block), such as (2, 32)."
            )
        return kernel
    try:
        pair = (launch["grid"], launch["block"]) if isinstance(launch, dict) else launch
        grid, block = (
            (*(part if isinstance(part, tuple | list) else [part]), 1, 1)[: max(3, np.size(part))]
            for part in pair
        )
        if len(grid + block) != 6 or not all(
            isinstance(n, numbers.Integral) and int(n) > 0 for n in grid + block
        ):
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise LabError(
            f"launch= must be (grid, block), each a count or up to three of them, not {launch!r}."
        ) from None
    if math.prod(map(int, grid + block)) > _MAX_THREADS:
        raise LabError(
            f"A launch may have {_MAX_THREADS:,} threads. A small one profiles as well as a large one."
        )
    return imported.relaunched(Launch(grid, block))  # type: ignore[arg-type]


def launched_as_profiled(kernel: Kernel, profile: Profile | None) -> Kernel:
    """Without inputs, only the profile's geometry can tell the shape of a CUDA kernel's product."""
    header, imported = dict(profile.header if profile else ()), kernel.imported
    if not imported or imported.launch or not imported.relaunched or not suspects(kernel.canonical):
        return kernel
    grid, block = (
        tuple(map(int, re.findall(r"[1-9]\d*", header.get(f"Max{key}Dims", "")))) for key in ("Grid", "Block")
    )
    return imported.relaunched(Launch(grid, block)) if len(grid) == 3 and len(block) == 3 else kernel


def warn_of_pairs(domain: Domain) -> None:
    pairs = [name for name, spec in domain.given.items() if isinstance(spec, list) and np.shape(spec) == (2,)]
    if pairs and domain.rows == 2:
        message = (
            f"The list for {pairs[0]} is data, so there are 2 points. For a range, write a tuple (lo, hi)."
        )
        warn(message, stacklevel=3)


def checked_formats(formats: Iterable[str], components: int, storage: str | None) -> dict[str, Any]:
    if components not in (2, 3, 4):
        raise LabError(f"expansion_components= must be 2, 3 or 4, not {components!r}.")
    if storage not in (None, "binary32"):
        raise LabError(f"storage= must be 'binary32' or None, not {storage!r}.")
    known, names = (
        {name.lower(): name for name in BY_UPSTREAM_NAME},
        [formats] if isinstance(formats, str) else list(formats),
    )
    for name in (name for name in names if str(name).lower() not in known):
        raise LabError(f"formats= names {name!r}, but the formats are {', '.join(BY_UPSTREAM_NAME)}.")
    return {"formats": [known[name.lower()] for name in names]}
