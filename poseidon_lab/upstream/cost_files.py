"""Cost models as Poseidon reads them."""

from poseidon_lab.backends.costs import CostModel
from poseidon_lab.errors import LabError
from poseidon_lab.upstream.profiles import checked_dialect

_OWN_ROWS = ("simd_", "blas_", "load", "store", "erfc", "stream", "select", "pow2", "logb")
# G1 reads integers, so the cheapest row is scaled to at least this.
_G1_LEAST = 1000


def cost_model_text(model: CostModel, dialect: str, native_arch: str | None = None) -> str:
    rows = {key: cost for key, cost in model.rows.items() if not key[0].startswith(_OWN_ROWS)}
    rows |= {
        ("powi", type_): cost
        for (op, type_), cost in rows.items()
        if op == "pow" and ("powi", type_) not in rows
    }
    if checked_dialect(dialect) == "G1":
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
            f"{dialect} needs the processor that the prices are for. Pass native_arch=, such as 'x86-64'."
        )
    return CostModel(rows, model.origin, header).to_csv()
