"""The cost model as users see it: one that can be measured, and read from and written to Poseidon's files."""

from dataclasses import fields
from os import PathLike
from pathlib import Path

from poseidon_lab.files import user_path, write_text
from poseidon_lab.products.calibration import product_rows
from poseidon_lab.targets import costs
from poseidon_lab.targets.host_costs import host_cost_model, host_model_path
from poseidon_lab.targets.registry import target_named
from poseidon_lab.upstream.cost_files import cost_model_text
from poseidon_lab.upstream.dialects import dialect_named


class CostModel(costs.CostModel):
    """What each operation costs on one device. Only the ratios within one model matter.

    `rows` maps an operation and a type, under Poseidon's names, to a price. `origin` says where the prices come
    from, and `header` has the `# key=value` lines of the file.

    >>> prices = lab.read_cost_model("data/cm_znver5.csv")
    >>> prices.rows["fdiv", "double"] > prices.rows["fmul", "double"]
    True
    >>> prices.save("for_poseidon.csv", "G2")
    """

    def save(self, path: str | PathLike[str], dialect: str = "G2", *, native_arch: str | None = None) -> None:
        """Write it as Poseidon's generation "G1" to "G4" reads it, for the processor `native_arch`."""
        write_text(user_path(path), cost_model_text(self, dialect_named(dialect), native_arch))


def public_cost_model(prices: costs.CostModel) -> CostModel:
    """Return the same prices as an object of the public class, which has the method `save`."""
    if isinstance(prices, CostModel):
        return prices
    return CostModel(**{field.name: getattr(prices, field.name) for field in fields(prices)})


def read_cost_model(path: str | PathLike[str]) -> CostModel:
    """Read a CSV file of prices in Poseidon's format.

    >>> lab.read_cost_model("data/cm_znver5.csv").rows["fadd", "double"]
    0.153
    """
    return public_cost_model(costs.read_cost_model(path))


def calibrate(target: str = "cpu", path: str | PathLike[str] | None = None) -> Path:
    """Measure the prices on this machine's "cpu" or "cuda" device again, for later studies to use.

    The prices are kept in the cache, and also written to `path` if that is given. Return `path`, or else the file
    in the cache.

    >>> prices = lab.read_cost_model(lab.calibrate("cpu", "my_cpu.csv"))
    >>> prices.rows["fadd", "double"] > 0
    True
    """
    device = target_named(target)
    prices = host_cost_model(device, product_rows, again=True)
    # `host_cost_model` ignores a cache that cannot be written. Writing the file again here reports the failure.
    file = host_model_path(device) if path is None else user_path(path)
    write_text(file, prices.to_csv())
    return file
