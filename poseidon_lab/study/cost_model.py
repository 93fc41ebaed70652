"""The cost model as users see it: one that can be read from and written to Poseidon's files."""

from dataclasses import fields
from os import PathLike

from poseidon_lab.files import user_path, write_text
from poseidon_lab.targets import costs
from poseidon_lab.upstream.cost_files import cost_model_text
from poseidon_lab.upstream.dialects import dialect_named


class CostModel(costs.CostModel):
    """What each operation costs on one device. Only the ratios within one model matter.

    `rows` maps an operation and a type, under Poseidon's names, to a price. `origin` says where the prices come
    from, and `header` has the `# key=value` lines of the file.
    """

    def save(self, path: str | PathLike[str], dialect: str = "G2", *, native_arch: str | None = None) -> None:
        """Write it as Poseidon's generation "G1" to "G4" reads it, for the processor `native_arch`."""
        write_text(user_path(path), cost_model_text(self, dialect_named(dialect), native_arch))


def public_cost_model(prices: costs.CostModel) -> CostModel:
    if isinstance(prices, CostModel):
        return prices
    return CostModel(**{field.name: getattr(prices, field.name) for field in fields(prices)})


def read_cost_model(path: str | PathLike[str]) -> CostModel:
    """Read a CSV file of prices in Poseidon's format."""
    return public_cost_model(costs.read_cost_model(path))
