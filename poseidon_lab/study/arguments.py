"""Reads those arguments of `explore` that may be given in several forms: the launch, the profile and the prices."""

import math
import numbers
import re
from os import PathLike
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.kernel import Kernel, Launch
from poseidon_lab.ir.naming import function_name
from poseidon_lab.products.calibration import product_rows
from poseidon_lab.products.exploring import may_have_product
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.targets.costs import CostModel, read_cost_model
from poseidon_lab.targets.host_costs import host_cost_model
from poseidon_lab.targets.target import Target
from poseidon_lab.upstream.dialects import ANNOTATED
from poseidon_lab.upstream.profiles import read_profile

# The CPU runs a launch's threads one after another, for every point and every choice.
_MAX_THREADS = 2**20


def launched(kernel: Kernel, launch: Any, *, needed: bool) -> Kernel:
    """Return a CUDA kernel as the function that runs one whole launch, and any other kernel as it is."""
    imported = kernel.imported
    if not imported or not imported.relaunched:
        if launch is not None:
            raise LabError(f"launch= is for CUDA kernels, and {kernel.name} is none.")
        return kernel
    if launch is not None:
        return imported.relaunched(_read_launch(launch))
    if needed and imported.launch is None:
        raise LabError(
            f"{kernel.name} is a CUDA kernel. Give its geometry as launch=(grid, block), such as (2, 32)."
        )
    return kernel


def _read_launch(given: Any) -> Launch:
    try:
        grid, block = (given["grid"], given["block"]) if isinstance(given, dict) else given
        launch = Launch(_dimensions(grid), _dimensions(block))
    except (KeyError, TypeError, ValueError):
        raise LabError(
            f"launch= must be (grid, block), each a count or up to three of them, not {given!r}."
        ) from None
    if math.prod(map(int, launch.grid + launch.block)) > _MAX_THREADS:
        raise LabError(
            f"A launch may have {_MAX_THREADS:,} threads. A small one profiles as well as a large one."
        )
    return launch


def _dimensions(given: Any) -> tuple[int, int, int]:
    """Fill up one to three counts with ones, as CUDA's dim3 does. Raise ValueError for anything else."""
    counts = list(given) if isinstance(given, tuple | list) else [given]
    if not 1 <= len(counts) <= 3 or not all(isinstance(n, numbers.Integral) and int(n) > 0 for n in counts):
        raise ValueError
    x, y, z = [*counts, 1, 1][:3]
    return x, y, z


def launched_as_profiled(kernel: Kernel, profile: Profile) -> Kernel:
    """Return a CUDA kernel that may hold a matrix product with the profile's launch, and any other as it is.

    Without inputs, only that geometry can tell the shape of the product.
    """
    imported = kernel.imported
    if not imported or imported.launch or not imported.relaunched or not may_have_product(kernel.canonical):
        return kernel
    header = dict(profile.header)
    grid = _positive_numbers(header.get("MaxGridDims", ""))
    block = _positive_numbers(header.get("MaxBlockDims", ""))
    if len(grid) == 3 and len(block) == 3:
        return imported.relaunched(Launch(grid, block))
    return kernel


def _positive_numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[1-9]\d*", text)))


def doubt_about_lists(domain: Domain) -> str:
    """Return a warning if a list of two numbers was probably meant as a range, and otherwise nothing."""
    if domain.rows == 2:
        for name, given in domain.given.items():
            if isinstance(given, list) and np.shape(given) == (2,):
                return f"The list for {name} is data, so there are 2 points. For a range, write a tuple (lo, hi)."
    return ""


def site_symbol(kernel: Kernel) -> str:
    """Return the name that Poseidon files the kernel's profile under."""
    if not kernel.imported:
        return function_name(kernel.name)
    if kernel.imported.annotated:
        return kernel.imported.symbol + ANNOTATED
    return kernel.imported.symbol


def given_profile(given: Profile | str | PathLike[str], kernel: Kernel) -> Profile:
    if isinstance(given, Profile):
        return given
    if isinstance(given, str | PathLike):
        return read_profile(given, site_symbol(kernel))
    raise LabError(f"profile= must be a file, a folder or a Profile, not a {type(given).__name__}.")


def cost_model_for(
    target: Target, given: CostModel | str | PathLike[str] | None, *, progress: bool
) -> CostModel:
    """Return the given cost model, or else the one that is measured on this machine's device."""
    if isinstance(given, CostModel):
        return given
    if isinstance(given, str | PathLike):
        return read_cost_model(given)
    if given is not None:
        raise LabError(f"cost_model= must be the path of a CSV file, not a {type(given).__name__}.")
    if reason := target.why_no_device():
        raise LabError(
            f"There is no GPU here to measure, so target={target.name!r} needs cost_model=, a CSV in Poseidon's "
            f"format. On a machine with the GPU, `poseidon-lab calibrate --target {target.name} --output FILE` "
            f"writes one.\n{reason}"
        )
    return host_cost_model(target, product_rows, progress=progress)
