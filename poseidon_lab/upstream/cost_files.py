"""Cost models as Poseidon reads them."""

from dataclasses import replace

from poseidon_lab.errors import LabError
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.upstream.dialects import G1, Dialect

_OWN_ROWS = ("simd_", "blas_", "load", "store", "erfc", "stream", "select", "pow2", "logb")
_SCALAR_TYPES = ("double", "float", "half", "bf16")
# G1 reads integers, so the cheapest row is scaled to at least this.
_G1_LEAST = 1000


def filed_under(model: CostModel, processor: str) -> CostModel:
    """Poseidon reads only a model for the very processor, and offers each format that its header names."""
    priced = ",".join(type_ for type_ in _SCALAR_TYPES if ("fadd", type_) in model.rows)
    return replace(model, header={"scalar_types": priced, **model.header, "native_arch": processor})


def cost_model_text(model: CostModel, dialect: Dialect, native_arch: str | None = None) -> str:
    rows = {key: cost for key, cost in model.rows.items() if not key[0].startswith(_OWN_ROWS)}
    rows |= {
        ("powi", type_): cost
        for (op, type_), cost in rows.items()
        if op == "pow" and ("powi", type_) not in rows
    }
    if dialect is G1:
        whole = all(cost == round(cost) for cost in rows.values())
        scale = 1 if whole else _G1_LEAST / min(filter(None, rows.values()))
        return "".join(f"{op},{type_},{round(cost * scale)}\n" for (op, type_), cost in rows.items())
    header = {
        key: model.header[key]
        for key in ("native_arch", "scalar_types", "matrix_types")
        if key in model.header
    }
    header |= {"native_arch": native_arch} if native_arch else {}
    if "native_arch" not in header:
        raise LabError(
            f"{dialect.name} needs the processor that the prices are for. Pass native_arch=, such as 'x86-64'."
        )
    rows = {(dialect.cost_rows.get(op, op), type_): cost for (op, type_), cost in rows.items()}
    return CostModel(rows, model.origin, header).to_csv()
