"""Cost models as Poseidon reads them."""

from dataclasses import replace

from poseidon_lab.errors import LabError
from poseidon_lab.targets.costs import CostModel, Rows
from poseidon_lab.upstream.dialects import G1, Dialect

# The rows whose names start with one of these are the lab's own, and Poseidon does not know them.
_LAB_ONLY_ROWS = (
    "simd_",
    "latency_",
    "wide_",
    "blas_",
    "load",
    "store",
    "erfc",
    "stream",
    "select",
    "pow2",
    "logb",
)
_HEADER_KEYS = ("native_arch", "scalar_types", "matrix_types")
_SCALAR_TYPES = ("double", "float", "half", "bf16")
# G1 reads integers. With the cheapest row scaled to this, rounding moves no price by more than 0.05%.
_G1_CHEAPEST_PRICE = 1000


def filed_under(model: CostModel, processor: str) -> CostModel:
    """Return the model with a header that makes Poseidon accept it for code that is compiled for `processor`.

    Poseidon reads a model only if its header names that very processor. Poseidon also offers each format that the
    header names, or every format if none is named. So a header without formats is given the formats that have prices.
    """
    priced_types = ",".join(type_ for type_ in _SCALAR_TYPES if ("fadd", type_) in model.rows)
    return replace(model, header={"scalar_types": priced_types, **model.header, "native_arch": processor})


def cost_model_text(model: CostModel, dialect: Dialect, native_arch: str | None = None) -> str:
    """Return the CSV file that a generation of Poseidon reads. `native_arch` overrides the model's processor.

    This raises if neither names a processor, except for G1, whose file has no header.
    """
    rows = _upstream_rows(model)
    if dialect is G1:
        return _g1_text(rows)
    header = {key: model.header[key] for key in _HEADER_KEYS if key in model.header}
    if native_arch:
        header["native_arch"] = native_arch
    if "native_arch" not in header:
        raise LabError(
            f"{dialect.name} needs the processor that the prices are for. Pass native_arch=, such as 'x86-64'."
        )
    renamed_rows = {(dialect.cost_rows.get(op, op), type_): cost for (op, type_), cost in rows.items()}
    return CostModel(renamed_rows, model.origin, header).to_csv()


def _upstream_rows(model: CostModel) -> Rows:
    """Return the cost rows that Poseidon knows. Poseidon needs a price for powi, which defaults to that of pow."""
    rows = {
        (op, type_): cost for (op, type_), cost in model.rows.items() if not op.startswith(_LAB_ONLY_ROWS)
    }
    for (op, type_), cost in model.rows.items():
        if op == "pow":
            rows.setdefault(("powi", type_), cost)
    return rows


def _g1_text(rows: Rows) -> str:
    """Return G1's cost file, which has no header and only integer prices. Fractional prices are all scaled alike."""
    scale = 1.0
    if any(cost != round(cost) for cost in rows.values()):
        scale = _G1_CHEAPEST_PRICE / min(cost for cost in rows.values() if cost != 0)
    return "".join(f"{op},{type_},{round(cost * scale)}\n" for (op, type_), cost in rows.items())
