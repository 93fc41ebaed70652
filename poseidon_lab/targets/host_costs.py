"""The cost model of this machine's own device, which is measured once and then kept in the cache folder."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from poseidon_lab.errors import LabError
from poseidon_lab.files import cache_folder, write_text
from poseidon_lab.forks import ProcessLock
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64, FORMATS, HALVES
from poseidon_lab.targets.costs import CostModel, Rows, read_cost_model
from poseidon_lab.targets.target import Target

# Threads that measured at once would disturb each other, and each would get a model of its own.
_MEASURING = ProcessLock()
# This is part of the cached file's name. Raise it when the method of measuring changes.
_METHOD_VERSION = 5


class ExtraRows(Protocol):
    """Measures the rows of a cost model that are not about single operations, such as matrix products'."""

    def __call__(self, xp: Any, *, fma_price: float) -> Rows:
        """Measure and return the rows.

        `xp` is the target's array module, and `fma_price` the measured price of an fma in binary64.
        """


def host_cost_model(
    target: Target, extra_rows: ExtraRows, *, progress: bool = True, again: bool = False
) -> CostModel:
    """Return the prices on this machine's device, in nanoseconds per operation.

    They are read from the cache, unless it lacks them or `again` is set. Then they are measured and cached.
    """
    with _MEASURING:
        path = host_model_path(target)
        if not again and (model := _read_if_complete(path)):
            return model
        model = _measure(target, extra_rows, origin=path.name, progress=progress)
        # A cache that cannot be written only costs time.
        with suppress(LabError):
            write_text(path, model.to_csv())
        return model


def host_model_path(target: Target) -> Path:
    """Return the cache's file for this device. Its name changes with whatever would change the prices."""
    key = repr((_METHOD_VERSION, target.calibration_key(), sorted(OPERATORS)))
    digest = hashlib.sha256(key.encode()).hexdigest()
    return cache_folder() / f"cm_{target.architecture()}_{digest[:12]}.csv"


def _read_if_complete(path: Path) -> CostModel | None:
    """Return the model in a file, or None if the file is absent, is damaged or lacks an operator's price."""
    try:
        model = read_cost_model(path)
    except LabError:
        return None
    needed = {(operator.cost_row, type_) for operator in OPERATORS.values() for type_ in FORMATS}
    return model if model.rows.keys() >= needed else None


def _measure(target: Target, extra_rows: ExtraRows, *, origin: str, progress: bool) -> CostModel:
    """Time the target's operations and the extra rows, and return the prices as a cost model."""
    prices = target.measure_prices(progress=progress)
    # Digits after the third are noise.
    rows = {row: float(f"{price:.3g}") for row, price in prices.items()}
    rows |= extra_rows(target.array_module(), fma_price=rows["fma", F64])
    formats = [type_ for type_ in (*FORMATS, *HALVES) if ("fadd", type_) in rows]
    header = target.calibration_header() | {"scalar_types": ",".join(formats)}
    return CostModel(rows, origin, header)
